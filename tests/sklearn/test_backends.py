"""The estimators on the backend under test, with NumPy left as the default."""

import io
import pickle

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn.model_selection import cross_val_score

import shallows as sh
from shallows.sklearn import MLPClassifier, MLPRegressor

QUICK = {"hidden_layer_sizes": 4, "members": 2, "max_iter": 12, "random_state": 0}


@pytest.fixture(autouse=True)
def no_global_switch(backend):
    with sh.use_backend("numpy"):
        yield


def pickled(model):
    """Pickle a model, and fail at any array that is not NumPy's."""

    class Watchful(pickle.Pickler):
        def persistent_id(self, item):
            assert isinstance(item, np.ndarray | np.generic | type) or not hasattr(
                item, "__dlpack__"
            )

    Watchful(file := io.BytesIO()).dump(model)
    return file.getvalue()


@pytest.mark.float64
def test_the_regressor_follows_its_arrays_and_agrees_with_numpy(backend, host, curve):
    weight = np.linspace(1, 2, 120)
    x, y, w = map(backend.asarray, (*curve, weight))
    model, plain = MLPRegressor(**QUICK).fit(x, y, w), MLPRegressor(**QUICK).fit(*curve, weight)
    assert model.network_.backend.name == backend.name
    expected = plain.predict(curve[0], return_std=True)
    for result in model.predict(x, return_std=True), plain.predict(x, return_std=True):
        assert all(isinstance(array, backend.array_type) for array in result)
        np.testing.assert_allclose([host(array) for array in result], expected, rtol=1e-5)
    assert isinstance(model.predict(curve[0]), np.ndarray)
    assert model.score(x, y, w) == pytest.approx(plain.score(*curve, weight))


@pytest.mark.float64
def test_inputs_on_the_device_go_with_text_labels(backend, host, clusters):
    x, y = backend.asarray(clusters[0]), clusters[1]
    model = MLPClassifier(**QUICK, class_weight="balanced", early_stopping=True).fit(x, y)
    assert model.score(x, y) == np.mean(model.predict(x) == y) > 0.9
    assert isinstance(model.predict_proba(x), backend.array_type)
    np.testing.assert_allclose(np.exp(host(model.predict_log_proba(x))).sum(axis=1), 1)


def test_numbers_as_labels_come_back_on_the_device(backend, host, clusters):
    x, y = backend.asarray(clusters[0]), backend.asarray(np.where(clusters[1] == "oak", 7, 3))
    model = MLPClassifier(**QUICK).fit(x, y)
    assert isinstance(model.predict(x), backend.array_type)
    assert model.score(x, y) == np.mean(host(model.predict(x)) == host(y)) > 0.9
    assert model.predict_proba(x).shape == (90, 2)


def test_a_named_backend_cross_validates_on_numpy_data(backend, clusters):
    model = MLPClassifier(**QUICK, backend=backend.name)
    assert cross_val_score(model, *clusters, cv=2, error_score="raise").min() > 0.9
    assert model.fit(*clusters).network_.backend.name == backend.name


def test_a_stream_pickled_on_the_device_goes_on_in_numpy(backend, curve):
    moved, plain = (MLPRegressor(4, batch_size=40, random_state=0) for _ in range(2))
    for _ in range(2):
        moved.partial_fit(*map(backend.asarray, curve)), plain.partial_fit(*curve)
    moved = pickle.loads(pickled(moved)).partial_fit(*curve)
    assert moved.network_.backend.name == "numpy"
    np.testing.assert_allclose(moved.predict(curve[0]), plain.partial_fit(*curve).predict(curve[0]))


def test_a_pickle_predicts_where_its_backend_is_missing(backend, curve):
    with sh.use_backend(sh.Backend("missing", backend.xp, backend.array_type, backend.device)):
        model = MLPRegressor(**QUICK).fit(*curve).set_params(backend="missing")
    loaded = pickle.loads(pickled(model))
    assert loaded.network_.backend.name == "numpy"
    np.testing.assert_allclose(loaded.predict(curve[0]), model.predict(curve[0]))


def test_bad_arrays_on_the_device_are_refused(backend, curve):
    model = MLPRegressor(**QUICK).fit(*curve)
    for x, message in ([[1, np.inf]], "inf"), ([[1.0, 2, 3]], "3 features"), ([1.0, 2], "shape"):
        with pytest.raises(ValueError, match=message):
            model.predict(backend.asarray(x))
