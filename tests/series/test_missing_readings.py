"""A model runs through outputs that were not measured, and reads no later one than it may."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import shallows as sh

once = pytest.mark.once


def kept(y, every):
    return np.where(np.arange(len(y)) % every == 0, y.T, np.nan).T


def test_gaps_are_bridged_in_order(random_narx, by_hand, backend, rng):
    model, (x, y) = random_narx(), rng.normal(size=(2, 40, 2))
    y[[5, 6, 8, 16, 17, 18, 19, 27, 29, 38, 39]] = y[9, 0] = y[30:33, 1] = np.nan
    wanted, filled, origin = np.full_like(y, np.nan), y.copy(), 3
    for t in range(3, 40):
        run = by_hand(model, x[: t + 1], filled[:origin])[origin:]
        wanted[t] = run[-1]
        if not np.isnan(y[t]).all():
            tilt = np.linspace(0, np.nan_to_num(y[t] - run[-1]), len(run) + 1)[1:]
            filled[origin : t + 1], origin = run + tilt, t + 1
    tolerance = 1e-11 if backend.widest == "float64" else 1e-4
    assert_allclose(model.predict(x, y), wanted, 0, tolerance)
    assert_allclose(model.forecast(y[:20], 1, x[:21]), wanted[20:21], 0, tolerance)
    assert_allclose(model.forecast(y[:33], 1, x[:34]), wanted[33:34], 0, tolerance)
    simulated = model.simulate(x, y[:39])
    assert_allclose(simulated, np.where(np.isnan(y), wanted, y), 0, tolerance)


@once
def test_rows_without_readings_are_a_free_run(random_narx, rng):
    model, (x, y) = random_narx(), rng.normal(size=(2, 30, 2))
    wanted = np.array(model.simulate(x, y[:10], return_std=True))
    y[10:] = np.nan
    assert_allclose(model.simulate(x, y[:15], return_std=True), wanted)
    assert_allclose(model.forecast(y[:15], 15, x, return_std=True), wanted[:, 15:])
    assert_allclose(np.array(model.predict(x, y, return_std=True))[:, 10:], wanted[:, 10:])


@once
def test_error_bars_count_from_each_outputs_last_reading(random_narx, rng):
    model, (x, y) = random_narx(members=1), rng.normal(size=(2, 12, 2))
    y[5:9, 0] = np.nan
    std = model.predict(x, y, return_std=True)[1] * model.model.network.output_scaling.gain
    assert_allclose(std[4:].T, [[0.1, 0.1, 0.2, 0.3, 0.3, 0.3, 0.1, 0.1], [0.1] * 8])


@once
def test_without_a_whole_window_a_run_starts_from_a_line(random_narx, by_hand, rng):
    model, (x, y) = random_narx(), rng.normal(size=(2, 12, 2))
    wanted, sparse = by_hand(model, x, np.linspace(y[0], y[5], 6)), kept(y, 5)
    assert_allclose(model.forecast(sparse[:8], 4, x), wanted[8:])
    predicted = model.predict(x, sparse)
    assert np.isnan(predicted[:6]).all()
    assert_allclose(predicted[6:11], wanted[6:11])
    assert_allclose(model.simulate(x, sparse[:3])[3:], by_hand(model, x, y[[0, 0, 0]])[3:])


@once
@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_no_estimate_reads_a_later_reading(random_narx, steps, seed):
    rng, model = np.random.default_rng(seed), random_narx(delays=((0,), (1, 4)))
    x, y = rng.normal(size=(2, 40, 2))
    y[rng.random(y.shape) < 0.5] = x[[15, 28]] = np.nan
    whole = model.predict(x, y, steps)
    is_estimated = ~np.isnan(whole[:, 0])
    assert is_estimated.sum() > 15
    for t in np.flatnonzero(is_estimated):
        # Just after a start, a row is estimated from that start.
        first = max(t - steps + 1, np.flatnonzero(~is_estimated[:t])[-1] + 1)
        changed = np.concat([y[:first], kept(x[first:], 2)])
        assert_allclose(model.predict(x, changed, steps)[t], whole[t])


@once
def test_a_slow_system_is_followed_from_every_fifth_row(rng):
    x = np.repeat(rng.normal(size=30), 20)
    y = lfilter([0, 0.01], [1, -1.8, 0.81], x)
    sh.train(model := sh.NARX([1], [1, 2], [], seed=0), x, y, epochs=3)
    # Were readings only put in place of estimates, each error would be 2.4 times the last.
    errors = model.predict(x, kept(y + rng.normal(0, 0.01, len(y)), 5)) - y
    assert np.abs(errors[50:]).max() < 0.08


@once
def test_a_runaway_between_readings_warns(random_narx, rng):
    model = random_narx(members=1).model
    model = sh.NARX.from_model(replace(model, shortcut=1e9 * model.shortcut))
    x, y = rng.normal(size=(2, 200, 2))
    y[5:190] = np.nan
    with pytest.warns(RuntimeWarning, match="runs away"):
        model.predict(x, y)


@once
def test_a_run_needs_a_reading_since_the_last_gap_in_x(random_narx, rng):
    model, (x, y) = random_narx(), rng.normal(size=(2, 30, 2))
    y[10:] = x[15] = np.nan
    with pytest.raises(ValueError, match="y_past has an output with no reading since x's last gap"):
        model.forecast(y[:25], 5, x)
