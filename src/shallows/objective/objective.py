"""The objective: a loss that is summed over blocks of rows, plus a penalty on the weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Formula, Numbers
from shallows.data import Dataset
from shallows.network import Model
from shallows.network.architecture import join
from shallows.objective.curvature import Curvature, ResidualSpace, WeightSpace
from shallows.objective.gauss_newton import gauss_newton, jacobian
from shallows.objective.losses import CappedHuber, Huber, Loss
from shallows.objective.measures import PROBE, Measures
from shallows.objective.members import dot
from shallows.objective.mini_batches import MiniBatchEpoch
from shallows.objective.prior import Prior

LARGEST_SYSTEM = 12_000
"""The most unknowns that a Gauss-Newton system may have: its matrix then takes 1.15 GB."""


@dataclass(frozen=True)
class Point:
    """Weights, and how good they are. Every array's first axis is members."""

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


class Objective:
    """A model's mean loss on the scaled rows, plus the prior's penalty.

    `seed` fixes the order of mini-batches.
    """

    def __init__(
        self, model: Model, loss: Loss, prior: Prior, data: Dataset, seed: int = 0
    ) -> None:
        self.model, self.loss, self.prior, self.seed = model, loss, prior, seed
        self.backend, self.architecture = data.backend, model.architecture
        self.measures = Measures(model.architecture, loss)
        self.data = data.coded(model, self.measures.terms)
        self._epochs: dict[Formula, MiniBatchEpoch] = {}

    @property
    def observations(self) -> int:
        """How many terms the loss is the mean of, those of no weight left out."""
        return self.measures.terms * self.data.rows_with_weight

    @property
    def has_noise(self) -> bool:
        """Whether the loss measures errors of unknown size, rather than being a likelihood."""
        return self.loss.name != "crossentropy"

    def losses(self, weights: Array) -> Numbers:
        """Return each output's part of the loss, members by outputs."""
        return self._losses(self.measures, weights)

    def value(self, weights: Array) -> Point:
        """Return the objective over all rows, without its gradient."""
        return self._point(weights, self.losses(weights))

    def evaluate(self, weights: Array) -> Point:
        """Return the objective and its gradient over all rows."""
        measure = self.measures.gradient
        losses, *arrays = self.data.total(measure, self._size(weights), *self._split(weights))
        gradient = self.prior.added_to(join(self.backend.xp, arrays), weights)
        return self._point(weights, self._on_host(losses), gradient)

    def residual_variance(self, point: Point) -> Numbers:
        """Return the loss as a measure of noise: without what outliers add to Huber's loss."""
        if not isinstance(self.loss, Huber):
            return point.loss
        capped = Measures(self.architecture, CappedHuber(self.loss.f))
        return np.asarray(self._losses(capped, point.weights).sum(axis=1))

    def second_derivative(self, weights: Array, direction: Array) -> Array:
        """Return ``Jᵀ r″``, with r″ the residuals' second derivative along `direction`."""
        step = PROBE * direction
        probes = self.backend.xp.concat([weights - step, weights + step])
        arrays = *self._split(weights), *self._split(probes)
        sums = self.data.total(self.measures.second_derivative, self._size(weights), *arrays)
        return join(self.backend.xp, sums)

    def require_solvable(self, members: int) -> None:
        """Raise `ValueError` if the matrices of `curvature` would be too large."""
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
        """Return the Gauss-Newton matrices of the loss."""
        backend, arrays = self.backend, self._split(weights)
        if not self._is_dual:
            return WeightSpace(backend, gauss_newton(self.measures, self.data, arrays))
        batches = self.data.batches(self.data.rows)
        parts = [jacobian(self.measures, backend, batch, *arrays) for batch in batches]
        return ResidualSpace.of(backend, backend.xp.concat(parts, axis=2))

    def mini_batch_epoch(
        self,
        update: Formula,
        arrays: Sequence[Array],
        coefficients: Callable[[NDArray[np.intp]], Sequence[Numbers]],
        batch_size: int,
        epoch: int | None,
    ) -> tuple[Point, tuple[Array, ...]]:
        """Take one step for each batch of rows, shuffled as for `epoch`, or in order if None.

        `arrays` are the weights and then the trainer's moments, all members by weights. A step is
        ``update(xp, gradient, *arrays, *coefficients)``, which returns the next `arrays`.
        ``coefficients(steps)`` gives arrays of steps by members (or 1), for steps counted from 0.
        Returns the last weights, with the rows' mean loss as each was met, and the last moments.
        """
        if update not in self._epochs:
            self._epochs[update] = MiniBatchEpoch(self.backend, self.measures, update, self.prior)
        rng = None if epoch is None else np.random.default_rng([self.seed, epoch])
        stacks = self.data.mini_batches(batch_size, rng)
        losses, (weights, *moments) = self._epochs[update](arrays, stacks, coefficients)
        return self._point(weights, self._on_host(losses) / self.data.rows), tuple(moments)

    @property
    def _residuals(self) -> int:
        return self.data.rows * self.architecture.sizes[-1]

    @property
    def _is_dual(self) -> bool:
        # A small system is quick either way, and is solved more exactly among the weights.
        weights = self.architecture.weight_count
        is_smaller = weights > 100 and self._residuals < weights / math.sqrt(2)
        return is_smaller and not self.data.is_partitioned  # It needs all rows in one place.

    def _losses(self, measures: Measures, weights: Array) -> Numbers:
        (losses,) = self.data.total(measures.losses, self._size(weights), *self._split(weights))
        return self._on_host(losses)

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
        value = losses.sum(axis=1) + self.prior.weight_decay * squared_norm
        return Point(weights, losses, squared_norm, value, gradient)
