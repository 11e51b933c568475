"""Kernels against NumPy, on shapes that reach every way of laying out the threads."""

import itertools
from types import SimpleNamespace

import cupy
import numpy as np
import pytest

import shallows as sh
from shallows.backend import graph
from shallows_cupy import copying, kernels, layout

DTYPES = ["float32", "float64"]


def softmax(xp, n, *, axis):
    e = xp.exp(n - xp.max(n, axis=axis, keepdims=True))
    return e / xp.sum(e, axis=axis, keepdims=True)


def product_and_totals(xp, a, b, *, axis):
    product = a * b
    along = {"axis": axis, "keepdims": True}
    return product, xp.sum(product, **along) / 2, xp.min(a, **along)


def affine(xp, z, gain, bias):
    return z * gain + bias


def not_a_kernel(*arrays, **settings):
    pytest.fail("the formula did not become a kernel")


@pytest.fixture(params=[0, 1 << 17], ids=["fitted", "small"])
def check(request, monkeypatch):
    """Compare a formula's kernel, on `view` of each array, with NumPy in long doubles.

    Small arrays mostly share one layout, so they are also laid out as larger ones would be.
    """
    monkeypatch.setattr(layout, "_SMALL", request.param)

    def check(formula, *hosts, view=lambda array: array, **settings):
        arrays = [view(cupy.asarray(host)) for host in hosts]
        results = kernels.fuse(formula, not_a_kernel)(*arrays, **settings)
        expected = formula(np, *(view(host).astype(np.longdouble) for host in hosts), **settings)
        if not isinstance(expected, tuple):
            results, expected = (results,), (expected,)
        for result, wanted in zip(results, expected, strict=True):
            assert result.shape == wanted.shape
            np.testing.assert_allclose(result.get(), wanted, rtol=16 * np.finfo(hosts[0].dtype).eps)

    return check


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *(((37, length), -1) for length in (1, 2, 3, 10, 33, 64, 1000)),
        *(((length, 36), 0) for length in (1, 2, 10, 33, 1000)),
        *(((3, length), -1) for length in (4097, 8001, 16384, 40_000)),
        ((10, 1001), 0),
        ((2001, 7), 0),
        ((9000, 3), 0),
        ((3000, 8), 0),
        ((3, 10, 44), 1),
        ((2, 3, 5, 6), 2),
    ],
)
def test_reductions_of_any_length_along_any_axis(check, rng, shape, axis, dtype):
    a, b = rng.uniform(1, 2, (2, *shape)).astype(dtype)
    check(softmax, a, axis=axis)
    check(product_and_totals, a, b, axis=axis)


@pytest.mark.parametrize(
    ("shape", "axis"), [((53_001, 10), 1), ((10, 60_000), 0), ((600, 900), 1), ((175_001, 3), 1)]
)
def test_arrays_large_enough_for_several_packs_a_thread(check, rng, shape, axis):
    a = rng.uniform(1, 2, shape).astype("float32")
    check(softmax, a, axis=axis)
    check(affine, a, a, a[:, :1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "view",
    [lambda a: a[:, 1:-3], lambda a: a[:, :-1], lambda a: a[::-1, ::-2], lambda a: a.T],
    ids=["unaligned", "odd", "backwards", "transposed"],
)
def test_views_are_read_where_they_lie(check, rng, view, dtype):
    a, b = rng.uniform(1, 2, (2, 12, 72)).astype(dtype)
    check(affine, a, b, a, view=view)
    for axis in 0, 1:
        check(product_and_totals, a, b, view=view, axis=axis)


@pytest.mark.parametrize("shape", [(), (5, 1, 1), (6, 1), (8,), (5, 1, 8)])
def test_operands_broadcast(check, rng, shape):
    a, b = rng.uniform(1, 2, (5, 6, 8)), np.asarray(rng.uniform(1, 2, shape))
    check(affine, a, b, b)
    for axis in -1, -2:
        check(product_and_totals, a, b, axis=axis)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_operation_of_the_graph_has_a_spelling(check, rng, dtype):
    def everything(xp, a, b):
        tests = [getattr(xp, op)(xp.floor(4 * a), xp.floor(4 * b)) for op in graph.COMPARISONS]
        tests += [tests[1] & tests[3], tests[0] | tests[2], ~tests[0]]
        return (
            *(getattr(xp, op)(a) for op in graph.UNARY),
            *(getattr(xp, op)(a, b) for op in graph.BINARY),
            *(xp.where(test, a, -xp.inf) for test in tests),
        )

    check(everything, *rng.uniform(0.1, 0.9, (2, 64)).astype(dtype))


def test_a_count_down_long_columns_needs_no_reduction(check, rng):
    def ramp(xp, a):
        return a * xp.cumulative_sum(xp.ones_like(a), axis=0)

    check(ramp, rng.uniform(1, 2, (700, 36)))


def test_a_long_float32_sum_does_not_drift(check):
    ones, tenths = np.ones((1, 1), "float32"), np.full((1, 300_000), 0.1, "float32")
    check(product_and_totals, tenths, ones, axis=-1)


def test_small_arrays_of_any_layout_share_a_kernel(rng):
    before, run = kernels.kernel.cache_info().currsize, kernels.fuse(affine, not_a_kernel)
    a = cupy.asarray(rng.normal(size=(3, 5, 8)))
    for z, gain in (a, a), (a[:, :, 1:], a[:, :, :1]), (a[0].T, a[0, :, 0]), (a[0, 0], a[0, 1]):
        np.testing.assert_allclose(run(z, gain, z).get(), z.get() * (gain.get() + 1))
    assert kernels.kernel.cache_info().currsize <= before + 1


@pytest.mark.parametrize("dtype", [bool, "float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(7,), (9, 70), (3, 2, 4, 2, 3), (2,) * 6, (2, 1 << 18)])
def test_copies_of_any_layout_reach_the_chosen_members_alone(rng, shape, dtype):
    count = 2 if np.prod(shape) > 1000 else 20
    new, old = rng.integers(2, size=(2, count, *shape)).astype(dtype)
    chosen, targets = np.arange(shape[0]) % 3 > 0, cupy.asarray(old)
    arrays = cupy.asarray(np.asfortranarray(new))[:, ::-1]
    copying.assign(list(targets), list(arrays), cupy.asarray(chosen))
    old[:, chosen] = new[:, ::-1][:, chosen]
    np.testing.assert_array_equal(targets.get(), old)


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_joining_matches_numpy(backend, rng, axis):
    a = rng.normal(size=(4, 4, 4))
    parts = [a, a.astype("float32"), a.T, np.take(a, [], axis or 0)] * 6
    joined = backend.xp.concat([cupy.asarray(part) for part in parts], axis=axis)
    np.testing.assert_array_equal(joined.get(), np.concatenate(parts, axis), strict=True)


def test_arrays_that_only_broadcast_are_not_joined(backend):
    with pytest.raises(ValueError, match="shapes"):
        backend.xp.concat([cupy.ones((2, 3)), cupy.ones((2, 1))])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", [1, 2, 8, 33, 64, 256, 290])
def test_small_systems_are_solved_for_sides_of_any_layout(backend, rng, order, dtype):
    j, b = rng.normal(size=(3, order, 4 * order)), rng.normal(size=(3, 2, order + 1))
    a = j @ j.mT / order + np.eye(order)
    on_a, on_b = (cupy.asarray(each.astype(dtype)) for each in (a * [[[1]], [[-1]], [[1]]], b))
    kept, tolerance = np.array([1, 0, 1])[:, None, None], 100 * np.finfo(dtype).eps
    x = backend.solve_spd(on_a, on_b[:, ::-1, 1:].mT)[0].get()
    np.testing.assert_allclose(x, kept * np.linalg.solve(a, b[:, ::-1, 1:].mT), atol=tolerance)
    if order < 64:
        root = backend.inverse_root(on_a)[0].get()
        np.testing.assert_allclose(
            root, kept * np.linalg.inv(np.linalg.cholesky(a)), atol=tolerance
        )


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1, 1), (3, 16, 128, 16), (2, 17, 129, 5), (1, 5, 300, 33)]
)
def test_small_products_take_factors_of_any_layout(backend, rng, sizes):
    count, rows, inner, columns = sizes
    a = rng.normal(size=(count, rows, inner)).astype(np.float32)
    b = rng.normal(size=(count, columns, inner)).astype(np.float32)
    for view in lambda x: x, lambda x: x.mT.copy().mT, lambda x: x[:, ::-1, ::-1], lambda x: x[0]:
        found = backend.matmul(view(cupy.asarray(a)), cupy.asarray(b).mT).get()
        np.testing.assert_allclose(found, view(a).astype(float) @ b.mT, atol=1e-4)


@pytest.mark.parametrize("entry", [-1.0, 0.0, np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 20, 39])
def test_a_small_matrix_with_no_factor_is_noticed_wherever_it_fails(backend, place, entry):
    a = np.stack([np.eye(40)] * 2)
    a[0, place, place] = entry
    assert backend.spd_solver(cupy.asarray(a))[1].tolist() == [False, True]


@pytest.mark.parametrize("name", ["any", "all"])
@pytest.mark.parametrize("shape", [(), (0, 3), (1, 1), (7, 3), (9000, 2)])
def test_any_and_all_agree_with_numpy(backend, rng, name, shape):
    for share in 0, 1e-4, 0.5, 1 - 1e-4, 1:
        x = np.asarray(rng.random(shape) < share)
        for axis, keepdims in itertools.product([None, 0, -1, (0, 1)][: 1 + 2 * x.ndim], [0, 1]):
            options = {"axis": axis, "keepdims": bool(keepdims)}
            found = getattr(backend.xp, name)(cupy.asarray(x), **options).get()
            np.testing.assert_array_equal(found, getattr(np, name)(x, **options), strict=True)


def test_a_long_compilation_is_logged_once(monkeypatch, caplog):
    def compile_in(seconds, count):
        monkeypatch.setattr(
            kernels, "time", SimpleNamespace(perf_counter=itertools.count(0, seconds).__next__)
        )
        for _ in range(count):
            kernels.kernel.__wrapped__(copying.SOURCE, copying.NAME)
        return caplog.text.count("compiling kernels")

    monkeypatch.setattr(kernels, "_seconds_compiling", 0.0)
    assert compile_in(0.01, 210) == 0  # As quick as that, they come from the cache.
    assert compile_in(0.25, 3) == 0
    assert compile_in(0.5, 10) == 1


def test_work_goes_to_the_current_stream(rng):
    n = rng.normal(size=(2000, 200))
    with cupy.cuda.Stream(non_blocking=True):
        result = sh.tansig(cupy.asarray(n) * 2).get()
    np.testing.assert_allclose(result, np.tanh(n * 2), rtol=1e-14)


def test_work_stays_on_the_device_of_its_input():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is one GPU")
    second = sh.get_backend("cupy:1")
    a = second.asarray(np.eye(3)[None])
    results = [
        sh.logsig(a),
        second.fuse(affine)(a, a, a),
        second.matmul(a, a),
        second.gram(a),
        *second.solve_spd(a, a),
        *second.inverse_root(a),
    ]
    assert {result.device.id for result in results} == {1}
    assert cupy.cuda.runtime.getDevice() == 0


def test_indices_past_32_bits(backend):
    memory = cupy.cuda.runtime.getDeviceProperties(backend.device.id)["totalGlobalMem"]
    if memory < 40 << 30:
        pytest.skip("it takes a card of 40 GB")
    n = cupy.zeros(2**31 + 8, "float32")
    n[-1] = 1
    assert sh.poslin(n)[-2:].tolist() == [0, 1]
    assert sh.compet(n)[-2:].tolist() == [0, 1]
    assert sh.compet(n.reshape(2, -1))[:, -2:].tolist() == [[1, 0], [0, 1]]
    del n
    cupy.get_default_memory_pool().free_all_blocks()
