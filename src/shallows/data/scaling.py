"""Fitting a new network's scaling to the statistics of its training rows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from shallows.backend import Numbers
from shallows.data.statistics import ColumnStatistics
from shallows.network import Model, Scaling
from shallows.transfer import TransferFunction, purelin

_FARTHEST_INPUT = 5.0
"""No scaled training input is larger than this, however rare its value."""
_MARGIN = 0.1
"""The part of a bounded output's range that the targets leave free at each end."""


def with_scaling(model: Model, x: ColumnStatistics, y: ColumnStatistics | None) -> Model:
    """Return the model with scaling for these inputs and, unless they are None, these targets."""
    # Inputs spread evenly land in [-1, 1], which is what the Nguyen-Widrow start expects.
    reach = np.maximum(x.high - x.mean, x.mean - x.low)
    inputs = _scaling(x, x.mean, np.maximum(math.sqrt(3) * x.deviation, reach / _FARTHEST_INPUT))
    outputs = _target_scaling(y, model.architecture.transfers[-1]) if y else model.output_scaling
    return replace(model, input_scaling=inputs, output_scaling=outputs, awaits_scaling=False)


def without_constants(model: Model, x: ColumnStatistics, y: ColumnStatistics | None) -> Model:
    """Return a scaled model that ignores constant inputs, and gives constant targets exactly."""
    weights, scaling = model.weights.copy(), model.output_scaling
    arrays = model.architecture.split(np, weights)
    arrays[0][:, x.is_constant, :] = 0
    if y:
        # A constant target's unit starts at a point with a slope, which is mapped to the target.
        # Class codes are left alone, because later training may bring the other class.
        f = model.architecture.transfers[-1]
        is_constant = y.is_constant & ~np.isin(y.middle, f.output)
        net_input = 0.0 if f == purelin else 0.5
        arrays[-2][:, :, is_constant], arrays[-1][:, is_constant] = 0, net_input
        offset = y.middle - f.value(np, np.full(1, net_input), 0) / scaling.gain
        scaling = Scaling(np.where(is_constant, offset, scaling.offset), scaling.gain)
    return replace(model, weights=weights, output_scaling=scaling)


def _target_scaling(y: ColumnStatistics, f: TransferFunction) -> Scaling:
    floor, ceiling = f.output
    if math.isfinite(ceiling - floor):
        used = 1 - 2 * _MARGIN if f.differentiable else 1
        spread = y.half_range / (used * (ceiling - floor) / 2)
        scaling = _scaling(y, y.middle, spread, to=(floor + ceiling) / 2)
        is_codes = y.holds_only(floor, ceiling)
        return Scaling(np.where(is_codes, 0, scaling.offset), np.where(is_codes, 1, scaling.gain))
    if math.isfinite(floor):
        return _scaling(y, y.low, y.deviation, to=floor + _MARGIN)
    if math.isfinite(ceiling):
        return _scaling(y, y.high, y.deviation, to=ceiling - _MARGIN)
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
