"""The estimators with their own defaults, among scikit-learn's tools and on awkward data."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("sklearn")

from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import shallows as sh
from shallows.sklearn import MLPClassifier, MLPRegressor
from shallows.training.solving import solve

pytestmark = pytest.mark.once

QUICK = {"hidden_layer_sizes": 4, "members": 1, "max_iter": 15, "random_state": 0}


@pytest.mark.parametrize("kind", [MLPRegressor, MLPClassifier])
def test_scikit_learns_own_checks_pass(kind):
    results = check_estimator(kind(**QUICK), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_defaults_fit_raw_data_down_to_its_noise_with_error_bars_to_match(curve):
    x, y = curve
    model = MLPRegressor(random_state=0).fit(x[:80], y[:80])
    mean, std = model.predict(x[80:], return_std=True)
    assert np.std(mean - y[80:]) < 25  # The noise is 15.
    assert 10 < np.median(std) < 30
    np.testing.assert_allclose(model.network_(x[80:]), mean)


def test_text_labels_come_back_with_probabilities_in_sorted_order(clusters):
    model = MLPClassifier(random_state=0).fit(*clusters)
    centres = [[500, 0], [0, 500], [0, 0]]
    assert model.classes_.tolist() == model.predict(centres).tolist() == ["ash", "elm", "oak"]
    np.testing.assert_allclose(model.predict_proba(centres), np.eye(3), atol=0.1)


def test_members_says_whether_the_network_is_an_ensemble(curve):
    assert type(MLPRegressor(**QUICK).fit(*curve).network_) is sh.Network
    assert len(MLPRegressor(**QUICK | {"members": 3}).fit(*curve).network_.members) == 3


def test_outputs_in_very_different_units_are_all_fitted(curve):
    x, y = curve
    both = np.column_stack([y, 1e-12 * x[:, 0]])
    assert MLPRegressor(**QUICK | {"max_iter": 40}).fit(x, both).score(x, both) > 0.95


def test_labels_that_occur_together_each_get_a_probability(rng):
    x = rng.normal(size=(100, 2))
    model = MLPClassifier(**QUICK).fit(x, sparse.csr_array((x > 0).astype(int)))
    corners = np.array([[1, 1], [1, -1], [-1, -1]])
    np.testing.assert_array_equal(model.predict(corners), corners > 0)
    np.testing.assert_allclose(model.predict_proba(corners), corners > 0, atol=0.1)


def test_several_columns_of_many_classes_are_refused(clusters):
    x, y = clusters
    with pytest.raises(ValueError, match="MultiOutputClassifier"):
        MLPClassifier().fit(x, np.column_stack([y, y]))


def test_labels_that_occur_together_must_be_coded_as_0_and_1(rng):
    x = rng.normal(size=(20, 2))
    with pytest.raises(ValueError, match="only 0 and 1"):
        MLPClassifier().fit(x, np.where(x > 0, 2, 1))


def test_a_data_frames_columns_are_remembered_by_the_network_too(curve):
    frame = pytest.importorskip("pandas").DataFrame(curve[0], columns=["load", "gap"])
    model = MLPRegressor(**QUICK).fit(frame, curve[1]).partial_fit(frame, curve[1])
    assert model.feature_names_in_.tolist() == ["load", "gap"]
    assert model.network_.columns == ("load", "gap")
    np.testing.assert_array_equal(model.network_(frame[["gap", "load"]]), model.predict(frame))
    with pytest.raises(ValueError, match="order"):
        model.predict(frame[["gap", "load"]])


@pytest.mark.parametrize(
    ("options", "weight"),
    [
        ({}, np.tile([1, 1, 1, 3], 10)),
        ({"class_weight": {"no": 1, "yes": 3}}, None),
        ({"class_weight": "balanced"}, None),
        ({"class_weight": {"no": 2}}, np.tile([1, 1, 1, 6], 10)),
    ],
)
def test_weights_set_the_odds(options, weight):
    x, y = np.ones((40, 1)), ["no", "no", "no", "yes"] * 10
    model = MLPClassifier(solver="lbfgs", random_state=0, **options).fit(x, y, weight)
    np.testing.assert_allclose(model.predict_proba([[1]]), 0.5, atol=1e-3)


@pytest.mark.parametrize("weights", [[1, 3], [1, 3, 0.5], [2e-3, 0, 1e-3]])
def test_class_weights_set_the_odds_of_the_default_solver_through_warm_starts(weights):
    y = np.arange(60) % len(weights)
    model = MLPClassifier(2, class_weight=dict(enumerate(weights)), warm_start=True, random_state=0)
    for max_iter in 20, 1:
        p = model.set_params(max_iter=max_iter).fit(np.ones((60, 1)), y).predict_proba([[1]])
        np.testing.assert_allclose(p[0], np.divide(weights, sum(weights)), atol=0.04)


def test_weighting_a_rare_class_does_not_fit_its_noise(rng):
    x = rng.normal(size=(3200, 3))
    y = x[:, 0] + rng.normal(size=3200) > 1.8
    model = MLPClassifier(members=2, class_weight="balanced", random_state=0).fit(x[:200], y[:200])
    assert model.predict(x[200:][y[200:]]).mean() > 0.7  # The true odds give about 0.8.


@pytest.mark.parametrize("weights", [{"oak": -1}, {"oak": 0, "ash": 0, "elm": 0}])
def test_class_weights_that_make_no_sense_are_refused(clusters, weights):
    with pytest.raises(ValueError, match="class_weight must"):
        MLPClassifier(class_weight=weights).fit(*clusters)


def test_copies_of_rows_are_not_taken_for_fresh_evidence(curve):
    x, y = curve
    once = MLPRegressor(**QUICK).fit(x, y)
    thrice = MLPRegressor(**QUICK).fit(np.tile(x, (3, 1)), np.tile(y, 3))
    np.testing.assert_allclose(thrice.predict(x), once.predict(x))


def test_repeated_trials_of_a_few_inputs_all_count():
    x, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (25, 1)), [0, 1, 1, 0] * 25
    model = MLPClassifier(random_state=0).fit(x, y)
    assert model.t_ == 100 * model.n_iter_
    assert log_loss(y, model.predict_proba(x)) < 0.1


def test_sparse_inputs_give_the_dense_result_up_to_a_limit(curve):
    x, y = curve
    model = MLPRegressor(**QUICK).fit(sparse.coo_array(x), y)
    dense = MLPRegressor(**QUICK).fit(x, y)
    np.testing.assert_allclose(model.predict(sparse.csc_matrix(x)), dense.predict(x))
    with pytest.raises(ValueError, match=r"74\.5 GiB.*TruncatedSVD"):
        model.fit(sparse.eye_array(100_000), np.ones(100_000))


def test_searches_pipelines_and_cross_validation_take_them(curve, clusters):
    pipeline = make_pipeline(StandardScaler(), MLPRegressor(**QUICK))
    grid = {"mlpregressor__hidden_layer_sizes": [(), (4,)]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(*curve)
    assert search.best_params_ == {"mlpregressor__hidden_layer_sizes": (4,)}
    assert cross_val_score(MLPClassifier(**QUICK), *clusters, cv=2).min() > 0.9


def test_one_row_predicts_its_target():
    np.testing.assert_allclose(MLPRegressor().fit([[1, 2]], [5]).predict([[1, 2], [9, 0]]), 5)


@pytest.mark.parametrize("rows", [1, 10])
def test_one_class_is_refused(rows):
    with pytest.raises(ValueError, match="only one class"):
        MLPClassifier().fit(np.eye(rows), ["oak"] * rows)


def test_a_class_seen_once_is_learned_and_harms_no_other(clusters):
    x, y = np.vstack([clusters[0], [1200, 1200]]), [*clusters[1], "yew"]
    model = MLPClassifier(random_state=0).fit(x, y)
    assert model.predict(x[-1:]) == "yew"
    assert model.score(x, y) > 0.95


def test_more_inputs_than_rows_still_generalises(rng):
    x = rng.normal(size=(230, 3)) @ rng.normal(size=(3, 60)) + rng.normal(0, 0.3, (230, 60))
    y = x[:, :10].sum(axis=1)
    assert MLPRegressor(random_state=0).fit(x[:30], y[:30]).score(x[30:], y[30:]) > 0.8
    assert MLPClassifier(random_state=0).fit(x[:30], y[:30] > 0).score(x[30:], y[30:] > 0) > 0.8


def test_pure_noise_is_not_fitted(rng):
    x, y = rng.normal(size=(1100, 5)), rng.normal(size=1100)
    assert MLPRegressor(random_state=0).fit(x[:100], y[:100]).score(x[100:], y[100:]) > -0.15
    p = MLPClassifier(random_state=0).fit(x[:100], y[:100] > 0).predict_proba(x[100:])
    assert log_loss(y[100:] > 0, p) < np.log(2) + 0.1


@pytest.mark.parametrize("warm_start", [False, True])
def test_a_failed_fit_leaves_the_estimator_as_it_was(clusters, warm_start, monkeypatch):
    def interrupted(*args, **options):
        solve(*args, **options)
        raise KeyboardInterrupt

    x, y = clusters
    model = MLPClassifier(**QUICK, warm_start=warm_start).fit(x, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="class"):
        model.fit(x, np.zeros(len(x)))
    monkeypatch.setattr("shallows.sklearn.base.solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(-x, y)
    assert pickle.dumps(model) == before


def test_a_trainer_object_survives_cloning(curve):
    model = clone(MLPRegressor(**QUICK, solver=sh.trainers.LevenbergMarquardt(mu=7)))
    assert model.fit(*curve).record_.details["mu"][0] == 7


def test_without_scikit_learn_the_error_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import shallows.sklearn"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: shallows.sklearn needs scikit-learn" in result.stderr
    assert ".[sklearn]" in result.stderr
