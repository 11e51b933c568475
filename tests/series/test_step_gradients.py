"""PyTorch and JAX differentiate through steps, and find the slopes of `simulate`."""

import numpy as np
import pytest


@pytest.fixture(params=[1e-3, None], ids=["smooth", "median"])
def problem(request, random_narx, rng):
    """A model, a record, and the slopes by x of the sum of its simulation."""
    model = random_narx(members=4, clips=True, softness=request.param).to("numpy")
    x, y = rng.normal(size=(7, 2)), rng.normal(size=(3, 2))
    nudges = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    sums = [(model.simulate(x + h, y) - model.simulate(x - h, y)).sum() / 2e-6 for h in nudges]
    return model, x, y, np.reshape(sums, x.shape)


def test_pytorch_follows_the_gradient_through_steps(backend, problem):
    if backend.name != "torch":
        pytest.skip("needs the backend 'torch'")
    model, x, y, slopes = problem
    x = backend.asarray(x).requires_grad_()
    state, total = model.start(x[:3], y), 0
    for row in x[3:]:
        state, y_next = model.step(state, row, [np.nan, np.nan])
        total = total + y_next.sum()
    total.backward()
    np.testing.assert_allclose(backend.to_numpy(x.grad), slopes, 0, 1e-7)


def test_jax_scans_compiles_and_differentiates_steps(backend, problem):
    if backend.name != "jax":
        pytest.skip("needs the backend 'jax'")
    import jax

    model, x, y, slopes = problem

    def total(x):
        return jax.lax.scan(model.step, model.start(x[:3], y), x[3:])[1].sum()

    tolerance = 1e-7 if backend.widest == "float64" else 1e-4
    np.testing.assert_allclose(jax.jit(jax.grad(total))(x), slopes, 0, tolerance)
    state, _ = jax.jit(model.step)(model.start(x[:3], y), x[3])
    found = model.step(state, x[4])[1]
    np.testing.assert_allclose(found, model.simulate(x, y)[4], 0, tolerance)


@pytest.fixture
def sparse(random_narx, rng):
    """A model, a record with gaps, and the slopes by y of the sum of its predictions."""
    model, (x, y) = random_narx(members=1).to("numpy"), rng.normal(size=(2, 12, 2))
    y[[3, 5, 6, 7, 9]] = np.nan
    nudges = 1e-6 * np.eye(y.size).reshape(-1, *y.shape)
    sums = [(model.predict(x, y + h) - model.predict(x, y - h))[3:].sum() / 2e-6 for h in nudges]
    return model, x, y, np.reshape(sums, y.shape)


def test_pytorch_follows_the_gradient_through_sparse_readings(backend, sparse):
    if backend.name != "torch":
        pytest.skip("needs the backend 'torch'")
    model, x, y, slopes = sparse
    y = backend.asarray(y).requires_grad_()
    state, total = model.start(x[:3], y[:3]), 0
    for row, reading in zip(x[3:], y[3:], strict=True):
        state, y_next = model.step(state, row, reading)
        total = total + y_next.sum()
    total.backward()
    np.testing.assert_allclose(backend.to_numpy(y.grad), slopes, 0, 1e-7)


def test_jax_scans_and_differentiates_sparse_readings(backend, sparse):
    if backend.name != "jax":
        pytest.skip("needs the backend 'jax'")
    import jax

    model, x, y, slopes = sparse

    def total(y):
        state, rows = model.start(x[:3], y[:3]), (x[3:], y[3:])
        return jax.lax.scan(lambda state, row: model.step(state, *row), state, rows)[1].sum()

    tolerance = 1e-7 if backend.widest == "float64" else 1e-4
    np.testing.assert_allclose(jax.jit(jax.grad(total))(y), slopes, 0, tolerance)
