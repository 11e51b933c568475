"""Backpropagation by gradient descent: plain, with momentum, and with an adaptive rate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import number_within
from shallows.backend import Array, Namespace, Numbers
from shallows.objective import Objective
from shallows.objective.members import choose
from shallows.trainers.first_order import FirstOrder, FirstOrderState, Schedule


def _update(
    xp: Namespace, gradient: Array, weights: Array, previous: Array, keep: Array, rate: Array
) -> tuple[Array, Array]:
    step = keep * previous - rate * gradient
    return weights + step, step


@dataclass(frozen=True)
class GradientDescent(FirstOrder):
    """Gradient descent, as in MATLAB's ``traingd``, ``traingdm`` and ``traingdx``.

    ``step = momentum * previous - (1 - momentum) * learning_rate * gradient``, and the first step
    is ``-learning_rate * gradient`` (Rumelhart, Hinton and Williams, 1986).

    Parameters
    ----------
    learning_rate : float or schedule
    momentum : float
        From 0 up to 1. The names ``"gdm"`` and ``"gdx"`` use 0.9.
    adaptive : bool
        After an epoch that lowers the objective, raise the rate by 5%. Undo one that raises it
        by over 4%, cut the rate to 70% and restart the momentum (Vogl and others, 1988).
    batch_size : int, optional
        Rows a step; by default all of them.

    Examples
    --------
    >>> GradientDescent(learning_rate=0.1, momentum=0.9).name
    'gdm'
    """

    learning_rate: float | Schedule = 0.01
    momentum: float = 0.0
    adaptive: bool = False
    batch_size: int | None = None

    moments = 1
    update = _update

    def __post_init__(self) -> None:
        super().__post_init__()
        number_within("momentum", self.momentum, 0, 1, ends="[)")

    @property
    def name(self) -> str:
        return "gdx" if self.adaptive else "gdm" if self.momentum else "gd"

    def coefficients(self, rate: Numbers, steps: NDArray[np.intp]) -> Sequence[Numbers]:
        keep = np.where(steps > 0, self.momentum, 0.0)
        return keep, (1 - keep) * rate

    def step(self, objective: Objective, state: FirstOrderState) -> FirstOrderState:
        trial = super().step(objective, state)
        if not self.adaptive:
            return trial
        point = trial.point
        if point.gradient is None:  # The mean over batches does not say where the epoch ended.
            point = objective.value(point.weights)
        kept = point.value <= 1.04 * state.point.value
        point, moments = choose(
            objective.backend, kept, (point, trial.moments), (state.point, state.moments)
        )
        change = np.select([~kept, point.value < state.point.value], [0.7, 1.05], 1.0)
        return replace(
            trial,
            point=point,
            moments=moments,
            steps=trial.steps * kept,
            boost=state.boost * change,
        )
