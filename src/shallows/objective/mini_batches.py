"""An epoch of mini-batch steps, in a form that a backend can replay without Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula, Namespace, Numbers
from shallows.backend.intake import float_name
from shallows.data import Batch
from shallows.network.architecture import join
from shallows.objective.measures import Measures
from shallows.objective.prior import Prior


class MiniBatchEpoch:
    """Applies one trainer's `update` after each batch, as `Objective.mini_batch_epoch` describes.

    Within an epoch each layer's arrays are kept apart, so that a step has nothing to join.
    """

    def __init__(self, backend: Backend, measures: Measures, update: Formula, prior: Prior) -> None:
        self._backend = backend
        self._architecture = measures.architecture
        self._run = backend.replay(partial(_step, backend, measures, update, prior))
        self._latest: tuple[list[Array], list[Array]] = [], []

    def __call__(
        self,
        arrays: Sequence[Array],
        stacks: Iterable[Batch],
        coefficients: Callable[[NDArray[np.intp]], Sequence[Numbers]],
    ) -> tuple[Array, list[Array]]:
        """Return the batches' losses, each times its rows and summed, and the last `arrays`."""
        backend, xp = self._backend, self._backend.xp
        joined, parts = self._latest
        if list(map(id, arrays)) != list(map(id, joined)):
            parts = [part for array in arrays for part in self._architecture.split(xp, array)]
        total = zeros = backend.fuse(_zeros)(parts[-1])
        steps = 0
        for stack in stacks:
            count, _, rows = stack.x.shape
            values = np.array(coefficients(np.arange(steps, steps + count))).swapaxes(0, 1)
            values = backend.asarray(values[..., None, None].copy(), float_name(xp, stack.x.dtype))
            losses, *parts = self._run((zeros, *parts), (*stack, values))
            total, steps = backend.fuse(_add)(total, losses, times=rows), steps + count
        joined = backend.compiled(partial(_joined, xp, len(arrays)))(*parts)
        self._latest = joined, parts
        return total, joined


def _step(
    backend: Backend,
    measures: Measures,
    update: Formula,
    prior: Prior,
    state: tuple[Array, ...],
    items: tuple[Array, ...],
) -> tuple[Array, ...]:
    """Take one mini-batch step. The state is the summed losses, the weights, then the moments."""
    total, *arrays = state
    *batch, values = items
    each = 2 * len(measures.architecture.transfers)
    losses, *gradients = measures.gradient(backend, Batch(*batch), *arrays[:each])
    coefficients = [values[index, ...] for index in range(values.shape[0])]
    updated = [
        backend.fuse(_with_prior)(
            g, *arrays[index::each], *coefficients, prior=prior, update=update
        )
        if index // 2 not in measures.architecture.frozen
        else arrays[index::each]
        for index, g in enumerate(gradients)
    ]
    by_kind = (array for kind in zip(*updated, strict=True) for array in kind)
    return backend.fuse(_add)(total, losses), *by_kind


def _with_prior(
    xp: Namespace, gradient: Array, weights: Array, *rest: Array, prior: Prior, update: Formula
) -> Array:
    return update(xp, prior.added_to(gradient, weights), weights, *rest)


def _add(xp: Namespace, a: Array, b: Array, *, times: int = 1) -> Array:
    return a + b if times == 1 else a + times * b


def _zeros(xp: Namespace, like: Array) -> Array:
    return xp.zeros_like(like)


def _joined(xp: Namespace, count: int, *parts: Array) -> list[Array]:
    """Join the layers' parts of each of `count` arrays."""
    each = len(parts) // count
    return [join(xp, parts[start : start + each]) for start in range(0, len(parts), each)]
