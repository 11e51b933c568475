"""Training finds the system, says honestly how well, and stops when it is told to."""

import numpy as np
import pytest
from scipy.signal import lfilter

import shallows as sh

# A search takes thousands of steps, which only a recorded loop makes quick. The small runs here,
# and the other files of this folder, are for every backend.
searches = pytest.mark.once


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def small(**settings):
    return sh.NARX(
        **{"input_delays": [1], "feedback_delays": [1], "members": 1, "seed": 0} | settings
    )


@pytest.fixture(scope="module")
def trained(saturating):
    x, _, y = saturating(0, 400, dead_time=12)
    model = sh.NARX(seed=0)
    sh.train(model, x, y)
    return model


def test_a_linear_system_is_recovered_with_no_shift(rng):
    x = rng.normal(size=60)
    model = sh.NARX([0, 1, 2], [1, 2], horizon=8, members=1)
    sh.train(model, x, 5 + lfilter([0, 1, 0.5], [1, -1.5, 0.7], x), epochs=2)
    impulse = np.eye(12)[3]
    response = model.simulate(impulse, [5, 5]) - 5
    np.testing.assert_allclose(response, lfilter([0, 1, 0.5], [1, -1.5, 0.7], impulse), atol=1e-4)


def test_a_network_learns_on_every_backend(saturating):
    x, _, y = saturating(0, 120)
    record = sh.train(small(hidden=3, horizon=4), x, y, epochs=8)
    assert record.errors["model"].free_run < 0.5 * record.errors["linear"].free_run


@searches
def test_with_no_options_it_finds_the_dead_time_and_simulates(trained, saturating):
    x, truth, y = saturating(1, 600, dead_time=12)
    mean, std = (a[30:] for a in trained.simulate(x, y[:30], return_std=True))
    assert 12 in trained.input_delays
    assert min(trained.input_delays) >= 8
    assert rmse(mean, truth[30:]) < 0.012  # The noise is 0.02.
    assert 0.9 < np.mean(np.abs(mean - y[30:]) < 1.96 * std) < 1


@searches
def test_the_record_compares_with_a_linear_model_and_persistence(trained, saturating):
    errors, y = trained.record.errors, saturating(0, 400, dead_time=12)[2]
    assert errors["model"].free_run == pytest.approx(0.02, rel=0.25)
    assert errors["model"].free_run < errors["linear"].free_run < errors["persistence"].free_run
    assert errors["persistence"].one_step == pytest.approx(rmse(y[17:], y[16:-1]), rel=0.02)
    assert all(name in repr(trained.record) for name in errors)
    assert "An ensemble of 10 networks" in str(trained.record.plan)


@searches
def test_a_noisy_linear_system_gets_an_unbiased_linear_model(rng):
    x = rng.normal(size=(2, 500))
    truth = lfilter([0, 1, 0.5], [1, -1.5, 0.7], x)
    model = sh.NARX([1, 2], [1, 2], seed=0)
    record = sh.train(model, x[0], truth[0] + rng.normal(size=500))
    assert model.hidden == []
    assert record.errors["model"].free_run < 0.7 * record.errors["linear"].free_run
    assert rmse(model.simulate(x[1], truth[1, :2]), truth[1]) < 0.2


@searches
def test_the_horizon_decides_what_the_model_is_good_at(saturating):
    x, _, y = saturating(0, 500, noise=0.25)
    free, one = (sh.train(small(horizon=h, hidden=3, members=2), x, y).errors for h in (None, 1))
    assert free["model"].free_run < one["model"].free_run
    assert free["model"].one_step > one["model"].one_step


@searches
def test_experiments_of_several_signals_with_gaps(saturating):
    def experiment(seed, rows):
        (x1, _, y1), (x2, _, y2) = saturating(seed, rows), saturating(seed + 50, rows)
        return np.c_[x1, 1e6 + x2, np.full(rows, 7)], np.c_[y1 + y2, 1e-6 * y2]

    xs, ys = zip(*map(experiment, range(3), (90, 200, 140)), strict=True)
    xs[1][50, 0] = ys[2][70:75] = np.nan
    record = sh.train(model := small(members=2), xs, ys)
    x, y = experiment(9, 200)
    errors = np.sqrt(np.mean((model.simulate(x, y[:1]) - y) ** 2, axis=0))
    assert (errors < [0.07, 0.05e-6]).all()
    assert record.errors["model"].free_run == pytest.approx(errors, rel=0.5)


@searches
def test_a_gap_in_x_is_the_same_as_two_experiments(saturating):
    x, _, y = saturating(0, 150)
    split, gapped = small(), small()
    sh.train(split, [x[:80], x[81:]], [y[:80], y[81:]], epochs=3)
    sh.train(gapped, np.where(np.arange(150) == 80, np.nan, x), y, epochs=3)
    np.testing.assert_array_equal(split.simulate(x, y[:1]), gapped.simulate(x, y[:1]))


def test_a_fault_code_is_a_gap(saturating):
    x, _, y = saturating(0, 150)
    coded, gapped, is_lost = small(), small(), np.isin(np.arange(150), [30, 110, 111])
    faulty = np.where(is_lost, -999, y)
    with pytest.warns(UserWarning, match=r"outliers.*\(30, 110, 111\)"):
        sh.train(coded, [x[:80], x[80:]], [faulty[:80], faulty[80:]], epochs=3)
    y = np.where(is_lost, np.nan, y)
    sh.train(gapped, [x[:80], x[80:]], [y[:80], y[80:]], epochs=3)
    np.testing.assert_array_equal(coded.simulate(x, y[:1]), gapped.simulate(x, y[:1]))
    assert not len(sh.train(small(), x, faulty, loss="mse", epochs=1).outliers)


def test_the_response_to_an_impulse_is_no_fault_code(rng):
    x = 1.0 * (np.arange(200) % 50 == 10)
    y = np.convolve(x, [0, 2, 1])[:200] + rng.normal(0, 0.001, 200)
    assert not len(sh.train(sh.NARX([1, 2], [], [], seed=0), x, y).outliers)


@searches
def test_a_chaotic_map_is_forecast_without_inputs():
    y = [0.3]
    for _ in range(300):
        y.append(3.9 * y[-1] * (1 - y[-1]))
    sh.train(model := sh.NARX(members=2, seed=0), None, y[:-4])
    assert model.input_delays == []
    np.testing.assert_allclose(model.forecast(y[:-4], 4), y[-4:], atol=0.02)


@searches
def test_a_long_season_is_found(rng):
    y = np.tile(rng.normal(size=24), 30) + 0.05 * rng.normal(size=720)
    sh.train(model := sh.NARX(hidden=[]), None, y[:-48])
    assert rmse(model.forecast(y[:-48], 48), y[-48:]) < 0.15


@searches
def test_a_time_delay_network_covers_the_impulse_response(rng):
    x = rng.normal(size=(2, 800))
    y = lfilter([0, 0, 1], [1, -0.8], x)
    sh.train(
        model := sh.NARX(feedback_delays=[], hidden=[]), x[0], y[0] + 0.02 * rng.normal(size=800)
    )
    assert rmse(model.simulate(x[1])[model.warmup :], y[1, model.warmup :]) < 0.03


@searches
def test_a_long_record_is_searched_on_a_sample_and_then_fitted_whole(saturating, monkeypatch):
    monkeypatch.setattr("shallows.identification.search._SEARCHED_ROWS", 60)
    monkeypatch.setattr("shallows.identification.search.LONGEST_HORIZON", 30)
    x, _, y = saturating(0, 900)
    whole = sh.train(small(), x, y).errors["model"].free_run
    monkeypatch.setattr("shallows.identification.search._POLISHING_EPOCHS", 0)
    assert whole < 0.95 * sh.train(small(), x, y).errors["model"].free_run


@searches
def test_training_again_carries_on_and_a_seed_repeats(saturating):
    x, _, y = saturating(0, 200)
    first, again = (sh.train(model := small(), x, y, epochs=1) for _ in range(2))
    assert first.loss == again.loss
    before = model.simulate(x, y[:1])
    sh.train(model, x, y, epochs=0)
    np.testing.assert_array_equal(model.simulate(x, y[:1]), before)
    assert sh.train(model, x, y).errors["model"].free_run < 0.8 * first.errors["model"].free_run


@searches
@pytest.mark.parametrize("trainer", ["lm", "br", "lbfgs"])
def test_full_batch_trainers_serve(saturating, trainer):
    x, _, y = saturating(0, 150)
    record = sh.train(small(hidden=3, horizon=8), x, y, trainer=trainer)
    assert record.errors["model"].free_run < 0.5 * record.errors["linear"].free_run


@searches
def test_validation_may_be_a_share_other_data_or_nothing(saturating):
    (x, _, y), (other_x, _, other_y) = saturating(0, 101), saturating(1, 60)
    record = sh.train(model := small(), x, y, validation=(other_x, other_y))
    wanted = rmse(model.simulate(other_x, other_y[:1])[1:], other_y[1:])
    assert record.errors["model"].free_run == pytest.approx(wanted)
    record = sh.train(model := small(), x, y, validation=0.3)
    wanted = rmse(model.simulate(x[70:], y[70:71])[1:], y[71:])
    assert record.errors["model"].free_run == pytest.approx(wanted)
    record = sh.train(model := small(), x, y, validation=None)
    assert not record.errors
    with pytest.raises(ValueError, match="no error bars"):
        model.simulate(x, y[:1], return_std=True)


@searches
def test_a_search_that_is_cut_short_leaves_a_model(saturating):
    x, _, y = saturating(0, 200)
    record = sh.train(sh.NARX(seed=0), x, y, callback=lambda record: record.epochs == 5)
    assert record.stop_reason == "callback"
    assert sh.train(sh.NARX(seed=0), x, y, max_time=0).stop_reason == "max_time"

    def interrupt(record):
        if record.plan.architecture.sizes[1:-1] and record.validation_loss[-1] < 0.001:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sh.train(model := small(), x, y, callback=interrupt)
    assert rmse(model.simulate(x, y[:1]), y) < 0.1  # A linear model leaves 0.25.


@searches
def test_a_callback_has_a_validation_loss_for_every_epoch(saturating):
    (x, _, y), extra = saturating(0, 200), set()
    sh.train(small(), x, y, callback=lambda r: extra.add(len(r.loss) - len(r.validation_loss)))
    assert extra == {0}


@searches
def test_a_constant_output_is_modelled_as_that(rng):
    sh.train(model := sh.NARX(), rng.normal(size=50), np.full(50, 3.3))
    np.testing.assert_allclose(model.simulate(rng.normal(size=20), np.full(9, 3.3)), 3.3)
