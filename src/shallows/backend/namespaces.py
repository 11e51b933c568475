"""What a formula may ask of its namespace, beyond the array API standard."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from shallows.backend.contract import Array, Namespace


class DerivativeRule(NamedTuple):
    """A function of one array that keeps its shape, and the derivative to use for it."""

    value: Callable[[Array], Array]
    pullback: Callable[[Array, Array], Array]
    """``pullback(n, g)`` is `g` times the Jacobian at `n`."""
    is_elementwise: bool


class DifferentiableNamespace(ABC):
    """The namespace of a library with automatic differentiation: a module, and one more function.

    Differentiating a formula step by step goes wrong where it branches or saturates, so formulas
    that know their derivatives hand them to `apply_rule`.
    """

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(object.__getattribute__(self, "module"), name)
        return found

    @abstractmethod
    def apply_rule(self, rule: DerivativeRule, n: Array) -> Array:
        """Return ``rule.value(n)``, which the library differentiates by ``rule.pullback``.

        Higher derivatives come from differentiating the pullback.
        """


def widest_float(xp: Namespace, like: Array) -> Any:
    """Return the most precise floating dtype on the device of `like`, from inside a formula."""
    floats = xp.__array_namespace_info__().dtypes(
        device=getattr(like, "device", None), kind="real floating"
    )
    return floats.get("float64", floats["float32"])
