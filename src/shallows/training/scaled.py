"""The rows of a training problem, scaled and laid out for the passes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from shallows.backend import Array, Backend
from shallows.network import Model
from shallows.network.scaling import scale
from shallows.training.order import in_order, in_whole_batches, shuffled
from shallows.training.rows import Block, Rows, Surveyed

_BATCHES_A_BLOCK = 64
"""Enough steps to be worth a replay's setting up, even where the rows are wide."""
_LEAST_AT_ONCE, _LARGEST_AT_ONCE = 600, 10_000_000
"""The weights for which blocks are worth working on at once, and the most numbers in a result."""


class Batch(NamedTuple):
    """Scaled rows along the last axis, and each row's share in the mean (one for all, if equal)."""

    x: Array
    y: Array
    share: Array


Measure: TypeAlias = Callable[..., tuple[Array, ...]]
"""``measure(backend, batch, *arrays)`` returns arrays that add up over batches."""


def add_up(parts: Iterable[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Add tuples of arrays item by item. An empty tuple stands for a sum over no rows."""
    total: tuple[Array, ...] = ()
    for part in parts:
        total = tuple(map(operator.add, total, part)) if total and part else total or part
    return total


def weigh(rows: Surveyed) -> tuple[int, float]:
    """Return how many rows count, and their total weight."""
    counts, weights = zip(*rows.survey(_weigh_part), strict=True)
    return sum(counts), sum(weights)


def _weigh_part(rows: Rows) -> tuple[int, float]:
    count = sum(map(len, rows.counted(in_order(len(rows), rows.block_size))))
    if rows.data.weight is None:
        return count, count
    return count, sum(float(rows.backend.xp.sum(block.weight)) for block in rows.blocks())


class ScaledRows:
    """Scales rows for a model as they are needed, so that memory does not grow with them.

    Parameters
    ----------
    rows : Rows
    model : Model
    count, weight
        The number of rows and their total weight, from `weigh`.
    terms : int
        How many terms a row's loss is the mean of.
    """

    def __init__(self, rows: Rows, model: Model, count: int, weight: float, terms: int) -> None:
        self.backend: Backend = rows.backend
        self.count = count
        self._rows = rows
        self._dtype = model.dtype
        self._share = 1 / (weight * terms)
        inputs, outputs = model.input_scaling, model.output_scaling
        self._input = [self.backend.asarray(each) for each in (inputs.offset, inputs.gain)]
        self._is_unscaled = inputs.is_identity
        self._output = [
            self.backend.asarray(each[:, None]) for each in (outputs.offset, outputs.gain)
        ]
        self._kept = list(self._blocks()) if len(rows) <= rows.block_size else None

    def total(self, measure: Measure, size: int, *arrays: Array) -> tuple[Array, ...]:
        """Add up `measure` over batches of at most `size` rows."""
        backend = self.backend
        numbers = sum(array.size for array in arrays)
        # A result may be as large as a matrix of the weights, and each block in hand has its own.
        suits = numbers >= _LEAST_AT_ONCE and numbers**2 <= _LARGEST_AT_ONCE * arrays[0].shape[0]
        each = backend.map_blocks if suits else map
        return add_up(each(lambda batch: measure(backend, batch, *arrays), self.batches(size)))

    def batches(self, size: int) -> Iterator[Batch]:
        """Yield every row in order, in batches of at most `size` that are about equal."""
        for block in self._kept or self._blocks():
            count = block.x.shape[1]
            pieces = -(-count // size)
            for piece in range(pieces):
                rows = slice(piece * count // pieces, (piece + 1) * count // pieces)
                yield Batch(*(array[:, rows] if array.shape[1] > 1 else array for array in block))

    def mini_batches(self, size: int, rng: np.random.Generator | None) -> Iterator[Batch]:
        """Yield stacks of batches of `size` rows, each a mean of its own, shuffled by `rng`."""
        rows, xp = self._rows, self.backend.xp
        least = rows.block_size
        at_once = max(least, min(_BATCHES_A_BLOCK * size, 8 * least))
        order = shuffled(len(rows), at_once, rng) if rng else in_order(len(rows), at_once)
        for numbers in in_whole_batches(rows.counted(order), size):
            stacks = (
                None if array is None else xp.reshape(array, (*numbers.shape, -1))
                for array in rows.take(numbers.ravel())
            )
            yield self._scale(Block(*stacks), self._share * self.count / numbers.shape[1])

    def _blocks(self) -> Iterator[Batch]:
        return (self._scale(block, self._share) for block in self._rows.blocks())

    def _scale(self, block: Block, share: float) -> Batch:
        backend, xp = self.backend, self.backend.xp
        x = block.x
        is_gathered = x.ndim == 3  # So it is a copy already, laid out as the passes want it.
        if not (is_gathered and self._is_unscaled and x.dtype == getattr(xp, self._dtype)):
            x = backend.fuse(scale)(x, *self._input, dtype=self._dtype)
        x = x.mT
        y = backend.fuse(scale)(block.y.mT, *self._output, dtype=self._dtype)
        if block.weight is None:
            shape = (*x.shape[:-2], 1, 1)
            return Batch(x, y, xp.full(shape, share, dtype=x.dtype, device=backend.device))
        return Batch(x, y, xp.astype(share * block.weight.mT, x.dtype))
