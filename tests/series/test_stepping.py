"""Steps give what `simulate` and `predict` do, smoothly, and `linearize` gives their slopes."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import shallows as sh
from shallows.series import file
from shallows.series.labels import Labels

SHAPES = [
    {"members": 4, "clips": True},
    {"members": 4, "clips": True, "softness": None},
    {"members": 1, "hidden": (), "delays": ((5,), (1,))},
    {"inputs": 0, "delays": ((), (2,)), "hidden": (3, 2)},
    {"delays": ((0,), ()), "transfer": ["poslin", "softmax"]},
]


@pytest.fixture
def close(backend):
    tolerance = 1e-11 if backend.widest == "float64" else 1e-4
    return lambda found, wanted: np.testing.assert_allclose(found, wanted, 0, tolerance)


def stepped(model, x, y, measures=False):
    first, found = model.warmup, []
    x = x if x.shape[1] else None
    state = model.start(None if x is None else x[:first], y[:first])
    for t in range(first, len(y)):
        state, y_next = model.step(state, None if x is None else x[t], y[t] if measures else None)
        found.append(y_next)
    return np.array(found)


def linear(on_x, on_y, seconds=None):
    """Return ``y[t] = on_x * x[t - 1] + on_y * y[t - 1]``."""
    architecture = sh.network.Architecture.of([2, 1])
    same = sh.Scaling.identity
    network = sh.network.Model(architecture, np.zeros((1, 3)), same(2), same(1), flat_output=True)
    shortcut, bounds = np.array([[[on_x], [on_y]]]), np.array([[-9.0], [9.0]])
    delays, labels = sh.series.Delays((1,), (1,)), Labels(seconds=seconds)
    model = sh.series.SeriesModel(network, shortcut, delays, same(1), bounds, labels=labels)
    return sh.NARX.from_model(model)


def slow_plant(rng):
    """Return the exact model of a double pole at 0.9, and a noisy reading of every fifth row."""
    from scipy.signal import lfilter

    same, layers = sh.Scaling.identity, sh.network.Architecture.of([3, 1])
    network = sh.network.Model(layers, np.zeros((1, 4)), same(3), same(1))
    shortcut, bounds = np.array([[[0.01], [1.8], [-0.81]]]), np.array([[-9.0], [9.0]])
    model = sh.series.SeriesModel(
        network, shortcut, sh.series.Delays((1,), (1, 2)), same(1), bounds
    )
    x = np.repeat(rng.uniform(-1, 1, (20, 1)), 20, axis=0)
    truth = lfilter([0, 0.01], [1, -1.8, 0.81], x, axis=0)
    y = truth + rng.normal(0, 0.001, truth.shape)
    y[2:][np.arange(len(y) - 2) % 5 < 4] = np.nan
    return sh.NARX.from_model(model), x, y, truth


@pytest.mark.parametrize("shape", SHAPES)
def test_steps_are_a_simulation_and_with_readings_a_prediction(random_narx, rng, close, shape):
    model = random_narx(**shape)
    x, y, first = rng.normal(size=(12, model.model.inputs)), rng.normal(size=(12, 2)), model.warmup
    close(stepped(model, x, y), model.simulate(x, y[:first])[first:])
    close(stepped(model, x, y, True), model.predict(x, y)[first:])
    y[first:] = np.nan
    close(stepped(model, x, y, True), stepped(model, x, y))


def test_sparse_readings_keep_a_slow_plant_on_course(rng, close):
    model, x, y, truth = slow_plant(rng)
    found = stepped(model, x, y, True)
    np.testing.assert_allclose(found, truth[2:], 0, 0.01)
    close(found, model.predict(x, y)[2:])


@pytest.mark.parametrize("rows", [31, 33, 35])
def test_a_start_from_sparse_readings_goes_on_as_a_forecast_does(random_narx, rng, close, rows):
    model, (x, y) = random_narx(), rng.normal(size=(2, rows + 4, 2))
    y[np.arange(len(y)) % 5 > 0] = np.nan
    state = model.start(x[:rows], y[:rows])
    assert state.age.tolist() == [(rows - 1) % 5] * 2
    close(model.step(state, x[rows])[1], model.forecast(y[:rows], 4, x)[0])


def test_one_member_predicts_through_gaps_of_any_length(random_narx, rng, close):
    model, (x, y) = random_narx(members=1, delays=((0,), (1, 2, 4))), rng.normal(size=(2, 24, 2))
    y[[4, 6, 7, 10, 11, 12, *range(14, 21)]] = np.nan
    close(stepped(model, x, y, True), model.predict(x, y)[4:])


@pytest.mark.parametrize("on_device", [False, True])
def test_a_reading_tilts_its_own_output_and_schedule(
    random_narx, backend, host, rng, close, on_device
):
    model, (x, y), gap = random_narx(clips=True), rng.normal(size=(2, 6, 2)), np.nan
    given, back = (backend.asarray, host) if on_device else (np.asarray, np.asarray)
    state, _ = model.step(model.start(x[:3], y[:3]), given(x[3]))
    state, _ = model.step(state, x[4], [[gap, gap], [gap, 1.0]])
    close(back(state.age), [[2, 2], [2, 0]])
    free, read = (model.step(state, x[5], a)[0] for a in (None, [[2.0, gap], [2.0, 2.0]]))
    close(back(read.age), [[0, 3], [0, 0]])
    before, after = (back(a.vector)[:, 4:].reshape(2, 3, 3, 2) for a in (free, read))
    shares = np.array([[[1, 0], [2, 0], [3, 0]], [[1, 0], [2, 0], [3, 3]]]) / 3
    close(after, before + shares[:, :, None, :] * (2 - before[:, -1:]))


@pytest.mark.parametrize("schedules", [(), (3,)])
def test_a_step_warns_where_a_simulation_runs_away(schedules):
    model = linear(1.0, 2.0)
    state = model.start([0], [1])
    for _ in range(3):
        state, _ = model.step(state, np.zeros(schedules))
    with pytest.warns(RuntimeWarning, match="runs away in this step: output 0 leaves -9 to 9"):
        model.step(state, 0.0)
    with pytest.warns(RuntimeWarning, match="runs away at row 4"):
        model.simulate(np.zeros(5), [1])


def test_the_smooth_centre_is_as_written_out(random_narx, by_hand, rng, close):
    model, (x, y) = random_narx(members=5, clips=True), rng.normal(size=(2, 20, 2))
    close(model.simulate(x, y[:3]), by_hand(model, x, y[:3]))


def test_schedules_branch_from_one_state_which_stays(random_narx, rng, close):
    model, (x, y) = random_narx(clips=True), rng.normal(size=(2, 3, 2))
    plans, start = rng.normal(size=(4, 5, 2)), model.start(x, y)
    state, before = pickle.loads(pickle.dumps(start)), start.vector.copy()
    for row in plans:
        state, y_next = model.step(state, row)
    close(y_next, [model.simulate(np.vstack([x, plan]), y)[-1] for plan in plans.swapaxes(0, 1)])
    model.step(start, x[0], y[0])
    np.testing.assert_array_equal(start.vector, before)
    assert not start.vector.flags.writeable
    assert not state.vector.flags.writeable


def test_one_input_and_a_flat_output_need_no_axis(close):
    model = linear(2.0, 0.5)
    state, y_next = model.step(model.start([1], [4]), 3)
    assert np.ndim(y_next) == 0
    close(y_next, 4.0)
    state, _ = model.step(state, [0, 1, 2], measured=10)
    with pytest.warns(RuntimeWarning, match="runs away"):  # The last schedule reaches the bound.
        close(model.step(state, 0.0)[1], [5.0, 7.0, 9.0])


def test_a_backends_arrays_are_answered_in_kind(random_narx, backend, host, rng, close):
    for shape in SHAPES[:2]:
        model, (x, y) = random_narx(**shape), rng.normal(size=(2, 5, 2))
        state = model.start(backend.asarray(x[:3]), backend.asarray(y[:3]))
        state, _ = model.step(state, backend.asarray(x[3]), y[3])
        state, y_next = model.step(state, backend.asarray(x[4]))
        assert isinstance(y_next, backend.array_type)
        close(host(y_next), model.predict(x, y)[4])


@pytest.mark.once
def test_rows_are_matched_by_name(random_narx, rng, close):
    pd = pytest.importorskip("pandas")
    model, (x, y) = (
        random_narx(labels=Labels(("a", "b"), ("c", "d"), 60.0)),
        rng.normal(size=(2, 4, 2)),
    )
    log = pd.DataFrame(np.hstack([x, y]), columns=[*"abcd"])[[*"dbca"]]
    log.index = pd.date_range("2020", periods=4, freq="min")
    state, (wanted, y_next) = (
        model.start(log[:3], log[:3]),
        model.step(model.start(x[:3], y[:3]), x[3], y[3]),
    )
    for row in log.iloc[3], log.iloc[3].to_dict(), [*log.itertuples()][3], log[3:]:
        found = model.step(state, row, row)
        close(np.ravel(found[0].vector), wanted.vector)
        close(np.ravel(found[1]), y_next)
    with pytest.raises(ValueError, match=r"Add \['b'\]"):
        model.step(state, {"a": 1})


@pytest.mark.once
def test_bad_input_is_refused_with_its_cure(random_narx, rng):
    model, (x, y) = random_narx(), rng.normal(size=(2, 3, 2))
    state = model.start(x, y)
    for arguments, message in [
        ((state, [1, np.nan]), "x_now has a gap"),
        ((state, [1, 2, 3]), r"shape \(3,\), but a row of the model has 2"),
        ((state,), "x_now is None"),
        ((state, x[0], [np.inf, 0]), "measured is infinite"),
        ((state, x, y[:2]), "x_now has 3, measured has 2"),
        ((state, {"a": 1}), "trained without"),
        ((random_narx().start(x, y), x[0]), "another model"),
        ((state._replace(age=np.zeros((3, 2))), x[0]), "Pick the same schedules"),
        ((model.step(state, x[0]), x[0]), "returns a pair"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.step(*arguments)
    for arguments, message in [
        ((x[1:], y[1:]), "y_past has 2 rows"),
        ((x, y[1:]), "the same rows"),
        ((None, y), "x_past is None"),
        ((x, y * np.nan), "y_past has an output with no reading"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.start(*arguments)


@pytest.mark.once
def test_the_slope_has_no_jumps_where_the_median_has(random_narx):
    def largest_jump(model, points):
        x = np.outer(np.linspace(-3, 3, points), [1, -1])
        y = model.step(model.start(np.zeros((3, 2)), np.zeros((3, 2))), x)[1]
        return np.abs(np.diff(y, 2, axis=0)).max() * points

    smooth = random_narx(members=10, clips=True)
    median = sh.NARX.from_model(replace(smooth.model, softness=None))
    assert largest_jump(smooth, 20_000) < 0.15 * largest_jump(smooth, 2000)
    assert largest_jump(median, 20_000) > 0.5 * largest_jump(median, 2000)


@pytest.mark.once
def test_a_diverged_member_does_not_move_the_result(random_narx, rng):
    one = random_narx(members=1, clips=True).model
    network = replace(one.network, weights=np.repeat(one.network.weights, 10, axis=0))
    shortcut = np.repeat(one.shortcut, 10, axis=0)
    shortcut[0, 4:6] = 3 * np.eye(2)
    ten = sh.NARX.from_model(replace(one, network=network, shortcut=shortcut))
    x, y = rng.normal(size=(50, 2)), np.ones((3, 2))
    np.testing.assert_allclose(ten.simulate(x, y), sh.NARX.from_model(one).simulate(x, y), 0, 1e-4)
    gains = [gain(each.linearize([0, 0])) for each in (ten, sh.NARX.from_model(one))]
    np.testing.assert_allclose(*gains, 0, 0.005)


@pytest.mark.once
def test_a_file_without_a_softness_keeps_the_median(random_narx, tmp_path, monkeypatch):
    model, path, write = random_narx(clips=True), tmp_path / "a.safetensors", file.file.write
    model.save(path)
    assert sh.load(path).model.softness == model.model.softness

    def as_released(*arguments, series, **options):
        del series[0]["softness"]
        write(*arguments, series=series, **options)

    monkeypatch.setattr(file.file, "write", as_released)
    model.save(path)
    assert sh.load(path).model.softness is None


def gain(system):
    return system.C @ np.linalg.solve(np.eye(len(system.A)) - system.A, system.B) + system.D


@pytest.mark.once
@pytest.mark.parametrize("shape", [*SHAPES[:3], {"delays": ((0, 1), ())}])
def test_the_linear_system_follows_a_small_step(random_narx, shape):
    from scipy.signal import dlsim

    model, x = random_narx(**shape).to("numpy"), np.tile([0.3, -0.2], (240, 1))
    system, nudge = model.linearize(x[0]), np.outer(np.arange(240) >= 200, [1.0, -2.0])
    moved, still = (model.simulate(x + h * nudge, np.zeros((5, 2)))[200:] for h in (1e-6, 0))
    wanted = (moved - still) / 1e-6
    np.testing.assert_allclose(dlsim(system, nudge[200:])[1], wanted, 0, 0.01 * abs(wanted).max())


@pytest.mark.once
def test_a_known_plant_has_its_pole_gain_and_time_step():
    system = linear(0.002, 0.999, seconds=60.0).linearize(1.0)
    np.testing.assert_allclose(
        [system.A.item(), gain(system).item(), system.dt], [0.999, 2, 60], 1e-6
    )


@pytest.mark.parametrize("x", [0.0, 1.0])
def test_an_integrator_needs_its_output_named(x):
    with pytest.raises(ValueError, match="Pass y="):
        linear(0.1, 1.0).linearize(x)
    system = linear(0.1, 1.0).linearize(x, y=2.0)
    np.testing.assert_allclose([system.A.item(), (system.C @ system.B).item()], [1, 0.1])
