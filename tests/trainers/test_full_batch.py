"""Rprop, scaled conjugate gradient and L-BFGS, against their papers' rules on a 1-1-1 network."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import shallows as sh
from shallows.objective.objective import Objective
from shallows.trainers import LBFGS, Rprop, ScaledConjugateGradient

X = np.linspace(-2, 2, 15)
Y = np.sin(1.5 * X + 0.4)
START = np.array([1.5, -2.0, 0.5, -1.0])


def mse(w):
    return np.mean((w[2] * np.tanh(w[0] * X + w[1]) + w[3] - Y) ** 2)


def gradient(w):
    return np.array([mse(w + 1e-30j * unit).imag / 1e-30 for unit in np.eye(4)])


def path(trainer, epochs, start=START):
    """Return the weights at the start and after each epoch."""
    net, seen = sh.Network([1, 1, 1]), [start]
    for layer, (weight, bias) in zip(net.layers, np.reshape(start, (2, 2)), strict=True):
        layer.weights, layer.bias = [[weight]], [bias]

    def watch(record):
        seen.append(net.model.weights[0])

    sh.train(net, X, Y, trainer=trainer, epochs=epochs, callback=watch)
    return np.array(seen)


@pytest.fixture
def evaluated(monkeypatch):
    """How many members each pass over the rows was for."""
    counts, evaluate = [], Objective.evaluate

    def counting(self, weights):
        counts.append(weights.shape[0])
        return evaluate(self, weights)

    monkeypatch.setattr(Objective, "evaluate", counting)
    return counts


@pytest.mark.float64
@pytest.mark.parametrize(
    ("trainer", "options"),
    [("trainrp", (0.07, 1.2, 0.5, 50)), (Rprop(0.1, 1.5, 0.3, 0.4), (0.1, 1.5, 0.3, 0.4))],
)
def test_rprop_follows_the_paper(trainer, options):
    first, up, down, most = options
    w, sizes, before, expected, flips = START.copy(), [first] * 4, np.zeros(4), [START], 0
    for _ in range(25):
        now = gradient(w)
        for i in range(4):
            if now[i] * before[i] > 0:
                sizes[i] = min(up * sizes[i], most)
            elif now[i] * before[i] < 0:
                sizes[i], flips = down * sizes[i], flips + 1
            w[i] -= np.sign(now[i]) * sizes[i]
        before = now
        expected.append(w.copy())
    assert flips > 4
    np.testing.assert_allclose(path(trainer, 25), expected, atol=1e-12)


def moller(epochs, w, sigma, lam):
    """Follow the numbered steps of the paper, with MATLAB's restarts and its rise of lambda."""
    p = r = -gradient(w)
    lam_bar, success, weights, met = 0, True, [w], Counter()
    for k in range(1, epochs + 1):
        if success:
            sigma_k = sigma / np.linalg.norm(p)
            delta = p @ (gradient(w + sigma_k * p) - gradient(w)) / sigma_k
            met["probe"] += 1
        delta += (lam - lam_bar) * (p @ p)
        if delta <= 0:
            lam_bar = 2 * (lam - delta / (p @ p))
            delta, lam = -delta + lam * (p @ p), lam_bar
            met["indefinite"] += 1
        mu = p @ r
        comparison = 2 * delta * (mse(w) - mse(w + mu / delta * p)) / mu**2
        if success := comparison >= 0:
            w = w + mu / delta * p
            r, old, lam_bar = -gradient(w), r, 0
            p = r if k % 4 == 1 else r + (r @ r - r @ old) / mu * p
        else:
            lam_bar = lam
        if comparison >= 0.75:
            lam /= 4
        if comparison < 0.25:
            lam += delta * (1 - comparison) / (p @ p)
            met["poor" if success else "refused"] += 1
        weights.append(w)
    return weights, met


@pytest.mark.float64
@pytest.mark.parametrize(
    ("trainer", "sigma", "lam"),
    [("trainscg", 5e-5, 5e-7), (ScaledConjugateGradient(1e-2, 1e-3), 1e-2, 1e-3)],
)
def test_scaled_conjugate_gradient_follows_the_paper(trainer, sigma, lam, evaluated):
    expected, met = moller(12, START, sigma, lam)
    assert set(met) == {"probe", "indefinite", "poor", "refused"}
    np.testing.assert_allclose(path(trainer, 12), expected, atol=1e-6)
    assert len(evaluated) == 1 + 12 + met["probe"]


@pytest.mark.float64
def test_curvature_is_measured_clear_of_float32s_rounding():
    nets = [sh.Network([1, 1], dtype=dtype) for dtype in ("float32", "float64")]
    for net in nets:
        net.layers[0].weights, net.layers[0].bias = [[3000.0]], [-2000.0]
        sh.train(net, X, Y, trainer="scg", epochs=1)
    np.testing.assert_allclose(nets[0].model.weights, nets[1].model.weights, rtol=0.01)


@pytest.mark.float64
@pytest.mark.parametrize("memory", [1, 3, 20])
def test_lbfgs_steps_as_the_dense_bfgs_update_of_its_latest_pairs(memory):
    weights = path(LBFGS(memory), 12)
    pairs = [(b - a, gradient(b) - gradient(a)) for a, b in pairwise(weights)]
    whole_steps = 0
    for k, (step, _) in enumerate(pairs):
        inverse = np.eye(4)
        if k:
            s, y = pairs[k - 1]
            inverse *= (s @ y) / (y @ y)
        for s, y in pairs[:k][-memory:]:
            v = np.eye(4) - np.outer(y, s) / (s @ y)
            inverse = v.T @ inverse @ v + np.outer(s, s) / (s @ y)
        newton = -inverse @ gradient(weights[k])
        length = (step @ newton) / (newton @ newton)
        np.testing.assert_allclose(step, length * newton, atol=1e-9)
        whole_steps += length == pytest.approx(1)
    assert whole_steps > 6


@pytest.mark.float64
@pytest.mark.parametrize("start", [3 * START, START / 100, [0.1, 4, 0.1, -0.1]])
def test_every_lbfgs_step_meets_the_strong_wolfe_conditions(start, evaluated):
    weights = path("lbfgs", 30, np.array(start))
    for a, b in pairwise(weights):
        slope = gradient(a) @ (b - a)
        assert mse(b) <= mse(a) + 1e-4 * slope
        assert abs(gradient(b) @ (b - a)) <= -0.9 * slope
    assert 10 < len(weights) < len(evaluated) < 2 * len(weights)


def test_a_member_with_a_longer_search_is_evaluated_alone(evaluated):
    sh.train(sh.Ensemble([1, 3, 1], members=4, seed=0), X, Y, trainer="lbfgs", epochs=30)
    assert evaluated.count(4) == 31
    assert 1 in evaluated


def test_lbfgs_never_waits_for_the_device_on_account_of_its_memory(backend, evaluated, monkeypatch):
    waits, to_numpy = [], type(backend).to_numpy
    monkeypatch.setattr(type(backend), "to_numpy", lambda *a: waits.append(1) or to_numpy(*a))
    path(LBFGS(memory=20), 20)
    assert len(evaluated) < len(waits) < 10 * len(evaluated)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("trainer", ["scg", "lbfgs"])
def test_a_run_stalls_once_its_gains_are_lost_in_rounding(trainer, dtype, evaluated):
    net = sh.Network([1, 1], dtype=dtype, seed=0)
    record = sh.train(net, X, Y, trainer=trainer, min_gradient=0)
    assert record.stop_reason == "stalled"
    assert len(evaluated) < 30
    assert record.loss.count(record.loss[-1]) <= 3
    np.testing.assert_allclose(net(X), np.polyval(np.polyfit(X, Y, 1), X), atol=1e-3)


@pytest.mark.parametrize("trainer", ["scg", "lbfgs"])
def test_a_step_to_where_the_loss_is_not_finite_is_shortened(trainer):
    log = sh.TransferFunction("log", lambda xp, n: xp.log(n), lambda xp, n: 1 / n)
    net = sh.Network([1, 1], [log], scale=False)
    net.layers[0].weights, net.layers[0].bias = [[0.0]], [0.5]
    sh.train(net, [0, 0], [-3, -5], trainer=trainer)
    assert net(0) == pytest.approx(-4)
