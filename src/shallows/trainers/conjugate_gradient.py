"""The scaled conjugate gradient method."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import number_within
from shallows.backend import Array, Numbers
from shallows.objective import Objective
from shallows.objective.members import choose, dot, pick, times
from shallows.trainers.base import State, Trainer

_OVERFLOWED = -8.0
"""The comparison ratio given to a step whose loss is not finite: the next is a tenth as long."""


@dataclass(frozen=True)
class ConjugateState(State):
    direction: Array
    squared_length: Numbers
    """The direction's."""
    curvature: Numbers
    """The objective's second derivative along the direction; NaN until it is measured."""
    lambda_: Numbers
    epoch: int = 0


@dataclass(frozen=True)
class ScaledConjugateGradient(Trainer[ConjugateState]):
    """Conjugate gradients with no line search (Møller, 1993), as in MATLAB's ``trainscg``.

    An epoch measures the curvature along its direction p by a difference of gradients, adds
    ``lambda_ * |p|²``, and steps to the bottom of that parabola. A step that raises the objective
    is refused, and the next epoch tries a shorter one.

    Parameters
    ----------
    sigma : float
        The distance over which the curvature is measured. It is lengthened where rounding would
        swamp it, as in float32.
    lambda_ : float
        The first damping. The record's `details` follow it as ``"lambda"``.

    Examples
    --------
    >>> import shallows as sh
    >>> net = sh.Network([1, 1], seed=0)
    >>> record = sh.train(net, [0, 1, 2], [1, 3, 5], trainer=ScaledConjugateGradient())
    >>> net([10]).round(2)
    array([21.])
    """

    sigma: float = 5e-5
    lambda_: float = 5e-7

    name = "scg"
    min_gradient = 1e-6

    def __post_init__(self) -> None:
        number_within("sigma", self.sigma)
        number_within("lambda_", self.lambda_)

    def init(self, objective: Objective, weights: Array) -> ConjugateState:
        point, members = objective.evaluate(weights), weights.shape[0]
        assert point.gradient is not None
        return ConjugateState(
            point,
            stalled=np.zeros(members, dtype=bool),
            direction=-point.gradient,
            squared_length=dot(objective.backend, point.gradient, point.gradient),
            curvature=np.full(members, np.nan),
            lambda_=np.full(members, float(self.lambda_)),
        )

    def step(self, objective: Objective, state: ConjugateState) -> ConjugateState:
        backend, point, direction = objective.backend, state.point, state.direction
        epsilon = backend.xp.finfo(direction.dtype).eps
        curvature, unknown = state.curvature.copy(), np.isnan(state.curvature)
        if unknown.any():
            curvature[unknown] = self._curvature(objective, pick(backend, state, unknown), epsilon)

        # Where the damped parabola would open downwards, it becomes the undamped one's mirror.
        needed = -curvature / state.squared_length
        lambda_ = np.where(state.lambda_ > needed, state.lambda_, 2 * needed)
        delta = curvature + lambda_ * state.squared_length
        descent = -dot(backend, direction, point.gradient)
        trial = objective.evaluate(point.weights + times(backend, descent / delta, direction))
        assert trial.gradient is not None
        predicted = descent**2 / (2 * delta)
        comparison = (point.value - trial.value) / predicted
        comparison = np.where(np.isfinite(comparison), comparison, _OVERFLOWED)
        accepted = comparison >= 0

        turned = -trial.gradient
        if state.epoch % direction.shape[1]:
            beta = dot(backend, trial.gradient, trial.gradient - point.gradient) / descent
            turned = turned + times(backend, beta, direction)
        moved, direction = choose(backend, accepted, (trial, turned), (point, direction))
        squared_length = dot(backend, direction, direction)
        # The paper divides by the old direction's length here, and MATLAB by the new one's.
        raised = lambda_ + delta * (1 - comparison) / squared_length
        return ConjugateState(
            moved,
            stalled=(comparison <= 0) & ~(predicted > epsilon * point.value),
            direction=direction,
            squared_length=squared_length,
            curvature=np.where(accepted, np.nan, curvature),
            lambda_=np.select(
                [comparison < 0.25, comparison < 0.75], [raised, lambda_], lambda_ / 4
            ),
            epoch=state.epoch + 1,
        )

    def report(self, state: ConjugateState) -> dict[str, NDArray[Any]]:
        return {"lambda": state.lambda_}

    def _curvature(self, objective: Objective, state: ConjugateState, epsilon: float) -> Numbers:
        backend, point = objective.backend, state.point
        distance = np.maximum(self.sigma, np.sqrt(epsilon * point.squared_norm))
        sigma = distance / np.sqrt(state.squared_length)
        probe = objective.evaluate(point.weights + times(backend, sigma, state.direction))
        assert probe.gradient is not None
        return np.asarray(dot(backend, state.direction, probe.gradient - point.gradient) / sigma)
