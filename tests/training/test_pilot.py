"""The Gaussian process that takes a first look at the rows."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from shallows.inference.pilot import Matern

pytestmark = pytest.mark.once


def test_the_gradient_is_that_of_the_evidence(rng):
    x, y, logs = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), rng.normal(0, 0.5, 5)

    def evidence(logs):
        r = np.sqrt(5) * cdist(x * np.exp(logs[:3]), x * np.exp(logs[:3]))
        covariance = np.exp(logs[3] - r) * (1 + r + r**2 / 3) + np.exp(logs[4]) * np.eye(20)
        return multivariate_normal(cov=covariance).logpdf(y.T).sum()

    expected = [(evidence(logs + step) - evidence(logs - step)) / 2e-5 for step in 1e-5 * np.eye(5)]
    np.testing.assert_allclose(Matern.of(logs[None]).gradient(x, y[None])[0], expected, rtol=1e-4)
