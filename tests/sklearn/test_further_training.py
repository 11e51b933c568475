"""partial_fit and warm_start."""

import pickle

import numpy as np
import pytest

pytest.importorskip("sklearn")

from shallows.sklearn import MLPClassifier, MLPRegressor

pytestmark = [
    pytest.mark.once,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_calls_on_the_same_rows_are_epochs_of_one_fit_even_across_pickling(curve, solver):
    x, y = curve
    options = {"solver": solver, "batch_size": 40, "learning_rate_init": 0.01, "random_state": 0}
    whole, model = MLPRegressor(8, max_iter=5, **options).fit(x, y), MLPRegressor(8, **options)
    for _ in range(5):
        model = pickle.loads(pickle.dumps(model.partial_fit(x, y)))
    np.testing.assert_allclose(model.loss_curve_, whole.loss_curve_)
    np.testing.assert_allclose(model.predict(x), whole.predict(x))
    assert model.t_ == whole.t_ == 600


def test_a_first_batch_of_one_row_does_not_fix_the_scaling(curve):
    x, y = curve
    model = MLPRegressor(random_state=0).partial_fit(x[:1], y[:1])
    for rows in np.tile(np.arange(120), 20).reshape(-1, 12):
        model.partial_fit(x[rows], y[rows])
    assert model.score(x, y) > 0.8


def test_classes_need_not_all_come_in_the_first_batch(clusters):
    x, y = clusters
    model = MLPClassifier(random_state=0).partial_fit(x[:1], y[:1], classes=["oak", "elm", "ash"])
    for _ in range(60):
        model.partial_fit(x, y)
    assert model.score(x, y) > 0.9


def test_labels_that_occur_together_stream_too(rng):
    x, model = rng.normal(size=(50, 3)), MLPClassifier(learning_rate_init=0.02, random_state=0)
    for _ in range(30):
        model.partial_fit(x, x > 0, classes=[0, 1, 2])
    assert model.score(x, x > 0) > 0.85


def test_classes_are_named_once_and_never_change(clusters):
    x, y = clusters
    model = MLPClassifier()
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(x, y)
    with pytest.raises(ValueError, match="'oak'"):
        model.partial_fit(x, y, classes=["ash", "elm"])
    model.partial_fit(x, y, classes=np.unique(y))
    with pytest.raises(ValueError, match="'yew'"):
        model.partial_fit(x[:1], ["yew"])
    with pytest.raises(ValueError, match="'yew'"):
        model.partial_fit(x, y, classes=[*np.unique(y), "yew"])


def test_partial_fit_goes_on_from_fit_in_its_scaling(curve):
    x, y = curve
    model = MLPRegressor(5, members=2, max_iter=30, random_state=0).fit(x, y)
    scaling = model.network_.input_scaling
    assert model.partial_fit(x[:3], y[:3]).network_.input_scaling == scaling
    assert model.score(x, y) > 0.95


def test_what_cannot_stream_says_so(clusters):
    assert not hasattr(MLPRegressor(solver="lbfgs"), "partial_fit")
    for options in {"early_stopping": True}, {"class_weight": "balanced"}:
        with pytest.raises(ValueError, match=next(iter(options))):
            MLPClassifier(**options).partial_fit(*clusters, classes=["ash", "elm", "oak"])


def test_a_batch_that_diverges_changes_nothing(curve):
    model = MLPRegressor(solver="sgd", batch_size=10).partial_fit(*curve)
    before = pickle.dumps(model.set_params(learning_rate_init=1e6))
    with pytest.raises(ValueError, match="diverged"):
        model.partial_fit(curve[0][:100], curve[1][:100])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
def test_warm_starts_of_one_epoch_add_up(curve, solver):
    model = MLPRegressor(8, solver=solver, members=1, max_iter=1, warm_start=True, random_state=0)
    first = model.fit(*curve).network_
    weights = first.model.weights
    for _ in range(9):
        model.fit(*curve)
    assert len(model.loss_curve_) == 10
    assert model.loss_curve_ == sorted(set(model.loss_curve_), reverse=True)
    assert first.model.weights is weights


@pytest.mark.parametrize(
    "change", [{"hidden_layer_sizes": 4}, {"members": 2}, {"activation": "relu"}]
)
def test_a_warm_start_refuses_another_shape(curve, change):
    model = MLPRegressor(3, "tanh", members=1, max_iter=1, warm_start=True).fit(*curve)
    with pytest.raises(ValueError, match="cannot change"):
        model.set_params(**change).fit(*curve)


def test_a_stream_refuses_another_number_of_outputs(curve):
    x, y = curve
    with pytest.raises(ValueError, match="y has 2 outputs, but this network has 1"):
        MLPRegressor().partial_fit(x, y).partial_fit(x, np.column_stack([y, y]))


def test_a_warm_start_refuses_other_classes(clusters):
    x, y = clusters
    model = MLPClassifier(3, max_iter=1, warm_start=True).fit(x, y)
    with pytest.raises(ValueError, match="cannot change"):
        model.fit(x[y != "oak"], y[y != "oak"])
