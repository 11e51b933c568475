import numpy as np
import pytest

import shallows as sh
from shallows.trainers import LevenbergMarquardt


@pytest.mark.parametrize("trainer", ["trainlm", LevenbergMarquardt(mu_inc=10)])
def test_matlabs_rule_is_followed_step_for_step(trainer):
    x = np.linspace(-1, 1, 30)
    y = np.sin(4 * x)
    net = sh.Network([1, 3, 1], scale=False, seed=0)

    def errors(w):
        return np.tanh(np.outer(x, w[:3]) + w[3:6]) @ w[6:9] + w[9] - y

    w, mu, losses, mus = net.model.weights[0], 1e-3, [], []
    for _ in range(9):
        j = np.array([errors(w + 1e-30j * h).imag / 1e-30 for h in np.eye(10)]).T
        e = errors(w)
        while True:
            step = np.linalg.solve(j.T @ j / 30 + mu * np.eye(10), -j.T @ e / 30)
            if np.mean(errors(w + step) ** 2) < np.mean(e**2):
                break
            mu *= 10
        w, mu = w + step, mu / 10
        losses.append(np.mean(errors(w) ** 2))
        mus.append(mu)

    record = sh.train(net, x, y, trainer=trainer, epochs=9, validation=None)
    assert mus[-1] > 1e-3 / 10**8  # Some steps were refused.
    np.testing.assert_allclose(record.loss[1:], losses, rtol=1e-6)
    np.testing.assert_allclose(record.details["mu"][1:], mus)


@pytest.mark.parametrize("sizes", [[2, 1], [2, 3, 1]])
@pytest.mark.parametrize("trainer", ["lm", "trainlm", LevenbergMarquardt(mu=1e-20)])
def test_a_singular_system_raises_the_damping(trainer, sizes):
    x = np.float32([[0, 0], [1, 1], [2, 2]])
    net = sh.Network(sizes, dtype="float32", seed=0)
    sh.train(net, x, [0, 1, 2], trainer=trainer)
    np.testing.assert_allclose(net(x), [0, 1, 2], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"min_gradient": 1e-6}, "min_gradient"), ({"min_gradient": 0}, "stalled")],
)
def test_contradictory_rows_give_their_mean_and_a_reason(options, reason):
    net = sh.Network([1, 3, 1], seed=0)
    record = sh.train(net, [0, 0, 1, 1], [0, 1, 0, 1], trainer="lm", **options)
    assert record.stop_reason == reason
    np.testing.assert_allclose(net([0, 1]), 0.5, atol=1e-5)


def test_weight_decay_on_a_linear_network_is_ridge_regression(rng):
    x, y = rng.normal(size=(25, 3)), rng.normal(size=25) + 2
    net = sh.Network([3, 1], scale=False, seed=0)
    sh.train(net, x, y, weight_decay=0.3)
    a = np.column_stack([x, np.ones(25)])
    ridge = np.linalg.solve(a.T @ a / 25 + 0.3 * np.eye(4), a.T @ y / 25)
    np.testing.assert_allclose(net.model.weights[0], ridge, atol=1e-6)


@pytest.mark.parametrize(("sizes", "output"), [([1, 2], "softmax"), ([1, 1], "logsig")])
def test_cross_entropy_finds_the_class_frequencies(sizes, output):
    net = sh.Network(sizes, [output], seed=0)
    sh.train(net, [0] * 4 + [1] * 5, [0, 0, 0, 1, 0, 1, 1, 1, 1], loss="crossentropy")
    np.testing.assert_allclose(net([0, 1]).reshape(2, -1)[:, -1], [0.25, 0.8], atol=1e-6)


def test_more_weights_than_rows_are_fitted_exactly(rng):
    x, y = rng.normal(size=(20, 50)), rng.normal(size=20)
    net = sh.Network([50, 300, 1], seed=0)  # Over the limit, were it solved among the weights.
    sh.train(net, x, y, trainer="lm")
    np.testing.assert_allclose(net(x), y, atol=1e-6)


@pytest.mark.once
def test_the_friedman_problem_is_fitted_closely():
    x = np.random.default_rng(0).uniform(-1, 1, (5000, 5))
    u = (x.T + 1) / 2
    y = 10 * np.sin(np.pi * u[0] * u[1]) + 20 * (u[2] - 0.5) ** 2 + 10 * u[3] + 5 * u[4]
    y = (y - y.mean()) / y.std()
    net = sh.Network([5, 20, 1], seed=0)
    sh.train(net, x[:4000], y[:4000], trainer="lm", goal=2e-7)
    assert np.mean((net(x[4000:]) - y[4000:]) ** 2) < 2e-6


@pytest.mark.once
def test_ten_units_fit_the_energy_data(real_data):
    table = np.loadtxt(real_data / "uci/energy/data/data.txt")
    training, test = np.split(table[np.random.default_rng(1).permutation(768)], [691])
    net = sh.Network([8, 10, 1], seed=0)
    sh.train(net, training[:, :-1], training[:, -1], trainer="lm")
    assert np.sqrt(np.mean((net(test[:, :-1]) - test[:, -1]) ** 2)) < 0.6
