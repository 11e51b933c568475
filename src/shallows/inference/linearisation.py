"""A trained model as one that is linear in its weights: Laplace's approximation (MacKay, 1992).

One factorisation gives the effective number of parameters, each row's pull on its own prediction,
and so what would have been predicted for a row had it been left out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shallows.backend import Array, Backend, Numbers
from shallows.data import Batch, Dataset
from shallows.data.sample import Sample
from shallows.likelihoods import Poisson, SquaredError
from shallows.network import Architecture, Model
from shallows.network.passes import Pass
from shallows.network.posterior import LEAST_COUNT, last_inputs, leverages
from shallows.objective.curvature import WeightSpace
from shallows.objective.gauss_newton import gauss_newton
from shallows.objective.summands import Summands
from shallows.objective.with_terms import WithTerms


class Errors:
    """A model's outputs and `errors` on a sample, members by outputs by rows, in its own units.

    The errors of counts are over the root of their prediction, which is their `scale` (Pearson's
    residuals). A target that is on a bound, with the output beyond it, tells nothing of the noise.
    """

    def __init__(self, model: Model, backend: Backend, sample: Sample) -> None:
        self.model, self.backend, self.sample = model, backend, sample
        self.x, self.y = sample.inputs(model).T.copy(), sample.targets(model).T
        self.outputs = self.each(Pass.output)
        self.is_known, mean = ~np.isnan(self.y), self.outputs.mean(axis=0)
        if model.output_scaling.is_bounded:
            low, high = model.output_scaling.scaled_bounds[..., None]
            self.is_known &= ((self.y > low) | (mean >= self.y)) & (
                (self.y < high) | (mean <= self.y)
            )
        self.cells = np.maximum(self.is_known.sum(axis=1), 1)
        self.scale: Any = np.sqrt(mean + LEAST_COUNT) if model.is_for_counts else 1.0
        self.errors = np.where(self.is_known, (self.y - self.outputs) / self.scale, 0)
        self.least_square = float(np.finfo(model.dtype).eps) ** 2
        self.squares = np.maximum(self.mean(self.errors**2), self.least_square)

    def mean(self, values: Numbers) -> Numbers:
        """Average over the rows, all alike: a weight says what matters, not what is noisy."""
        return np.asarray(np.sum(np.where(self.is_known, values, 0), axis=-1) / self.cells)

    def each(self, compute: Callable[[Pass], Array], order: int = 0) -> Numbers:
        """Join ``compute(pass)`` over blocks of rows that suit a root of this `order`."""
        backend, architecture, outputs = self.backend, self.model.architecture, len(self.y)
        arrays = architecture.split(backend.xp, backend.asarray(self.model.weights, "float64"))
        numbers = order * (outputs if order == architecture.weight_count else 1)
        size = max(
            32,
            numbers // (2 * outputs**2),  # Fewer rows would not repay reading the root.
            backend.block_rows(3 * self.model.members * (numbers + sum(architecture.sizes))),
        )
        blocks = (self.x[:, start : start + size] for start in range(0, self.x.shape[1], size))
        passes = (Pass(backend, architecture, arrays, backend.asarray(x)) for x in blocks)
        return np.concatenate([backend.to_numpy(compute(each)) for each in passes], axis=-1)

    def leverages(self, root: Numbers) -> Numbers:
        """Return the variance that comes from the weights, over the noise."""
        compute = partial(leverages, root=self.backend.asarray(root), is_triangular=True)
        found = self.each(compute, order := root.shape[-1])
        return found / self.scale**2 if order == self.model.architecture.weight_count else found


class Linearisation(Errors):
    """The errors on a sample of the coded rows `data` that a model was fitted to, and their pull.

    Parameters
    ----------
    model : Model
    data : Dataset
    order : int
        How many weights the `root` covers, as in `Posterior`.
    known : ndarray
        Each member's effective number of parameters, or 0 if its trainer did not count them.
    least_noise : ndarray or float
        The noise that the prior is weighed against is at least this.
    terms : WithTerms, optional
        The objective, if gradients or equations have determined the weights too.

    Raises
    ------
    FloatingPointError
        If the errors or the slopes overflow.
    """

    def __init__(
        self,
        model: Model,
        data: Dataset,
        order: int,
        known: Numbers,
        least_noise: Numbers | float,
        terms: WithTerms | None = None,
    ) -> None:
        super().__init__(model, data.backend, Sample.of(data))
        data = data.coded(model, len(self.y)) if model.loss else data  # Without the loss's unit.
        count, weight_count = data.known_targets, model.architecture.weight_count
        precisions = np.ones(len(self.y)) if data.precisions is None else data.precisions
        self.weight = np.outer(precisions, count * data.unit_share * self.sample.weight)
        # A rate's weight is its exposure, and the longer that is, the less noise it has.
        noises = np.mean(self.errors**2 / self.squares[..., None], axis=0)
        self.typical_weight = self.mean(self.weight * (noises if model.is_for_counts else 1))
        """For each output, the weight of a row whose noise is the mean of all rows'."""
        matrix = count * _matrix(model, data, order)
        residual = np.mean(self.typical_weight * self.squares, axis=1)
        if terms:
            wide = WithTerms(
                model.astype("float64"),
                terms.loss,
                terms.prior,
                data,
                0,
                terms.terms,
                terms.precisions,
            )
            weights = self.backend.asarray(wide.model.weights)
            # The terms were weighed against the loss, and here the rows count by their squares.
            factor = terms.loss.to_squares(float(residual.mean())) if model.loss else 1
            if order == weight_count:
                matrix = matrix + factor * count / 2 * wide.terms_matrix(weights)
            misses = factor * wide.group_losses(weights)[:, len(self.y) :].sum(axis=1)
            residual = (residual + misses) * count / terms.count
            count = terms.count
        curvature = WeightSpace(self.backend, matrix)
        diagonal = self.backend.to_numpy(self.backend.xp.linalg.diagonal(curvature.matrix))
        if not (np.isfinite(diagonal).all() and np.isfinite(self.squares).all()):
            raise FloatingPointError

        # The prior's variance is that of the weights that the data determine, as in the evidence.
        squares = np.sum(model.weights.astype(np.float64) ** 2, axis=1)
        prior = np.maximum(squares / np.where(known > 0, known, weight_count), np.finfo(float).eps)
        effective = known
        for _ in range(2):
            noise = np.maximum(residual / _free(effective, count), least_noise)
            self.root, covered = _factorise(curvature, diagonal, noise / prior)
            covered *= 1 if order == weight_count else len(self.y)
            effective = np.maximum(known, covered)
            if (2 * _free(covered, count) > _free(known, count)).all():
                break
        if order < weight_count and not known.all():
            effective = np.maximum(covered, min(weight_count, count) / 2)

        self.free = float(_free(effective, count).mean())
        """The share of the targets that the fit has not used up."""
        self.spare = self.free * self.cells * count / data.known_targets
        """How many residuals are left over for each output, those of any terms among them."""
        self.uncovered = float(_free(covered, count).mean()) / self.free - 1
        self.leverage = self.leverages(self.root)
        self.unpulled = np.clip(1 - self.weight * self.leverage, 0, 1) / (1 + self.uncovered)
        """The share of its error that a row keeps, in spite of its pull on its own prediction."""
        kept = np.maximum(self.unpulled, self.cells[:, None] ** -2.0)
        self.left_out, self.left_out_leverage = (
            self.errors / kept,
            self.leverage / kept / (1 + self.uncovered),
        )
        """What each row would have had if it had been left out."""


def _free(effective: Numbers, count: float) -> Numbers:
    return np.maximum(count - effective, 0.5) / count


def _factorise(
    curvature: WeightSpace, diagonal: Numbers, damping: Numbers
) -> tuple[Numbers, Numbers]:
    """Return the inverse roots of the damped matrices, and their effective parameters."""
    backend = curvature.backend
    used = np.maximum(damping, np.finfo(float).eps * diagonal.mean(axis=1))
    while True:
        root, solved = map(backend.to_numpy, backend.inverse_root(curvature.damped(used)))
        if solved.all():
            break
        used = np.where(solved, used, 10 * used)
    effective = root.shape[-1] - used * np.sum(root**2, axis=(1, 2))
    # Damping that only rounding called for must not narrow the prior.
    return root * np.sqrt(used / damping)[:, None, None], effective


def _matrix(model: Model, data: Dataset, order: int) -> Array:
    """Return the mean of ``J Jᵀ`` in float64: float32 would lose the directions that matter."""
    backend, architecture = data.backend, model.architecture
    if order < architecture.weight_count:
        arrays = architecture.split(backend.xp, backend.asarray(model.weights))
        size = max(backend.block_rows(4 * model.members * sum(architecture.sizes[1:])), 32, order)
        return data.total(partial(_last_layer_matrix, architecture, order), size, *arrays)[0]
    wide = model.edited(weights=model.weights.astype(np.float64))
    # The rows limit what frozen weights could have been, too.
    loss = (Poisson if model.is_for_counts else SquaredError)(architecture.transfers[-1])
    summands = replace(Summands.of(model, loss), architecture=replace(architecture, frozen=()))
    arrays = architecture.split(backend.xp, backend.asarray(wide.weights))
    return gauss_newton(summands, data.coded(wide, architecture.sizes[-1]), arrays) / 2


def _last_layer_matrix(
    architecture: Architecture, order: int, backend: Backend, batch: Batch, *arrays: Array
) -> tuple[Array]:
    xp, inputs = backend.xp, last_inputs(Pass(backend, architecture, arrays, batch.x), order)
    share, inputs = (xp.astype(each, xp.float64) for each in (xp.mean(batch.share, axis=0), inputs))
    return (backend.gram(xp.sqrt(share) * inputs),)
