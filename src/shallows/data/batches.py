"""Scaled rows as the passes want them, and sums over them that are taken a batch at a time."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from shallows.backend import Array, Backend
from shallows.data.splits import RowNumbers

_LEAST_AT_ONCE, _LARGEST_AT_ONCE = 600, 10_000_000
"""The weights for which blocks are worth working on at once, and the most numbers in a result."""


class Batch(NamedTuple):
    """Scaled rows along the last axis, and each target's share in the mean, which broadcasts."""

    x: Array
    y: Array
    share: Array


Summand: TypeAlias = Callable[..., tuple[Array, ...]]
"""``summand(backend, batch, *arrays)`` returns arrays that add up over batches."""


class ScaledRows(ABC):
    """Rows as the passes want them, and sums over them."""

    backend: Backend
    is_partitioned: ClassVar[bool] = False

    @property
    def batch_backend(self) -> Backend:
        """Where a `Batch` is, and so where the layers run."""
        return self.backend

    def total(self, summand: Summand, size: int, *arrays: Array) -> tuple[Array, ...]:
        """Add up `summand` over batches of at most `size` rows."""
        backend = self.batch_backend
        numbers = sum(math.prod(array.shape) for array in arrays)
        # A result may be as large as a matrix of the weights, and each block in hand has its own.
        suits = numbers >= _LEAST_AT_ONCE and numbers**2 <= _LARGEST_AT_ONCE * arrays[0].shape[0]
        each = backend.map_blocks if suits else map
        compiled = backend.compiled(partial(summand, backend))
        return add_up(each(lambda batch: compiled(batch, *arrays), self.batches(size)))

    def batches(self, size: int) -> Iterator[Batch]:
        """Yield every row in order, in batches of at most `size` that are about equal."""
        for block in self._block_batches():
            count = block.x.shape[-1]
            pieces = -(-count // size)
            for piece in range(pieces):
                rows = slice(piece * count // pieces, (piece + 1) * count // pieces)
                yield Batch(*(each[..., rows] if each.shape[-1] > 1 else each for each in block))

    @abstractmethod
    def _block_batches(self) -> Iterable[Batch]:
        """Return each block of rows as one batch."""


@dataclass(frozen=True, eq=False)
class KeptRows(ScaledRows):
    """One block of scaled rows and nothing else, so that a backend can record sums over them."""

    backend: Backend
    block: Batch
    rows: int

    def _block_batches(self) -> Iterable[Batch]:
        return [self.block]


class ResidentRows:
    """Scaled rows on a device that could not have scaled them, to gather mini-batches from.

    Parameters
    ----------
    backend : Backend
    blocks : sequence of Batch
    numbers : ndarray
        The number of each of their rows, rising.
    """

    def __init__(self, backend: Backend, blocks: Sequence[Batch], numbers: RowNumbers) -> None:
        xp, self._backend, self._numbers = backend.xp, backend, numbers
        whole = [(x, y, xp.broadcast_to(s, (s.shape[0], x.shape[1]))) for x, y, s in blocks]
        self._arrays = [xp.concat([a.mT for a in kind]) for kind in zip(*whole, strict=True)]

    def stack(self, numbers: RowNumbers) -> Batch:
        """Return a batch for each row of `numbers`, as `Dataset.mini_batches` yields them."""
        backend, is_all = self._backend, self._numbers[-1] == len(self._numbers) - 1
        places = numbers if is_all else np.searchsorted(self._numbers, numbers)
        gather = backend.compiled(partial(_gathered, backend, *places.shape))
        return gather(places.ravel(), *self._arrays)


def _gathered(backend: Backend, count: int, size: int, rows: RowNumbers, *arrays: Array) -> Batch:
    x, y, share = (
        backend.xp.reshape(backend.take_rows(a, rows), (count, size, -1)) for a in arrays
    )
    return Batch(x, y.mT, share.mT * (arrays[0].shape[0] / size))


def add_up(parts: Iterable[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Add tuples of arrays item by item. An empty tuple stands for a sum over no rows."""
    total: tuple[Array, ...] = ()
    for part in parts:
        total = tuple(map(add, total, part)) if total and part else total or part
    return total
