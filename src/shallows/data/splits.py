"""Which rows are held out, and the order that rows are visited in.

Both are worked out for one block of row numbers at a time, so that neither needs an array as
long as the data. Both are systematic: they take one row from each of many short intervals, so
sorted data is covered evenly.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

RowNumbers: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True)
class Split:
    """One side of a split that holds out one row in each interval of `length` rows.

    Intervals do not depend on the number of rows, so a row keeps its side when more are appended.
    """

    length: Fraction
    seed: int
    is_held_side: bool

    @classmethod
    def sides(cls, total: int, fraction: float, seed: int) -> tuple[Split, Split]:
        """Return the training side and the validation side, for holding out this `fraction`."""
        length = min(1 / Fraction(float(fraction)), Fraction(total)).limit_denominator(1000)
        if total * (1 - 1 / length) < 1:
            raise ValueError(
                f"Holding out {fraction} for validation leaves none of the {total} rows to train "
                "on. Hold out less, or nothing."
            )
        key = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        return cls(length, key, is_held_side=False), cls(length, key, is_held_side=True)

    def keeps(self, rows: RowNumbers) -> NDArray[np.bool_]:
        """Say which of these rows are on this side."""
        span, intervals = self.length.as_integer_ratio()
        interval = rows * intervals // span
        start, stop = (-(-edge * span // intervals) for edge in (interval, interval + 1))
        chosen = start + _hash(interval, self.seed) % (stop - start)
        return np.asarray((rows == chosen) == self.is_held_side)


def in_order(total: int, size: int) -> Iterator[RowNumbers]:
    """Yield the numbers below `total` in blocks of `size`."""
    for start in range(0, total, size):
        yield np.arange(start, min(start + size, total))


def shuffled(total: int, size: int, rng: np.random.Generator) -> Iterator[RowNumbers]:
    """Yield the numbers below `total` in a random order, in blocks of at most `size`."""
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


def _hash(numbers: RowNumbers, seed: int) -> RowNumbers:
    """Hash each number to an unrelated one, by the output function of SplitMix64."""
    z = (numbers.astype(np.uint64) + np.uint64(seed)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z >> np.uint64(33), dtype=np.intp)
