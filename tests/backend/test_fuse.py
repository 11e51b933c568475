"""What `fuse` promises on every backend: the formula's own result, whatever the layout."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shallows as sh

DTYPES = ["float32", "float64"]


def softmax(xp, z, bias, axis):
    n = z + bias
    e = xp.exp(n - xp.max(n, axis=axis, keepdims=True))
    return e / xp.sum(e, axis=axis, keepdims=True)


def pull_back(xp, z, bias, axis):
    delta = 1 - xp.tanh(z + bias) ** 2
    return delta, xp.sum(delta, axis=axis, keepdims=True)


@pytest.mark.float64
@pytest.mark.parametrize("formula", [softmax, pull_back])
@given(
    shape=st.lists(st.sampled_from([1, 2, 7, 33]), min_size=1, max_size=3),
    dtype=st.sampled_from(DTYPES),
    data=st.data(),
)
def test_results_are_those_of_the_bare_formula(backend, host, formula, shape, dtype, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    rng = np.random.default_rng(0)
    z = rng.normal(size=shape).astype(dtype)
    bias = rng.normal(size=[*shape[:-1], 1]).astype(dtype)
    on_device = backend.asarray(z)
    if data.draw(st.booleans()):
        z, on_device = z[..., ::-1], backend.xp.flip(on_device, axis=-1)

    results = backend.fuse(formula)(on_device, backend.asarray(bias), axis=axis)
    expected = formula(np, z.astype(float), bias.astype(float), axis)
    if formula is softmax:
        results, expected = [results], [expected]
    for result, right in zip(map(host, results), expected, strict=True):
        assert (result.shape, result.dtype) == (right.shape, dtype)
        tolerance = 20 * np.finfo(dtype).eps
        np.testing.assert_allclose(result, right, rtol=tolerance, atol=tolerance)


def test_each_setting_gets_its_own_result(backend, host):
    scaled, x = backend.fuse(lambda xp, x, by: x * by), backend.asarray([1.0, 2.0])
    assert [host(scaled(x, by=by)).tolist() for by in (2, 3, 2)] == [[2, 4], [3, 6], [2, 4]]


def test_a_setting_keeps_the_sign_of_its_zero(backend, host):
    signed = backend.fuse(lambda xp, x, zero: xp.copysign(x, xp.full_like(x, zero)))
    x = backend.asarray([1.0])
    assert [host(signed(x, zero=zero))[0] for zero in (0.0, -0.0, 0.0)] == [1, -1, 1]
    for slope in 0.0, -0.0:
        result = host(sh.leaky_relu.with_params(slope=slope)(-x))
        assert np.signbit(result) == np.signbit(sh.leaky_relu._formula(np, -np.ones(1), slope))


GAIN = 1.0


def by_a_global(xp, x):
    return GAIN * x


def test_a_formula_follows_the_variables_that_it_reads(backend, host, monkeypatch):
    gain, options, x = 1.0, SimpleNamespace(gain=1.0), backend.asarray([1.0])
    formulas = by_a_global, lambda xp, x: gain * x, lambda xp, x, of=options: of.gain * x
    linear = sh.TransferFunction("linear", lambda xp, n: gain * n, lambda xp, n: gain)
    functions = [*map(backend.fuse, formulas), linear, linear.derivative]
    for gain in 1.0, 2.0, 3.0:
        options.gain = gain
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert [host(function(x))[0] for function in functions] == [gain] * 5


def test_the_librarys_formulas_are_traced_only_once(monkeypatch, rng):
    x = rng.normal(size=(100, 2))

    def use():
        for trainer in "adam", "br":
            net = sh.Network([2, 3, 1], ["leaky_relu", "purelin"], seed=0)
            sh.train(net, x, x[:, 0], trainer=trainer, epochs=2)
            sh.softmax(net(x))

    use()
    monkeypatch.setattr("shallows.backend.plans.trace", None)
    use()


def test_a_tuple_of_one_stays_a_tuple(backend, host):
    (result,) = backend.fuse(lambda xp, x: (-x,))(backend.asarray([1.0, 2.0]))
    assert host(result).tolist() == [-1, -2]


@pytest.mark.float64
def test_dtypes_may_be_mixed_and_cast(backend, host):
    def scale(xp, x, offset):
        return xp.astype(x - offset, xp.float32), x > offset

    x, offset = backend.asarray([1e8, 1e8 + 1, 1e8 + 2]), backend.asarray([1e8], "float32")
    scaled, above = map(host, backend.fuse(scale)(x, offset))
    assert (scaled.dtype, scaled.tolist()) == (np.float32, [0, 1, 2])
    assert (above.dtype, above.tolist()) == (bool, [False, True, True])


def test_a_formula_that_cannot_be_traced_still_runs(backend, host):
    result = backend.fuse(lambda xp, x: xp.sort(x) + 1)(backend.asarray([3.0, 1.0, 2.0]))
    assert host(result).tolist() == [2, 3, 4]


def test_a_fault_in_the_formula_is_raised(backend):
    with pytest.raises(ZeroDivisionError):
        backend.fuse(lambda xp, x: x + 1 / 0)(backend.asarray([1.0]))


@pytest.mark.float64
@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_arrays_may_have_no_dimensions_or_no_elements(backend, host, shape):
    result = backend.fuse(lambda xp, x: x + 1)(backend.asarray(np.ones(shape)))
    np.testing.assert_array_equal(host(result), np.full(shape, 2.0), strict=True)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("op", ["max", "min", "sum"])
def test_reductions_pass_on_nan_and_infinity(backend, host, op, axis):
    x = np.ones((40, 40))
    x[3, 37], x[20, 0], x[39, 5] = math.nan, math.inf, -math.inf
    reduce = backend.fuse(lambda xp, x: getattr(xp, op)(x, axis=axis, keepdims=True))
    with backend.running():
        result = host(reduce(backend.asarray(x)))
    np.testing.assert_array_equal(result, getattr(np, op)(x, axis=axis, keepdims=True))


@pytest.mark.float64
def test_arguments_are_left_as_they_were(backend, host, rng):
    z = rng.normal(size=(5, 40))
    on_device = backend.asarray(z.copy())
    backend.fuse(softmax)(on_device, on_device, axis=0)
    np.testing.assert_array_equal(host(on_device), z)
