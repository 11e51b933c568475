"""Products and symmetric solves, on every backend."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

DTYPES = ["float32", "float64"]
SIZES = st.sampled_from([1, 2, 5, 17, 130])
LAYOUTS = st.sampled_from(["dense", "transposed", "padded", "reversed", "stepped"])


def laid_out(backend, values, layout):
    """Put `values` on the backend, as a view of a differently arranged array."""
    match layout:
        case "transposed":
            return backend.asarray(values.mT.copy()).mT
        case "padded":
            return backend.asarray(np.concat([values, values], axis=-1))[..., : values.shape[-1]]
        case "reversed":
            return backend.xp.flip(backend.asarray(values[..., ::-1, :].copy()), axis=-2)
        case "stepped":
            return backend.asarray(np.repeat(values, 2, axis=-1))[..., ::2]
    return backend.asarray(values)


def whole_numbers(shape, dtype, seed=0):
    """Small enough that their products are exact, in whatever order they are summed."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def positive_definite(rng, members, n, dtype):
    factor = rng.normal(size=(members, n, 2 * n + 3))
    return (factor @ factor.mT / n).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("stacks", [((), ()), ((3,), ()), ((1,), (3,)), ((2, 1), (3,))])
@given(m=SIZES, k=SIZES, n=SIZES, layouts=st.tuples(LAYOUTS, LAYOUTS))
def test_matmul_broadcasts_over_any_layout(backend, host, dtype, stacks, m, k, n, layouts):
    a, b = whole_numbers((*stacks[0], m, k), dtype), whole_numbers((*stacks[1], k, n), dtype, 1)
    product = backend.matmul(laid_out(backend, a, layouts[0]), laid_out(backend, b, layouts[1]))
    np.testing.assert_array_equal(host(product), np.einsum("...ik,...kj", a, b), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@given(members=st.integers(1, 3), n=SIZES, k=SIZES, layout=LAYOUTS)
def test_gram_fills_both_triangles(backend, host, dtype, members, n, k, layout):
    a = whole_numbers((members, n, k), dtype)
    gram = backend.gram(laid_out(backend, a, layout))
    np.testing.assert_array_equal(host(gram), np.einsum("mik,mjk->mij", a, a), strict=True)


@pytest.mark.float64
def test_a_product_over_nothing_is_zero(backend, host):
    a = backend.asarray(np.ones((1, 2, 0)))
    for product in backend.matmul(a, a.mT), backend.gram(a):
        np.testing.assert_array_equal(host(product), np.zeros((1, 2, 2)), strict=True)


def test_matrices_that_do_not_fit_are_refused(backend):
    a = backend.asarray(np.ones((2, 3)))
    with pytest.raises((ValueError, TypeError, RuntimeError), match=r"mismatch|shape"):
        backend.matmul(a, a)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "sides"), [(1, 1), (6, 3), (70, 1)])
def test_solve_spd_recovers_a_known_solution(backend, host, rng, dtype, n, sides):
    a, x = positive_definite(rng, 2, n, dtype), rng.normal(size=(2, n, sides)).astype(dtype)
    given_a, given_b = backend.asarray(a.copy()), backend.asarray(a @ x)
    found, solved = map(host, backend.solve_spd(given_a, given_b))
    assert solved.tolist() == [True, True]
    np.testing.assert_allclose(found, x, atol=1000 * np.finfo(dtype).eps, strict=True)
    np.testing.assert_array_equal(host(given_a), a)
    np.testing.assert_array_equal(host(given_b), a @ x)


@pytest.mark.float64
def test_one_factorisation_serves_several_right_hand_sides(backend, host, rng):
    a = positive_definite(rng, 2, 9, "float64")
    solve, _ = backend.spd_solver(backend.asarray(a))
    for sides in 1, 3, 1:
        x = rng.normal(size=(2, 9, sides))
        found = solve(backend.asarray(a @ x))
        np.testing.assert_allclose(host(found), x, atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, 6, 33, 70])
def test_inverse_root_inverts_the_lower_factor(backend, host, rng, dtype, n):
    a = positive_definite(rng, 2, n, dtype)
    root, solved = map(host, backend.inverse_root(backend.asarray(a)))
    assert (solved.tolist(), root.dtype) == ([True, True], dtype)
    np.testing.assert_array_equal(root, np.tril(root))
    identity = np.broadcast_to(np.eye(n), a.shape)
    np.testing.assert_allclose(
        root @ np.linalg.cholesky(a), identity, atol=100 * np.finfo(dtype).eps
    )


@pytest.mark.float64
@pytest.mark.parametrize(
    "bad",
    [[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[1, np.nan], [np.nan, 1]], [[np.inf, 0], [0, 1]]],
    ids=["indefinite", "singular", "nan", "infinite"],
)
def test_a_matrix_with_no_factor_is_reported_and_harms_no_other(backend, host, bad):
    a = backend.asarray([[[4, 0], [0, 16]], bad, [[1, 0], [0, 1]]], "float64")
    with backend.running():
        x, solved = map(host, backend.solve_spd(a, backend.asarray(np.ones((3, 2, 1)))))
        root, inverted = map(host, backend.inverse_root(a))
    assert solved.tolist() == inverted.tolist() == [True, False, True]
    assert x[..., 0].tolist() == [[0.25, 0.0625], [0, 0], [1, 1]]
    assert root.tolist() == [[[0.5, 0], [0, 0.25]], [[0, 0], [0, 0]], [[1, 0], [0, 1]]]
