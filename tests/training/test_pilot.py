"""The Gaussian process that takes a first look at the rows."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from shallows.inference.pilot import Matern, _ridge

pytestmark = pytest.mark.once


def test_the_gradient_is_that_of_the_evidence(rng):
    x, y, logs = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), rng.normal(0, 0.5, 5)

    def kernel(logs):
        return Matern(np.exp(logs[:3]), *np.exp(logs[3:]))

    expected = [
        (kernel(logs + step).evidence(x, y) - kernel(logs - step).evidence(x, y)) / 2e-5
        for step in 1e-5 * np.eye(5)
    ]
    np.testing.assert_allclose(kernel(logs).gradient(x, y), expected, rtol=1e-4)


@pytest.mark.parametrize("inputs", [4, 50])
def test_the_evidence_for_ridge_is_that_of_the_best_gaussian(inputs, rng):
    x = rng.normal(size=(31, inputs))
    y = x @ rng.normal(size=(inputs, 1)) / inputs**0.5 + rng.normal(size=(31, 1))
    x, y = x - x.mean(axis=0), y - y.mean()
    contrasts = np.linalg.svd(np.ones((1, 31)))[2][1:]
    a, b = contrasts @ x, contrasts @ y[:, 0]
    best = max(
        multivariate_normal(cov=noise * np.eye(30) + prior * a @ a.T / inputs).logpdf(b)
        for noise in np.geomspace(0.01, 4, 30)
        for prior in np.geomspace(0.01, 4, 30)
    )
    assert _ridge(x, y)[0] - 15 * np.log(2 * np.pi) == pytest.approx(best, abs=0.1)
