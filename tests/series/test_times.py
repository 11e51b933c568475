"""A table's times are checked against the model's and each other's, and go on in a forecast."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shallows as sh
from shallows.series.labels import Labels

# The records here are noise, of which training rightly warns.
pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore:.*no better than.*mean")]

X, Y = np.random.default_rng(0).normal(size=(2, 40))


def dates(freq, start="2024-03-01", **options):
    return pd.date_range(start, periods=40, freq=freq, **options)


def periods(freq, start="2024-03-01"):
    return pd.period_range(start, periods=40, freq=freq)


def trained(index=None, rows=40):
    x, y = pd.Series(X, index, name="pump"), pd.Series(Y, index, name="level")
    sh.train(model := sh.NARX([0], [1], []), x.iloc[:rows], y.iloc[:rows], epochs=0)
    return model


def dated(model, y_past, steps, x):
    return model.forecast(y_past, steps, x, return_std=True, dated=True)


@pytest.fixture(scope="module")
def model():
    return trained()


CALENDARS = {
    "hours": dates("h", "2024-03-29 18:00", tz="Europe/Oslo"),
    "local days": dates("D", "2024-02-27", tz="Europe/Oslo"),
    "local mornings": dates("D", "2024-02-27 09:00", tz="America/New_York")
    - pd.DateOffset(days=21),
    "tenths": dates("100ms"),
    "weeks": dates("W"),
    "four weeks": dates("28D"),
    "30 days": dates("30D", "2024-03-25"),
    "working days": dates("B"),
    "months": dates("MS"),
    "mid-months": dates("MS") + pd.Timedelta(days=14, hours=6),
    "month ends": dates("ME"),
    "last working days": dates("BME"),
    "first working days": dates("BMS"),
    "quarter ends": dates("QE"),
    "years": dates("YS"),
    "durations": pd.timedelta_range("1s", periods=40, freq="250ms"),
}


@pytest.mark.parametrize(
    "index", [*CALENDARS.values(), periods("M"), periods("Q")], ids=[*CALENDARS, "M", "Q"]
)
def test_a_dated_forecast_continues_the_index(model, index):
    mean, std = model.forecast(Y[:30], 10, X, return_std=True)
    for given in index, pd.Index(list(index), dtype=index.dtype):  # The second has no freq.
        found = dated(model, pd.Series(Y, given.rename("t"), name="level").iloc[:30], 10, X)
        for series, values in zip(found, (mean, std), strict=True):
            wanted = pd.Series(values, index[30:].rename("t"), name="level")
            pd.testing.assert_series_equal(series, wanted, check_freq=False)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("index", CALENDARS.values(), ids=CALENDARS)
def test_a_dated_forecast_continues_a_column_of_dates(model, library, index):
    whole = pd.DataFrame({"level": np.append(Y[:30], model.forecast(Y[:30], 10, X)), "t": index})
    found = dated(model, library(whole.assign(other=1.0)[:30]), 10, X)[0]
    assert found.equals(library(whole[30:]))


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
@pytest.mark.parametrize("freq", ["D", "B", "ME"])
def test_days_without_a_time_stay_so(model, library, freq):
    days = list(dates(freq).date)
    found = dated(model, library({"day": days[:30], "level": Y[:30]}), 10, X)[0]
    assert found.equals(library({"day": days[30:], "level": model.forecast(Y[:30], 10, X)}))


def test_an_index_of_days_without_a_time_is_checked_and_continued(model):
    y = pd.Series(Y, dates("B").date)
    assert list(dated(model, y[:30], 10, X)[0].index) == list(y.index[30:])
    with pytest.raises(ValueError, match="from 2024-03-04 to 2024-03-06"):
        trained(dates("D", "2024-03-02").union(dates("D", "2024-03-03")).delete(3).date)


def test_a_lost_row_is_named_by_the_local_clock():
    hours = pd.date_range("2024-07-01 12:00", periods=41, freq="h", tz="Europe/Oslo")
    with pytest.raises(ValueError, match=r"12:00:00\+02:00 to 2024-07-01 14:00:00\+02:00"):
        trained(hours.delete(1))


@pytest.mark.parametrize("names", [["a", "b"], [0, 1]])
def test_a_dated_forecast_keeps_the_order_of_the_columns(random_narx, rng, names):
    model = random_narx(0, 2, ((), (1,))).model
    model = sh.NARX.from_model(replace(model, labels=Labels(outputs=("b", "a"))))
    y = pd.DataFrame(rng.normal(size=(40, 2)), dates("D"), names)
    wanted = pd.DataFrame(
        model.forecast(y[:30], 10), y.index[30:], ["b", "a"] if "a" in y else names
    )
    pd.testing.assert_frame_equal(dated(model, y[:30], 10, None)[0], wanted[names])


@pytest.mark.parametrize(
    ("calendar", "rows"), [("working days", 1), ("hours", 1), ("months", 1), ("working days", 2)]
)
def test_too_few_rows_to_show_the_step_go_on_with_the_models(calendar, rows):
    index = pd.DatetimeIndex(list(CALENDARS[calendar]))
    past = pd.Series(Y, index).iloc[6 : 6 + rows]
    found = dated(trained(index), past, 10, X[: rows + 10])[0]
    assert list(found.index) == list(index[6 + rows : 16 + rows])


@pytest.mark.parametrize("past", [Y[:30], pd.Series(Y[:30]), pl.DataFrame({"level": Y[:30]})])
def test_a_dated_forecast_needs_dates(model, past):
    with pytest.raises(ValueError, match="y_past has none"):
        dated(model, past, 10, X)


STEPS = {
    "1 day": [dates("D"), periods("D")],
    "1 working day": [dates("B")],
    "28 days": [dates("28D")],
    "1 month": [dates("MS"), dates("ME"), dates("BME"), periods("M")],
    "3 months": [dates("QS"), periods("Q")],
    "12 months": [dates("YE"), periods("Y")],
}


@pytest.mark.parametrize("own", STEPS)
def test_a_model_takes_only_rows_of_its_own_step(own, tmp_path):
    trained(STEPS[own][-1]).save(tmp_path / "model")
    model = sh.load(tmp_path / "model")
    for step, indexes in STEPS.items():
        for index in indexes:
            if step != own:
                with pytest.raises(
                    ValueError, match=f"every {step}, but the model's step is {own}"
                ):
                    model.predict(X, pd.Series(Y, index))
                continue
            for first in range(12):  # Two rows may be a short month or a weekend apart.
                model.forecast(pd.Series(Y, index).iloc[first : first + 2], 1, X[:3])


def test_labels_without_working_days_are_read():
    fields = {"inputs": None, "outputs": ["level"], "seconds": 60}
    assert Labels.parse(fields, 1, 1) == Labels(None, ("level",), 60)


@pytest.mark.parametrize(
    "index",
    [
        CALENDARS["durations"],
        CALENDARS["hours"],
        periods("M"),
        np.arange(1990, 2030),
        np.arange(40) / 10,
    ],
)
def test_x_and_y_must_start_together(model, index):
    x, y = pd.Series(X, index), pd.Series(Y, index)
    with pytest.raises(ValueError, match="start at the same time"):
        model.predict(x.iloc[1:], y.iloc[:-1])
    with pytest.raises(ValueError, match="start at the same time"):
        model.simulate(x.iloc[5:], y.iloc[:1])
    wanted = model.simulate(X[6:], Y[6:7])
    for start in y.iloc[6:7], y.iloc[6:7].reset_index(drop=True):
        np.testing.assert_array_equal(model.simulate(x.iloc[6:], start), wanted)
    model.predict(x.reset_index(drop=True), y)


def test_a_period_lines_up_with_a_date_within_it(model):
    model.predict(pd.Series(X, periods("M")), pd.Series(Y, dates("ME")))
    with pytest.raises(ValueError, match="start at the same time"):
        model.predict(pd.Series(X, periods("M")), pd.Series(Y, dates("MS", "2024-04-01")))


def test_named_series_that_are_swapped(model):
    x, y = pd.Series(X, name="pump"), pd.Series(Y, name="level")
    with pytest.raises(ValueError, match="x is named 'level', which is the model's output"):
        model.predict(y, x)
    with pytest.raises(ValueError, match="y_past is named 'pump', which is the model's input"):
        model.forecast(x[:30], 10, X)
    np.testing.assert_array_equal(model.predict(x.rename("schedule"), y), model.predict(X, Y))


@pytest.mark.parametrize("level", [0, 1])
def test_experiments_in_a_multiindex(model, level):
    index = pd.MultiIndex.from_product([["a", "b"], dates("D")[:20]])
    x, y = (pd.Series(each, index.swaplevel() if level else index) for each in (X, Y))
    with pytest.raises(ValueError, match=rf"\[each for _, each in x.groupby\(level={level}\)\]"):
        model.predict(x, y)
    found = model.predict(*([each for _, each in s.groupby(level=level)] for s in (x, y)))
    np.testing.assert_array_equal(found, model.predict([X[:20], X[20:]], [Y[:20], Y[20:]]))
