"""`simulate`, `predict` and `forecast`, on models with known weights."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

import shallows as sh


@pytest.fixture
def close(backend):
    tolerance = 1e-11 if backend.widest == "float64" else 1e-4
    return lambda found, wanted: np.testing.assert_allclose(found, wanted, 0, tolerance)


@pytest.fixture
def record(rng):
    return rng.normal(size=(30, 2)), rng.normal(size=(30, 2))


@pytest.mark.parametrize(
    "shape",
    [{}, {"members": 4, "hidden": (3, 2)}, {"members": 1, "hidden": ()}, {"delays": ((), (2,))}],
)
@pytest.mark.parametrize("given", [3, 8])
def test_a_simulation_is_the_median_of_separate_runs(
    random_narx, by_hand, close, record, shape, given
):
    (x, y), model = record, random_narx(**shape)
    simulated = model.simulate(x, y[:given])
    close(simulated, by_hand(model, x, y[:given]))
    np.testing.assert_array_equal(simulated[:given], y[:given])


@pytest.mark.parametrize("steps", [1, 4, 1000])
def test_a_prediction_reads_y_up_to_so_many_steps_before(
    random_narx, by_hand, close, record, steps
):
    (x, y), model = record, random_narx()
    wanted = [by_hand(model, x[: t + 1], y[: max(t - steps + 1, 3)])[t] for t in range(3, 30)]
    predicted = model.predict(x, y, steps)
    assert np.isnan(predicted[: model.warmup]).all()
    close(predicted[model.warmup :], wanted)


def test_small_blocks_change_nothing(random_narx, close, record, backend, monkeypatch):
    (x, y), model = record, random_narx()
    whole = model.simulate(x, y[:3]), model.predict(x, y, 6)
    monkeypatch.setattr(backend, "block_bytes", 1600)
    model = copy.deepcopy(model)
    close((model.simulate(x, y[:3]), model.predict(x, y, 6)), whole)


def test_a_forecast_is_the_end_of_a_simulation(random_narx, close, record):
    (x, y), model = record, random_narx()
    close(model.forecast(y[:20], 10, x), model.simulate(x, y[:20])[20:])


def test_a_model_without_inputs(random_narx, by_hand, close, rng):
    model, y = random_narx(0, 1, ((), (1, 2))), rng.normal(size=12)
    forecast = model.forecast(y, 5)
    assert forecast.shape == (5,)
    close(forecast, by_hand(model, np.empty((17, 0)), y[:, None])[12:, 0])
    close(model.predict(None, np.append(y, np.nan))[-1], forecast[0])
    with pytest.raises(ValueError, match=r"no length. Call forecast"):
        model.simulate(None, y)


def test_a_model_without_feedback_needs_no_y(random_narx, by_hand, close, record):
    (x, y), model = record, random_narx(delays=((0, 2), ()))
    simulated = model.simulate(x)
    assert np.isnan(simulated[:2]).all()
    close(simulated[2:], by_hand(model, x, y[:2])[2:])
    close(model.predict(x, y, 5), simulated)
    close(model.predict(x), simulated)


def test_lists_of_experiments_give_lists(random_narx, close, record):
    (x, y), model = record, random_narx()
    means, deviations = model.simulate([x, x[:9]], [y[:3], y[:4]], return_std=True)
    close(means[1], model.simulate(x[:9], y[:4]))
    assert [each.shape for each in deviations] == [(30, 2), (9, 2)]
    close(model.predict(x.tolist(), y.tolist()), model.predict([x], [y])[0])


@pytest.mark.parametrize("steps", [1, 3])
def test_a_gap_splits_a_prediction(random_narx, close, record, steps):
    (x, y), model = record, random_narx(delays=((0, 1, 2, 3), (1, 3)))
    whole = model.predict(x, y, steps)
    x[12, 0] = y[12, 1] = np.nan
    predicted = model.predict(x, y, steps)
    close(predicted[:12], whole[:12])
    assert np.isnan(predicted[12]).all()
    close(predicted[13:], model.predict(x[13:], y[13:], steps))


def test_error_bars_grow_with_the_steps_since_a_measurement(random_narx, close, record):
    (x, y), model = record, random_narx(members=1)
    units = 1 / model.model.network.output_scaling.gain
    std = model.simulate(x, y[:3], return_std=True)[1]
    close(std, np.outer([0] * 3 + [0.1] + [0.2] + [0.3] * 25, units))
    close(model.predict(x, y, 2, return_std=True)[1][3:], np.outer([0.1] + [0.2] * 26, units))
    several = random_narx(members=5)
    std = several.forecast(y[:20], 10, x, return_std=True)[1]
    assert (std[3:] > 0.3 / several.model.network.output_scaling.gain).all()


def unstable(model, members):
    shortcut = model.model.shortcut.copy()
    shortcut[members, 4, 0] = 3.0
    return sh.NARX.from_model(replace(model.model, shortcut=shortcut))


@pytest.mark.parametrize("clips", [True, False])
def test_a_runaway_warns_unless_the_median_outvotes_it(random_narx, rng, clips):
    model, x, y = random_narx(clips=clips), rng.normal(size=(800, 2)), np.ones((3, 2))
    assert np.abs(unstable(model, [0]).simulate(x, y)).max() < 9
    with pytest.warns(RuntimeWarning, match=r"runs away at row \d: output 0 leaves") as caught:
        unstable(model, [0, 1]).simulate(x, y)
    assert caught[0].filename == __file__


def test_a_backends_array_is_answered_in_kind(random_narx, backend, host, close, record):
    (x, y), model = record, random_narx()
    simulated = model.simulate(backend.asarray(x), backend.asarray(y[:3]))
    assert isinstance(simulated, backend.array_type)
    close(host(simulated), model.simulate(x, y[:3]))


@pytest.mark.parametrize("shape", [{"clips": True}, {"variances": None, "hidden": ()}])
def test_a_saved_or_pickled_model_is_the_same(random_narx, record, tmp_path, shape):
    (x, y), model = record, random_narx(**shape)
    sh.NARX.from_model(model.model, horizon=5).save(tmp_path / "model.safetensors")
    loaded = sh.load(tmp_path / "model.safetensors")
    assert (loaded.horizon, loaded.model.clips) == (5, model.model.clips)
    with_std = "variances" not in shape
    for other in loaded, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(
            other.simulate(x, y[:3], return_std=with_std),
            model.simulate(x, y[:3], return_std=with_std),
        )


def test_a_damaged_file_is_refused(random_narx, tmp_path):
    random_narx().save(path := tmp_path / "model.safetensors")
    path.write_bytes(path.read_bytes().replace(b"[1, 3]", b"[1, 2]"))
    with pytest.raises(ValueError, match="damaged"):
        sh.load(path)
