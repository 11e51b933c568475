"""Gradients and Gauss-Newton matrices, against finite differences of a plain NumPy network."""

from itertools import cycle, pairwise

import numpy as np
import pytest
from scipy import special

import shallows as sh
from shallows.objective import gauss_newton
from shallows.training.options import Options
from shallows.training.preparing import prepare
from shallows.training.run import Run

SMOOTH = [
    name
    for name in sh.transfer.__all__
    if getattr(getattr(sh, name), "differentiable", False) is True
]
ROWS = 9


def objective_of(net, x, y, loss, weight=None, weight_decay=0.0):
    options = Options(trainer="lm", loss=loss, validation=None, weight_decay=weight_decay)
    return Run(prepare(net.model, net.backend, x, y, weight, options)).objective


def last_net_input(net, flat, x):
    a, start = x, 0
    for layer, (inputs, units) in zip(net.layers, pairwise(net.sizes), strict=True):
        block = flat[start : start + (inputs + 1) * units].reshape(inputs + 1, units)
        start += block.size
        n = a @ block[:-1] + block[-1]
        a = layer.transfer.value(np, n, -1)
    return n, a


def row_losses(loss, f, n, a, y):
    if loss == "mse":
        return np.mean((a - y) ** 2, axis=1)
    if loss == "huber":
        return np.mean(special.huber(1.0, a - y), axis=1)
    if f == sh.logsig:
        return -np.mean(y * np.log(a) + (1 - y) * np.log1p(-a), axis=1)
    return -np.sum(y * special.log_softmax(n, axis=1), axis=1)


def differences(function, flat, step=1e-6):
    steps = step * np.eye(len(flat))
    return np.array([(function(flat + h) - function(flat - h)) / (2 * step) for h in steps])


def gauss_newton_by_differences(net, flat, x, y, loss, share):
    f = net.layers[-1].transfer
    n, a = last_net_input(net, flat, x)
    outputs = y.shape[1]
    if loss != "crossentropy":
        middle = 2 * np.ones_like(a) if loss == "mse" else 1 / np.maximum(1, abs(a - y))
        middle = middle[:, :, None] * np.eye(outputs) / outputs
    elif f == sh.logsig:
        middle = (a * (1 - a))[:, :, None] * np.eye(outputs) / outputs
    else:
        p = special.softmax(n, axis=1)
        middle = p[:, :, None] * (np.eye(outputs) - p[:, None, :])
    j = differences(lambda w: last_net_input(net, w, x)[loss != "crossentropy"], flat)
    return np.einsum("pri,r,rij,qrj->pq", j, share, middle, j, optimize=True)


CASES = [
    *((["tansig", name, "purelin"], "mse") for name in SMOOTH),
    *((["tansig", "logsig", name], loss) for name in SMOOTH for loss in ("mse", "huber")),
    *((["tansig", "elu", name], "crossentropy") for name in ("softmax", "log_softmax", "logsig")),
]


@pytest.mark.float64
@pytest.mark.parametrize(("transfer", "loss"), CASES, ids=str)
def test_loss_gradient_and_curvature_match_differences(transfer, loss, backend, host, rng):
    net = sh.Ensemble([2, 3, 2, 3], transfer, members=2, scale=False, seed=1)
    x, weight = rng.uniform(-1, 1, (ROWS, 2)), rng.uniform(0.5, 2, ROWS)
    y = rng.dirichlet([1, 1, 1], ROWS) if loss == "crossentropy" else rng.normal(size=(ROWS, 3))
    share = weight / weight.sum()
    weights = net.model.weights + 0.05  # Off the kinks that a bias of zero can sit on.

    def penalised(flat):
        losses = row_losses(loss, net.layers[-1].transfer, *last_net_input(net, flat, x), y)
        return share @ losses + 0.01 * flat @ flat

    with backend.running():
        objective = objective_of(net, x, y, loss, weight, weight_decay=0.01)
        point = objective.evaluate(backend.asarray(weights))
        matrices = host(objective.curvature(point.weights).matrix)

    for member, flat in enumerate(weights):
        assert point.value[member] == pytest.approx(penalised(flat), rel=1e-12)
        for got, expected in (
            (host(point.gradient)[member], differences(penalised, flat)),
            (matrices[member], gauss_newton_by_differences(net, flat, x, y, loss, share)),
        ):
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("factored", [[False], [True], [True, False], [False, True]], ids=str)
@pytest.mark.parametrize("sizes", [[3, 1], [3, 4, 1], [1, 1, 1], [2, 4, 3, 2]], ids=str)
def test_every_way_of_summing_the_curvature_agrees_over_blocks(
    sizes, factored, backend, host, rng, monkeypatch
):
    monkeypatch.setattr(backend, "block_bytes", 16_000)
    net = sh.Network(sizes, scale=False, seed=0)
    pairs = zip(gauss_newton._pairs(net.model.architecture), cycle(factored))
    pairs = tuple(pair._replace(is_factored=choice) for pair, choice in pairs)
    monkeypatch.setattr(gauss_newton, "_pairs", lambda architecture: pairs)
    monkeypatch.setattr(gauss_newton, "_numbers_a_row", lambda architecture: 100)
    x, y = rng.normal(size=(170, sizes[0])), rng.normal(size=(170, sizes[-1]))
    flat = net.model.weights[0]
    got = objective_of(net, x, y, "mse").curvature(backend.asarray(net.model.weights)).matrix
    expected = gauss_newton_by_differences(net, flat, x, y, "mse", np.full(170, 1 / 170))
    np.testing.assert_allclose(host(got)[0], expected, atol=1e-7)


@pytest.mark.float64
def test_few_residuals_give_the_same_step_from_the_smaller_system(backend, host, rng):
    net = sh.Network([10, 12, 2], scale=False, seed=0)
    x, y, b = rng.normal(size=(8, 10)), rng.normal(size=(8, 2)), rng.normal(size=(1, 158))
    objective = objective_of(net, x, y, "mse")
    curvature = objective.curvature(backend.asarray(net.model.weights))
    solve, solved = curvature.solver(backend.asarray([0.01]))
    step = solve(backend.asarray(b))

    matrix = gauss_newton_by_differences(net, net.model.weights[0], x, y, "mse", np.full(8, 1 / 8))
    inverse = np.linalg.inv(matrix + 0.01 * np.eye(158))
    assert curvature.dual.matrix.shape == (1, 16, 16)
    assert host(solved).all()
    np.testing.assert_allclose(host(step)[0], inverse @ b[0], atol=1e-5)
    assert host(curvature.effective_by_weight(backend.asarray([0.01]))).sum() == pytest.approx(
        np.trace(matrix @ inverse)
    )


@pytest.mark.float64
def test_the_second_derivative_along_a_step_matches_differences(backend, host, rng):
    net = sh.Network([2, 3, 2], scale=False, seed=0)
    x, y = rng.normal(size=(ROWS, 2)), rng.normal(size=(ROWS, 2))
    flat, direction = net.model.weights[0], 0.01 * rng.normal(size=17)

    def outputs(w):
        return last_net_input(net, w, x)[1].ravel()

    second = outputs(flat + direction) - 2 * outputs(flat) + outputs(flat - direction)
    arrays = backend.asarray(flat[None]), backend.asarray(direction[None])
    got = host(objective_of(net, x, y, "mse").second_derivative(*arrays))[0]
    np.testing.assert_allclose(got, 2 * differences(outputs, flat) @ second / y.size, rtol=2e-3)
