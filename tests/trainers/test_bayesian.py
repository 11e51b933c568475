import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

import shallows as sh

GRID = np.linspace(-1, 1, 101)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def fitted(sizes, x, y, *, seed=0, dtype=None, epochs=60, **options):
    net = sh.Network(sizes, dtype=dtype, seed=seed)
    return net, sh.train(net, x, y, trainer="br", epochs=epochs, **options)


class TestLinearNetwork:
    @pytest.fixture(params=["br", "trainbr"])
    def fit(self, request, rng):
        x = rng.normal(size=(25, 6))
        y = x @ rng.normal(0, 0.5, 6) + rng.normal(size=25)
        net = sh.Network([6, 1], scale=False, seed=0)
        record = sh.train(net, x, y, trainer=request.param)
        alpha, beta = (record.details[name][-1] for name in ("alpha", "beta"))
        return np.c_[x, np.ones(25)], y, net.model.weights[0], alpha, beta, record

    def test_is_ridge_regression_with_penalty_alpha_over_beta(self, fit):
        a, y, weights, alpha, beta, record = fit
        inverse = np.linalg.inv(a.T @ a + alpha / beta * np.eye(7))
        np.testing.assert_allclose(weights, inverse @ a.T @ y, atol=1e-6)
        assert record.effective_parameters == pytest.approx(np.trace(a @ inverse @ a.T), rel=1e-5)

    def test_alpha_and_beta_maximise_the_evidence(self, fit):
        a, y, _, alpha, beta, _ = fit

        def surprise(logs):
            prior, noise = 0.5 / np.exp(logs)
            return -multivariate_normal.logpdf(y, cov=prior * a @ a.T + noise * np.eye(25))

        np.testing.assert_allclose([alpha, beta], np.exp(minimize(surprise, [0, 0]).x), rtol=1e-3)


@pytest.mark.float64
def test_trainbr_takes_the_first_steps_of_foresee_and_hagan(rng):
    x = np.linspace(-1, 1, 20)
    y = np.sin(2 * x) + rng.normal(0, 0.1, 20)
    net = sh.Network([1, 2, 1], scale=False, seed=0)
    w = rng.normal(size=7)
    net.model = net.model.edited(weights=w[None, :])

    def errors(w):
        return np.tanh(np.outer(x, w[:2]) + w[2:4]) @ w[4:6] + w[6] - y

    def objective(w):
        return beta * np.sum(errors(w) ** 2) + alpha * w @ w

    alpha, beta, mu, expected = 0.0, 1.0, 5e-3, []
    for _ in range(4):
        j = np.stack([errors(w + 1e-30j * e).imag / 1e-30 for e in np.eye(7)], axis=1)
        hessian = 2 * beta * j.T @ j + 2 * alpha * np.eye(7)
        gradient = 2 * beta * j.T @ errors(w) + 2 * alpha * w
        while True:  # mu damps the mean squared error.
            trial = w - np.linalg.solve(hessian + 2 * beta * 20 * mu * np.eye(7), gradient)
            if objective(trial) < objective(w):
                break
            mu *= 10
        w, mu = trial, mu / 10
        gamma = 7 - 2 * alpha * np.trace(np.linalg.inv(hessian))
        alpha, beta = gamma / (2 * w @ w), (20 - gamma) / (2 * np.sum(errors(w) ** 2))
        expected.append([gamma, alpha, beta, mu])

    details = sh.train(net, x, y, trainer="trainbr", epochs=4).details
    found = [details[name][1:] for name in ("effective_parameters", "alpha", "beta", "mu")]
    np.testing.assert_allclose(np.transpose(found), expected, rtol=1e-7)
    np.testing.assert_allclose(net.model.weights[0], w, rtol=1e-7)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rows", "frequency", "noise"), [(12, 6, 0.0), (100, 12, 0.2)])
def test_signal_that_is_hard_to_find_is_not_shrunk_away(rows, frequency, noise, seed, rng):
    x = np.linspace(-1, 1, rows)
    y = np.sin(frequency * x) + rng.normal(0, noise, rows)
    net, _ = fitted([1, 16, 1], x, y, seed=seed, epochs=40)
    assert rmse(net(GRID), np.sin(frequency * GRID)) < 0.2  # A constant scores 0.7.


@pytest.mark.parametrize("trainer", ["br", "trainbr"])
@pytest.mark.parametrize("transfer", ["relu", "silu"])
def test_rectifiers_with_more_weights_than_rows_find_the_signal(transfer, trainer, rng):
    x = np.linspace(-1, 1, 50)
    net = sh.Network([1, 20, 1], [transfer, "purelin"], seed=0)
    record = sh.train(net, x, np.sin(3 * x) + rng.normal(0, 0.1, 50), trainer=trainer, epochs=40)
    assert rmse(net(GRID), np.sin(3 * GRID)) < 0.12
    assert record.effective_parameters < 25


@pytest.mark.parametrize(("rows", "inputs"), [(50, 1), (300, 5), (30, 40)])
def test_pure_noise_gets_a_nearly_constant_fit(rows, inputs, rng):
    x, y = rng.normal(size=(rows, inputs)), rng.normal(size=rows)
    net, record = fitted([inputs, 8, 1], x, y)
    assert net(x).std() < 0.2
    assert record.effective_parameters < 5


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_more_weights_than_rows_do_not_fit_the_noise(dtype, rng):
    x = np.linspace(-1, 1, 40)
    y = np.sin(3 * x) + rng.normal(0, 0.1, 40)
    net, record = fitted([1, 40, 1], x, y, dtype=dtype, epochs=200)
    assert rmse(net(GRID), np.sin(3 * GRID)) < 0.06
    assert 3 < record.effective_parameters < 12
    noise = np.sqrt(0.5 / record.details["beta"][-1]) / net.output_scaling.gain[0]
    assert noise == pytest.approx(rmse(y, np.sin(3 * x)), rel=0.2)


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-4), ("float32", 2e-3)])
def test_data_without_noise_is_fitted_closely(dtype, error):
    net, _ = fitted([1, 8, 1], GRID, np.sin(3 * GRID), dtype=dtype, epochs=100)
    assert rmse(net(GRID), np.sin(3 * GRID)) < error


@pytest.mark.parametrize("sizes", [[2, 2], [2, 6, 2]])
def test_separable_classes_get_finite_weights_and_sure_answers(sizes, rng):
    labels = np.arange(60) % 2
    x = rng.normal(size=(60, 2)) + 8 * labels[:, None]
    net = sh.Network(sizes, ["tansig", "softmax"][3 - len(sizes) :], seed=0)
    record = sh.train(net, x, labels, trainer="br", epochs=100)
    assert net(x)[np.arange(60), labels].min() > 0.9
    assert np.abs(net.model.weights).max() < 20
    assert set(record.details["beta"]) == {1}


def test_the_four_rows_of_xor_are_not_taken_for_noise():
    x, labels = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    net = sh.Network([2, 8, 2], ["tansig", "softmax"], seed=0)
    sh.train(net, x, labels, trainer="br", epochs=50)
    assert net(x)[np.arange(4), labels].min() > 0.9


def test_rows_of_no_weight_and_the_unit_of_weight_change_nothing(rng):
    x, y, weight = GRID, GRID**2 + rng.normal(0, 0.1, 101), rng.uniform(1, 2, 101)
    kept = np.arange(101) % 3 == 0
    junk = np.where(kept, y, 50.0)
    net, record = fitted([1, 3, 1], x, junk, sample_weight=1000 * weight * kept, epochs=10)
    other, expected = fitted([1, 3, 1], x[kept], y[kept], sample_weight=weight[kept], epochs=10)
    np.testing.assert_allclose(net.predict(x, True), other.predict(x, True), atol=1e-7)
    assert record.effective_parameters == pytest.approx(expected.effective_parameters)


def test_huber_loss_resists_outliers(rng):
    y = np.sin(3 * GRID) + rng.normal(0, 0.05, 101)
    y[5::20] += 20
    robust, plain = (fitted([1, 6, 1], GRID, y, loss=loss)[0] for loss in ("huber", "mse"))
    assert rmse(robust(GRID), np.sin(3 * GRID)) < 0.2 < 0.8 < rmse(plain(GRID), np.sin(3 * GRID))


def test_a_second_call_keeps_a_close_fit():
    net, first = fitted([1, 8, 1], GRID, np.sin(3 * GRID))
    second = sh.train(net, GRID, np.sin(3 * GRID), trainer="br", epochs=5)
    assert max(second.loss) < 10 * first.loss[-1]


def test_other_trainers_count_no_effective_parameters():
    record = sh.train(sh.Network([1, 1], seed=0), GRID, GRID, trainer="lm", epochs=1)
    assert record.effective_parameters is None
