"""The objective: a loss that is summed over blocks of rows, plus a penalty on the weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula, Namespace, Numbers
from shallows.data import Dataset
from shallows.data.batches import KeptRows
from shallows.likelihoods import CappedHuber, Huber, Likelihood
from shallows.network import Architecture, Model
from shallows.network.architecture import join
from shallows.network.monotone import free_part, projected, weight_limits
from shallows.objective.curvature import Curvature, ResidualSpace, WeightSpace
from shallows.objective.gauss_newton import gauss_newton, gauss_newton_cost, jacobian
from shallows.objective.limited_steps import is_free, limited_step
from shallows.objective.mini_batches import MiniBatchEpoch
from shallows.objective.point import Point, point_parts, side_by_side, summed, with_decay
from shallows.objective.prior import Prior
from shallows.objective.summands import PROBE, Summands

S = TypeVar("S")

LARGEST_SYSTEM = 12_000
"""The most unknowns that a Gauss-Newton system may have: its matrix then takes 1.15 GB."""
_LEAST_MIXED_COST = 1e7
"""An epoch of fewer operations takes under 0.3 ms, and would not repay compiling for float32."""
_EPSILON = float(np.finfo(np.float32).eps)


class Objective:
    """A model's mean loss on the scaled rows, plus the prior's penalty.

    `seed` fixes the order of mini-batches. `losses`, `value` and `evaluate` wait for the device.
    `point` and the methods after it take and return arrays that stay there, so a backend can record
    them. An objective of another kind overrides `loss_terms`, `loss_and_gradient`,
    `second_derivative` and `curvature`.
    """

    is_recordable: ClassVar[bool] = True
    validation: Objective | None = None
    """An objective whose losses `advance` takes in passing, which saves waiting for them."""
    limits: tuple[Array, ...] = ()
    """The `weight_limits` of a monotone model. A point's weights are projected into them."""
    merged_loss = 0.0
    """What merging repeated readings has taken out of the loss, in the user's units."""
    _recordings: dict[object, Callable[[Any], Any]] | None = None
    _latest: tuple[Array, Any] = None, None

    def __init__(
        self, model: Model, loss: Likelihood, prior: Prior, data: Dataset, seed: int = 0
    ) -> None:
        self.model, self.loss, self.prior, self.seed = model, loss, prior, seed
        self.backend, self.architecture = data.batch_backend, model.architecture
        self.summands = Summands.of(model, loss)
        self.data = data.coded(model, self.summands.terms * loss.unit)
        self.limits = tuple(
            self.backend.asarray(each, model.dtype) for each in weight_limits(model)
        )
        if data.spread is not None:
            self.merged_loss = float(data.spread.mean())
        self._epochs: dict[Formula, MiniBatchEpoch] = {}

    def revised(self, model: Model | None = None, **changes: Any) -> Objective:
        """Return the objective for a model that scales the rows otherwise, or on changed rows."""
        data = replace(self.data, **changes) if changes else self.data
        return Objective(model or self.model, self.loss, self.prior, data, self.seed)

    def edited(self, edit: Callable[[Dataset], Dataset]) -> Objective:
        """Return the objective on the rows as one more edit leaves them."""
        return self.revised(edits=(*self.data.edits, edit))

    @cached_property
    def observations(self) -> float:
        """How many terms the loss is the mean of, those of no weight left out."""
        data = self.data
        return data.trials_a_row * data.known_targets * self.summands.terms / data.outputs

    @cached_property
    def least_noise(self) -> float:
        """The loss's. It is a setting of the objective, so that recordings are told apart by it."""
        return self.loss.least_noise

    @property
    def has_noise(self) -> bool:
        """Whether the loss measures errors of unknown size, rather than being a likelihood."""
        return self.loss.name != "crossentropy"

    def extent(self) -> Numbers:
        """Return the least and the greatest of each scaled input, wherever anything is known."""
        return self.data.extent()

    def losses(self, weights: Array) -> Numbers:
        """Return each output's part of the loss, members by outputs."""
        if weights is self._latest[0]:
            return np.asarray(self._latest[1], np.float64)
        terms = self.loss_terms(self._allowed(self.backend.asarray(weights)))
        return self.backend.to_numpy(terms).astype(np.float64)

    def value(self, weights: Array) -> Point:
        """Return the objective over all rows, without its gradient."""
        weights = self._allowed(weights)
        return self._on_host(self._point(weights, self.loss_terms(weights)))

    def evaluate(self, weights: Array) -> Point:
        """Return the objective and its gradient over all rows."""
        return self._on_host(self.point(weights))

    def advance(self, work: Callable[[Any, Objective, S], S], settings: Any, state: S) -> S:
        """Return ``work(settings, self, state)``, on the terms of `Backend.record`."""
        result, losses = self._recorded(_advance, work, settings, self._kept_validation)(state)
        if self.validation and losses is not None:
            self.validation._latest = result.point.weights, losses
        return result  # type: ignore[no-any-return]

    def point_on_host(self, weights: Numbers, penalty: Numbers) -> Point:
        """Return `point` on the terms of `Backend.record`, with all of its arrays on the host."""
        return self._recorded(_point_at)((weights, penalty))  # type: ignore[no-any-return]

    def bears_float32(self, decay: Numbers, trace: Numbers) -> bool:
        """Say whether float32 is worth it, and harmless, for a `curvature` of this `trace`.

        Twice each member's `decay`, on top of the prior's, has to exceed epsilon times the trace.
        Rounding was then measured to change the damped matrix by under 3% in any direction.
        """
        is_damped = 2 * (decay + self.prior.weight_decay) > _EPSILON * trace
        return self._repays_float32 and bool(is_damped.all())

    def repeat(self, step: Callable[..., tuple[S, Array]], state: S, *given: Any) -> S:
        """Do `Backend.repeat` for a `step` that takes the objective first."""
        return self.backend.repeat(partial(step, self), state, *given)

    def point(self, weights: Array, penalty: Array | None = None) -> Point:
        """Return the objective and its gradient, with each member's own weight decay on top."""
        weights = self._allowed(weights)
        losses, gradient = self.loss_and_gradient(weights)
        if self.limits:
            gradient = self.backend.fuse(free_part)(gradient, weights, *self.limits)
        return self._point(weights, losses, gradient, penalty)

    def free_curvature(self, point: Point, dtype: Any = None) -> Curvature:
        """Return the `curvature` at a point, but none for the weights that are held at a limit."""
        xp, weights = self.backend.xp, point.weights
        curvature = self.curvature(xp.astype(weights, dtype) if dtype else weights)
        if not self.limits:
            return curvature
        return curvature.among(self.backend.fuse(is_free)(weights, point.gradient))

    def step(
        self, point: Point, curvature: Curvature, damping: Array
    ) -> tuple[Array, Callable[[Array], Array], Array]:
        """Return minus the damped Gauss-Newton step, and what `Curvature.solver` does."""
        if self.limits:
            at = point.weights, point.gradient
            return limited_step(self.backend, curvature, damping, *at, self.limits)
        solve, solved = curvature.solver(damping)
        return solve(point.gradient), solve, solved

    def penalised(self, point: Point, decay: Array) -> Point:
        """Add each member's `decay` times its squared weights to a point's value and gradient."""
        return with_decay(self.backend, self.architecture, point, decay)

    def loss_terms(self, weights: Array) -> Array:
        """Return each output's part of the loss, members by outputs."""
        return self._loss_terms(self.summands, weights)

    def loss_and_gradient(self, weights: Array) -> tuple[Array, Array]:
        """Return `loss_terms`, and the gradient of their sum."""
        summand = self.summands.gradient
        losses, *arrays = self.data.total(summand, self._size(weights), *self._split(weights))
        return losses[:, :, 0], join(self.backend.xp, arrays)

    def residual_variance(self, point: Point) -> Array:
        """Return the loss as a measure of noise: without what outliers add to Huber's loss."""
        terms = point.losses
        if self.loss.name == "mae":  # Its likelihood divides by the mean loss, and not by twice it.
            terms = terms / 2
        if isinstance(self.loss, Huber):
            capped = replace(self.summands, loss=CappedHuber(self.loss.f))
            terms = self._loss_terms(capped, point.weights)
        variance = summed(self.backend, terms)[1]
        if not self.least_noise:
            return variance
        least = self.backend.xp.full_like(variance, self.least_noise)
        return self.backend.fuse(_greater)(variance, least)

    def second_derivative(self, weights: Array, direction: Array) -> Array:
        """Return ``Jᵀ r″``, with r″ the residuals' second derivative along `direction`."""
        step = PROBE * direction
        probes = self.backend.xp.concat([weights - step, weights + step])
        arrays = *self._split(weights), *self._split(probes)
        sums = self.data.total(self.summands.second_derivative, self._size(weights), *arrays)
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
        """Return the Gauss-Newton matrices of the loss, in the dtype of the `weights`."""
        if self._is_dual:
            return ResidualSpace.of(self.backend, self._jacobian(weights))
        return WeightSpace(
            self.backend, gauss_newton(self.summands, self.data, self._split(weights))
        )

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
            self._epochs[update] = self._mini_batches(update, batch_size)
        losses, (weights, *moments) = self._epochs[update](arrays, coefficients, batch_size, epoch)
        return self._on_host(self._point(weights, losses)), tuple(moments)

    def _mini_batches(self, update: Formula, size: int) -> MiniBatchEpoch:
        parts = self.summands, update, self.prior, self.data, self.seed, self.limits
        return MiniBatchEpoch(self.backend, *parts)

    def _jacobian(self, weights: Array) -> Array:
        backend, arrays, batches = (
            self.backend,
            self._split(weights),
            self.data.batches(self.data.rows),
        )
        return backend.xp.concat(
            [jacobian(self.summands, backend, b, *arrays) for b in batches], axis=2
        )

    @cached_property
    def _residuals(self) -> int:
        return self.data.rows * self.architecture.sizes[-1]

    @property
    def _is_dual(self) -> bool:
        # A small system is quick either way, and is solved more exactly among the weights.
        weights = self.architecture.weight_count
        is_smaller = weights > 100 and self._residuals < weights / math.sqrt(2)
        return is_smaller and not self.data.is_partitioned  # It needs all rows in one place.

    @cached_property
    def _repays_float32(self) -> bool:
        cost = gauss_newton_cost(self.architecture, self._residuals // self.architecture.sizes[-1])
        return cost > _LEAST_MIXED_COST and not self._is_dual

    @cached_property
    def _kept_validation(self) -> Objective | None:
        return self.validation and self.validation._kept()

    def _recorded(self, work: Callable[..., Any], *shared: Any) -> Callable[[Any], Any]:
        """Return `_record`, which is made once."""
        recordings = self._recordings = self._recordings or {}
        if (key := (work, *map(id, shared))) not in recordings:
            recordings[key] = self._record(work, *shared)
        return recordings[key]

    def _record(self, work: Callable[..., Any], *shared: Any) -> Callable[[Any], Any]:
        """Return `Backend.record` of ``work(objective, *shared, state)``."""
        if kept := self._kept():
            return self.backend.record(work, kept, *shared)
        return Backend.record(self.backend, work, self, *shared)

    def _kept(self) -> KeptObjective | None:
        """Return this objective in the form that a backend can record, if it has one."""
        if not (rows := self.is_recordable and self.data.kept()):
            return None
        parts = self.backend, self.architecture, self.loss, self.summands, self.prior
        return KeptObjective(*parts, rows, self.observations, self.limits, self.least_noise)

    def _loss_terms(self, summands: Summands, weights: Array) -> Array:
        (losses,) = self.data.total(summands.losses, self._size(weights), *self._split(weights))
        return losses[:, :, 0]

    def _allowed(self, weights: Array) -> Array:
        return self.backend.fuse(projected)(weights, *self.limits) if self.limits else weights

    def _split(self, weights: Array) -> tuple[Array, ...]:
        return self.architecture.split(self.backend.xp, weights)

    def _size(self, weights: Array) -> int:
        """Return how many rows' passes fit in the backend's budget."""
        numbers = 4 * weights.shape[0] * sum(self.architecture.sizes[1:])
        return max(128, self.backend.block_rows(numbers))

    def _point(
        self, weights: Array, terms: Array, gradient: Array = None, penalty: Array = None
    ) -> Point:
        parts = partial(point_parts, self.backend, self.architecture, self.prior.weight_decay)
        return Point(weights, *self.backend.compiled(parts)(weights, terms, gradient, penalty))

    def _on_host(self, point: Point) -> Point:
        """Fetch a point's numbers, with one wait."""
        joined = self.backend.compiled(partial(side_by_side, self.backend.xp))
        columns = joined(point.losses, point.squared_norm, point.value)
        numbers = self.backend.to_numpy(columns).astype(np.float64)
        return Point(point.weights, numbers[:, :-2], numbers[:, -2], numbers[:, -1], point.gradient)


@dataclass(eq=False)
class KeptObjective(Objective):
    """An objective as a tree of arrays. Those with equal settings can share one recording."""

    backend: Backend
    architecture: Architecture
    loss: Likelihood
    summands: Summands
    prior: Prior
    data: KeptRows  # type: ignore[assignment]
    observations: float = 0.0
    limits: tuple[Array, ...] = ()
    least_noise: float = 0.0


def _advance(
    objective: Objective,
    work: Callable[..., Any],
    settings: Any,
    held: Objective | None,
    state: Any,
) -> Any:
    state = work(settings, objective, state)
    return state, held and held.loss_terms(state.point.weights)


def _point_at(objective: Objective, state: tuple[Array, Array]) -> Point:
    return objective.point(*state)


def _greater(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.maximum(a, b)
