"""A loss of the user's own: the square of a function of the prediction and the target."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shallows.arguments import require_function
from shallows.backend import Array, Formula, Namespace, Numbers
from shallows.backend.differences import relative_step
from shallows.coding import TargetCoding
from shallows.likelihoods.family import Likelihood


@dataclass(frozen=True)
class Residual:
    """A loss that is the mean square of ``f(xp, predicted, target)``.

    Parameters
    ----------
    f : callable
        It works element by element, in the user's units, with the functions of the array namespace
        `xp`. Its derivative is found for it.

    Examples
    --------
    >>> import numpy as np, shallows as sh
    >>> relative = Residual(lambda xp, predicted, target: predicted / target - 1)
    >>> x = np.linspace(0, 5, 40)
    >>> sh.fit(x, 10**x, loss=relative, seed=0)(1).round(1)
    array([10.])
    """

    f: Formula

    def __post_init__(self) -> None:
        require_function("Residual's f", self.f, "xp, predicted, target")


@dataclass(frozen=True)
class SquaredResidual(Likelihood):
    """The square of a user's `residual`, once it is `given` the constants of the coding."""

    residual: Formula
    coding: tuple[Array, ...] = ()

    name = "residual"
    power = 0
    first_outputs = 0.01

    def constants(self, coding: TargetCoding) -> tuple[Numbers, ...]:
        return coding.offset, coding.gain, 0 * coding.gain + coding.log, coding.excess

    def given(self, *constants: Array) -> Self:
        return replace(self, coding=constants)

    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return self.residual(xp, *self._decoded(xp, self.f.value(xp, n, axis), y)) ** 2

    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        a = self.f.value(xp, n, axis)
        residual = self.residual(xp, *self._decoded(xp, a, y))
        return self.f.pullback(xp, n, 2 * residual * self._slope(xp, a, y), axis)

    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array:
        slope = self._slope(xp, self.f.value(xp, n, axis), y)
        return self.f.pullback(xp, n, math.sqrt(2) * slope * e, axis)

    def of_predictions(self, predicted: Numbers, y: Numbers) -> Numbers:
        return np.asarray(self.residual(np, predicted, y) ** 2)

    def typical(self, y: Numbers, coding: TargetCoding) -> float:
        targets = y / coding.gain + coding.offset
        if (shape := np.shape(self.residual(np, targets, targets))) != y.shape:
            raise ValueError(
                f"Residual's f returns the shape {shape} for arguments of {y.shape}. It must work "
                "element by element: the squares and their mean are taken for it."
            )
        return float(np.nanmedian(self.given(*self.constants(coding))._slope(np, y, y) ** 2))

    def to_squares(self, noise: float) -> float:
        return 1.0

    def _decoded(self, xp: Namespace, a: Array, y: Array) -> tuple[Array, Array]:
        offset, gain, log, excess = self.coding
        predicted, target = a / gain + offset, y / gain + offset
        return (
            xp.where(log > 0, xp.exp(predicted), predicted),
            xp.where(log > 0, xp.exp(target - excess), target),
        )

    def _slope(self, xp: Namespace, a: Array, y: Array) -> Array:
        """Return the residual's derivative by the layer's output `a`."""
        (predicted, target), (_, gain, log, _) = self._decoded(xp, a, y), self.coding
        by_output, small = xp.where(log > 0, predicted, 1.0) / gain, relative_step(xp, a)
        # A step stays small beside the prediction, since a logarithm or a ratio bends that fast.
        size, spread = xp.abs(predicted), xp.abs(by_output)
        step = small * xp.maximum(xp.minimum(size, spread), small * (size + spread))
        ahead, behind = predicted + step, predicted - step
        change = self.residual(xp, ahead, target) - self.residual(xp, behind, target)
        return change / (ahead - behind) * by_output
