"""The NumPy backend's two ways of running a formula: compiled, and plainly in blocks."""

import math
import platform
import tracemalloc

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shallows as sh
from shallows.backend.graph import BINARY, COMPARISONS, UNARY
from shallows_numpy import NumpyBackend, plain
from shallows_numpy.compile import layout
from shallows_numpy.linalg import dots, triangles

pytestmark = pytest.mark.once

DTYPES = ["float32", "float64"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-30, -1e-40, 5e-324, 1e30, -1e30]
SPECIAL += [88.7, 89.0, -103.0, 709.7, 710.0, -745.0, math.inf, -math.inf, math.nan]
PLAIN = NumpyBackend(jit=False)


@pytest.fixture(autouse=True)
def blocks_from_the_second_on(monkeypatch):
    monkeypatch.setattr(plain, "LARGEST_WHOLE", plain.BLOCK)


@pytest.fixture(scope="module", params=[None, "+avx2,+avx,+fma", ""], ids=["own", "avx2", "base"])
def compiled(request):
    """A backend for this processor, a narrower one, and the baseline: on x86, that has no FMA."""
    llvm = pytest.importorskip("llvmlite.binding")
    on_x86 = platform.machine() in ("x86_64", "AMD64")
    if request.param and not (on_x86 and llvm.get_host_cpu_features()["avx2"]):
        pytest.skip("this processor has no AVX2")
    return NumpyBackend(features=request.param)


@pytest.fixture(params=["compiled", "plain"])
def either(request):
    if request.param == "plain":
        return PLAIN
    pytest.importorskip("llvmlite")
    return NumpyBackend()


def traced(xp, *arrays, formula, **settings):
    assert not isinstance(arrays[0], np.ndarray), "the formula ran on arrays, not from its graph"
    return formula(xp, *arrays, **settings)


def run_traced(backend, formula, *arrays, **settings):
    """Run a formula that fails unless it is compiled, or else is large enough to be split."""
    return backend.fuse(traced)(*arrays, formula=formula, **settings)


def assert_close(results, expected, ulps):
    for result, right in zip(results, expected, strict=True):
        assert type(result) is np.ndarray
        form = np.finfo(right.dtype if right.dtype.kind == "f" else float)
        tolerance = {"rtol": ulps * form.eps, "atol": ulps * form.smallest_subnormal}
        np.testing.assert_allclose(result, right, **tolerance, strict=True)


def every_operation(xp, x, y):
    return (
        *(getattr(xp, op)(x) for op in UNARY),
        *(getattr(xp, op)(x, y) for op in BINARY + COMPARISONS),
        *((x > 0) & (y > 0), (x > 0) | (y > 0), ~(x > 0), xp.where(x > y, x, 2.0)),
        *(xp.astype(x, xp.float32), xp.astype(x > y, x.dtype), xp.where(x, x, y)),
    )


def derived_operations(xp, x, y):
    names = ("square", "reciprocal", "ceil", "log2", "log10", "isnan", "isinf", "isfinite", "sign")
    powers = (x**power for power in (-2, -1, 3, 4, 1.5))
    return *(getattr(xp, op)(x) for op in names), *powers, xp.clip(x, -1, 2), +y, xp.ones_like(x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("formula", [every_operation, derived_operations])
def test_every_operation_agrees_with_numpy(compiled, rng, formula, dtype):
    values = np.concat([SPECIAL, rng.normal(0, 3, 30)]).astype(dtype)
    x, y = (each.ravel() for each in np.meshgrid(values, values))
    results, expected = run_traced(compiled, formula, x, y), PLAIN.fuse(formula)(x, y)
    assert_close(results, expected, ulps=5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "ulps"), [("exp", 1.2), ("expm1", 2), ("log", 1.2), ("log1p", 1.5), ("tanh", 3)]
)
def test_elementary_functions_are_accurate_over_their_whole_range(compiled, rng, name, ulps, dtype):
    form = np.finfo(dtype)
    largest = form.maxexp - 1 if name.startswith("log") else math.log2(math.log(form.max)) - 0.01
    sizes = 2 ** np.concat([rng.uniform(form.minexp - 20, largest, 150), rng.uniform(-3, 6, 300)])
    x = np.concat([sizes, -sizes, rng.uniform(0.5, 2, 150)]).astype(dtype)
    x = x[x > {"log": 0, "log1p": -1}.get(name, -math.inf)]
    result = run_traced(compiled, lambda xp, x: getattr(xp, name)(x), x)
    with mpmath.workprec(100):
        exact = [getattr(mpmath, name)(value) for value in x.tolist()]
        units = np.spacing(np.abs(np.array(exact, dtype))).tolist()
        errors = [
            abs(a - b) / unit for a, b, unit in zip(result.tolist(), exact, units, strict=True)
        ]
    assert max(errors) <= ulps


def test_zeros_keep_their_sign(compiled):
    def odd_functions(xp, x):
        return xp.expm1(x), xp.log1p(x), xp.tanh(x), xp.sqrt(x)

    for result in run_traced(compiled, odd_functions, np.array([0.0, -0.0])):
        assert np.signbit(result).tolist() == [False, True]
    for sign in 0.0, -0.0:
        result = run_traced(compiled, lambda xp, x, sign=sign: xp.copysign(x, sign), np.ones(1))
        assert result == math.copysign(1, sign)


def layer(xp, z, bias, axis):
    """Several passes, a value worth keeping between them, and both kinds of output."""
    n = z + bias
    e = xp.exp(n - xp.max(n, axis=axis, keepdims=True))
    total = xp.sum(e, axis=axis, keepdims=True)
    return e / total, total, xp.min(e / total + e, axis=axis, keepdims=True), n


def counting(xp, z, bias, axis):
    position = xp.cumulative_sum(xp.ones_like(z), axis=axis)
    return position + bias, xp.mean(xp.abs(z * bias), axis=axis, keepdims=True)


def elementwise(xp, z, bias, axis):
    return xp.tanh(z) * bias, z > bias


@st.composite
def calls(draw, shapes):
    """Draw two arrays that broadcast, in any order, step and direction, and an axis."""
    shape, dtype = draw(shapes), draw(st.sampled_from(DTYPES))
    rng = np.random.default_rng(0)

    def array(shape):
        order = draw(st.just(range(len(shape))) | st.permutations(range(len(shape))))
        steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]
        memory = rng.normal(size=[shape[d] * abs(steps[d]) for d in order]).astype(dtype)
        return memory.transpose(np.argsort(order))[tuple(slice(None, None, s) for s in steps)]

    bias = array([size if draw(st.booleans()) else 1 for size in shape])
    bias = np.broadcast_to(bias, shape) if draw(st.booleans()) else bias
    return array(shape), bias, draw(st.integers(-len(shape), -1))


SMALL = st.lists(st.sampled_from([1, 2, 5, 16, 37]), min_size=1, max_size=3)
LARGE = st.sampled_from(
    [(70001,), (10, 7001), (7001, 10), (3, 999, 19), (2, 41, 601), (40000, 3), (1, 33001, 1)]
)
FORMULAS = st.sampled_from([layer, layer, counting, elementwise])


def assert_as_numpy(backend, formula, z, bias, axis):
    results = run_traced(backend, formula, z, bias, axis=axis)
    exact = formula(np, z.astype(np.longdouble), bias.astype(np.longdouble), axis)
    assert_close(results, [x if x.dtype == bool else x.astype(z.dtype) for x in exact], ulps=40)


@given(formula=FORMULAS, call=calls(SMALL | LARGE))
def test_kernels_suit_any_shape_strides_and_axis(compiled, formula, call):
    assert_as_numpy(compiled, formula, *call)


@given(formula=FORMULAS, call=calls(LARGE))
def test_blocks_suit_any_shape_strides_and_axis(formula, call):
    assert_as_numpy(PLAIN, formula, *call)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2, 1001, 19), -1), ((2, 6001, 3), -1), ((2, 1025, 16), -1), ((2, 41, 601), -2)],
)
def test_vectors_that_are_worked_on_in_tiles_come_back_in_place(compiled, rng, shape, axis, dtype):
    z, bias = rng.normal(size=(2, *shape)).astype(dtype)
    assert_as_numpy(compiled, layer, z, bias, axis)
    assert_as_numpy(compiled, layer, z.mT.copy().mT, bias, axis)


@pytest.mark.parametrize("dtype", DTYPES)
@given(members=st.integers(1, 2), n=st.integers(1, 34), k=st.integers(17, 70))
def test_gram_by_dot_products_reaches_every_edge(compiled, dtype, members, n, k):
    a = np.random.default_rng(0).integers(-4, 5, (members, n, k)).astype(dtype)
    assert dots.serves(a, compiled._compiler) == (compiled._compiler.vector_bits > 128)
    np.testing.assert_array_equal(compiled.gram(a), a @ a.mT, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tiled_factors_are_lapacks_at_every_ragged_edge(compiled, rng, dtype):
    tolerance = 200 * np.finfo(dtype).eps
    for n in range(64, 98):
        assert triangles.serves(n, compiled._compiler) == (compiled._compiler.vector_bits > 128)
        factor = rng.normal(size=(2, n, 2 * n))
        a, b = (factor @ factor.mT / n).astype(dtype), factor[..., :2].astype(dtype)
        expected = np.linalg.inv(np.linalg.cholesky(a.astype(float)))
        np.testing.assert_allclose(compiled.inverse_root(a)[0], expected, atol=tolerance)
        np.testing.assert_allclose(a @ compiled.solve_spd(a, b)[0], b, atol=tolerance)


@pytest.mark.parametrize("place", [(0, 0), (9, 9), (70, 70), (3, 70), (69, 70)])
@pytest.mark.parametrize("value", [-2.0, math.nan, math.inf])
def test_a_tiled_factor_that_does_not_exist_is_reported(compiled, place, value):
    a = np.stack([np.eye(71)] * 3)
    a[1][place] = a[1].T[place] = value
    with compiled.running():
        for result, solved in compiled.inverse_root(a), compiled.solve_spd(a, a[[0, 0, 0]]):
            assert solved.tolist() == [True, False, True]
            np.testing.assert_array_equal(result, [np.eye(71), np.zeros((71, 71)), np.eye(71)])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_large_array_in_fortran_order_is_answered_in_kind(either, rng, axis):
    n = np.asfortranarray(rng.normal(size=(30, 40, 50)))
    result = either.fuse(lambda xp, n: n - xp.max(n, axis=axis, keepdims=True))(n)
    assert result.flags.f_contiguous
    np.testing.assert_array_equal(result, n - n.max(axis=axis, keepdims=True))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("shape", "axis"), [((1 << 20,), 0), ((1 << 19, 2), 0), ((9999, 3), 0)])
def test_the_error_of_a_sum_does_not_grow_with_its_length(either, shape, axis, dtype):
    x = np.full(shape, 0.1, dtype)
    total = either.fuse(lambda xp, x: xp.sum(x, axis=axis, keepdims=True))(x)
    np.testing.assert_allclose(total, float(x.flat[0]) * shape[axis], rtol=3 * np.finfo(dtype).eps)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1)


def in_records(x):
    return np.rec.fromarrays([x, x.astype("u1")]).view(np.ndarray)["f0"]


@pytest.mark.parametrize("size", [5, 50_000])
@pytest.mark.parametrize(
    "odd", [unaligned, in_records, np.float16, np.int8, lambda x: x.astype(">f8")]
)
def test_unusual_arrays_give_the_usual_result(either, odd, size):
    x = np.arange(size) % 7.0
    result = either.fuse(lambda xp, x: 2 * xp.astype(x, xp.float64))(odd(x))
    np.testing.assert_array_equal(result, 2 * x, strict=True)


@pytest.mark.parametrize("x", [np.ones(()), np.float64(1), np.ones(3), np.ones(50_000), 1.0])
def test_results_are_arrays_of_their_own(either, x):
    first, second, third = either.fuse(lambda xp, x: (x, *[x + 0] * 2))(x)
    assert {type(first), type(second)} == {np.ndarray}
    assert not np.shares_memory(first, x)
    assert not np.shares_memory(second, third)


@pytest.mark.parametrize("size", [3, 500_000])
def test_there_are_no_warnings_even_outside_running(either, size):
    result = either.fuse(lambda xp, x: xp.exp(1000 + x) * x + 1 / x)(np.zeros(size))
    assert np.isnan(result).all()


def test_a_long_formula_is_no_harder(either):
    def count(xp, x):
        return sum([1.0] * 1200, start=x)

    assert (run_traced(either, count, np.zeros(40_000)) == 1200).all()


@pytest.mark.parametrize(("shape", "axis"), [((1 << 21,), 0), ((1024, 2048), 0), ((1 << 18, 8), 1)])
def test_memory_beyond_the_result_is_small(either, monkeypatch, shape, axis):
    monkeypatch.setattr("shallows_numpy.runtime.threads.allowed", lambda: 1)
    n = np.zeros(shape)
    softmax = either.fuse(lambda xp, n: sh.softmax.value(xp, n, axis))
    softmax(n)
    tracemalloc.start()
    softmax(n)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert n.nbytes <= peak < 1.2 * n.nbytes


@pytest.fixture
def printed(monkeypatch):
    """The source of each kernel that is compiled from now on."""
    pytest.importorskip("llvmlite")
    sources, print_kernel = [], layout.print_kernel

    def spy(*arguments):
        sources.append(print_kernel(*arguments))
        return sources[-1]

    monkeypatch.setattr(layout, "print_kernel", spy)
    return sources


def test_new_sizes_reuse_the_kernel(printed):
    shifted = NumpyBackend().fuse(lambda xp, z, bias: z + bias + 0.125)
    for units, rows in (2, 3), (10, 64), (7, 100_000):
        shifted(np.ones((units, rows)), np.ones((units, 1)))
    assert len(printed) == 1


def test_softmax_takes_each_exponential_once(printed):
    fuse, n = NumpyBackend().fuse, np.ones((3, 5))
    fuse(lambda xp, n: xp.exp(n + 0.375))(n)
    fuse(lambda xp, n: sh.softmax.value(xp, n + 0.375, -1))(n)
    in_exp, in_softmax = (str(source).count("fmuladd") for source in printed)
    assert in_softmax == in_exp > 0


def test_describe_gives_the_vector_width_or_the_reason_for_none():
    assert "off (jit=False)" in PLAIN.describe()
    pytest.importorskip("llvmlite")
    assert "on (128-bit vectors)" in NumpyBackend(features="").describe()
