"""Fitting the posterior that error bars come from, by Laplace's approximation (MacKay, 1992)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from shallows.backend import Array, Backend
from shallows.network import Architecture, Model
from shallows.network.passes import Pass
from shallows.network.posterior import Posterior, last_inputs
from shallows.trainers import LevenbergMarquardt
from shallows.trainers.base import Numbers
from shallows.training.choice import gauss_newton_cost
from shallows.training.curvature import WeightSpace
from shallows.training.gauss_newton import gauss_newton
from shallows.training.losses import SquaredError
from shallows.training.measures import Measures
from shallows.training.objective import Objective
from shallows.training.problem import Problem
from shallows.training.record import TrainingRecord
from shallows.training.scaled import Batch
from shallows.training.scaler import input_range

LARGEST_POSTERIOR = 4_000_000
"""The most numbers in the members' matrices together: 32 MB in float64."""
_SHARE_OF_RUN = 0.1
_ALWAYS_AFFORDABLE = 3e8
"""So many operations a member take milliseconds, and are allowed however short the run was."""


def fit_posterior(
    problem: Problem, model: Model, records: Sequence[TrainingRecord]
) -> Posterior | None:
    """Return the posterior about a trained model's weights, given each member's record.

    Classifiers, the perceptron rule and weights that overflow have none.
    """
    objective, architecture = problem.objective, model.architecture
    if not (objective.has_noise and problem.trainer.uses_derivatives):
        return None
    backend, xp = objective.backend, objective.backend.xp
    weights, outputs = backend.asarray(model.weights), architecture.sizes[-1]
    arrays = architecture.split(xp, weights)
    # Whatever the loss was, a standard deviation is a matter of squared errors.
    measures = Measures(architecture, SquaredError(architecture.transfers[-1]))

    order = _order(problem, model, max(record.epochs for record in records))
    is_whole = order == architecture.weight_count
    numbers = 4 * model.members * sum(architecture.sizes[1:])
    size = max(backend.block_bytes // (8 * numbers), 32, order * (not is_whole))
    summarise = partial(_sums, architecture, 0 if is_whole else order)
    *moments, matrix = objective.data.total(summarise, size, *arrays)
    errors, mean, square = (outputs * backend.to_numpy(m).astype(np.float64) for m in moments)
    if is_whole:
        matrix = gauss_newton(measures, objective.data, arrays) / 2
    matrix = objective.observations * xp.astype(matrix, xp.float64)
    if not (np.isfinite(errors).all() and xp.all(xp.isfinite(matrix))):
        return None

    rounding = float(np.finfo(model.dtype).eps)
    errors = np.maximum(errors, rounding**2)
    known = np.array([record.effective_parameters or 0.0 for record in records])
    # The prior has the variance of the weights that the data determine; failing a count, of all.
    squared_norm = np.maximum(np.sum(model.weights.astype(np.float64) ** 2, axis=1), rounding**2)
    prior = squared_norm / np.where(known > 0, known, architecture.weight_count)
    unexplained = errors.mean(axis=1) / _free_share(known, objective.observations)
    root, determined = _factorise(WeightSpace(backend, matrix), unexplained / prior, rounding)

    determined = np.maximum(known, determined * (1 if is_whole else outputs))
    free = _free_share(determined, objective.observations)[:, None]
    noise = errors / free
    if problem.validation is not None:
        # Those errors hold the weights' uncertainty too, which prediction adds again.
        held_out = outputs * Objective(measures, problem.validation.data).losses(weights)
        noise = np.fmax(noise, np.nan_to_num(held_out, posinf=0) / (2 - free))
    low, high = model.input_scaling.apply(input_range(problem.rows))
    target_variance = np.maximum(square - mean**2, 0)
    return Posterior(
        noise, root.astype(model.dtype), np.fmin(low, high), np.fmax(low, high), target_variance
    )


def _order(problem: Problem, model: Model, epochs: int) -> int:
    """Return how many weights the posterior can cover, within its size and its share of the run."""
    architecture, rows = model.architecture, problem.objective.rows
    weights, residuals = architecture.weight_count, rows * architecture.sizes[-1]
    is_second_order = isinstance(problem.trainer, LevenbergMarquardt)
    epoch = gauss_newton_cost(architecture, rows) if is_second_order else 6 * weights * rows
    budget = max(_SHARE_OF_RUN * epochs * epoch, _ALWAYS_AFFORDABLE)
    largest = max(1, math.isqrt(LARGEST_POSTERIOR // model.members))
    whole = weights**2 * (min(residuals, max(weights, 2 * rows)) + weights)
    if weights <= largest and whole <= budget:
        return weights
    most = min(architecture.sizes[-2] + 1, largest, weights - 1)
    return max(1, min(most, int(math.sqrt(budget / (rows + most)))))


def _sums(
    architecture: Architecture, order: int, backend: Backend, batch: Batch, *arrays: Array
) -> tuple[Array, ...]:
    """Sum the squared errors, the targets, their squares, and products of `order` last inputs."""
    xp = backend.xp
    forward = Pass(backend, architecture, arrays, batch.x)
    y = xp.astype(batch.y, xp.float64)
    terms = (forward.output() - batch.y) ** 2, y, y**2
    slopes = xp.sqrt(batch.share) * last_inputs(forward, max(order, 1))
    return *(xp.sum(batch.share * term, axis=-1) for term in terms), backend.gram(slopes)


def _free_share(determined: Numbers, observations: float) -> Numbers:
    """Return the share of the observations that is left to measure the noise by."""
    return np.maximum(observations - determined, 0.5) / observations


def _factorise(curvature: WeightSpace, damping: Numbers, rounding: float) -> tuple[Array, Numbers]:
    """Return the inverse roots of the damped matrices, and how many weights each determines."""
    backend = curvature.backend
    diagonal = backend.to_numpy(backend.xp.linalg.diagonal(curvature.matrix))
    used = np.maximum(damping, rounding * diagonal.mean(axis=1))
    while True:
        root, solved = map(backend.to_numpy, backend.inverse_root(curvature.damped(used)))
        if solved.all():
            break
        used = np.where(solved, used, 10 * used)
    determined = root.shape[-1] - used * np.sum(root**2, axis=(1, 2))
    # Damping that only rounding called for must not narrow the prior.
    return root * np.sqrt(used / damping)[:, None, None], determined
