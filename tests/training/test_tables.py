"""Training on tables of text, categories, dates and gaps, and on targets with names and labels."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shallows as sh

QUICK = {"hidden": 4, "members": 1, "epochs": 3, "seed": 0}
GOOD = {"hidden": 8, "members": 1, "epochs": 40, "seed": 0}


def pumps(rows, seed=0):
    """Return a table, and a target with noise of 0.05 that depends on every column."""
    rng = np.random.default_rng(seed)
    kind, size = rng.integers(3, size=rows), rng.choice([4, 6, 8], rows)
    days, flow, is_worn = (
        rng.integers(700, size=rows),
        rng.uniform(size=rows),
        rng.random(rows) < 0.4,
    )
    is_lost = flow > 0.97
    y = np.sin(3 * flow) + np.array([0, 1, -1])[kind] + (size == 6) + 0.5 * is_worn
    y += np.sin(2 * np.pi * days / 365.25) + days / 700 + rng.normal(0, 0.05, rows)
    table = {
        "flow": np.where(is_lost, np.nan, flow),
        "kind": np.array(["axial", "radial", "mixed"])[kind],
        "size": pd.Categorical(size),
        "worn": is_worn,
        "day": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D"),
    }
    return pd.DataFrame(table), pd.Series(y, name="head")


def error(net, x, y):
    return np.sqrt(np.mean((net(x) - np.asarray(y)) ** 2))


@pytest.fixture
def table():
    return pumps(60)


def test_every_kind_of_column_is_learnt_from():
    net = sh.fit(*pumps(400), **GOOD)
    x, y = pumps(500, seed=1)
    assert (net.columns, net.targets, net.sizes[0]) == (tuple(x), ("head",), 5)
    mean, std = net.predict(x, return_std=True)
    assert error(net, x, y) < 0.08
    assert 0.9 < np.mean(abs(mean - y) < 1.96 * std) < 0.99


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda x: x.astype({"flow": object, "kind": "category", "worn": object, "day": object}),
        lambda x: x.assign(kind=x["kind"].str.upper().where(x.index >= 0) + " "),
    ],
    ids=["polars", "pyarrow", "nullable", "objects", "capitals and spaces"],
)
def test_the_library_and_the_dtypes_make_no_difference(convert, table):
    x, y = table
    x["size"] = x["size"].cat.rename_categories(lambda size: f"{size} in")
    x = x.astype({"worn": "boolean"})
    for row, name in enumerate(x):
        x.loc[row, name] = None
    expected = sh.fit(x, y, **QUICK)(x)
    np.testing.assert_allclose(sh.fit(convert(x), y, **QUICK)(convert(x)), expected, rtol=1e-7)


@pytest.mark.parametrize("trainer", ["lm", "adam"])
def test_a_long_table_trains_as_a_short_one(trainer, table, monkeypatch):
    expected = sh.fit(*table, trainer=trainer, **QUICK).parameters
    monkeypatch.setattr("shallows.tables.table._LARGEST_COPY", 0)
    np.testing.assert_allclose(sh.fit(*table, trainer=trainer, **QUICK).parameters, expected)


@pytest.mark.once
def test_a_long_table_is_not_copied(rng):
    def peak(rows):
        x = pd.DataFrame(rng.normal(size=(rows, 8))).where(lambda x: x < 2)
        x["kind"] = pd.Categorical.from_codes(rng.integers(3, size=rows), list("abc"))
        y = rng.normal(size=rows)
        tracemalloc.start()
        sh.train(sh.Network([9, 2, 1], seed=0), x, y, trainer="gd", epochs=1, validation=None)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(40_000)  # Compiles the kernels.
    assert peak(200_000) - peak(40_000) < 8 * 160_000  # A copy would take 72 bytes a row.


def test_train_widens_the_first_layer_of_a_new_network_alone(table):
    net = sh.Network([5, 4, 1], seed=0)
    sh.train(net, *table, epochs=2)
    assert net.sizes == (5, 4, 1)
    assert len(net.layers[0].weights) > 5
    assigned = sh.Network([5, 4, 1], seed=0)
    assigned.layers[0].weights = np.ones((5, 4))
    with pytest.raises(ValueError, match=r"column 'kind'.*takes real numbers"):
        sh.train(assigned, *table)


def test_further_training_adds_a_category_that_is_new(table):
    x, y = table
    net = sh.fit(x, y, **QUICK)
    sh.train(net, x.replace("axial", "screw"), y, epochs=1)
    assert net.input_scaling.columns[1].categories == ("axial", "mixed", "radial", "screw")


@pytest.mark.parametrize(
    ("spell", "match"),
    [
        (lambda text: text.mask(text.index == 9, "?"), r"'\?' at row 9.*na_values=\['\?'\]"),
        (lambda text: text.mask(text.index > 5, "n/a"), "'n/a' at row 6.*na_values"),
        (lambda text: text.astype(float).astype(object).mask(text.index == 9, "-"), "'-' at row 9"),
        (lambda text: text.str.replace(".", ","), "',?0,0' at row 0.*decimal="),
        (lambda text: "$" + text, r"'\$0.0' at row 0.*symbols"),
        (lambda text: text.mask(text.index == 0, "Flow"), "'Flow' at row 0.*skiprows"),
    ],
)
@pytest.mark.parametrize("levels", [3, 60])
def test_numbers_that_were_read_as_text_are_refused(spell, match, levels, table):
    x, y = table
    spoilt = spell(pd.Series(np.arange(60) % levels / 2).astype(str))
    with pytest.raises(ValueError, match=f"x's column 'flow' looks like numbers.*{match}"):
        sh.fit(x.assign(flow=spoilt), y)
    with pytest.raises(ValueError, match=f"y's column 'head' looks like numbers.*{match}"):
        sh.fit(x, spoilt.rename("head"))


@pytest.mark.parametrize("levels", [("2", "4", "more"), ("25-29", "30-35", "<25", ">35")])
def test_a_few_numbers_beside_a_word_or_a_band_are_categories(table, levels):
    x, y = table
    net = sh.fit(x.assign(size=np.resize(levels, 60)), y, **QUICK)
    assert net.input_scaling.columns[2].categories == levels


@pytest.mark.parametrize(
    ("cells", "match"),
    [
        ([f"pump {index}" for index in range(60)], "nearly all distinct"),
        ([f"{index}" if index % 4 else f"A/{index}" for index in range(60)], "nearly all distinct"),
        ([f"2024-01-{1 + index % 5:02}" for index in range(60)], "dates as text"),
        ([f"{1 + index % 28}.3.2024" for index in range(60)], "dates as text"),
        ([f"Mar {1 + index % 28}, 2024" for index in range(60)], "dates as text"),
    ],
)
def test_names_and_unparsed_dates_are_left_out(cells, match, table):
    x, y = table
    with pytest.warns(UserWarning, match=f"'tag' is left out.*{match}") as caught:
        net = sh.fit(x.assign(tag=cells), y, **QUICK)
    assert caught[0].filename == __file__
    np.testing.assert_allclose(net(x.assign(tag="other")), sh.fit(x, y, **QUICK)(x))


def test_spellings_that_differ_in_case_are_pointed_out(table):
    x, y = table
    with pytest.warns(UserWarning, match="'kind' has both 'mm' and 'Mm'"):
        sh.fit(x.assign(kind=["mm", "Mm"] * 30), y, **QUICK)


def test_an_empty_column_changes_nothing(table):
    x, y = table
    wider = x.assign(**{"Unnamed: 5": np.nan})
    np.testing.assert_allclose(sh.fit(wider, y, **QUICK)(wider), sh.fit(x, y, **QUICK)(x))


def test_a_file_read_with_the_wrong_separator_is_explained():
    table = pd.read_csv(io.StringIO("a;y\n1;2\n3;4\n"))
    with pytest.raises(ValueError, match=r"no columns.*separator"):
        sh.fit(table.iloc[:, :-1], table.iloc[:, -1])


@pytest.mark.parametrize("size", [0, 1])
def test_many_categories_take_few_inputs_and_their_own_targets_do_not_leak(size, rng):
    effects = size * rng.normal(size=1000)

    def draw(rows):
        codes, u = rng.integers(1000, size=rows), rng.uniform(size=rows)
        x = pd.DataFrame({"site": np.char.add("s", codes.astype(str)), "u": u})
        return x, effects[codes] + u + rng.normal(0, 0.3, rows)

    net = sh.fit(*draw(5000), **GOOD | {"hidden": 3, "epochs": 15})
    assert len(net.layers[0].weights) < 20
    x, y = draw(2000)
    mean, std = net.predict(x, return_std=True)
    assert error(net, x, y) < (0.31, 0.42)[size]
    assert np.mean(abs(mean - y) < 1.96 * std) > 0.92


@pytest.mark.parametrize("names", [[450, 550, 650], [0, 1, 2], ["a", "b", "c"]])
def test_columns_are_matched_by_name(names, rng):
    x = pd.DataFrame(rng.normal(size=(20, 3)), columns=names)
    net = sh.fit(x, x @ [1, 2, 3], **QUICK)
    assert net.columns == (None if 0 in names else tuple(names))
    for reordered in x.iloc[:, ::-1], pa.Table.from_pandas(x.iloc[:, ::-1].rename(columns=str)):
        np.testing.assert_allclose(net(reordered), net(x.to_numpy()))


def test_targets_are_matched_by_name(table):
    x, y = table
    y = pd.DataFrame({"head": y, "power": 100 - y})
    swapped, options = y[["power", "head"]], {"validation": (x, y)}
    net, other = (sh.fit(x, y, validation=(x, each), **QUICK) for each in (y, swapped))
    assert net.record.validation_loss == other.record.validation_loss
    sh.train(net, x, y, epochs=2, **options)
    sh.train(other, x, swapped, epochs=2, **options)
    np.testing.assert_array_equal(net(x), other(x))
    with pytest.raises(ValueError, match=r"lacks \['power'\]"):
        sh.train(net, x, y.rename(columns={"power": "speed"}))


def test_x_and_y_in_different_orders_are_refused(table):
    x, y = table
    with pytest.raises(ValueError, match=r"another order.*y\.loc\[x\.index\]"):
        sh.fit(x.sample(frac=1, random_state=0), y)
    with pytest.raises(ValueError, match=r"groups\.loc\[x\.index\]"):
        sh.fit(x, y, groups=(y > y.median()).sort_values())
    assert sh.fit(x.set_axis(x.index + 100), y, **QUICK).targets == ("head",)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (lambda high: np.where(high, "high", "low"), ("high", "low")),
        (lambda high: pl.Series(np.where(high, "high", "low")), ("high", "low")),
        (lambda high: pa.array(high), (False, True)),
        (lambda high: high.tolist(), (False, True)),
        (lambda high: pd.Series(10 + 5 * high, dtype="category"), (10, 15)),
    ],
)
def test_text_booleans_and_categories_are_classes(labels, classes):
    x = np.linspace(-1, 1, 40)
    y = labels(x > 0)
    net = sh.fit(x, y, **GOOD)
    assert net.classes == classes
    assert [type(label) for label in net.classes] == [type(label) for label in classes]
    np.testing.assert_allclose(net(x).sum(axis=1), 1)
    np.testing.assert_array_equal(net.classify([-0.5, 0.5]), np.asarray(y)[[0, -1]])


def test_numbers_are_classes_when_asked(backend):
    x, y = np.arange(30.0), np.repeat([7, -1, 3], 10)
    assert sh.fit(x, y, **QUICK).classes is None
    net = sh.fit(backend.asarray(x), backend.asarray(y), task="classification", **GOOD)
    assert (net.classes, net.classify([5, 15, 25]).tolist()) == ((-1, 3, 7), [7, -1, 3])
    with pytest.raises(ValueError, match=r"label 4.*classes are \[-1, 3, 7\]"):
        sh.train(net, x, y + 1 * (y == 3))
    with pytest.raises(ValueError, match=r"30 distinct labels.*task='regression'"):
        sh.fit(x, x / 7, task="classification")


def test_boolean_columns_are_labels_that_can_occur_together():
    x = np.linspace(-1, 1, 40)
    net = sh.fit(x, np.column_stack([x > -0.5, x > 0.5]), **GOOD)
    np.testing.assert_array_equal(net([-0.9, 0, 0.9]).round(), [[0, 0], [1, 0], [1, 1]])


def test_train_takes_labels_if_the_outputs_suit_them():
    x, y = np.arange(30), np.repeat(["b", "c", "a"], 10)
    net = sh.Network([1, 4, 3], ["tansig", "softmax"], seed=0)
    sh.train(net, x, y, epochs=30)
    assert net.classify([5, 15, 25]).tolist() == ["b", "c", "a"]
    with pytest.raises(ValueError, match="3 classes.*has 2 outputs"):  # noqa: RUF043
        sh.train(sh.Network([1, 2], ["softmax"]), x, y)


def test_a_logarithmic_target_is_answered_in_the_users_units(rng, backend):
    x = rng.uniform(0, 1, 1300)
    y = np.exp(12 * x + rng.normal(0, 0.05, len(x)))
    net = sh.fit(x[:300], backend.asarray(y[:300]), target_transform="log", **GOOD)
    mean, std = net.predict(x[300:], return_std=True)
    np.testing.assert_allclose(mean, np.exp(12 * x[300:]), rtol=0.04)
    np.testing.assert_allclose(np.median(std / mean), 0.05, rtol=0.15)
    np.testing.assert_allclose(net.jacobian(0.5)[0, 0], 12 * np.exp(6), rtol=0.05)
    for bad in 0, -1:
        with pytest.raises(ValueError, match=r"row 2.*above 0"):
            sh.fit([1, 2, 3], [1, 2, bad], target_transform="log")
