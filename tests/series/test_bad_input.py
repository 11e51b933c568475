"""What is wrong with a record or a call is named, and tables are read as their owners mean."""

import numpy as np
import pandas as pd
import pytest

import shallows as sh

# The records here are noise, of which training rightly warns.
pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore:.*no better than.*mean")]

X, Y = np.random.default_rng(0).normal(size=(2, 40, 2))
HOURS = pd.date_range("2024-03-30", periods=40, freq="h", tz="Europe/Oslo")


def linear(**settings):
    return sh.NARX(**{"input_delays": [0, 3], "feedback_delays": [1], "hidden": []} | settings)


def train(x, y, model=None, **options):
    sh.train(model := model or linear(), x, y, **{"epochs": 0} | options)
    return model


def with_cell(array, row, value):
    return np.where(np.arange(len(array))[:, None] == row, value, array)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"feedback_delays": [0, 1]}, ValueError, "delay of 0.*start at 1"),
        ({"input_delays": [-1]}, ValueError, "at least 0"),
        ({"input_delays": [1, 1]}, ValueError, "each delay once"),
        ({"input_delays": range(10**12)}, ValueError, "10,000 rows at most"),
        ({"input_delays": 2}, TypeError, r"a list, such as \[1, 2\]"),
        ({"feedback_delays": [1.5]}, TypeError, "whole number"),
        ({"input_delays": [], "feedback_delays": []}, ValueError, "both empty"),
        ({"hidden": 0}, ValueError, "at least 1"),
        ({"horizon": 0}, ValueError, "at least 1"),
        ({"members": 101}, ValueError, "at most 100"),
    ],
)
def test_settings(settings, error, message):
    with pytest.raises(error, match=message):
        sh.NARX(**settings)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X[:3], Y[:3], {}, "y has 3 rows, but the delays reach 3 back.*at least 4"),
        ([X, X[:2]], [Y, Y[:2]], {}, r"y\[1\] has 2 rows"),
        (X[:9], Y[:9], {}, "6 rows that can be estimated, but training needs at least 10"),
        (np.where(np.arange(40) % 4, X[:, 0], np.nan), Y, {}, "0 rows that.*after each gap"),
        (X, Y * np.nan, {}, "no row without a gap"),
        (X[:0], Y[:0, 0], {}, "0 rows"),
        (X[1:], Y, {}, "x has 39 rows, but y has 40"),
        ([X, X], Y, {}, "x has 2 experiments, but y has 1"),
        ([X, X[:, :1]], [Y, Y], {}, r"x\[1\] has 1 columns, but the model has 2"),
        (X.T, Y.T, {}, "Rows are time steps"),
        (X[None], Y[None], {}, "list of arrays"),
        (with_cell(X, 7, np.inf), Y, {}, "x is infinite in row 7"),
        (X, None, {}, "y is None"),
        (X, Y, {"trainer": "adam"}, "full-batch"),
        (X, Y, {"loss": "huber"}, "'mse'"),
        (X, Y, {"sample_weight": np.ones(40)}, "no sample_weight"),
        (X, Y, {"groups": np.arange(40)}, "no groups or row numbers"),
        (X, Y, {"validation": [1, 2]}, "no groups or row numbers"),
        (None, Y, {"validation": (None, [Y, Y[:1]])}, r"y\[1\] has 1 rows"),
        (X, Y, {"validation": ([X, X[:3]], [Y, Y[:3]])}, r"y\[1\] has 3 rows"),
        (X, Y, {"validation": (X[:3], Y[:3])}, "has 3 rows"),
    ],
)
def test_training(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        train(x, y, model := linear(), **options)
    assert not model.is_trained


def test_a_model_with_nothing_to_read():
    with pytest.raises(ValueError, match="would read nothing"):
        train(None, Y, sh.NARX(feedback_delays=[]))


def test_automatic_delays_suit_a_short_record():
    assert train(X[:12, 0], Y[:12, 0], sh.NARX()).warmup <= 2
    with pytest.raises(ValueError, match="training needs at least 10"):
        train(X[:8], Y[:8], sh.NARX())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.simulate(X, Y[:2]), "y_start has 2 rows.*at least 3 rows"),
        (lambda m: m.simulate(X), "y_start has 0 rows"),
        (lambda m: m.simulate(X, Y), r"none to simulate. Pass only the first rows: y\[:3\]"),
        (lambda m: m.simulate(X[:, :1], Y[:3]), "x has 1 columns, but the model has 2"),
        (lambda m: m.simulate(X, Y[:3] * [1, np.nan]), "y_start has an output with no reading"),
        (lambda m: m.simulate(with_cell(X, 20, np.nan), Y[:3]), "gap that row 20 depends on"),
        (lambda m: m.predict(X), "call simulate"),
        (lambda m: m.predict(None, Y), "x has 0 columns"),
        (lambda m: m.predict(X[:3], Y[:3]), "at least 4 rows"),
        (lambda m: m.predict(X, Y[1:]), "x has 40 rows, but y has 39"),
        (lambda m: m.predict(X, Y, steps=0), "at least 1"),
        (lambda m: m.forecast(Y[:30], 10, X[30:]), "needs 40 rows; got 10"),
        (lambda m: m.forecast(Y[:30], 10), "needs 40 rows; got None"),
        (lambda m: m.forecast(Y[:2], 38, X), "y_past has 2 rows"),
        (lambda m: linear().simulate(X, Y[:3]), "not trained yet"),
    ],
)
def test_running(call, message):
    with pytest.raises(ValueError, match=message):
        call(train(X, Y))


def test_a_setting_cannot_be_assigned_in_vain():
    with pytest.raises(AttributeError):
        linear().input_delays = [1]


@pytest.mark.parametrize(
    "index",
    [
        HOURS,  # The clocks change in it.
        pd.date_range("2020-01-31", periods=40, freq="ME"),
        pd.bdate_range("2024-01-01", periods=40),
        pd.period_range("2020Q1", periods=40, freq="Q"),
        np.round(np.arange(40) / 3, 2),
        [f"row {i}" for i in range(40)],
    ],
)
def test_a_table_with_even_steps_is_as_its_arrays(index):
    x, y = pd.DataFrame(X, index, ["flow", "heat"]), pd.Series(Y[:, 0], index, name="level")
    simulated = train(x, y).simulate(x[["heat", "flow"]], y.iloc[:3])
    np.testing.assert_allclose(simulated, train(X, Y[:, 0]).simulate(X, Y[:3, 0]), atol=1e-12)


@pytest.mark.parametrize(
    "index", [HOURS.delete(20), np.delete(np.arange(40), 20), HOURS[:0:-1], HOURS.repeat(2)[:39]]
)
def test_uneven_steps(index):
    with pytest.raises(ValueError, match=r"y needs even time steps.*resample it, with NaN"):
        train(X[:39], pd.DataFrame(Y[:39], index))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_column_of_dates_is_the_index(library, tmp_path):
    frame = pytest.importorskip(library).DataFrame
    times = np.datetime64("2024-01-01", "ms") + np.arange(40) * np.timedelta64(1, "m")
    columns = {"flow": X[:, 0], "on": X[:, 1] > 0}
    train(frame({"time": times, **columns}), Y).save(tmp_path / "model")
    model = sh.load(tmp_path / "model")
    assert model.model.labels.inputs == ("flow", "on")
    with pytest.raises(ValueError, match="every 120 s, but the model's step is 60 s"):
        model.simulate(frame({"time": times + (times - times[0]), **columns}), Y[:3])
    with pytest.raises(ValueError, match="even time steps"):
        model.simulate(frame({"time": np.roll(times, 1), **columns}), Y[:3])
    with pytest.raises(ValueError, match=r"Add \['on'\]"):
        model.simulate(frame({"flow": X[:, 0], "off": X[:, 1]}), Y[:3])
    with pytest.raises(TypeError, match="column 'note' is String"):
        model.simulate(frame({**columns, "note": ["a"] * 40}), Y[:3])


def test_gaps_are_read_as_a_static_network_reads_them():
    model, wanted = train(X, Y), with_cell(Y, 7, np.nan)
    listed = [[None, None] if row == 7 else [*each] for row, each in enumerate(Y)]
    for y in listed, pd.DataFrame(listed, dtype=object), np.ma.array(Y, mask=np.isnan(wanted)):
        np.testing.assert_array_equal(model.predict(X, y), model.predict(X, wanted))
    with pytest.raises(ValueError, match="'off' at row 1"):
        model.predict(X[:2], [[0, 1], ["off", 1]])


def test_tables_that_start_at_different_times():
    with pytest.raises(ValueError, match="start at the same time"):
        train(pd.DataFrame(X[1:], HOURS[1:]), pd.DataFrame(Y[1:], HOURS[:-1]))


def test_a_fault_code_in_an_input_counts_as_a_gap():
    def spoilt(value):
        x = X.copy()
        x[17, 1] = value
        return train(x, Y)

    with pytest.warns(UserWarning, match="x has -999 at row 17"):
        model = spoilt(-999)
    np.testing.assert_allclose(model.predict(X, Y), spoilt(np.nan).predict(X, Y))


@pytest.mark.parametrize(
    "call",
    [
        lambda model, y: model.forecast(y[:30], 10, X),
        lambda model, y: model.predict(X, y),
        lambda model, y: model.start(X[:30], y[:30]).vector,
    ],
    ids=["forecast", "predict", "start"],
)
def test_a_fault_code_in_the_last_reading_counts_as_a_gap(call):
    model, is_last = train(X, Y), np.c_[:40] == 29
    with pytest.warns(UserWarning, match="fault code -999 at row 29"):
        found = call(model, np.where(is_last, -999, Y))
    np.testing.assert_array_equal(found, call(model, np.where(is_last, np.nan, Y)))


def test_an_output_may_have_codes_for_both_ends_of_its_range():
    def spoilt(*values):
        y = Y.copy()
        y[[7, 17, 27], 0] = values
        return train(X, y).predict(X, Y)

    with pytest.warns(UserWarning, match="7, 17"):
        found = spoilt(-999, 9999, -999)
    np.testing.assert_allclose(found, spoilt(np.nan, np.nan, np.nan))


def test_a_usual_reading_that_looks_like_a_code_is_kept():
    model = train(X, 99 + 10 * Y)
    assert model.simulate(X, [[90, 90], [90, 90], [99, 90]])[2, 0] == 99


def test_pulses_over_a_quiet_baseline_are_no_faults():
    x = np.where(np.arange(40) % 8 == 0, 1, 0.001 * X[:, 0])
    np.testing.assert_array_equal(train(x, Y).predict(x, Y), train(x, Y, loss="mse").predict(x, Y))
