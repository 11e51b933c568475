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

from shallows.backend import Array, Mask, Namespace, Numbers, get_backend

BLOCK = 200
"""The rows in one step, which then takes about a millisecond."""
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
    def of(
        cls, x: Numbers, y: Numbers, sources: NDArray[np.intp], seen: Mask, *, pooled: bool = False
    ) -> Pilot:
        """Look at coded rows, once for each row of `seen`, which says which of them to use.

        Targets that are `pooled` keep their sizes beside each other.
        """
        x, y = standardised(x), y / np.sqrt(np.mean(y**2)) if pooled else standardised(y)
        y = y[:, y.any(axis=0)]
        if not (x.any() and y.size and np.isfinite(x).all()) or x.shape[1] > MOST_INPUTS:
            return cls(np.ones((len(seen), x.shape[1])))
        kernels = fitted_kernels(x, y, sources, seen)
        scales, noise = (
            kernels.scales[:, 0] * x.any(axis=0),
            min(float(np.median(kernels.noise)), 1),
        )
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
    """Matérn 5/2 kernels, along the first of three axes. `scales` are inverse length scales."""

    scales: Numbers
    amplitude: Numbers
    noise: Numbers

    @classmethod
    def of(cls, logs: Numbers) -> Matern:
        """Make a kernel from each row of logarithms of the three fields."""
        return cls(*np.split(np.exp(logs[:, None, :]), [-2, -1], axis=2))

    def precision(self, x: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """Return the inverse of the rows' noisy covariance, and then what `_covariance` does."""
        # On matrices this small, NumPy's own BLAS threads would only hinder.
        cpu, z, index = get_backend("numpy"), x * self.scales, np.arange(float(x.shape[-2]))
        norms, fields = np.vecdot(z, z)[..., None], (self.amplitude, self.noise)
        arrays = norms, norms.mT, cpu.matmul(z, z.mT), index[:, None], index, *fields
        noisy, covariance, slopes = cpu.fuse(_covariance)(*arrays)
        return cpu.gram(cpu.inverse_root(noisy)[0].mT), covariance, slopes

    def gradient(self, x: Numbers, y: Numbers) -> Numbers:
        """Return the slopes of the log marginal likelihood, in the form that `of` takes."""
        cpu, z = get_backend("numpy"), x * self.scales
        inverse, *kernel = self.precision(x)
        coefficients = cpu.matmul(inverse, y)
        square, outputs = cpu.matmul(coefficients, coefficients.mT), np.array([float(y.shape[2])])
        weighted, sums, by_amplitude = cpu.fuse(_pulls)(square, outputs, inverse, *kernel)
        by_noise = np.trace(square, axis1=1, axis2=2) - outputs * np.trace(inverse, 0, 1, 2)
        by_scales = np.sum(z * (cpu.matmul(weighted, z) - sums * z), axis=1)
        by_noise = self.noise[:, 0, 0] * by_noise
        return np.column_stack([by_scales, by_amplitude.sum(axis=1) / 2, by_noise / 2])


def _covariance(xp: Namespace, *arrays: Array) -> tuple[Array, ...]:
    """Return the covariances with noise and without, and their slopes in -distance² / 2."""
    left, right, products, row, column, amplitude, noise = arrays
    r = xp.sqrt(5 * xp.maximum(left + right - 2 * products, 0.0))
    decay = amplitude * xp.exp(-r)
    covariance = (near := (1 + r) * decay) + r * r / 3 * decay
    noisy = xp.where(row == column, covariance + (noise + 1e-8 * amplitude), covariance)
    return noisy, covariance, 5 / 3 * near


def _pulls(xp: Namespace, *arrays: Array) -> tuple[Array, ...]:
    """Return the terms of the gradient (Rasmussen and Williams, 5.9), and their sums by row."""
    square, outputs, inverse, covariance, slopes = arrays
    pull = square - outputs * inverse
    sums = (xp.sum(pull * each, axis=-1, keepdims=True) for each in (slopes, covariance))
    return pull * slopes, *sums


def fitted_kernels(x: Numbers, y: Numbers, sources: NDArray[np.intp], seen: Mask) -> Matern:
    """Fit a kernel to the rows that each row of `seen` marks. A column's inputs share a scale.

    They climb the evidence in lockstep by Adam, with a new block of rows each step.
    """
    rng, own, inputs = np.random.default_rng(0), [*map(np.flatnonzero, seen)], x.shape[1]
    rows, size = min(map(len, own)), round(BLOCK / len(seen) ** 0.25)
    steps = _STEPS * (1 + (rows > size and (len(seen) == 1 or inputs > 20)))
    logs = np.tile(np.log([*[inputs**-0.5] * inputs, 1, 0.2]), (len(seen), 1))
    mean, square = np.zeros((2, *logs.shape))
    for step in range(1, steps + 1):
        blocks = np.array([rng.choice(each, min(size, rows), replace=False) for each in own])
        slopes = Matern.of(logs).gradient(x[blocks], y[blocks])
        offsets = logs[:, :-2] - logs[:, :-2].mean(axis=1, keepdims=True)
        pooled = [np.bincount(sources, each)[sources] for each in slopes[:, :-2]]
        slopes[:, :-2] = pooled - _PRIOR_PRECISION * min(1, size / rows) * offsets
        mean, square = 0.7 * mean + 0.3 * slopes, 0.95 * square + 0.05 * slopes**2
        direction = mean / (1 - 0.7**step) / (np.sqrt(square / (1 - 0.95**step)) + 1e-3)
        logs += _RATE * min(1, 2 - 2 * step / (steps + 1)) * direction
    return Matern.of(logs)


def left_out_matrix(x: Numbers, y: Numbers, sources: NDArray[np.intp]) -> Numbers:
    """Return the matrix that takes targets to the left-out errors of a kernel that suits `y`."""
    x, everyone = standardised(x), np.ones((1, len(x)), bool)
    kernel = fitted_kernels(x, y / (np.sqrt(np.mean(y**2)) or 1), sources, everyone)
    matrix, order = np.zeros((len(x), len(x))), np.random.default_rng(0).permutation(len(x))
    for block in np.array_split(order, 1 + len(x) // (5 * BLOCK)):
        precision = kernel.precision(x[block])[0][0]
        matrix[np.ix_(block, block)] = precision / precision.diagonal()[:, None]
    return matrix


def standardised(columns: Numbers) -> Numbers:
    """Return columns of mean 0 and deviation 1. One that varies only by rounding becomes zeros."""
    columns = np.nan_to_num(columns)  # They are scaled, so an unknown target becomes the mean.
    columns -= columns.mean(axis=0)
    columns /= np.where(np.ptp(columns, axis=0) > 1e-6, columns.std(axis=0), np.inf)
    return columns
