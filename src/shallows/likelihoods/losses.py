"""The losses, as formulas of the last layer's net input n and the scaled targets y.

Each has three: its terms, their gradient by n, and a square root R of its Gauss-Newton matrix by
n, given as the product ``R @ e`` for a unit vector e. Units run along `axis`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from shallows.backend import Array, Namespace
from shallows.transfer import TransferFunction, log_softmax, logsig, softmax, softplus


@dataclass(frozen=True)
class Loss(ABC):
    """A loss after the output function `f`."""

    f: TransferFunction

    name: ClassVar[str]
    averages_outputs: ClassVar[bool] = True
    """Whether a row's loss is the mean of its terms, rather than their sum."""

    @abstractmethod
    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array: ...

    @abstractmethod
    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array: ...

    @abstractmethod
    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array: ...


class SquaredError(Loss):
    """The mean squared error, with no half."""

    name = "mse"

    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return (self.f.value(xp, n, axis) - y) ** 2

    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        error = self.f.value(xp, n, axis) - y
        # A threshold has no slope to follow: the perceptron rule passes its error straight back.
        return self.f.pullback(xp, n, 2 * error, axis) if self.f.differentiable else error

    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array:
        return self.f.pullback(xp, n, math.sqrt(2) * e, axis)


class Huber(Loss):
    """Half the squared error up to an error of 1, and linear beyond it."""

    name = "huber"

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


class CrossEntropy(Loss):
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


class BinaryCrossEntropy(Loss):
    """Cross-entropy of outputs that are each a probability of their own."""

    name = "crossentropy"

    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return y * softplus.value(xp, -n, axis) + (1 - y) * softplus.value(xp, n, axis)

    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return logsig.value(xp, n, axis) - y

    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array:
        return xp.sqrt(logsig.pullback(xp, n, e, axis))


def choose_loss(name: str, f: TransferFunction, *, mapped: bool) -> Loss:
    """Return the loss called `name` after `f`, whose outputs may be `mapped` to other units."""
    exclusive = f in (softmax, log_softmax)
    if name == "auto":
        name = "crossentropy" if exclusive and not mapped else "mse"
    if name not in ("mse", "huber", "crossentropy"):
        raise ValueError(f"loss must be 'auto', 'mse', 'crossentropy' or 'huber'; got {name!r}.")
    if name != "mse" and not f.differentiable:
        raise ValueError(f"A {f.name} output is trained on 'mse'; got loss={name!r}.")
    if name != "crossentropy":
        return SquaredError(f) if name == "mse" else Huber(f)
    if not exclusive and f != logsig:
        raise ValueError(
            f"Cross-entropy needs probabilities, but the output layer is {f.name}. "
            "Make it softmax or logsig, or use loss='mse'."
        )
    if mapped:
        raise ValueError(
            "Cross-entropy needs probabilities, but this network's output_scaling maps them to "
            "other units. Use loss='mse', or assign Scaling.identity to it."
        )
    return CrossEntropy(f) if exclusive else BinaryCrossEntropy(f)
