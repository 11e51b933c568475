"""What the methods that step along the gradient share, in full batches or mini-batches."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import number_within, whole_number
from shallows.backend import Array, Backend, Formula, Numbers
from shallows.objective import Objective, Point
from shallows.trainers.base import State, Trainer

Schedule: TypeAlias = Callable[[int], float]
"""A function from the epoch, counted from 0, to its learning rate."""


@dataclass(frozen=True)
class FirstOrderState(State):
    moments: tuple[Array, ...]
    steps: NDArray[np.intp]
    """How many steps each member's moments have seen."""
    boost: Numbers
    """What an adaptive method multiplies each member's learning rate by."""
    epoch: int = 0

    def suspended(self, backend: Backend) -> Self:
        moments = tuple(backend.to_numpy(moment).copy() for moment in self.moments)
        return replace(super().suspended(backend), moments=moments)

    def resumed(self, backend: Backend, point: Point) -> Self:
        return replace(self, point=point, moments=tuple(map(backend.asarray, self.moments)))


class FirstOrder(Trainer[FirstOrderState]):
    """A method that is one elementwise formula, with coefficients that change from step to step."""

    learning_rate: float | Schedule
    shuffle: bool = True
    moments: ClassVar[int]
    """How many arrays, shaped like the weights, the formula carries from step to step."""
    update: ClassVar[Formula]
    """``update(xp, gradient, weights, *moments, *coefficients)`` gives the weights and moments."""

    @abstractmethod
    def coefficients(self, rate: Numbers, steps: NDArray[np.intp]) -> Sequence[Numbers]:
        """Return the formula's coefficients, given how many `steps` came before each."""

    def __post_init__(self) -> None:
        if not callable(self.learning_rate):
            number_within("learning_rate", self.learning_rate)
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size)

    def init(self, objective: Objective, weights: Array) -> FirstOrderState:
        members = weights.shape[0]
        return FirstOrderState(
            objective.value(weights)
            if self._takes_mini_batches(objective)
            else objective.evaluate(weights),
            stalled=np.zeros(members, dtype=bool),
            moments=(objective.backend.xp.zeros_like(weights),) * self.moments,
            steps=np.zeros(members, dtype=np.intp),
            boost=np.ones(members),
        )

    def step(self, objective: Objective, state: FirstOrderState) -> FirstOrderState:
        backend, point = objective.backend, state.point
        rate = self._rate(state.epoch) * state.boost
        update, arrays = type(self).update, (point.weights, *state.moments)

        def coefficients(steps: NDArray[np.intp]) -> Sequence[Numbers]:
            values = self.coefficients(rate, steps[:, None] + state.steps)
            zeros = np.zeros((len(steps), len(rate)))
            return [value + zeros for value in values]

        batch_size = self.batch_size or objective.data.rows
        if self._takes_mini_batches(objective):
            order = state.epoch if self.shuffle else None
            point, moments = objective.mini_batch_epoch(
                update, arrays, coefficients, batch_size, order
            )
        else:
            columns = (
                backend.xp.astype(backend.asarray(each.T), point.weights.dtype)
                for each in coefficients(np.arange(1))
            )
            results = backend.fuse(update)(point.gradient, *arrays, *columns)
            point, moments = objective.evaluate(results[0]), results[1:]
        steps = state.steps + math.ceil(objective.data.rows / batch_size)
        return replace(state, point=point, moments=moments, steps=steps, epoch=state.epoch + 1)

    def _takes_mini_batches(self, objective: Objective) -> bool:
        return self.batch_size is not None and self.batch_size < objective.data.rows

    def _rate(self, epoch: int) -> float:
        if not callable(self.learning_rate):
            return self.learning_rate
        return number_within(f"The rate of epoch {epoch}", self.learning_rate(epoch), ends="[)")
