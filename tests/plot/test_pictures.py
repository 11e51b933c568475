"""The plots show the numbers that they were given, and draw without a warning."""

import importlib
import sys

import numpy as np
import pandas as pd
import pytest
from drawing import once, plot, plt, texts
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh
from shallows.series.residuals import residuals_of


def heights(ax):
    return [bar.get_height() for bar in ax.patches]


@once
def test_the_function_is_blue_and_its_derivative_red():
    ax = plt.subplots()[1]
    assert plot.transfer("tanh", ax=ax) is ax
    value, slope = ax.lines
    n = value.get_xdata()
    assert (value.get_color(), slope.get_color()) == ("blue", "red")
    assert_allclose(value.get_ydata(), np.tanh(n))
    assert_allclose(slope.get_ydata(), np.cosh(n) ** -2)


@once
def test_softmax_of_a_pair_is_drawn_as_the_logistic():
    n, a = plot.transfer(sh.softmax).lines[0].get_data()
    assert_allclose(a, 1 / (1 + np.exp(-n)))


@once
def test_a_threshold_is_shown_from_both_sides():
    assert set(plot.transfer("hardlims").lines[0].get_ydata()) == {-1, 1}


@once
def test_a_pole_neither_flattens_the_curve_nor_is_drawn_through():
    ax = plot.transfer("netinv")
    n, a = ax.lines[0].get_data()
    assert 2 < ax.get_ylim()[1] < 50
    assert np.isnan(a[n == 0]).tolist() == [True]


def test_bars_of_net_input_stand_over_bars_of_output(backend):
    n = [0, 1, -0.5, 0.5]
    upper, lower = plot.bars("softmax", backend.asarray(n))
    assert heights(upper) == n
    assert_allclose(heights(lower), [0.17, 0.46, 0.10, 0.28], atol=0.005)
    assert upper.get_position().y0 > lower.get_position().y1


@once
def test_bars_take_a_pair_of_axes_or_split_one():
    left, right = plt.subplots(2, 2)[1].T
    assert plot.bars("poslin", [[-1], [2]], ax=left) == tuple(left)
    assert heights(left[1]) == [0, 2]
    whole = right[0].get_position()
    upper, lower = plot.bars("poslin", [-1, 2], ax=right[0])
    assert upper is right[0]
    assert lower.get_position().y0 == pytest.approx(whole.y0)


@once
@pytest.mark.parametrize("validation", [0.2, None])
def test_training_curves_are_the_record(validation):
    x = np.linspace(-1, 1, 50)
    record = sh.train(
        sh.Network([1, 3, 1], seed=0), x, x**2, epochs=5, validation=validation, test=(x[:9], x[:9])
    )
    ax = plot.training(record)
    *curves, best = ax.lines
    expected = [record.loss, record.validation_loss] if validation else [record.loss]
    assert_array_equal([curve.get_ydata() for curve in curves], [*expected, record.test_loss])
    assert best.get_xdata()[0] == record.best_epoch
    assert ax.get_yscale() == "log"


@once
def test_a_loss_that_reaches_zero_is_not_hidden_by_a_log_scale():
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
    record = sh.train(sh.Network([2, 1], ["hardlim"], seed=0), x, y, trainer="perceptron")
    assert record.loss[-1] == 0
    assert plot.training(record).get_yscale() == "linear"


@once
def test_labelled_runs_have_a_colour_each():
    x, ax = np.linspace(-1, 1, 50), None
    for name in "lm", "_scg":
        record = sh.train(sh.Network([1, 3, 1], seed=0), x, x**2, trainer=name.strip("_"), epochs=5)
        ax = plot.training(record, label=name, ax=ax)
    entries = ["lm, training", "lm, validation", " _scg, training", " _scg, validation"]
    assert texts(ax.get_legend().texts) == entries
    colours = [line.get_color() for line in ax.lines]
    assert colours[0] == colours[1] == colours[2] != colours[3] == colours[4] == colours[5]


@once
@pytest.mark.parametrize(
    ("draw", "arguments", "error", "message"),
    [
        (plot.transfer, ["tansg"], ValueError, "Did you mean"),
        (plot.bars, ["softmax", np.eye(2)], ValueError, "one vector"),
        (plot.bars, ["softmax", []], ValueError, "with values"),
        (plot.training, [[3, 2, 1]], TypeError, "what train returns"),
        (plot.regression, [[1, 2], [1, 2, 3]], ValueError, "must match"),
        (plot.regression, [np.ones((2, 50))] * 2, ValueError, r"y\.T"),
        (plot.regression, [[1, 2], [1, np.nan]], ValueError, "predicted has NaN.* row 1"),
        (plot.confusion, [[0, 1], [0]], ValueError, "same samples"),
        (plot.confusion, [np.eye(3), np.ones((3, 2))], ValueError, "same classes"),
        (plot.confusion, [["a", "b"], [0, 1]], TypeError, "text"),
        (plot.confusion, [["a", "b"], np.eye(3)[:2]], ValueError, "cannot be matched"),
        (plot.confusion, [[0, 1], [0.5, 1.5]], ValueError, "use regression"),
        (plot.confusion, [np.arange(5000)] * 2, ValueError, "at most 1000"),
        (plot.confusion, [[0, 1], [0, np.nan]], ValueError, "predicted has NaN in row 1"),
        (plot.errors, [[np.nan], [1]], ValueError, "all NaN"),
        (plot.errors, [[1, np.inf], [1, 2]], ValueError, "infinity in row 1"),
        (plot.roc, [[1, 1], [[0.2, 0.8]] * 2], ValueError, "only one class"),
        (plot.calibration, [[0, 1], [-1, 2]], ValueError, "probabilities"),
        (plot.calibration, [[0.5, 7], [0.5, 0.5]], ValueError, "coverage"),
        (plot.regression, [sh.Network([1, 1]), [1]], TypeError, r"Pass y and net\(x\)"),
        (plot.importance, [[1, 2], [1, 2]], TypeError, "must be a Network"),
    ],
)
def test_bad_input_is_refused_before_a_figure_opens(draw, arguments, error, message):
    with pytest.raises(error, match=message):
        draw(*arguments)
    assert not plt.get_fignums()


@once
def test_a_figure_is_not_axes():
    with pytest.raises(TypeError, match="Matplotlib axes"):
        plot.transfer("tansig", ax=plt.figure())


@once
def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delitem(sys.modules, "shallows.plot")
    with pytest.raises(ImportError, match=r"\[plot\]"):
        importlib.import_module("shallows.plot")


def test_a_simulation_is_drawn_beside_its_measurements(random_narx, rng):
    model, (x, y) = random_narx(), rng.normal(size=(2, 30, 2))
    ax = plot.simulation(model, x, y, output=1)
    mean, std = (each[:, 1] for each in model.simulate(x, y[:3], return_std=True))
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], [y[:, 1], mean])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == (mean + 1.96 * std).max()
    rmse = np.sqrt(np.mean((mean - y[:, 1])[3:] ** 2))
    assert texts(ax.get_legend().texts) == ["measured", f"simulated: RMSE {rmse:.3g}"]

    model = random_narx(variances=None)
    axes = plot.simulation(model, x, y, steps=2)
    assert_array_equal([ax.lines[1].get_ydata() for ax in axes], model.predict(x, y, 2).T)
    assert not axes[0].collections
    with pytest.raises(ValueError, match="below 2"):
        plot.simulation(model, x, y, output=2)
    with pytest.raises(ValueError, match="one at a time"):
        plot.simulation(model, [x, x], [y, y])


@once
def test_only_an_index_of_dates_is_labelled_with_dates(random_narx, rng):
    model, (x, y) = random_narx(), rng.normal(size=(2, 30, 2))
    for index, tick in (range(30), "10"), (pd.date_range("2024-03-01", periods=30), "Mar"):
        ax = plot.simulation(model, x, pd.DataFrame(y, index), output=0)
        assert tick in texts(ax.get_xticklabels())


@once
def test_a_simulation_starts_from_the_first_reading(random_narx, rng):
    model, (x, y) = random_narx(), rng.normal(size=(2, 30, 2))
    y[:4] = np.nan
    drawn = plot.simulation(model, x, y, output=0).lines[1].get_ydata()
    assert_array_equal(drawn, model.simulate(x, y[:5])[:, 0])


@once
def test_residuals_are_those_of_one_step_errors(random_narx, rng):
    model, (x, y) = random_narx(), rng.normal(size=(2, 80, 2))
    y[40] = np.nan
    errors = y - model.predict(x, y)
    errors[[41, 43]] = np.nan
    found = residuals_of(errors, x)
    own, _, second = plot.residuals(model, x, y, output=1)
    assert_allclose(own.lines[0].get_ydata(), found.autocorrelation[1, 26:])
    assert_allclose(second.lines[0].get_data(), [found.lags, found.cross_correlation[1, 1]])
    band = second.collections[0].get_paths()[0].vertices[:, 1].max()
    assert band == found.cross_correlation_band[1, 1]
    assert f"p = {found.whiteness_each[1]:.2g} for whiteness" in texts(own.get_legend().texts)[0]
    assert f"p = {found.independence_each[1, 1]:.2g}" in texts(second.get_legend().texts)[0]
    y[::2] = np.nan
    with pytest.raises(ValueError, match="no one-step errors"):
        plot.residuals(model, x, y)
