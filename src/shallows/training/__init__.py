"""Training: the rows, the objective, the one loop and its record."""

from shallows.training.record import StopReason, TrainingRecord
from shallows.training.train import train

__all__ = ["StopReason", "TrainingRecord", "train"]
