"""The rows of a training problem, as the user gave them, handed out in blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from shallows.backend import Array, Backend
from shallows.training.order import RowNumbers, Split, in_order

T = TypeVar("T")


class Block(NamedTuple):
    """Some rows: samples by inputs, samples by outputs, and samples by 1 if they are weighted."""

    x: Array
    y: Array
    weight: Array | None = None


class Surveyed(Protocol):
    """Rows that are in memory, or in partitions on other machines."""

    def survey(self, job: Callable[[Rows], T]) -> list[T]:
        """Return what `job` finds in each part of the rows. It must return host data."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Samples on a backend, in the user's units and dtypes. They are never copied whole.

    Attributes
    ----------
    backend : Backend
    data : Block
        Every row, those on the other side of the split included.
    classes : int, optional
        The number of classes, if y is one column of class indices.
    split : Split, optional
        Which rows count; by default all.
    first : int
        The number of the first row, if these are part of something longer.
    """

    backend: Backend
    data: Block
    classes: int | None = None
    split: Split | None = None
    first: int = 0

    def __len__(self) -> int:
        return int(self.data.x.shape[0])

    @property
    def block_size(self) -> int:
        """How many rows make a block. It leaves most of the backend's budget to the network."""
        numbers = self.data.x.shape[1] + (self.classes or self.data.y.shape[1]) + 4
        block_rows = self.backend.block_rows
        # Wide rows take the whole budget, because a short block wastes its matrix products.
        return max(block_rows(4 * numbers), min(block_rows(numbers), 512))

    def survey(self, job: Callable[[Rows], T]) -> list[T]:
        """Return what `job` finds in each part of the rows. In memory there is one part."""
        return [job(self)]

    def blocks(self) -> Iterator[Block]:
        """Yield the rows that count, in order."""
        size = self.block_size
        if self.split is not None:
            yield from map(self.take, self.counted(in_order(len(self), size)))
            return
        for start in range(0, len(self), size):
            rows = slice(start, min(start + size, len(self)))
            yield self._block(lambda array, rows=rows: array[rows, :])  # type: ignore[misc]

    def counted(self, blocks: Iterable[RowNumbers]) -> Iterator[RowNumbers]:
        """Drop from blocks of row numbers those that are on the other side of the split."""
        for block in blocks:
            rows = block if self.split is None else block[self.split.keeps(block + self.first)]
            if len(rows):
                yield rows

    def take(self, rows: RowNumbers) -> Block:
        """Return the rows with these numbers."""
        return self._block(lambda array: self.backend.take_rows(array, rows))

    def _block(self, select: Callable[[Array], Array]) -> Block:
        xp = self.backend.xp
        x, y, weight = (None if array is None else select(array) for array in self.data)
        if self.classes:
            codes = xp.arange(self.classes, dtype=xp.float64, device=self.backend.device)
            y = xp.astype(xp.astype(y, xp.float64) == codes, xp.float32)
        return Block(x, y, None if weight is None else xp.astype(weight, xp.float64))
