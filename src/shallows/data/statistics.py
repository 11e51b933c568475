"""Statistics of each column of x or y. Those of two sets of rows add up to those of both."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from shallows.backend import Array, Backend, Mask, Numbers
from shallows.data.dataset import Dataset


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """One number of each kind for each column, over the rows that have any weight."""

    weight: float
    low: Numbers
    high: Numbers
    mean: Numbers
    deviation: Numbers

    @classmethod
    def of(cls, data: Dataset, name: str, limits: Numbers | None = None) -> ColumnStatistics:
        """Describe ``"x"`` or ``"y"``, with its values clipped to any `limits` first."""
        parts = data.survey(partial(_describe_part, name=name, limits=limits))
        return reduce(operator.add, (each for part in parts for each in part))

    @classmethod
    def winsorised(cls, data: Dataset, name: str) -> ColumnStatistics:
        """Return `of`, with a mean and deviation for which outliers were pulled in."""
        whole = found = cls.of(data, name)
        for _ in range(4):
            found = cls.of(data, name, found.mean + np.outer([-2, 2], found.deviation))
        return cls(whole.weight, whole.low, whole.high, found.mean, found.deviation)

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        """Combine two sets of rows (Chan, Golub and LeVeque, 1979), with no square to overflow."""
        weight = self.weight + other.weight
        a, b, gap = self.weight / weight, other.weight / weight, other.mean - self.mean
        within = np.hypot(math.sqrt(a) * self.deviation, math.sqrt(b) * other.deviation)
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        deviation = np.hypot(within, math.sqrt(a * b) * gap)
        return ColumnStatistics(weight, low, high, self.mean + b * gap, deviation)

    @property
    def middle(self) -> Numbers:
        return self.low / 2 + self.high / 2

    @property
    def half_range(self) -> Numbers:
        return self.high / 2 - self.low / 2

    @property
    def is_constant(self) -> Mask:
        """Which columns vary by no more than rounding."""
        return np.asarray(self.half_range <= 2 * np.abs(np.spacing(self.middle)))

    def holds_only(self, one: float, other: float) -> Mask:
        """Say which columns hold no values but these two."""
        # The variance reaches this bound only if all values are at the ends (Bhatia and Davis).
        bound = (self.high - self.mean) * (self.mean - self.low)
        at_ends = self.deviation**2 >= (1 - 1e-9) * bound
        return np.asarray(at_ends & np.isin([self.low, self.high], (one, other)).all(axis=0))


def _describe_part(data: Dataset, name: str, limits: Numbers | None) -> list[ColumnStatistics]:
    """Return the statistics of all of a part's rows, or nothing if they have no weight."""
    backend, xp = data.backend, data.backend.xp
    found: list[ColumnStatistics] = []
    for block in data.blocks():
        values = xp.astype(getattr(block, name), xp.float64, copy=False)
        if limits is not None:
            low, high = map(backend.asarray, limits)
            values = xp.minimum(xp.maximum(values, low), high)
        weight = xp.ones_like(values[:, :1]) if block.weight is None else block.weight
        if total := float(xp.sum(weight)):
            statistics = ColumnStatistics(total, *_describe(backend, values, weight / total))
            found = [sum(found, statistics)]
    return found


def _describe(backend: Backend, values: Array, share: Array) -> Numbers:
    xp = backend.xp
    low = xp.min(xp.where(share > 0, values, math.inf), axis=0)
    high = xp.max(xp.where(share > 0, values, -math.inf), axis=0)
    # Measured from the middle and in half ranges, squares neither overflow nor cancel.
    middle, unit = low / 2 + high / 2, xp.where(low < high, high / 2 - low / 2, 1.0)
    u = xp.where(share > 0, (values - middle) / unit, 0.0)
    mean = xp.sum(share * u, axis=0)
    deviation = xp.sqrt(xp.sum(share * (u - mean) ** 2, axis=0))
    return backend.to_numpy(xp.stack([low, high, middle + unit * mean, unit * deviation]))
