"""What a family of noise gives to training: formulas of the last net input n and the targets y.

It has three: the terms of its loss, their gradient by n, and a square root R of its Gauss-Newton
matrix by n, given as the product ``R @ e`` for a unit vector e. Units run along `axis`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from shallows.backend import Array, Namespace
from shallows.transfer import TransferFunction


@dataclass(frozen=True)
class Likelihood(ABC):
    """Minus the log-likelihood, as a loss after the output function `f`."""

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
