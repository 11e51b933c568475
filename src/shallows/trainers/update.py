"""The Bayesian update of a trained network by new rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from shallows.backend import Array, Numbers
from shallows.data.sample import Sample
from shallows.network.posterior import Posterior
from shallows.objective import Objective
from shallows.objective.curvature import ResidualSpace
from shallows.trainers.base import State, Trainer

_REMEMBERED_ROWS = 8
"""The earlier noise level counts as so many rows, which leaves new ones free to change it."""
_DRIFTS = np.logspace(-3, 12, 61)
"""The drifts that are tried, over the one that moves the new rows by as much as their noise."""
_DRIFT_COSTS = np.log1p(_DRIFTS)
"""Minus twice the log of their prior, which favours there being none."""
_KEPT_DRIFT = 0.25
"""The least share of its first estimate that the drift keeps. Sound runs end at about 0.4."""
_NEGLIGIBLE_GAIN = 0.01
"""A step has converged if it raises the log posterior by less than this."""
_TRIALS = 12
# The posterior is widest along directions in which the earlier fit is flat only to first order, and
# long steps along them spoil it: without these two limits, five rows triple a network's error.
_TRUSTED = 0.2
"""The most variance that a step grants any direction, over the noise's standard deviation."""
_REVEALING_ROWS = 5
"""Rows count as noisier by their mean leverage, times this over their number: many rows show the
harm that a step does, and a few do not."""


class Belief(NamedTuple):
    """A Gaussian over one member's weights, whose covariance is in units of the noise variance.

    The last weights lie along the columns of `axes`, for each of so many `outputs` alike, and the
    others along themselves.
    """

    mean: Numbers
    axes: Numbers
    outputs: int
    variances: Numbers
    noise: float
    """NaN if the network came with no error bars."""
    least_drift: float = 0.0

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
    noise: Numbers
    mu: Numbers
    beliefs: dict[int, Belief]


@dataclass(frozen=True)
class BayesianUpdate(Trainer[UpdateState]):
    """Learns from new rows without forgetting earlier ones: an iterated extended Kalman filter.

    The prior is the posterior that earlier training left, about the present weights. Since what
    is modelled may have changed, each weight's variance grows by a drift, which is the one that
    the new rows' evidence favours. So rows that agree with the network barely move it, and rows
    that disagree are followed. A network without error bars has the drift alone for its prior.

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
        return UpdateState(
            objective.value(weights), zeros > 0, members, zeros, zeros, zeros, beliefs
        )

    def step(self, objective: Objective, state: UpdateState) -> UpdateState:
        backend, found = objective.backend, []
        every = backend.to_numpy(state.point.weights)
        for member, weights, mu in zip(state.member, every, state.mu, strict=True):
            found.append(LinearisedRows(objective, state.beliefs[member], weights).step(mu))
        weights, mu, drift, noise, stalled = map(np.array, zip(*found, strict=True))
        point = objective.value(backend.asarray(weights, every.dtype.name))
        return replace(state, point=point, stalled=stalled, drift=drift, noise=noise, mu=mu)

    def report(self, state: UpdateState) -> dict[str, NDArray[Any]]:
        return {"mu": state.mu, "drift": np.sqrt(state.drift * state.noise)}

    def posterior(self, objective: Objective, weights: NDArray[Any]) -> Posterior:
        """Return the earlier posterior with what these rows add, about the trained `weights`."""
        earlier = objective.model.posterior
        assert earlier is not None
        members = [
            LinearisedRows(objective, self.belief(objective, m), w) for m, w in enumerate(weights)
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
            return Belief(mean, np.zeros((0, 0)), 1, np.zeros_like(mean), math.nan)
        _, roots, axes = scipy.linalg.svd(posterior.root[member].astype(np.float64))
        outputs = 1 if len(roots) == len(mean) else model.architecture.sizes[-1]
        variances = np.repeat(roots**2 * posterior.inflation.mean() / self.share, outputs)
        variances = np.pad(variances, (len(mean) - len(variances), 0))
        noise = np.average(posterior.noise[member], weights=objective.data.precisions)
        belief = Belief(mean, axes.T, outputs, variances, float(noise) / self.precision)
        # Away from its mean, the Gaussian's flat directions seem to explain any change for free.
        at_mean = LinearisedRows(objective, belief, model.weights[member])
        return belief._replace(least_drift=_KEPT_DRIFT * at_mean.drift)


class LinearisedRows:
    """One member's rows as a linear model, in the axes of its `Belief`, with the likeliest drift.

    Near the present weights, a step s makes the summed squared error ``|r + Aᵀs|²`` plus a
    constant. A has a column for each residual, or for each weight if those are fewer.
    """

    def __init__(self, objective: Objective, belief: Belief, weights: NDArray[Any]) -> None:
        self.objective, self.belief, self.weights = objective, belief, weights
        backend = objective.backend
        # Cross-entropy and Huber's loss are like half a square.
        self._to_squares = objective.observations * (1 if objective.loss.name == "mse" else 2)
        point = objective.evaluate(backend.asarray(weights[None]))
        self.squares = self._to_squares * float(point.loss[0])
        gradient = self._to_squares / 2 * backend.to_numpy(point.gradient)[0].astype(np.float64)
        curvature = objective.curvature(point.weights)
        if isinstance(curvature, ResidualSpace):
            a = math.sqrt(self._to_squares / 2) * backend.to_numpy(curvature.jacobian)[0]
            self.r = scipy.linalg.cho_solve((_cholesky(a.T @ a), True), a.T @ gradient)
        else:
            a = _cholesky(self._to_squares / 2 * backend.to_numpy(curvature.matrix)[0])
            self.r = scipy.linalg.solve_triangular(a, gradient, lower=True)
        self.a = belief.turned(a)
        self.moved = belief.turned(weights - belief.mean)
        self.drift, self.noise = self._likeliest()
        self.variances = belief.variances + self.drift

    def step(self, mu: float) -> tuple[NDArray[Any], float, float, float, bool]:
        """Return the next weights and damping, the drift and the noise, and whether it is done."""
        objective, a, earlier = self.objective, self.a, self.belief.variances
        doubt = 1 + _REVEALING_ROWS * np.sum(earlier @ a**2) / objective.observations**2
        earlier = earlier / doubt
        variances = self.drift / doubt + earlier / (
            1 + earlier * math.sqrt(self.noise * doubt) / _TRUSTED
        )
        before = self.squares + self.moved @ (self.moved / variances)
        for _ in range(_TRIALS):
            # Damping is a second Gaussian, about the present weights.
            kept = 1 / (1 + mu * variances)
            gain = (kept * variances)[:, None] * a
            innovation = self.r - a.T @ (kept * self.moved)
            step = -kept * self.moved - gain @ _solve_plus_identity(a.T @ gain, innovation)
            change = self.belief.turned(step, back=True) * objective.architecture.is_free
            weights = (self.weights + change).astype(self.weights.dtype)
            loss = objective.losses(objective.backend.asarray(weights[None])).sum()
            after = self._to_squares * loss + np.sum((self.moved + step) ** 2 / variances)
            if after < before:
                is_done = before - after < 2 * _NEGLIGIBLE_GAIN * self.noise * doubt
                return weights, mu / 3, self.drift, self.noise, is_done
            mu = max(5 * mu, 1 / variances.max())
        return self.weights, mu, self.drift, self.noise, True

    def root(self) -> Numbers:
        """Return the `Posterior.root` that follows from the belief, the drift and these rows."""
        axes, outputs = self.belief.axes, self.belief.outputs
        gain, covered = self.variances[:, None] * self.a, len(axes) * outputs
        last = gain[-covered:].reshape(len(axes), outputs, -1)
        solved = _solve_plus_identity(self.a.T @ gain, gain[-covered:].T).T.reshape(last.shape)
        learnt = np.tensordot(last, solved, axes=([1, 2], [1, 2])) / outputs
        variances, turn = scipy.linalg.eigh(np.diag(self.variances[-covered::outputs]) - learnt)
        return np.asarray(np.sqrt(np.maximum(variances, 0))[:, None] * (axes @ turn).T)

    def _likeliest(self) -> tuple[float, float]:
        """Return the drift and the noise variance that have the most evidence."""
        a, belief, count = self.a, self.belief, self.objective.observations
        expected = _cholesky(np.eye(a.shape[1]) + a.T @ (belief.variances[:, None] * a))
        whitened = scipy.linalg.solve_triangular(expected, a.T, lower=True)
        slopes, turn = scipy.linalg.eigh(whitened @ whitened.T)
        errors = turn.T @ scipy.linalg.solve_triangular(
            expected, self.r - a.T @ self.moved, lower=True
        )
        drifts = np.maximum(_DRIFTS / max(slopes[-1], np.finfo(float).eps), belief.least_drift)
        spreads = 1 + drifts[:, None] * np.maximum(slopes, 0)
        cost, squares = np.log(spreads).sum(axis=1) + _DRIFT_COSTS, errors**2 @ (1 / spreads.T)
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
        return float(drifts[best]), float(noise[best])


def _cholesky(matrix: NDArray[Any]) -> Numbers:
    """Return the lower factor of a matrix that rounding may have left short of definite."""
    least = np.finfo(matrix.dtype).eps * np.trace(matrix) + np.finfo(float).tiny
    return np.asarray(scipy.linalg.cholesky(matrix + 10 * least * np.eye(len(matrix)), lower=True))


def _solve_plus_identity(matrix: Numbers, b: Numbers) -> Numbers:
    return np.asarray(scipy.linalg.cho_solve((_cholesky(matrix + np.eye(len(matrix))), True), b))
