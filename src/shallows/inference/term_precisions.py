"""Weighing gradients and equations against the targets, by the noise that each turns out to have.

A group's noise is its squared error over the residuals that the fit has not used up (MacKay, 1992).
On ``benchmarks/gradients.py``, a third or thrice any of the constants does about as well.
"""

from __future__ import annotations

import numpy as np

from shallows.backend import Numbers
from shallows.inference.precisions import OutputCounts
from shallows.objective.with_terms import WithTerms
from shallows.trainers.base import State
from shallows.trainers.bayesian import BayesianState
from shallows.trainers.levenberg_marquardt import DampedState

EPOCHS_APART = 8
_STEP = 10.0
"""The most that a revision moves a precision."""
_LEAST_NOISE, _LEAST_FIRST_ORDER_NOISE = 1e-7, 1e-3
"""Groups that are fitted so closely count alike. What is left is misfit, rather than noise."""


def revised_precisions(objective: WithTerms, state: State, most_noise: float) -> Numbers:
    """Return the next `WithTerms.precisions`, if the targets' noise is at most so much."""
    precisions, is_second_order = objective.precisions, isinstance(state, DampedState)
    if not is_second_order and any(term.has_function for term in objective.terms):
        return precisions  # Slow progress on an equation would pass for noise, and slow it further.
    weights = objective.backend.asarray(state.point.weights)
    targets = OutputCounts.of(objective.data).targets
    counts = free = np.r_[targets, objective.term_counts]
    squares = np.median(objective.group_losses(weights), axis=0) * objective.count / precisions
    if isinstance(state, BayesianState):
        used = objective.effective_by_group(weights, state.penalty + objective.prior.weight_decay)
        on_rows = np.median(state.gamma - used.sum(axis=1)) * targets / targets.sum()
        free = np.maximum(counts - np.r_[on_rows, np.median(used, axis=0)], 0)
    first = objective.first_precisions
    # One made-up residual of the usual noise stands in where the fit has left none to judge by.
    usual = squares @ precisions / max(free.sum(), 1) / first
    noise = (squares + usual) / (free + 1)
    if objective.loss.name == "mae":  # Its noise is a mean error, and not a variance.
        most_noise = most_noise**0.5
    if is_second_order:  # Other methods are so slow that their errors are mostly misfit.
        noise[: len(targets)] = np.minimum(noise[: len(targets)], most_noise)
    least = _LEAST_NOISE if is_second_order else _LEAST_FIRST_ORDER_NOISE
    wanted = 1 / (noise + least / first)
    moved = np.clip(
        wanted * counts.sum() / (counts @ wanted), precisions / _STEP, precisions * _STEP
    )
    return moved * counts.sum() / (counts @ moved) if np.isfinite(moved).all() else precisions
