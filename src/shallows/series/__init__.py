"""Networks for time series: their delays, the closed loop, its derivatives and its objective."""

from shallows.series.delays import Delays
from shallows.series.model import SeriesModel
from shallows.series.narx import NARX
from shallows.series.stepping import State

__all__ = ["NARX", "Delays", "SeriesModel", "State"]
