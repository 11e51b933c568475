"""New rows for a network that is already trained."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import by_train, error_and_coverage, every_way, measured, rmse, surface

import shallows as sh

NEW = np.random.default_rng(1).uniform(size=(500, 3))


def widths(net):
    return np.median(net.predict(NEW, return_std=True)[1])


def borehole(u):
    """The flow of water through a borehole (Harper and Gupta, 1983), on the unit cube."""
    low = np.array([0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045])
    well, reach, upper, top, lower, bottom, length, conductivity = (low + u * (high - low)).T
    spread = np.log(reach / well)
    resistance = spread * (1 + upper / lower) + 2 * length * upper / (well**2 * conductivity)
    return 2 * np.pi * upper * (top - bottom) / resistance


@every_way
def test_ten_more_runs_of_a_simulator_do_no_harm(rng, fitted):
    x = rng.uniform(size=(1110, 8))
    y, net = borehole(x), fitted(x[:100], borehole(x[:100]))
    before = rmse(net(x[110:]), y[110:])
    assert sh.train(net, x[100:110], y[100:110]).trainer == "update"
    assert rmse(net(x[110:]), y[110:]) < 1.05 * before


@pytest.mark.once
@pytest.mark.parametrize("seed", range(3))
def test_nine_noisy_points_recalibrate_a_network_from_matlab(seed):
    pytest.importorskip("matio")
    from shallows import matlab

    rng, net = (
        np.random.default_rng(seed),
        matlab.load(Path(__file__).parents[2] / "examples/pump.mat"),
    )
    x = rng.uniform([1000, 0], [3000, 40], (509, 2))
    worn = 0.95 * (50 * (x[:, 0] / 3000) ** 2 - 0.003 * x[:, 1] ** 2)
    before = rmse(net(x)[:, 0], worn)
    sh.train(net, x[:9], worn[:9] + rng.normal(0, 0.5, 9))
    assert rmse(net(x), worn) < 0.7 * before


@every_way
def test_a_few_rows_that_agree_leave_the_fit_and_its_error_bars(rng, fitted):
    net = fitted(*measured(rng))
    width, (error, _) = widths(net), error_and_coverage(net)
    sh.train(net, *measured(rng, 5))
    assert widths(net) == pytest.approx(width, rel=0.2)
    assert error_and_coverage(net)[0] < 1.1 * error


@every_way
def test_rows_that_disagree_are_followed(rng, fitted):
    net, (x, y) = fitted(*measured(rng)), measured(rng, 20)
    sh.train(net, x, y + 0.3)
    assert rmse(net(NEW), surface(NEW) + 0.3) < 0.12


def test_batches_one_after_another_are_nearly_as_good_as_all_at_once(rng):
    x, y = measured(rng)
    net = by_train(x[:100], y[:100])
    first = rmse(net(NEW), surface(NEW))
    for rows in np.split(np.arange(100, 300), 4):
        sh.train(net, x[rows], y[rows])
    assert rmse(net(NEW), surface(NEW)) < min(
        0.8 * first, 1.8 * rmse(by_train(x, y)(NEW), surface(NEW))
    )
    assert 0.9 <= error_and_coverage(net)[1] <= 0.99


@pytest.mark.slow
@pytest.mark.parametrize("more", [0, 50])
def test_the_same_rows_again_carry_on_and_count_once(rng, more, tmp_path):
    x, y = measured(rng, 100 + more)
    by_train(x[:100], y[:100]).save(tmp_path / "net")
    net = sh.load(tmp_path / "net")
    assert sh.train(net, x[::-1], y[::-1], epochs=60).trainer == "br"
    assert widths(net) == pytest.approx(widths(by_train(x, y)), rel=0.1)


def test_on_a_linear_network_the_update_is_bayesian_linear_regression(rng):
    x = rng.normal(size=(400, 4))
    y = x @ [1, -2, 0.5, 0] + rng.normal(size=400)
    net = sh.Network([4, 1], seed=0)
    sh.train(net, x[:200], y[:200])
    sh.train(net, x[200:], y[200:])
    ones = np.column_stack([x, np.ones(400)])
    np.testing.assert_allclose(net(x), ones @ np.linalg.lstsq(ones, y)[0], atol=0.03)


def test_a_classifier_keeps_what_it_knows(rng):
    x = rng.uniform(size=(410, 3))
    y = np.digitize(surface(x) + rng.normal(0, 0.2, 410), [1, 2])
    net = sh.Network([3, 6, 3], ["tansig", "softmax"], seed=0)
    sh.train(net, x[:400], y[:400], epochs=40)
    sh.train(net, x[400:], y[400:])
    assert np.mean(net(NEW).argmax(axis=1) == np.digitize(surface(NEW), [1, 2])) > 0.85


@pytest.mark.once
def test_a_network_too_large_for_gauss_newton_is_updated_too(rng):
    net = sh.Network([3, 64, 64, 1], dtype="float32", seed=0)
    assert sh.train(net, *measured(rng, 3000), epochs=30).trainer == "adam"
    width, (error, _) = widths(net), error_and_coverage(net)
    sh.train(net, *measured(rng, 10))
    assert widths(net) == pytest.approx(width, rel=0.25)
    assert error_and_coverage(net)[0] < 1.05 * error


@pytest.mark.once
def test_a_warm_start_is_the_same_update(rng):
    estimators = pytest.importorskip("shallows.sklearn", exc_type=ImportError)
    model = estimators.MLPRegressor(members=2, warm_start=True, random_state=0).fit(*measured(rng))
    assert rmse(model.fit(*measured(rng, 10)).predict(NEW), surface(NEW)) < 0.03


@pytest.mark.parametrize("frozen", [0, 1])
@pytest.mark.parametrize("trainer", ["auto", *sorted(set(sh.trainers.BY_NAME) - {"perceptron"})])
def test_a_frozen_layer_keeps_its_weights_under_every_trainer(rng, trainer, frozen):
    net = sh.Ensemble([3, 4, 1], members=2, seed=0)
    if trainer == "auto":
        sh.train(net, *measured(rng, 100), epochs=5)
    x, y = measured(rng, 100)
    net.layers[frozen].frozen = True
    before = [(layer.weights, layer.bias) for layer in net.layers]
    decay = None if trainer == "auto" else 0.01
    record = sh.train(net, x, y + 1, trainer=trainer, weight_decay=decay, epochs=3)
    for index, (layer, (weights, bias)) in enumerate(zip(net.layers, before, strict=True)):
        assert np.array_equal(layer.weights, weights) == (index == frozen)
        assert np.array_equal(layer.bias, bias) == (index == frozen)
    assert record.loss[-1] < record.loss[0]


def test_freezing_is_saved_and_keeps_the_error_bars(rng, tmp_path):
    net = by_train(*measured(rng, 50), epochs=5)
    net.layers[0].frozen = True
    net.save(tmp_path / "net")
    loaded = sh.load(tmp_path / "net")
    assert [layer.frozen for layer in loaded.layers] == [True, False]
    assert widths(loaded) == widths(net)
    loaded.layers[1].frozen = True
    with pytest.raises(ValueError, match="Every layer is frozen"):
        sh.train(loaded, *measured(rng, 50))


def test_a_new_range_is_learnt_and_the_old_one_kept(rng):
    def wave(low, rows):
        x = rng.uniform(low, low + 3, rows)
        return x, np.sin(2 * x) + 0.2 * x + rng.normal(0, 0.05, rows)

    net = sh.Network([1, 10, 1], seed=0)
    sh.train(net, *wave(0, 100), epochs=50)
    assert sh.train(net, *wave(3, 100), epochs=80).plan.rehearses
    for x, y in wave(0, 500), wave(3, 500):
        mean, deviation = net.predict(x, return_std=True)
        assert rmse(mean, y) < 0.07
        assert 0.88 < np.mean(abs(mean - y) < 1.96 * deviation) < 0.995
        low, high = net.interval(x)
        assert 0.92 < np.mean((low < y) & (y < high)) < 0.995


@pytest.mark.once
def test_a_few_far_rows_do_not_make_the_rest_of_the_line_seem_known(rng):
    x, net = np.r_[rng.uniform(size=200), 1.5, 1.7, 1.9, 2], sh.Network([1, 5, 1], seed=0)
    y = np.tanh(3 * x) + rng.normal(0, 0.02, 204)
    sh.train(net, x[:200], y[:200], epochs=30)
    before = net.predict([-0.5], return_std=True)[1]
    assert sh.train(net, x[200:], y[200:], epochs=30).plan.rehearses
    assert net.predict([-0.5], return_std=True)[1] > 0.8 * before


@pytest.mark.once
@pytest.mark.slow
def test_the_guard_against_faulty_cells_does_not_squash_a_new_range(rng):
    def rows(low, count):
        x = rng.uniform(size=(count, 2)) + np.array([low, 0])
        return x, x[:, 0] * np.cos(3 * x[:, 1]) + x[:, 0] ** 2 + rng.normal(0, 0.03, count)

    net = sh.fit(*rows(0, 200), seed=0)
    assert net.input_scaling.squashes.all()
    sh.train(net, *rows(1, 12))
    x, y = rows(1, 500)
    low, high = net.interval(x)
    assert rmse(net(x), y) < 0.1
    assert np.mean((low < y) & (y < high)) > 0.88


@pytest.mark.once
@pytest.mark.parametrize("seed", [1, 4, 11, 23, 27])
def test_spare_units_that_have_become_alike_take_up_a_new_range(seed):
    rng, net = np.random.default_rng(seed), sh.Network([1, 10, 1], dtype="float32", seed=0)
    for low, epochs in (0, 50), (3, 80):
        x = rng.uniform(low, low + 3, 100)
        sh.train(net, x, np.sin(2 * x) + 0.2 * x + rng.normal(0, 0.05, 100), epochs=epochs)
    x = np.linspace(0, 6, 200)
    assert rmse(net(x), np.sin(2 * x) + 0.2 * x) < 0.035


@pytest.mark.once
def test_a_new_range_keeps_what_was_known_of_other_categories(rng):
    def prices(low, kinds, rows):
        x = pd.DataFrame({"size": rng.uniform(low, low + 1, rows), "kind": rng.choice(kinds, rows)})
        return x, np.exp(np.sin(2 * x["size"]) + (x["kind"] == "b") + rng.normal(0, 0.02, rows))

    net = sh.fit(*prices(0, ["a", "b"], 80), members=1, target_transform="log", seed=0)
    sh.train(net, *prices(1, ["a"], 40), sample_weight=np.full(40, 7.0))
    for x, y in prices(0, ["b"], 200), prices(1, ["a"], 200):
        assert rmse(np.log(net(x)), np.log(y)) < 0.03


@pytest.mark.once
def test_a_new_range_keeps_what_was_known_of_gaps(rng):
    def readings(low, rows, gaps):
        x, is_gap = rng.uniform([low, 0], [low + 3, 1], (rows, 2)), rng.random(rows) < gaps
        y = np.sin(2 * x[:, 0]) + np.where(is_gap, 2 * np.cos(x[:, 0]), x[:, 1])
        x[is_gap, 1] = np.nan
        return x, y + rng.normal(0, 0.05, rows)

    net = sh.fit(*readings(0, 200, gaps=0.3), members=1, seed=0)
    assert sh.train(net, *readings(3, 80, gaps=0)).plan.rehearses
    for x, y in readings(0, 200, gaps=1), readings(0, 200, gaps=0), readings(3, 200, gaps=0):
        assert rmse(net(x), y) < 0.08


@pytest.mark.once
def test_a_new_range_does_not_apply_class_weights_twice_to_the_old_one(rng):
    def train_on(low):
        x, is_rare = rng.uniform(low, low + 1, 300), np.arange(300) % 5 == 0
        return sh.train(net, x, is_rare, sample_weight=np.where(is_rare, 4, 1), epochs=30)

    net = sh.Network([1, 3, 1], ["tansig", "logsig"], seed=0)
    train_on(0)
    assert train_on(1).plan.rehearses
    assert net(np.linspace(0, 1)).mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
def test_a_saved_classifier_learns_a_new_range_too(rng, tmp_path):
    def labelled(low, rows):
        x = rng.uniform([low, -1], [low + 3, 1], (rows, 2))
        return x, np.where(np.sin(2 * x[:, 0]) > x[:, 1], "below", "above")

    sh.fit(*labelled(0, 200), members=1, seed=0).save(tmp_path / "net")
    sh.train(net := sh.load(tmp_path / "net"), *labelled(3, 200), epochs=80)
    for x, labels in labelled(0, 500), labelled(3, 500):
        assert np.mean(net.classify(x) == labels) > 0.92


@pytest.mark.once
def test_the_same_rows_again_are_still_weighed_by_their_noise(rng):
    x = rng.uniform(size=(400, 3))
    y = np.exp(1.5 * surface(x)) * rng.normal(1, 0.1, 400)
    net, truth = sh.fit(x, y, members=1, seed=0), np.exp(1.5 * surface(NEW))
    before = rmse(net(NEW), truth)
    sh.train(net, x, y)
    assert rmse(net(NEW), truth) < 1.2 * before


@pytest.mark.parametrize("rows", [3, 9])
def test_a_wild_target_among_a_few_new_rows_is_set_aside(rng, rows):
    net, (x, y) = by_train(*measured(rng)), measured(rng, rows)
    assert not len(sh.train(copy.copy(net), x, y + 20).outliers)  # All of them have changed.
    y[1] = -999
    with pytest.warns(UserWarning, match="outliers"):
        assert sh.train(net, x, y).outliers.tolist() == [1]
    assert rmse(net(NEW), surface(NEW)) < 0.04


@pytest.mark.slow
def test_an_update_allows_for_noise_that_grows_with_the_target(rng):
    x = rng.uniform(size=(1500, 3))
    truth = np.exp(1.5 * surface(x))
    y = truth * rng.normal(1, 0.1, 1500)
    net = sh.fit(x[:400], y[:400], members=1, seed=0)
    before = rmse(net(x[500:]), truth[500:])
    assert not len(sh.train(net, x[400:500], y[400:500]).outliers)
    assert rmse(net(x[500:]), truth[500:]) < 1.05 * before
