"""Pictures of training runs, predictions and networks. Needs the extra ``plot``.

Each function draws on `ax`, or in a new figure, and returns its Matplotlib axes. Where there is a
panel for each output or row, it takes and returns an array of axes.
"""

try:
    import matplotlib.pyplot  # noqa: F401
except ImportError as error:
    raise ImportError(
        "shallows.plot needs Matplotlib. Install the extra 'plot': pip install \".[plot]\" in the "
        "source folder, or pip install matplotlib."
    ) from error

from shallows.plot.classes import calibration, confusion, roc
from shallows.plot.functions import bars, transfer
from shallows.plot.inputs import importance, response
from shallows.plot.predicted_curves import curves
from shallows.plot.through_time import residuals, simulation, training
from shallows.plot.values import coverage, cross_validation, errors, regression, regressions

__all__ = [
    "bars",
    "calibration",
    "confusion",
    "coverage",
    "cross_validation",
    "curves",
    "errors",
    "importance",
    "regression",
    "regressions",
    "residuals",
    "response",
    "roc",
    "simulation",
    "training",
    "transfer",
]
