"""Prediction through a coding of categories, dates, gaps and long tails, built by hand."""

import datetime
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shallows as sh
from shallows.coding import Coding, Feature, TargetCoding
from shallows.tables.columns import Column

CODING = Coding(
    offset=[2, 19000, 0.5, 0.25, 1, 0],
    gain=[0.5, 0.01, 2, 1, 0.5, 1],
    low=[-1, *[-np.inf] * 5],
    high=[1, *[np.inf] * 5],
    softness=0.5,
    columns=(
        Column("flow"),
        Column("pump", "category", ("Big", "male", "small")),
        Column("day", "date"),
        Column("serial", "unused"),
    ),
    features=(
        Feature(0),
        Feature(2),
        Feature(0, "gap"),
        Feature(1, "is", (1,)),
        Feature(1, "lookup", (5, 3, -1)),
        Feature(2, "wave", (8, 0.25)),
    ),
    fills=True,
)
DAY = datetime.datetime(1970, 1, 1) + datetime.timedelta(19000)
ROWS = {
    "flow": [3.0, None, 104.0],
    "pump": ["male", "small", None],
    "day": [DAY, DAY + datetime.timedelta(4), None],
    "serial": ["a", "b", "c"],
}
INPUTS = [
    [0.5, 0, -1, 0.75, 1, 1],
    [0, 0.04, 1, -0.25, -1, -1],
    [1 + 0.5 * np.log(101), 0, -1, 0, 0, 0],
]


@pytest.fixture
def net():
    net = sh.Ensemble([6, 4, 2], members=2, seed=0)
    net.input_scaling = CODING
    net.output_scaling = TargetCoding([1, 2], [2, 3], names=("head", "power"), log=True)
    return net


@pytest.fixture(params=["by cells", "by columns"])
def reading(request, monkeypatch):
    """Each way of reading a table: that for a few rows, and that for many."""
    if request.param == "by columns":
        monkeypatch.setattr("shallows.coding.inputs.few_rows", lambda *_: None)


def categorical(rows):
    return pa.Table.from_pandas(pd.DataFrame(rows).astype({"pump": "category"}))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        categorical,
        lambda rows: pl.from_arrow(categorical(rows)),
        lambda rows: pd.DataFrame(rows, dtype=object),
        lambda rows: pd.DataFrame(rows).convert_dtypes(),
        lambda rows: pa.table(rows).to_pandas(types_mapper=pd.ArrowDtype),
        lambda rows: pa.table({"extra": [1, 2, 3]} | dict(reversed(rows.items()))),
        lambda rows: pd.DataFrame({"extra": [1, 2, 3]} | dict(reversed(rows.items()))),
        lambda rows: pl.DataFrame({"extra": [1, 2, 3]} | dict(reversed(rows.items()))),
        lambda rows: pd.DataFrame(rows).assign(collect=0, column_names=1),
        lambda rows: list(zip(*rows.values(), strict=True)),
    ],
)
def test_every_kind_of_table_gives_the_first_layer_the_same_inputs(table, net, reading):
    np.testing.assert_allclose(net.input_scaling.apply(table(ROWS)), INPUTS, atol=1e-9)
    outputs = []
    for member in net.members:
        first, last = member.layers
        outputs.append(np.tanh(INPUTS @ first.weights + first.bias) @ last.weights + last.bias)
    np.testing.assert_allclose(net(table(ROWS)), np.exp(np.mean(outputs, 0) / [2, 3] + [1, 2]))


def test_sizes_count_the_users_columns(net):
    assert (net.sizes, net.layers[0].weights.shape) == ((4, 4, 2), (2, 6, 4))
    assert (net.columns, net.targets, net.classes) == (tuple(ROWS), ("head", "power"), None)


def test_one_row_may_be_a_series_or_a_list(net, reading):
    frame = pd.DataFrame(ROWS)
    for row in frame.iloc[0], frame.iloc[0][::-1], [3, "male", DAY.isoformat(), None]:
        np.testing.assert_allclose(net(row), net(frame)[:1])


@pytest.mark.float64
def test_a_row_alone_has_its_categories_looked_up(net):
    second = Feature(1, "lookup", (2, -4, 1))
    net.input_scaling = replace(CODING, features=(second, *CODING.features[1:]))
    frame = pd.DataFrame(ROWS)
    for call in net, net.jacobian:
        np.testing.assert_allclose(
            np.concat([call(frame[i : i + 1]) for i in range(3)]), call(frame)
        )


def test_a_long_table_is_read_in_blocks(net, monkeypatch):
    frame = pd.DataFrame(ROWS)
    monkeypatch.setattr("shallows.tables.table._LARGEST_COPY", 0)
    monkeypatch.setattr("shallows.tables.columns.ROWS_AT_ONCE", 7)
    monkeypatch.setattr(net.backend, "block_bytes", 5000)
    np.testing.assert_allclose(net(pd.concat([frame] * 9)), np.tile(net(frame), (9, 1)))


@pytest.mark.parametrize(
    ("given", "meant"),
    [("male ", "male"), ("Male", "male"), ("\xa0BIG", "Big"), ("unseen", None), (" ", None)],
)
def test_spaces_and_case_are_forgiven_and_an_unseen_category_is_a_gap(given, meant, net, reading):
    np.testing.assert_array_equal(net([3, given, DAY, "a"]), net([3, meant, DAY, "a"]))


def test_categories_that_differ_only_in_case_stay_apart():
    coding = Coding([0], [1], columns=(Column(None, "category", ("AA", "Aa", "aa", "4")),),
                    features=(Feature(0, "lookup", (1, 2, 3, 4)),))  # fmt: skip
    found = coding.apply(["aa", "Aa", "AA", 4.0, "aA"])
    np.testing.assert_array_equal(found[:, 0], [3, 2, 1, 4, np.nan])


def test_a_time_zone_is_converted_to_utc(net, reading):
    frame = pd.DataFrame(ROWS)
    local = frame.assign(day=frame["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    for table in local, local.astype(object), pl.from_pandas(local):
        np.testing.assert_allclose(net(table), net(frame))


@pytest.mark.parametrize(
    ("change", "match"),
    [
        ({"flow": [1, "?", 2]}, r"column 'flow' has '\?' at row 1.*real numbers"),
        ({"flow": [1, 2, np.inf]}, "infinity at row 2, column 'flow'"),
        ({"flow": [DAY] * 3}, "column 'flow'.*real numbers"),
        ({"flow": [[1], [2], [3]]}, r"column 'flow' has \[1\] at row 0"),
        ({"pump": [0, 1, 2]}, "column 'pump'.*by name, such as 'Big'"),
        ({"day": ["01/02/2024"] * 3}, "column 'day'.*Parse them"),
        ({"day": [1, 2, 3]}, "column 'day'.*takes dates"),
    ],
)
def test_a_cell_that_does_not_belong_is_named(change, match, net):
    with pytest.raises(ValueError, match=match):
        net(pd.DataFrame(ROWS | change))


def test_a_name_that_comes_twice_is_refused(net):
    frame = pd.DataFrame(ROWS)
    with pytest.raises(ValueError, match="has some of them twice"):
        net(pd.concat([frame, frame["flow"]], axis=1))


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_short_table_of_float32_gives_float32(table):
    net = sh.Network([2, 1], dtype="float32")
    single, double = np.float32([0.5]), np.float64([0.5])
    assert net(table({"a": single, "b": single})).dtype == np.float32
    assert net(table({"a": single, "b": double})).dtype == np.float64


def test_a_missing_column_is_named(net):
    with pytest.raises(ValueError, match=r"lacks \['day'\]"):
        net(pl.DataFrame(ROWS).drop("day"))


@pytest.mark.float64
def test_the_jacobian_is_by_the_users_columns(net):
    frame = pd.DataFrame(ROWS)
    steps = {"flow": 1e-4, "day": pd.Timedelta(days=1e-4)}
    expected = np.zeros((3, 2, 4))
    for name, step in steps.items():
        up, down = (net(frame.assign(**{name: frame[name] + sign * step})) for sign in (1, -1))
        expected[:, :, list(ROWS).index(name)] = (up - down) / 2e-4
    np.testing.assert_allclose(net.jacobian(frame), expected, rtol=1e-4, atol=1e-9)


def test_without_filling_a_gap_spoils_its_row(net):
    net.input_scaling = replace(CODING, fills=False)
    assert np.isnan(net(pd.DataFrame(ROWS))).all(axis=1).tolist() == [False, True, True]


def test_squashing_is_monotone_and_can_be_undone():
    coding = Coding([1], [2], low=-1, high=3, softness=0.1)
    x = np.array([-1e12, -999, 0.4, 0.5, 2, 2.5, 2.6, 1e6])[:, None]
    assert (np.diff(coding.apply(x), axis=0) > 0).all()
    np.testing.assert_allclose(coding.undo(coding.apply(x)), x)
    np.testing.assert_allclose(coding.rescaled(3).apply(x), 3 * coding.apply(x))


def test_the_coding_is_saved_and_pickled(net, tmp_path):
    net.save(tmp_path / "net")
    for twin in sh.load(tmp_path / "net"), pickle.loads(pickle.dumps(net)):
        assert (twin.input_scaling, twin.output_scaling) == (CODING, net.output_scaling)
        np.testing.assert_array_equal(twin(pa.table(ROWS)), net(pa.table(ROWS)))


@pytest.mark.parametrize(
    ("outputs", "classes", "parameters"),
    [(2, ("no", "yes"), [-1, 1, 0, 0]), (1, (False, True), [1, 0]), (2, (3, 7), [-1, 1, 0, 0])],
)
def test_classify_gives_labels_which_are_saved(outputs, classes, parameters, backend, tmp_path):
    net = sh.Network([1, outputs], ["softmax" if outputs > 1 else "logsig"])
    net.parameters = parameters
    net.output_scaling = replace(net.output_scaling, classes=classes)
    net.save(tmp_path / "net")
    labels = sh.load(tmp_path / "net").classify(backend.asarray([-1.0, 1.0]))
    np.testing.assert_array_equal(labels, np.array(classes), strict=True)
    with pytest.raises(ValueError, match="Row 1 of x has a gap"):
        net.classify([1, np.nan])


def test_a_network_of_values_does_not_classify():
    with pytest.raises(ValueError, match="values, not classes"):
        sh.Network([1, 2]).classify([1])


def test_parameters_are_one_vector_in_the_files_order():
    net = sh.Network([2, 2, 1])
    net.parameters = np.arange(9)
    assert net.layers[0].weights.tolist() == [[0, 1], [2, 3]]
    assert (net.layers[0].bias.tolist(), net.layers[1].bias.tolist()) == ([4, 5], [8])
    assert net.parameters.tolist() == list(range(9))
    for bad, match in (np.ones(8), "9 numbers"), (np.full(9, np.nan), "finite"):
        with pytest.raises(ValueError, match=match):
            net.parameters = bad
    with pytest.raises(ValueError, match="read-only"):
        net.parameters[0] = 1
