"""Fitting the posterior that error bars come from, by Laplace's approximation (MacKay, 1992)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from shallows.backend import Array, Backend, Numbers
from shallows.data import Batch, Dataset
from shallows.data.sample import Sample
from shallows.likelihoods.losses import SquaredError
from shallows.likelihoods.noise import KNOTS, correlation_factors, is_ordered, noise_profile
from shallows.network import Architecture, Model
from shallows.network.passes import Pass
from shallows.network.posterior import Posterior, covered_slopes, last_inputs, leverages
from shallows.objective.curvature import WeightSpace
from shallows.objective.gauss_newton import gauss_newton, gauss_newton_cost
from shallows.objective.measures import Measures
from shallows.trainers import LevenbergMarquardt
from shallows.training.run import Run

LARGEST_POSTERIOR = 4_000_000
"""The most numbers in the members' matrices together: 32 MB in float64."""
_SHARE_OF_RUN = 0.1
_ALWAYS_AFFORDABLE = 3e8
"""So many operations a member take milliseconds, and are allowed however short the run was."""
_SAMPLED_TARGETS = 4096
"""Enough to find the noise's standard deviation to about 1%."""
ADAPTATION = 3.0
"""Leverage treats the hidden units as fixed, but they have turned to fit the very rows that they
are judged on. So it is raised by this times the share of the targets that the fit uses up. The
figure gave one network the best test likelihood over thirty problems, from 9 to 1,500 rows. An
ensemble's spread already shows most of this, so there it is divided by the members squared."""


def fit_posterior(run: Run, model: Model) -> Posterior | None:
    """Return the posterior about a trained model's weights.

    Classifiers, the perceptron rule, a single row and weights that overflow have none. Nor has a
    network that could have memorised its rows, if neither its matrix nor validation can tell.
    """
    objective, weight_count = run.objective, model.architecture.weight_count
    if not (objective.has_noise and run.trainer.uses_derivatives and objective.data.rows > 1):
        return None
    records = [run.records[member] for member in run.stand_ins()]
    known = np.array([record.effective_parameters or 0.0 for record in records])
    count, order = objective.observations, _order(run, model, max(r.epochs for r in records))
    is_blind = order < weight_count and not known.all()
    if is_blind and weight_count > count and run.validation is None:
        return None

    data = objective.data.in_float64()
    fitted = _Rows(model, data)
    held = None if run.validation is None else _Rows(model, run.validation.data.in_float64())
    matrix = count * _matrix(model, data, order)
    arrays = fitted.errors, fitted.target_variance, data.backend.to_numpy(matrix)
    if not all(np.isfinite(array).all() for array in arrays):
        return None
    if held is not None and not np.isfinite(held.errors).all():
        held = None
    root, covered = _root(model, WeightSpace(data.backend, matrix), fitted, held, known, count)

    # The share of the targets that the fit uses up, and the part of the rest that the root misses.
    effective = np.maximum(covered, min(weight_count, count) / 2 if is_blind else known)
    used = min(effective.mean() / count, 1.0)
    missed = 1 - _free(effective, count).mean() / _free(covered, count).mean()
    is_linear, members = len(model.architecture.transfers) == 1, len(set(run.stand_ins()))
    adaptation = 1.0 if is_linear else 1 + ADAPTATION * used / members**2
    if not (is_linear or is_blind or known.all() or held):  # Nothing has held the fit back.
        adaptation += ADAPTATION * used**2 / max(1 - used, 0.2)
    uncovered = np.full(len(fitted.y), adaptation * missed / (1 - missed))
    inflation = adaptation * fitted.mean(fitted.weight)

    # A row's error is shrunk by the pull h that it has on its own prediction.
    leverage = fitted.leverages(root)
    unpulled = np.clip(1 - fitted.weight * leverage, 0, 1)
    shrinkage = unpulled * (unpulled + leverage * fitted.mean(fitted.weight)[:, None])
    noise = fitted.squares / np.maximum(fitted.mean(shrinkage) * (1 - missed), 0.5 / count)
    noise *= 1 if is_linear else _student(fitted.cells * max(1 - used, 0.5))
    uncancelled = 1 - (1 - fitted.cancellation) * (1 - used)
    sides = [(fitted, shrinkage.mean(axis=0) * noise.mean(axis=0)[:, None], unpulled.mean(axis=0))]

    if held is not None:
        # The held-out rows correct these figures, as far as they are the more precise estimate.
        doubt = 3 / fitted.cells + (2 * (weight_count / count if is_blind else used)) ** 2
        trust = doubt / (doubt + 3 / held.cells)
        gap = np.mean((held.squares - fitted.squares) / (held.squares + fitted.squares), axis=0)
        noise *= (1 + uncovered) / (1 + (uncovered := np.clip(gap, 0, uncovered)))
        relative = 1 + inflation[:, None] * held.leverages(root) + uncovered[:, None]
        found = held.mean(held.errors**2 / relative) * _student(held.cells / 2)
        noise = np.maximum(noise * _ratio(found, noise) ** trust, fitted.squares / (1 + uncovered))
        expected = np.mean(noise[..., None] * relative, axis=0) + held.outputs.var(axis=0)
        found = held.mean(held.errors.mean(axis=0) ** 2 / expected)
        uncancelled *= _ratio(np.clip(found, 1 / members, 1), uncancelled) ** trust
        sides.append((held, expected, np.ones_like(expected)))

    (louder, less_sure), spread = _correlation(fitted, root), objective.data.spread
    return Posterior(
        noise * louder,
        root.astype(model.dtype),
        fitted.low,
        fitted.high,
        fitted.target_variance,
        uncancelled,
        inflation * less_sure,
        uncovered * less_sure,
        np.zeros(len(uncovered)) if spread is None else spread * model.output_scaling.gain**2,
        fitted.relevance(),
        *_profile(sides),
    )


class _Rows:
    """A sample of rows, and the model's errors on them: members by outputs by rows."""

    def __init__(self, model: Model, data: Dataset) -> None:
        self.model, self.backend = model, data.backend
        rows = max(_SAMPLED_TARGETS // model.architecture.sizes[-1], _SAMPLED_TARGETS // 8)
        self.x, self.y, self.weight, self.low, self.high = Sample.of(data, rows)
        self.counts = self.weight > 0
        self.cells = np.maximum(self.counts.sum(axis=1), 1)
        self.outputs = self.each(Pass.output)
        self.errors = np.where(self.counts, self.y - self.outputs, 0)
        self.squares = np.maximum(self.mean(self.errors**2), np.finfo(model.dtype).eps ** 2)
        self.target_variance = self.mean((self.y - self.mean(self.y)[:, None]) ** 2)
        together = self.mean(self.errors.mean(axis=0) ** 2)
        self.cancellation = np.clip(together / self.squares.mean(axis=0), 1 / model.members, 1)

    def mean(self, values: Numbers) -> Numbers:
        """Average over the rows, all alike: a weight says what matters, not what is noisy."""
        return np.asarray(np.sum(np.where(self.counts, values, 0), axis=-1) / self.cells)

    def each(
        self, compute: Callable[[Pass], Array], numbers: int = 0, members: slice = slice(None)
    ) -> Numbers:
        """Join ``compute(pass)`` over blocks of rows, for which a member needs so many numbers."""
        backend, architecture = self.backend, self.model.architecture
        weights = backend.asarray(self.model.weights[members], "float64")
        arrays = architecture.split(backend.xp, weights)
        size = max(
            32,
            numbers // (2 * len(self.y) ** 2),  # Fewer rows would not repay reading the root.
            backend.block_rows(3 * len(self.model.weights) * (numbers + sum(architecture.sizes))),
        )
        blocks = (self.x[:, start : start + size] for start in range(0, self.x.shape[1], size))
        passes = (Pass(backend, architecture, arrays, backend.asarray(x)) for x in blocks)
        return np.concatenate([backend.to_numpy(compute(each)) for each in passes], axis=-1)

    def leverages(self, root: Numbers) -> Numbers:
        on_device = self.backend.asarray(root)
        return self.each(
            partial(leverages, root=on_device, is_triangular=True), self.slopes_per_row(root)
        )

    def slopes_per_row(self, root: Numbers) -> int:
        is_whole = root.shape[-1] == self.model.architecture.weight_count
        return int(root.shape[-1]) * (len(self.y) if is_whole else 1)

    def relevance(self) -> Numbers:
        """Return each input's mean squared effect over its range, as a share of the largest."""
        # A sum of the outputs with random signs has, on average, the sum of their squared slopes.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(self.y), 1, 1))

        def slopes(forward: Pass) -> Array:
            seeds = self.backend.asarray(signs) + 0 * forward.products[-1][:, :, None, :]
            by_member = forward.to_inputs(0, forward.sensitivities(seeds)[0])
            return self.backend.xp.mean(by_member, axis=(0, 2))

        effects = np.mean(self.each(slopes) ** 2, axis=-1) * (self.high - self.low) ** 2
        # Nothing is known of an input that was constant.
        return np.where(self.high > self.low, _ratio(effects, effects.max()), 1.0)


def _root(
    model: Model,
    matrix: WeightSpace,
    fitted: _Rows,
    held: _Rows | None,
    known: Numbers,
    count: float,
) -> tuple[Numbers, Numbers]:
    """Return the posterior's root, and the effective number of parameters that it covers.

    The prior's variance is that of the weights that the data determine, as the evidence has it.
    """
    architecture, weights = model.architecture, model.weights.astype(np.float64)
    prior = np.sum(weights**2, axis=1) / np.where(known > 0, known, architecture.weight_count)
    prior = np.maximum(prior, np.finfo(float).eps)
    shares = _ratio(fitted.mean(fitted.weight), 1)
    least = 0 if held is None else np.mean(shares * held.squares, axis=1) / 4
    copies = 1 if matrix.matrix.shape[-1] == architecture.weight_count else len(fitted.y)

    def factorised(effective: Numbers) -> tuple[Numbers, Numbers]:
        noise = np.mean(shares * fitted.squares, axis=1) / _free(effective, count)
        root, covered = _factorise(matrix, np.maximum(noise, least) / prior)
        return root, copies * covered

    root, covered = factorised(known)
    is_far_off = (_free(covered, count) < _free(known, count) / 2).any()
    return factorised(np.maximum(known, covered)) if is_far_off else (root, covered)


def _factorise(curvature: WeightSpace, damping: Numbers) -> tuple[Numbers, Numbers]:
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


def _correlation(fitted: _Rows, root: Numbers) -> Numbers:
    """Return each output's factors on the noise and on the leverage, for rows that are in order."""
    errors, factors = fitted.errors.mean(axis=0), np.ones((2, len(fitted.y)))
    ordered = np.flatnonzero(is_ordered(errors) | is_ordered(fitted.outputs.mean(axis=0)))
    if ordered.size:  # The outputs share their hidden units, so one's slopes stand for all.
        first = fitted.backend.asarray(root[0])

        def slopes(forward: Pass) -> Array:
            covered = covered_slopes(forward, root.shape[-1])
            own = covered[0, :, min(int(ordered[0]), covered.shape[2] - 1), :]
            return fitted.backend.matmul(first, own)

        whitened = fitted.each(slopes, fitted.slopes_per_row(root), slice(1))
        whitened *= np.sqrt(fitted.weight[ordered[0]])
        factors[:, ordered] = np.transpose(
            [correlation_factors(e, whitened) for e in errors[ordered]]
        )
    return factors


def _profile(sides: list[tuple[_Rows, Numbers, Numbers]]) -> tuple[Any, ...]:
    """Fit the noise's profile, given each side's expected squared errors and 1 - pull."""
    profiles = []
    for output in range(len(sides[0][1])):
        sources, squares = [], []
        for rows, expected, unpulled in sides:
            # A row that the fit passes through says nothing of the noise.
            tells = rows.counts[output] & (unpulled[output] > 0.1)
            if (own := rows.errors[:, output, tells].mean(axis=0) ** 2).any():
                prediction = rows.outputs[:, output].mean(axis=0)
                sources.append(np.vstack([rows.x, prediction])[:, tells])
                own /= expected[output, tells]
                squares.append(own / own.mean())
        profiles.append(noise_profile(np.hstack(sources), np.hstack(squares)) if squares else [])
    shape = len(profiles), max(1, *map(len, profiles)), KNOTS
    arrays = np.zeros(shape[:2], np.int64), np.zeros(shape), np.zeros(shape)
    for output, terms in enumerate(profiles):
        for index, term in enumerate(terms):
            for array, value in zip(arrays, term, strict=True):
                array[output, index] = value
    return arrays


def _free(effective: Numbers, count: float) -> Numbers:
    """Return the share of the observations that fitting has not used up."""
    return np.maximum(count - effective, 0.5) / count


def _student(freedom: Numbers) -> Numbers:
    """Return the factor on a variance from few errors that makes its 95% interval Student's."""
    return np.asarray(
        (scipy.special.stdtrit(np.maximum(freedom, 1), 0.975) / scipy.special.ndtri(0.975)) ** 2
    )


def _ratio(a: Numbers, b: Any) -> Numbers:
    """Return ``a / b``, but never 0, and 1 if both are 0."""
    tiny = np.finfo(float).eps ** 4
    return np.asarray(np.maximum(a, tiny) / np.maximum(b, tiny))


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


def _matrix(model: Model, data: Dataset, order: int) -> Array:
    """Return the mean of ``J Jᵀ`` in float64: float32 would lose the directions that matter."""
    backend, architecture = data.backend, model.architecture
    if order < architecture.weight_count:
        arrays = architecture.split(backend.xp, backend.asarray(model.weights))
        size = max(backend.block_rows(4 * model.members * sum(architecture.sizes[1:])), 32, order)
        return data.total(partial(_last_layer_matrix, architecture, order), size, *arrays)[0]
    wide = model.edited(weights=model.weights.astype(np.float64))
    # The rows limit what frozen weights could have been, too.
    measures = Measures(replace(architecture, frozen=()), SquaredError(architecture.transfers[-1]))
    arrays = architecture.split(backend.xp, backend.asarray(wide.weights))
    return gauss_newton(measures, data.coded(wide, architecture.sizes[-1]), arrays) / 2


def _last_layer_matrix(
    architecture: Architecture, order: int, backend: Backend, batch: Batch, *arrays: Array
) -> tuple[Array]:
    xp, inputs = backend.xp, last_inputs(Pass(backend, architecture, arrays, batch.x), order)
    share, inputs = (xp.astype(each, xp.float64) for each in (xp.mean(batch.share, axis=0), inputs))
    return (backend.gram(xp.sqrt(share) * inputs),)
