"""System identification, or training a `NARX`: candidates, the search, and held-out errors.

Importing this registers it with `train`.
"""

from shallows.identification.record import SeriesRecord
from shallows.identification.train import train_series

__all__ = ["SeriesRecord", "train_series"]
