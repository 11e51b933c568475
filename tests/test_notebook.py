"""A notebook shows networks and records as well-formed HTML, in which users' text stays text."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import shallows as sh

pytestmark = pytest.mark.once

MARKUP = "<b>R&D</b>"


def shown(thing):
    page = ElementTree.fromstring(thing._repr_html_().replace("<br>", "<br/>"))
    assert page.find(".//b") is None
    return page


def rows(page):
    return [[cell.text for cell in row] for row in page.iter("tr")]


def test_a_network_shows_its_layers_columns_and_classes():
    table = pd.DataFrame({MARKUP: np.arange(20.0), "site": [MARKUP, "Leeds"] * 10})
    net = sh.Ensemble([2, 3, 2], ["logsig", "softmax"], members=2, seed=0)
    sh.train(net, table, table["site"].rename("y"), epochs=1)
    net.layers[1].frozen = True
    page = shown(net)
    assert ["1 (frozen)", "3", "2", "softmax"] in rows(page)
    assert rows(page)[-2:] == [[MARKUP, "number", None], ["site", "category", f"{MARKUP}, Leeds"]]
    text = "".join(page.itertext())
    assert f"Ensemble of 2 networks: {len(net.parameters)} weights" in text
    assert f"the probability of {MARKUP}, Leeds" in text


def test_a_wide_network_shows_only_its_first_columns():
    assert rows(shown(sh.Network([784, 1])))[-1] == ["and 754 more"]


def test_a_record_shows_its_plan_and_a_falling_curve_for_each_loss():
    x = np.linspace(-1, 1, 50)
    record = sh.train(sh.Network([1, 3, 1], seed=0), x, x**2, trainer="lm", epochs=5)
    page = shown(record)
    assert "15% of the rows held out" in "".join(page.itertext())
    training, _ = (line.get("points").split() for line in page.iter("polyline"))
    depths = [float(point.split(",")[1]) for point in training]
    assert len(depths) == 6
    assert depths == sorted(depths)


@pytest.mark.parametrize("losses", [[1.0], [0.0, 0.0], [1.0, 0.5, 0.0], [1, 9, np.inf, np.nan]])
def test_losses_that_have_no_logarithm_are_left_out_of_the_curve(losses):
    record = sh.train(sh.Network([1, 1], seed=0), [0, 1], [0, 1], epochs=0)
    record.loss = losses
    points = [line.get("points").split() for line in shown(record).iter("polyline")]
    assert [len(each) for each in points] == [2] * (len(losses) > 2)


def test_a_narx_and_its_record_show_settings_and_errors(rng):
    model = sh.NARX([0], [1], hidden=[])
    assert ["hidden", "[]"] in rows(shown(model))
    x = pd.DataFrame({MARKUP: rng.normal(size=60)})
    record = sh.train(model, x, x[MARKUP].cumsum().rename("level"))
    assert rows(shown(model))[-2:] == [["inputs", MARKUP], ["outputs", "level"]]
    assert [row[0] for row in rows(shown(record))[1:]] == ["model", "linear", "persistence"]
