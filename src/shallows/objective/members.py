"""Working on some members and not others, and moving one number a member to and from the device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Mask, Numbers

T = TypeVar("T")


def dot(backend: Backend, a: Array, b: Array) -> Numbers:
    """Return each member's dot product, on the host."""
    return backend.to_numpy(backend.xp.sum(a * b, axis=1)).astype(np.float64)


def times(backend: Backend, factors: Numbers, array: Array) -> Array:
    """Multiply each member's row of `array` by its own factor."""
    return backend.xp.astype(backend.asarray(factors[:, None]), array.dtype) * array


def pick(backend: Backend, state: T, chosen: Mask) -> T:
    """Return the chosen members of an array, or of every array in a dataclass or tuple."""
    if chosen.all():
        return state
    return _map(lambda array: _take(backend, array, np.flatnonzero(chosen)), state)


def put(backend: Backend, state: T, chosen: Mask, part: T) -> T:
    """Return `state` with its chosen members replaced by `part`, which holds those alone."""
    if chosen.all():
        return part
    order = np.where(chosen, len(chosen) + np.cumsum(chosen) - 1, np.arange(len(chosen)))

    def merge(old: Array, new: Array) -> Array:
        xp = np if isinstance(old, np.ndarray) else backend.xp
        return _take(backend, xp.concat([old, new]), order)

    return _map(merge, state, part)


def choose(backend: Backend, chosen: Mask, new: T, old: T) -> T:
    """Return `new` for the chosen members and `old` for the others."""
    return put(backend, old, chosen, pick(backend, new, chosen)) if chosen.any() else old


def _take(backend: Backend, array: Array, members: NDArray[np.intp]) -> Array:
    return array[members] if isinstance(array, np.ndarray) else backend.take_rows(array, members)


def _map(function: Callable[..., Any], first: T, *others: T) -> T:
    trees: tuple[Any, ...] = (first, *others)
    result: Any = trees[-1]  # What is not an array, such as a count of epochs, is shared.
    if is_dataclass(result) and not isinstance(result, type):
        parts = {f.name: [getattr(tree, f.name) for tree in trees] for f in fields(result)}
        result = replace(result, **{name: _map(function, *each) for name, each in parts.items()})
    elif isinstance(result, tuple):
        result = tuple(_map(function, *each) for each in zip(*trees, strict=True))
    elif getattr(result, "ndim", 0):
        result = function(*trees)
    return result  # type: ignore[no-any-return]
