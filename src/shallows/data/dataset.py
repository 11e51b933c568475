"""The rows of a training problem, which are scaled a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from operator import itemgetter
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from shallows.backend import Array, Backend, Mask, Namespace, Numbers
from shallows.coding.inputs import Encoder
from shallows.coding.scaling import scale
from shallows.data.batches import Batch, KeptRows, ResidentRows, ScaledRows, add_up
from shallows.data.splits import RowNumbers, Split, in_order, in_whole_batches, shuffled
from shallows.network import Model
from shallows.tables.table import ColumnStack

T = TypeVar("T")

_BATCHES_A_BLOCK = 64
"""Enough steps to be worth a replay's setting up, even where the rows are wide."""
_SAMPLED_TARGETS = 3 << 23
"""They take 200 MB."""


class Summary(NamedTuple):
    """What a plan may know of the data."""

    rows: int
    """Those with any weight."""
    is_partitioned: bool
    share_seen: float = 0.0
    """How much of the data that the network was trained on is among them."""
    leaves_range: bool = False
    """Whether some lie well outside the range of the inputs that it was trained on."""
    slopes: int = 0
    """How many rows' worth of residuals there are in gradients and equations."""
    scores: int = 0
    """How many components stand for the targets, if those are reduced."""

    @property
    def size(self) -> int:
        """How many rows it would take to say as much, and to cost as much."""
        return self.rows + self.slopes


@dataclass(frozen=True, eq=False)
class Dataset(ScaledRows):
    """Samples on a backend, in the user's units and dtypes.

    They are never copied whole: each block is scaled as it is needed, so working memory does not
    grow with the number of rows.

    Attributes
    ----------
    backend : Backend
    x, y, weight : array
        Samples by inputs, by outputs and by 1, those on the other side of the split included.
    classes : int, optional
        The number of classes, if y is one column of class indices.
    destination : Backend, optional
        A device without float64. The rows then stay on the host, where `backend` scales them, and
        only their batches go there.
    split : Split, optional
        Which rows count; by default all.
    edits : tuple of callable
        Changes that are made to each block as it is read.
    first : int
        The number of the first row, if these are a partition of something longer.
    numbers : ndarray
        In a block, the number of each row.
    spread : ndarray, optional
        If repeated readings were merged, each output's variance about their means.
    trials_a_row : float
        How many separate draws a row stands for on average, if it is merged or has a group.
    scores : int, optional
        How many columns y has in a block, if an edit reduces it.
    precisions : ndarray, optional
        A factor on the share of each output's targets.
    model, unit_share, has_gaps
        What `coded` sets: whose scaling a `Batch` has, the share in the mean of a target whose
        weight is 1, and whether any target is NaN, which means unknown.
    """

    backend: Backend
    x: Array
    y: Array
    weight: Array | None = None
    classes: int | None = None
    destination: Backend | None = None
    split: Split | None = None
    edits: tuple[Callable[[Dataset], Dataset], ...] = ()
    first: int = 0
    numbers: Any = None
    spread: Numbers | None = None
    trials_a_row: float = 1.0
    scores: int | None = None
    precisions: Numbers | None = None
    model: Model | None = None
    unit_share: float = 1.0
    has_gaps: bool = False

    def __len__(self) -> int:
        return int(self.x.shape[0])

    @property
    def outputs(self) -> int:
        """How many columns y has in a block."""
        return self.scores or self.classes or int(self.y.shape[1])

    @property
    def sample_limit(self) -> int:
        """How many rows may be copied to the host at once, for their many targets."""
        return _SAMPLED_TARGETS // int(self.y.shape[1])

    @property
    def batch_backend(self) -> Backend:
        return self.destination or self.backend

    @property
    def rows(self) -> int:
        """How many rows count."""
        return int(self._totals[0])

    @property
    def rows_with_weight(self) -> int:
        """How many of those have a weight above zero, and a target that is known."""
        return int(self._totals[1])

    @property
    def total_weight(self) -> float:
        """The sum of their weights."""
        return float(self._totals[2])

    @property
    def known_targets(self) -> int:
        """How many of their targets are known, over all outputs."""
        return int(self._totals[3])

    def row_weights(self) -> Array:
        """Return a block's weights, rows by 1. A row with no known target has none."""
        return self.backend.xp.max(self._cell_weights(), axis=1, keepdims=True)

    def has_weight(self) -> Mask:
        """Say on the host which rows of a block are among the `rows_with_weight`."""
        return np.asarray(self.backend.to_numpy(self.row_weights())[:, 0] > 0)

    def map(self, job: Callable[[Dataset], T]) -> list[T]:
        """Return what `job` finds in each part of the rows. In memory there is one part."""
        return [job(self)]

    def blocks(self) -> Iterator[Dataset]:
        """Yield the rows that count, in order, with class indices as rows of zeros and a one."""
        size = self.block_size
        if self.split is not None:
            yield from starmap(self._take, self._kept_indices or self._indices())
            return
        for start in range(0, len(self), size):
            stop = min(start + size, len(self))
            yield self._block(np.arange(start, stop), itemgetter((slice(start, stop), slice(None))))

    @property
    def block_size(self) -> int:
        """How many rows make a block. It leaves most of the backend's budget to the network."""
        numbers = self.x.shape[1] + max(self.outputs, self.y.shape[1]) + 4
        block_rows = self.batch_backend.block_rows
        # Wide rows take the whole budget, because a short block wastes its matrix products.
        return max(block_rows(4 * numbers), min(block_rows(numbers), 512))

    def coded(self, model: Model, terms: float) -> Self:
        """Return these rows ready for `model`, under a loss that averages so many `terms` a row."""
        *_, known_weight, gaps = self._totals
        share = self.outputs / (known_weight * terms)
        coded = replace(self, model=model, unit_share=share, has_gaps=bool(gaps))
        vars(coded)["_totals"] = self._totals  # The same rows need not be counted again.
        return coded

    def edited(self, edit: Callable[[Dataset], Dataset]) -> Self:
        """Return these rows with one more change that is made to each block."""
        return replace(self, edits=(*self.edits, edit))

    def in_float64(self) -> Self:
        """Return these rows with their batches on a backend that has float64."""
        return replace(self, destination=None) if self.destination else self

    def kept(self) -> KeptRows | None:
        """Return the scaled rows, if they are few enough to keep from one pass to the next."""
        if self.is_partitioned or len(self) > self.block_size or not self._kept_blocks:
            return None
        return KeptRows(self.batch_backend, self._kept_blocks[0], self.rows)

    def _block_batches(self) -> Iterable[Batch]:
        return self._kept_blocks or self._scaled_blocks()

    def mini_batches(self, size: int, rng: np.random.Generator | None) -> Iterator[Batch]:
        """Yield stacks of batches of `size` rows, each a mean of its own, shuffled by `rng`.

        Their x is batches by rows by inputs, as it was gathered: some libraries copy to transpose.
        """
        xp, least = self.backend.xp, self.block_size
        at_once = max(least, min(_BATCHES_A_BLOCK * size, 8 * least))
        order = shuffled(len(self), at_once, rng) if rng else in_order(len(self), at_once)
        stacks = in_whole_batches(self._counted(order), size)
        if self.destination:
            yield from map(self._resident.stack, stacks)
            return
        for numbers in stacks:
            block = self._take(numbers.ravel(), self.backend.asarray(numbers.ravel()))
            x, y, weight = (
                None if array is None else xp.reshape(array, (*numbers.shape, -1))
                for array in (block.x, block.y, block.weight)
            )
            yield self._scale(x, y, weight, self.unit_share * self.rows / numbers.shape[1])

    @cached_property
    def _totals(self) -> tuple[float, ...]:
        return add_up(self.map(Dataset._count))

    def _count(self) -> tuple[float, ...]:
        """Return the public counts in their order, the known targets' weight, and the gaps."""
        xp, totals = self.backend.xp, np.zeros(6)
        for block in self.blocks():
            cells = block._cell_weights()
            rows = xp.max(cells, axis=1)
            terms = rows > 0, rows, cells > 0, cells, xp.isnan(xp.astype(block.y, cells.dtype))
            sums = xp.stack([xp.sum(xp.astype(term, cells.dtype)) for term in terms])
            totals += len(block), *self.backend.to_numpy(sums)
        return tuple(totals.tolist())

    def _cell_weights(self) -> Array:
        xp = self.backend.xp
        y = xp.astype(self.y, xp.float64, copy=False)
        return xp.where(xp.isnan(y), 0.0, xp.ones_like(y) if self.weight is None else self.weight)

    def _counted(self, blocks: Iterable[RowNumbers]) -> Iterator[RowNumbers]:
        """Drop from blocks of row numbers those that are on the other side of the split."""
        for block in blocks:
            rows = block if self.split is None else block[self.split.keeps(block + self.first)]
            if len(rows):
                yield rows

    def _indices(self) -> Iterator[tuple[RowNumbers, Array]]:
        """Yield the numbers of each block's rows that count, on the host and on the device."""
        for rows in self._counted(in_order(len(self), self.block_size)):
            yield rows, self.backend.asarray(rows)

    @cached_property
    def _kept_indices(self) -> list[tuple[RowNumbers, Array]]:
        """`_indices`, if they fit in an eighth of the budget. On a GPU they nearly always do."""
        return list(self._indices()) if len(self) <= self.backend.block_rows(8) else []

    def _take(self, rows: RowNumbers, on_device: Array) -> Dataset:
        def select(array: Array) -> Array:
            is_table = isinstance(array, ColumnStack)
            return array[rows] if is_table else self.backend.take_rows(array, on_device)

        return self._block(rows, select)

    def _block(self, rows: RowNumbers, select: Callable[[Array], Array]) -> Dataset:
        backend, xp, y = self.backend, self.backend.xp, select(self.y)
        if self.classes:
            codes = xp.arange(self.classes, dtype=xp.float32, device=backend.device)
            y = 1 - xp.minimum(xp.abs(xp.astype(y, xp.float32) - codes), 1.0)  # NaN stays NaN.
        weight = None if self.weight is None else xp.astype(select(self.weight), xp.float64)
        block = Dataset(backend, select(self.x), y, weight, numbers=rows + self.first)
        for edit in self.edits:
            block = edit(block)
        return block

    @cached_property
    def _kept_blocks(self) -> list[Batch]:
        """The scaled rows, if they are few enough to keep, or the device has no other copy."""
        keeps = len(self) <= self.block_size or self.destination
        return list(self._scaled_blocks()) if keeps else []

    @cached_property
    def _resident(self) -> ResidentRows:
        numbers = np.concat([*self._counted(in_order(len(self), self.block_size))])
        return ResidentRows(self.batch_backend, self._kept_blocks, numbers)

    def extent(self) -> Numbers:
        """Return the least and the greatest of each scaled input, over the rows with weight."""
        ends = np.concatenate([each for part in self.map(Dataset._ends) for each in part])
        return np.array([ends.min(axis=0), ends.max(axis=0)], np.float64)

    def _ends(self) -> list[Numbers]:
        backend = self.batch_backend
        found = (
            backend.fuse(_ends)(x, backend.xp.max(share, axis=0, keepdims=True))
            for x, _, share in self.batches(self.block_size)
        )
        ends = (backend.to_numpy(backend.xp.concat(each, axis=1)).T for each in found)
        return [each for each in ends if (each[0] <= each[1]).all()]

    def _scaled_blocks(self) -> Iterator[Batch]:
        return (self._scale(each.x, each.y, each.weight, self.unit_share) for each in self.blocks())

    @cached_property
    def _scalings(self) -> tuple[Encoder, Array, Array]:
        """The inputs' encoder, and the outputs' offset and gain, on the device."""
        assert self.model is not None
        backend, outputs = self.backend, self.model.output_scaling
        offset, gain = (backend.asarray(each[:, None]) for each in (outputs.offset, outputs.gain))
        return Encoder(self.model.input_scaling, backend), offset, gain

    def _scale(self, x: Array, y: Array, weight: Array | None, share: float) -> Batch:
        assert self.model is not None
        backend, xp, dtype = self.backend, self.backend.xp, self.model.dtype
        is_gathered = x.ndim == 3  # So it is a copy already, laid out as the passes want it.
        coding, (encoder, *outputs) = self.model.input_scaling, self._scalings
        if (
            not (is_gathered and coding.is_identity and x.dtype == getattr(xp, dtype))
            or coding.fills
        ):
            x = encoder(x, dtype)
        x, y = x if is_gathered else x.mT, backend.fuse(scale)(y.mT, *outputs, dtype=dtype)
        if weight is None:
            shape = (*x.shape[:-2], 1, 1)
            shares = xp.full(shape, share, dtype=x.dtype, device=backend.device)
        else:
            shares = xp.astype(share * weight.mT, x.dtype)
        if self.precisions is not None:
            shares = shares * backend.asarray(self.precisions[:, None], dtype)
        arrays = x, *(backend.fuse(_without_gaps)(y, shares) if self.has_gaps else (y, shares))
        return Batch(*(map(self.destination.asarray, arrays) if self.destination else arrays))


def _ends(xp: Namespace, x: Array, counts: Array) -> tuple[Array, Array]:
    low, high = (xp.where(counts > 0, x, end) for end in (xp.inf, -xp.inf))
    return xp.min(low, axis=1, keepdims=True), xp.max(high, axis=1, keepdims=True)


def _without_gaps(xp: Namespace, y: Array, share: Array) -> tuple[Array, Array]:
    return xp.where(xp.isnan(y), 0.0, y), xp.where(xp.isnan(y), 0.0, share)
