"""Checks of the plain numbers that users pass as sizes and options, and warnings to them."""

from __future__ import annotations

import inspect
import math
import warnings
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def require_function(name: str, f: Any, arguments: str) -> None:
    """Raise `TypeError` unless `f` can be called with these `arguments`."""
    try:
        inspect.signature(f).bind(*arguments.split())
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must be a function of ({arguments}), where xp is the array namespace; "
            f"got {f!r:.60}."
        ) from None


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return `value` as an int, or say why it is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number; got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}; got {value}.")
    return int(value)


def number_within(
    name: str, value: object, low: float = 0, high: float = math.inf, *, ends: str = "()"
) -> float:
    """Return `value` as a float, or say why it is not in an interval with these `ends`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    number = float(value)
    if not (
        low < number < high or (number, ends[0]) == (low, "[") or (number, ends[1]) == (high, "]")
    ):
        raise ValueError(f"{name} must be in {ends[0]}{low:g}, {high:g}{ends[1]}; got {value}.")
    return number


def given(value: T | None, default: T) -> T:
    """Return `value`, unless it was left out."""
    return default if value is None else value


def float_dtype(dtype: Any) -> str:
    """Return the name of `dtype`, or say that it is not one that networks work in."""
    if dtype not in ("float32", "float64", float, np.float32, np.float64):
        raise ValueError(f"dtype must be 'float32' or 'float64'; got {dtype!r}.")
    return str(np.dtype(dtype))


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, pointing at the user's line that called into this package."""
    frame, level = inspect.currentframe(), 1
    # `train` reaches its work through functools.singledispatch.
    while frame and frame.f_globals.get("__name__", "").startswith(("shallows.", "functools")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
