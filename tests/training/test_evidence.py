"""The evidence and the whitening filters, against closed forms."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.stats import multivariate_normal

from shallows.likelihoods.evidence import occam_cost
from shallows.likelihoods.serial import autoregression

pytestmark = pytest.mark.once


def test_occams_cost_gives_the_exact_evidence_of_a_linear_model(rng):
    x, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    weights = np.linalg.solve(x.T @ x + np.eye(3), x.T @ y)
    found = multivariate_normal(x @ weights).logpdf(y) - occam_cost(x.T @ x, weights)
    assert found == pytest.approx(multivariate_normal(cov=x @ x.T + np.eye(20)).logpdf(y))


@pytest.mark.parametrize(
    ("zeros", "poles"),
    [([1], [1]), ([1], [1, -1.2, 0.5]), ([1, -0.75], [1, -0.98])],
    ids=["white", "autoregressive", "drift in white noise"],
)
def test_the_whitening_filter_is_the_inverse_of_the_noises_own(zeros, poles):
    response, rows = lfilter(zeros, poles, np.eye(2000)[0]), 1000
    products = rows * toeplitz([response[k:] @ response[: 2000 - k] for k in range(17)])
    square, *taps = autoregression(products, rows)
    np.testing.assert_allclose(taps, lfilter(poles, zeros, np.eye(17)[0]), atol=0.005)
    assert square == pytest.approx(1, abs=0.02)
