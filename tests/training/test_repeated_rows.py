"""Copies of rows, repeated readings, and weights."""

import numpy as np
import pytest
from cases import NOISE, by_train, error_and_coverage, every_way, measured, rmse, surface

import shallows as sh
from shallows.data.hashing import row_keys


@every_way
@pytest.mark.parametrize(("copies", "further_noise"), [(6, 0), (3, 0.005), (400, 0)])
def test_copies_and_close_readings_are_as_the_points_alone(rng, fitted, copies, further_noise):
    x, y = measured(rng, 60)
    order = rng.permutation(60 * copies) % 60
    repeated = fitted(x[order], y[order] + rng.normal(0, further_noise, len(order)))
    (error, coverage), (alone, covered) = map(error_and_coverage, (repeated, fitted(x, y)))
    assert error < 1.1 * alone
    assert coverage == pytest.approx(covered, abs=0.04)


@every_way
def test_true_trials_beat_one_reading_and_their_spread_is_in_the_error_bars(rng, fitted):
    x = np.tile(rng.uniform(size=(60, 3)), (5, 1))
    y, new = surface(x) + rng.normal(0, NOISE, 300), rng.uniform(size=(500, 3))
    trials, once = fitted(x, y), fitted(x[:60], y[:60])
    assert rmse(trials(new), surface(new)) < 0.85 * rmse(once(new), surface(new))
    assert 0.9 <= error_and_coverage(trials)[1] <= 0.99


def test_the_record_has_the_loss_on_the_rows_as_given(rng):
    x = np.tile(rng.uniform(size=(40, 3)), (3, 1))
    y, weight = surface(x) + rng.normal(0, 0.3, 120), rng.uniform(size=120)
    net = by_train(x, y, trainer="lm", sample_weight=weight, epochs=3)
    record, squares = net.record, (net(x) - y) ** 2
    is_held = np.isin(np.arange(120), record.validation_rows)
    assert (is_held.reshape(3, 40) == is_held[:40]).all()
    for losses, rows in (record.loss, ~is_held), (record.validation_loss, is_held):
        expected = np.average(squares[rows], weights=weight[rows])
        assert losses[record.best_epoch] == pytest.approx(expected)


def test_a_wild_reading_does_not_spoil_its_twins(rng):
    x = np.tile(rng.uniform(size=(60, 3)), (3, 1))
    y = surface(x) + rng.normal(0, NOISE, 180)
    y[70] = -999
    with pytest.warns(UserWarning, match="outliers"):
        net = by_train(x, y)
    assert net.record.outliers.tolist() == [70]
    assert abs(net(x)[70] - surface(x)[70]) < 2 * NOISE


def test_labels_that_differ_each_count_as_evidence(rng):
    x = np.repeat(np.arange(12.0), 300)
    chance = np.where(x % 4 == 0, 0.7, 0.3)
    net = sh.Network([1, 12, 1], ["tansig", "logsig"], seed=0)
    sh.train(net, x, rng.uniform(size=len(x)) < chance)
    assert rmse(net(x), chance) < 0.06


@every_way
def test_rows_with_no_weight_are_as_good_as_absent(rng, fitted):
    x, y = measured(rng)
    weighted = fitted(x, y, sample_weight=np.arange(300) < 25)
    np.testing.assert_allclose(weighted(x), fitted(x[:25], y[:25])(x), atol=0.01)


@pytest.mark.parametrize(("jitter", "tolerance"), [(0, 0.002), (1, 0.02)])
def test_weights_that_balance_the_classes_give_even_odds(rng, jitter, tolerance):
    y, x = np.arange(40) % 4 == 0, np.c_[np.ones(40), jitter * rng.normal(size=40)]
    net = sh.fit(x, y, sample_weight=np.where(y, 3, 1), members=2, seed=0)
    np.testing.assert_allclose(net(x).mean(axis=0), 0.5, atol=tolerance)


@pytest.mark.once
def test_rows_share_a_key_only_if_they_are_equal(rng):
    grid = np.stack(np.meshgrid(*[[-2, -1, -0.5, 0, 0.5, 1, 2, np.nan]] * 6), -1).reshape(-1, 6)
    assert len(np.unique(row_keys(grid))) == len(grid)
    same = np.where(grid == 0, -0.0, np.where(np.isnan(grid), -np.nan, grid)).astype("float32")
    np.testing.assert_array_equal(row_keys(np.asfortranarray(same)), row_keys(grid))
