"""Bayesian regularisation."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Numbers
from shallows.objective import Objective
from shallows.trainers.levenberg_marquardt import DampedState, LevenbergMarquardt, penalised

_PENALTY_CHANGE = (0.5, 1.5)
"""The limits in one epoch: a faster fall fits the noise, and a faster rise loses the signal."""


@dataclass(frozen=True)
class BayesianState(DampedState):
    """Its `penalty` is alpha / beta, over the number of observations."""

    gamma: Numbers
    """The effective number of parameters."""
    alpha: Numbers
    beta: Numbers


@dataclass(frozen=True)
class BayesianRegularization(LevenbergMarquardt):
    """Levenberg-Marquardt with the weight decay that the data's evidence favours.

    It minimises ``beta * SSE + alpha * sum(weights**2)`` on the scaled problem, and needs no
    validation rows. With γ the number of weights that the data determine, each step is followed by
    ``alpha = γ / (2 sum(weights**2))`` and, for N errors, ``beta = (N - γ) / (2 SSE)`` (MacKay,
    1992). For cross-entropy, which MATLAB's ``trainbr`` lacks, the summed loss takes the place of
    SSE, and beta is 1; Huber's loss does too, but its outliers count in beta as errors of size 1.
    The record's `details` hold ``"effective_parameters"``, ``"alpha"`` and ``"beta"``.

    Given `mu_dec` or `mu_inc`, or named ``"trainbr"``, it starts from ``alpha = 0`` and does just
    that, as in Foresee and Hagan (1997). Hidden layers then often fit noise, or shrink to nothing
    before they have found the signal. So by default the penalty starts small but not at zero, and
    moves by at most half in an epoch. With hidden layers, alpha is also made 1.25 to 3 times
    larger, the more so the noisier the targets, and is kept small for a handful of rows.

    The parameters are `LevenbergMarquardt`'s.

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

    name = "br"
    patience = math.inf
    regularises = True

    def init(self, objective: Objective, weights: Array) -> BayesianState:
        state = super().init(objective, weights)
        ones, point = np.ones_like(state.mu), state.point
        gamma = ones * min(objective.architecture.weight_count, objective.observations)
        first = BayesianState(**vars(state), gamma=gamma, alpha=0 * ones, beta=ones)
        if self.follows_matlab:
            return first
        # Unlike sigmoids, rectifiers start with smaller weights than a sharp bend needs.
        saturates = np.isfinite(objective.architecture.transfers[0].active).all()
        alpha = np.clip(gamma / (2 * point.squared_norm), 0.005, 0.5 if saturates else 0.05)
        # A random start's errors are no measure of noise beyond the scaled targets' own variance.
        beta = 0.5 / np.clip(point.loss, 1e-30, 1) if objective.has_noise else ones
        return _with_prior(objective, first, alpha, beta)

    def step(self, objective: Objective, state: DampedState) -> DampedState:
        curvature = objective.curvature(state.point.weights)
        state = self.descend(objective, state, curvature)
        assert isinstance(state, BayesianState)

        gamma = curvature.effective_parameters(2 * (state.penalty + objective.prior.weight_decay))
        gamma = _usable(gamma, state.gamma)
        alpha, beta = gamma / (2 * state.point.squared_norm), state.beta
        if objective.has_noise:
            beta = (1 - gamma / objective.observations) / (
                2 * objective.residual_variance(state.point)
            )
        if not self.follows_matlab and len(objective.architecture.transfers) > 1:
            alpha = _for_hidden_layers(objective, alpha, _usable(beta, state.beta))
        alpha, beta = _usable(alpha, state.alpha), _usable(beta, state.beta)
        if not self.follows_matlab:
            steady = beta * state.alpha / state.beta
            alpha = steady * np.clip(alpha / steady, *_PENALTY_CHANGE)
        return _with_prior(objective, replace(state, gamma=gamma), alpha, beta)

    def report(self, state: DampedState) -> dict[str, NDArray[Any]]:
        assert isinstance(state, BayesianState)
        estimates = {"alpha": state.alpha, "beta": state.beta}
        return super().report(state) | estimates | {"effective_parameters": state.gamma}


def _for_hidden_layers(objective: Objective, alpha: Numbers, beta: Numbers) -> Numbers:
    """Correct the evidence's alpha, which is exact only for a model that is linear in its weights.

    Hidden units also turn to face the noise, which γ does not count. And all their weights at zero
    is a trap, which a handful of rows, such as XOR's, would always be explained by.
    """
    if objective.has_noise:
        noise = np.minimum(0.5 / beta, 1)
        factor, handful = 1.5 * (1 + noise), 12
    else:
        factor, handful = np.array(1.25), 30
    return np.asarray(np.minimum(factor * alpha, (objective.observations / handful) ** 4))


def _usable(estimate: Numbers, last: Numbers) -> Numbers:
    """Let the last estimate stand where rounding, or a perfect fit, leaves no new one."""
    return np.where((estimate > 0) & np.isfinite(estimate), estimate, last)


def _with_prior(
    objective: Objective, state: BayesianState, alpha: Numbers, beta: Numbers
) -> BayesianState:
    """Return the state with these estimates, and with its point's penalty changed to suit."""
    penalty = alpha / (beta * objective.observations)
    point = penalised(objective, state.point, penalty - state.penalty)
    return replace(state, point=point, penalty=penalty, alpha=alpha, beta=beta)
