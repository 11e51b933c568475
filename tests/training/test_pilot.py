"""The Gaussian process that takes a first look at the rows."""

import numpy as np
import pytest

from shallows.inference.pilot import Matern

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
