"""What trainers minimise: a loss and a prior on a data set, with its gradient and curvature."""

from shallows.objective.objective import Objective
from shallows.objective.point import Point
from shallows.objective.prior import Prior

__all__ = ["Objective", "Point", "Prior"]
