"""Labels: one of several classes, or a yes or a no for each output."""

from __future__ import annotations

from shallows.backend import Array, Namespace
from shallows.likelihoods.family import Likelihood
from shallows.transfer import log_softmax, logsig, softmax, softplus


class CrossEntropy(Likelihood):
    """Cross-entropy over classes that exclude each other."""

    name = "crossentropy"
    averages_outputs = False

    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return -y * log_softmax.value(xp, n, axis)

    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return softmax.value(xp, n, axis) - y

    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array:
        # diag(a) - a aᵀ is the sum over classes k of a_k (e_k - a)(e_k - a)ᵀ.
        a = softmax.value(xp, n, axis)
        return xp.sqrt(xp.sum(a * e, axis=axis, keepdims=True)) * (e - a)


class BinaryCrossEntropy(Likelihood):
    """Cross-entropy of outputs that are each a probability of their own."""

    name = "crossentropy"

    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return y * softplus.value(xp, -n, axis) + (1 - y) * softplus.value(xp, n, axis)

    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return logsig.value(xp, n, axis) - y

    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array:
        return xp.sqrt(logsig.pullback(xp, n, e, axis))
