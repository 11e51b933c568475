"""Fitting a new network's scaling to the statistics of its training rows."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from shallows.backend import Numbers
from shallows.coding import Coding, Scaling
from shallows.coding.inputs import HOST, Encoder
from shallows.coding.tails import spread_of
from shallows.data.dataset import Dataset
from shallows.data.sample import Sample
from shallows.data.statistics import ColumnStatistics
from shallows.network import Model
from shallows.network.predictor import Predictor
from shallows.tables.table import column_label
from shallows.transfer import TransferFunction, purelin
from shallows.transfer.links import exp_link

_OUT_OF_REACH = 30.0
"""Tansig networks still learn rows whose scaled inputs lie this far out, and fail at thrice it."""
_MARGIN = 0.1
"""The part of a bounded output's range that the targets leave free at each end."""


def with_scaling(model: Model, x: ColumnStatistics | None, y: ColumnStatistics | None) -> Model:
    """Return the model with scaling for these inputs and these targets, unless they are None."""
    inputs, outputs = model.input_scaling, model.output_scaling
    if x:
        inputs = _input_scaling(x, inputs)
    if y:
        outputs = outputs.with_scaling(_target_scaling(y, model.architecture.transfers[-1]))
    return replace(model, input_scaling=inputs, output_scaling=outputs, awaits_scaling=())


def without_constants(
    model: Model, x: ColumnStatistics | None, y: ColumnStatistics | None
) -> Model:
    """Return a scaled model that ignores constant inputs, and gives constant targets exactly."""
    weights, scaling = model.weights.copy(), model.output_scaling
    arrays = model.architecture.split(np, weights)
    if x:
        arrays[0][:, x.is_constant, :] = 0
    if y:
        # A constant target's unit starts at a point with a slope, which is mapped to the target.
        # Class codes are left alone, because later training may bring the other class.
        f = model.architecture.transfers[-1]
        if f == purelin:  # A bias that was assigned may be in either units: the nearer is meant.
            bias = arrays[-1][:, :, 0]
            scaled = (bias - scaling.offset) * scaling.gain
            bias[...] = np.where((bias != 0) & (abs(scaled) < abs(bias)), scaled, bias)
        is_constant = y.is_constant & ~np.isin(y.middle, f.output) & (f != exp_link)
        net_input = 0.0 if f == purelin else 0.5
        arrays[-2][:, :, is_constant], arrays[-1][:, is_constant] = 0, net_input
        offset = y.middle - f.value(np, np.full(1, net_input), 0) / scaling.gain
        scaling = replace(scaling, offset=np.where(is_constant, offset, scaling.offset))
    return replace(model, weights=weights, output_scaling=scaling)


def with_limits(coding: Coding, x: ColumnStatistics) -> Coding:
    """Return the coding that squashes inputs from half their range beyond the rows' own.

    Rectifiers carry a slope on for ever, so one faulty cell would give a prediction as far out.
    """
    reach = np.where(x.is_constant, 1.0, x.half_range * np.abs(coding.gain))
    middle = (x.middle - coding.offset) * coding.gain
    return replace(
        coding,
        low=np.where(coding.squashes, coding.low, middle - 2 * reach),
        high=np.where(coding.squashes, coding.high, middle + 2 * reach),
        softness=np.where(coding.squashes, coding.softness, reach),
    )


def with_mean_restored(model: Model, data: Dataset) -> Model:
    """Return the model whose mean prediction over these rows is their mean target."""
    coding = model.output_scaling
    targets, predictions, weight = np.sum(data.map(partial(_totals, model)), axis=0)
    if not coding.log:
        shift = np.nan_to_num((targets - predictions) / weight, posinf=0, neginf=0)
        return replace(model, output_scaling=replace(coding, offset=coding.offset + shift))
    shift = np.nan_to_num(np.log(targets / predictions) - coding.excess, posinf=0, neginf=0)
    coding = replace(coding, offset=coding.offset + shift, excess=coding.excess + shift)
    return replace(model, output_scaling=coding)


def _totals(model: Model, part: Dataset) -> Numbers:
    """Sum the weighted targets and predictions, in the user's units, and the weights."""
    backend, xp, totals = part.backend, part.backend.xp, np.zeros((3, part.outputs))
    predictor = Predictor(model, backend)
    for block in part.blocks():
        y = xp.astype(block.y, xp.float64)
        weight = xp.where(
            xp.isnan(y), 0.0, xp.ones_like(y) if block.weight is None else block.weight
        )
        outputs = predictor.outputs(xp.astype(block.x, xp.float64))
        terms = xp.stack([xp.exp(y) if model.output_scaling.log else y, outputs, xp.ones_like(y)])
        totals += backend.to_numpy(xp.sum(xp.where(weight > 0, weight * terms, 0.0), axis=1))
    return totals


def require_within_reach(model: Model, data: Dataset) -> None:
    """Refuse rows that lie so far from what a network was scaled for that it cannot learn them."""
    coding = model.input_scaling
    if coding.is_identity or model.is_linear:
        return
    inputs = Sample.of(data, 100).inputs(model)
    is_used = model.architecture.split(np, model.weights)[0].any(axis=(0, 2))
    distances = is_used * np.median(np.abs(inputs), axis=0)
    if distances.max() > _OUT_OF_REACH:
        column = column_label(model.columns, int(coding.sources[distances.argmax()]))
        raise ValueError(
            f"x's {column} lies about {distances.max():,.0f} times as far out as the values that "
            "this network was scaled for, which saturates its units. Convert x to the units of the "
            "earlier rows, or train a new network."
        )


def without_faulty_rows(data: Dataset, coding: Coding) -> Dataset:
    """Give no weight to the rows of a batch that have a faulty cell, unless all of them have one.

    A whole run learns to set such a row apart, but a few small steps would only be led astray.
    """
    # A column has faults, rather than a skew, if the part that is not squashed holds its bulk.
    has_faults = coding.squashes & (coding.high - coding.low >= 1)
    if not has_faults.any():
        return data
    backend = data.backend
    features = Encoder(coding, HOST).features(backend.to_numpy(data.x))
    is_faulty = has_faults & (np.abs((features - coding.offset) * coding.gain) > _OUT_OF_REACH)
    weight = 1.0 if data.weight is None else backend.to_numpy(data.weight)
    weight = weight * ~is_faulty.any(axis=1, keepdims=True)
    return (
        replace(data, weight=backend.asarray(weight)) if is_faulty.any() and weight.any() else data
    )


def _input_scaling(x: ColumnStatistics, coding: Coding) -> Coding:
    reach = np.maximum(x.high - x.mean, x.mean - x.low)
    plain = _scaling(x, x.mean, spread_of(x.deviation, reach))
    arrays = np.array(coding.with_scaling(plain).arrays)
    if x.tails:
        is_value = np.array([feature.kind == "value" for feature in coding.features])
        is_squashed = is_value & ~x.is_constant & ~np.isnan(x.tails.coding[0])
        arrays = np.where(is_squashed, x.tails.coding, arrays)
    offset, gain, low, high, softness = arrays
    return replace(coding, offset=offset, gain=gain, low=low, high=high, softness=softness)


def _target_scaling(y: ColumnStatistics, f: TransferFunction) -> Scaling:
    """Fit the targets into the function's range. If they are in it, so are all predictions."""
    if f == exp_link:  # Counts keep their zero, and the layer starts at their mean.
        return Scaling(0 * y.mean, 1 / np.where(y.mean > 0, y.mean, 1))
    floor, ceiling = f.output
    is_inside = (y.low >= floor) & (y.high <= ceiling)
    if math.isfinite(ceiling - floor):
        reach = y.half_range / (1 - 2 * _MARGIN if f.differentiable else 1)
        low, high = y.middle - reach, y.middle + reach
        low, high = (np.where(is_inside, np.clip(end, floor, ceiling), end) for end in (low, high))
        spread = (high / 2 - low / 2) / ((ceiling - floor) / 2)
        scaling = _scaling(y, low / 2 + high / 2, spread, to=(floor + ceiling) / 2)
        is_codes = y.holds_only(floor, ceiling)
        return Scaling(np.where(is_codes, 0, scaling.offset), np.where(is_codes, 1, scaling.gain))
    for bound, nearest, outward in (floor, y.low, -1), (ceiling, y.high, 1):
        if math.isfinite(bound):
            end = nearest + outward * _MARGIN * y.deviation
            end = np.where(is_inside, np.clip(end, floor, ceiling), end)
            return _scaling(y, end, y.deviation, to=bound)
    return _scaling(y, y.mean, y.deviation)


def _scaling(
    columns: ColumnStatistics, origin: Numbers, spread: Numbers, *, to: float = 0.0
) -> Scaling:
    """Return the scaling that takes `origin` to `to`, and makes `spread` one unit."""
    # A constant column keeps a gain that suits its size, for later training on other rows.
    middle, is_constant = columns.middle, columns.is_constant
    size = np.where(np.abs(middle) < np.finfo(float).tiny, 1.0, np.abs(middle))
    spread = np.where(is_constant, size, spread)
    return Scaling(np.where(is_constant, middle, origin) - to * spread, 1 / spread)
