"""Statistics of each column of x or y. Those of two sets of rows add up to those of both."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from shallows.backend import Array, Mask, Namespace, Numbers
from shallows.coding import Coding
from shallows.coding.inputs import HOST, Encoder
from shallows.coding.tails import SAMPLE_ROWS, TailSample
from shallows.data.dataset import Dataset
from shallows.data.sample import Sample


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """One number of each kind for each column, over the cells that are known and have weight.

    A column with no such cell has a weight of 0, and counts as a constant 0.
    """

    weight: Numbers
    low: Numbers
    high: Numbers
    mean: Numbers
    deviation: Numbers
    tails: TailSample | None = None

    @classmethod
    def of(
        cls, data: Dataset, name: str, limits: Numbers | None = None, coding: Coding | None = None
    ) -> ColumnStatistics:
        """Describe ``"x"`` or ``"y"``, clipped to any `limits`, or the features of a `coding`."""
        parts = data.map(partial(_describe_part, name, limits, coding))
        return reduce(operator.add, (each for part in parts for each in part))

    @classmethod
    def of_features(
        cls, data: Dataset, coding: Coding, least_gain: float | None = None
    ) -> ColumnStatistics:
        """Describe the first layer's inputs before they are scaled.

        Given the `least_gain` that makes squashing worth while, their tails are sampled too.
        """
        found = cls.of(data, "x", coding=coding)
        if not least_gain:
            return found
        sample = Encoder(coding, HOST).features(Sample.of(data, SAMPLE_ROWS).x)
        tails = TailSample(sample, data.rows_with_weight, found.low, found.high, least_gain)
        return replace(found, tails=tails)

    @classmethod
    def winsorised(cls, data: Dataset, name: str) -> ColumnStatistics:
        """Return `of`, with a mean and deviation for which outliers were pulled in."""
        whole = found = cls.of(data, name)
        for _ in range(4):
            found = cls.of(data, name, found.mean + np.outer([-2, 2], found.deviation))
        return replace(whole, mean=found.mean, deviation=found.deviation)

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        """Combine two sets of rows (Chan, Golub and LeVeque, 1979), with no square to overflow."""
        weight = self.weight + other.weight
        b = other.weight / np.where(weight > 0, weight, 1.0)
        a, gap = 1 - b, other.mean - self.mean
        within = np.hypot(np.sqrt(a) * self.deviation, np.sqrt(b) * other.deviation)
        low, high = (
            np.where(
                other.weight == 0, ours, np.where(self.weight == 0, theirs, outer(ours, theirs))
            )
            for outer, ours, theirs in (
                (np.minimum, self.low, other.low),
                (np.maximum, self.high, other.high),
            )
        )
        deviation = np.hypot(within, np.sqrt(a * b) * gap)
        tails = self.tails and other.tails and self.tails.extended(other.tails, low, high)
        return ColumnStatistics(weight, low, high, self.mean + b * gap, deviation, tails)

    @property
    def middle(self) -> Numbers:
        return self.low / 2 + self.high / 2

    @property
    def half_range(self) -> Numbers:
        return self.high / 2 - self.low / 2

    @property
    def is_constant(self) -> Mask:
        """Which columns vary by no more than rounding.

        Arithmetic leaves errors of up to a thousand units in the last place. A difference of two
        large numbers has larger ones, and shows it: its last bits are zeros, which puts all values
        a few steps apart on a binary grid that is finer than anyone measures on.
        """
        size = np.abs(self.middle)
        step = np.minimum(_lowest_bit(self.low), _lowest_bit(self.high))
        is_on_grid = (self.half_range <= 8 * step) & (step < 1e-5 * np.minimum(size, 10))
        return np.asarray((self.half_range <= 1000 * np.spacing(size)) | is_on_grid)

    def holds_only(self, one: float, other: float) -> Mask:
        """Say which columns hold no values but these two."""
        # The variance reaches this bound only if all values are at the ends (Bhatia and Davis).
        bound = (self.high - self.mean) * (self.mean - self.low)
        at_ends = self.deviation**2 >= (1 - 1e-9) * bound
        return np.asarray(at_ends & np.isin([self.low, self.high], (one, other)).all(axis=0))


def _lowest_bit(values: Numbers) -> Numbers:
    """Return the largest power of two that each value is a multiple of; 0 for 0."""
    fractions, exponents = np.frexp(values)
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return np.asarray(np.ldexp((digits & -digits).astype(float), exponents - 53))


def _describe_part(
    name: str, limits: Numbers | None, coding: Coding | None, data: Dataset
) -> list[ColumnStatistics]:
    """Return the statistics of all of a part's rows, or nothing if it has none."""
    backend, xp = data.backend, data.backend.xp
    encoder = Encoder(coding, backend) if coding else None
    found: list[ColumnStatistics] = []
    for block in data.blocks():
        values = encoder.features(block.x) if encoder else getattr(block, name)
        values = xp.astype(values, xp.float64, copy=False)
        if limits is not None:
            low, high = map(backend.asarray, limits)
            values = xp.minimum(xp.maximum(values, low), high)
        fields = xp.concat(backend.fuse(_statistics)(values, block.row_weights()))
        found = [sum(found, ColumnStatistics(*backend.to_numpy(fields)))]
    return found


def _statistics(xp: Namespace, values: Array, weight: Array) -> tuple[Array, ...]:
    """Return the fields of `ColumnStatistics`. As one formula, long columns fill a GPU."""
    down = {"axis": 0, "keepdims": True}
    counts = (weight > 0) & ~xp.isnan(values)
    weight = xp.where(counts, weight, 0.0)
    total = xp.sum(weight, **down)
    share = weight / xp.where(total > 0, total, 1.0)
    low = xp.where(total > 0, xp.min(xp.where(counts, values, math.inf), **down), 0.0)
    high = xp.where(total > 0, xp.max(xp.where(counts, values, -math.inf), **down), 0.0)
    # Measured from the middle and in half ranges, squares neither overflow nor cancel.
    middle, unit = low / 2 + high / 2, xp.where(low < high, high / 2 - low / 2, 1.0)
    u = xp.where(counts, (values - middle) / unit, 0.0)
    mean = xp.sum(share * u, **down)
    deviation = xp.sqrt(xp.sum(share * (u - mean) ** 2, **down))
    return total, low, high, middle + unit * mean, unit * deviation
