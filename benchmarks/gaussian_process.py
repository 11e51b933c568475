"""The Gaussian process that accuracy is compared with."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize
from scipy.spatial.distance import cdist


class GaussianProcess:
    """A Matérn 5/2 kernel on standardised data, with one length scale for each input.

    The length scales, the amplitude and the noise maximise the marginal likelihood. It is the
    model of scikit-learn's ``GaussianProcessRegressor``, whose gradient takes rows² × inputs
    numbers and is too slow for these sets.
    """

    def fit(self, x: NDArray[Any], y: NDArray[Any]) -> Self:
        self.centre, self.spread = x.mean(axis=0), np.where(np.ptp(x, axis=0), x.std(axis=0), 1)
        self.level, self.scale = y.mean(), y.std()
        self.x, self.y = (x - self.centre) / self.spread, (y - self.level) / self.scale
        inputs = x.shape[1]
        bounds = np.log([*[(1e-2, 1e4)] * inputs, (1e-3, 1e4), (1e-8, 10)])
        options = {"jac": True, "method": "L-BFGS-B", "bounds": bounds, "options": {"maxiter": 100}}
        # On few rows the likelihood has several peaks, and a second start is cheap.
        lengths = [np.sqrt(inputs), 1] if len(x) <= 500 else [np.sqrt(inputs)]
        starts = (np.log([*[length] * inputs, 1, 0.1]) for length in lengths)
        found = (optimize.minimize(self._cost, start, **options) for start in starts)
        best = min(found, key=lambda result: result.fun)
        self._cost(best.x)
        return self

    def predict(self, x: NDArray[Any], *, return_std: bool = False) -> Any:
        cross, _ = self._kernel((x - self.centre) / self.spread)
        mean = self.level + self.scale * cross @ self.coefficients
        if not return_std:
            return mean
        explained = np.sum(linalg.solve_triangular(self.root, cross.T, lower=True) ** 2, axis=0)
        return mean, self.scale * np.sqrt(np.maximum(self.amplitude - explained, 0) + self.noise)

    def _kernel(self, x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return covariances with the training rows, and their slopes in -distance² / 2."""
        r = np.sqrt(5) * cdist(x / self.lengths, self.x / self.lengths)
        decay = self.amplitude * np.exp(-r)
        return (1 + r + r**2 / 3) * decay, 5 / 3 * (1 + r) * decay

    def _cost(self, logs: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        """Adopt these settings; return minus their log marginal likelihood, and its gradient."""
        self.lengths, (self.amplitude, self.noise) = np.exp(logs[:-2]), np.exp(logs[-2:])
        kernel, slope = self._kernel(self.x)
        self.root = linalg.cholesky(kernel + self.noise * np.eye(len(kernel)), lower=True)
        self.coefficients = linalg.cho_solve((self.root, True), self.y)
        lower = linalg.lapack.dpotri(self.root, lower=True)[0]
        pull = lower + np.tril(lower, -1).T - np.outer(self.coefficients, self.coefficients)
        z, weighted = self.x / self.lengths, pull * slope
        lengths = weighted.sum(axis=1) @ z**2 - np.sum(z * (weighted @ z), axis=0)
        gradient = [*lengths, np.vdot(pull, kernel) / 2, self.noise * np.trace(pull) / 2]
        return self.y @ self.coefficients / 2 + np.log(np.diag(self.root)).sum(), np.array(gradient)
