"""Intervals hold their promise where the noise is uneven, correlated or hard to judge."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import shallows as sh


def base(x):
    return np.sin(4 * x[:, 0]) + 2 * x[:, 1] ** 2 + x[:, 2]


def friedman(x):
    waves = 10 * np.sin(np.pi * x[:, 0] * x[:, 1])
    return waves + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def rows(f, inputs, count, noise, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(count, inputs))
    return x, f(x) + (noise(x) if callable(noise) else noise) * rng.normal(size=count)


def covered(net, x, y):
    low, high = net.interval(x)
    return (low <= y) & (y <= high)


def by_train(x, y, seed=0, hidden=10, **options):
    net = sh.Network([x.shape[1], hidden, 1], seed=seed)
    sh.train(net, x, y, **options)
    return net


def by_fit(x, y, seed=0, **options):
    return sh.fit(x, y, seed=seed, **options)


def by_estimator(x, y, seed=0, **options):
    regressor = pytest.importorskip("shallows.sklearn", exc_type=ImportError).MLPRegressor(
        random_state=seed
    )
    return regressor.fit(x, y, **options).network_


@pytest.fixture(
    params=[by_train, *(pytest.param(f, marks=pytest.mark.once) for f in (by_fit, by_estimator))]
)
def fitted(request):
    return request.param


@pytest.mark.parametrize("weighted", [False, True])
def test_noise_that_grows_along_an_input_is_covered_in_every_fifth(fitted, weighted):
    def noise(x):
        return 0.02 + 0.4 * x[:, 0]

    (x, y), (new_x, new_y) = rows(base, 3, 300, noise), rows(base, 3, 5000, noise, seed=1)
    net = fitted(x, y, sample_weight=noise(x) ** -2 if weighted else None)
    fifths = covered(net, new_x, new_y)[np.argsort(new_x[:, 0])].reshape(5, -1).mean(axis=1)
    assert 0.88 < fifths.min() <= fifths.max() < 0.995


def test_noise_that_grows_with_a_skewed_target_is_covered_in_every_fifth():
    def price(x):
        return np.exp(2 * x[:, 0] + 2 * x[:, 1])

    data, (x, y) = (rows(price, 2, 3000, lambda x: 0.1 * price(x), seed) for seed in (0, 1))
    fifths = covered(by_train(*data), x, y)[np.argsort(price(x))].reshape(5, -1).mean(axis=1)
    assert 0.9 < fifths.min() <= fifths.max() < 0.99


def test_a_burst_of_noise_is_found_among_many_inputs_and_for_its_own_output_alone(rng):
    x = rng.uniform(size=(6000, 12))
    noise = np.c_[np.full(6000, 0.1), np.where(np.abs(x[:, 7] - 0.5) < 0.25, 0.4, 0.1)]
    net = sh.Network([12, 2], seed=0)
    sh.train(net, x, x[:, :2] + noise * rng.normal(size=(6000, 2)))
    new = np.full((3, 12), 0.5)
    new[:, 7] = 0.05, 0.5, 0.95
    expected = [[0.1, 0.1], [0.1, 0.4], [0.1, 0.1]]
    np.testing.assert_allclose(net.predict(new, return_std=True)[1], expected, rtol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("draw", ["standard_normal", "laplace"])
def test_even_noise_gets_one_level(draw):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.uniform(size=(300, 3))
        net = by_train(x, base(x) + 0.05 * getattr(rng, draw)(size=300), epochs=30)
        assert not net.model.posterior.levels.any()


def test_weights_say_what_matters_and_not_what_is_noisy(fitted, rng):
    net = fitted(*rows(base, 3, 300, 0.05), sample_weight=np.exp(2 * rng.normal(size=300)))
    assert 0.9 < covered(net, *rows(base, 3, 2000, 0.05, seed=1)).mean() < 0.99


def test_rows_of_no_weight_leave_no_trace():
    x, y = rows(base, 3, 200, 0.05)
    padded = np.r_[x, 3 + x[:50]], np.r_[y, 100 * y[:50]]
    net = by_train(*padded, sample_weight=np.arange(250) < 200, trainer="br", epochs=30)
    deviations = net.predict([[0.5, 0.5, 0.5], [3.5, 3.5, 3.5]], return_std=True)[1]
    assert deviations[0] < 0.07 < 1 < deviations[1]


@pytest.mark.slow
def test_one_network_with_a_weight_for_each_row_allows_for_what_its_units_have_learnt():
    new = rows(friedman, 5, 2000, 0.05, seed=9)
    nets = [by_train(*rows(friedman, 5, 100, 0.05, seed), seed, hidden=15) for seed in range(4)]
    assert 0.88 < np.mean([covered(net, *new) for net in nets]) < 0.995


@pytest.mark.slow
@pytest.mark.parametrize(("correlation", "least"), [(0.95, 0.85), (0, 0.92)])
def test_noise_that_carries_over_from_row_to_row_is_not_taken_for_less(fitted, correlation, least):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 400)[:, None]
    noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=700))[300:]
    net = fitted(t, np.sin(6 * t[:, 0]) + 0.2 * noise)
    t = np.tile(t, (10, 1))
    assert least < covered(net, t, np.sin(6 * t[:, 0]) + rng.normal(0, 0.2, 4000)).mean() < 0.995


@pytest.mark.slow
def test_nine_noisy_rows_are_not_taken_for_certain(fitted):
    def line(x):
        return 2 * x[:, 0]

    nets = [fitted(*rows(line, 1, 9, 0.2, seed), seed) for seed in range(5)]
    assert np.mean([covered(net, *rows(line, 1, 1000, 0.2, seed=9)) for net in nets]) > 0.85


def test_xor_is_still_fitted_exactly(fitted):
    x, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0.0, 1, 1, 0])
    np.testing.assert_allclose(fitted(x, y)(x), y, atol=1e-3)


@pytest.mark.slow
def test_a_network_that_nothing_held_back_from_the_noise_says_so():
    options = {"hidden": 20, "trainer": "lm", "validation": None, "epochs": 100}
    nets = [by_train(*rows(base, 3, 150, 0.1, seed), seed, **options) for seed in range(3)]
    assert np.mean([covered(net, *rows(base, 3, 1000, 0.1, seed=9)) for net in nets]) > 0.85


def test_a_large_network_needs_validation_rows():
    net = sh.Network([3, 64, 64, 1], ["relu", "relu", "purelin"], seed=0)
    (x, y), new = rows(base, 3, 200, 0.1), rows(base, 3, 1000, 0.1, seed=1)
    sh.train(net, x[:150], y[:150], trainer="lbfgs", validation=None, epochs=200)
    with pytest.raises(ValueError, match="needs validation rows"):
        net.interval(x)
    sh.train(net, x[:150], y[:150], trainer="lbfgs", validation=(x[150:], y[150:]), epochs=0)
    assert 0.88 < covered(net, *new).mean() < 0.995


def test_an_input_with_no_effect_may_leave_its_range(fitted):
    net, (inside, _) = fitted(*rows(base, 4, 300, 0.05)), rows(base, 4, 200, 0, seed=1)
    useless, useful = inside.copy(), inside.copy()
    useless[:, 3] = useful[:, 0] = 1.1
    widths = [np.median(net.predict(x, return_std=True)[1]) for x in (inside, useless, useful)]
    assert widths[1] < 1.5 * widths[0] < widths[2] / 2


def test_a_gap_that_training_never_met_widens_the_interval():
    net = by_fit(*rows(base, 4, 200, 0.05), hidden=8, members=1)
    x, y = rows(base, 4, 1000, 0.05, seed=1)
    x[:500, 1] = x[500:, 3] = np.nan
    deviations = net.predict(x, return_std=True)[1]
    assert covered(net, x, y).mean() > 0.88
    assert np.median(deviations[500:]) < 0.08 < np.median(deviations[:500])


def test_without_noise_the_bars_cover_the_function_and_shrink_with_more_rows():
    x, truth = rows(base, 3, 1000, 0, seed=1)
    few, many = (by_train(*rows(base, 3, count, 0.1), epochs=40) for count in (200, 3200))
    widths = []
    for net in few, many:
        mean, deviation = net.predict(x, return_std=True, noise=False)
        assert np.mean(np.abs(mean - truth) < 2 * deviation) > 0.85
        widths.append(np.median(deviation))
        noise = np.sqrt(net.predict(x, return_std=True)[1] ** 2 - deviation**2)
        np.testing.assert_allclose(noise, 0.1, rtol=0.15)
    assert widths[1] < widths[0] / 2


@pytest.mark.float64
def test_an_interval_has_the_level_asked_for():
    net, (x, y) = by_train(*rows(base, 3, 1000, 0.1), epochs=30), rows(base, 3, 4000, 0.1, seed=1)
    low, high = net.interval(x, level=0.5)
    assert low.shape == high.shape == y.shape
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.5, abs=0.04)
    mean, deviation = net.predict(x, return_std=True)
    np.testing.assert_allclose(
        net.interval(x), mean + np.outer([-1.959964, 1.959964], deviation), atol=1e-7
    )
    with pytest.raises(ValueError, match="level"):
        net.interval(x, level=95)


def test_an_interval_of_a_log_target_is_positive_and_lopsided(rng):
    table = pd.DataFrame({"size": rng.uniform(size=2400), "kind": rng.choice(["a", "b"], 2400)})
    y = np.exp(3 * table["size"] + (table["kind"] == "a") + rng.normal(0, 0.7, 2400)).to_numpy()
    net = by_fit(table[:400], y[:400], hidden=4, members=1, target_transform="log")
    low, high = net.interval(table[400:])
    np.testing.assert_allclose(low * high, net(table[400:]) ** 2)
    assert np.mean(y[400:] < low) == pytest.approx(0.025, abs=0.02)
    assert np.mean(y[400:] > high) == pytest.approx(0.025, abs=0.02)


@pytest.mark.parametrize("count", [2, 3, 5, 12, 24, 40])
@pytest.mark.parametrize("trainer", ["br", "lm"])
def test_few_exact_or_constant_targets_give_finite_bars(count, trainer):
    x, y = rows(base, 3, count, 0)
    net = sh.Ensemble([3, 6, 3], members=2, seed=0)
    sh.train(net, x, np.c_[y, 0 * y, np.arange(count) == 1], trainer=trainer, epochs=30)
    assert np.isfinite(net.interval(2 * x)).all()
