"""The plots show the numbers that they were given, and draw without a warning."""

import importlib
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh

pytest.importorskip("matplotlib").use("agg")
plt = importlib.import_module("matplotlib.pyplot")
plot = importlib.import_module("shallows.plot")

once = pytest.mark.once


@pytest.fixture(autouse=True)
def draw_and_close_every_figure():
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()
    finally:
        plt.close("all")


def texts(artists):
    return [artist.get_text() for artist in artists]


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
    record = sh.train(sh.Network([1, 3, 1], seed=0), x, x**2, epochs=5, validation=validation)
    ax = plot.training(record)
    *curves, best = ax.lines
    expected = [record.loss, record.validation_loss] if validation else [record.loss]
    assert_array_equal([curve.get_ydata() for curve in curves], expected)
    assert best.get_xdata()[0] == record.best_epoch
    assert ax.get_yscale() == "log"


@once
def test_a_loss_that_reaches_zero_is_not_hidden_by_a_log_scale():
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
    record = sh.train(sh.Network([2, 1], ["hardlim"], seed=0), x, y, trainer="perceptron")
    assert record.loss[-1] == 0
    assert plot.training(record).get_yscale() == "linear"


def test_regression_pairs_a_column_with_a_vector(backend):
    ax = plot.regression(backend.asarray([1, 2, 3]), backend.asarray([[1.0], [2.0], [4.0]]))
    assert_array_equal(ax.collections[0].get_offsets(), [[1, 1], [2, 2], [3, 4]])
    assert texts(ax.get_legend().texts) == ["R² = 0.5000"]


@once
def test_regression_scores_each_output_under_its_name():
    y = pytest.importorskip("pandas").DataFrame({"heat": [1, 2, 3], "$^$": [5, 5, 5]})
    legend = plot.regression(y, [[2, 5], [2, 5], [2, 6]]).get_legend()
    assert texts(legend.texts) == ["heat: R² = 0.0000", r"\$^\$: constant target"]


@once
@pytest.mark.parametrize(
    ("y", "predicted", "classes"),
    [
        ([0, 1, 1, 1], [0, 0, 1, 1], ["0", "1"]),
        ([-1, 1, 1, 1], [[-1.0], [-1.0], [1.0], [1.0]], ["-1", "1"]),
        ([False, True, True, True], [0.1, 0.4, 0.6, 1], ["False", "True"]),
        (list("abbb"), np.array(list("aabb"), object), ["a", "b"]),
        (list("abbb"), [[0.9, 0.1], [0.6, 0.4], [0.2, 0.8], [0, 1]], ["a", "b"]),
        ([1, 2, 2, 2], np.eye(2)[[0, 0, 1, 1]], ["1", "2"]),
        (np.eye(2)[[0, 1, 1, 1]], np.eye(2)[[0, 0, 1, 1]], ["0", "1"]),
    ],
)
def test_confusion_counts_every_kind_of_label(y, predicted, classes):
    ax = plot.confusion(y, predicted)
    assert_array_equal(ax.images[0].get_array(), [[1, 0], [1, 2]])
    assert texts(ax.texts) == ["1", "0", "1", "2"]
    assert texts(ax.get_xticklabels()) == texts(ax.get_yticklabels()) == classes
    assert ax.get_title() == "75.0% correct"


def test_confusion_keeps_a_class_that_no_target_has(backend):
    ax = plot.confusion(backend.asarray([0, 2]), backend.asarray(np.eye(3)[[1, 2]]))
    assert_array_equal(ax.images[0].get_array(), [[0, 1, 0], [0, 0, 0], [0, 0, 1]])


@once
def test_many_classes_get_colours_and_fewer_labels():
    labels = np.arange(200, dtype="uint8")
    ax = plot.confusion(labels, labels)
    assert_array_equal(ax.images[0].get_array(), np.eye(200))
    assert (len(ax.texts), len(ax.get_xticks())) == (0, 20)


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
    assert ax.get_title() == f"RMSE {np.sqrt(np.mean((mean - y[:, 1])[3:] ** 2)):.3g}"

    model = random_narx(variances=None)
    ax = plot.simulation(model, x, y, steps=2)
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), model.predict(x, y, 2)[:, 0])
    assert not ax.collections
    with pytest.raises(ValueError, match="below 2"):
        plot.simulation(model, x, y, output=2)
    with pytest.raises(ValueError, match="one at a time"):
        plot.simulation(model, [x, x], [y, y])
