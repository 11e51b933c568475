"""The distributions that error bars use, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from shallows.likelihoods import normal

pytestmark = pytest.mark.once


def test_chances_are_right_in_the_far_tail():
    scores = np.linspace(-37, 8, 46)
    np.testing.assert_allclose(normal.chances_below(scores), stats.norm.cdf(scores), rtol=1e-12)


def test_a_widened_interval_covers_as_students_does():
    freedom = np.array([1, 2, 3.5, 10, 1000])
    ends = stats.norm.ppf(0.975) * np.sqrt(normal.student_factor(freedom))
    expected = [0.944, 0.949, 0.95, 0.95, 0.95]
    np.testing.assert_allclose(1 - 2 * stats.t.sf(ends, freedom), expected, atol=5e-4)
