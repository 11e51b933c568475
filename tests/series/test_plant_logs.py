"""Logs as plants really give them: under control, with lost readings, drifts and dead times."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import shallows as sh
from shallows.identification.control import controlled_inputs
from shallows.series.stretches import Stretches

pytestmark = [pytest.mark.once, pytest.mark.slow]


def under_control(seed, rows=800, pole=0.9, late=0, gains=(2, 0.2), moves=1, kind="steps"):
    """Return the log of z ← pole z + 0.1 u under PI control, with a drifting disturbance."""
    rng = np.random.default_rng(seed)
    wanted = np.repeat(rng.uniform(-moves, moves, rows), 40)
    drift = lfilter([1], [1, -0.98], rng.normal(0, 0.04, rows))
    if kind == "wandering":
        wanted = lfilter([1], [1, -0.9], rng.normal(0, 0.1, rows))
    if kind == "ramps":
        wanted = np.interp(np.arange(rows), np.arange(0, rows, 80), wanted[::40][: rows // 80])
    (u, z, y), summed = np.zeros((3, rows)), 0
    for t in range(1, rows):
        z[t] = pole * z[t - 1] + 0.1 * u[t - 1]
        y[t] = z[t] + drift[t] + 0.01 * rng.normal()
        summed += (error := wanted[t] - y[t - late])
        u[t] = 2 * np.sign(error) if kind == "on-off" else gains[0] * error + gains[1] * summed
    return u, y


def step_response(model, rows=31):
    x, start = np.r_[np.zeros(model.warmup), np.ones(rows)], np.zeros(model.warmup)
    return (model.simulate(x, start) - model.simulate(0 * x, start))[model.warmup :]


def steps(rng, rows):
    return np.repeat(rng.uniform(-1, 1, rows), 20)[:rows]


def is_controlled(x, y):
    scaled = ([((each - np.nanmean(each)) / np.nanstd(each))[:, None]] for each in (x, y))
    return bool(controlled_inputs(Stretches.of(*scaled)))


def test_a_plant_under_control_is_found_and_not_the_controllers_inverse():
    u, y = under_control(0)
    record = sh.train(model := sh.NARX(members=2, seed=0), pd.DataFrame({"valve": u}), y)
    np.testing.assert_allclose(step_response(model)[[0, 10, 30]], [0, 0.65, 0.96], atol=0.06)
    assert record.controlled == ["valve"]
    assert "Under feedback control: input 'valve'" in repr(record)


@pytest.mark.parametrize("pole", [1, 1.04], ids=["integrating", "unstable"])
def test_a_plant_that_needs_its_controller_is_found(pole):
    sh.train(model := sh.NARX(hidden=[]), *under_control(1, pole=pole, gains=(3, 0.2)))
    wanted = lfilter([0, 0.1], [1, -pole], np.ones(11))
    np.testing.assert_allclose(step_response(model, 11), wanted, atol=0.15 * wanted[-1])


@pytest.mark.parametrize("spacing", [2, 5])
def test_feedback_is_recognised_with_a_reading_on_some_rows(spacing):
    u, y = under_control(0, 2000)
    record = sh.train(
        model := sh.NARX(hidden=[]), u, np.where(np.arange(2000) % spacing, np.nan, y)
    )
    assert record.controlled == [0]
    np.testing.assert_allclose(step_response(model)[[0, 10, 30]], [0, 0.65, 0.96], atol=0.2)


@pytest.mark.parametrize("kind", ["on-off", "wandering"])
def test_a_plant_is_found_under_control_whose_input_shows_no_jumps_of_its_own(kind):
    record = sh.train(model := sh.NARX(hidden=[]), *under_control(0, kind=kind))
    assert record.controlled == [0]
    np.testing.assert_allclose(step_response(model)[[0, 10, 30]], [0, 0.65, 0.96], atol=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_set_point_that_only_ramps_shows_the_plant_and_gives_no_warning(seed):
    record = sh.train(model := sh.NARX(hidden=[]), *under_control(seed, kind="ramps"))
    assert record.controlled == [0]
    np.testing.assert_allclose(step_response(model)[[0, 10, 30]], [0, 0.65, 0.96], atol=0.25)


@pytest.mark.parametrize("seed", range(2))
def test_a_slow_noisy_plant_under_a_smooth_set_point_is_stable_and_has_its_gain(seed):
    rng, t = np.random.default_rng(seed), np.arange(1500)
    wanted = 0.6 * np.sin(t / 50 + seed) + 0.4 * np.sin(t / 140)
    zeros, poles = [0, 0, 0, 0.01 * 0.06], np.poly([0.99, 0.94])
    noise = lfilter([1], [1, -0.995], rng.normal(0, 0.004, 1500)) + rng.normal(0, 0.02, 1500)
    law, summed = [2.025, -2], [1, -1]
    loop = np.r_[np.convolve(poles, summed), 0] + np.convolve(zeros, law)
    u = lfilter(np.convolve(law, poles), loop, wanted - noise)
    sh.train(model := sh.NARX(hidden=[]), u, lfilter(zeros, poles, u) + noise)
    truth = lfilter(zeros, poles, np.ones(400))
    np.testing.assert_allclose(step_response(model, 400), truth, atol=0.15)


def test_an_input_may_reach_each_output_after_its_own_dead_time(rng):
    x = steps(rng, 800)
    paths = ([0, 0.1], [1, -0.9]), ([0] * 15 + [-0.2], [1, -0.8])
    truth = np.transpose([lfilter(*path, x) for path in paths])
    sh.train(model := sh.NARX(hidden=[]), x, rng.normal(truth, 0.02))
    assert np.std(model.simulate(x, truth[:30]) - truth) < 0.005


def test_a_controller_that_sees_rows_which_the_log_lacks_does_not_bias_the_gain():
    u, y = under_control(0, 1600, moves=0.3)
    sh.train(model := sh.NARX(hidden=[]), u, np.where(np.arange(1600) % 2, np.nan, y))
    np.testing.assert_allclose(step_response(model)[[0, 10, 30]], [0, 0.65, 0.96], atol=0.15)


def valve_under_control(seed, opening, rows=700):
    """Return the log of a quiet lag behind a valve, under PI control."""
    rng = np.random.default_rng(seed)
    wanted = opening(np.repeat(rng.uniform(-0.7, 0.7, rows), 50))
    load = lfilter([1], [1, -0.95], rng.normal(0, 0.015, rows)) + rng.normal(0, 0.005, rows)
    u, z, y = np.zeros((3, rows))
    for t in range(2, rows):
        z[t] = 0.88 * z[t - 1] + 0.12 * opening(u[t - 2])
        y[t] = z[t] + load[t]
        u[t] = u[t - 1] + 0.6 * (wanted[t] - y[t]) - 0.53 * (wanted[t - 1] - y[t - 1])
    return u, y


def test_a_valves_gain_is_found_at_both_ends_of_its_travel_under_control():
    sh.train(model := sh.NARX(members=4, seed=0), *valve_under_control(0, np.expm1))
    for x in -0.4, 0.4:
        rest = [model.simulate(np.full(100, x + d), np.zeros(20))[-1] for d in (-0.1, 0.1)]
        assert np.ptp(rest) / 0.2 == pytest.approx(np.exp(x), rel=0.15)


def test_networks_do_not_learn_the_controller_from_the_rows_between_readings():
    u, y = valve_under_control(0, np.positive)
    y[np.arange(700) % 4 > 0] = np.nan
    record = sh.train(model := sh.NARX(members=4, seed=0), u, y)
    assert record.controlled == [0]
    wanted = lfilter([0, 0, 0.12], [1, -0.88], np.ones(31))
    np.testing.assert_allclose(step_response(model), wanted, atol=0.1)


@pytest.mark.parametrize("spacing", [2, 4])
def test_moves_of_the_set_point_between_readings_do_not_hide_the_feedback(spacing):
    for u, y in (valve_under_control(seed, np.positive) for seed in range(8)):
        assert is_controlled(u, np.where(np.arange(700) % spacing, np.nan, y))


@pytest.mark.parametrize("seed", range(3))
def test_a_few_sines_in_open_loop_are_no_feedback_and_show_the_plant(seed):
    rng, t = np.random.default_rng(seed), np.arange(700)
    x = sum(np.sin(2 * np.pi * t / period + rng.uniform(0, 6)) for period in (140, 47, 17))
    plant = [0, 0, 0.15], [1, -0.9]
    y = lfilter(*plant, x) + lfilter([1], [1, -0.95], rng.normal(0, 0.02, 700))
    record = sh.train(model := sh.NARX(members=2, seed=0), x, rng.normal(y, 0.05))
    assert not record.controlled
    np.testing.assert_allclose(step_response(model), lfilter(*plant, np.ones(31)), atol=0.1)


@pytest.mark.parametrize("late", [0, 1])
@pytest.mark.parametrize("gains", [(2, 0.2), (2, 0)], ids=["PI", "P"])
@pytest.mark.filterwarnings("ignore:.*no better than.*mean")
def test_a_log_with_a_fixed_set_point_is_said_not_to_show_the_plant(gains, late):
    with pytest.warns(UserWarning, match="fixed set point"):
        sh.train(sh.NARX(hidden=[]), *under_control(0, moves=0, gains=gains, late=late))


@pytest.mark.filterwarnings("ignore:.*no better than.*mean")
def test_proportional_control_of_a_quick_load_is_said_not_to_show_the_plant(rng):
    y = lfilter([1, -0.9], [1, -0.4], rng.uniform(-1, 1, 500))
    with pytest.warns(UserWarning, match="fixed set point"):
        sh.train(sh.NARX(hidden=[]), -2 * y, y)


@pytest.mark.parametrize("seed", [20, 22])
def test_networks_do_not_replace_a_linear_plant_by_fitting_its_slow_disturbance(seed):
    rng = np.random.default_rng(seed)
    x = np.repeat(rng.uniform(-1, 1, 21), 25)[:500]
    load = lfilter([1], [1, -0.95], rng.normal(0, 0.08, 500)) + rng.normal(0, 0.01, 500)
    sh.train(model := sh.NARX(seed=0), x, lfilter([0, 0, 0.15], [1, -0.9], x) + load)
    assert model.hidden == []
    assert step_response(model, 60)[-1] == pytest.approx(1.5, rel=0.15)


def test_a_plant_that_settles_within_a_row_is_not_taken_for_a_controller(rng):
    x = steps(rng, 300)
    assert not sh.train(sh.NARX(hidden=[]), x, rng.normal(-2 * x, 0.01)).controlled


def test_sparse_readings_show_the_dead_time_and_are_tested_for_whiteness(rng):
    x = np.repeat(rng.uniform(-1, 1, 100), rng.integers(5, 40, 100))[:800]
    y = lfilter([0] * 5 + [0.3], [1, -0.85], x) + rng.normal(0, 0.01, 800)
    record = sh.train(model := sh.NARX(hidden=[]), x, np.where(np.arange(800) % 5, np.nan, y))
    assert (model.input_delays, model.feedback_delays) == ([5], [1])
    assert 0 <= record.whiteness <= 1


@pytest.mark.parametrize("seed", [3, 5])
def test_the_model_of_pure_noise_predicts_as_well_as_its_record_says(seed):
    rng, model = np.random.default_rng(seed), sh.NARX(hidden=[])
    x, (y, new) = np.repeat(rng.uniform(-1, 1, 54), 15)[:800], rng.normal(size=(2, 800))
    with pytest.warns(UserWarning, match="no better than"):
        said = sh.train(model, x, y).errors["model"].one_step
    assert np.nanstd(model.predict(x, new) - new) == pytest.approx(said, rel=0.1)


def test_training_again_tests_the_errors_of_all_the_rows(rng):
    x, noise = rng.normal(size=(2, 600))
    noise[:400] = lfilter([1], [1, -0.6], noise[:400])
    y, model = x + 0.1 * noise, sh.NARX([0], [], [])
    assert max(sh.train(model, x, y).whiteness for _ in range(2)) < 1e-6


@pytest.mark.filterwarnings("ignore:.*no better than.*mean")
@pytest.mark.parametrize("seed", range(4))
def test_a_short_record_with_many_gaps_gives_a_model(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=80)
    truth = lfilter([0, 0.3], [1, -0.7], x)
    sh.train(model := sh.NARX(hidden=[]), x, np.where(rng.random(80) < 0.4, np.nan, truth))
    mean, std = model.simulate(x, truth[:12], return_std=True)
    assert np.std(mean - truth) < 0.3 * truth.std()
    assert np.isfinite(std).all()


@pytest.mark.parametrize("late", [0, 1, 2])
def test_feedback_is_recognised_however_late_the_controller_reads(late):
    assert is_controlled(*under_control(late, late=late, gains=(1, 0.1)))


@pytest.mark.parametrize("zeros", [[0, 0.1], [1, -0.5], [-1, 1.3]])
@pytest.mark.parametrize("kind", ["white", "smooth", "steps", "misread"])
def test_an_open_loop_is_not_taken_for_feedback(kind, zeros):
    rng = np.random.default_rng(0)
    x = steps(rng, 600) if kind in ("steps", "misread") else rng.normal(size=600)
    x = lfilter([1], [1, -1.8, 0.81], x) if kind == "smooth" else x
    y = lfilter(zeros, [1, -0.9], x)
    x = x + rng.normal(0, 0.1 * (kind == "misread"), 600)
    assert not is_controlled(x, y + rng.normal(0, 0.01 * y.std(), 600))


@pytest.mark.parametrize("lost", ["a tenth", "four in five", "a long stretch"])
def test_lost_readings_cost_no_more_than_their_number(lost, rng):
    x, new = steps(rng, 1200), steps(rng, 600)
    y, truth = (lfilter([0, 0.03], [1, -0.97], each) for each in (x, new))
    y, rows = y + rng.normal(0, 0.02, 1200), np.arange(1200)
    is_lost = {
        "a tenth": rng.random(1200) < 0.1,
        "four in five": rows % 5 > 0,
        "a long stretch": abs(rows - 500) < 200,
    }[lost]
    sh.train(model := sh.NARX(hidden=[]), x, np.where(is_lost, np.nan, y))
    mean, std = model.simulate(new, truth[:20], return_std=True)
    assert np.sqrt(np.mean((mean - truth) ** 2)) < 0.005  # The noise is 0.02.
    assert np.mean(np.abs(mean - truth - rng.normal(0, 0.02, 600))[20:] < 1.96 * std[20:]) > 0.9
    assert std.max() < 0.05


def test_a_plant_with_few_poles_still_averages_the_noise_of_its_readings(rng):
    x, new = steps(rng, 300), steps(rng, 300)
    y, truth = (lfilter([0, 0.06], [1, -1.6, 0.63], each) for each in (x, new))
    sh.train(model := sh.NARX(hidden=[]), x, rng.normal(y, 0.02))
    # The plant's own equation would predict with an error of 1.7 times the noise.
    assert np.nanstd(model.predict(new, rng.normal(truth, 0.02)) - truth) < 0.02
    assert np.std(model.simulate(new, truth[:20]) - truth) < 0.005


def test_outputs_may_be_read_at_different_times(rng):
    x = steps(rng, 600)
    truth = np.c_[lfilter([0, 0.1], [1, -0.9], x), lfilter([0, -0.3], [1, -0.7], x)]
    is_read = np.arange(600)[:, None] % 3 == [0, 1]
    y = np.where(is_read, truth + rng.normal(0, 0.01, truth.shape), np.nan)
    sh.train(model := sh.NARX(hidden=[]), x, y)
    assert np.std(model.simulate(x, truth[:20]) - truth) < 0.005  # The noise is 0.01.


def test_an_integrator_holds_beyond_the_range_of_its_data(rng):
    level = np.interp(np.arange(800), np.arange(0, 801, 20), rng.uniform(-3, 3, 41))
    x = 10 * np.diff(level, append=level[-1])
    sh.train(model := sh.NARX(members=2, seed=0), x, level + rng.normal(0, 0.02, 800))
    np.testing.assert_allclose(model.simulate(np.zeros(300), np.full(20, -5)), -5, atol=0.25)


def test_a_disturbed_integrator_holds_though_its_input_saturates(rng):
    x = np.repeat(np.outer(rng.uniform(-1, 1, 40), [1, -1]), 10)
    level = np.cumsum(np.r_[0, 0.2 * np.tanh(2 * x[:-1])] + rng.normal(0, 0.01, 800))
    sh.train(model := sh.NARX(members=2, seed=0), x, level + rng.normal(0, 0.03, 800))
    start = np.full(20, level.min() - 2)
    np.testing.assert_allclose(model.simulate(np.zeros(120), start), start[0], atol=0.5)


def test_a_mass_with_friction_is_followed_under_stronger_pushes(rng):
    def position(x):
        speed = np.zeros(len(x))
        for t in range(1, len(x)):
            speed[t] = 0.95 * speed[t - 1] + 0.1 * x[t - 1] - 0.04 * np.tanh(5 * speed[t - 1])
        return np.cumsum(speed)

    x, new = steps(rng, 600), steps(rng, 300) + 4 * (np.arange(300) % 50 == 30)
    sh.train(model := sh.NARX(members=2, seed=0), x, position(x))
    truth = position(new)
    assert np.std(model.simulate(new, truth[:12]) - truth) < 0.006 * truth.std()


def test_a_steady_season_is_averaged_over_its_years(rng):
    truth = np.tile(rng.normal(size=4), 30) + np.arange(120) / 10
    y = truth + rng.normal(0, 0.3, 120)
    sh.train(model := sh.NARX(hidden=[]), None, y[:-8])
    assert np.std(model.forecast(y[:-8], 8) - truth[-8:]) < 0.08  # Last year's noise is 0.3.


@pytest.mark.parametrize(("period", "rows"), [(12, 36), (12, 48), (24, 500), (52, 260)])
def test_a_gentle_season_is_found_in_a_few_years_or_in_noise(rng, period, rows):
    truth = 20 + 4 * np.sin(2 * np.pi * np.arange(rows + period) / period)
    y = rng.normal(truth[:rows], 1)
    sh.train(model := sh.NARX(hidden=[]), None, y)
    assert np.std(model.forecast(y, period) - truth[rows:]) < 1.2  # The mean would leave 2.8.


def test_a_random_walk_keeps_its_drift(rng):
    y = np.cumsum(rng.normal(0.3, 0.5, 400))
    sh.train(model := sh.NARX(members=2, seed=0), None, y)
    assert model.forecast(y, 30)[-1] - y[-1] == pytest.approx(9, abs=1.5)


def test_a_forecasts_error_bars_grow_beyond_the_length_of_a_fold(rng):
    y = np.cumsum(rng.normal(size=100))
    sh.train(model := sh.NARX(hidden=[]), None, y)
    std = model.forecast(y, 30, return_std=True)[1]
    assert std[-1] > 1.2 * std[7]


def test_a_season_on_a_trend_is_carried_on(rng):
    truth = np.tile(rng.normal(size=12), 12) + np.arange(144) / 10
    y = truth + rng.normal(0, 0.1, 144)
    sh.train(model := sh.NARX(hidden=[]), None, y[:-24])
    np.testing.assert_allclose(model.forecast(y[:-24], 24), truth[-24:], atol=0.35)


def test_a_long_dead_time_is_found(rng):
    x = np.repeat(rng.normal(size=400), 3)
    y = lfilter([0] * 150 + [0.2], [1, -0.8], x) + rng.normal(0, 0.02, 1200)
    record = sh.train(model := sh.NARX(hidden=[]), x, y)
    assert 150 in model.input_delays
    assert record.errors["model"].free_run < 0.03


def test_a_model_that_is_no_better_than_the_mean_says_so(rng):
    x = rng.normal(size=600)
    y = lfilter([0] * 300 + [0.2], [1, -0.8], x)
    with pytest.warns(UserWarning, match="no better than that output's mean"):
        sh.train(sh.NARX(hidden=[]), x, y)


def test_the_record_says_whether_the_errors_are_white_and_independent(rng):
    x, noise = rng.normal(size=(2, 600))
    y = lfilter([0, 1, 0, 0, 0.3], [1, -0.6], x) + lfilter([0.1], [1, -0.6], noise)
    right = sh.train(sh.NARX([1, 4], [1], [], horizon=1), x, y)
    assert min(right.whiteness, right.independence) > 0.01
    assert sh.train(sh.NARX([1], [1], [], horizon=1), x, y).independence < 1e-6
    assert sh.train(sh.NARX([1, 2, 3, 4, 5, 6], [], []), x, y).whiteness < 1e-6


def test_a_linear_model_is_less_sure_beyond_the_range_of_its_inputs(rng, tmp_path):
    x = steps(rng, 600)
    y = lfilter([0, 0.3], [1, -0.7], x - 0.02 * x**3) + rng.normal(0, 0.03, 600)
    sh.train(model := sh.NARX(hidden=[]), x, y)
    model.save(tmp_path / "model.safetensors")
    for each in model, sh.load(tmp_path / "model.safetensors"):
        mean, std = each.simulate(2.4 * x, y[:20], return_std=True)
        truth = lfilter([0, 0.3], [1, -0.7], 2.4 * x - 0.02 * (2.4 * x) ** 3)
        assert np.mean(np.abs(mean - truth)[40:] < 1.96 * std[40:]) > 0.95
        assert each.simulate(x, y[:20], return_std=True)[1].max() < 0.05


def test_an_input_that_never_moved_in_training_is_named_when_it_does(rng):
    x = pd.DataFrame({"flow": steps(rng, 200), "speed": 3.0})
    y = lfilter([0, 0.3], [1, -0.7], x["flow"]) + rng.normal(0, 0.03, 200)
    sh.train(model := sh.NARX(hidden=[]), x, y)
    model.simulate(x, y[:20])
    with pytest.warns(UserWarning, match="'speed' was constant in training"):
        model.simulate(x.assign(speed=4.0), y[:20])
