"""The plots of predicted values show the right rows, in a panel for each output."""

import numpy as np
import pandas as pd
import pytest
from drawing import once, plot, plt, texts
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh


def legend(ax):
    return texts(ax.get_legend().texts)


def test_regression_pairs_a_column_with_a_vector(backend):
    ax = plot.regression(backend.asarray([1, 2, 3]), backend.asarray([[1.0], [2.0], [4.0]]))
    assert_array_equal(ax.collections[0].get_offsets(), [[1, 1], [2, 2], [3, 4]])
    assert legend(ax) == ["R² = 0.5000"]


@once
def test_each_output_has_a_panel_unless_one_axes_is_given():
    y = pd.DataFrame({"heat": [1, 2, 3, None], "$^$": [5, 5, 5, 5]})
    predicted = [[2, 5], [2, 5], [2, 6], [99, 5]]
    left, right = plot.regression(y, predicted)
    assert (left.get_xlabel(), legend(left)) == ("target heat", ["R² = 0.0000"])
    shared = plot.regression(y, predicted, ax=plt.subplots()[1])
    assert legend(shared) == ["heat: R² = 0.0000", r"\$^\$: constant target"]
    plot.regression(y, y[["$^$", "heat"]].fillna(0), label="exact", ax=[left, right])
    assert legend(left) == ["R² = 0.0000", "exact: R² = 1.0000"]
    with pytest.raises(ValueError, match="3 axes, but 2"):
        plot.regression(y, predicted, ax=plt.subplots(3)[1])


@once
def test_very_many_outputs_are_pooled_unless_each_is_given_a_panel():
    mean = np.tile(np.arange(13.0), (4, 1))
    y = mean + np.c_[[-2, 2, -2, 2]]
    y[:2, 0] = y[:, 1] = np.nan
    ax = plot.regression(y, mean)
    assert [len(each.get_offsets()) for each in ax.collections] == [46]
    plot.regression(y, (y + mean) / 2, label="better", ax=ax)
    assert legend(ax) == ["13 outputs: R² = 0.0000", "better, 13 outputs: R² = 0.7500"]
    ax = plot.errors(y, mean)
    assert sum(bar.get_height() for bar in ax.patches) == 46
    assert legend(ax) == ["13 outputs: RMSE 2, mean 0"]
    assert plot.regression(y, mean, ax=plt.subplots(13)[1])[12].get_xlabel() == "target output 12"
    plt.close()  # So many panels are slow to draw.


@once
def test_too_many_pooled_points_are_thinned_but_the_worst_is_drawn(rng):
    y = rng.normal(size=(100, 5000))
    predicted = y.copy()
    predicted[7, 7] = 50
    points = plot.regression(y, predicted).collections[0].get_offsets()
    assert (len(points) <= 100_000, points[:, 1].max()) == (True, 50)


def test_regressions_part_the_rows_as_training_did(rng):
    x = rng.uniform(size=(80, 2))
    y = pd.DataFrame({"sum": x.sum(axis=1), "difference": x[:, 0] - x[:, 1]})
    y.iloc[7, 0] = -999
    net, held = sh.Network([2, 2], seed=0), [3, 20, 41]
    with pytest.warns(UserWarning, match="outliers"):
        sh.train(net, x[:60], y[:60], validation=held, epochs=3)
    grid = plot.regressions(net, x[:60], y[:60], test=(x[60:], y[60:][["difference", "sum"]]))
    fitted, test = np.setdiff1d(range(60), [*held, 7]), np.arange(60, 80)
    for ax, rows in zip(grid[1], [fitted, held, test, np.r_[fitted, held, test]], strict=True):
        assert_allclose(ax.collections[0].get_offsets(), np.c_[y["difference"], net(x)[:, 1]][rows])
    assert "1 of the rows" in grid[0, 0].figure.get_suptitle()
    with pytest.raises(ValueError, match="rows that it was trained on"):
        plot.regressions(net, x, y)


@once
def test_regressions_of_a_network_with_no_record_take_the_pairs_as_given():
    net, x = sh.Network([1, 1]), np.arange(6.0)
    assert plot.regressions(net, x, x).shape == (1, 1)
    titles = [ax.get_title() for ax in plot.regressions(net, x, x, validation=(x[:2], x[:2]))[0]]
    assert titles == ["training: 6 rows", "validation: 2 rows", "all: 8 rows"]
    with pytest.raises(TypeError, match="pair"):
        plot.regressions(net, x, x, test=0.15)


@once
def test_errors_are_targets_minus_predictions():
    ax = plot.errors([3, 3, 3, 0, np.nan], [0, 0, 0, 0, 0])
    filled = [(bar.get_center()[0].round(), bar.get_height()) for bar in ax.patches]
    assert [bar for bar in filled if bar[1]] == [(0, 1), (3, 3)]
    assert legend(ax) == ["RMSE 2.6, mean 2.25"]
    assert sum(bar.get_height() for bar in plot.errors([1, 2], [1, 2]).patches) == 2


def test_coverage_follows_the_diagonal_until_the_noise_grows(rng):
    x, noise = rng.normal(size=(2, 3000))
    net = sh.Network([1, 1], seed=0)
    sh.train(net, x[:1000], (x + noise)[:1000], epochs=5)
    levels, shares = plot.coverage(net, x[1000:], (x + noise)[1000:]).lines[0].get_data()
    assert_allclose(shares, levels, atol=0.05)
    shares = plot.coverage(net, x, x + 2 * noise).lines[0].get_ydata()
    assert shares[-2] == pytest.approx(0.673, abs=0.04)  # P(|z| < 1.96 / 2)


def test_the_parity_plot_has_the_predictions_for_rows_that_were_left_out(rng):
    x, noise = rng.normal(size=(2, 40))
    net = sh.fit(x, x + noise, hidden=(), folds=4, seed=0)
    points = plot.cross_validation(net).collections[0].get_offsets()
    np.testing.assert_array_equal(points, np.c_[x + noise, net.record.cross_validation.predictions])
    with pytest.raises(ValueError, match="folds=5"):
        plot.cross_validation(sh.fit(x, x + noise, hidden=(), seed=0))


@once
def test_angles_are_compared_the_short_way_round():
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    y = (20 * x + 2 * noise) % 360
    net = sh.fit(x, y, periods={"y": 360}, hidden=[2], folds=2, seed=0)
    y[0] += 720
    for ax in plot.regressions(net, x, y)[0, 0], plot.cross_validation(net):
        assert np.ptp(ax.collections[0].get_offsets(), axis=1).max() < 20
    assert plot.coverage(net, x, y - 360).lines[0].get_ydata()[-1] > 0.9
    assert np.nanmax(np.abs(np.diff(plot.response(net, x).lines[0].get_ydata()))) < 5
    assert legend(plot.errors([359, 1], [1, 359], period=360)) == ["RMSE 2, mean 0"]
