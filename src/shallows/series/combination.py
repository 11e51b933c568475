"""One result from the members' estimates, which a few stray members do not move."""

from __future__ import annotations

import math

from shallows.backend import Array, Backend, Namespace

SOFTNESS = 1e-3
"""In scaled units, where the training data span 2. It is about the error on the best benchmark."""
_ROUNDS = 6
"""After so many, one stray member in ten moves the result by under a millionth of its distance."""
_FREEDOM = 1.5
"""Up to ``1 / (1 + _FREEDOM)`` of the members may stray. With less, the result bends sharply."""


def combined(backend: Backend, members: Array, softness: float | None) -> Array:
    """Combine along the first axis, which is kept: smoothly, or with no `softness` by the median.

    Both ways are made of formulas alone, so they can be recorded, differentiated and exported.
    """
    if members.shape[0] == 1:
        return members
    if softness is not None:
        return backend.fuse(smooth_centre)(members, softness=softness, axis=0)
    members = backend.fuse(_nan_greatest)(members)
    # Taking them one at a time spares an export the memory for every pair.
    others = (members[index : index + 1, ...] for index in range(members.shape[0]))
    ranks = backend.fuse(_count_below)(members, *others)
    return backend.fuse(_middle)(members, ranks, count=members.shape[0])


def smooth_centre(xp: Namespace, members: Array, *, softness: float, axis: int) -> Array:
    """Return the centre of a Student's t distribution, after a few rounds of fitting it.

    The rounds start from the mean. Each weighs a member by ``1 / (width + distance**2)``, where the
    width follows the members' own spread, and is at least ``softness**2``.
    """

    def mean(values: Array, weights: Array) -> Array:
        total = xp.sum(weights, axis=axis, keepdims=True)
        return xp.sum(weights * values, axis=axis, keepdims=True) / total

    weights = 1 + 0 * members
    for _ in range(_ROUNDS):
        squares = (members - mean(members, weights)) ** 2
        weights = 1 / (_FREEDOM * mean(squares, weights) + softness**2 + squares)
    return mean(members, weights)


def _nan_greatest(xp: Namespace, members: Array) -> Array:
    return xp.where(xp.isnan(members), math.inf, members)


def _count_below(xp: Namespace, members: Array, *others: Array) -> Array:
    return sum(xp.astype(other < members, members.dtype) for other in others)


def _middle(xp: Namespace, members: Array, ranks: Array, *, count: int) -> Array:
    low, high = (
        xp.max(xp.where(ranks <= rank, members, -math.inf), axis=0, keepdims=True)
        for rank in ((count - 1) // 2, count // 2)
    )
    return low / 2 + high / 2
