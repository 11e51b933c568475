"""Bayesian regularisation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import number_within
from shallows.backend import Array
from shallows.trainers.base import Numbers, Objective, Point
from shallows.trainers.levenberg_marquardt import DampedState, LevenbergMarquardt, penalised

_GREATEST_RISE = 2.0
"""How fast the penalty may grow. Any faster, and signal that is not fitted yet passes for noise."""


@dataclass(frozen=True)
class BayesianState(DampedState):
    """Its `penalty` is alpha / beta, over the number of observations."""

    determined: Numbers
    """The effective number of parameters."""
    alpha: Numbers
    beta: Numbers


@dataclass(frozen=True)
class BayesianRegularization(LevenbergMarquardt):
    """Levenberg-Marquardt with the weight decay that the data's evidence favours.

    It minimises ``beta * SSE + alpha * sum(weights**2)`` on the scaled problem, and needs no
    validation rows. With γ the number of weights that the data determine, each step is followed
    by ``alpha = γ / (2 sum(weights**2))`` and, for N errors, ``beta = (N - γ) / (2 SSE)``
    (MacKay, 1992). For cross-entropy, which MATLAB's ``trainbr`` lacks, the summed loss takes the
    place of SSE, and beta is 1. The record's `details` hold ``"effective_parameters"``,
    ``"alpha"`` and ``"beta"``.

    By default it starts from a prior of unit variance on the weights, and alpha / beta at most
    doubles in an epoch. Given `mu_dec` or `mu_inc`, or named ``"trainbr"``, it starts from
    ``alpha = 0`` and has no such limit, as in Foresee and Hagan (1997). That can shrink the
    weights to nothing before they have found the signal.

    Parameters
    ----------
    mu, mu_dec, mu_inc, mu_max, geodesic
        As for `LevenbergMarquardt`.
    strength : float
        What alpha is multiplied by. The evidence treats the network as linear in its weights, and
        so regularises hidden layers too little; on noisy data, 1.5 or 2 often predicts better.

    Examples
    --------
    >>> import numpy as np, shallows as sh
    >>> x = np.linspace(-1, 1, 50)
    >>> y = x + np.random.default_rng(0).normal(0, 0.1, 50)
    >>> record = sh.train(sh.Network([1, 10, 1], seed=0), x, y, trainer="br", epochs=100)
    >>> record.effective_parameters < 8  # of 31
    True
    """

    mu: float = 5e-3
    strength: float = 1.0

    name = "br"
    patience = None
    regularises = True

    def __post_init__(self) -> None:
        super().__post_init__()
        number_within("strength", self.strength)

    def init(self, objective: Objective, weights: Array) -> BayesianState:
        state = super().init(objective, weights)
        ones, count = np.ones_like(state.mu), objective.observations
        determined = ones * min(objective.architecture.weight_count, count)
        first = BayesianState(**vars(state), determined=determined, alpha=0 * ones, beta=ones)
        if self.follows_matlab:
            return first
        # The noise is taken to be all that is unexplained, up to the scaled targets' variance.
        beta = 0.5 / np.clip(state.point.loss, 1e-30, 1) if objective.has_noise else ones
        return _with_prior(objective, first, ones / 2, beta)

    def step(self, objective: Objective, state: DampedState) -> DampedState:
        curvature = objective.curvature(state.point.weights)
        state = self.descend(objective, state, curvature)
        assert isinstance(state, BayesianState)

        decay = state.penalty + objective.weight_decay
        determined = curvature.determined(2 * decay)
        # Where rounding hides it, the last figure stands.
        determined = np.where(determined >= 0, determined, state.determined)
        alpha, beta = self._reestimate(objective, state.point, determined)
        beta = np.where((beta > 0) & np.isfinite(beta), beta, state.beta)
        alpha = np.where((alpha > 0) & np.isfinite(alpha), alpha, state.alpha)
        if not self.follows_matlab:
            alpha = np.minimum(alpha, _GREATEST_RISE * beta * state.alpha / state.beta)
        return _with_prior(objective, replace(state, determined=determined), alpha, beta)

    def report(self, state: DampedState) -> dict[str, NDArray[Any]]:
        assert isinstance(state, BayesianState)
        estimates = {"alpha": state.alpha, "beta": state.beta}
        return super().report(state) | estimates | {"effective_parameters": state.determined}

    def _reestimate(
        self, objective: Objective, point: Point, determined: Numbers
    ) -> tuple[Numbers, Numbers]:
        alpha = self.strength * determined / (2 * point.squared_norm)
        if not objective.has_noise:
            return alpha, np.ones_like(alpha)
        return alpha, (1 - determined / objective.observations) / (2 * point.loss)


def _with_prior(
    objective: Objective, state: BayesianState, alpha: Numbers, beta: Numbers
) -> BayesianState:
    """Return the state with these estimates, and with its point's penalty changed to suit."""
    penalty = alpha / (beta * objective.observations)
    point = penalised(objective, state.point, penalty - state.penalty)
    return replace(state, point=point, penalty=penalty, alpha=alpha, beta=beta)
