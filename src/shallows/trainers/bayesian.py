"""Bayesian regularisation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array
from shallows.trainers.base import Numbers, Objective
from shallows.trainers.levenberg_marquardt import DampedState, LevenbergMarquardt, penalised


@dataclass(frozen=True)
class BayesianState(DampedState):
    determined: Numbers
    """The effective number of parameters."""


@dataclass(frozen=True)
class BayesianRegularization(LevenbergMarquardt):
    """Levenberg-Marquardt with the weight decay that the data's evidence favours.

    It minimises ``beta * SSE + alpha * sum(weights**2)``. With γ the number of weights that the
    data determine, each epoch sets ``alpha = γ / (2 sum(weights**2))`` and, for N errors,
    ``beta = (N - γ) / (2 SSE)`` (MacKay, 1992; Foresee and Hagan, 1997). For cross-entropy,
    which MATLAB's ``trainbr`` lacks, the summed loss takes the place of ``beta * SSE``.

    It needs no validation rows. The record's `details` hold ``"effective_parameters"`` and
    ``"penalty"``, which is alpha / beta. The parameters are `LevenbergMarquardt`'s.

    Examples
    --------
    >>> import numpy as np, shallows as sh
    >>> x = np.linspace(-1, 1, 50)
    >>> y = x + np.random.default_rng(0).normal(0, 0.1, 50)
    >>> record = sh.train(sh.Network([1, 10, 1], seed=0), x, y, trainer="br", epochs=100)
    >>> record.details["effective_parameters"][-1] < 8
    True
    """

    mu: float = 5e-3

    name = "br"
    patience = None
    regularises = True

    def init(self, objective: Objective, weights: Array) -> BayesianState:
        state = super().init(objective, weights)
        most = min(objective.architecture.weight_count, objective.observations)
        return BayesianState(**vars(state), determined=np.full_like(state.mu, most))

    def step(self, objective: Objective, state: DampedState) -> DampedState:
        point = state.point
        curvature = objective.curvature(point.weights)
        observations = objective.observations
        penalty = np.where(state.penalty > 0, state.penalty, 0.01 / observations)
        determined = curvature.determined(2 * (penalty + objective.weight_decay))
        determined = np.clip(determined, 1e-3, observations - 1e-3)
        if objective.has_noise:
            wanted = determined * point.loss / ((observations - determined) * point.squared_norm)
        else:
            wanted = determined / (2 * observations * point.squared_norm)
        penalty = np.where(np.isfinite(wanted), wanted, 10 * penalty)
        point = penalised(objective, point, penalty - state.penalty)
        state = BayesianState(point, state.stalled, state.mu, penalty, determined)
        return self.descend(objective, state, curvature)

    def report(self, state: DampedState) -> dict[str, NDArray[Any]]:
        assert isinstance(state, BayesianState)
        return {"mu": state.mu, "effective_parameters": state.determined, "penalty": state.penalty}
