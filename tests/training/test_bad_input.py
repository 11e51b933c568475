"""Bad input gets an error that names the cause, and leaves the network as it was."""

import tracemalloc

import numpy as np
import pytest

import shallows as sh
from shallows import trainers
from shallows.training.options import Options
from shallows.training.preparing import prepare

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X[:, 0]


def spoilt(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def refused(net, error, match, **arguments):
    model = net.model
    with pytest.raises(error, match=match):
        sh.train(net, **{"x": X, "y": Y} | arguments)
    assert net.model is model


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        ({"x": spoilt(X, (17, 2), np.inf)}, ValueError, "x has inf at row 17, column 2"),
        ({"y": spoilt(Y, 39, -np.inf)}, ValueError, "y has -inf at row 39, column 0"),
        (
            {"validation": (spoilt(X, (0, 1), np.inf), Y)},
            ValueError,
            "validation x has inf at row 0",
        ),
        ({"x": X.T}, ValueError, r"\(3, 40\).*pass x\.T"),
        ({"y": Y[None]}, ValueError, r"pass y\.T"),
        ({"y": Y[:-1]}, ValueError, r"\(39,\).*40 rows"),
        ({"y": X}, ValueError, "1 outputs"),
        ({"x": X[:0], "y": Y[:0]}, ValueError, "no rows"),
        ({"x": X[None]}, ValueError, r"\(1, 40, 3\)"),
        ({"x": X + 1j}, TypeError, "complex"),
        ({"y": ["a"] * 40}, ValueError, "'a' at row 0.*real numbers"),
        ({"y": None}, TypeError, "None"),
        ({"y": np.nan * Y}, ValueError, "all NaN"),
        ({"sample_weight": Y}, ValueError, "sample_weight has -.*0 or more"),
        ({"sample_weight": 0 * Y}, ValueError, "zero on every"),
        ({"sample_weight": [1, 2]}, ValueError, "each of the 40 rows"),
        ({"trainer": "adma"}, ValueError, "Did you mean 'adam'"),
        ({"trainer": trainers.Adam}, TypeError, r"Adam\(\)"),
        ({"trainer": "perceptron"}, ValueError, "single layer of hardlim"),
        ({"trainer": trainers.Adam(lambda epoch: -1.0)}, ValueError, "rate of epoch 0"),
        ({"loss": "hinge"}, ValueError, "'huber'"),
        ({"loss": "crossentropy"}, ValueError, "softmax or logsig"),
        ({"validation": 1}, ValueError, r"\[0, 1\)"),
        ({"validation": 0.999}, ValueError, "leaves none"),
        ({"validation": "none"}, ValueError, "a pair"),
        ({"epochs": -1}, ValueError, "epochs"),
        ({"epochs": 2.5}, TypeError, "whole number"),
        ({"patience": 0}, ValueError, "patience"),
        ({"goal": np.nan}, ValueError, "goal"),
        ({"weight_decay": -1}, ValueError, "weight_decay"),
        ({"seed": "1"}, TypeError, "seed"),
        ({"progress": "yes"}, ValueError, "progress"),
        ({"callback": 3}, TypeError, "callback"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, match):
    refused(sh.Network([3, 4, 1]), error, match, **arguments)


def test_a_bad_value_is_located_in_a_later_block(backend, monkeypatch):
    monkeypatch.setattr(backend, "block_bytes", 2000)
    x = spoilt(X, (33, 1), np.inf)
    refused(sh.Network([3, 1]), ValueError, "row 33, column 1", x=x)


@pytest.mark.parametrize("label", [3, -1, 0.5])
def test_a_class_index_must_be_in_range(label):
    y = spoilt(np.zeros(40), 5, label)
    refused(sh.Network([3, 3], ["softmax"]), ValueError, "row 5.*from 0 to 2", y=y)


def test_cross_entropy_needs_probabilities():
    refused(sh.Network([3, 2], ["softmax"]), ValueError, "sums to 1", y=np.ones((40, 2)))
    refused(sh.Network([3, 1], ["logsig"]), ValueError, "from 0 to 1", loss="crossentropy")


@pytest.mark.parametrize("threshold", ["hardlim", "hardlims", "compet"])
@pytest.mark.parametrize("trainer", ["auto", "gd", "lm"])
def test_gradient_trainers_refuse_a_threshold(threshold, trainer):
    net = sh.Network([3, 4, 1], [threshold, "purelin"])
    refused(net, ValueError, "derivative is zero.*tansig or logsig", trainer=trainer)


def test_a_loss_that_overflows_at_the_start_is_refused():
    refused(sh.Network([3, 1], scale=False), ValueError, "not finite", y=1e200 * Y)


def test_a_system_too_large_is_refused_before_allocating_and_auto_avoids_it():
    net = sh.Network([1, 3600, 3600, 1], dtype="float32", seed=0)
    x = np.linspace(0, 1, 100_000)
    tracemalloc.start()
    try:
        refused(net, ValueError, "12,000.*'adam'", x=x, y=x, trainer="lm")
        assert tracemalloc.get_traced_memory()[1] < 3 * net.model.weights.nbytes
    finally:
        tracemalloc.stop()
    assert prepare(net.model, net.backend, x, x, None, Options()).plan.trainer.name == "adam"


@pytest.mark.parametrize(
    ("trainer", "options"),
    [
        (trainers.Adam, {"learning_rate": 0}),
        (trainers.Adam, {"batch_size": 0}),
        (trainers.Adam, {"betas": (0.9, 1)}),
        (trainers.Adam, {"betas": 0.9}),
        (trainers.GradientDescent, {"momentum": 1}),
        (trainers.LevenbergMarquardt, {"mu": 0}),
        (trainers.LevenbergMarquardt, {"mu_inc": 1}),
        (trainers.LevenbergMarquardt, {"mu_dec": 2}),
        (trainers.LevenbergMarquardt, {"mu_max": np.inf}),
        (trainers.Perceptron, {"learning_rate": -1}),
    ],
)
def test_a_bad_option_is_named(trainer, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        trainer(**options)


@pytest.mark.once
@pytest.mark.parametrize(
    ("x", "y", "options", "error", "message"),
    [
        (np.ones((8, 50)), np.ones((1, 50)), {}, ValueError, r"pass x\.T and y\.T"),
        (np.ones((1, 50)), np.ones((1, 50)), {}, ValueError, r"pass x\.T and y\.T"),
        (np.ones((50, 2)), "head", {}, TypeError, r"table\[name\]"),
        ({"flow": [1, 2]}, [1, 2], {}, TypeError, "pandas.DataFrame"),
        ([{"flow": 1}, {"flow": 2}], [1, 2], {}, TypeError, "pandas.DataFrame"),
        (
            [1, 2],
            [1, 2],
            {"epoch": 3},
            TypeError,
            "no option 'epoch'.* epochs, equations, folds, goal",
        ),
    ],
)
def test_fit_names_the_cure_for_a_newcomers_slip(x, y, options, error, message):
    with pytest.raises(error, match=message):
        sh.fit(x, y, **options)
