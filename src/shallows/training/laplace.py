"""Fitting the posterior that error bars come from, by Laplace's approximation (MacKay, 1992)."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from shallows.backend import Array, Backend, Numbers
from shallows.data import Batch
from shallows.data.statistics import input_range
from shallows.network import Architecture, Model
from shallows.network.passes import Pass
from shallows.network.posterior import Posterior, last_inputs
from shallows.objective.curvature import WeightSpace
from shallows.objective.gauss_newton import gauss_newton, gauss_newton_cost
from shallows.objective.losses import SquaredError
from shallows.objective.measures import Measures
from shallows.objective.objective import Objective
from shallows.trainers import LevenbergMarquardt
from shallows.training.run import Run

LARGEST_POSTERIOR = 4_000_000
"""The most numbers in the members' matrices together: 32 MB in float64."""
_SHARE_OF_RUN = 0.1
_ALWAYS_AFFORDABLE = 3e8
"""So many operations a member take milliseconds, and are allowed however short the run was."""
_LEEWAY = 4
"""How many times an estimate from the training rows may differ from the held-out rows' errors."""


class _Survey(NamedTuple):
    """Means over rows. Whatever the loss was, a standard deviation is a matter of squares."""

    errors: Numbers
    """The squared errors, members by outputs."""
    spread: Numbers
    """The variance between the members, for each output."""
    target_variance: Numbers
    matrix: Array
    """The products of the last layer's inputs."""


def fit_posterior(run: Run, model: Model) -> Posterior | None:
    """Return the posterior about a trained model's weights.

    Classifiers, the perceptron rule, a single row and weights that overflow have none.
    """
    records = [run.records[member] for member in run.stand_ins()]
    objective, weight_count = run.objective, model.architecture.weight_count
    if not (objective.has_noise and run.trainer.uses_derivatives and objective.data.rows > 1):
        return None
    backend, count = objective.backend, objective.observations
    order = _order(run, model, max(record.epochs for record in records))
    is_whole = order == weight_count
    errors, spread, target_variance, matrix = _survey(objective, model, 1 if is_whole else order)
    matrix = count * (_whole_matrix(run, model) if is_whole else matrix)
    if not all(np.isfinite(a).all() for a in (errors, target_variance, backend.to_numpy(matrix))):
        return None

    def free(effective: Numbers) -> Numbers:
        """Return the share of the observations that fitting has not used up."""
        return np.maximum(count - effective, 0.5) / count

    errors = np.maximum(errors, np.finfo(model.dtype).eps ** 2)
    known = np.array([record.effective_parameters or 0.0 for record in records])
    at_most = np.where(known > 0, known, weight_count)
    least, most = 0 * errors, math.inf + errors
    if run.validation is not None:
        least = np.nan_to_num(_survey(run.validation, model, 1).errors)
        most = _LEEWAY * np.maximum(least, errors)
    first_noise = np.maximum(errors / free(known)[:, None], least / _LEEWAY)
    damping = first_noise.mean(axis=1) / _prior(model, at_most, target_variance)
    root, covered = _factorise(WeightSpace(backend, matrix), damping)
    covered *= 1 if is_whole else errors.shape[1]

    # The error to expect on new rows, by generalised cross-validation or on the held-out ones.
    # What the weights' uncertainty does not account for is noise.
    expected = np.clip(errors / free(np.maximum(known, covered))[:, None] ** 2, least, most)
    noise = expected * free(covered)[:, None]

    # The mean's squared error is the members' less their spread, where their mixture has the sum.
    # The training rows show that fairly only if they far outnumber the parameters.
    cancelled = 2 * spread / (errors.mean(axis=0) + spread)
    uncancelled = 1 - np.minimum(cancelled, 1) * max(0, 1 - 3 * at_most.mean() / count)
    low, high = input_range(objective.data, model.input_scaling)
    return Posterior(noise, root.astype(model.dtype), low, high, target_variance, uncancelled)


def _prior(model: Model, effective: Numbers, target_variance: Numbers) -> Numbers:
    """Return each member's prior variance: that of the weights that the data determine."""
    squared_norm = np.sum(model.weights.astype(np.float64) ** 2, axis=1)
    is_linear = len(model.architecture.transfers) == 1
    # A hidden unit cannot be taken for linear any further than about 1.
    most = math.inf if is_linear else max(1, target_variance.max())
    return np.asarray(np.clip(squared_norm / effective, np.finfo(float).eps, most))


def _order(run: Run, model: Model, epochs: int) -> int:
    """Return how many weights the posterior can cover, within its size and its share of the run."""
    architecture, rows = model.architecture, run.objective.data.rows
    weights, residuals = architecture.weight_count, rows * architecture.sizes[-1]
    is_second_order = isinstance(run.trainer, LevenbergMarquardt)
    epoch = gauss_newton_cost(architecture, rows) if is_second_order else 6 * weights * rows
    budget = max(_SHARE_OF_RUN * epochs * epoch, _ALWAYS_AFFORDABLE)
    largest = max(1, math.isqrt(LARGEST_POSTERIOR // model.members))
    whole = weights**2 * (min(residuals, max(weights, 2 * rows)) + weights)
    if weights <= largest and whole <= budget:
        return weights
    most = min(architecture.sizes[-2] + 1, largest, weights - 1)
    return max(1, min(most, int(math.sqrt(budget / (rows + most)))))


def _survey(objective: Objective, model: Model, order: int) -> _Survey:
    backend, architecture = objective.backend, model.architecture
    arrays = architecture.split(backend.xp, backend.asarray(model.weights))
    numbers = 4 * model.members * sum(architecture.sizes[1:])
    size = max(backend.block_rows(numbers), 32, order)
    *sums, matrix = objective.data.total(partial(_sums, architecture, order), size, *arrays)
    errors, spread, mean, square = (
        architecture.sizes[-1] * backend.to_numpy(each) for each in sums
    )
    return _Survey(errors, spread, np.maximum(square - mean**2, 0), matrix)


def _sums(
    architecture: Architecture, order: int, backend: Backend, batch: Batch, *arrays: Array
) -> tuple[Array, ...]:
    xp = backend.xp
    forward = Pass(backend, architecture, arrays, batch.x)
    output, y, share, inputs = (
        xp.astype(each, xp.float64, copy=False)
        for each in (forward.output(), batch.y, batch.share, last_inputs(forward, order))
    )
    terms = (output - y) ** 2, xp.var(output, axis=0), y, y**2
    sums = (xp.sum(share * term, axis=-1) for term in terms)
    return *sums, backend.gram(xp.sqrt(share) * inputs)


def _whole_matrix(run: Run, model: Model) -> Array:
    """Return the mean of ``J Jᵀ`` in float64: float32 would lose the directions that matter."""
    backend, architecture = run.objective.backend, model.architecture
    wide = model.edited(weights=model.weights.astype(np.float64))
    data = run.objective.data.coded(wide, architecture.sizes[-1])
    measures = Measures(architecture, SquaredError(architecture.transfers[-1]))
    arrays = architecture.split(backend.xp, backend.asarray(wide.weights))
    return gauss_newton(measures, data, arrays) / 2


def _factorise(curvature: WeightSpace, damping: Numbers) -> tuple[Array, Numbers]:
    """Return the inverse roots of the damped matrices, and how many weights each determines."""
    backend = curvature.backend
    diagonal = backend.to_numpy(backend.xp.linalg.diagonal(curvature.matrix))
    used = np.maximum(damping, np.finfo(float).eps * diagonal.mean(axis=1))
    while True:
        root, solved = map(backend.to_numpy, backend.inverse_root(curvature.damped(used)))
        if solved.all():
            break
        used = np.where(solved, used, 10 * used)
    effective = root.shape[-1] - used * np.sum(root**2, axis=(1, 2))
    # Damping that only rounding called for must not narrow the prior.
    return root * np.sqrt(used / damping)[:, None, None], effective
