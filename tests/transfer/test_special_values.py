"""Infinities, NaN, kinks, and the inputs at which the textbook formulas fail."""

from math import inf, log, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh


@pytest.mark.parametrize(
    ("function", "n", "expected"),
    [
        (sh.softmax, [1000, 1000], [0.5, 0.5]),
        (sh.softmax, [inf, 0], [1, 0]),
        (sh.softmax, [1, inf, inf], [0, 0.5, 0.5]),
        (sh.softmax, [0, -inf], [1, 0]),
        (sh.softmax, [3e38, -3e38], [1, 0]),
        (sh.softmax, [[-inf, 0], [-inf, 0]], [[nan, 0.5], [nan, 0.5]]),
        (sh.log_softmax, [40, 0], [-4.248354255291589e-18, -40]),
        (sh.log_softmax, [1e8, 1e8], [-log(2), -log(2)]),
        (sh.log_softmax, [inf, 0], [0, -inf]),
        (sh.log_softmax, [1, inf, inf], [-inf, -log(2), -log(2)]),
        (sh.log_softmax, [[-inf, 0], [-inf, -inf]], [[nan, 0], [nan, -inf]]),
        (sh.radbasn, [3e38, -3e38], [0.5, 0.5]),
        (sh.radbasn, [2e30, 1e30, inf], [0, 1, 0]),
        (sh.compet, [1, 3, 3, 2], [0, 1, 0, 0]),
        (sh.compet, [[-inf, 0], [-inf, inf]], [[1, 0], [0, 1]]),
        (sh.logsig, [-1000], [0]),
        (sh.softplus, [100], [100]),
        (sh.tansig, [1e-17], [1e-17]),
        (sh.netinv, [0, -0.0, 1e-35, -1e-35], [1e30, 1e30, 1e30, -1e30]),
        (sh.hardlim, [0, -0.0], [1, 1]),
        (sh.hardlims, [0, -0.0], [1, 1]),
        (sh.leaky_relu.with_params(slope=0), [-inf], [0]),
        (sh.logsig.derivative, [40], [4.248354255291589e-18]),
        (sh.tansig.derivative, [20], [1.6993417021166355e-17]),
        (sh.softmax.derivative, [inf, 0], [[0, 0], [0, 0]]),
        (sh.log_softmax.derivative, [0, -inf], [[0, 0], [-1, 1]]),
        (sh.radbasn.derivative, [inf, 3e38], [[0, 0], [0, 0]]),
        (sh.poslin.derivative, [0], [1]),
        (sh.satlin.derivative, [0, 1], [1, 1]),
        (sh.satlins.derivative, [-1, 1], [1, 1]),
        (sh.tribas.derivative, [-1, 0, 1], [1, 0, -1]),
    ],
)
def test_hard_case(run, dtype, function, n, expected):
    assert_allclose(run(function, n, dtype), expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("function", "values", "slopes"),
    [
        (sh.elliot2sig, [-1, 1], [0, 0]),
        (sh.elliotsig, [-1, 1], [0, 0]),
        (sh.elu, [-1, inf], [0, 1]),
        (sh.hardlim, [0, 1], [0, 0]),
        (sh.hardlims, [-1, 1], [0, 0]),
        (sh.leaky_relu, [-inf, inf], [0.01, 1]),
        (sh.logsig, [0, 1], [0, 0]),
        (sh.netinv, [0, 0], [0, 0]),
        (sh.poslin, [0, inf], [0, 1]),
        (sh.purelin, [-inf, inf], [1, 1]),
        (sh.radbas, [0, 0], [0, 0]),
        (sh.satlin, [0, 1], [0, 0]),
        (sh.satlins, [-1, 1], [0, 0]),
        (sh.silu, [0, inf], [0, 1]),
        (sh.softplus, [0, inf], [0, 1]),
        (sh.tansig, [-1, 1], [0, 0]),
        (sh.tribas, [0, 0], [0, 0]),
    ],
    ids=str,
)
def test_infinities_give_the_limits(run, dtype, function, values, slopes):
    assert_array_equal(run(function, [-inf, inf], dtype), values)
    assert_array_equal(run(function.derivative, [-inf, inf], dtype), np.array(slopes, dtype))


def test_nan_passes_through_and_spoils_only_its_own_vector(run, f, dtype):
    n = [[1, nan, inf, 1], [2, 2, nan, 2]]
    spoilt = np.isnan(n).any(axis=0) if f.fullderiv else np.isnan(n)
    for result in run(f, n, dtype), run(f.derivative, n, dtype):
        assert_array_equal(np.isnan(result), np.broadcast_to(spoilt, result.shape))


@pytest.mark.float64
def test_a_slope_too_large_for_its_dtype_is_infinite(run):
    assert run(sh.netinv.derivative, 0, "float32") == -inf
    assert run(sh.netinv.derivative, 0, "float64") == pytest.approx(-1e60)


@pytest.mark.float64
def test_small_integers_do_not_wrap_around(run):
    assert_allclose(run(sh.softmax, [0, 1], "uint8"), [0.26894, 0.73106], atol=1e-5)
    assert_allclose(run(sh.softmax, [-128, 127], "int8"), [np.exp(-255), 1])


def test_softmax_of_more_entries_than_float16_can_count(backend, run):
    if not hasattr(backend.xp, "float16"):
        pytest.skip("this backend has no float16")
    expected = np.full(70_000, 1 / 70_000, "float16")
    assert_array_equal(run(sh.softmax, np.ones(70_000), "float16"), expected, strict=True)
