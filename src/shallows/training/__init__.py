"""Training: the plan, the one loop, its record and the error bars."""

from shallows.training.fit import fit
from shallows.training.record import StopReason, TrainingRecord
from shallows.training.train import train

__all__ = ["StopReason", "TrainingRecord", "fit", "train"]
