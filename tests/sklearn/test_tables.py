"""The estimators on tables, gaps and long tails."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

pytest.importorskip("sklearn")

from sklearn.model_selection import cross_val_score

from shallows.sklearn import MLPClassifier, MLPRegressor

SMALL = {"hidden_layer_sizes": 5, "members": 1, "max_iter": 30, "random_state": 0}


@pytest.fixture
def table(rng):
    x = pd.DataFrame({"u": rng.uniform(size=150), "kind": rng.choice(["a", "b", "c"], 150)})
    y = np.sin(3 * x["u"]) + 2 * (x["kind"] == "b")
    x.loc[:2, "u"] = np.nan
    return x, y.rename("head")


@pytest.mark.slow
@pytest.mark.parametrize(
    "convert",
    [lambda x: x, pl.from_pandas, lambda x: x.to_numpy(), lambda x: x.to_numpy().tolist()],
)
def test_a_raw_table_is_cross_validated(convert, table):
    x, y = table
    assert cross_val_score(MLPRegressor(**SMALL), convert(x), y, cv=2).min() > 0.97


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"warm_start": True}])
def test_the_network_knows_the_columns_and_the_labels(options, table):
    x, y = table
    labels = np.where(y > 1.5, "high", "low")
    model = MLPClassifier(**SMALL, **options).fit(x, labels).fit(x, labels)
    net = model.network_
    assert (net.columns, net.classes, net.sizes[-1]) == (("u", "kind"), ("high", "low"), 1)
    np.testing.assert_array_equal(net.classify(x), model.predict(x))
    assert model.score(x, labels) > 0.95


def test_a_mask_hides_its_cells(rng):
    x, y = rng.uniform(size=(40, 2)), rng.normal(size=40)
    masked = np.ma.masked_greater(x, 0.9)
    models = (MLPRegressor(**SMALL).fit(each, y) for each in (masked, masked.filled(np.nan)))
    np.testing.assert_allclose(*(model.predict(masked) for model in models))


def test_targets_are_matched_by_name_and_rows_by_index(table):
    x, y = table
    y = pd.DataFrame({"head": y, "power": -y})
    one, other = (MLPRegressor(**SMALL).partial_fit(x, y) for _ in range(2))
    assert one.network_.targets == ("head", "power")
    one, other = one.partial_fit(x, y), other.partial_fit(x, y[["power", "head"]])
    np.testing.assert_allclose(one.predict(x), other.predict(x))
    with pytest.raises(ValueError, match="another order"):
        one.fit(x[::-1], y)


def test_a_wild_cell_in_a_later_batch_does_no_harm(rng):
    x = rng.uniform(size=(200, 2))
    y = np.sin(4 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.05, 200)
    dirty = x.copy()
    dirty[120, 0] = -999
    errors = []
    for rows in x, dirty:
        model = MLPRegressor(20, learning_rate_init=0.01, random_state=0)
        for start in [0, 50, 100, 150] * 25:
            model.partial_fit(rows[start : start + 50], y[start : start + 50])
        errors.append(np.std(model.predict(x) - y))
    assert errors[1] < 1.25 * errors[0]


def test_a_stream_that_drifts_is_not_taken_for_wild():
    model, x = MLPRegressor(3, random_state=0), np.arange(3000.0)[:, None]
    for start in range(0, len(x), 100):
        model.partial_fit(x[start : start + 100], x[start : start + 100, 0])
    assert model.network_.input_scaling.is_plain


@pytest.mark.float64
def test_coefs_apply_to_raw_inputs_or_are_withheld(table, rng):
    x = 10 ** rng.uniform(0, 3, (200, 1))
    model = MLPRegressor(activation="tanh", **SMALL).fit(x, np.log(x[:, 0]))
    (w1, w2), (b1, b2) = model.coefs_, model.intercepts_
    np.testing.assert_allclose((np.tanh(x @ w1 + b1) @ w2 + b2)[:, 0], model.predict(x))
    for data in table, (x**3, np.log(x[:, 0])):
        with pytest.raises(AttributeError, match=r"network_\.layers"):
            model.fit(*data).coefs_  # noqa: B018
