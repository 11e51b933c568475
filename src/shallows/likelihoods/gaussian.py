"""Gaussian noise."""

from __future__ import annotations

import math

from shallows.backend import Array, Namespace
from shallows.likelihoods.family import Likelihood


class SquaredError(Likelihood):
    """The mean squared error, with no half."""

    name = "mse"
    is_gaussian = True

    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return (self.f.value(xp, n, axis) - y) ** 2

    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        error = self.f.value(xp, n, axis) - y
        # A threshold has no slope to follow: the perceptron rule passes its error straight back.
        return self.f.pullback(xp, n, 2 * error, axis) if self.f.differentiable else error

    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array:
        return self.f.pullback(xp, n, math.sqrt(2) * e, axis)

    def to_squares(self, noise: float) -> float:
        return 1.0
