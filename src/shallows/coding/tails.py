"""Choosing how to squash a column whose long tails would crowd most of its values together.

A faulty cell and a column that spans many decades are one fault: once the extremes are scaled into
range, the rest can hardly be told apart. The cure is `squash`, whose limits are chosen to spread
the values out best. That is Cheng and Amin's (1983) maximum product of spacings.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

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
_TOWARD_END = 0.5 ** np.arange(5, math.log2(SAMPLE_ROWS) + 1)
_LEVELS = np.unique([*np.linspace(0, 1, 17), *_TOWARD_END, *(1 - _TOWARD_END)])
"""A column is judged by these quantiles, which close in on its ends down to a single row."""
_MASSES = np.convolve(np.diff(_LEVELS), [0.5, 0.5])
_AT_ONCE = 8
"""The trials of so many columns stay in the cache."""


@dataclass(frozen=True, eq=False)
class TailSample:
    """About `SAMPLE_ROWS` of so many `rows`, the extremes of all, and what squashing must gain."""

    sample: Numbers
    rows: int
    low: Numbers
    high: Numbers
    least_gain: float
    earlier: TailSample | None = None
    """A stream keeps its squashing until the rows or a range double, so that it can be learnt."""

    @cached_property
    def coding(self) -> Numbers:
        """The `Coding.arrays` that squash each column, with NaN for one that needs none."""
        if self.earlier:
            return self.earlier.coding
        return _fitted_coding(self.sample, self.low, self.high, self.least_gain)

    def extended(self, later: TailSample, low: Numbers, high: Numbers) -> TailSample:
        """Return the sample of these rows and some `later` ones, given the extremes of both."""
        rows, last = self.rows + later.rows, self.earlier or self
        rng = np.random.default_rng(rows)
        new = rng.permutation(later.sample)[: math.ceil(SAMPLE_ROWS * later.rows / rows)]
        sample = np.concatenate([new, rng.permutation(self.sample)[: SAMPLE_ROWS - len(new)]])
        stands = rows < 2 * last.rows and np.all(high - low <= 2 * (last.high - last.low))
        return TailSample(sample, rows, low, high, self.least_gain, last if stands else None)


def spread_of(deviation: Numbers, reach: Numbers) -> Numbers:
    """Return the distance from the mean that is scaled to 1, given the farthest value's."""
    # Inputs spread evenly land in [-1, 1], which is what the Nguyen-Widrow start expects.
    return np.maximum(math.sqrt(3) * deviation, reach / FARTHEST_INPUT)


def _fitted_coding(sample: Numbers, low: Numbers, high: Numbers, least_gain: float) -> Numbers:
    counts = np.sum(~np.isnan(sample), axis=0)
    ranks = np.round(np.outer(np.maximum(counts - 1, 0), _LEVELS)).astype(np.intp)
    points = np.take_along_axis(np.sort(sample.T), ranks, axis=1)
    points = np.select([ranks == 0, ranks == ranks[:, -1:]], [low[:, None], high[:, None]], points)
    # The share of the rows that each spacing tells apart. Equal values count only as far as they
    # have as many neighbours, so that a column that is mostly zeros is left alone.
    equal = (points[..., None] == points[:, None, :]) @ _MASSES
    parted = np.maximum(np.diff(_LEVELS), np.minimum(equal[:, 1:], equal[:, :-1]))
    parted *= np.diff(points) > 0
    columns = np.flatnonzero(np.count_nonzero(parted, axis=1) > 1)
    points, total = points[columns], parted[columns].sum(axis=1)
    shares = parted[columns] / total[:, None]

    needed = _entropy(points, shares) + (math.log(least_gain) + _CHANCE / counts[columns]) / total
    # No distribution has more entropy than the normal one with the same deviation.
    may_gain = np.flatnonzero(needed < math.log(2 * math.pi * math.e / 3) / 2)
    coding = np.full((5, len(low)), np.nan)
    for start in range(0, len(may_gain), _AT_ONCE):
        some = may_gain[start : start + _AT_ONCE]
        found, entropy = _best_squashing(points[some], shares[some])
        coding[:, columns[some]] = np.where(entropy > needed[some], found, np.nan)
    return coding


def _best_squashing(points: Numbers, shares: Numbers) -> tuple[Numbers, Numbers]:
    """Return the `Coding.arrays` for each column's quantiles, and the most entropy reached."""
    # Squashing starts at the median or at an end of the bulk, which lies inside Tukey's far fences.
    lower, median, upper = points.T[_LEVELS.searchsorted([0.25, 0.5, 0.75]), :, None]
    is_inside = (points >= lower - 3 * (upper - lower)) & (points <= upper + 3 * (upper - lower))
    bulk = np.where(is_inside, points, median)
    ends = np.array([bulk.min(axis=1), median[:, 0], bulk.max(axis=1)])
    lows, highs = (ends[each, :, None] for each in np.triu_indices(len(ends)))
    finest = np.min(np.diff(points), axis=1, where=shares > 0, initial=np.inf)
    width = np.exp(_entropy(points, shares)) * _moments(points)[1]
    softnesses = np.geomspace(width, finest / 4, 24)[..., None]
    entropies = _entropy(squash(np, points, lows, highs, softnesses[:, None]), shares)

    best, columns = entropies.max(axis=(0, 1)), np.arange(len(points))
    pair = entropies.max(axis=0).argmax(axis=0)
    gentlest = np.argmax(entropies[:, pair, columns] >= best - _TOLERANCE, axis=0)
    limits = lows[pair, columns], highs[pair, columns], softnesses[gentlest, columns]
    mean, spread = _moments(squash(np, points, *limits))
    low, high, softness = np.hstack(limits).T
    scaled = np.array([low - mean, high - mean, softness]) / spread
    return np.array([mean, 1 / spread, *scaled]), best


def _moments(points: Numbers) -> tuple[Numbers, Numbers]:
    """Return the mean and the spread of the values whose quantiles lie along the last axis."""
    mean = points @ _MASSES
    distances = np.abs(points - mean[..., None])
    reach = distances.max(axis=-1)
    return mean, spread_of(reach * np.sqrt((distances / reach[..., None]) ** 2 @ _MASSES), reach)


def _entropy(points: Numbers, shares: Numbers) -> Numbers:
    """Return the mean logarithm of the spacings for each share of the rows, once scaled."""
    tiny = np.finfo(float).tiny
    spacings = np.diff(points) / _moments(points)[1][..., None]
    return np.asarray(np.vecdot(np.log(np.fmax(spacings, tiny) / np.fmax(shares, tiny)), shares))
