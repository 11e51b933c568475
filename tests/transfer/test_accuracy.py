"""Values within 4 ULP of mpmath and derivatives within 8, with the exceptions in the manual."""

from functools import cache

import mpmath
import numpy as np
import pytest

import shallows as sh

mp = mpmath.mp.clone()
mp.prec = 120


def logistic(n):
    return 1 / (1 + mp.exp(-n))


def inverse(n):
    return 1 / n if abs(n) > 1e-30 else mp.mpf(10) ** 30 * (-1 if n < 0 else 1)


# The textbook value and slope of each function.
ELEMENTWISE = {
    "elliot2sig": (
        lambda n: mp.sign(n) * n**2 / (1 + n**2),
        lambda n: 2 * abs(n) / (1 + n**2) ** 2,
    ),
    "elliotsig": (lambda n: n / (1 + abs(n)), lambda n: (1 + abs(n)) ** -2),
    "elu": (lambda n: n if n >= 0 else mp.expm1(n), lambda n: 1 if n >= 0 else mp.exp(n)),
    "hardlim": (lambda n: n >= 0, lambda n: 0),
    "hardlims": (lambda n: 1 if n >= 0 else -1, lambda n: 0),
    "leaky_relu": (lambda n: max(n, n / 100), lambda n: 1 if n >= 0 else 0.01),
    "logsig": (logistic, lambda n: mp.sech(n / 2) ** 2 / 4),
    "netinv": (inverse, lambda n: -(inverse(n) ** 2)),
    "poslin": (lambda n: max(0, n), lambda n: n >= 0),
    "purelin": (lambda n: n, lambda n: 1),
    "radbas": (lambda n: mp.exp(-(n**2)), lambda n: -2 * n * mp.exp(-(n**2))),
    "satlin": (lambda n: min(max(0, n), 1), lambda n: 0 <= n <= 1),
    "satlins": (lambda n: min(max(-1, n), 1), lambda n: -1 <= n <= 1),
    "silu": (lambda n: n * logistic(n), lambda n: logistic(n) * (1 + n * logistic(-n))),
    "softplus": (lambda n: mp.log1p(mp.exp(n)), logistic),
    "tansig": (mp.tanh, lambda n: mp.sech(n) ** 2),
    "tribas": (lambda n: max(0, 1 - abs(n)), lambda n: -mp.sign(n) * (abs(n) <= 1)),
}


@cache
def points(dtype):
    """Net inputs of every size, and closer together wherever an exponential runs out of range."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    last = -np.log(float(info.tiny))
    sizes = [
        [0, 1, info.tiny, info.max],
        rng.uniform(0, 4, 150),
        rng.uniform(4, 45, 50),
        np.exp(rng.uniform(-last, last, 50)),
        np.exp(rng.uniform(-40, 0, 30)),
        *(rng.uniform(0.97, 1.03, 15) * edge for edge in (last, last / 2, np.sqrt(last))),
    ]
    sizes = np.concatenate(sizes).astype(dtype)
    return np.concatenate([sizes, -sizes])


def exact(n):
    return np.frompyfunc(lambda x: mp.mpf(float(x)), 1, 1)(n)


def assert_within(got, true, ulps, absolute=0):
    """Compare with mpmath numbers. A subnormal result may be zero, and a huge one infinite."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        true = np.asarray(true, object)
        rounded = true.astype(float).astype(got.dtype)
        # Clipped, because the spacing after the largest number is infinite.
        ulp = np.spacing(np.minimum(abs(rounded), info.max * 0.75)).astype(float)
        error = abs(exact(got) - true).astype(float)
        flushed = (got == 0) & (abs(rounded) < info.tiny)
        good = (error <= ulps * ulp + absolute) | (got == rounded) | flushed
        misses = np.where(good, 0, error / ulp)
    worst = misses.argmax()
    if not good.all():
        pytest.fail(f"{got.flat[worst]} for {rounded.flat[worst]}: {misses.max():.1f} ULP")


def allowance(name, n, order):
    """Return the further ULPs, and the absolute error, that the manual allows a function."""
    info, size = np.finfo(n.dtype), np.minimum(abs(n.astype(float)), 1000)
    underflow = 2 * size * float(info.tiny)  # The exponential underflows before the product.
    if name == "radbas":
        return np.where(size > 2, size**2, 0), order * underflow
    if name == "tansig" and n.dtype == "float32":
        return 0, order * 4 * float(info.tiny)
    if name == "silu":
        near_root = (order == 1) & (n > -2) & (n < -0.75)
        return 0, np.where(near_root, info.eps / 4, underflow)
    return 0, 0


@pytest.mark.parametrize("name", ELEMENTWISE)
@pytest.mark.parametrize(("order", "ulps"), [(0, 4), (1, 8)], ids=["value", "slope"])
def test_elementwise_functions_match_mpmath(run, name, dtype, order, ulps):
    f, n = sh.transfer_function(name), points(dtype)
    true = [mp.mpf(ELEMENTWISE[name][order](x)) for x in exact(n)]
    more, absolute = allowance(name, n, order)
    assert_within(run(f.derivative if order else f, n), true, ulps + more, absolute)


@cache
def vectors(size, count, dtype):
    """Columns from nearly equal to far apart, on a grid where differences and squares are exact."""
    rng = np.random.default_rng(size)
    spread = np.geomspace(0.1, 40, count)
    return (np.round(rng.uniform(-1, 1, (size, count)) * spread * 16) / 16).astype(dtype)


def shares(logits):
    """Return the softmax of each column, and 1 less each share as the sum of the others."""
    e = np.frompyfunc(mp.exp, 1, 1)(logits)
    zero = 0 * e[:1]
    before = np.cumsum(np.vstack([zero, e[:-1]]), axis=0)
    after = np.cumsum(np.vstack([zero, e[:0:-1]]), axis=0)[::-1]
    return e / e.sum(axis=0), (before + after) / e.sum(axis=0)


@cache
def vector_values(name, size, count):
    n = exact(vectors(size, count, "float64"))
    a, rest = shares(-(n**2) if name == "radbasn" else n)
    return -np.frompyfunc(mp.log1p, 1, 1)(rest / a) if name == "log_softmax" else a


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "radbasn"])
@pytest.mark.parametrize(("size", "count"), [(2, 60), (10, 40), (1000, 4)])
@pytest.mark.parametrize("axis", [0, 1])
def test_vector_functions_match_mpmath(backend, run, name, dtype, size, count, axis):
    n = np.ascontiguousarray(np.moveaxis(vectors(size, count, dtype), 0, axis))
    got = run(sh.transfer_function(name), n, axis=axis)
    # A backend with no fuse of its own sums as its library does: down a column, one by one.
    one_by_one = type(backend).fuse is sh.Backend.fuse and axis == 0
    more = size // 4 if one_by_one else 0
    assert_within(np.moveaxis(got, axis, 0), vector_values(name, size, count), 4 + more)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "radbasn"])
@pytest.mark.parametrize("size", [2, 5])
def test_jacobians_match_mpmath_in_every_entry(run, name, dtype, size):
    n = vectors(size, 40, dtype) / (8 if name == "radbasn" else 1)
    a, rest = shares(-(exact(n) ** 2) if name == "radbasn" else exact(n))
    true = np.where(np.eye(size, dtype=bool)[..., None], rest[None], -a[None])
    if name != "log_softmax":
        true = true * a[:, None] * (-2 * exact(n)[None] if name == "radbasn" else 1)
    assert_within(run(sh.transfer_function(name).derivative, n), true, 8)


@pytest.mark.parametrize("name", ["softmax", "radbasn"])
def test_rounding_of_the_exponent_is_all_that_other_inputs_add(run, rng, name, dtype):
    n = (rng.uniform(-1, 1, (4, 100)) * (40 if name == "softmax" else 8)).astype(dtype)
    logits = -(exact(n) ** 2) if name == "radbasn" else exact(n)
    gap = (logits.max(axis=0) - logits).astype(float)
    more = gap if name == "softmax" else 3 * gap
    assert_within(run(sh.transfer_function(name), n), shares(logits)[0], 4 + more)


@pytest.mark.float64
def test_derivatives_match_finite_differences(run, rng, f):
    n, h = rng.uniform(0.1, 0.9, (3, 8)) * rng.choice([-4, -1, 1, 4], (3, 8)), 1e-6
    steps = h * np.eye(3)[..., None]
    differences = np.stack([(run(f, n + d) - run(f, n - d)) / (2 * h) for d in steps], axis=1)
    expected = differences if f.fullderiv else np.einsum("iiq->iq", differences)
    np.testing.assert_allclose(run(f.derivative, n), expected, rtol=1e-7, atol=1e-8)
