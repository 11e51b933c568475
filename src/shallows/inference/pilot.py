"""A quick first look at the rows, by a Gaussian process, which guides the plan of a network.

A network that starts with every input alike can lose one before it has seen what that input does.
A kernel with a length scale for each input has no such trouble, and on blocks of rows it is cheap.
Nothing is ever predicted with it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Mask, Numbers, get_backend
from shallows.data.dataset import Dataset
from shallows.data.sample import Sample

BLOCK = 200
"""The rows in one step, which then takes about two milliseconds."""
MOST_INPUTS = 2000
_SAMPLED_ROWS = 2000
_STEPS = 40, 80
"""If one block holds all the rows, and if not."""
_RATE = 0.3
_PRIOR_PRECISION = 0.5
"""Of the logarithms of the length scales about their mean."""
_KEPT_INPUTS = 20
_AFFORDABLE_LOSS = 1.15
"""The most that leaving inputs out may raise the error. A better network makes up for that."""
_PENALTIES = np.logspace(-8, 3, 45)


@dataclass(frozen=True)
class Pilot:
    """What the first look found.

    Attributes
    ----------
    relevance : ndarray
        Each input's inverse length scale over the largest; all 1 unless it `beats_linear`.
    noise : float
        The share of the targets' variance that it leaves unexplained.
    beats_linear : bool
        Whether its evidence is above ridge regression's, by more than chance would bring.
    is_needed : ndarray
        The inputs to keep, if there are too many to afford them all.
    """

    relevance: Numbers
    noise: float
    beats_linear: bool
    is_needed: Mask

    @classmethod
    def of(cls, data: Dataset) -> Pilot | None:
        """Look at a sample of coded rows. There is nothing to see if inputs or targets are flat."""
        assert data.model is not None
        coding, sample = data.model.input_scaling, Sample.of(data, _SAMPLED_ROWS)
        x, y = (_standardised(each.T) for each in (sample.x, sample.y))
        y = y[:, y.any(axis=0)]
        if not (x.any() and y.size and np.isfinite(x).all() and np.isfinite(y).all()):
            return None
        rng = np.random.default_rng(0)
        kernel = fitted_kernel(x, y, coding.sources, rng)
        relevance = kernel.scales * x.any(axis=0)
        relevance /= relevance.max()

        blocks = np.array_split(rng.permutation(len(x)), math.ceil(len(x) / BLOCK))
        gain = sum(kernel.evidence(x[b], y[b]) - _ridge(x[b], y[b])[0] for b in blocks)
        inputs, active = len(relevance), int(np.sum(relevance > 0.1))
        # The kernel has had the choice of its inputs, and of a length scale for each of those.
        beats_linear = bool(gain > active + math.log(math.comb(inputs, active)))
        is_needed = np.ones(inputs, dtype=bool)
        if beats_linear and inputs > _KEPT_INPUTS and len(blocks) > 1:
            kept = relevance >= np.sort(relevance)[-_KEPT_INPUTS]
            # The training rows bring a value for every lookup, so none of those can go.
            kept |= [feature.kind == "lookup" for feature in coding.features]
            with_all = min(kernel.error(x, y, blocks), _ridge(x, y)[1])
            if kernel.error(x * kept, y, blocks) < _AFFORDABLE_LOSS * with_all:
                is_needed = kept
        noise = min(kernel.noise, 1.0)
        return cls(relevance if beats_linear else np.ones(inputs), noise, beats_linear, is_needed)


@dataclass(frozen=True)
class Matern:
    """The Matérn 5/2 kernel. Its `scales` are the inverse length scales."""

    scales: Numbers
    amplitude: float
    noise: float

    def between(self, a: Numbers, b: Numbers) -> tuple[Numbers, Numbers]:
        """Return the covariances of two sets of rows, and their slopes in -distance² / 2."""
        a, b = a * self.scales, b * self.scales
        squares = np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * _product(a, b.T)
        r = np.sqrt(5 * np.maximum(squares, 0))
        decay = self.amplitude * np.exp(-r)
        near = (1 + r) * decay
        return near + r * r / 3 * decay, 5 / 3 * near

    def inverse_root(self, covariance: Numbers) -> Numbers:
        """Return the inverse of the Cholesky factor of a covariance, with the noise added."""
        noisy = covariance + (self.noise + 1e-8 * self.amplitude) * np.eye(len(covariance))
        return np.asarray(get_backend("numpy").inverse_root(noisy[None])[0][0])

    def evidence(self, x: Numbers, y: Numbers) -> float:
        """Return the log marginal likelihood, but for a constant."""
        root = self.inverse_root(self.between(x, x)[0])
        whitened = _product(root, y)
        return float(-np.sum(whitened**2) / 2 + y.shape[1] * np.log(root.diagonal()).sum())

    def gradient(self, x: Numbers, y: Numbers) -> Numbers:
        """Return the slopes of `evidence` in the logarithms of the three fields."""
        covariance, slopes = self.between(x, x)
        inverse = get_backend("numpy").gram(self.inverse_root(covariance).T)
        coefficients = _product(inverse, y)
        pull = _product(coefficients, coefficients.T) - y.shape[1] * inverse
        z, weighted = x * self.scales, pull * slopes
        scales = np.sum(z * _product(weighted, z), axis=0) - weighted.sum(axis=1) @ z**2
        return np.append(scales, [np.sum(pull * covariance) / 2, self.noise * np.trace(pull) / 2])

    def error(self, x: Numbers, y: Numbers, blocks: list[NDArray[np.intp]]) -> float:
        """Return the mean absolute error of predicting each block of rows from the one before."""
        total = 0.0
        for seen, new in pairwise([blocks[-1], *blocks]):
            root = self.inverse_root(self.between(x[seen], x[seen])[0])
            coefficients = _product(root.T, _product(root, y[seen]))
            predicted = _product(self.between(x[new], x[seen])[0], coefficients)
            total += np.abs(predicted - y[new]).sum()
        return float(total / y.size)


def _product(a: Numbers, b: Numbers) -> Numbers:
    """Multiply on the CPU backend. On matrices this small, BLAS's own threads only hinder."""
    return np.asarray(get_backend("numpy").matmul(a, b))


def fitted_kernel(
    x: Numbers, y: Numbers, sources: NDArray[np.intp], rng: np.random.Generator
) -> Matern:
    """Climb the evidence by Adam, with a new block each step. A column's inputs share a scale."""
    (rows, inputs), steps = x.shape, _STEPS[len(x) > BLOCK]
    logs = np.log([*[inputs**-0.5] * inputs, 1, 0.2])
    mean, square = np.zeros((2, len(logs)))
    for step in range(1, steps + 1):
        block = rng.choice(rows, BLOCK, replace=False) if rows > BLOCK else slice(None)
        slopes = Matern(np.exp(logs[:-2]), *np.exp(logs[-2:])).gradient(x[block], y[block])
        prior = _PRIOR_PRECISION * min(1, BLOCK / rows) * (logs[:-2] - logs[:-2].mean())
        slopes[:-2] = np.bincount(sources, slopes[:-2])[sources] - prior
        mean, square = 0.7 * mean + 0.3 * slopes, 0.95 * square + 0.05 * slopes**2
        direction = mean / (1 - 0.7**step) / (np.sqrt(square / (1 - 0.95**step)) + 1e-3)
        logs += _RATE * min(1, 2 - 2 * step / (steps + 1)) * direction
    return Matern(np.exp(logs[:-2]), *np.exp(logs[-2:]).tolist())


def _ridge(x: Numbers, y: Numbers) -> tuple[float, float]:
    """Return ridge regression's greatest evidence, and its mean absolute error on new rows.

    The evidence leaves out the same constant as `Matern.evidence`. The error is that of
    generalised cross-validation.
    """
    rows, is_wide = len(x), x.shape[1] > len(x)
    values, axes = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    is_real = values > 1e-10 * values[-1]
    values, axes = values[is_real], axes[:, is_real]
    axes = axes if is_wide else x @ axes / np.sqrt(values)
    along = axes.T @ y
    inside = np.sum(along**2, axis=1)
    outside = max(np.sum(y**2) - inside.sum(), 1e-12)
    left = 1 / (1 + values / (_PENALTIES[:, None] * values.mean()))
    # Centring has taken one row's worth, which would otherwise pass for proof that noise is nil.
    noise = (outside + left @ inside) / (y.size - y.shape[1])
    evidence = y.shape[1] * (np.log(left).sum(axis=1) - (rows - 1) * (1 + np.log(noise))) / 2
    fitted = 1 - left[evidence.argmax()]
    error = np.abs(y - axes @ (fitted[:, None] * along)).mean() / (1 - fitted.sum() / rows)
    return float(evidence.max()), float(error)


def _standardised(columns: Numbers) -> Numbers:
    deviations = columns.std(axis=0)
    varies = np.ptp(columns, axis=0) > 1e-6
    return np.asarray((columns - columns.mean(axis=0)) / np.where(varies, deviations, np.inf))
