"""Arithmetic with one number a member, on the host or on the device."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from shallows.backend import Array, Backend, Formula, Mask, Namespace, Numbers
from shallows.backend.trees import map_arrays, pick, put

__all__ = ["by_member", "choose", "dot", "pick", "put", "times", "where"]

T = TypeVar("T")


def dot(backend: Backend, a: Array, b: Array) -> Numbers:
    """Return each member's dot product, on the host."""
    if isinstance(a, np.ndarray):
        return np.asarray(np.add.reduce(a * b, axis=1), np.float64)
    return backend.to_numpy(backend.xp.sum(a * b, axis=1)).astype(np.float64)


def times(backend: Backend, factors: Numbers, array: Array) -> Array:
    """Multiply each member's row of `array` by its own factor."""
    return backend.xp.astype(backend.asarray(factors[:, None]), array.dtype) * array


def choose(backend: Backend, chosen: Mask, new: T, old: T) -> T:
    """Return `new` for the chosen members and `old` for the others."""
    return put(backend, old, chosen, pick(backend, new, chosen)) if chosen.any() else old


def by_member(backend: Backend, formula: Formula, *arrays: Array, **settings: Any) -> Any:
    """Run a formula of numbers, one a member, and of vectors, which are members by weights.

    It sees the numbers as columns, and returns a tuple of such columns and of vectors.
    """
    columns = (array[:, None] if array.ndim == 1 else array for array in arrays)
    results = backend.fuse(formula)(*columns, **settings)
    return tuple(result[:, 0] if result.shape[1] == 1 else result for result in results)


def where(backend: Backend, chosen: Array, new: T, old: T) -> T:
    """Do as `choose` does, for a choice that is on the device."""

    def select(a: Array, b: Array) -> Array:
        return backend.fuse(_where)(chosen[(..., *[None] * (a.ndim - 1))], a, b)

    return map_arrays(select, new, old)


def _where(xp: Namespace, chosen: Array, new: Array, old: Array) -> Array:
    return xp.where(chosen, new, old)
