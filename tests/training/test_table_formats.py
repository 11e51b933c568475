"""The same cells give the same result, in whichever container or dtype they come."""

import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shallows as sh
from shallows.tables.table import Table

pytestmark = pytest.mark.once

ROWS = 40
A, B = np.random.default_rng(0).normal(size=(2, ROWS))
X, Y = pd.DataFrame({"a": A, "b": B}), A - 2 * B
LABELS = np.where(Y > 0, "up", "down")


def by_fit(x, y):
    return sh.fit(x, y, hidden=[], seed=0)


def by_train(x, y):
    sh.train(net := sh.Network([x.shape[1], *np.shape(y)[1:], 1][:2], seed=0), x, y)
    return net


def by_estimator(x, y):
    from shallows.sklearn import MLPRegressor

    return MLPRegressor((), random_state=0).fit(x, y).predict


def by_softmax(x, y):
    sh.train(net := sh.Network([2, len(set(y))], ["softmax"], seed=0), x, y, epochs=3)
    return net


def by_classifier(x, y):
    from shallows.sklearn import MLPClassifier

    return MLPClassifier((), max_iter=3, random_state=0).fit(x, y).network_


def narx(x, y):
    sh.train(model := sh.NARX([0], [1], hidden=[], seed=0), x, y, epochs=3)
    return model


def by_narx(x, y):
    return partial(narx(x, y).simulate, y_start=Y[:1])


needs_sklearn = pytest.mark.skipif(not find_spec("sklearn"), reason="It needs scikit-learn.")
every_way = pytest.mark.parametrize(
    "fitted", [by_fit, by_train, pytest.param(by_estimator, marks=needs_sklearn)]
)
or_a_narx = pytest.mark.parametrize("fitted", [*every_way.args[1], by_narx])


def with_effect(fitted, column):
    """Return a network for which the first row's category in a third column adds 5."""
    return fitted(X.assign(c=column), Y + 5 * np.asarray(column == column[0]))


@every_way
@pytest.mark.parametrize("has_gap", [False, True])
def test_floats_that_pandas_keeps_in_arrow_are_read_as_its_own(fitted, has_gap):
    x, y = X.mask(has_gap & (A[3] == X)), pd.Series(Y)
    in_arrow = [each.astype("double[pyarrow]") for each in (x, y)]
    np.testing.assert_allclose(fitted(*in_arrow)(in_arrow[0]), fitted(x, y)(x), atol=1e-12)


@needs_sklearn
def test_an_estimator_knows_the_names_in_a_record_batch():
    predict = by_estimator(batch := pa.RecordBatch.from_pandas(X), pa.array(Y))
    np.testing.assert_allclose(predict(batch), Y, atol=1e-4)
    with pytest.raises(ValueError, match="same order"):  # As every scikit-learn estimator does.
        predict(pa.RecordBatch.from_pandas(X[["b", "a"]]))


@pytest.mark.parametrize("fitted", [by_fit, by_train])
def test_a_record_batch_is_matched_by_name(fitted):
    net = fitted(pa.RecordBatch.from_pandas(X), Y)
    np.testing.assert_allclose(net(pa.RecordBatch.from_pandas(X[["b", "a"]])), Y, atol=1e-4)


def test_a_narx_reads_arrows_floats_and_batches():
    expected = narx(X, Y).simulate(X, Y[:1])
    model = narx(X.astype("double[pyarrow]"), pa.array(Y))
    np.testing.assert_allclose(
        model.simulate(pa.RecordBatch.from_pandas(X[["b", "a"]]), Y[:1]), expected
    )


@pytest.mark.parametrize(
    "container",
    [lambda y: pd.Series(y, dtype="double[pyarrow]"), lambda y: pd.array(y, "Float64"), pl.Series],
    ids=["arrow", "nullable", "polars"],
)
def test_a_narx_reads_nulls_as_gaps(container):
    y = container([*Y[:9], None, *Y[10:]])
    expected = by_narx(X, np.r_[Y[:9], np.nan, Y[10:]])(X)
    np.testing.assert_allclose(by_narx(X, y)(X), expected)


@pytest.mark.parametrize(
    "y",
    [*map(pd.Categorical, (LABELS, 3 * (Y > 0))), pd.cut(Y, 3), pd.Index(LABELS), pa.array(LABELS)],
)
def test_a_narx_refuses_labels_as_it_does_in_a_table(y):
    with pytest.raises(TypeError, match=r"y must hold numbers.*code it as numbers"):
        narx(X, y)


@pytest.mark.parametrize(
    "y",
    [
        pd.Categorical(LABELS),
        pd.Categorical(3 * (Y > 0)),
        pd.cut(Y, 3),
        pd.Series(LABELS, dtype="string").array,
        pd.Index(LABELS),
        pa.array(LABELS),
        pd.Series(LABELS).values,
    ],
    ids=["categorical", "integer categories", "cut", "strings", "index", "arrow", "values"],
)
@pytest.mark.parametrize(
    "fitted", [by_fit, by_softmax, pytest.param(by_classifier, marks=needs_sklearn)]
)
def test_labels_outside_a_series_are_read_as_they_are_in_one(fitted, y):
    net, expected = fitted(X, y), fitted(X, pd.Series(y))
    assert net.classes == expected.classes is not None
    np.testing.assert_array_equal(net(X), expected(X))


def test_a_narx_refuses_categories_among_its_inputs_by_name():
    for column in pd.Categorical([2**60, 2139] * 20), ["02139", "10001"] * 20:
        with pytest.raises(TypeError, match=r"its column 'c' is \w+\. Drop it"):
            narx(X.assign(c=column), Y)


@every_way
@pytest.mark.parametrize("rows", [2, ROWS])
def test_a_code_is_found_without_its_leading_zero(fitted, rows):
    net = with_effect(fitted, codes := pd.Categorical(["02139", "10001"] * 20))
    found = net(X.assign(c=codes.astype(int))[:rows])
    np.testing.assert_allclose(found, net(X.assign(c=codes))[:rows])


@every_way
def test_a_category_of_dates_is_found_in_another_unit(fitted):
    days = pd.Series(["2020-01-10", "2020-01-01", "2020-10-01", "2020-01-01 10:00"] * 10)
    nanoseconds, seconds = (
        pd.to_datetime(days, format="ISO8601").astype(f"M8[{unit}]").astype("category")
        for unit in ("ns", "s")
    )
    net = with_effect(fitted, nanoseconds)
    np.testing.assert_array_equal(net(X.assign(c=seconds)), net(X.assign(c=nanoseconds)))


@every_way
def test_large_ids_keep_their_last_digit_beside_a_null(fitted):
    ids = [2**60, 2**60 + 1] * 19 + [2**60, None]
    y = Y + 5 * (np.arange(ROWS) % 2)
    net, columns = fitted(X.assign(c=pd.Categorical(ids)), y), {"a": A, "b": B, "c": ids}
    in_pandas = (X.assign(c=each) for each in (pd.array(ids, "Int64"), pd.Categorical(ids)))
    for x in *in_pandas, pl.DataFrame(columns), pa.record_batch(columns):
        np.testing.assert_allclose(net(x)[:-1], y[:-1], atol=0.5)


@every_way
@pytest.mark.parametrize("rows", [1, ROWS])
def test_times_must_have_a_zone_if_and_only_if_they_had_one(fitted, rows):
    zoned = X.assign(c=pd.date_range("2020", periods=ROWS, freq="5h", tz="Asia/Tokyo"))
    on_clocks = zoned.assign(c=zoned["c"].dt.tz_localize(None))
    for first, then, message in (zoned, on_clocks, "with a"), (on_clocks, zoned, "without a"):
        with pytest.raises(ValueError, match=f"column 'c'.* {message} time zone"):
            fitted(first, Y)(then[:rows])
    net, elsewhere = fitted(zoned, Y), zoned.assign(c=zoned["c"].dt.tz_convert("UTC"))
    np.testing.assert_allclose(net(elsewhere[:rows]), net(zoned)[:rows])


def test_a_narx_lines_up_no_times_that_have_a_zone_with_times_that_have_none():
    times = pd.date_range("2020", periods=ROWS, freq="5h", tz="Asia/Tokyo")
    model = narx(X.assign(t=times), pd.Series(Y, times.tz_convert("UTC")))
    with pytest.raises(ValueError, match="x has times with a time zone, but y has times without"):
        narx(pl.from_pandas(X.assign(t=times)), pd.Series(Y, times.tz_convert(None)))
    with pytest.raises(ValueError, match="y_start has times with a time zone, but x has"):
        model.simulate(X.set_axis(times.tz_localize(None)), pd.Series(Y, times)[:1])


def test_a_saved_network_remembers_that_its_times_had_a_zone(tmp_path):
    times = pd.date_range("2020", periods=ROWS)
    by_fit(X.assign(c=times.tz_localize("UTC")), Y).save(tmp_path / "net")
    with pytest.raises(ValueError, match="with a time zone"):
        sh.load(tmp_path / "net")(X.assign(c=times))


@every_way
@pytest.mark.parametrize("rows", [2, ROWS])
def test_a_column_with_no_known_category_is_named(fitted, rows):
    net = with_effect(fitted, pd.Categorical(["steel", "brass"] * 20))
    with pytest.warns(UserWarning, match="column 'c' has none of the categories"):
        net(X.assign(c="Stahl")[:rows])


@pytest.mark.parametrize(
    "x",
    [
        X.set_axis(["collect", "column_names"], axis=1),
        pl.DataFrame({"a": pl.Series(np.round(1e6 * A).astype(int), dtype=pl.Int128), "b": B}),
        pa.table([A, B], names=["a", "a"]),
    ],
    ids=["names of methods", "128 bits", "a name twice"],
)
@or_a_narx
def test_unusual_names_and_dtypes_are_read(fitted, x):
    if fitted is by_estimator and isinstance(x, pa.Table):
        with pytest.raises(ValueError, match=r"(?i)unique column names|duplicate"):
            fitted(x, Y)  # As every scikit-learn estimator does.
    else:
        np.testing.assert_allclose(fitted(x, Y)(x), Y, atol=1e-4)


@or_a_narx
def test_a_target_may_have_128_bits_and_the_name_of_a_method(fitted):
    y = pl.Series("collect", np.round(1e6 * Y).astype(int), dtype=pl.Int128)
    np.testing.assert_allclose(fitted(X, y)(X)[1:], 1e6 * Y[1:], atol=10)


def test_a_wide_table_that_lacks_a_column_gets_a_short_message():
    x = pd.DataFrame(np.eye(3, 300)).add_prefix("nm ")
    with pytest.raises(ValueError, match=r"and 280 more\. .* lacks \['nm 299'\]"):
        Table.of(x.iloc[:, :-1]).matched(tuple(x.columns), "x")


@every_way
def test_too_many_categories_are_named_as_that(fitted):
    rows = np.arange(120_000)
    x = pd.DataFrame({"a": rows, "part": [f"no. {row // 2}" for row in rows]})
    with pytest.warns(UserWarning, match="'part' is left out: it has over 50,000 distinct"):
        fitted(x, rows + np.resize(A, len(rows)))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y + 1j, "imaginary parts a column each"),
        (pd.Series(Y + 1j), "imaginary parts a column each"),
        (
            pd.DataFrame({"size": Y, "side": LABELS}),
            "'side' (holds labels.*one network to that|is String. Drop it)",
        ),
    ],
)
@or_a_narx
def test_targets_that_one_network_cannot_fit_are_told_how_to_split(fitted, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted(X, y)


@needs_sklearn
def test_the_classifier_scores_labels_that_are_intervals():
    from shallows.sklearn import MLPClassifier

    assert MLPClassifier((), random_state=0).fit(X, y := pd.cut(Y, 2)).score(X, y) > 0.9


@needs_sklearn
def test_the_classifier_too_says_how_to_split_labels_from_numbers():
    with pytest.raises(ValueError, match=r"'side' holds labels.*one network to that"):
        by_classifier(X, pd.DataFrame({"size": Y, "side": LABELS}))


@needs_sklearn
@pytest.mark.once
def test_the_classifier_reads_wide_integers_and_refuses_what_are_not_classes():
    classifier = pytest.importorskip("shallows.sklearn").MLPClassifier((), random_state=0)
    labels = pl.Series((np.median(A) < A).astype(int), dtype=pl.Int128)
    assert classifier.fit(X, labels).score(X, labels.to_list()) > 0.9
    with pytest.raises(ValueError, match="imaginary parts a column each"):
        classifier.fit(X, Y + 1j)
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="60,000"):
        classifier.fit(np.zeros((60_000, 1)), np.arange(60_000))
