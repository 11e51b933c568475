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
from shallows.data.sample import Sample, block_outputs
from shallows.network import Model
from shallows.network.posterior import Posterior
from shallows.objective import Objective
from shallows.objective.curvature import ResidualSpace
from shallows.preparation.ranges import is_linear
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
            rows = _weighed_rows(objective, state.beliefs[member], weights)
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
        members = [
            _weighed_rows(objective, self.belief(objective, m), w) for m, w in enumerate(weights)
        ]
        # The earlier noise level came from many rows, so a few move it only part of the way.
        share = objective.observations / (objective.observations + _REMEMBERED_ROWS)
        growth = [[1 + share * (each.noise / each.belief.noise - 1)] for each in members]
        roots = np.stack([each.root() for each in members]) / math.sqrt(earlier.inflation.mean())
        sample = Sample.of(objective.data, 1)
        return replace(
            earlier,
            noise=earlier.noise * growth,
            root=roots.astype(weights.dtype),
            low=np.minimum(earlier.low, sample.low),
            high=np.maximum(earlier.high, sample.high),
        )

    def belief(self, objective: Objective, member: int) -> Belief:
        """Return what earlier training says of a member's weights."""
        model = objective.model
        mean, posterior = model.weights[member].astype(np.float64), model.posterior
        if posterior is None:
            none = np.full_like(mean, _EPS)
            return Belief(mean, np.zeros((0, 0)), 1, none, none, math.nan)
        _, roots, axes = scipy.linalg.svd(posterior.root[member].astype(np.float64))
        outputs = 1 if len(roots) == len(mean) else model.architecture.sizes[-1]
        variances = np.repeat(roots**2 * posterior.inflation.mean() / self.share, outputs)
        variances = np.pad(variances, (len(mean) - len(variances), 0)) + _EPS
        noise = np.average(posterior.noise[member], weights=objective.data.precisions)
        noise = float(noise) / self.precision
        bend = 0 if is_linear(model) else math.sqrt(noise) / _TRUSTED
        return Belief(mean, axes.T, outputs, variances, variances / (1 + bend * variances), noise)


@dataclass(eq=False)
class LinearisedRows:
    """The rows as a linear model about one member's `weights`, in the axes of its `Belief`.

    A step s makes the summed squared error ``|r + Aᵀs|²`` plus a constant. A has a column for each
    residual, or for each weight if those are fewer. The objective is a mean of `count` terms.
    """

    objective: Objective
    count: float
    belief: Belief
    weights: NDArray[Any]
    drift: float
    noise: float

    def __post_init__(self) -> None:
        objective, backend = self.objective, self.objective.backend
        # Cross-entropy and Huber's loss are like half a square.
        self._to_squares = self.count * (1 if objective.loss.name == "mse" else 2)
        point = objective.evaluate(backend.asarray(self.weights[None]))
        self.squares = self._to_squares * float(point.loss[0])
        gradient = self._to_squares / 2 * backend.to_numpy(point.gradient)[0].astype(np.float64)
        curvature = objective.curvature(point.weights)
        if isinstance(curvature, ResidualSpace):
            a = math.sqrt(self._to_squares / 2) * backend.to_numpy(curvature.jacobian)[0]
            self.r = scipy.linalg.cho_solve((_cholesky(a.T @ a), True), a.T @ gradient)
        else:
            a = _cholesky(self._to_squares / 2 * backend.to_numpy(curvature.matrix)[0])
            self.r = scipy.linalg.solve_triangular(a, gradient, lower=True)
        self.a = self.belief.turned(a)
        self.moved = self.belief.turned(self.weights - self.belief.mean)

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
            if (gain := before - self._to_squares * loss - penalty) > 0:
                return weights, mu / 3, gain < negligible
            if not before - self.squares_after(step) - penalty > negligible:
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
        triangle: Numbers = np.linalg.qr(np.concatenate(by_output), "r")
        return triangle @ axes.T / math.sqrt(outputs)

    def likeliest(self) -> tuple[float, float]:
        """Return the drift and the noise variance that have the most evidence."""
        a, belief, count = self.a, self.belief, self.objective.observations
        expected = _cholesky(np.eye(a.shape[1]) + a.T @ (belief.trusted[:, None] * a))
        whitened = scipy.linalg.solve_triangular(expected, a.T, lower=True)
        slopes, turn = scipy.linalg.eigh(whitened @ whitened.T)
        errors = turn.T @ scipy.linalg.solve_triangular(
            expected, self.r - a.T @ self.moved, lower=True
        )
        # From none to the most that float64 resolves, in units of the rows' expected variance.
        sizes = np.expm1(np.linspace(0, -math.log(_EPS), 100))
        drifts = sizes / max(slopes[-1], _EPS)
        spreads = 1 + drifts[:, None] * np.maximum(slopes, 0)
        cost = np.log(spreads).sum(axis=1) + np.log1p(sizes) + _DRIFT_COST * (sizes > 0)
        squares = errors**2 @ (1 / spreads.T)
        noise = np.ones_like(drifts)
        if self.objective.has_noise:
            squares += max(self.squares - self.r @ self.r, 0) + np.finfo(float).tiny
            if math.isfinite(belief.noise):
                squares += _REMEMBERED_ROWS * belief.noise
                count += _REMEMBERED_ROWS
            noise, squares = squares / count, count * np.log(squares)
        elif self.r @ self.r > self.squares:  # The parabola overstates a confident mistake.
            squares *= self.squares / (self.r @ self.r)
        best = np.argmin(cost + squares)
        # Until the network fits the rows as well as its linear model does, the misfit is noise too.
        level = max(noise[best], self.squares / count * self.objective.has_noise)
        return float(drifts[best] * noise[best] / level), float(level)


def _cholesky(matrix: NDArray[Any]) -> Numbers:
    """Return the lower factor of a matrix that rounding may have left short of definite."""
    least = np.finfo(matrix.dtype).eps * np.trace(matrix) + np.finfo(float).tiny
    return np.asarray(scipy.linalg.cholesky(matrix + 10 * least * np.eye(len(matrix)), lower=True))


def _weighed_rows(objective: Objective, belief: Belief, weights: NDArray[Any]) -> LinearisedRows:
    """Return the rows with the drift and the noise that they show without the worst of them.

    That row keeps its weight if a fit to all of them, and to the belief, would come close to it.
    """
    _, worst = max(objective.data.survey(partial(_worst_row, objective.model)))

    def weighed(factor: float, drift: float = 0.0, noise: float = 1.0) -> LinearisedRows:
        edited = objective.with_edit(partial(_with_row_weighed, worst, factor))
        count = objective.observations * edited.data.total_weight / objective.data.total_weight
        return LinearisedRows(edited, count, belief, weights, drift, noise)

    others = weighed(_EPS**2)
    drift, noise = others.likeliest()
    rows = weighed(1.0, drift, noise)
    step = rows.linear_step(belief.variances + drift)
    left = (rows.squares_after(step) - others.squares_after(step)) / objective.measures.terms
    plausible = _PLAUSIBLE_ERROR**2 * noise
    return rows if left <= plausible else weighed(plausible / left, drift, noise)


def _worst_row(model: Model, data: Dataset) -> tuple[float, int]:
    """Return the largest weighted squared error of a row, and that row's number."""
    found = [(0.0, 0)]
    for block in data.blocks():
        errors = block.backend.to_numpy(block.y) - block_outputs(model, block)
        weight = 1.0 if block.weight is None else block.backend.to_numpy(block.weight)
        squares = np.nansum(weight * (errors * model.output_scaling.gain) ** 2, axis=1)
        found.append((squares.max(), block.numbers[squares.argmax()]))
    return max(found)


def _with_row_weighed(row: int, factor: float, block: Dataset) -> Dataset:
    factors = block.backend.asarray(np.where(block.numbers == row, factor, 1.0)[:, None])
    return replace(block, weight=factors if block.weight is None else factors * block.weight)
