"""Statistics of each column of x or y. Those of two sets of rows add up to those of both."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from shallows.backend import Array, Backend, Mask, Namespace, Numbers
from shallows.coding import Coding
from shallows.coding.inputs import Encoder
from shallows.coding.tails import SAMPLE_ROWS, TailSample
from shallows.data.dataset import Dataset

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
"""Its multiples spread evenly over the rows, and keep step with no pattern in them."""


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
    def of(cls, data: Dataset, name: str, limits: Numbers | None = None) -> ColumnStatistics:
        """Describe ``"x"`` or ``"y"``, with its values clipped to any `limits` first."""
        parts = data.map(partial(_describe_part, name=name, limits=limits))
        return reduce(operator.add, (each for part in parts for each in part))

    @classmethod
    def of_features(
        cls, data: Dataset, coding: Coding, least_gain: float | None = None
    ) -> ColumnStatistics:
        """Describe the first layer's inputs before they are scaled.

        Given the `least_gain` that makes squashing worth while, their tails are sampled too.
        """
        share = SAMPLE_ROWS / data.rows_with_weight if least_gain else 0.0
        parts, samples = zip(*data.map(partial(_features_part, coding, share)), strict=True)
        found: ColumnStatistics = reduce(operator.add, (each for part in parts for each in part))
        if not least_gain:
            return found
        sample = np.concatenate(samples)
        return replace(
            found,
            tails=TailSample(sample, data.rows_with_weight, found.low, found.high, least_gain),
        )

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


def sample_of_features(data: Dataset, coding: Coding, rows: int) -> Numbers:
    """Return the unscaled inputs of the first layer for about so many rows, evenly spread."""
    job = partial(_features_part, coding, rows / data.rows_with_weight, describe=False)
    return np.concatenate([sample for _, sample in data.map(job)])


def _lowest_bit(values: Numbers) -> Numbers:
    """Return the largest power of two that each value is a multiple of; 0 for 0."""
    fractions, exponents = np.frexp(values)
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return np.asarray(np.ldexp((digits & -digits).astype(float), exponents - 53))


def _describe_part(data: Dataset, name: str, limits: Numbers | None) -> list[ColumnStatistics]:
    """Return the statistics of all of a part's rows, or nothing if it has none."""
    backend, xp = data.backend, data.backend.xp
    found: list[ColumnStatistics] = []
    for block in data.blocks():
        values = xp.astype(getattr(block, name), xp.float64, copy=False)
        if limits is not None:
            low, high = map(backend.asarray, limits)
            values = xp.minimum(xp.maximum(values, low), high)
        found = [sum(found, _describe(backend, values, _row_weights(block)))]
    return found


def _features_part(
    coding: Coding, share: float, data: Dataset, *, describe: bool = True
) -> tuple[list[ColumnStatistics], Numbers]:
    """Return the same for the features, and a sample of this `share` of the rows that count."""
    backend, xp = data.backend, data.backend.xp
    encoder, first = Encoder(coding, backend), data.first
    found: list[ColumnStatistics] = []
    samples = [np.empty((0, len(coding.features)))]
    for block in data.blocks():
        values, weight = (
            xp.astype(encoder.features(block.x), xp.float64, copy=False),
            _row_weights(block),
        )
        if describe:
            found = [sum(found, _describe(backend, values, weight))]
        if share:
            rows = np.flatnonzero(backend.to_numpy(weight))
            chosen = rows[(first + np.arange(len(rows))) * _GOLDEN_RATIO % 1 < share]
            first += len(rows)
            if len(chosen):
                samples.append(backend.to_numpy(backend.take_rows(values, chosen)))
    return found, np.concatenate(samples)


def _row_weights(block: Dataset) -> Array:
    """Return each row's weight, samples by 1. It is 0 if none of the row's targets is known."""
    xp = block.backend.xp
    is_known = xp.any(~xp.isnan(xp.astype(block.y, xp.float64, copy=False)), axis=1, keepdims=True)
    weight = xp.astype(is_known, xp.float64)
    return weight if block.weight is None else weight * block.weight


def _describe(backend: Backend, values: Array, weight: Array) -> ColumnStatistics:
    found = backend.xp.concat(backend.fuse(_statistics)(values, weight))
    return ColumnStatistics(*backend.to_numpy(found))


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
