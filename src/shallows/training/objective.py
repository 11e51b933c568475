"""What a trainer minimises: a sum over blocks of rows, plus a penalty on the weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula
from shallows.network.architecture import join
from shallows.trainers.base import Curvature, Numbers, Point
from shallows.trainers.members import dot
from shallows.training.cluster import ScaledPartitions
from shallows.training.curvature import ResidualSpace, WeightSpace
from shallows.training.gauss_newton import gauss_newton, jacobian
from shallows.training.losses import CappedHuber, Huber
from shallows.training.measures import PROBE, Measures
from shallows.training.scaled import Batch, ScaledRows
from shallows.training.sweep import Sweep

LARGEST_SYSTEM = 12_000
"""The most unknowns that a Gauss-Newton system may have: its matrix then takes 1.15 GB."""


class Objective:
    """The `shallows.trainers.base.Objective` of a network on its rows."""

    def __init__(
        self,
        measures: Measures,
        data: ScaledRows | ScaledPartitions,
        weight_decay: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.backend = data.backend
        self.architecture = measures.architecture
        self.measures = measures
        self.data = data
        self.weight_decay = weight_decay
        self._seed = seed
        self._sweeps: dict[Formula, Sweep] = {}

    @property
    def rows(self) -> int:
        return self.data.count

    @property
    def observations(self) -> float:
        return self.measures.terms * self._rows_with_weight

    @property
    def has_noise(self) -> bool:
        return self.measures.loss.name != "crossentropy"

    def losses(self, weights: Array) -> Numbers:
        """Return each output's part of the loss, members by outputs."""
        (losses,) = self.data.total(
            self.measures.losses, self._size(weights), *self._split(weights)
        )
        return self._on_host(losses)

    def value(self, weights: Array) -> Point:
        return self._point(weights, self.losses(weights))

    def evaluate(self, weights: Array) -> Point:
        measure = self.measures.gradient
        losses, *arrays = self.data.total(measure, self._size(weights), *self._split(weights))
        gradient = join(self.backend.xp, arrays)
        if self.weight_decay:
            gradient = gradient + 2 * self.weight_decay * weights
        return self._point(weights, self._on_host(losses), gradient)

    def misfit(self, point: Point) -> Numbers:
        loss = self.measures.loss
        if not isinstance(loss, Huber):
            return point.loss
        capped = Objective(Measures(self.architecture, CappedHuber(loss.f)), self.data)
        return np.asarray(capped.losses(point.weights).sum(axis=1))

    def bend(self, weights: Array, direction: Array) -> Array:
        step = PROBE * direction
        probes = self.backend.xp.concat([weights - step, weights + step])
        arrays = *self._split(weights), *self._split(probes)
        bend = self.data.total(self.measures.bend, self._size(weights), *arrays)
        return join(self.backend.xp, bend)

    def require_solvable(self, members: int) -> None:
        weights = self.architecture.weight_count
        size = self._residuals if self._is_dual else weights
        if members * size * weights > LARGEST_SYSTEM**2:
            raise ValueError(
                f"A Gauss-Newton step for {members} x {weights:,} weights and {self._residuals:,} "
                f"residuals needs a matrix of {members * size * weights:,} numbers; the most that "
                f"is solved is {LARGEST_SYSTEM:,} by {LARGEST_SYSTEM:,}. Use trainer='adam' or "
                "'lbfgs', or a smaller network."
            )

    def curvature(self, weights: Array) -> Curvature:
        backend, arrays = self.backend, self._split(weights)
        if not self._is_dual:
            return WeightSpace(backend, gauss_newton(self.measures, self.data, arrays))
        assert isinstance(self.data, ScaledRows)
        batches = self.data.batches(self.rows)
        parts = [jacobian(self.measures, backend, batch, *arrays) for batch in batches]
        return ResidualSpace.of(backend, backend.xp.concat(parts, axis=2))

    def sweep(
        self,
        update: Formula,
        arrays: Sequence[Array],
        coefficients: Callable[[NDArray[np.intp]], Sequence[Numbers]],
        batch_size: int,
        epoch: int | None,
    ) -> tuple[Point, tuple[Array, ...]]:
        assert isinstance(self.data, ScaledRows)
        if update not in self._sweeps:
            self._sweeps[update] = Sweep(self.backend, self.measures, update, self.weight_decay)
        rng = None if epoch is None else np.random.default_rng([self._seed, epoch])
        stacks = self.data.mini_batches(batch_size, rng)
        losses, (weights, *moments) = self._sweeps[update](arrays, stacks, coefficients)
        return self._point(weights, self._on_host(losses) / self.rows), tuple(moments)

    @cached_property
    def _rows_with_weight(self) -> int:
        return int(self.data.total(_count_with_weight, self.rows)[0][0, 0])

    @property
    def _residuals(self) -> int:
        return self.rows * self.architecture.sizes[-1]

    @property
    def _is_dual(self) -> bool:
        # A small system is quick either way, and is solved more exactly among the weights.
        weights = self.architecture.weight_count
        is_smaller = weights > 100 and self._residuals < weights / math.sqrt(2)
        return is_smaller and isinstance(self.data, ScaledRows)  # It needs all rows in one place.

    def _split(self, weights: Array) -> tuple[Array, ...]:
        return self.architecture.split(self.backend.xp, weights)

    def _size(self, weights: Array) -> int:
        """Return how many rows' passes fit in the backend's budget."""
        numbers = 4 * weights.shape[0] * sum(self.architecture.sizes[1:])
        return max(128, self.backend.block_rows(numbers))

    def _on_host(self, losses: Array) -> Numbers:
        return self.backend.to_numpy(losses)[:, :, 0].astype(np.float64)

    def _point(self, weights: Array, losses: Numbers, gradient: Array | None = None) -> Point:
        squared_norm = dot(self.backend, weights, weights)
        value = losses.sum(axis=1) + self.weight_decay * squared_norm
        return Point(weights, losses, squared_norm, value, gradient)


def _count_with_weight(backend: Backend, batch: Batch) -> tuple[Array]:
    shares = backend.xp.broadcast_to(batch.share, (1, batch.x.shape[-1]))
    return (backend.xp.count_nonzero(shares, axis=1, keepdims=True),)
