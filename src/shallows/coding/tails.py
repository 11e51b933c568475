"""Choosing how to squash a column whose long tails would crowd most of its values together.

A faulty cell and a column that spans many decades are one fault: once the extremes are scaled into
range, the rest can hardly be told apart. The cure is `squash`, whose limits are chosen to spread
the values out best. That is Cheng and Amin's (1983) maximum product of spacings.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Numbers
from shallows.coding.inputs import squash

SAMPLE_ROWS = 1024
"""Tails are fitted to a sample of so many rows, and to the extremes of all."""
FARTHEST_INPUT = 5.0
"""No scaled training input is larger than this, however rare its value."""
LEAST_GAIN = 2.0
"""How many times squashing must widen the typical spacing. An input that is spread over two decades
gains about that, and is fitted as well either way; one over three is fitted better squashed."""

WARP_GAIN = 1.1
"""The same where the judge has the last word."""
GROSS_GAIN = 8.0
"""The same where plain weights are worth keeping. Unsquashed, an input over four decades, which
gains more than that, has four times the error."""
_CHANCE = 8.0
"""Over the number of rows, the further gain that is asked for, since few rows gain by chance."""
_TOLERANCE = 0.1
"""The gentlest squashing within this of the best is taken. It keeps faulty cells off the rest."""


class Tails(NamedTuple):
    """The limits for `squash`, and the mean and spread of what it gives, in the column's units."""

    low: float
    high: float
    softness: float
    mean: float
    spread: float


@dataclass(frozen=True, eq=False)
class TailSample:
    """What it takes to fit each column's tails, and to keep them up to date as more rows come.

    Attributes
    ----------
    sample : ndarray
        Up to about `SAMPLE_ROWS` rows by the columns.
    rows : int
        How many rows the sample stands for.
    low, high : ndarray
        The extremes of all those rows.
    least_gain : float
        What squashing must gain, such as `LEAST_GAIN`.
    """

    sample: Numbers
    rows: int
    low: Numbers
    high: Numbers
    least_gain: float
    _fits: dict[int, tuple[int, float, Tails | None]] = field(default_factory=dict)
    """For each column, the number of rows and the range when it was last fitted, and the result."""

    def tails(self, column: int) -> Tails | None:
        """Return how to squash a column. It is fitted again once the rows or its range double."""
        low, high = self.low[column], self.high[column]
        rows, extent, tails = self._fits.get(column, (0, 0.0, None))
        if self.rows >= 2 * rows or high - low > 2 * extent:
            tails = fit_tails(self.sample[:, column], low, high, self.least_gain)
            self._fits[column] = self.rows, high - low, tails
        return tails

    def extended(self, later: TailSample, low: Numbers, high: Numbers) -> TailSample:
        """Return the sample of these rows and some `later` ones, given the extremes of both."""
        rows = self.rows + later.rows
        rng = np.random.default_rng(rows)
        new = rng.permutation(later.sample)[: math.ceil(SAMPLE_ROWS * later.rows / rows)]
        kept = rng.permutation(len(self.sample))[: max(SAMPLE_ROWS - len(new), 0)]
        sample = np.concatenate([self.sample[kept], new])
        return TailSample(sample, rows, low, high, self.least_gain, dict(self._fits))


def spread_of(deviation: Numbers, reach: Numbers) -> Numbers:
    """Return the distance from the mean that is scaled to 1, given the farthest value's."""
    # Inputs spread evenly land in [-1, 1], which is what the Nguyen-Widrow start expects.
    return np.maximum(math.sqrt(3) * deviation, reach / FARTHEST_INPUT)


def fit_tails(sample: Numbers, low: float, high: float, least_gain: float) -> Tails | None:
    """Return how to squash a column, given a sample and its extremes, or None if it needs none."""
    values = np.sort(sample[~np.isnan(sample)])
    if len(values) < 3:
        return None
    values[0], values[-1] = low, high
    quantiles = _Quantiles.of(values)
    points = quantiles.points
    if len(points) < 3:
        return None
    needed = quantiles.resolution(points) + math.log(least_gain) + _CHANCE / len(values)
    if not quantiles.best_resolution() > needed:
        return None

    last = len(points) - 1
    ends = points[
        np.unique([*np.linspace(0, last, 7).round().astype(int), 1, 2, last - 2, last - 1])
    ]
    lows, highs = (ends[each] for each in np.triu_indices(len(ends)))
    softnesses = np.diff(points).min() * 2.0 ** np.arange(-2, 78)
    softnesses = softnesses[softnesses <= high - low]
    squashed = squash(np, points, lows[:, None], highs[:, None], softnesses[:, None, None])
    resolution = quantiles.resolution(squashed)
    if not resolution.max() > needed:
        return None
    pair = resolution.max(axis=0).argmax()
    gentlest = np.flatnonzero(resolution[:, pair] >= resolution.max() - _TOLERANCE)[-1]
    mean, spread = quantiles.moments(squashed[gentlest, pair])
    return Tails(lows[pair], highs[pair], softnesses[gentlest], float(mean), float(spread))


@lru_cache(maxsize=16)
def _ranks(count: int) -> NDArray[np.intp]:
    toward_ends = 1 / (1 + float(count) ** np.linspace(-1, 1, 31))
    levels = np.concatenate([toward_ends, np.linspace(0, 1, 17)])
    return np.unique(np.round(levels * (count - 1)).astype(np.intp))


@dataclass(frozen=True)
class _Quantiles:
    """A few dozen distinct values of a column, closer together toward its ends.

    Attributes
    ----------
    points : ndarray
    masses : ndarray
        The share of the rows that each point stands for.
    shares : ndarray
        The share of the rows that each spacing tells apart. Equal values count only as far as they
        have as many neighbours, so that a column that is mostly zeros is left alone.
    """

    points: Numbers
    masses: Numbers
    shares: Numbers

    @classmethod
    def of(cls, values: Numbers) -> _Quantiles:
        count = len(values)
        points = values[_ranks(count)]
        points = np.concatenate([points[:1], points[1:][points[1:] > points[:-1]]])
        first, after = values.searchsorted(points), values.searchsorted(points, "right")
        equal, between = after - first, first[1:] - after[:-1]
        masses = equal + np.convolve(between, [0.5, 0.5]) if len(between) else equal
        return cls(points, masses / count, (between + np.minimum(equal[1:], equal[:-1])) / count)

    def moments(self, mapped: Numbers) -> tuple[Numbers, Numbers]:
        """Return the mean and the spread of the points, as `mapped` along its last axis."""
        mean = mapped @ self.masses
        distances = np.abs(mapped - mean[..., None])
        reach = distances.max(axis=-1)
        deviation = reach * np.sqrt((distances / reach[..., None]) ** 2 @ self.masses)
        return mean, spread_of(deviation, reach)

    def resolution(self, mapped: Numbers) -> Numbers:
        """Return the mean logarithm of the spacings, once the `mapped` points are scaled."""
        spacings = (mapped[..., 1:] - mapped[..., :-1]) / self.moments(mapped)[1][..., None]
        return np.log(np.fmax(spacings, np.finfo(float).tiny)) @ self.shares

    def best_resolution(self) -> float:
        """Return about the most that any map can give, which is a quick way to rule all out."""
        # No distribution has more entropy than the normal one with the same deviation.
        widest = math.sqrt(2 * math.pi * math.e / 3)
        return float(np.log(widest * self.shares / self.shares.sum()) @ self.shares)
