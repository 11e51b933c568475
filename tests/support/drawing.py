"""What the tests of the plots share. Importing it skips them where Matplotlib is missing."""

import importlib

import pytest

pytest.importorskip("matplotlib").use("agg")
plt = importlib.import_module("matplotlib.pyplot")
plot = importlib.import_module("shallows.plot")

once = pytest.mark.once


def texts(artists):
    return [artist.get_text() for artist in artists]
