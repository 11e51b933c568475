"""Levenberg-Marquardt."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import number_within
from shallows.backend import Array, Mask, Numbers
from shallows.objective import Objective, Point
from shallows.objective.curvature import Curvature
from shallows.objective.members import choose, dot, pick, put, times
from shallows.trainers.base import State, Trainer

_LEAST_MU = 1e-20
_GREATEST_ACCELERATION = 1.5
"""A step is refused if its acceleration is larger than this, relative to half its velocity.

It is twice Transtrum and Sethna's (2012) 0.75.
"""


@dataclass(frozen=True)
class DampedState(State):
    mu: Numbers
    penalty: Numbers
    """Each member's own weight decay, on top of the objective's; its point includes it."""


@dataclass(frozen=True)
class LevenbergMarquardt(Trainer[DampedState]):
    """Damped Gauss-Newton: the most accurate method for up to a few thousand weights.

    For N errors e with Jacobian J, an epoch solves ``(JᵀJ/N + mu I) step = -Jᵀe/N``, raising mu
    until the step lowers the objective. Cross-entropy and Huber's loss use their Gauss-Newton
    matrices in place of JᵀJ.

    By default mu follows how well the step's gain was predicted (Nielsen, 1999), and the step
    curves along with the valley that it is in (Transtrum and Sethna, 2012). Given `mu_dec` or
    `mu_inc`, or named ``"trainlm"``, it follows MATLAB's rule instead.

    The system is as large as the weights or the errors, whichever are fewer. One of more than
    12,000 unknowns, or 12,000 / sqrt(members) for an ensemble, is refused.

    Parameters
    ----------
    mu : float
        The first damping.
    mu_dec, mu_inc : float, optional
        MATLAB's factors on mu after a step that works (0.1) and one that fails (10).
    mu_max : float
        Training stops when mu passes this.
    geodesic : bool, optional
        Whether steps curve. By default they do, except under MATLAB's rule.

    Examples
    --------
    >>> import numpy as np, shallows as sh
    >>> x = np.linspace(-1, 1, 50)
    >>> net = sh.Network([1, 5, 1], seed=0)
    >>> record = sh.train(net, x, np.sin(3 * x), trainer=LevenbergMarquardt(), goal=1e-6)
    >>> print(record.stop_reason)
    goal
    """

    mu: float = 1e-3
    mu_dec: float | None = None
    mu_inc: float | None = None
    mu_max: float = 1e10
    geodesic: bool | None = None

    name = "lm"
    patience: ClassVar[float] = 20
    min_gradient = 1e-7

    def __post_init__(self) -> None:
        number_within("mu", self.mu, 0, number_within("mu_max", self.mu_max), ends="(]")
        if self.mu_dec is not None:
            number_within("mu_dec", self.mu_dec, 0, 1, ends="(]")
        if self.mu_inc is not None:
            number_within("mu_inc", self.mu_inc, 1)

    @property
    def follows_matlab(self) -> bool:
        """Whether mu moves by MATLAB's fixed factors."""
        return self.mu_dec is not None or self.mu_inc is not None

    @property
    def _is_geodesic(self) -> bool:
        return not self.follows_matlab if self.geodesic is None else self.geodesic

    def init(self, objective: Objective, weights: Array) -> DampedState:
        members = weights.shape[0]
        objective.require_solvable(members)
        return DampedState(
            objective.evaluate(weights),
            stalled=np.zeros(members, dtype=bool),
            mu=np.full(members, float(self.mu)),
            penalty=np.zeros(members),
        )

    def step(self, objective: Objective, state: DampedState) -> DampedState:
        return self.descend(objective, state, objective.curvature(state.point.weights))

    def report(self, state: DampedState) -> dict[str, NDArray[Any]]:
        return {"mu": state.mu}

    def descend(
        self, objective: Objective, state: DampedState, curvature: Curvature
    ) -> DampedState:
        """Raise each member's damping until a step lowers its objective, or it stalls."""
        backend = objective.backend
        trying, growth = np.ones_like(state.stalled), 3.0
        while trying.any():
            part, lowered = self._try(objective, *pick(backend, (state, curvature), trying), growth)
            state = put(backend, state, trying, part)
            trying[trying] = ~lowered & ~part.stalled
            growth *= 2
        return state

    def _try(
        self, objective: Objective, state: DampedState, curvature: Curvature, growth: float
    ) -> tuple[DampedState, Mask]:
        backend, point, mu = objective.backend, state.point, state.mu
        assert point.gradient is not None
        # The gradient and the curvature of a mean square both carry a factor of two.
        damping = 2 * (mu + state.penalty + objective.prior.weight_decay)
        solve, is_usable = curvature.solver(damping)
        velocity = solve(-point.gradient)
        speed = dot(backend, velocity, velocity)
        step = velocity
        if self._is_geodesic:
            acceleration = solve(-objective.second_derivative(point.weights, velocity))
            size = 4 * dot(backend, acceleration, acceleration)
            is_usable = is_usable & (size <= _GREATEST_ACCELERATION**2 * speed)
            step = velocity + acceleration / 2

        trial = point
        if is_usable.any():
            trial = penalised(objective, objective.evaluate(point.weights + step), state.penalty)
        lowered = is_usable & (trial.value < point.value)
        if self.follows_matlab:
            factor = np.where(lowered, self.mu_dec or 0.1, self.mu_inc or 10.0)
        else:
            predicted = mu * speed - dot(backend, point.gradient, velocity) / 2
            gain = (point.value - trial.value) / predicted
            factor = np.where(lowered, np.fmax(1 / 3, 1 - (2 * np.fmax(gain, 0) - 1) ** 3), growth)
        mu = np.maximum(mu * factor, _LEAST_MU)
        point = choose(backend, lowered, trial, point)
        return replace(state, point=point, mu=mu, stalled=mu > self.mu_max), lowered


def penalised(objective: Objective, point: Point, penalty: Numbers) -> Point:
    """Add each member's `penalty` times its squared weights to a point's value and gradient."""
    if not penalty.any():
        return point
    gradient = point.gradient + times(objective.backend, 2 * penalty, point.weights)
    return replace(point, value=point.value + penalty * point.squared_norm, gradient=gradient)
