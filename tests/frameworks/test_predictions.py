"""Networks inside differentiable programs. They are trained on NumPy, and follow the array."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shallows as sh

pytestmark = pytest.mark.tour

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.uniform(10, 20, 80), RNG.lognormal(0, 2.5, 80)])
Y = 50 + X[:, 0] * np.tanh(np.log(X[:, 1])) + RNG.normal(0, 0.1, 80)
ROWS = X[:6].astype("float32")


@pytest.fixture(scope="module")
def net():
    """An ensemble that squashes a long tail, fills gaps and models a logarithm."""
    options = {"hidden": 3, "members": 2, "target_transform": "log", "epochs": 20}
    net = sh.fit(X, Y, backend="numpy", seed=0, **options)
    assert net.input_scaling.squashes.any()
    return net


def test_a_prediction_follows_the_arrays_library_and_dtype(backend, host, net):
    for dtype in {"float32", backend.widest}:
        x = backend.asarray(ROWS, dtype)
        for call in net, net.jacobian, lambda x: net.predict(x, return_std=True)[1]:
            result = call(x)
            assert isinstance(result, backend.array_type)
            assert (result.dtype, result.device) == (x.dtype, x.device)
            assert_allclose(host(result), call(ROWS), rtol=2e-3, atol=1e-6)


def test_the_gradient_is_the_jacobian_at_gaps_and_at_the_limits_too(backend, host, library, net):
    coding, x = net.input_scaling, ROWS.astype(backend.widest)
    x[0, 1], x[1, 1], x[2, 1] = np.nan, coding.offset[1] + coding.high[1] / coding.gain[1], 1e6
    for transformation in library.grad, library.jacfwd:
        slopes = library.vmap(transformation(lambda row: net(row)[0]))(backend.asarray(x))
        assert_allclose(host(slopes), net.jacobian(x)[:, 0, :], rtol=1e-3)


def test_the_hessian_matches_differences_of_the_jacobian(backend, host, library, net):
    row, h = X[0], 1e-5
    expected = [
        (net.jacobian(row + d) - net.jacobian(row - d))[0, 0] / (2 * h) for d in h * np.eye(2)
    ]
    hessian = library.jacfwd(library.grad(lambda row: net(row)[0]))(backend.asarray(row))
    assert_allclose(host(hessian), expected, rtol=5e-3, atol=1e-4)


def test_a_saturated_unit_keeps_its_gradient(backend, library):
    net = sh.Network([1, 1, 1], backend="numpy")
    net.parameters = [1, 0, 1, 0]
    slope = library.grad(lambda x: net(x)[0, 0])(backend.asarray(25.0, "float32"))
    assert float(slope) == pytest.approx(4 * np.exp(-50), rel=1e-5, abs=0)


def test_a_compiled_program_leaves_nothing_behind_in_the_network(backend, host, library, net):
    net, x = net.to("numpy"), backend.asarray(ROWS)

    def program(scale):
        mean, std = net.predict(scale * x, return_std=True)
        return mean + std + net(x)

    expected = 2 * net(ROWS) + net.predict(ROWS, return_std=True)[1]
    assert_allclose(
        host(library.jit(program)(backend.asarray(1.0, "float32"))), expected, rtol=1e-4
    )
    assert_allclose(host(library.jit(net)(x)), net(ROWS), rtol=1e-5)
    assert_allclose(host(library.grad(lambda a: a * net(x)[0])(x[0, 0])), net(ROWS)[0], rtol=1e-5)
    assert_allclose(host(net(x)), net(ROWS), rtol=1e-5)


def test_many_blocks_of_rows_are_differentiated(backend, host, library, net, monkeypatch):
    monkeypatch.setattr(type(backend), "block_rows", lambda self, numbers: 4)
    x = backend.asarray(ROWS)
    assert_allclose(host(net(x)), net(ROWS), rtol=1e-5)
    slopes = library.grad(lambda x: net(x).sum())(x)
    assert_allclose(host(slopes), net.jacobian(ROWS)[:, 0, :], rtol=1e-3)


def test_infinity_is_refused_where_values_can_be_read(backend, net):
    with pytest.raises(ValueError, match="infinity at row 0"):
        net(backend.asarray([[1, np.inf]]))
