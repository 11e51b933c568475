"""The defaults, and `fit`, which takes them all."""

from dataclasses import replace

import numpy as np
import pytest

import shallows as sh
from shallows.data import Summary
from shallows.likelihoods import SquaredError
from shallows.network.network import new_model
from shallows.training.candidates import Candidate
from shallows.training.options import Design, Options
from shallows.training.plan import make_plan


def planned(rows, inputs, outputs=1, **design):
    ends = sh.Network([inputs, outputs]).model
    options, data = Options(design=Design(**design)), Summary(rows, False)
    layers, members, is_first_order = Candidate("deep").network(
        ends.architecture, data, options.design
    )
    options.design = replace(options.design, is_first_order=is_first_order)
    model = new_model(layers, members, True, "float32", 0)
    return make_plan(data, model, SquaredError(sh.purelin), options)


@pytest.fixture
def surface(rng):
    x = rng.uniform(-1, 1, (300, 2))
    y = np.sin(3 * x[:, 0]) * x[:, 1] + rng.normal(0, 0.05, 300)
    return 1000 * x[:100], y[:100], 1000 * x[100:], y[100:]


@pytest.mark.once
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "trainer"),
    [
        (1, 1, 1, "br"),
        (50, 200, 1, "br"),
        (1000, 8, 1, "br"),
        (10_000, 16, 1, "br"),
        (1000, 5, 100, "adam"),
        (1000, 1000, 1, "adam"),
        (100, 100_000, 1, "adam"),
        (1_000_000, 2, 1, "adam"),
    ],
)
def test_large_problems_get_a_trainer_that_scales(rows, inputs, outputs, trainer):
    assert planned(rows, inputs, outputs).trainer.name == trainer


@pytest.mark.once
def test_the_rest_adapts_to_what_was_given():
    assert planned(1000, 8, hidden=()).architecture.sizes == (8, 1)
    assert planned(1000, 8, hidden=(5,)).members > planned(1000, 8, hidden=(50,)).members
    assert planned(1000, 8, hidden=(300, 300)).trainer.name == "adam"
    assert planned(1000, 8, members=1).members == 1
    assert planned(1000, 8, members=1).epochs > planned(1000, 8, members=20).epochs


@pytest.mark.once
def test_train_gives_a_large_problem_a_schedule_as_long_as_its_run(rng):
    x = rng.uniform(-1, 1, (3000, 2))
    y = np.sin(3 * x[:, 0]) * x[:, 1]
    net = sh.Network([2, 64, 64, 1], dtype="float32", seed=0)
    record = sh.train(net, x, y, epochs=15)
    assert (record.trainer, record.epochs) == ("adam", 15)
    assert np.mean((net(x) - y) ** 2) < 0.01 * y.var()
    rate = record.plan.trainer.learning_rate
    assert rate(14) < rate(0) / 50


@pytest.mark.slow
def test_fit_reaches_the_noise_and_says_what_it_chose(surface):
    x, y, x_test, y_test = surface
    net = sh.fit(x, y, members=2, seed=0)
    assert np.sqrt(np.mean((net(x_test) - y_test) ** 2)) < 0.08
    told = str(net.record.plan)
    assert "2 networks" in told
    assert "100 rows" in told


@pytest.mark.once
def test_fit_train_and_the_estimator_choose_alike(surface):
    estimators = pytest.importorskip("shallows.sklearn", exc_type=ImportError)
    x, y, x_test, _ = surface
    estimated = estimators.MLPRegressor(6, members=1, random_state=0).fit(x, y).network_
    fitted = sh.fit(x, y, hidden=6, members=1, seed=estimated.model.seed)
    trained = sh.Network([2, 6, 1], ["silu", "purelin"], seed=estimated.model.seed)
    sh.train(trained, x, y)
    np.testing.assert_array_equal(fitted(x_test), trained(x_test))
    np.testing.assert_array_equal(estimated(x_test), trained(x_test))


def test_fit_takes_classes_and_the_options_of_train(surface, backend):
    x, y, x_test, y_test = surface
    net = sh.fit(backend.asarray(x), y > 0, hidden=6, members=1, seed=0, epochs=30, validation=0.1)
    assert not net.is_ensemble
    assert net.record.validation_loss
    assert np.mean(net(x_test).argmax(axis=1) == (y_test > 0)) > 0.8


@pytest.mark.once
@pytest.mark.parametrize("name", ["task", "hidden", "members", "epochs", "learning_rate"])
def test_fit_refuses_a_bad_argument_by_name(name):
    with pytest.raises((TypeError, ValueError), match=name):
        sh.fit([1, 2, 3], [1, 2, 3], **{name: "many"})


@pytest.mark.parametrize("seed", range(3))
def test_a_truth_table_is_fitted_exactly(seed):
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    net = sh.Network([2, 4, 1], seed=seed)
    sh.train(net, x, y)
    np.testing.assert_allclose(net(x), y, atol=1e-3)


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.parametrize("is_linear", [True, False])
def test_a_linear_classifier_is_kept_only_where_it_does_better(is_linear, rng, tmp_path):
    labels, centres = np.arange(1500) % 100, rng.normal(size=(100, 24))
    signs = 1 if is_linear else 2 * rng.choice([-1, 1], (1500, 1))
    x = signs * centres[labels] + rng.normal(size=(1500, 24))
    net = sh.fit(x[:800], labels[:800], task="classification", seed=0)
    assert (len(net.layers) == 1) == is_linear
    net.save(tmp_path / "net")
    assert np.mean(sh.load(tmp_path / "net").classify(x[800:]) == labels[800:]) > 0.7


@pytest.mark.once
def test_no_linear_network_is_trained_when_no_epochs_are_asked_for(rng):
    x, labels = rng.normal(size=(800, 24)), np.arange(800) % 100
    net = sh.fit(x, labels, task="classification", epochs=0, seed=0)
    assert (net.record.plan.trainer.name, net.record.cross_validation) == ("adam", None)
    assert net.record.epochs == 0
