"""A place in the space of the weights, and the arithmetic that adds the prior to its loss."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shallows.backend import Array, Backend, Namespace, Numbers
from shallows.network.architecture import Architecture, join
from shallows.objective.members import by_member
from shallows.objective.prior import penalised


@dataclass(frozen=True)
class Point:
    """Weights, and how good they are. Every array's first axis is members.

    Its numbers are on the host, except within work that `Objective.advance` runs on the device.
    """

    weights: Array
    losses: Numbers
    """Each output's part of the loss, on the scaled problem."""
    squared_norm: Numbers
    """The sum of the squared weights."""
    value: Numbers
    """What is minimised: the loss plus the weight penalty."""
    gradient: Array | None = None
    """The gradient of `value`; None where the trainer steps through mini-batches."""

    @property
    def loss(self) -> Numbers:
        return np.asarray(self.losses.sum(axis=1))


def side_by_side(xp: Namespace, table: Array, *columns: Array) -> Array:
    return xp.concat([table, *(column[:, None] for column in columns)], axis=1)


def point_parts(
    backend: Backend, architecture: Architecture, decay: float, *arrays: Array
) -> tuple[Array, ...]:
    """Return a `Point`'s later fields, from the weights, terms, gradient and penalty."""
    weights, terms, gradient, penalty = arrays
    losses, loss = summed(backend, terms)
    decays = backend.xp.full_like(loss, decay)
    decays = decays if penalty is None else decays + penalty
    point = with_decay(backend, architecture, Point(weights, losses, loss, loss, gradient), decays)
    return point.losses, point.squared_norm, point.value, point.gradient


def with_decay(backend: Backend, architecture: Architecture, point: Point, decay: Array) -> Point:
    gradients = () if point.gradient is None else (point.gradient,)
    free = point.weights
    if architecture.frozen:
        free = join(backend.xp, architecture.without_frozen(architecture.split(backend.xp, free)))
    arrays = free, decay, point.value, *gradients
    return Point(point.weights, point.losses, *by_member(backend, penalised, *arrays))


def summed(backend: Backend, terms: Array) -> tuple[Array, Array]:
    """Return the terms of the loss in the widest dtype, and their sum."""
    terms, total = backend.fuse(_with_sum)(terms, dtype=backend.widest)
    return terms, total[:, 0]


def _with_sum(xp: Namespace, terms: Array, *, dtype: str) -> tuple[Array, Array]:
    terms = xp.astype(terms, getattr(xp, dtype))
    return terms, xp.sum(terms, axis=-1, keepdims=True)
