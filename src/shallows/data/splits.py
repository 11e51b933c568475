"""Sets of rows, and the order that rows are visited in.

Neither needs an array of row numbers as long as the data.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Mask

RowNumbers: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Split:
    """One side of a split, as a bit for each row from number `start` on: 1 if it is held out."""

    bits: NDArray[np.uint8]
    start: int = 0
    is_held_side: bool = True

    @classmethod
    def holding(cls, blocks: Iterable[RowNumbers], start: int, stop: int) -> Split:
        """Return the held side, given its rows, all of which lie from `start` up to `stop`."""
        bits = np.zeros((stop + 7) // 8 - start // 8, dtype=np.uint8)
        for rows in blocks:
            np.bitwise_or.at(bits, rows // 8 - start // 8, (128 >> rows % 8).astype(np.uint8))
        return cls(bits, start // 8 * 8)

    @classmethod
    def joined(cls, sections: Iterable[Split], total: int) -> Split:
        """Return the held side of all `total` rows, given that of each partition."""
        bits = np.zeros((total + 7) // 8, dtype=np.uint8)
        for section in sections:
            bits[section.start // 8 :][: len(section.bits)] |= section.bits
        return cls(bits)

    @property
    def other_side(self) -> Split:
        return replace(self, is_held_side=not self.is_held_side)

    @property
    def held_rows(self) -> RowNumbers:
        """The numbers of the rows that are held out."""
        return self.start + np.flatnonzero(np.unpackbits(self.bits))

    def section(self, start: int, stop: int) -> Split:
        """Return just enough of the split for the rows from `start` up to `stop`."""
        return replace(self, bits=self.bits[start // 8 : (stop + 7) // 8], start=start // 8 * 8)

    def keeps(self, rows: RowNumbers) -> Mask:
        """Say which of these rows are on this side."""
        is_held = self.bits[(rows - self.start) >> 3] & (128 >> (rows & 7)) > 0
        return np.asarray(is_held == self.is_held_side)


def in_order(total: int, size: int) -> Iterator[RowNumbers]:
    """Yield the numbers below `total` in blocks of `size`."""
    for start in range(0, total, size):
        yield np.arange(start, min(start + size, total))


def shuffled(total: int, size: int, rng: np.random.Generator) -> Iterator[RowNumbers]:
    """Yield the numbers below `total` in a random order, in blocks of at most `size`.

    A block takes one row from each of many short intervals, so it covers sorted data evenly.
    """
    if total <= size:
        yield rng.permutation(total)
        return
    edges = np.arange(size + 1) * total // size
    starts, lengths = edges[:-1], np.diff(edges)
    shifts = rng.integers(lengths)
    for turn in rng.permutation(lengths.max()):
        yield rng.permutation((starts + (shifts + turn) % lengths)[turn < lengths])


def in_whole_batches(blocks: Iterable[RowNumbers], batch_size: int) -> Iterator[RowNumbers]:
    """Regroup blocks of numbers as batches by rows. The last holds the one short batch, if any."""
    spare = np.arange(0)
    for block in blocks:
        rows = np.concatenate([spare, block])
        whole = len(rows) - len(rows) % batch_size
        spare = rows[whole:]
        if whole:
            yield rows[:whole].reshape(-1, batch_size)
    if len(spare):
        yield spare[None, :]
