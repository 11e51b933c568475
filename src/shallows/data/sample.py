"""A sample of a dataset's scaled rows on the host, for statistics that need them one by one."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from shallows.backend import Array, Namespace, Numbers
from shallows.data.dataset import Dataset
from shallows.network import Model
from shallows.network.passes import Pass


class Sample(NamedTuple):
    """Rows that have weight, in their order, along the last axis and in the layers' units."""

    x: Numbers
    y: Numbers
    weight: Numbers
    """For each cell of `y`. Over the whole dataset, the weights' mean is 1."""
    low: Numbers
    high: Numbers
    """The range of each input, over the whole dataset."""

    @classmethod
    def of(cls, data: Dataset, rows: int) -> Sample:
        """Take about so many `rows` of coded data: one at random from each run of neighbours."""
        found = data.survey(partial(_of_part, max(1, data.rows_with_weight / rows)))
        pieces = [piece for part in found for piece in part]
        x, y, share, low, high = (
            np.concatenate(each, axis=1, dtype=np.float64) for each in zip(*pieces, strict=True)
        )
        weight = share * data.rows_with_weight * len(y)
        return cls(x, y, weight, low.min(axis=1), high.max(axis=1))


def _of_part(stride: float, data: Dataset) -> list[Sample]:
    backend, xp = data.batch_backend, data.batch_backend.xp
    chosen = np.arange(math.ceil(data.rows_with_weight / stride))
    if stride > 1:
        draws = np.random.default_rng(data.first).random(len(chosen))
        chosen = ((chosen + draws) * stride).astype(int)
        chosen = chosen[np.diff(chosen, prepend=-1) > 0]
    pieces: list[Sample] = []
    for x, y, share in data.batches(data.block_size):
        share = xp.broadcast_to(share, y.shape)
        has_weight = xp.any(share > 0, axis=0)
        weighted = np.flatnonzero(backend.to_numpy(has_weight))
        here = np.searchsorted(chosen, len(weighted))
        rows, chosen = weighted[chosen[:here]], chosen[here:] - len(weighted)
        taken = (xp.take(each, backend.asarray(rows, "int64"), axis=1) for each in (x, y, share))
        if len(weighted) < x.shape[1]:
            x = xp.take(x, backend.asarray(weighted, "int64"), axis=1)
        if len(weighted):
            ends = backend.fuse(_ends)(x)
            pieces.append(Sample(*map(backend.to_numpy, (*taken, *ends))))
    return pieces


def _ends(xp: Namespace, x: Array) -> tuple[Array, Array]:
    return xp.min(x, axis=1, keepdims=True), xp.max(x, axis=1, keepdims=True)


def squared_error(model: Model, data: Dataset) -> float:
    """Return the mean squared error of the members' mean, on scaled targets or on probabilities."""

    def sums(part: Dataset) -> Numbers:
        total = np.zeros(2)
        for block in part.blocks():
            errors = block.backend.to_numpy(block.y) - block_outputs(model, block)
            weight = 1.0 if block.weight is None else block.backend.to_numpy(block.weight)
            squares = (errors * model.output_scaling.gain) ** 2
            total += np.nansum(weight * squares), np.sum(weight * ~np.isnan(squares))
        return total

    squares, weight = np.sum(data.survey(sums), axis=0)
    return float(squares / weight)


def block_outputs(model: Model, block: Dataset) -> Numbers:
    """Return the members' mean outputs for a block, on the host and in the units of its `y`."""
    backend, xp, scaling = block.backend, block.backend.xp, model.output_scaling
    arrays = model.architecture.split(xp, backend.asarray(model.weights))
    x = replace(block, model=model).batch().x
    size = backend.block_rows(2 * model.members * sum(model.architecture.sizes[1:]))
    pieces = (x[:, start : min(start + size, len(block))] for start in range(0, len(block), size))
    means = [xp.mean(Pass(backend, model.architecture, arrays, a).output(), axis=0) for a in pieces]
    return np.asarray(backend.to_numpy(xp.concat(means, axis=1)).T / scaling.gain + scaling.offset)
