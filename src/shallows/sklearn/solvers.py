"""scikit-learn's mini-batch solvers, and its rule for when they have converged.

Its objective is ours times a `factor`, so that is what a learning rate and epsilon are adjusted by.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shallows import trainers
from shallows.backend import Array, Namespace, Numbers
from shallows.trainers.first_order import FirstOrder, Schedule
from shallows.training import TrainingRecord

_LEAST_ADAPTIVE_RATE = 1e-6


@dataclass(frozen=True, kw_only=True)
class _Solver(FirstOrder):
    shuffle: bool
    factor: float

    # The last weights win, or a loop of one-epoch warm starts could stand still for ever.
    regularises = True


@dataclass(frozen=True, kw_only=True)
class ScikitAdam(_Solver, trainers.Adam):
    """Adam with an `epsilon`, which is added before the correction for bias."""

    epsilon: float

    def coefficients(self, rate: Numbers, steps: NDArray[np.intp]) -> Sequence[Numbers]:
        rate, _, *forgetting = super().coefficients(rate, steps)
        return rate, np.array(self.epsilon / self.factor), *forgetting


def _update(
    xp: Namespace,
    gradient: Array,
    weights: Array,
    velocity: Array,
    rate: Array,
    momentum: Array,
    ahead: Array,
) -> tuple[Array, Array]:
    new = momentum * velocity - rate * gradient
    return weights + new + ahead * (new - velocity), new


@dataclass(frozen=True, kw_only=True)
class SGD(_Solver):
    """Gradient descent with classical or Nesterov's momentum, which does not damp the rate."""

    learning_rate: float | Schedule
    batch_size: int
    momentum: float
    nesterov: bool

    name = "sgd"
    moments = 1
    update = _update

    def coefficients(self, rate: Numbers, steps: NDArray[np.intp]) -> Sequence[Numbers]:
        momentum = np.full(steps.shape, float(self.momentum))
        return self.factor * rate, momentum, momentum * self.nesterov


@dataclass(frozen=True)
class InverseScaling:
    """A learning rate that falls as a `power` of the number of rows that have been seen."""

    rate: float
    rows: int
    power: float

    def __call__(self, epoch: int) -> float:
        return float(self.rate / (epoch * self.rows + 1) ** self.power)


@dataclass
class Plateau:
    """Stops a run after more than `patience` epochs that improve the loss by less than `tol`.

    Given an `adaptive_rate`, it divides that by 5 instead, until the rate is tiny.
    """

    tol: float
    patience: float
    adaptive_rate: float = 0.0
    _best: float = math.inf
    _idle: int = 0

    def rate(self, epoch: int) -> float:
        """The schedule of the adaptive learning rate."""
        return self.adaptive_rate

    def __call__(self, record: TrainingRecord) -> bool:
        loss = (record.validation_loss or record.loss)[-1]
        self._idle = 0 if loss <= self._best - self.tol else self._idle + 1
        self._best = min(self._best, loss)
        if self._idle > self.patience and self.adaptive_rate > _LEAST_ADAPTIVE_RATE:
            self.adaptive_rate, self._idle = self.adaptive_rate / 5, 0
        return self._idle > self.patience
