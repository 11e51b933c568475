"""An epoch of mini-batch steps, in a form that a backend can replay without Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula, Namespace, Numbers
from shallows.backend.intake import float_name
from shallows.data import Batch, Dataset
from shallows.data.batches import Summand
from shallows.network.architecture import Architecture, join
from shallows.network.monotone import projected
from shallows.objective.prior import Prior
from shallows.objective.summands import Summands


class MiniBatchEpoch:
    """Applies one trainer's `update` after each batch, as `Objective.mini_batch_epoch` describes.

    Within an epoch each layer's arrays are kept apart, so that a step has nothing to join. A
    `gradient` takes the place of the summands'. It need not be pure, and is never recorded.
    """

    def __init__(
        self,
        backend: Backend,
        summands: Summands,
        update: Formula,
        prior: Prior,
        data: Dataset,
        seed: int,
        limits: Sequence[Array],
        gradient: Summand | None = None,
    ) -> None:
        self._backend, self._data, self._seed = backend, data, seed
        self._architecture = summands.architecture
        self._limits = [
            part for each in limits for part in self._architecture.split(backend.xp, each)
        ]
        settings = summands.architecture, update, prior, bool(limits)
        step = partial(_step, backend, gradient or summands.gradient, *settings)
        self._run = Backend.replay(backend, step) if gradient else backend.replay(step)
        self._place = backend.compiled(partial(_placed, backend))
        self._join = backend.compiled(
            partial(_joined, backend.xp, summands.architecture, data.rows)
        )
        self._ahead: dict[tuple[int, int | None], Iterable[Batch]] = {}
        self._latest: tuple[list[Array], list[Array], Array] = [], [], None

    def __call__(
        self,
        arrays: Sequence[Array],
        coefficients: Callable[[NDArray[np.intp]], Sequence[Numbers]],
        size: int,
        epoch: int | None,
    ) -> tuple[Array, list[Array]]:
        """Return each output's part of the rows' mean loss, and the last `arrays`."""
        xp = self._backend.xp
        joined, parts, zeros = self._latest
        if list(map(id, arrays)) != list(map(id, joined)):
            parts = [part for array in arrays for part in self._architecture.split(xp, array)]
            zeros = xp.zeros_like(parts[-1])
        total, steps, dtype = zeros, 0, float_name(xp, zeros.dtype)
        for stack in self._ahead.pop((size, epoch), None) or self._stacks(size, epoch):
            count = stack.x.shape[0]
            values = np.array(coefficients(np.arange(steps, steps + count))).swapaxes(0, 1)
            values = self._place(values[..., None, None].astype(dtype, order="C"))
            state = self._run((total, *parts, *self._limits), (*stack, values))
            total, *parts = state[: 1 + len(parts)]
            steps += count
        mean, *joined = self._join(total, *parts)
        self._latest = joined, parts, zeros
        if self._data.destination:  # While the device works, draw the next epoch's first batches.
            following = None if epoch is None else epoch + 1
            stacks = self._stacks(size, following)
            self._ahead = {(size, following): chain([next(stacks)], stacks)}
        return mean, joined

    def _stacks(self, size: int, epoch: int | None) -> Iterator[Batch]:
        rng = None if epoch is None else np.random.default_rng([self._seed, epoch])
        return self._data.mini_batches(size, rng)


def _step(
    backend: Backend,
    gradient: Summand,
    architecture: Architecture,
    update: Formula,
    prior: Prior,
    is_limited: bool,
    state: tuple[Array, ...],
    items: tuple[Array, ...],
) -> tuple[Array, ...]:
    """Take one mini-batch step. The state is the summed loss, weights, moments and any limits."""
    x, y, share, values = items
    each = 2 * len(architecture.transfers)
    first_limit = len(state) - 2 * each * is_limited
    (total, *arrays), limits = state[:first_limit], state[first_limit:]
    losses, *gradients = gradient(backend, Batch(x.mT, y, share), *arrays[:each])
    coefficients = [values[index, ...] for index in range(values.shape[0])]
    updated = [
        backend.fuse(_with_prior)(
            g, *arrays[index::each], *coefficients, prior=prior, update=update
        )
        if index // 2 not in architecture.frozen
        else arrays[index::each]
        for index, g in enumerate(gradients)
    ]
    by_kind = [array for kind in zip(*updated, strict=True) for array in kind]
    for index in range(each * is_limited):
        by_kind[index] = backend.fuse(projected)(by_kind[index], *limits[index::each])
    return backend.fuse(_add)(total, losses, times=x.shape[0]), *by_kind, *limits


def _with_prior(
    xp: Namespace, gradient: Array, weights: Array, *rest: Array, prior: Prior, update: Formula
) -> Array:
    return update(xp, prior.added_to(gradient, weights), weights, *rest)


def _add(xp: Namespace, a: Array, b: Array, *, times: int) -> Array:
    return a + times * b


def _placed(backend: Backend, values: NDArray[np.floating]) -> Array:
    return backend.asarray(values)  # A compiled call takes host data sooner than a bare one.


def _joined(
    xp: Namespace, architecture: Architecture, rows: int, total: Array, *parts: Array
) -> list[Array]:
    """Return the mean of the losses, and each array joined from its layers' parts."""
    each = 2 * len(architecture.transfers)
    arrays = (join(xp, parts[start : start + each]) for start in range(0, len(parts), each))
    return [total[:, :, 0] / rows, *arrays]
