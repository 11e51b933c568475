"""Small formulas that backends build their members from."""

from __future__ import annotations

from shallows.backend.contract import Array, Namespace


def cast(xp: Namespace, *arrays: Array, dtype: object) -> tuple[Array, ...]:
    """Return the arrays in a dtype. A kernel writes them to new memory, even if they have it."""
    return tuple(xp.astype(array, dtype) for array in arrays)


def operation(xp: Namespace, *arrays: Array, name: str) -> Array:
    """Apply one of the standard's elementwise functions."""
    return getattr(xp, name)(*arrays)


def is_factor(xp: Namespace, pivots: Array, *failures: Array) -> Array:
    """Return whether a Cholesky factor exists, from its diagonal and its library's reports.

    Whatever is not finite in a matrix reaches that diagonal, or its inverse's as a zero.
    """
    is_sound = xp.astype(xp.isfinite(pivots) & (pivots > 0), pivots.dtype)
    succeeded = xp.min(is_sound, axis=-1, keepdims=True) > 0
    for failure in failures:
        succeeded = succeeded & ~failure
    return succeeded


def or_zero(xp: Namespace, array: Array, keep: Array) -> Array:
    """Return the array where `keep` holds, and zero elsewhere."""
    return xp.where(keep, array, 0.0)
