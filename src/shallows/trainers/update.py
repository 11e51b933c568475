"""The Bayesian update of a trained network by new rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from shallows.backend import Array, Numbers
from shallows.data import Dataset
from shallows.data.sample import Sample
from shallows.network import Model
from shallows.network.posterior import Posterior
from shallows.network.predictor import Predictor
from shallows.objective import Objective
from shallows.objective.curvature import ResidualSpace
from shallows.trainers.base import State, Trainer

_REMEMBERED_ROWS = 8
"""The earlier noise level counts as so many rows, which leaves new ones free to change it."""
_PLAUSIBLE_ERROR = 3.0
"""Noise seldom exceeds so many deviations, so a row that stays further off counts as noisier."""
_DRIFT_COST = 4.0
"""Minus twice the log of the odds on any drift. Without it, noise in two rows passes for one."""
_TRUSTED = 0.05
"""The most variance that a step grants any direction, over the noise's standard deviation. The
posterior is widest where the earlier fit is flat only to first order, and long steps spoil it."""
_NEGLIGIBLE_GAIN = 0.01
"""A step that raises the log posterior by less is far within the error bars, and is the last."""
_EPS = float(np.finfo(float).eps)


class Belief(NamedTuple):
    """A Gaussian over one member's weights, whose covariance is in units of the noise variance.

    The last weights lie along the columns of `axes`, for each of so many `outputs` alike, and the
    others along themselves.
    """

    mean: Numbers
    axes: Numbers
    outputs: int
    variances: Numbers
    trusted: Numbers
    """The part of the `variances` over which the network is about linear in its weights."""
    noise: float
    """NaN if the network came with no error bars."""
    worst_row: int
    least_weight: float = 0.0
    """The new row that it explains least, and the least factor on that row's weight."""
    has_drifted: bool = False
    """Whether the other rows, at the mean, show that what is modelled has changed."""

    def turned(self, vectors: Numbers, *, back: bool = False) -> Numbers:
        """Return vectors of weights, along the first axis, in the Gaussian's axes or `back`."""
        axes = self.axes if back else self.axes.T
        first, last = np.split(vectors, [len(vectors) - len(axes) * self.outputs])
        turned = axes @ last.reshape(len(axes), -1) if len(axes) else last
        return np.concatenate([first, turned.reshape(last.shape)])


@dataclass(frozen=True)
class UpdateState(State):
    member: NDArray[np.intp]
    drift: Numbers
    mu: Numbers
    beliefs: dict[int, Belief]


@dataclass(frozen=True)
class BayesianUpdate(Trainer[UpdateState]):
    """Learns from new rows without forgetting earlier ones: an iterated extended Kalman filter.

    The prior is the posterior that earlier training left, about the present weights. Since what
    is modelled may have changed, each weight's variance grows by a drift, which is the one that
    the new rows' evidence favours with the worst of them left out. So rows that agree with the
    network barely move it, nor does one that contradicts it, and several that disagree are
    followed. A network without error bars has the drift alone for its prior.

    Parameters
    ----------
    share : float
        How much of the earlier posterior comes from rows that are not among the new ones.
    precision : float
        The new rows' mean precision, over that at the posterior's mean noise level.
    """

    share: float = 1.0
    precision: float = 1.0

    name = "update"
    epochs = 100
    patience = math.inf
    min_gradient = 0.0
    regularises = True

    def init(self, objective: Objective, weights: Array) -> UpdateState:
        members = np.arange(weights.shape[0])
        objective.require_solvable(len(members))
        beliefs = {member: self.belief(objective, member) for member in members.tolist()}
        zeros = np.zeros(len(members))
        return UpdateState(objective.value(weights), zeros > 0, members, zeros, zeros, beliefs)

    def step(self, objective: Objective, state: UpdateState) -> UpdateState:
        backend, found = objective.backend, []
        every = backend.to_numpy(state.point.weights)
        for member, weights, mu in zip(state.member, every, state.mu, strict=True):
            rows = _weighed(objective, state.beliefs[member], weights)
            found.append((*rows.step(mu), math.sqrt(rows.drift * rows.noise)))
        weights, mu, stalled, drift = map(np.array, zip(*found, strict=True))
        point = objective.value(backend.asarray(weights, every.dtype.name))
        return replace(state, point=point, stalled=stalled, drift=drift, mu=mu)

    def report(self, state: UpdateState) -> dict[str, NDArray[Any]]:
        return {"mu": state.mu, "drift": state.drift}

    def posterior(self, objective: Objective, weights: NDArray[Any]) -> Posterior:
        """Return the earlier posterior with what these rows add, about the trained `weights`."""
        earlier = objective.model.posterior
        assert earlier is not None
        members = [_weighed(objective, self.belief(objective, m), w) for m, w in enumerate(weights)]
        # The earlier noise level came from many rows, so a few move it only part of the way.
        share = objective.observations / (objective.observations + _REMEMBERED_ROWS)
        growth = [[1 + share * (each.noise / each.belief.noise - 1)] for each in members]
        roots = np.stack([each.root() for each in members]) / math.sqrt(earlier.inflation.mean())
        low, high = objective.extent()
        return replace(
            earlier,
            noise=earlier.noise * growth,
            root=roots.astype(weights.dtype),
            low=np.minimum(earlier.low, low),
            high=np.maximum(earlier.high, high),
        )

    def belief(self, objective: Objective, member: int) -> Belief:
        """Return what earlier training says of a member's weights, and of the worst new row."""
        model, weights = objective.model, objective.model.weights[member]
        mean, axes, outputs, noise = weights.astype(np.float64), np.zeros((0, 0)), 1, math.nan
        variances = trusted = np.full_like(mean, _EPS)
        if posterior := model.posterior:
            _, roots, axes = scipy.linalg.svd(posterior.root[member].astype(np.float64))
            outputs = 1 if len(roots) == len(mean) else model.architecture.sizes[-1]
            known = np.repeat(roots**2 * posterior.inflation.mean() / self.share, outputs)
            variances = variances + np.pad(known, (len(mean) - len(known), 0))
            noise = np.average(posterior.noise[member], weights=objective.data.precisions)
            noise = float(noise) / self.precision
            trusted = variances / (1 + model.architecture.bends * variances * noise**0.5 / _TRUSTED)
        worst = _worst_row(model, objective.data)
        belief = Belief(mean, axes.T, outputs, variances, trusted, noise, worst)
        # Only at the mean do all the variances count: elsewhere flat directions explain anything.
        rows = _weighed(objective, belief, weights, variances)
        return belief._replace(least_weight=rows.factor, has_drifted=rows.drift > 0)


class LinearisedRows:
    """The rows as a linear model about one member's `weights`, in the axes of its `Belief`.

    A step s makes the summed squared error ``|r + Aᵀs|²`` plus a constant. A has a column for each
    residual, or for each weight if those are fewer. The worst row's weight is times `factor`.
    """

    drift: float
    noise: float

    def __init__(self, whole: Objective, belief: Belief, weights: NDArray[Any], factor: float):
        objective = whole.edited(partial(_with_row_weighed, belief.worst_row, factor))
        self.objective, self.belief, self.weights = objective, belief, weights
        self.factor, backend = factor, objective.backend
        count = whole.observations * objective.data.total_weight / whole.data.total_weight
        self._to_squares = count * objective.loss.to_squares(belief.noise)
        point = objective.evaluate(backend.asarray(weights[None]))
        self.squares = self._to_squares * float(point.loss[0])
        gradient = self._to_squares / 2 * backend.to_numpy(point.gradient)[0].astype(np.float64)
        curvature = objective.free_curvature(point)
        if isinstance(curvature, ResidualSpace):
            a = math.sqrt(self._to_squares / 2) * backend.to_numpy(curvature.jacobian)[0]
            self.r = scipy.linalg.cho_solve((_cholesky(a.T @ a), True), a.T @ gradient)
        else:
            a = _cholesky(self._to_squares / 2 * backend.to_numpy(curvature.matrix)[0])
            self.r = scipy.linalg.solve_triangular(a, gradient, lower=True)
        self.a, self.moved = belief.turned(a), belief.turned(weights - belief.mean)

    def squares_after(self, step: Numbers) -> float:
        """Return the summed squared error that the linear model expects after a step."""
        change = self.a.T @ step
        return float(self.squares + change @ (2 * self.r + change))

    def linear_step(self, variances: Numbers, mu: float = 0.0) -> Numbers:
        """Return the step to the mode. Damping is a second Gaussian, about the present weights."""
        a, kept = self.a, 1 / (1 + mu * variances)
        gain, innovation = (kept * variances)[:, None] * a, self.r - a.T @ (kept * self.moved)
        factor = _cholesky(np.eye(a.shape[1]) + a.T @ gain)
        solved: Numbers = scipy.linalg.cho_solve((factor, True), innovation)
        return -kept * self.moved - gain @ solved

    def step(self, mu: float) -> tuple[NDArray[Any], float, bool]:
        """Return the next weights and damping, and whether the mode is reached."""
        objective, variances = self.objective, self.belief.trusted + self.drift
        before = self.squares + self.moved @ (self.moved / variances)
        negligible = 2 * _NEGLIGIBLE_GAIN * self.noise
        while True:
            step = self.linear_step(variances, mu)
            penalty = np.sum((self.moved + step) ** 2 / variances)
            change = self.belief.turned(step, back=True) * objective.architecture.is_free
            weights = (self.weights + change).astype(self.weights.dtype)
            loss = objective.losses(objective.backend.asarray(weights[None])).sum()
            is_last = not before - self.squares_after(step) - penalty > negligible
            if self._to_squares * loss + penalty < before:
                return weights, mu / 3, is_last
            if is_last:
                return self.weights, mu, True
            mu = max(5 * mu, 1 / variances.max())

    def root(self) -> Numbers:
        """Return the `Posterior.root` that follows from the belief, the drift and these rows."""
        axes, outputs = self.belief.axes, self.belief.outputs
        deviations, covered = np.sqrt(self.belief.variances + self.drift), len(axes) * outputs
        # Unlike a difference of covariances, this keeps the narrow directions beside the wide ones.
        u, s, _ = scipy.linalg.svd(deviations[:, None] * self.a, full_matrices=False)
        root = u * (1 / np.hypot(1, s) - 1) @ u[-covered:].T
        root[-covered:] += np.eye(covered)
        by_output = (root * deviations[-covered:]).reshape(-1, len(axes), outputs).mT
        return np.asarray(np.linalg.qr(np.concatenate(by_output), "r") @ axes.T / outputs**0.5)

    def likeliest(self) -> tuple[float, float]:
        """Return the drift and the noise variance that have the most evidence."""
        a, belief, count = self.a, self.belief, self.objective.observations
        expected = _cholesky(np.eye(a.shape[1]) + a.T @ (belief.trusted[:, None] * a))
        whitened = scipy.linalg.solve_triangular(expected, a.T, lower=True)
        slopes, turn = scipy.linalg.eigh(whitened @ whitened.T)
        errors = turn.T @ scipy.linalg.solve_triangular(
            expected, self.r - a.T @ self.moved, lower=True
        )
        has_noise, has_bars = self.objective.has_noise, math.isfinite(belief.noise)
        count += _REMEMBERED_ROWS * has_bars
        remembered = _REMEMBERED_ROWS * belief.noise if has_bars else _EPS**2
        misfit = (self.squares + remembered) / count if has_noise else 1.0
        # From none to the most that float64 resolves, in units of the rows' expected variance.
        sizes = np.expm1(np.linspace(0, -math.log(_EPS), 100))
        # A drift must cover the way already come, along which the linear model does not hold.
        least = belief.has_drifted * np.mean(self.moved**2 / misfit - belief.trusted)
        drifts = np.maximum(sizes / max(slopes[-1], _EPS), least)
        spreads = 1 + drifts[:, None] * np.maximum(slopes, 0)
        cost = np.log(spreads).sum(axis=1) + np.log1p(sizes) + _DRIFT_COST * has_bars * (sizes > 0)
        squares = errors**2 @ (1 / spreads.T)
        if not has_noise:  # The parabola overstates a confident mistake.
            squares *= self.squares / max(self.r @ self.r, self.squares, _EPS**2)
            return float(drifts[np.argmin(cost + squares)]), 1.0
        noise = (squares + max(self.squares - self.r @ self.r, 0) + remembered) / count
        best = np.argmin(cost + count * np.log(noise))
        # Until the network fits the rows as well as its linear model does, the misfit is noise too.
        level = max(noise[best], self.squares / count)
        return float(drifts[best] * noise[best] / level), float(level)


def _weighed(
    objective: Objective, belief: Belief, weights: NDArray[Any], variances: Numbers | None = None
) -> LinearisedRows:
    """Return the rows, with the drift and the noise that they show without the worst of them.

    That row keeps its weight if a fit to all the rows, earlier and new, would come close to it.
    """
    linearised = partial(LinearisedRows, objective, belief, weights)
    rows, others = linearised(1.0), linearised(_EPS**2)  # At 0, a lone row would have no mean.
    drift, noise = others.likeliest()
    step = rows.linear_step((belief.trusted if variances is None else variances) + drift)
    left = (rows.squares_after(step) - others.squares_after(step)) / objective.summands.terms
    if left > (plausible := _PLAUSIBLE_ERROR**2 * noise):
        rows = linearised(max(plausible / left, belief.least_weight))
    rows.drift, rows.noise = drift, noise
    return rows


def _worst_row(model: Model, data: Dataset) -> int:
    """Return the number of the row with the largest weighted squared error."""
    rows = Sample.of(data)
    errors = rows.targets(model) - Predictor(model, data.backend).layer_outputs(rows.x)
    return int(rows.numbers[np.argmax(rows.weight * np.nansum(errors**2, axis=1))])


def _with_row_weighed(row: int, factor: float, block: Dataset) -> Dataset:
    factors = block.backend.asarray(np.where(block.numbers == row, factor, 1.0)[:, None])
    return replace(block, weight=factors if block.weight is None else factors * block.weight)


def _cholesky(matrix: NDArray[Any]) -> Numbers:
    """Return the lower factor of a matrix that rounding may have left short of definite."""
    least = np.finfo(matrix.dtype).eps * np.trace(matrix) + np.finfo(float).tiny
    return np.asarray(scipy.linalg.cholesky(matrix + 10 * least * np.eye(len(matrix)), lower=True))
