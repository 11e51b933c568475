"""Weights on classes, for trainers that count every row as one observation.

Left in the loss, a heavy weight would pass for more evidence than a rare class has, and its noise
would be fitted. All that the weight does to the best probabilities is to multiply the class's odds,
so the network is trained without it, and the odds are multiplied afterwards.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shallows.backend import Array, Backend, Numbers
from shallows.coding.inputs import HOST
from shallows.data.batches import Batch
from shallows.data.dataset import Dataset
from shallows.network import Architecture, Model
from shallows.network.passes import Pass
from shallows.transfer import logsig, softmax


@dataclass(frozen=True, eq=False)
class ClassWeights:
    """The mean weight of each class's rows. As an edit of a block, it takes those out."""

    means: Numbers

    @classmethod
    def of(cls, data: Dataset) -> ClassWeights | None:
        """Return None if the classes have equal weights."""
        if data.weight is None:
            return None
        weights, rows = np.sum(data.map(_class_totals), axis=0)
        is_present = rows > 0
        means = weights / np.where(is_present, rows, 1)
        means[~is_present] = means[is_present].min()
        return None if np.allclose(means / means[0], 1) else cls(means)

    def __call__(self, block: Dataset) -> Dataset:
        backend, xp = block.backend, block.backend.xp
        parts = _for_each_class(backend, block.y, axis=1) / backend.asarray(self.means)
        total = xp.sum(parts, axis=1, keepdims=True)
        y = (parts / total)[:, -block.outputs :]
        return replace(block, y=y, weight=xp.where(xp.isnan(total), 0.0, total * block.weight))

    def multiplied(self, probabilities: Numbers, power: int) -> Numbers:
        """Return rows of probabilities with the odds multiplied by the weights to this power."""
        parts = _for_each_class(HOST, probabilities, axis=1) * self.means**power
        return np.asarray(parts / parts.sum(axis=1, keepdims=True))[:, -probabilities.shape[1] :]

    def restored(self, model: Model, evened: Dataset) -> Model:
        """Return a model that was trained on the `evened` rows, with its odds multiplied."""
        backend, architecture = evened.backend, model.architecture
        arrays = architecture.split(backend.xp, backend.asarray(model.weights))
        size = backend.block_rows(4 * model.members * sum(architecture.sizes[1:]))
        sums = evened.total(partial(_class_shares, architecture), size, *arrays)
        labelled, predicted = map(backend.to_numpy, sums)
        # The prior has drawn the classes' shares towards each other, which is undone as well.
        shift = np.log(self.means * np.where(labelled * predicted > 0, labelled / predicted, 1))
        weights = model.weights.copy()
        biases = architecture.split(np, weights)[-1][..., 0]
        biases += (shift - shift[0])[-biases.shape[1] :]
        return model.edited(weights=weights)


def _for_each_class(backend: Backend, probabilities: Array, axis: int) -> Array:
    """Give a single probability, which is the second class's, the first class's too."""
    p = backend.xp.astype(probabilities, backend.xp.float64)
    return backend.xp.concat([1 - p, p], axis=axis) if p.shape[axis] == 1 else p


def _class_totals(part: Dataset) -> Numbers:
    totals = np.zeros((2, max(part.outputs, 2)))
    for block in part.blocks():
        kept = block.has_weight()
        y = part.backend.to_numpy(_for_each_class(part.backend, block.y, axis=1))[kept]
        totals += part.backend.to_numpy(block.weight)[kept, 0] @ y, y.sum(axis=0)
    return totals


def _class_shares(
    architecture: Architecture, backend: Backend, batch: Batch, *arrays: Array
) -> tuple[Array, ...]:
    xp, forward = backend.xp, Pass(backend, architecture, arrays, batch.x)
    f = logsig if architecture.sizes[-1] == 1 else softmax
    outputs = xp.mean(f.value(xp, forward.products[-1] + arrays[-1], -2), axis=0)
    share = xp.astype(batch.share[:1, :], xp.float64)
    return tuple(xp.sum(share * _for_each_class(backend, p, 0), axis=1) for p in (batch.y, outputs))
