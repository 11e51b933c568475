"""A network whose outputs are the points of a curve is drawn in a few panels."""

import numpy as np
import pandas as pd
import pytest
from drawing import once, plot, plt, texts
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh

TIMES = np.arange(30) / 2
X = pd.DataFrame({"gain": np.linspace(1, 2, 26), "maker": ["Acme", "Borg"] * 13})
Y = pd.DataFrame(
    np.outer(X["gain"], np.sin(TIMES)) + np.random.default_rng(0).normal(0, 0.1, (26, 30)),
    columns=TIMES.astype(str),
)


@pytest.fixture(scope="module")
def net():
    return sh.fit(X, Y, hidden=[], members=1, folds=2, seed=0)


def test_a_row_has_its_curve_its_band_and_its_measured_points(net, host):
    x, y = X[3:5], Y[3:5].copy()
    y.loc[4, "1.0"] = np.nan
    ax = plot.curves(net, x, y[y.columns[::-1]], level=0.5)[1]
    mean, low, high = (host(each)[1] for each in (net(x), *net.interval(x, 0.5)))
    assert_allclose(ax.lines[0].get_xydata(), np.c_[TIMES, mean], atol=1e-6)
    band, points = ax.collections
    assert_allclose(np.unique(band.get_paths()[0].vertices[:, 1]), np.sort([*low, *high]), 0, 1e-6)
    assert_allclose(points.get_offsets()[:, 1].compressed(), y.loc[4].dropna())
    assert texts(ax.get_legend().texts) == [f"RMSE {((y.loc[4] - mean) ** 2).mean() ** 0.5:.3g}"]


@once
def test_one_row_may_be_a_vector_or_a_row_of_a_table(net):
    ax = plt.subplots()[1]
    for y in Y.iloc[3][::-1], Y.to_numpy()[3], Y[3:4]:
        assert plot.curves(net, X.iloc[3], y, ax=ax) is ax
        assert_array_equal(ax.collections[-1].get_offsets()[:, 1], Y.iloc[3])


@once
def test_of_many_rows_six_are_drawn_and_may_share_a_panel(net):
    ax = plot.curves(net, X, ax=plt.subplots()[1])
    assert texts(ax.get_legend().texts) == [f"row {row}" for row in range(0, 26, 5)]
    assert_allclose([line.get_ydata() for line in ax.lines], net(X[::5]))


@once
def test_the_points_lie_at_what_is_given_or_else_at_their_numbers():
    net, days = sh.Network([1, 3]), pd.date_range("2024-03-01", periods=3)
    net.parameters = [1, 4, 9, 0, 0, 0]
    ax = plot.curves(net, [1])
    assert_array_equal(ax.lines[0].get_data(), [[0, 1, 2], [1, 4, 9]])
    assert not ax.collections
    plot.curves(net, [1], at=pd.Series([30, 10, 20], name="hertz"), ax=ax)
    assert_array_equal(ax.lines[1].get_data(), [[10, 20, 30], [4, 9, 1]])
    assert ax.get_xlabel() == "hertz"
    assert_array_equal(plot.curves(net, [1], at=days).lines[0].get_xdata(), days)


@once
def test_what_makes_no_curves_is_refused_before_a_figure_opens(net):
    for arguments, message in [
        ({"at": TIMES[1:]}, "each of the 30 outputs"),
        ({"y": Y.to_numpy().T}, r"needs \(26, 30\)"),
        ({"x": X[:0]}, "no rows"),
        ({"net": sh.Network([2, 1])}, "Use response"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot.curves(**{"net": net, "x": X} | arguments)
    assert not plt.get_fignums()


@once
def test_the_plots_of_values_pool_the_points_of_the_curves(net):
    for ax in plot.cross_validation(net), plot.regressions(net, X, Y).item():
        assert [len(each.get_offsets()) for each in ax.collections] == [Y.size]
    curve, _ = plot.coverage(net, X, Y).lines
    low, high = net.interval(X)
    assert curve.get_ydata()[-2] == np.mean((low <= Y) & (high >= Y))


@once
def test_the_response_is_that_of_six_outputs_or_of_those_chosen(net):
    ax = plot.response(net, X, "gain", ax=plt.subplots()[1])
    assert texts(ax.get_legend().texts) == ["0.0", "3.0", "6.0", "8.5", "11.5", "14.5"]
    for ax in plot.response(net, X, "gain", output=["1.5", 3], at={"maker": "Acme"}):
        gains, drawn = ax.lines[0].get_data()
        assert_allclose(drawn, net(pd.DataFrame({"gain": gains, "maker": "Acme"}))[:, 3])
    with pytest.raises(ValueError, match=r"no output 30.*from 0 to 29"):
        plot.response(net, X, output=30)
