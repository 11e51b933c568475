"""The little that every fit needs of the normal distribution and of Student's.

Importing `scipy.special` for it would take half as long as a small fit does.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from shallows.backend import Numbers

quantile = NormalDist().inv_cdf
_SERIES = [[1, 1], [5, 16, 3], [3, 19, 17, -15], [79, 776, 1482, -1920, -945]]
_DIVISORS = 4, 96, 384, 92160


def chances_below(scores: Numbers) -> Numbers:
    """Return the standard normal distribution function of a vector, in the far tails too."""
    return np.array([math.erfc(each) / 2 for each in (scores / -math.sqrt(2)).tolist()])


def student_factor(freedom: Numbers | float) -> Numbers:
    """Return the factor on a variance from few errors that makes its 95% interval Student's.

    The series is Abramowitz and Stegun's 26.7.5. Its interval covers 94.4% at one degree of
    freedom, and 94.9% at two.
    """
    square, inverse = quantile(0.975) ** 2, 1 / np.maximum(freedom, 1.0)
    terms = [
        float(np.polyval(each, square)) / d for each, d in zip(_SERIES, _DIVISORS, strict=True)
    ]
    return np.asarray((1 + sum(each * inverse**power for power, each in enumerate(terms, 1))) ** 2)
