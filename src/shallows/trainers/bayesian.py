"""Bayesian regularisation."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Namespace, Numbers
from shallows.network import Architecture
from shallows.objective import Objective
from shallows.objective.curvature import Curvature
from shallows.objective.members import by_member
from shallows.trainers.levenberg_marquardt import DampedState, LevenbergMarquardt

_PENALTY_CHANGE = (0.5, 1.5)
"""The limits in one epoch: a faster fall fits the noise, and a faster rise loses the signal."""
_CAUTIOUS_FROM = (15, 45)
"""The epochs over which errors come to count as noise. Before, they are signal yet to be found."""
_FOR_MONOTONE = 0.5
"""Units with signs cannot turn to face the noise as freely. See ``benchmarks/monotone.py``."""


@dataclass(frozen=True)
class BayesianState(DampedState):
    """Its `penalty` is alpha / beta, over the number of observations."""

    gamma: Numbers
    """The effective number of parameters."""
    gamma_by_weight: Numbers
    """Each weight's part of that under the present penalty, or NaN if the count failed."""
    alpha: Numbers
    beta: Numbers
    epochs: Numbers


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
    moves by at most half in an epoch. With hidden layers, alpha is also made larger, the more so
    the noisier the targets, and is kept small for a handful of rows. And `train` finds how much
    each input of a new network matters, and sets its gain to suit.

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

    def suited_to(self, layers: Architecture) -> BayesianRegularization:
        """Return the settings for these layers. With none hidden, an undamped step is the best."""
        return self if layers.has_hidden_layers else replace(self, mu=1e-9, geodesic=False)

    def init(self, objective: Objective, weights: Array) -> BayesianState:
        state = super().init(objective, weights)
        ones, point = np.ones_like(state.mu), state.point
        gamma = ones * min(objective.architecture.weight_count, objective.observations)
        first = BayesianState(
            **vars(state),
            gamma=gamma,
            gamma_by_weight=np.zeros(point.weights.shape),
            alpha=0 * ones,
            beta=ones,
            epochs=0 * ones,
        )
        if self.follows_matlab:
            return first
        # A heavy start loses the signal before it is found, but classes need one to stay unsure.
        saturates = np.isfinite(objective.architecture.transfers[0].active).all()
        most = (0.01 if objective.has_noise else 0.5) if saturates else 0.05
        alpha = np.clip(gamma / (2 * point.squared_norm), 0.005, most)
        # A random start's errors are no measure of noise beyond the scaled targets' own variance.
        beta = 0.5 / np.clip(point.loss, 1e-30, 1) if objective.has_noise else ones
        penalty = alpha / (beta * objective.observations)
        first = replace(first, alpha=alpha, beta=beta, penalty=penalty)
        return self.moved(objective, first, point.weights)  # type: ignore[return-value]

    def least_damping(self, state: DampedState) -> Numbers:
        return state.penalty  # The effective parameters are counted without mu.

    def epoch(self, objective: Objective, state: DampedState, curvature: Curvature) -> DampedState:
        backend, state = objective.backend, super().epoch(objective, state, curvature)
        assert isinstance(state, BayesianState)

        decay = state.penalty + objective.prior.weight_decay
        change, *fields = by_member(
            backend,
            _next_prior,
            curvature.effective_by_weight(2 * decay),
            decay,
            state.penalty,
            backend.xp.full_like(state.gamma, objective.observations),
            state.point.squared_norm,
            objective.residual_variance(state.point),
            *(state.gamma, state.alpha, state.beta, state.epochs),
            has_noise=objective.has_noise,
            has_hidden_layers=objective.architecture.has_hidden_layers,
            follows_matlab=self.follows_matlab,
            is_monotone=bool(objective.limits),
        )
        point = objective.penalised(state.point, change)
        return BayesianState(point, state.stalled, state.mu, fields[0], state.trace, *fields[1:])

    def report(self, state: DampedState) -> dict[str, NDArray[Any]]:
        assert isinstance(state, BayesianState)
        estimates = {"alpha": state.alpha, "beta": state.beta}
        return super().report(state) | estimates | {"effective_parameters": state.gamma}


def _next_prior(xp: Namespace, *arrays: Array, **settings: bool) -> tuple[Array, ...]:
    """Return the penalty's change, the penalty, and the fields that `BayesianState` adds."""
    parts, decay, last_penalty, observations, *_, epochs = arrays
    count = xp.sum(parts, axis=-1, keepdims=True)
    gamma, alpha, beta = _reestimate(xp, count, observations, *arrays[4:], **settings)
    change = (penalty := alpha / (beta * observations)) - last_penalty
    # The parts are carried over to the new penalty as if the weights were independent.
    parts = xp.minimum(xp.maximum(parts, 0.0), 1.0)
    parts = parts * decay / (decay + (1 - parts) * change)
    return change, penalty, gamma, parts, alpha, beta, epochs + 1


def _reestimate(
    xp: Namespace,
    gamma: Array,
    observations: Array,
    squared_norm: Array,
    variance: Array,
    last_gamma: Array,
    last_alpha: Array,
    last_beta: Array,
    epochs: Array,
    *,
    has_noise: bool,
    has_hidden_layers: bool,
    follows_matlab: bool,
    is_monotone: bool,
) -> tuple[Array, Array, Array]:
    """Return γ, alpha and beta by MacKay's updates."""

    def usable(estimate: Array, last: Array) -> Array:
        """Let the last estimate stand where rounding, or a perfect fit, leaves no new one."""
        return xp.where((estimate > 0) & xp.isfinite(estimate), estimate, last)

    gamma = usable(gamma, last_gamma)
    alpha, beta = gamma / (2 * squared_norm), last_beta
    if has_noise:
        beta = usable((1 - gamma / observations) / (2 * variance), last_beta)
    if follows_matlab:
        return gamma, usable(alpha, last_alpha), beta
    if has_hidden_layers:
        alpha = _for_hidden_layers(
            xp, gamma, alpha, beta, variance, observations, epochs, has_noise
        )
        alpha = _FOR_MONOTONE * alpha if is_monotone else alpha
    steady = beta * last_alpha / last_beta
    least, most = (change ** (1 if has_hidden_layers else 3) for change in _PENALTY_CHANGE)
    change = xp.minimum(xp.maximum(usable(alpha, last_alpha) / steady, least), most)
    return gamma, steady * change, beta


def _for_hidden_layers(
    xp: Namespace,
    gamma: Array,
    alpha: Array,
    beta: Array,
    loss: Array,
    observations: Array,
    epochs: Array,
    has_noise: bool,
) -> Array:
    """Correct the evidence's alpha, which is exact only for a model that is linear in its weights.

    Hidden units also turn to face the noise, which γ does not count. That matters more, the larger
    the noise and the more of the targets the fit has used up; the factors for both were chosen with
    ``benchmarks/accuracy.py``. And all their weights at zero is a trap, which a handful of rows,
    such as XOR's, would always be explained by.
    """
    factor, handful = 1.2 + xp.minimum(loss, 0.7), 30
    if has_noise:
        start, end = _CAUTIOUS_FROM
        caution = xp.minimum(xp.maximum((epochs - start) / (end - start), 0.0), 1.0)
        noise = xp.minimum(xp.sqrt(0.5 / beta), 1 / 3)
        unused = xp.maximum(1 - gamma / observations, 0.35)
        factor, handful = 1.5 * (1 + 3 * caution * noise) / unused**0.8, 12
    return xp.minimum(factor * alpha, (observations / handful) ** 4)
