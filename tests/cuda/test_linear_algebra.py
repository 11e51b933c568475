"""Products and Cholesky solves, at sizes that reach each of the routines behind them."""

import cupy
import numpy as np
import pytest

from shallows_cupy import libraries

DTYPES = ["float32", "float64"]
VIEWS = {
    "plain": lambda a: a,
    "transposed": lambda a: a.mT.copy().mT,
    "padded": lambda a: (cupy if isinstance(a, cupy.ndarray) else np).concatenate([a, a], -1)[
        ..., 1 : 1 + a.shape[-1]
    ],
    "backwards": lambda a: a[..., ::-1, ::-1],
    "shared": lambda a: a[0],
}
STACKS = [(1, 3), (1, 150), (2, 150), (3, 70), (9, 40), (2, 260), (5, 257)]
STACKS += [(1, 300), (2, 512), (2, 513), (4, 520), (20, 400)]


def assert_close(result, expected, dtype):
    assert result.dtype == dtype
    scale = np.abs(expected).max()
    np.testing.assert_allclose(result.get(), expected, atol=200 * np.finfo(dtype).eps * scale)


def positive_definite(rng, count, order, dtype):
    a = rng.normal(size=(count, order, 4 * order))
    return (a @ a.mT / order).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "sizes",
    [(2, 5, 8, 12), (3, 130, 140, 150), (2, 1, 15, 1), (2, 9, 30_001, 11), (1, 3, 16_384, 2)],
)
def test_products_of_any_layout(backend, rng, sizes, view, dtype):
    count, rows, inner, columns = sizes
    a = rng.normal(size=(count, rows, inner)).astype(dtype)
    b = rng.normal(size=(count, inner, columns)).astype(dtype)
    on_a, on_b, view = cupy.asarray(a), cupy.asarray(b), VIEWS[view]
    assert_close(backend.matmul(view(on_a), on_b), view(a) @ b.astype(float), dtype)
    assert_close(backend.matmul(on_a, view(on_b)), a.astype(float) @ view(b), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", ["plain", "transposed", "backwards"])
@pytest.mark.parametrize("shape", [(1, 1100, 20), (2, 1153, 20), (2, 768, 2048)])
def test_a_large_gram_has_both_triangles(backend, rng, shape, view, dtype):
    a = rng.normal(size=shape).astype(dtype)
    gram = backend.gram(VIEWS[view](cupy.asarray(a)))
    assert_close(gram, VIEWS[view](a) @ VIEWS[view](a).mT, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("count", "order"), STACKS)
def test_solves_and_roots_match_numpy(backend, rng, count, order, dtype):
    a = positive_definite(rng, count, order, dtype)
    b = rng.normal(size=(count, order, 2)).astype(dtype)
    x, solved = backend.solve_spd(cupy.asarray(a), cupy.asarray(b))
    root, rooted = backend.inverse_root(cupy.asarray(a))
    assert solved.tolist() == rooted.tolist() == [True] * count
    assert_close(x, np.linalg.solve(a.astype(float), b), dtype)
    assert_close(root, np.linalg.inv(np.linalg.cholesky(a.astype(float))), dtype)


@pytest.mark.parametrize(
    ("count", "order", "is_batched"), [(8, 64, False), (9, 64, True), (8, 63, True)]
)
def test_a_few_large_systems_are_solved_in_turn(
    backend, rng, monkeypatch, count, order, is_batched
):
    names, call = [], libraries.Handle.call
    monkeypatch.setattr(
        libraries.Handle, "call", lambda *a, **k: names.append(a[1]) or call(*a, **k)
    )
    a = cupy.asarray(positive_definite(rng, count, order, "float64"))
    backend.solve_spd(a, cupy.ones((count, order, 20_000)))
    assert ("cublas?trsmBatched_64" in names) == is_batched


@pytest.mark.parametrize("entry", [-1.0, np.nan, np.inf])
@pytest.mark.parametrize(("count", "order"), STACKS)
def test_a_failed_cholesky_is_reported_for_its_member_alone(backend, rng, count, order, entry):
    a = positive_definite(rng, count, order, "float64")
    a[0, -1, -1] = entry
    on_a = cupy.asarray(a)
    for result, solved in backend.solve_spd(on_a, on_a[..., :1]), backend.inverse_root(on_a):
        assert solved.tolist() == result.get().any(axis=(1, 2)).tolist()
        assert solved.tolist() == [False] + [True] * (count - 1)
    np.testing.assert_array_equal(on_a.get(), a)
