"""Giving a new model a core, and turning its rows into the core's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shallows.backend import Numbers
from shallows.coding import Scaling, TargetCoding
from shallows.coding.inputs import HOST, Encoder
from shallows.data import Dataset
from shallows.data.sample import ROWS, Sample
from shallows.data.statistics import ColumnStatistics
from shallows.inference import components
from shallows.inference.screening import tamed
from shallows.network import Model
from shallows.network.core import Core
from shallows.network.network import new_model
from shallows.preparation.intake import placed_inputs
from shallows.preparation.ranges import with_limits, with_scaling

_WIDE_ROWS = 1000
"""The rows that components are found from, if the columns are as many. It takes a fifth of a
second to decompose their Gram matrix."""
_FURTHEST = 30.0
"""A target that lies so many times as far out as most in its row says nothing of the others. It is
at the faint edge of a field, which varies by orders of magnitude."""
_TYPICAL_ERROR = 10.0
"""About how many times the remainder a network's squared error is."""


def with_input_core(model: Model, data: Dataset, most: int) -> Model | None:
    """Return a new model whose columns of numbers are reduced, if a few components hold most."""
    statistics = ColumnStatistics.of_features(data, model.input_scaling)
    coding = with_limits(with_scaling(model, statistics, None).input_scaling, statistics)
    model = replace(model, input_scaling=replace(coding, fills=True))
    is_value = coding.of_kind("value") & ~statistics.is_constant
    x = _sample(data, len(is_value)).inputs(model)[:, is_value]
    if not (x := x - x.mean(axis=0)).any():
        return None
    weights, axes, _, variances, rank = components.of_inputs(x, most)
    if 2 * variances[:rank].sum() < variances.sum() or rank >= x.shape[1]:
        return None
    others = np.flatnonzero(~coding.of_kind("value"))
    basis = np.zeros((rank + len(others), len(is_value)))
    basis[:rank, is_value], basis[range(rank, len(basis)), others] = axes[:rank] * weights, 1
    inner = replace(
        _new(model, len(basis), data.outputs),
        output_scaling=model.output_scaling,
        flat_output=model.flat_output,
        loss=model.loss,
    )
    core = Core(inner, "input", basis, np.zeros(len(basis) + 1), np.zeros(len(is_value)))
    return replace(model, core=core)


def with_output_cores(model: Model, data: Dataset, most: int) -> list[Model]:
    """Return a new model with a core of at `most` that rank, and one of more if that is wanted."""
    statistics = ColumnStatistics.of(data, "y")
    deviations = np.where(statistics.is_constant, 0, statistics.deviation)
    _, x, y, _ = _sample(data, data.outputs)
    y -= statistics.mean
    y /= np.where(deviations > 0, deviations, np.inf)
    if not (np.fmax.reduce(y) > np.fmin.reduce(y)).any():
        return []
    x = tamed(Encoder(model.input_scaling, HOST).features(x))
    weights, axes, scores, variances, wanted = components.of_outputs(
        y, deviations, x, model.input_scaling.sources
    )
    gain = weights / np.where(deviations > 0, deviations, np.abs(statistics.mean) + 1)
    coding = model.output_scaling.with_scaling(Scaling(statistics.mean, gain))
    size, spread = np.sqrt(variances.sum()), np.sqrt(np.mean(deviations**2))

    def of_rank(rank: int) -> Model:
        # The layers give scores whose variances sum to 1, and the loss has the targets' units.
        unit = spread * np.sqrt(rank)
        inner = replace(
            _new(model, model.architecture.sizes[0], rank),
            input_scaling=model.input_scaling,
            output_scaling=TargetCoding(np.zeros(rank), np.full(rank, 1 / unit)),
            awaits_scaling=("input",),
        )
        basis, own = axes[:rank] * size / unit, np.r_[variances, 0][: rank + 1]
        remainder = components.remainder(y, scores[:, :rank], axes[:rank])
        core = Core(inner, "output", basis, own, remainder)
        return replace(model, output_scaling=coding, core=core)

    return [of_rank(rank) for rank in sorted({min(wanted, most), wanted})]


@dataclass(frozen=True, eq=False)
class Projection:
    """An edit that gives a block the scores of a model's core, for its inputs or its targets."""

    model: Model

    @property
    def core(self) -> Core:
        assert self.model.core is not None
        return self.model.core

    def __call__(self, block: Dataset) -> Dataset:
        backend = block.backend
        if self.core.side == "input":
            inputs = Encoder(self.model.input_scaling, backend)(block.x, "float64")
            return replace(block, x=backend.matmul(inputs, backend.asarray(self.core.basis.T)))
        scores, trust = map(backend.asarray, self._scores(backend.to_numpy(block.y)))
        weight = trust if block.weight is None else trust * block.weight
        return replace(block, y=scores, weight=weight)

    def applied_to(self, data: Dataset) -> Dataset:
        """Return the core's rows. Those in memory are worked out once, since they are small."""
        is_input, xp, edited = self.core.side == "input", data.backend.xp, data.edited(self)
        if not is_input:
            left_out = np.mean(self.core.remainder / self.model.output_scaling.gain**2)
            edited = replace(edited, scores=len(self.core.basis), spread=np.array([left_out]))
        if data.is_partitioned:
            return edited
        blocks = [(each.x,) if is_input else (each.y, each.weight) for each in edited.blocks()]
        first, *weight = (xp.concat(arrays) for arrays in zip(*blocks, strict=True))
        if is_input:
            return replace(data, x=placed_inputs(data.backend, first))
        return replace(edited, y=first, weight=weight[0], edits=())

    def of_sample(self, rows: Sample) -> Sample:
        """Return the core's rows for some that are on the host."""
        block = self(Dataset(HOST, rows.x, rows.y, rows.weight[:, None]))
        assert block.weight is not None
        return Sample(rows.numbers, block.x, block.y, block.weight[:, 0])

    def targets(self, scores: Numbers) -> Numbers:
        """Return the targets, in the user's units, that have these scores."""
        return self.model.output_scaling.undo(scores @ self.core.basis)

    def _scores(self, y: Numbers) -> tuple[Numbers, Numbers]:
        """Return the scores of targets, and a column of weights, which gaps make less than 1."""
        coding, core = self.model.output_scaling, self.core
        y, length = (y - coding.offset) * coding.gain, np.linalg.norm(core.basis[0])
        sizes = np.abs(np.nan_to_num(y)) / self._deviations
        y[sizes > _FURTHEST * np.maximum(np.median(sizes, axis=1, keepdims=True), 1)] = np.nan
        is_lost, doubt = np.isnan(y).all(axis=1), np.zeros(len(y))
        if (rows := np.isnan(y).any(axis=1) & ~is_lost).any():
            y[rows], doubt[rows] = components.filled(y[rows], core.basis / length, core.variances)
        error = _TYPICAL_ERROR * (core.remainder.sum() + components.ROUNDING * core.variances[0])
        return y @ core.basis.T / length**2, error / (error + doubt[:, None])

    @cached_property
    def _deviations(self) -> Numbers:
        core = self.core
        variances = core.variances[:-1] @ core.basis**2 / np.sum(core.basis[0] ** 2)
        return np.asarray(np.sqrt(variances + core.remainder) + components.ROUNDING)


def _new(like: Model, inputs: int, outputs: int) -> Model:
    layers = like.architecture
    layers = replace(layers, sizes=(inputs, *layers.sizes[1:-1], outputs))
    return new_model(layers, like.members, True, like.dtype, like.seed)


def _sample(data: Dataset, columns: int) -> Sample:
    return Sample.of(data, min(ROWS if columns <= _WIDE_ROWS else _WIDE_ROWS, data.sample_limit))
