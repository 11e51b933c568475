"""Counts, the median, and a loss of the user's own."""

import numpy as np
import pytest
import scipy
from cases import rmse

import shallows as sh
from shallows.trainers import Adam

TRAINERS = pytest.mark.parametrize(
    "trainer", ["lm", "lbfgs", Adam(0.02, batch_size=100)], ids=["lm", "lbfgs", "adam"]
)


def line(x, y, loss, trainer):
    net = sh.Network([1, 1], seed=0)
    sh.train(net, x, y, loss=loss, trainer=trainer, validation=None, epochs=150)
    return net


def minimum(loss, start):
    return scipy.optimize.minimize(loss, start, method="Nelder-Mead", options={"fatol": 1e-10}).fun


@TRAINERS
def test_poissons_loss_reaches_the_least_deviance(trainer, rng):
    x = rng.uniform(size=200)
    y = rng.poisson(np.exp(4 * x - 1)).astype(float)

    def deviance(mean):
        return np.mean(2 * (scipy.special.xlogy(y, y / mean) - y + mean))

    net = line(x, y, "poisson", trainer)
    least = minimum(lambda w: deviance(np.exp(w[0] * x + w[1])), [4, -1])
    assert deviance(net(x)) == pytest.approx(least, rel=0.01)
    assert min(net.record.loss) == pytest.approx(least, rel=0.02)


@TRAINERS
def test_mae_reaches_the_least_absolute_error(trainer, rng):
    x = rng.uniform(size=200)
    y = 100 * x + rng.lognormal(2, 1, 200)
    net, least = (
        line(x, y, "mae", trainer),
        minimum(lambda w: abs(w[0] * x + w[1] - y).mean(), [100, 5]),
    )
    assert abs(net(x) - y).mean() == pytest.approx(least, rel=0.01)
    assert min(net.record.loss) == pytest.approx(least, rel=0.02)


@TRAINERS
def test_a_residual_is_minimised_in_the_users_units(trainer, rng):
    x = rng.uniform(size=200)
    y = (1000 + 5000 * x) * rng.lognormal(0, 0.4, 200)
    net = line(x, y, sh.Residual(lambda xp, predicted, target: predicted / target - 1), trainer)
    least = minimum(lambda w: np.mean(((w[0] * x + w[1]) / y - 1) ** 2), [5000, 1000])
    assert np.mean((net(x) / y - 1) ** 2) == pytest.approx(least, rel=0.01)
    assert min(net.record.loss) == pytest.approx(least, rel=0.02)


def test_a_residual_follows_a_variable_that_it_reads(rng):
    x, shift = rng.uniform(size=30), [0.0]
    loss = sh.Residual(lambda xp, predicted, target: predicted - target - shift[0])
    for shift[0] in 1.0, 5.0:
        np.testing.assert_allclose(line(x, x, loss, "lm")(x), x + shift[0], atol=1e-3)


@pytest.mark.parametrize("events", [1, 3])
def test_a_few_events_are_not_memorised_and_new_rows_get_their_rate(events, rng):
    x, y = rng.uniform(size=(1100, 3)), np.arange(100) < events
    sh.train(own := sh.Network([3, 6, 1], seed=0), x[:100], 1.0 * y, loss="poisson", epochs=40)
    for net in own, sh.fit(x[:100], 1.0 * y, loss="poisson", epochs=40, members=1, seed=0):
        assert np.mean(net(x[100:])) == pytest.approx(events / 100, rel=0.2)


@pytest.mark.once
def test_rates_over_very_unequal_exposures_get_honest_error_bars(rng):
    x, exposure = rng.uniform(size=(4500, 2)), 10 ** rng.uniform(-1.5, 1.5, 4500)
    mean = np.exp(np.sin(3 * x[:, 0]) + x[:, 1])
    y, net = rng.poisson(mean * exposure) / exposure, sh.Network([2, 5, 1], seed=0)
    sh.train(net, x[:500], y[:500], loss="poisson", sample_weight=exposure[:500])
    low, high = net.interval(x[500:])
    assert max(np.mean(y[500:] < low), np.mean(y[500:] > high)) < 0.045
    predicted, deviation = net.predict(x[500:], return_std=True, noise=False)
    assert 0.5 < np.sqrt(np.mean(deviation**2) / np.mean((predicted - mean[500:]) ** 2)) < 2


@pytest.mark.once
@pytest.mark.parametrize("size", [np.inf, 1.5])
@pytest.mark.parametrize("level", [0.1, 3, 300])
@pytest.mark.slow
def test_quantiles_of_counts_are_whole_and_at_their_level(level, size, rng):
    x = rng.uniform(-1, 1, (6000, 2))
    mean = level * np.exp(np.sin(2 * x[:, 0]) + x[:, 1] / 2)
    y = rng.poisson(mean * (1 if np.isinf(size) else rng.gamma(size, 1 / size, 6000)))
    net = sh.fit(x[:800], y[:800], loss="poisson", seed=0)
    assert net(x[:800]).mean() == pytest.approx(y[:800].mean(), rel=0.02)
    assert net(rng.normal(0, 100, (100, 2))).min() >= 0
    for p in 0.05, 0.5, 0.95:
        found = net.quantile(x, p)
        assert np.all((found >= 0) & (found % 1 == 0))
        assert np.mean(y < found) - 0.04 < p < np.mean(y <= found) + 0.04


@pytest.mark.once
@pytest.mark.parametrize(
    "loss",
    ["mae", sh.Residual(lambda xp, p, t: xp.where(p < t, 3.0, 1.0) * (p - t))],
    ids=["mae", "own"],
)
def test_quantiles_are_right_about_a_prediction_that_is_not_the_mean(loss, rng):
    x = rng.uniform(-1, 1, (6000, 2))
    y = np.sin(3 * x[:, 0]) + x[:, 1] + rng.exponential(0.5, 6000)
    net = sh.fit(x[:1000], y[:1000], loss=loss, seed=0)
    below = np.mean(y < net(x))
    assert below == pytest.approx(0.5, abs=0.04) if loss == "mae" else below > 0.8
    for p in 0.05, 0.5, 0.95:
        assert np.mean(y < net.quantile(x, p)) == pytest.approx(p, abs=0.035)


@pytest.mark.once
@pytest.mark.parametrize("loss", ["poisson", "mae"])
def test_further_training_keeps_the_loss_after_saving(loss, rng, tmp_path):
    x = rng.uniform(-1, 1, (400, 1))
    mean = np.exp(2 + np.sin(3 * x[:, 0]))
    y = rng.poisson(mean)
    sh.fit(x[:200], y[:200], loss=loss, seed=0).save(tmp_path / "net")
    net = sh.load(tmp_path / "net")
    for rows in slice(200, 203), slice(203, 300), slice(0, 400):
        assert sh.train(net, x[rows], y[rows]).loss_name == loss
        assert rmse(net(x), mean) < 0.9


@pytest.mark.once
def test_a_residual_must_be_given_again(rng):
    x = rng.uniform(1, 2, 30)
    net = line(x, x, sh.Residual(lambda xp, p, t: xp.log(p / t)), "lm")
    with pytest.raises(ValueError, match="Pass that as the loss again"):
        sh.train(net, x, x)


@pytest.mark.once
@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, -2, 3], {"loss": "poisson"}, "-2 at row 2.*0 or more"),
        ([1, 1, 2, 3], {"loss": "poisson", "target_transform": "log"}, "logarithm of its own"),
        (list("abab"), {"loss": "poisson"}, "is for values"),
        (list("abab"), {"loss": "mae"}, "is for values"),
        ([1, 1, 2, 3], {"loss": sh.Residual(lambda xp, p, t: xp.mean(p - t))}, "element by"),
        ([0, 1, 2, 3], {"loss": sh.Residual(lambda xp, p, t: p / t - 1)}, "every target, such as"),
        ([1, 1, 2, 3], {"loss": lambda p, t: p - t}, r"or a Residual\(f\)"),
    ],
)
def test_a_loss_that_cannot_serve_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        sh.fit([1, 2, 3, 4], y, **options)
