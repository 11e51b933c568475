"""From a variance in the layers' units to a deviation or a quantile in the user's.

The formulas take the variance, the layers' output `a`, one array of their own, and then
`TargetCoding.arrays`.
"""

from __future__ import annotations

import math

import numpy as np

from shallows.backend import Array, Namespace, Numbers
from shallows.coding.targets import unscale, within

_MOST_SKEWNESS = 4.0
"""Beyond this, Wilson and Hilferty's upper quantiles fall short. The true ones change little."""
_NEGLIGIBLE_FROM = 40.0
"""From this exponent on, the smaller term of a lognormal's variance is lost in the larger one. It
is held there, or both would overflow and their difference be NaN."""


def deviation(xp: Namespace, variance: Array, gain: Array, *, dtype: str) -> Array:
    """Return the standard deviation where the coding only scales."""
    return xp.astype(xp.sqrt(variance) / xp.abs(gain), getattr(xp, dtype))


def lognormal_deviation(
    xp: Namespace, variance: Array, a: Array, excess: Array, *arrays: Array, noise: bool, dtype: str
) -> Array:
    """Return the standard deviation of a lognormal distribution, about the prediction."""
    square, excess = (xp.sqrt(variance) / arrays[1]) ** 2, excess * float(noise)
    smaller = xp.expm1(xp.minimum(square / 2 - excess, _NEGLIGIBLE_FROM))
    growth = xp.sqrt(xp.expm1(2 * (square - excess)) - 2 * smaller)
    # A prediction that has underflowed to 0 must not meet an infinite growth.
    prediction = xp.where(growth == xp.inf, 1.0, unscale(xp, a, *arrays, log=True))
    return xp.astype(prediction * growth, getattr(xp, dtype))


def bounded_deviation(xp: Namespace, *arrays: Array, log: bool, noise: bool, dtype: str) -> Array:
    """Return the deviation of a clipped value, by Gauss and Hermite's rule of five points."""
    variance, a, excess, *coding = arrays
    square, middle = 0.0, unscale(xp, a, *coding, log=log)
    for root in -math.sqrt(10), math.sqrt(10):
        for score in -math.sqrt(5 + root), math.sqrt(5 + root):
            end = _at_score(xp, score, variance, a, excess * float(noise), *coding, log=log)
            square = square + (7 - 2 * root) / 60 * (end - middle) ** 2
    centre = _at_score(xp, 0.0, variance, a, excess * float(noise), *coding, log=log)
    return xp.astype(xp.sqrt(square + 8 / 15 * (centre - middle) ** 2), getattr(xp, dtype))


def quantile(xp: Namespace, *arrays: Array, log: bool, dtype: str) -> Array:
    """Return the value that lies so many deviations out. That score comes first."""
    return xp.astype(_at_score(xp, *arrays, log=log), getattr(xp, dtype))


def count_quantile(xp: Namespace, score: Array, *arrays: Array, log: bool, dtype: str) -> Array:
    """Return the quantile of a negative binomial, or of a gamma if the counts are not whole.

    It is that of the shifted gamma with the same three moments (Wilson and Hilferty, 1931).
    """
    variance, a, is_whole, offset, gain, *limits = arrays
    mean, size = unscale(xp, a, offset, gain, *limits, log=log), xp.sqrt(variance) / gain
    skewness = xp.minimum(xp.maximum(2 * size / mean - is_whole / size, 0.0), _MOST_SKEWNESS)
    t = score - skewness / 6
    end = xp.maximum(mean + size * (t + skewness * t**2 / 6 + skewness**2 * t**3 / 108), 0.0)
    end = xp.where(is_whole > 0, xp.floor(end + 0.5), end)
    return xp.astype(within(xp, end, *limits), getattr(xp, dtype))


def gamma_scores(z: Numbers, variation: Numbers) -> Numbers:
    """Undo `count_quantile` for errors of rates, given their deviation over their mean."""
    skewness = np.clip(2 * variation, 1e-6, _MOST_SKEWNESS)
    return np.asarray(6 / skewness * (np.cbrt(1 + skewness * z / 2) - 1) + skewness / 6)


def _at_score(xp: Namespace, score: Array, *arrays: Array, log: bool) -> Array:
    variance, a, excess, offset, gain, *limits = arrays
    end = a + score * xp.copysign(xp.sqrt(variance), gain)
    return within(xp, unscale(xp, end, offset - excess, gain, log=log), *limits)
