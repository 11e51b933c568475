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
from shallows.inference.components import MOST_RANK
from shallows.inference.pilot import standardised
from shallows.inference.screening import tamed
from shallows.network import Model
from shallows.network.core import Core
from shallows.network.network import new_model
from shallows.network.predictor import Predictor
from shallows.preparation.intake import placed_inputs
from shallows.preparation.ranges import with_limits, with_scaling

_WIDE_ROWS = 1000
"""The rows that components are found from, if the columns are as many. It takes a fifth of a
second to decompose their Gram matrix."""
_FURTHEST = 30.0
"""A target that lies so many times as far out as most in its row says nothing of the others. It is
at the faint edge of a field, which varies by orders of magnitude."""
_TYPICAL_ERROR = 10.0
"""About how many times the first component that is left out a network's squared error is."""


def with_input_core(model: Model, data: Dataset, most: int) -> Model | None:
    """Return a new model whose columns of numbers are reduced, if a few components hold most."""
    statistics = ColumnStatistics.of_features(data, model.input_scaling)
    coding = with_limits(with_scaling(model, statistics, None).input_scaling, statistics)
    model = replace(model, input_scaling=replace(coding, fills=True))
    is_value = coding.of_kind("value") & ~statistics.is_constant
    sample = _sample(data, len(is_value))
    x = sample.inputs(model)[:, is_value]
    if not (x := x - x.mean(axis=0)).any():
        return None
    x[np.isnan(sample.x[:, coding.sources[is_value]])] = np.nan
    weights, axes, _, variances, rank = found = components.of_inputs(x, most)
    if 2 * variances[:rank].sum() < variances.sum() or rank >= x.shape[1]:
        return None
    y = standardised(np.nan_to_num(sample.y - ColumnStatistics.of(data, "y").mean)[:, :MOST_RANK])
    is_kept = np.zeros(len(is_value), bool)
    is_kept[np.flatnonzero(is_value)[components.loners(x, found, y)]] = True
    is_reduced = np.isin(coding.sources, coding.sources[coding.of_kind("value") & ~is_kept])
    is_kept |= ~coding.of_kind("value") & ~(coding.of_kind("gap") & is_reduced)
    others = np.flatnonzero(is_kept)
    basis = np.zeros((rank + len(others), len(is_value)))
    basis[:rank, is_value & ~is_kept] = (axes[:rank] * weights)[:, ~is_kept[is_value]]
    basis[range(rank, len(basis)), others] = 1
    inner = replace(
        _new(model, len(basis), data.outputs),
        output_scaling=model.output_scaling,
        flat_output=model.flat_output,
        loss=model.loss,
    )
    nothing = np.zeros(len(is_value))
    core = Core(inner, "input", basis, np.zeros(len(basis) + 1), nothing, nothing + 1)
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
    share_known = np.mean(~np.isnan(y), axis=0).clip(1 / len(y))  # A filled gap leaves nothing out.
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
        remainder = components.remainder(y, scores[:, :rank], axes[:rank]) / share_known
        core = Core(inner, "output", basis, own, remainder, np.ones(len(gain)))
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
        scores, trust = map(backend.asarray, self._scores(block))
        weight = trust if block.weight is None else trust * block.weight
        return replace(block, y=scores, weight=weight)

    def applied_to(self, data: Dataset) -> Dataset:
        """Return the core's rows. Those in memory are worked out once, since they are small."""
        is_input, xp, edited = self.core.side == "input", data.backend.xp, data.edited(self)
        if not is_input:
            squares, weight = np.sum(data.map(self._left_out), axis=0)
            edited = replace(edited, scores=len(self.core.basis), spread=np.r_[squares / weight])
        if data.is_partitioned:
            return edited
        blocks = [(each.x,) if is_input else (each.y, each.weight) for each in edited.blocks()]
        first, *weights = (xp.concat(arrays) for arrays in zip(*blocks, strict=True))
        if is_input:
            return replace(data, x=placed_inputs(data.backend, first))
        return replace(edited, y=first, weight=weights[0], edits=())

    def of_sample(self, rows: Sample) -> Sample:
        """Return the core's rows for some that are on the host."""
        block = self(Dataset(HOST, rows.x, rows.y, rows.weight[:, None]))
        assert block.weight is not None
        return Sample(rows.numbers, block.x, block.y, block.weight[:, 0])

    def targets(self, scores: Numbers) -> Numbers:
        """Return the targets, in the user's units, that have these scores."""
        return self.model.output_scaling.undo(scores @ self.core.basis)

    def _left_out(self, part: Dataset) -> Numbers:
        """Sum the weighted squares of what the components miss of the targets, and the weights."""
        totals, to_numpy, coding = np.zeros(2), part.backend.to_numpy, self.model.output_scaling
        for block in part.blocks():
            y, weight = to_numpy(block.y), to_numpy(block.row_weights())
            errors = y - coding.offset - self._scores(block)[0] @ self.core.basis / coding.gain
            totals += np.nansum(weight * errors**2), np.sum(weight * ~np.isnan(errors))
        return totals

    def _scores(self, block: Dataset) -> tuple[Numbers, Numbers]:
        """Return the scores of targets, and a column of weights, which gaps make less than 1."""
        coding, core, y = self.model.output_scaling, self.core, block.backend.to_numpy(block.y)
        y, length = (y - coding.offset) * coding.gain, np.linalg.norm(core.basis[0])
        sizes = np.abs(np.nan_to_num(y)) / self._deviations
        y[sizes > _FURTHEST * np.maximum(np.median(sizes, axis=1, keepdims=True), 1)] = np.nan
        is_lost, doubt = np.isnan(y).all(axis=1), np.zeros(len(y))
        if (rows := np.isnan(y).any(axis=1) & ~is_lost).any():
            expected = 0.0  # A trained network knows better than the mean what a gap would hold.
            if self.model.trainer:
                x = block.backend.to_numpy(block.x)[rows]
                expected = Predictor(self.model, HOST).layer_outputs(x)
            rest = components.filled(y[rows] - expected, core.basis / length, core.variances)
            y[rows], doubt[rows] = expected + rest[0], rest[1]
        error = _TYPICAL_ERROR * (core.variances[-1] + components.ROUNDING * core.variances[0])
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
