"""Resilient backpropagation."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from shallows.arguments import number_within
from shallows.backend import Array, Namespace
from shallows.objective import Objective
from shallows.trainers.base import State, Trainer


def _update(
    xp: Namespace,
    gradient: Array,
    weights: Array,
    delta: Array,
    previous_sign: Array,
    *,
    grow: float,
    shrink: float,
    most: float,
) -> tuple[Array, Array, Array]:
    sign = xp.sign(gradient)
    agreement = sign * previous_sign
    delta = xp.where(agreement > 0, grow * delta, xp.where(agreement < 0, shrink * delta, delta))
    delta = xp.minimum(delta, most)
    return weights - sign * delta, delta, sign


@dataclass(frozen=True)
class RpropState(State):
    delta: Array
    """The size of each weight's last step."""
    sign: Array
    """The sign of the gradient that it was taken against."""


@dataclass(frozen=True)
class Rprop(Trainer[RpropState]):
    """Resilient backpropagation (Riedmiller, 1994), as in MATLAB's ``trainrp``.

    Each weight moves against the sign of its gradient, by a step size of its own. No step is
    taken back.

    Parameters
    ----------
    delta0 : float
        The size of the first step.
    delt_inc, delt_dec : float
        What a weight's step size is multiplied by when its gradient keeps its sign, and when the
        sign changes.
    deltamax : float
        The largest step size.

    Examples
    --------
    >>> import shallows as sh
    >>> net = sh.Network([1, 1], seed=0)
    >>> record = sh.train(net, [0, 1, 2], [1, 3, 5], trainer=Rprop(delta0=0.01))
    >>> net([10]).round(2)
    array([21.])
    """

    delta0: float = 0.07
    delt_inc: float = 1.2
    delt_dec: float = 0.5
    deltamax: float = 50.0

    name = "rp"

    def __post_init__(self) -> None:
        number_within("delta0", self.delta0, 0, number_within("deltamax", self.deltamax), ends="(]")
        number_within("delt_inc", self.delt_inc, 1, ends="[)")
        number_within("delt_dec", self.delt_dec, 0, 1, ends="(]")

    def init(self, objective: Objective, weights: Array) -> RpropState:
        xp = objective.backend.xp
        return RpropState(
            objective.evaluate(weights),
            stalled=np.zeros(weights.shape[0], dtype=bool),
            delta=xp.full_like(weights, float(self.delta0)),
            sign=xp.zeros_like(weights),
        )

    def step(self, objective: Objective, state: RpropState) -> RpropState:
        weights, delta, sign = objective.backend.fuse(_update)(
            state.point.gradient,
            state.point.weights,
            state.delta,
            state.sign,
            grow=float(self.delt_inc),
            shrink=float(self.delt_dec),
            most=float(self.deltamax),
        )
        return replace(state, point=objective.evaluate(weights), delta=delta, sign=sign)
