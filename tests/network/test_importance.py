import pickle

import numpy as np
import pandas as pd
import pytest

import shallows as sh


def linear(*weights):
    net = sh.Network([len(weights), 1])
    net.parameters = [*weights, 0]
    return net


def test_a_linear_network_s_shares_are_those_of_the_variance(rng, backend):
    x = rng.uniform(size=(20_000, 4)) * [1, 10, 100, 0]
    net = linear(20, 1, 0, 5)
    np.testing.assert_allclose(net.importance(x), [0.8, 0.2, 0, 0], atol=0.015)
    np.testing.assert_array_equal(net.importance(backend.asarray(x)), net.importance(x))


def test_each_output_can_have_shares_of_its_own():
    net, x = sh.Network([2, 3]), [[0, 0], [1, 1]]
    net.layers[0].weights = [[1, 20, 0], [3, 0, 0]]
    np.testing.assert_allclose(net.importance(x, by_output=True), [[0.1, 0.9], [1, 0], [0.5, 0.5]])
    np.testing.assert_allclose(net.importance(x), np.array([401, 9]) / 410)
    assert linear(1, 3).importance(x, by_output=True).shape == (1, 2)


def test_a_function_without_slopes_and_an_interaction_count():
    xor = sh.Network([3, 2, 1], ["hardlim", "hardlim"])
    xor.parameters = [1, 1, 1, 1, 0, 0, -0.5, -1.5, 1, -2, -0.5]
    x = np.indices((2, 2, 2)).reshape(3, -1).T
    np.testing.assert_allclose(xor.importance(x), [0.5, 0.5, 0], atol=0.02)


def test_each_of_the_user_s_columns_has_one_share_through_a_log_target(rng):
    table = pd.DataFrame(
        {
            "pump": rng.choice(list("abcd"), 400),
            "flow": rng.normal(size=400),
            "idle": rng.normal(size=400),
        }
    )
    y = np.exp(table["pump"].map({"a": 1, "b": -1, "c": 1, "d": -1}) + 2 * table["flow"])
    table.loc[::10, "idle"] = np.nan
    net = sh.fit(table, y, hidden=4, members=2, target_transform="log", seed=0)
    np.testing.assert_allclose(net.importance(table), [0.2, 0.8, 0], atol=0.03)


def test_rows_that_cannot_be_predicted_are_passed_over():
    np.testing.assert_allclose(linear(1, 3).importance([[0, 0], [np.nan, 5], [1, 1]]), [0.1, 0.9])
    with pytest.raises(ValueError, match="at least two"):
        linear(1, 3).importance([1, 2])


def test_a_constant_prediction_has_equal_shares():
    np.testing.assert_array_equal(linear(0, 0).importance([[0, 0], [1, 1]]), [0.5, 0.5])


@pytest.mark.once
def test_dask_rows_give_the_same(rng):
    da, x = pytest.importorskip("dask.array"), rng.normal(size=(9000, 2))
    net = linear(1, 3)
    np.testing.assert_array_equal(net.importance(da.from_array(x, chunks=2000)), net.importance(x))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["MLPRegressor", "MLPClassifier"])
def test_the_estimators_have_it_on_their_training_rows(kind, rng):
    estimator = getattr(pytest.importorskip("shallows.sklearn", exc_type=ImportError), kind)(
        3, members=1, random_state=0
    )
    assert not hasattr(estimator, "feature_importances_")
    x = rng.normal(size=(200, 3))
    estimator.fit(x, 1 * (x[:, 1] > 0))
    shares = pickle.loads(pickle.dumps(estimator)).feature_importances_
    np.testing.assert_allclose(shares, estimator.network_.importance(x))
    assert shares[1] > 0.95
