"""Searching along a line for a point that meets the strong Wolfe conditions.

Each member has a search of its own, in plain numbers (Nocedal and Wright, 2006, algorithms 3.5 and
3.6). Those that are still searching are evaluated together.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from shallows.backend import Array
from shallows.objective import Objective, Point
from shallows.objective.members import choose, dot, pick, put, times

_DECREASE = 1e-4
"""The objective must fall by this part of what its first slope promises."""
_FLATTENING = 0.9
"""The slope's size must fall to this part of the first."""
_MOST_TRIALS = 20


def line_search(objective: Objective, start: Point, direction: Array) -> Point:
    """Return each member's point along `direction`, trying the whole step first.

    Where the conditions cannot be met it is the lowest point found, which may be `start`.
    """
    backend, best = objective.backend, start
    epsilon = backend.xp.finfo(direction.dtype).eps
    slopes = dot(backend, start.gradient, direction)
    searches = [_Search(*each, epsilon) for each in zip(start.value, slopes, strict=True)]
    for _ in range(_MOST_TRIALS):
        going = np.array([not search.finished for search in searches])
        if not going.any():
            break
        active = [search for search in searches if not search.finished]
        origin, line, so_far = pick(backend, (start.weights, direction, best), going)
        lengths = np.array([search.length for search in active])
        trial = objective.evaluate(origin + times(backend, lengths, line))
        found = zip(active, trial.value, dot(backend, trial.gradient, line), strict=True)
        lowest = np.array([search.observe(value, slope) for search, value, slope in found])
        best = put(backend, best, going, choose(backend, lowest, trial, so_far))
    return best


class _Sample(NamedTuple):
    length: float
    value: float
    slope: float


class _Search:
    """One member's search. What it seeks lies between `low`, its best sample, and `high`."""

    def __init__(self, value: float, slope: float, epsilon: float) -> None:
        self.start = self.low = _Sample(0.0, value, slope)
        self.high = _Sample(math.inf, math.nan, math.nan)
        self.rounding = epsilon * value
        self.length = 1.0
        self.finished = not -math.inf < slope < 0

    def observe(self, value: float, slope: float) -> bool:
        """Take what was found at `length`, choose the next, and say whether it is the best yet."""
        start, sample = self.start, _Sample(self.length, value, slope)
        enough = start.value + _DECREASE * sample.length * start.slope
        is_best = value <= enough and value < self.low.value and math.isfinite(slope)
        if not is_best:
            self.high = sample
        elif slope * (self.high.length - self.low.length) >= 0:
            self.low, self.high = sample, self.low
        else:
            self.low = sample

        width = abs(self.high.length - self.low.length)
        is_flat = is_best and abs(slope) <= -_FLATTENING * start.slope
        self.finished = is_flat or -start.slope * width <= self.rounding
        self.length = 4 * self.length if math.isinf(width) else _between(self.low, self.high)
        return is_best


def _between(low: _Sample, high: _Sample) -> float:
    """Return where the cubic through two samples is lowest, kept away from them both."""
    width = high.length - low.length
    d1 = low.slope + high.slope - 3 * (high.value - low.value) / width
    d2 = np.copysign(np.sqrt(d1 * d1 - low.slope * high.slope), width)
    part = 1 - (high.slope + d2 - d1) / (high.slope - low.slope + 2 * d2)
    return low.length + width * (min(max(float(part), 0.1), 0.9) if math.isfinite(part) else 0.5)
