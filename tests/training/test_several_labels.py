"""Targets that are each a yes or a no."""

import numpy as np
import pandas as pd
import pytest

import shallows as sh

X = np.random.default_rng(0).uniform(-1, 1, (80, 2))
Y = pd.DataFrame(X > 0, columns=["hot", "worn"])
CORNERS = np.array([[-0.7, -0.7], [-0.7, 0.7], [0.7, -0.7], [0.7, 0.7]])


def test_fit_gives_a_yes_or_no_for_each(backend):
    found = sh.fit(X, Y, hidden=[], seed=0).classify(backend.asarray(CORNERS, backend.widest))
    np.testing.assert_array_equal(found, CORNERS > 0, strict=True)


@pytest.mark.once
def test_so_does_a_logsig_layer_on_dask_arrays_too():
    sh.train(net := sh.Network([2, 2], ["logsig"], seed=0), X, Y.to_numpy(int))
    np.testing.assert_array_equal(net.classify(CORNERS), CORNERS > 0, strict=True)
    found = net.classify(pytest.importorskip("dask.array").from_array(CORNERS, (3, 2)))
    np.testing.assert_array_equal(found.compute(), CORNERS > 0, strict=True)


@pytest.mark.once
def test_the_classifier_and_its_network_agree():
    model = (
        pytest.importorskip("shallows.sklearn", exc_type=ImportError)
        .MLPClassifier((), random_state=0)
        .fit(X, Y)
    )
    np.testing.assert_array_equal(model.predict(CORNERS), CORNERS > 0)
    np.testing.assert_array_equal(model.network_.classify(CORNERS), CORNERS > 0, strict=True)
