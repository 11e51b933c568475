"""Laplace's noise, whose likeliest centre is the median."""

from __future__ import annotations

import math

import numpy as np

from shallows.backend import Array, Namespace, Numbers
from shallows.likelihoods.family import Likelihood

_CORNER = 1e-3
"""The corner at zero is rounded over this share of the targets' deviation."""


class AbsoluteError(Likelihood):
    """The mean absolute error."""

    name = "mae"
    power = 1

    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        error = self.f.value(xp, n, axis) - y
        return error**2 / (_size(xp, error) + _CORNER)

    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        error = self.f.value(xp, n, axis) - y
        return self.f.pullback(xp, n, error / _size(xp, error), axis)

    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array:
        # The parabola that touches the loss from above, as in reweighted least squares.
        size = _size(xp, self.f.value(xp, n, axis) - y)
        return self.f.pullback(xp, n, e / xp.sqrt(size), axis)

    def of_predictions(self, predicted: Numbers, y: Numbers) -> Numbers:
        return np.abs(predicted - y)

    def to_squares(self, noise: float) -> float:
        return max(math.sqrt(2 * noise), 2 * _CORNER) if noise > 0 else 1.0


def _size(xp: Namespace, error: Array) -> Array:
    return xp.sqrt(error**2 + _CORNER**2)
