"""`Backend.recur`, against SciPy's linear filter."""

import numpy as np
import pytest
from scipy.signal import lfilter


def _filtered(xp, window, coefficients, forcing):
    return xp.sum(coefficients * window, axis=0, keepdims=True) + forcing


@pytest.mark.float64
@pytest.mark.parametrize("steps", [0, 1, 2, 37, 100])
@pytest.mark.parametrize("is_recordable", [True, False])
def test_a_recurrence_continues_its_past(backend, host, rng, steps, is_recordable):
    def step(window, constants, items):
        forcing = items[0] if is_recordable else 1.0 * items[0]
        return backend.fuse(_filtered)(window, *constants, forcing[None, ...])

    run = backend.recur(step)
    for a1, a2 in (1.5, -0.7), (0.3, 0.2):  # The second run reuses what the first recorded.
        forcing = rng.normal(size=(2 + steps, 3))
        expected = lfilter([1], [1, -a1, -a2], forcing, axis=0)
        past, coefficients, later = map(backend.asarray, (expected[:2], [[a2], [a1]], forcing[2:]))
        with backend.running():
            series = run(past, (coefficients,), (later,))
        np.testing.assert_allclose(host(series), expected, rtol=1e-12)
