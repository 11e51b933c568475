"""Transfer functions inside differentiable programs."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh

pytestmark = pytest.mark.tour

CATALOGUE = [f for f in vars(sh.transfer).values() if isinstance(f, sh.TransferFunction)]
ELEMENTWISE = [f for f in CATALOGUE if not f.fullderiv]
VECTOR = [f for f in CATALOGUE if f.fullderiv]
POINTS = np.array([-1e4, -800, -89, -30, -1.5, -1, -0.3, 0, 0.3, 1, 1.5, 30, 89, 800, 1e4])

mp = mpmath.mp.clone()
mp.prec = 400
SMOOTH = {
    "logsig": lambda n: 1 / (1 + mp.exp(-n)),
    "tansig": mp.tanh,
    "softplus": lambda n: mp.log1p(mp.exp(n)),
    "silu": lambda n: n / (1 + mp.exp(-n)),
    "radbas": lambda n: mp.exp(-n * n),
    "elu": lambda n: n if n >= 0 else mp.expm1(n),
    "elliotsig": lambda n: n / (1 + abs(n)),
}


@pytest.mark.parametrize("f", ELEMENTWISE, ids=repr)
def test_the_gradient_is_the_catalogues_derivative_at_corners_and_in_tails(
    backend, host, library, f
):
    n = POINTS.astype("float32")
    n = n[n != 0] if f == sh.netinv else n
    expected = f.derivative(n)
    for transformation in library.grad, library.jacfwd:
        slopes = host(library.vmap(transformation(f))(backend.asarray(n)))
        assert_allclose(slopes, expected, rtol=2e-6, atol=1e-36)


@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives_match_mpmath(backend, host, library, name):
    f, n = sh.transfer_function(name), backend.asarray(POINTS)
    expected = [float(mp.diff(SMOOTH[name], mp.mpf(x), 2, direction=1, h=1e-30)) for x in POINTS]
    tolerance = 1e-12 if backend.widest == "float64" else 2e-5
    grad, jacfwd = library.grad, library.jacfwd
    for second in grad(grad(f)), jacfwd(grad(f)), grad(jacfwd(f)), jacfwd(jacfwd(f)):
        assert_allclose(host(library.vmap(second)(n)), expected, rtol=tolerance, atol=1e-28)


def test_a_third_derivative_is_right_at_zero(backend, library):
    third = library.grad(library.grad(library.grad(sh.tansig)))
    assert float(third(backend.asarray(0.0))) == pytest.approx(-2)


@pytest.mark.parametrize("f", VECTOR, ids=repr)
def test_functions_of_vectors_have_their_jacobians_and_hessians(backend, host, library, f):
    jacrev, jacfwd, h = library.jacrev, library.jacfwd, 1e-6
    for n in np.array([[0.5, -0.25, 1.0], [1, 1, -1], [8, 0, 0.5]]):
        differences = [(f.derivative(n + d) - f.derivative(n - d)) / (2 * h) for d in h * np.eye(3)]
        for first in jacrev, jacfwd:
            assert_allclose(host(first(f)(backend.asarray(n))), f.derivative(n), rtol=2e-5)
            for second in jacrev, jacfwd:
                hessian = host(second(first(f))(backend.asarray(n)))
                assert_allclose(hessian, np.stack(differences, axis=-1), atol=1e-5)


def test_a_users_own_derivative_is_used_even_where_it_is_a_surrogate(backend, host, library):
    spike = sh.TransferFunction(
        "spike",
        lambda xp, n, width: xp.astype(n > 0, n.dtype),
        lambda xp, n, width: xp.exp(-n * n / width),
        params={"width": 1.0},
    ).with_params(width=2)
    n = np.array([-1.0, 0.5], "float32")
    slope, x = library.grad(spike), backend.asarray(n)
    assert_array_equal(host(library.jit(spike)(x)), [0, 1])
    assert_allclose(host(library.vmap(slope)(x)), np.exp(-n * n / 2), rtol=1e-6)
    assert_allclose(host(library.vmap(library.grad(slope))(x)), -n * np.exp(-n * n / 2), rtol=1e-6)


def test_a_formula_follows_the_variable_that_it_reads(backend, host):
    gain = [1.0]
    f = sh.TransferFunction("gain", lambda xp, n: gain[0] * n, lambda xp, n: gain[0])
    for gain[0] in 2.0, 3.0:
        assert_array_equal(host(f(backend.asarray([1.0]))), gain)


def test_the_whole_catalogue_compiles_as_one_program(backend, host, library, rng):
    def program(n):
        varied = sh.elu.with_params(alpha=0.5)(n), sh.softmax(n, axis=-1), sh.logsig.derivative(n)
        return [*varied, *[f(n) for f in CATALOGUE]]

    n = rng.normal(size=(3, 4)).astype("float32")
    for got, expected in zip(library.jit(program)(backend.asarray(n)), program(n), strict=True):
        assert_allclose(host(got), expected, rtol=1e-5, strict=True)


def test_vmap_hides_the_mapped_axis(backend, host, library, rng):
    n = rng.normal(size=(3, 4)).astype("float32")
    for f in VECTOR:
        assert_allclose(host(library.vmap(f)(backend.asarray(n))), f(n, axis=1), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_kept(backend, library, dtype):
    xp = backend.xp
    n = xp.astype(backend.asarray(0.0), getattr(xp, dtype))
    value, slope = sh.logsig(n), library.grad(sh.logsig)(n)
    assert (value.dtype, slope.dtype, float(value), float(slope)) == (n.dtype, n.dtype, 0.5, 0.25)
