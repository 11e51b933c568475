"""Every feature gives NumPy's answers on the backend under test, in that backend's widest dtype.

The problems share their shapes, because JAX compiles for each.
"""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh

pytestmark = [
    pytest.mark.tour,
    pytest.mark.skipif(
        os.environ.get("SHALLOWS_BACKEND", "numpy") == "numpy", reason="it needs a second backend"
    ),
]

RNG = np.random.default_rng(0)
U = RNG.uniform(-1, 1, (120, 2))
CURVE = np.sin(2 * U[:, 0]) + U[:, 1] ** 2 + RNG.normal(0, 0.05, 120)
X, Y = U + 1e9, CURVE + 1e9
"""Float32 numbers of this size are 64 apart."""


@pytest.fixture
def tolerance(backend):
    """Rounding, after the few epochs in which it has grown."""
    return 1e-6 if backend.widest == "float64" else 5e-3


def twins(backend, *arguments, kind=sh.Network, **options):
    net = kind(*arguments, seed=0, backend=backend, **options)
    return net, net.to("numpy")


@pytest.mark.parametrize("trainer", ["gdx", "adam", "rp", "scg", "lbfgs", "lm", "br", "trainlm"])
def test_each_trainer_takes_the_same_steps_on_data_near_a_billion(backend, tolerance, trainer):
    nets = twins(backend, [2, 4, 1])
    ours, plain = (sh.train(net, X, Y, trainer=trainer, epochs=6, validation=0.2) for net in nets)
    assert ours.loss[-1] < ours.loss[0]
    assert_allclose(ours.loss, plain.loss, rtol=tolerance)
    assert_allclose(ours.validation_loss, plain.validation_loss, rtol=tolerance)
    for got, expected in zip(*(net.predict(X, return_std=True) for net in nets), strict=True):
        assert_allclose(got, expected, rtol=0, atol=tolerance)


def test_mini_batches_of_weighted_rows_with_gaps_step_alike(backend, tolerance):
    y = np.column_stack([Y, np.where(np.arange(120) % 7, U[:, 0], np.nan)])
    options = {"sample_weight": 2 + U[:, 1], "validation": 0.2, "epochs": 3}
    nets, trainer = twins(backend, [2, 4, 2]), sh.trainers.Adam(0.02, batch_size=20)
    ours, plain = (sh.train(net, X, y, trainer=trainer, **options) for net in nets)
    assert_allclose(ours.loss, plain.loss, rtol=tolerance / 100)


def test_the_perceptron_learns_the_same_line(backend):
    nets, y = twins(backend, [2, 1], ["hardlim"]), U[:, 0] > U[:, 1] + 0.3
    for net in nets:
        sh.train(net, U[::4], y[::4], epochs=50)
    assert_array_equal(nets[0](U), nets[1](U))
    assert_array_equal(nets[0](U[::4]), y[::4])


@pytest.mark.parametrize("rows", [20, 120])
def test_a_float32_network_is_fitted_to_few_rows_in_float64(backend, rows):
    net = sh.Ensemble([2, 30, 1], members=2, dtype="float32", seed=0, backend=backend)
    nets, data = (net, net.to("numpy", "float64")), (X[:rows], Y[:rows])
    ours, plain = (sh.train(each, *data, trainer="br", epochs=8, test=(X, Y)) for each in nets)
    # The starts differ by float32's rounding. A whole run in float32 would differ by 2e-3.
    assert_allclose(ours.loss + ours.test_loss, plain.loss + plain.test_loss, rtol=4e-4)
    assert (net.dtype, net.model.posterior.root.dtype) == ("float32", "float32")


def test_further_rows_of_two_outputs_some_repeated_update_a_network_alike(backend, tolerance):
    y, rows = np.column_stack([Y, U[:, 0]]), np.arange(200) % 100
    nets = twins(backend, [2, 4, 2])
    for net in nets:
        sh.train(net, X[rows], y[rows], epochs=6)
        assert sh.train(net, X[100:], y[100:], epochs=2).plan.trainer.name == "update"
    assert_allclose(nets[0](X), nets[1](X), rtol=0, atol=10 * tolerance)


def test_fit_is_right_near_a_billion(backend):
    net = sh.fit(X, Y, seed=0, backend=backend)
    assert (net.backend.name, net.dtype) == (backend.name, backend.widest)
    low, high = net.interval(X)
    assert np.std(net(X) - Y) < 0.06
    assert np.mean((low < Y) & (high > Y)) > 0.9
    assert np.mean(high - low) < 0.3
    assert_allclose(net.importance(X), net.to("numpy").importance(X))
    assert_allclose(pickle.loads(pickle.dumps(net))(X), net(X), rtol=1e-15)


def test_the_adam_that_fit_chooses_for_large_data_steps_alike(backend, monkeypatch):
    monkeypatch.setattr("shallows.training.budget.is_solvable", lambda *_: False)
    options = {"hidden": 4, "members": 1, "epochs": 6, "seed": 0}
    ours, plain = (sh.fit(X, Y, backend=each, **options) for each in (backend, "numpy"))
    assert (ours.record.trainer, ours.dtype) == ("adam", "float32")
    assert_allclose(ours.record.loss, plain.record.loss, rtol=1e-3)


def test_a_table_of_text_dates_and_gaps_is_classified_alike(backend, tolerance):
    table = pd.DataFrame(
        {
            "size": np.where(np.arange(120) % 11, X[:, 0], np.nan),
            "side": np.where(U[:, 1] > 0, "left", "right"),
            "day": pd.date_range("2020-01-01", periods=120),
        }
    )
    labels = np.array(["ash", "elm", "oak"])[np.digitize(CURVE, [0, 0.8])]
    options = {"hidden": 3, "members": 2, "epochs": 5, "sample_weight": 2 + U[:, 1], "seed": 0}
    ours, plain = (sh.fit(table, labels, backend=each, **options) for each in (backend, "numpy"))
    assert_allclose(ours(table), plain(table), atol=tolerance)
    assert np.mean(ours.classify(table) == labels) > 0.6


def test_arrays_on_the_device_are_trained_on_and_answered_there(backend, host, tolerance):
    x, y = backend.asarray(U), backend.asarray(CURVE)
    with sh.use_backend("numpy"):
        net = sh.fit(x, y, hidden=4, members=1, epochs=6, seed=0)
    plain = net.to("numpy")
    assert net.backend.name == backend.name
    for call in sh.Network.predict, sh.Network.jacobian, lambda net, x: net.interval(x)[1]:
        result = call(net, x)
        assert (result.dtype, result.device) == (x.dtype, x.device)
        assert_allclose(host(result), call(plain, U), atol=tolerance)


def test_the_estimators_agree(backend, host, tolerance):
    estimators = pytest.importorskip("shallows.sklearn", exc_type=ImportError)
    options = {"hidden_layer_sizes": 4, "members": 1, "max_iter": 6, "random_state": 0}
    x, labels = backend.asarray(U), CURVE > 0.3
    ours, plain = (estimators.MLPRegressor(**options, backend=each) for each in (None, "numpy"))
    expected = plain.fit(U, CURVE).predict(U)
    assert_allclose(host(ours.fit(x, CURVE).predict(x)), expected, atol=tolerance)
    expected = plain.partial_fit(U, CURVE).predict(U)
    assert_allclose(ours.partial_fit(x, CURVE).predict(U), expected, atol=tolerance)
    ours, plain = (estimators.MLPClassifier(**options, backend=each) for each in (None, "numpy"))
    expected = plain.fit(U, labels).predict_proba(U)
    assert_allclose(host(ours.fit(x, labels).predict_proba(x)), expected, atol=tolerance)
    assert ours.score(x, labels) == pytest.approx(plain.score(U, labels), abs=0.01)


def test_a_time_series_is_simulated_alike(backend, tolerance):
    y = np.zeros(120)
    for t in range(1, 120):
        y[t] = 0.6 * y[t - 1] + np.tanh(2 * U[t - 1, 0])
    x, y = X[:, 0], y + 1e9
    ours, plain = (
        sh.NARX([1], [1], hidden=2, horizon=5, members=1, seed=0, backend=each)
        for each in (backend, "numpy")
    )
    for model in ours, plain:
        sh.train(model, x, y, epochs=10)
    assert_allclose(ours.simulate(x, y[:1]), plain.simulate(x, y[:1]), rtol=0, atol=10 * tolerance)
    assert np.std(ours.simulate(x, y[:1]) - y) < 0.1


def test_the_catalogue_takes_lists_of_whole_numbers(backend, host):
    for f in sh.compet, sh.softmax, sh.logsig, sh.softmax.derivative:
        result = host(f([0, 3, 3], backend=backend))
        assert result.dtype == backend.widest
        assert_allclose(result, f(np.array([0, 3, 3])), rtol=1e-6)


class TestWithoutFloat64:
    @pytest.fixture(autouse=True)
    def only_there(self, backend):
        if backend.widest == "float64":
            pytest.skip("this device has float64")

    @pytest.fixture
    def net(self, backend):
        net = sh.Network([2, 4, 1], seed=0, backend="numpy")
        sh.train(net, X, Y, trainer="lm", epochs=6)
        return net.to(backend)

    @pytest.mark.parametrize("trainer", ["adam", "br"])
    def test_the_layers_run_on_the_device_given_rows_enough(self, backend, monkeypatch, trainer):
        products, matmul = [], type(backend).matmul
        monkeypatch.setattr(backend, "matmul", lambda *a: products.append(1) or matmul(backend, *a))
        net, rows = sh.Network([2, 3, 1], seed=0, backend=backend), np.arange(200) % 100
        sh.train(net, X[rows], Y[rows], trainer=trainer, epochs=1)
        assert products

    def test_a_float64_network_predicts_host_data_in_full(self, net):
        assert_array_equal(net(X), net.to("numpy")(X))

    def test_training_it_is_refused_with_a_cure_that_works(self, net):
        with pytest.raises(
            ValueError, match=r'works in float64.*net\.to\(net.backend, "float32"\)'
        ):
            sh.train(net, X, Y)
        copy = net.to(net.backend, "float32")
        assert sh.train(copy, X, Y, trainer="lm", epochs=6, validation=0.2).loss[-1] < 0.05

    def test_the_devices_arrays_are_refused_if_they_cannot_hold_a_column(self, backend, net):
        with pytest.raises(ValueError, match=r"too coarse for input 0.*Pass a NumPy array"):
            net(backend.asarray(X))

    def test_a_constant_column_may_be_of_any_size(self, backend, host):
        x = np.column_stack([U[:, 0], np.full(120, 1e9 + 1)])
        net = sh.Network([2, 4, 1], seed=0, backend="numpy")
        sh.train(net, x, CURVE, epochs=6)
        assert_allclose(host(net(backend.asarray(x))), net(x), atol=1e-5)
