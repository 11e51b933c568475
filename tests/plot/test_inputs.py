"""The plots of a network's inputs show what it predicts for rows that a user could write."""

import numpy as np
import pandas as pd
import pytest
from drawing import once, plot, plt, texts
from numpy.testing import assert_allclose

import shallows as sh


@pytest.fixture
def table(rng):
    return pd.DataFrame(
        {
            "flow": np.r_[np.linspace(1, 9, 59), np.nan],
            "$maker$": ["Acme", "Borg", "Borg"] * 20,
            "tested": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(60), "D"),
            "new": [True, False, False, False] * 15,
        }
    )


@pytest.fixture
def net(table):
    net = sh.Network([4, 3, 1], seed=0)
    sh.train(net, table, (table["flow"] + table["new"]).rename("head"), epochs=5)
    return net


def usual(**columns):
    day = pd.Timestamp("2024-01-30")
    return pd.DataFrame({"flow": 5.0, "$maker$": "Borg", "tested": day, "new": False} | columns)


@once
def test_importance_is_sorted_and_the_rest_are_summed():
    net = sh.Network([4, 1])
    net.parameters = [1, 4, 2, 2, 0]
    ax = plot.importance(net, [[0] * 4, [1] * 4], top=2)
    assert_allclose([bar.get_width() for bar in ax.patches], np.array([16, 4, 5]) / 25)
    assert texts(ax.get_yticklabels())[::2] == ["input 1", "the other 2"]


def test_the_response_holds_the_other_inputs_at_their_usual_values(net, table):
    ax = plot.response(net, table, level=0.5)
    flows, heads = ax.lines[0].get_data()
    assert (ax.get_xlabel(), ax.get_ylabel(), flows[0], flows[-1]) == ("flow", "head", 1, 9)
    assert_allclose(heads, net(usual(flow=flows)))
    band, (low, high) = ax.collections[0].get_paths()[0], net.interval(usual(flow=flows), 0.5)
    assert_allclose([band.vertices[:, 1].min(), band.vertices[:, 1].max()], [low.min(), high.max()])

    ax = plot.response(net, table, "flow", at={"$maker$": "Acme", "new": True}, label="Acme")
    assert_allclose(
        ax.lines[0].get_ydata(), net(usual(flow=flows, new=True, **{"$maker$": "Acme"}))
    )
    assert texts(ax.get_legend().texts) == ["Acme"]


@once
def test_categories_booleans_and_dates_have_axes_of_their_own(net, table):
    ax = plot.response(net, table, "$maker$", y=table["flow"])
    assert texts(ax.get_xticklabels()) == ["Acme", "Borg"]
    assert_allclose(ax.lines[0].get_ydata(), net(usual(**{"$maker$": ["Acme", "Borg"]})))
    assert ax.collections[1].get_offsets()[:3, 0].tolist() == [0, 1, 1]
    assert_allclose(plot.response(net, table, 3).lines[0].get_ydata(), net(usual(new=[0, 1])))
    days, heads = plot.response(net, table, "tested").lines[0].get_data()
    assert list(days) == sorted(table["tested"])
    assert_allclose(heads, net(usual(tested=days)))


@once
def test_a_classifier_has_one_panel_and_several_outputs_one_each(table):
    x = table[["flow"]]
    classifier, regressor = sh.Network([1, 2], ["softmax"], seed=0), sh.Network([1, 2])
    sh.train(classifier, x, table["$maker$"], epochs=1)
    ax = plot.response(classifier, x)
    assert (texts(ax.get_legend().texts), ax.get_ylabel()) == (["Acme", "Borg"], "probability")
    assert [ax.get_ylabel() for ax in plot.response(regressor, x)] == ["output 0", "output 1"]
    with pytest.raises(ValueError, match="predicts classes"):
        plot.regressions(classifier, x, table["$maker$"])
    with pytest.raises(ValueError, match="Leave y out"):
        plot.response(classifier, x, y=table["$maker$"])


@once
def test_a_column_or_a_category_that_is_not_there_is_refused(net, table):
    with pytest.raises(ValueError, match=r"no column 'speed'.*'flow'"):
        plot.response(net, table, "speed")
    with pytest.raises(ValueError, match=r"no category 'Crane'.*'Acme'"):
        plot.response(net, table, "flow", at={"$maker$": "Crane"})
    with pytest.raises(ValueError, match="does not vary"):
        plot.response(net, table[:1], "flow")
    assert not plt.get_fignums()
