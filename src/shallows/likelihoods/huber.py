"""Noise that is Gaussian in the middle, and exponential in the tails."""

from __future__ import annotations

from shallows.backend import Array, Namespace
from shallows.likelihoods.family import Likelihood


class Huber(Likelihood):
    """Half the squared error up to an error of 1, and linear beyond it."""

    name = "huber"
    is_gaussian = True

    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        size = xp.abs(self.f.value(xp, n, axis) - y)
        return xp.where(size < 1, size**2 / 2, size - 0.5)

    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        error = self.f.value(xp, n, axis) - y
        return self.f.pullback(xp, n, error / xp.maximum(xp.abs(error), 1.0), axis)

    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array:
        # The parabola that touches the loss from above. Its true curvature is zero beyond 1.
        size = xp.abs(self.f.value(xp, n, axis) - y)
        return self.f.pullback(xp, n, e / xp.sqrt(xp.maximum(size, 1.0)), axis)


class CappedHuber(Huber):
    """Huber's terms without their linear part, to measure the noise by rather than to minimise."""

    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return xp.minimum(super().terms(xp, n, y, axis), 0.5)
