"""A quick first look at the rows, by a Gaussian process, which guides the plan of a network.

A network that starts with every input alike can lose one before it has seen what that input does.
A kernel with a length scale for each input has no such trouble, and on blocks of rows it is cheap.
Nothing is ever predicted with it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Mask, Numbers, get_backend

BLOCK = 200
"""The rows in one step, which then takes about two milliseconds."""
MOST_INPUTS = 2000
_STEPS = 40
"""So many if one block holds all the rows, and twice as many if not."""
_RATE = 0.3
_PRIOR_PRECISION = 0.5
"""Of the logarithms of the length scales about their mean."""
_POWER, _LEAST_START = 0.6, 0.25
"""A first gain is the relevance to this power. The network could find no effect from lower down."""
_TRUST, _NOISE_FOR_TRUST = 200.0, 0.05
"""How many effective parameters a pilot is worth, if it leaves this share of the variance."""
_EXACT = 0.004
"""A pilot leaves up to this share of a smooth simulator's variance."""


class Pilot(NamedTuple):
    """What the first look found.

    Attributes
    ----------
    relevance : ndarray
        Each input's inverse length scale over the largest, with a row for each set of rows seen.
    noise : float
        The share of the targets' variance that it leaves unexplained.
    trust : float
        See `ByEvidence`. In noise, the pilot is the better judge.
    """

    relevance: Numbers
    noise: float = 1.0
    trust: float = 0.0

    @classmethod
    def of(cls, x: Numbers, y: Numbers, sources: NDArray[np.intp], seen: Mask) -> Pilot:
        """Look at coded rows, once for each row of `seen`, which says which of them to use."""
        x, y = standardised(x), standardised(y)
        y = y[:, y.any(axis=0)]
        if not (x.any() and y.size and np.isfinite(x).all()) or x.shape[1] > MOST_INPUTS:
            return cls(np.ones((len(seen), x.shape[1])))
        rng = np.random.default_rng(0)
        kernels = [fitted_kernel(x[rows], y[rows], sources, rng, len(seen)) for rows in seen]
        scales = np.array([kernel.scales for kernel in kernels]) * x.any(axis=0)
        noise = min(float(np.median([kernel.noise for kernel in kernels])), 1.0)
        trust = _TRUST * min(1, BLOCK / len(x)) ** 2 * min(1, noise / _NOISE_FOR_TRUST)
        return cls(scales / scales.max(axis=1, keepdims=True), noise, trust)

    @property
    def is_noisy(self) -> bool:
        """Whether the targets are measurements, rather than exact."""
        return self.noise > _EXACT

    @property
    def gains(self) -> Numbers:
        """The gains for a network to start from."""
        return np.maximum(self.relevance**_POWER, _LEAST_START)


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


def _product(a: Numbers, b: Numbers) -> Numbers:
    """Multiply on the CPU backend. On matrices this small, BLAS's own threads only hinder."""
    return np.asarray(get_backend("numpy").matmul(a, b))


def fitted_kernel(
    x: Numbers, y: Numbers, sources: NDArray[np.intp], rng: np.random.Generator, fits: int = 1
) -> Matern:
    """Climb the evidence by Adam, with a new block each step. A column's inputs share a scale."""
    (rows, inputs), size = x.shape, round(BLOCK / fits**0.25)
    steps = _STEPS * (1 + (rows > size and (fits == 1 or inputs > 20)))
    logs = np.log([*[inputs**-0.5] * inputs, 1, 0.2])
    mean, square = np.zeros((2, len(logs)))
    for step in range(1, steps + 1):
        block = rng.choice(rows, size, replace=False) if rows > size else slice(None)
        slopes = Matern(np.exp(logs[:-2]), *np.exp(logs[-2:])).gradient(x[block], y[block])
        prior = _PRIOR_PRECISION * min(1, size / rows) * (logs[:-2] - logs[:-2].mean())
        slopes[:-2] = np.bincount(sources, slopes[:-2])[sources] - prior
        mean, square = 0.7 * mean + 0.3 * slopes, 0.95 * square + 0.05 * slopes**2
        direction = mean / (1 - 0.7**step) / (np.sqrt(square / (1 - 0.95**step)) + 1e-3)
        logs += _RATE * min(1, 2 - 2 * step / (steps + 1)) * direction
    return Matern(np.exp(logs[:-2]), *np.exp(logs[-2:]).tolist())


def standardised(columns: Numbers) -> Numbers:
    """Return columns of mean 0 and deviation 1. One that varies only by rounding becomes zeros."""
    columns = np.nan_to_num(columns)  # They are scaled, so an unknown target becomes the mean.
    columns -= columns.mean(axis=0)
    columns /= np.where(np.ptp(columns, axis=0) > 1e-6, columns.std(axis=0), np.inf)
    return columns
