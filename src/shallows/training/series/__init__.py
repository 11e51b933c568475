"""Training a `NARX`: the candidates, the search among them, and their held-out errors."""

from shallows.training.series.record import SeriesRecord
from shallows.training.series.train import train_series

__all__ = ["SeriesRecord", "train_series"]
