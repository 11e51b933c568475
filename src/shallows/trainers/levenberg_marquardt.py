"""Levenberg-Marquardt."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import number_within
from shallows.backend import Array, Namespace, Numbers
from shallows.objective import Objective
from shallows.objective.curvature import Curvature
from shallows.objective.members import by_member, where
from shallows.trainers.base import State, Trainer

_LEAST_MU = 1e-20
_GREATEST_ACCELERATION = 1.5
"""A step is refused if its acceleration is larger than this, relative to half its velocity.

It is twice Transtrum and Sethna's (2012) 0.75.
"""


@dataclass(frozen=True)
class DampedState(State):
    """It is small beside the system that an epoch solves, so between epochs it is on the host."""

    mu: Numbers
    penalty: Numbers
    """Each member's own weight decay, on top of the objective's; its point includes it."""
    trace: Numbers
    """That of the latest Gauss-Newton matrix."""


@dataclass(frozen=True)
class LevenbergMarquardt(Trainer[DampedState]):
    """Damped Gauss-Newton: the most accurate method for up to a few thousand weights.

    For N errors e with Jacobian J, an epoch solves ``(JᵀJ/N + mu I) step = -Jᵀe/N``, raising mu
    until the step lowers the objective. Cross-entropy and Huber's loss use their Gauss-Newton
    matrices in place of JᵀJ.

    By default mu follows how well the step's gain was predicted (Nielsen, 1999), and the step
    curves along with the valley that it is in (Transtrum and Sethna, 2012). Given `mu_dec` or
    `mu_inc`, or named ``"trainlm"``, it follows MATLAB's rule instead.

    The matrix is built and factorised in float32 while the damping dwarfs its rounding, except
    under MATLAB's rule. The loss, the gradient and the weights keep their precision.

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
        objective.require_solvable(members := weights.shape[0])
        zeros = np.zeros(members)
        point = objective.point_on_host(objective.backend.to_numpy(weights), zeros)
        return DampedState(point, zeros > 0, mu=zeros + self.mu, penalty=zeros, trace=zeros)

    def step(self, objective: Objective, state: DampedState) -> DampedState:
        damping = self.least_damping(state)
        if not self.follows_matlab and objective.bears_float32(damping, state.trace):
            after = objective.advance(type(self)._in_float32, self, state)
            if objective.bears_float32(damping, after.trace):  # The matrix may have grown.
                return after
        return objective.advance(type(self)._in_own_dtype, self, state)

    def moved(self, objective: Objective, state: DampedState, weights: NDArray[Any]) -> DampedState:
        return replace(state, point=objective.point_on_host(weights, state.penalty))

    def report(self, state: DampedState) -> dict[str, NDArray[Any]]:
        return {"mu": state.mu}

    def least_damping(self, state: DampedState) -> Numbers:
        """Return the least that the next epoch adds to half the matrix, beside the weight decay."""
        return state.mu + state.penalty

    def epoch(self, objective: Objective, state: DampedState, curvature: Curvature) -> DampedState:
        """Raise each member's damping until a step lowers its objective, or it stalls.

        This is the work of `step`, as arithmetic on the device that a backend can record.
        """
        search = (
            replace(state, trace=curvature.trace()),
            objective.backend.xp.full_like(state.mu, 3.0),
        )
        return objective.repeat(self._try, search, curvature)[0]

    def _in_own_dtype(self, objective: Objective, state: DampedState) -> DampedState:
        return self.epoch(objective, state, objective.free_curvature(state.point))

    def _in_float32(self, objective: Objective, state: DampedState) -> DampedState:
        curvature = objective.free_curvature(state.point, objective.backend.xp.float32)
        return self.epoch(objective, state, curvature)

    def _try(
        self, objective: Objective, search: tuple[DampedState, Array], curvature: Curvature
    ) -> tuple[tuple[DampedState, Array], Array]:
        backend, (state, growth) = objective.backend, search
        point, mu = state.point, state.mu
        assert point.gradient is not None
        # The gradient and the curvature of a mean square both carry a factor of two.
        damping = 2 * (mu + state.penalty + objective.prior.weight_decay)
        # These are minus the velocity and minus the acceleration.
        (uphill, solve, solved), bend = objective.step(point, curvature, damping), []
        if self._is_geodesic:
            bend.append(solve(objective.second_derivative(point.weights, uphill)))
        weights, is_usable, predicted = by_member(
            backend, _step, point.weights, point.gradient, mu, solved, uphill, *bend
        )
        trial = objective.point(weights, state.penalty)

        factors = (self.mu_dec or 0.1, self.mu_inc or 10.0) if self.follows_matlab else None
        outcome = point.value, trial.value, predicted, is_usable
        lowered, mu, growth, stalled, again = by_member(
            backend, _verdict, *outcome, mu, growth, factors=factors, mu_max=self.mu_max
        )
        point = where(backend, lowered, trial, point)
        return (replace(state, point=point, mu=mu, stalled=stalled), growth), again


def _step(
    xp: Namespace, weights: Array, gradient: Array, mu: Array, solved: Array, *terms: Array
) -> tuple[Array, ...]:
    """Return the weights to try, whether they may be used, and the gain that the model predicts."""

    def dot(a: Array, b: Array) -> Array:
        return xp.sum(xp.astype(a, mu.dtype) * b, axis=-1, keepdims=True)

    uphill, bend = (*terms, 0 * terms[0])[:2]
    speed = dot(uphill, uphill)
    is_usable = solved & (4 * dot(bend, bend) <= _GREATEST_ACCELERATION**2 * speed)
    return weights - (uphill + bend / 2), is_usable, mu * speed + dot(gradient, uphill) / 2


def _verdict(
    xp: Namespace,
    before: Array,
    after: Array,
    predicted: Array,
    is_usable: Array,
    mu: Array,
    growth: Array,
    *,
    factors: tuple[float, float] | None,
    mu_max: float,
) -> tuple[Array, ...]:
    """Return whether the step is taken, the next mu and growth, and whether to stop or retry."""
    lowered = is_usable & (after < before)
    if factors:
        decrease, increase = factors
    else:
        gain = (before - after) / predicted
        decrease = xp.maximum(1 - (2 * xp.where(gain > 0, gain, 0.0) - 1) ** 3, 1 / 3)
        increase = growth
    mu = xp.maximum(xp.where(lowered, mu * decrease, mu * increase), _LEAST_MU)
    stalled = mu > mu_max
    return lowered, mu, 2 * growth, stalled, ~lowered & ~stalled
