"""The contest by which `fit` chooses a network, and what it reports."""

import copy

import numpy as np
import pandas as pd
import pytest
from cases import by_train, measured, rmse, surface

import shallows as sh

NEW = np.random.default_rng(1).uniform(size=(1000, 3))


def prices(rng, rows):
    x = rng.uniform(size=(rows, 3))
    return x, np.exp(1.5 * surface(x) + rng.normal(0, 0.5, rows))


def test_the_record_has_each_rows_prediction_while_it_was_left_out(rng):
    x, y = measured(rng, 120)
    y[5] = np.nan
    net = sh.fit(x, 1000 * y, seed=0)
    found = net.record.cross_validation
    assert np.flatnonzero(np.isnan(found.predictions)).tolist() == [5]
    assert found.error == pytest.approx(np.sqrt(np.nanmean((found.predictions - 1000 * y) ** 2)))
    assert np.sqrt(np.nanmean((net(x) - 1000 * y) ** 2)) < found.error < 70
    errors = dict(found.candidates)
    assert errors[found.chosen] == found.error < errors["linear"] / 3
    assert all(description in repr(net.record) for description in errors)


@pytest.mark.once
@pytest.mark.parametrize("hidden", [(), (5,)])
def test_a_rows_own_target_has_next_to_no_say_in_its_prediction(hidden, rng):
    x, y = measured(rng, 40)
    highest, options = y.argmax(), {"hidden": hidden, "folds": 5, "loss": "mse", "seed": 0}
    before, after = (
        sh.fit(x, y - 5 + slip * (np.arange(40) == highest), **options) for slip in (0, 1)
    )
    change = after.record.cross_validation.predictions - before.record.cross_validation.predictions
    assert abs(change[highest]) < 0.05 < (after(x) - before(x))[highest]


@pytest.mark.once
def test_inputs_that_are_chosen_from_noise_do_not_flatter_the_error(rng):
    found = sh.fit(rng.normal(size=(60, 200)), y := rng.normal(size=60), seed=0).record
    assert min(error for _, error in found.cross_validation.candidates) > 0.9 * y.std()


def test_classes_are_judged_by_their_log_loss(rng):
    x, y = measured(rng, 100)
    labels = np.digitize(y, [1, 2])
    found = sh.fit(x, labels, task="classification", seed=0).record.cross_validation
    np.testing.assert_allclose(found.predictions.sum(axis=1), 1, rtol=1e-6)
    assert found.error == pytest.approx(-np.log(found.predictions[range(100), labels]).mean())
    assert found.error < 0.5


@pytest.mark.once
@pytest.mark.parametrize(
    "options",
    [
        {"folds": 0},
        {"hidden": 3},
        {"trainer": "lm"},
        {"validation": 0.2},
        {"goal": 1},
        {"epochs": 3},
    ],
    ids=str,
)
def test_there_is_no_contest_where_the_user_has_decided(options, rng):
    assert sh.fit(*measured(rng, 40), seed=0, **options).record.cross_validation is None


@pytest.mark.once
@pytest.mark.parametrize("trainer", ["auto", "lbfgs"])
def test_a_number_of_folds_checks_a_network_of_ones_own_and_keeps_it(trainer, rng):
    x = rng.normal(size=(60, 2))
    net = sh.fit(x, x[:, 0] + rng.normal(size=60), hidden=3, folds=6, trainer=trainer, seed=0)
    found = net.record.cross_validation
    assert net.sizes == (2, 3, 1)
    assert "linear" in dict(found.candidates)
    assert np.isfinite(found.predictions).sum() == (60 if trainer == "auto" else 10)


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"folds": 1}, "folds must be"),
        ({"folds": "many"}, "folds must be"),
        ({"folds": 41}, "only 40"),
        ({"folds": 3, "groups": np.arange(40) % 2}, "only 2"),
        ({"folds": 3, "validation": 0.2}, "Give only one"),
        ({"target_transform": "sqrt"}, "target_transform must be"),
    ],
)
def test_folds_that_cannot_be_had_are_refused(options, match, rng):
    with pytest.raises((TypeError, ValueError), match=match):
        sh.fit(*measured(rng, 40), **options)


@pytest.mark.once
def test_a_group_or_a_copy_never_vouches_for_its_own(rng):
    group = np.arange(120) // 6
    x, y = rng.normal(size=(20, 2))[group], rng.normal(size=20)[group]
    for rows, options in (x, {}), (x + rng.normal(0, 0.1, x.shape), {"groups": group}):
        record = sh.fit(rows, y, seed=0, **options).record
        assert record.cross_validation.error > 0.8 * y.std()
        assert np.isfinite(record.cross_validation.predictions).all()
        assert not len(record.validation_rows)


@pytest.mark.once
@pytest.mark.slow
def test_of_many_rows_one_part_is_left_out(rng):
    x, y = measured(rng, 12_000)
    net = sh.fit(x, y, members=1, seed=0)
    found = net.record.cross_validation
    assert np.isfinite(found.predictions).sum() == pytest.approx(2500, rel=0.05)
    assert found.error == pytest.approx(0.05, rel=0.1)
    assert rmse(net(NEW), surface(NEW)) < 0.01


@pytest.mark.once
def test_a_time_limit_covers_the_contest(rng):
    record = sh.fit(*measured(rng), max_time=0, seed=0).record
    assert (len(record.cross_validation.candidates), record.stop_reason) == (1, "max_time")


@pytest.mark.float64
@pytest.mark.slow
def test_a_chosen_logarithm_predicts_the_mean_and_one_that_is_asked_for_the_median(rng, tmp_path):
    x, y = prices(rng, 300)
    chosen, asked = (sh.fit(x, y, target_transform=each, seed=0) for each in ("auto", "log"))
    median = np.exp(1.5 * surface(NEW))
    assert chosen.output_scaling.log
    assert np.median(chosen(NEW) / median) == pytest.approx(np.exp(0.125), rel=0.06)
    for each in asked(NEW), chosen.quantile(NEW, 0.5):
        assert np.median(each / median) == pytest.approx(1, rel=0.06)
    chosen.save(tmp_path / "net")
    loaded = sh.load(tmp_path / "net")
    np.testing.assert_array_equal(loaded.predict(3 * NEW, True), chosen.predict(3 * NEW, True))
    np.testing.assert_array_equal(loaded.interval(NEW), chosen.interval(NEW))
    assert not sh.fit(x, y, target_transform=None, seed=0).output_scaling.log


@pytest.mark.once
def test_a_noisy_logarithm_does_not_run_away_beyond_the_rows(rng):
    x = rng.uniform(size=(200, 4))
    y = np.exp(x.sum(axis=1) + rng.normal(0, 0.3, 200))
    net, far = sh.fit(x, y, seed=0), np.full((1, 4), 1.8)
    assert net.output_scaling.log
    assert y.max() < net(far) < 2 * y.max()
    slope = (net(far + 1e-6) - net(far - 1e-6)) / 2e-6
    assert net.jacobian(far).sum() == pytest.approx(slope[0], rel=1e-5)


@pytest.mark.float64
def test_quantiles_follow_noise_that_is_skewed(rng):
    x = rng.uniform(size=(4500, 3))
    y = surface(x) + 0.2 * rng.exponential(size=4500)
    net = by_train(x[:1500], y[:1500], epochs=30)
    for p in 0.05, 0.5, 0.95:
        assert np.mean(y[1500:] < net.quantile(x[1500:], p)) == pytest.approx(p, abs=0.03)
    low, high = net.interval(NEW, 0.9)
    np.testing.assert_allclose([low, high], [net.quantile(NEW, p) for p in (0.05, 0.95)])
    assert (high - net(NEW) > 1.5 * (net(NEW) - low)).all()
    with pytest.raises(ValueError, match="p must be"):
        net.quantile(NEW, 95)


@pytest.mark.once
@pytest.mark.slow
def test_one_more_row_or_a_jitter_in_the_ninth_digit_changes_little(rng):
    x, y = measured(rng, 201)
    first = sh.fit(x[:200], y[:200], seed=0)(NEW)
    for rows in (x, y), (x[:200] * rng.normal(1, 1e-9, (200, 3)), y[:200]):
        assert rmse(sh.fit(*rows, seed=0)(NEW), first) < rmse(first, surface(NEW))


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.parametrize("is_still", [False, True])
@pytest.mark.parametrize("fitted", [lambda x, y: sh.fit(x, y, seed=0), None], ids=["fit", "train"])
def test_a_network_that_began_with_few_rows_is_as_good_as_a_new_one(fitted, is_still, rng):
    def built(x, y):
        sh.train(net := sh.Network([10, 10, 1], seed=0), x, y)
        return net

    x, fitted = rng.uniform(size=(1000, 10)), fitted or built
    x[:25, 1] = 0.5 + (x[:25, 1] - 0.5) * (1e-4 if is_still else 1)
    y = surface(x) + rng.normal(0, 0.05, 1000)
    sh.train(net := fitted(x[:25], y[:25]), x[:500], y[:500])
    new, truth = x[500:], surface(x[500:])
    assert rmse(net(new), truth) < 1.25 * rmse(fitted(x[:500], y[:500])(new), truth)
    assert net.is_ensemble == (net.model.members > 1) or fitted is not built


@pytest.mark.once
def test_a_line_that_was_chosen_gains_hidden_layers_only_when_new_rows_bend(rng):
    x, more = rng.uniform(size=(200, 3)), rng.uniform(size=(100, 3))
    line = sh.fit(x, x.sum(axis=1) + rng.normal(0, 0.05, 200), seed=0)
    assert len(line.layers) == 1
    for bend in 0, 3:
        y = more.sum(axis=1) + bend * more[:, 0] * more[:, 1] + rng.normal(0, 0.05, 100)
        sh.train(net := copy.copy(line), more, y)
        assert (len(net.layers) > 1) == bool(bend)
        assert rmse(net(NEW), NEW.sum(axis=1) + bend * NEW[:, 0] * NEW[:, 1]) < 0.05


@pytest.mark.once
def test_weights_that_another_optimiser_left_get_bars_of_the_size_of_their_errors(rng):
    x = rng.uniform(size=(40, 3))
    net = sh.fit(x, surface(x), hidden=(12, 8), epochs=10, seed=0)
    sh.train(net, x, surface(x), trainer="lbfgs", validation=None, epochs=100)
    net.parameters = net.parameters
    sh.train(net, x, surface(x), epochs=0)
    deviation = np.sqrt(np.mean(net.predict(NEW, return_std=True)[1] ** 2))
    assert 1 / 4 < deviation / rmse(net(NEW), surface(NEW)) < 4


@pytest.mark.once
def test_a_sum_of_curves_has_the_slopes_of_its_predictions(rng):
    table = pd.DataFrame(rng.uniform(size=(400, 8)), columns=list("abcdefgh"))
    net = sh.fit(table, np.sin(5 * table).sum(axis=1) + rng.normal(0, 0.3, 400), seed=0)
    assert net.record.cross_validation.chosen.startswith("additive")
    slopes = (net(table.assign(c=table["c"] + 1e-6)) - net(table)) / 1e-6
    np.testing.assert_allclose(net.jacobian(table)[:, 0, 2], slopes, atol=1e-3)


@pytest.mark.once
@pytest.mark.parametrize(
    "options", [{"target_transform": None}, {"target_transform": "log"}, {"folds": 0}], ids=str
)
def test_a_network_is_chosen_again_as_it_was_at_first(options, rng, tmp_path):
    x, y = prices(rng, 120)
    sh.fit(x[:60], y[:60], seed=0, **options).save(tmp_path / "net")
    sh.train(net := sh.load(tmp_path / "net"), x, y)
    np.testing.assert_allclose(net(NEW), sh.fit(x, y, seed=0, **options)(NEW))


@pytest.mark.slow
def test_an_output_that_is_always_zero_has_no_say(rng):
    x = rng.uniform(size=(200, 2))
    y = np.c_[np.sin(9 * x[:, 0]) + rng.normal(0, 0.05, 200), np.zeros(200)]
    assert np.std(sh.fit(x, y, seed=0)(x) - y) < 0.1


def test_the_winner_keeps_half_of_the_time_however_long_the_contest_takes(rng):
    assert sh.fit(*measured(rng), max_time=1e-4, seed=0).record.plan.max_time == 5e-5


@pytest.mark.parametrize("rows", [4, 5, 7])
def test_too_few_rows_for_a_contest_are_not_taken_to_have_no_noise(rng, rows):
    x = rng.uniform(size=(rows, 2))
    low, high = sh.fit(x, x @ [1, 2] + rng.normal(0, 0.1, rows), seed=0).interval(x)
    again = x @ [1, 2] + rng.normal(0, 0.1, (200, rows))
    assert np.mean((low < again) & (again < high)) > 0.7
