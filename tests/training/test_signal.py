"""Real signal that a default could mistake for noise, and noise that it could take for signal."""

import numpy as np
import pandas as pd
import pytest
from cases import by_estimator, by_train, measured, rmse, surface

import shallows as sh

pytestmark = [pytest.mark.once, pytest.mark.slow]


def by_fit(x, y):
    return sh.fit(x, y, seed=0)


def by_wide_network(x, y):
    net = sh.Network([x.shape[1], 60 // x.shape[1], 1], seed=0)
    sh.train(net, x, y)
    return net


every_way = pytest.mark.parametrize("fitted", [by_fit, by_estimator, by_wide_network])


def coverage(net, x, y):
    low, high = net.interval(x)
    return np.mean((low <= y) & (y <= high))


@every_way
@pytest.mark.parametrize("is_flag", [False, True])
def test_targets_that_are_mostly_zero_are_predicted_at_their_mean(fitted, is_flag, rng):
    x = rng.uniform(size=(600, 3))
    y = (rng.uniform(size=600) < 0.2 * x[:, 0]) * (1.0 if is_flag else rng.gamma(2, 500, 600))
    predicted = fitted(x, y)(x)
    assert predicted.mean() == pytest.approx(y.mean(), rel=0.02)
    assert rmse(predicted, 2 * y.mean() * x[:, 0]) < 0.5 * y.mean()


@every_way
@pytest.mark.parametrize("settings", ["months", "machines", "grid"])
def test_settings_that_are_read_many_times_each_get_their_own_mean(fitted, settings, rng):
    k = np.repeat(np.arange(16 if settings == "grid" else 12), 100)
    x = {
        "months": k[:, None] + 1.0,
        "machines": pd.DataFrame({"machine": [f"no. {each}" for each in k]}),
        "grid": np.c_[k // 4, k % 4],
    }[settings]
    means = rng.normal(50, 5, 16)[k]
    assert rmse(fitted(x, means + rng.normal(size=len(k)))(x), means) < 0.16


@every_way
def test_the_scatter_of_repeated_readings_may_differ_between_settings(fitted, rng):
    x = np.repeat(np.linspace(0, 1, 20), 30)
    low, high = fitted(x[:, None], np.sin(3 * x) + rng.normal(0, 0.02 + x)).interval([0, 1])
    quiet, noisy = (high - low) / 2
    assert quiet < 0.2
    assert noisy == pytest.approx(2, rel=0.3)


def test_forty_part_numbers_each_get_their_class(rng):
    part = rng.integers(40, size=2000)
    x = pd.DataFrame({"part": np.char.add("p", part.astype(str))})
    labels = rng.choice(list("abcd"), 40)[part]
    assert (by_fit(x, labels).classify(x) == labels).all()


@pytest.mark.parametrize("fitted", [by_fit, by_estimator, by_train])
def test_thirty_sensors_each_get_their_own_slope(fitted, rng):
    sensor, u = rng.integers(30, size=1700), rng.uniform(size=1700)
    x = pd.DataFrame({"sensor": np.char.add("s", sensor.astype(str)), "u": u})
    y = rng.normal(0, 2, 30)[sensor] * u
    assert rmse(fitted(x[:700], y[:700] + rng.normal(0, 0.1, 700))(x[700:]), y[700:]) < 0.06


@every_way
@pytest.mark.parametrize("cycles", [8, 10, 20])
def test_a_sine_of_many_cycles_is_found(fitted, cycles, rng):
    x = rng.uniform(size=(1400, 1))
    y = np.sin(2 * np.pi * cycles * x[:, 0])
    assert rmse(fitted(x[:400], y[:400] + rng.normal(0, 0.1, 400))(x[400:]), y[400:]) < 0.08


@pytest.mark.parametrize(("rows", "most"), [(1500, 0.16), (5000, 0.11)])
def test_many_slight_effects_beside_a_strong_one_are_kept(rows, most, rng):
    x = rng.uniform(-1, 1, (rows + 1000, 60))
    y = 2 * np.sin(3 * x[:, 0]) + 0.1 * x[:, 1:].sum(axis=1)
    net = by_fit(x[:rows], y[:rows] + rng.normal(0, 0.5, rows))
    assert rmse(net(x[rows:]), y[rows:]) < most


def test_a_bowl_in_thirty_inputs_is_found(rng):
    x = rng.uniform(-5, 5, (2000, 30))
    y = np.sum(x**2, axis=1)
    assert rmse(by_fit(x[:1000], y[:1000])(x[1000:]), y[1000:]) < 0.15 * y.std()


def spectral_lines(rng):
    x = np.linspace(0, 1, 300)[:, None]
    peaks = np.exp(-(((x - [0.2, 0.5, 0.77]) / 0.005) ** 2) / 2) @ [5, 8, 6]
    return x, 1 + x[:, 0] + peaks, peaks > 1


def failure_corner(rng):
    x = rng.uniform(0, 0.9, (300, 3))
    x[:4, :2] = rng.uniform(0.95, 1, (4, 2))
    return x, surface(x) + 10 * (fails := np.arange(300) < 4), fails


def rare_category(rng):
    x, is_rare = rng.uniform(size=(300, 3)), np.arange(300) < 2
    kinds = np.where(is_rare, "rare", rng.choice(["one", "other"], 300))
    table = pd.DataFrame(x, columns=list("abc")).assign(kind=kinds)
    return table, surface(x) + 100 * is_rare, is_rare


def monthly_spike(rng):
    days, u = pd.date_range("2022-01-01", periods=730), rng.uniform(size=730)
    return (
        pd.DataFrame({"day": days.day, "u": u}),
        np.sin(4 * u) + 10 * (days.day == 1),
        days.day == 1,
    )


@pytest.mark.parametrize("fitted", [by_fit, by_estimator])
@pytest.mark.parametrize("case", [spectral_lines, failure_corner, rare_category, monthly_spike])
def test_far_targets_that_support_each_other_are_fitted(fitted, case, rng):
    x, truth, is_far = case(rng)
    errors = fitted(x, truth + rng.normal(0, 0.05, len(x)))(x) - truth  # A warning would fail it.
    assert rmse(errors[is_far], 0) < 0.1 * truth[is_far].mean()
    assert rmse(errors[~is_far], 0) < 0.12


def test_a_tail_of_porous_parts_is_kept(rng):
    x = rng.uniform(size=(388, 4))
    porosity = np.exp(9 * np.abs(x[:, 0] - x[:, 1]) - 4 + rng.normal(0, 0.8, 388))
    assert not len(by_fit(x, 100 - np.minimum(porosity, 45)).record.outliers)


@pytest.mark.parametrize("fitted", [by_fit, by_estimator])
def test_a_line_is_not_squashed_and_goes_on(fitted, rng):
    x = np.c_[rng.lognormal(0, 1.5, 2300), rng.uniform(size=2300)]
    y = x @ [3, 5]
    assert rmse(fitted(x[:300], y[:300] + rng.normal(size=300))(x[300:]), y[300:]) < 0.2
    x = rng.uniform(0, 10, (100, 1))
    assert fitted(x, 2 * x[:, 0])([20]) == pytest.approx(40)


@pytest.mark.parametrize("fitted", [by_fit, by_estimator])
def test_a_positive_target_is_predicted_positive_and_at_its_mean(fitted, rng):
    x = rng.uniform(size=(2300, 3))
    y = np.exp(1.5 * surface(x) + rng.normal(size=2300))
    net = fitted(x[:300], y[:300])
    assert net(x).min() > 0
    assert net(x[:300]).mean() == pytest.approx(y[:300].mean(), rel=0.01)
    assert 0.9 < coverage(net, x[300:], y[300:]) < 0.99


@pytest.mark.parametrize("fitted", [by_fit, by_estimator, by_train])
def test_a_jitter_does_not_make_repeated_readings_into_new_evidence(fitted, rng):
    (x, y), new = measured(rng, 40), rng.uniform(size=(500, 3))
    x, y = x.repeat(6, axis=0), y.repeat(6) + rng.normal(0, 0.01, 240)
    errors = [
        rmse(fitted(x + rng.normal(0, jitter, x.shape), y)(new), surface(new))
        for jitter in (0, 1e-9, 1e-4)
    ]
    np.testing.assert_allclose(errors, errors[0], rtol=0.05)
    assert errors[0] < 0.06


@pytest.mark.parametrize(
    ("fitted", "most"), [(by_fit, 0.62), (by_estimator, 0.62), (by_train, 0.75)]
)
def test_batches_that_share_their_settings_are_judged_by_other_batches(fitted, most, rng):
    def batches(count):
        batch = rng.permutation(10 * count) % count
        x = np.c_[rng.uniform(size=(count, 3))[batch], rng.uniform(size=(10 * count, 2))]
        effects = rng.normal(0, 0.5, count)[batch] + rng.normal(0, 0.1, 10 * count)
        return x, x @ [1, -1, 0.5, 2, 1] + effects

    net, (x, y) = fitted(*batches(30)), batches(300)
    assert rmse(net(x), y) < most
    assert coverage(net, x, y) > 0.88


@pytest.mark.parametrize("inputs", [2000, 2001])
def test_intervals_cover_with_far_more_inputs_than_rows(inputs, rng):
    factors = rng.normal(size=(600, 10))
    x = factors @ rng.normal(size=(10, inputs)) + rng.normal(size=(600, inputs))
    y = factors[:, 0] + factors[:, 1] + rng.normal(0, 0.5, 600)
    assert 0.9 < coverage(by_fit(x[:100], y[:100]), x[100:], y[100:]) < 0.99


@pytest.mark.parametrize("fitted", [by_fit, by_train])
def test_intervals_from_thirty_rows_are_neither_too_narrow_nor_too_wide(fitted, rng):
    shares = [coverage(fitted(*measured(rng, 30)), *measured(rng, 300)) for _ in range(12)]
    assert 0.9 < np.mean(shares) < 0.99


@pytest.mark.parametrize("fitted", [by_fit, by_estimator])
def test_the_low_decades_of_an_input_are_not_taken_for_one_setting(fitted, rng):
    x, new = (10 ** (6 * rng.uniform(size=(count, 1))) for count in (60, 500))
    net = fitted(x, np.log10(x[:, 0]) + rng.normal(0, 0.05, 60))
    assert rmse(net(new), np.log10(new[:, 0])) < 0.15
