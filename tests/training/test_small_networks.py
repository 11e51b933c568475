"""`fit(max_weights=)`: the best single network within a limit on its weights."""

import numpy as np
import pandas as pd
import pytest
from cases import rmse

import shallows as sh

NEW = np.random.default_rng(1).uniform(size=(1000, 2))


def bend(x):
    return np.tanh(4 * x[:, 0] - 2) + x[:, 1] ** 2


def readings(rng, rows=80, inputs=2):
    x = rng.uniform(size=(rows, inputs))
    return x, bend(x) + rng.normal(0, 0.02, rows)


def small(x, y, limit=20, **options):
    net = sh.fit(x, y, max_weights=limit, seed=0, **options)
    assert type(net) is sh.Network
    assert net.parameters.size <= limit
    return net


@pytest.mark.slow
def test_one_plain_network_is_chosen_and_its_error_bars_hold(rng):
    net = small(*readings(rng), 13, folds=2)
    assert net.input_scaling.is_plain
    assert not net.output_scaling.log
    assert rmse(net(NEW), bend(NEW)) < 0.02
    low, high = net.interval(NEW)
    measured = bend(NEW) + rng.normal(0, 0.02, len(NEW))
    assert 0.88 < np.mean((low < measured) & (measured < high)) < 0.995
    assert f"{net.parameters.size} weights, and max_weights is 13" in str(net.record.plan)


@pytest.mark.once
def test_useless_inputs_give_their_weights_to_units(rng):
    x, y = readings(rng, 150, inputs=15)
    net = small(x[:, ::-1], y, 13)
    assert net.input_scaling.sources.tolist() == [13, 14]
    new = rng.uniform(size=(500, 15))
    assert rmse(net(new[:, ::-1]), bend(new)) < 0.02


@pytest.mark.once
def test_classes_are_told_from_a_table_and_a_new_category_adds_no_weight(rng):
    x = pd.DataFrame({"a": rng.uniform(-1, 1, 200), "kind": rng.choice(["p", "q"], 200)})
    y = np.where(x.a.abs() < np.where(x.kind == "p", 0.3, 0.6), "in", "out")
    net = small(x, y, folds=2)
    assert np.mean(net.classify(x) == y) > 0.95
    count = net.parameters.size
    with pytest.warns(UserWarning, match="max_weights limits"):
        sh.train(net, x[:20].replace({"kind": {"p": "r"}}), y[:20])
    assert net.parameters.size == count


@pytest.mark.once
@pytest.mark.parametrize(
    "options",
    [{"loss": "mae"}, {"loss": "huber"}, {"loss": "poisson"}, {"target_transform": "log"}],
    ids=str,
)
def test_other_losses_keep_to_the_limit(rng, options):
    x, y = readings(rng)
    assert rmse(small(x, y + 2, folds=0, **options)(NEW), bend(NEW) + 2) < 0.04


@pytest.mark.once
def test_what_the_user_knows_still_holds(rng):
    x, y = readings(rng)
    y = np.clip(y, 0, 1.5)
    net = small(x, y, monotone={0: 1}, bounds=(0, 1.5), folds=2)
    assert net.jacobian(NEW)[..., 0].min() >= 0
    assert 0 <= net(NEW).min() < net(NEW).max() <= 1.5
    assert rmse(net(NEW), np.clip(bend(NEW), 0, 1.5)) < 0.08


@pytest.mark.once
def test_an_angle_and_two_outputs_count_toward_the_limit(rng):
    x = rng.uniform(0, 360, (60, 1))
    y = np.hstack([np.sin(np.radians(x)), np.exp(np.cos(np.radians(x)))])
    net = small(x, y, periods={0: 360}, folds=0)
    assert rmse(net(x + 360), y) < 0.02


def curves(x):
    return np.exp(-np.outer(1 + x[:, 0], np.linspace(0, 1, 50))) + x[:, 1:]


@pytest.mark.once
@pytest.mark.parametrize("folds", [0, 2])
def test_many_outputs_are_trained_as_components_and_counted_in_full(rng, folds):
    x = rng.uniform(size=(40, 2))
    net = small(x, curves(x), 220, folds=folds)
    assert net.record.plan.architecture.sizes[-1] < 10
    assert f"It has {net.parameters.size} weights" in str(net.record.plan)
    assert rmse(net(NEW), curves(NEW)) < 0.002
    sizes = net.sizes
    sh.train(net, x + 1, curves(x + 1) + np.sin(np.arange(50)) * x[:, :1])
    assert net.sizes == sizes


@pytest.mark.once
def test_a_refusal_names_the_outputs_if_they_are_the_cause():
    with pytest.raises(ValueError, match="Each of the 50 outputs needs 2 of its own"):
        sh.fit(NEW[:40], curves(NEW[:40]), max_weights=40)


@pytest.mark.once
def test_gradients_make_up_for_few_rows(rng):
    x = rng.uniform(size=(9, 2))
    slopes = np.column_stack([4 / np.cosh(4 * x[:, 0] - 2) ** 2, 2 * x[:, 1]])
    assert rmse(small(x, bend(x), gradients=slopes)(NEW), bend(NEW)) < 0.02


@pytest.mark.once
@pytest.mark.parametrize("hidden", [None, 2])
def test_more_rows_choose_again_within_the_limit_even_after_saving(rng, tmp_path, hidden):
    x, y = readings(rng, 120)
    small(x[:40], y[:40], 13, hidden=hidden, folds=0).save(tmp_path / "net")
    net = sh.load(tmp_path / "net")
    assert "max_weights is 13" in str(sh.train(net, x, y).plan)
    assert type(net) is sh.Network
    assert net.sizes == (2, hidden or 3, 1)


@pytest.mark.once
def test_a_line_that_new_rows_contradict_gains_no_layers(rng):
    x = rng.uniform(size=(60, 2))
    net = small(x, x.sum(axis=1) + rng.normal(0, 0.01, 60), 3)
    sh.train(net, *readings(rng))
    assert net.sizes == (2, 1)


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_weights": 0}, "max_weights must be"),
        ({"max_weights": 1}, "smallest possible is a network of 1-1, which has 2"),
        ({"max_weights": 2, "monotone": {0: 1, 1: 1}}, "No input can be left out"),
        ({"max_weights": 40, "hidden": 10}, "hidden asks for a network of 2-10-1, which has 41"),
        ({"max_weights": 40, "members": 2}, "single network, but members is 2"),
    ],
)
def test_a_limit_that_cannot_be_met_is_refused(rng, options, message):
    with pytest.raises(ValueError, match=message):
        sh.fit(*readings(rng), **options)


@pytest.mark.once
def test_the_estimators_take_the_limit(rng):
    estimators = pytest.importorskip("shallows.sklearn", exc_type=ImportError)
    x, y = readings(rng)
    settings = {"max_weights": 13, "folds": 0, "random_state": 0, "warm_start": True}
    with pytest.raises(ValueError, match="partial_fit cannot search"):
        estimators.MLPRegressor(**settings).partial_fit(x, y)
    for kind, targets in (estimators.MLPRegressor, y), (estimators.MLPClassifier, y > 0.3):
        fitted = kind(**settings).fit(x, targets)
        assert sum(each.size for each in fitted.coefs_ + fitted.intercepts_) <= 13
        assert fitted.score(x, targets) > 0.95
        with pytest.raises(ValueError, match="cannot change max_weights"):
            fitted.set_params(max_weights=9).fit(x, targets)
