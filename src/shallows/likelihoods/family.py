"""What a family of noise gives to training: formulas of the last net input n and the targets y.

It has three: the terms of its loss, their gradient by n, and a square root R of its Gauss-Newton
matrix by n, given as the product ``R @ e`` for a unit vector e. Units run along `axis`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

from shallows.backend import Array, Namespace, Numbers
from shallows.coding import TargetCoding
from shallows.transfer import TransferFunction


@dataclass(frozen=True)
class Likelihood(ABC):
    """Minus the log-likelihood, as a loss after the output function `f`."""

    f: TransferFunction
    unit: float = field(default=1.0, compare=False, kw_only=True)
    """What training divides the loss by, so that guessing scores about 1. See `typical`."""

    least_noise: float = field(default=0.0, compare=False, kw_only=True)
    """The noise that the targets are sure to have, however small the loss is. See `sure_noise`."""

    name: ClassVar[str]
    averages_outputs: ClassVar[bool] = True
    """Whether a row's loss is the mean of its terms, rather than their sum."""
    power: ClassVar[int] = 2
    """The power of the targets' unit that the loss is in."""
    is_gaussian: ClassVar[bool] = False
    """Whether it is a square of the error, at least near zero."""
    first_outputs: ClassVar[float] = 1.0
    """The factor on a new last layer's random weights, where wild outputs would have no loss."""

    @abstractmethod
    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array: ...

    @abstractmethod
    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array: ...

    @abstractmethod
    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array: ...

    def constants(self, coding: TargetCoding) -> tuple[Numbers, ...]:
        """Return what the three formulas need besides, each with a number for each output."""
        return ()

    def given(self, *constants: Array) -> Self:
        """Return the family with its `constants`, as arrays that suit a formula's others."""
        return self

    def typical(self, y: Numbers, coding: TargetCoding) -> float:
        """Return the `unit` for these scaled targets."""
        return 1.0

    def sure_noise(self, y: Numbers, weight: Numbers) -> float:
        """Return the `least_noise` for these scaled targets, before it is divided by the `unit`."""
        return 0.0

    def of_predictions(self, predicted: Numbers, y: Numbers) -> Numbers:
        """Return the loss of each predicted value, all in the user's units."""
        return (predicted - y) ** 2

    def to_squares(self, noise: float) -> float:
        """Return the factor by which the loss is like a squared error, at this noise variance."""
        return 2.0
