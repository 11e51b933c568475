"""Fitting a new network's scaling to its training rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from shallows.backend import Array
from shallows.network import Model, Scaling
from shallows.trainers.base import Mask, Numbers
from shallows.training.losses import Huber, Loss
from shallows.training.rows import Rows, Surveyed
from shallows.transfer import purelin

_FARTHEST_INPUT = 5.0
"""No scaled training input is larger than this, however rare its value."""
_MARGIN = 0.1
"""The part of a bounded output's range that the targets leave free at each end."""


def fit_scaling(model: Model, rows: Surveyed, loss: Loss) -> Model:
    """Return the model with scaling that suits these rows, and with constant columns cut off."""
    x, y = _Columns(rows, "x"), _Columns(rows, "y")
    mean, deviation = x.moments()
    # Inputs spread evenly land in [-1, 1], which is what the Nguyen-Widrow start expects.
    reach = np.maximum(x.high - mean, mean - x.low)
    spread = np.maximum(math.sqrt(3) * deviation, reach / _FARTHEST_INPUT)

    weights = model.weights.copy()
    arrays = model.architecture.split(np, weights)
    arrays[0][:, x.constant, :] = 0
    output_scaling = model.output_scaling
    if loss.name != "crossentropy" and not loss.f.fullderiv:
        output_scaling = _target_scaling(y, loss)
        # A constant target's unit starts still, at a point with a slope, which is mapped to it.
        # Class codes are left alone, because later training may bring the other class.
        is_still = y.constant & ~np.isin(y.middle, loss.f.output)
        rest = 0.0 if loss.f == purelin else 0.5
        arrays[-2][:, :, is_still], arrays[-1][:, is_still] = 0, rest
        still = y.middle - loss.f.value(np, np.full(1, rest), 0) / output_scaling.gain
        offset = np.where(is_still, still, output_scaling.offset)
        output_scaling = Scaling(offset, output_scaling.gain)
    return replace(
        model,
        weights=weights,
        input_scaling=x.scaling(mean, spread),
        output_scaling=output_scaling,
        awaits_scaling=False,
    )


def value_range(rows: Surveyed, name: str) -> Numbers:
    """Return the lowest values of x or y and the highest, over the rows that have any weight."""
    columns = _Columns(rows, name)
    return np.stack([columns.low, columns.high])


def _target_scaling(y: _Columns, loss: Loss) -> Scaling:
    floor, ceiling = loss.f.output
    if math.isfinite(ceiling - floor):
        used = 1 - 2 * _MARGIN if loss.f.differentiable else 1
        spread = y.half_range / (used * (ceiling - floor) / 2)
        scaling = y.scaling(y.middle, spread, to=(floor + ceiling) / 2)
        is_codes = y.holds_only(floor, ceiling)
        return Scaling(np.where(is_codes, 0, scaling.offset), np.where(is_codes, 1, scaling.gain))

    mean, deviation = y.moments(robust=isinstance(loss, Huber))
    if math.isfinite(floor):
        return y.scaling(y.low, deviation, to=floor + _MARGIN)
    if math.isfinite(ceiling):
        return y.scaling(y.high, deviation, to=ceiling - _MARGIN)
    return y.scaling(mean, deviation)


class _Columns:
    """Statistics of each column of x or y, over the rows that have any weight."""

    def __init__(self, rows: Surveyed, name: str) -> None:
        self._rows, self._name = rows, name
        lows, highs = np.stack(rows.survey(partial(_extremes, name=name)), axis=1)
        self.low, self.high = lows.min(axis=0), highs.max(axis=0)
        self.middle = self.low / 2 + self.high / 2
        self.half_range = self.high / 2 - self.low / 2
        self.constant = self.half_range <= 2 * np.abs(np.spacing(self.middle))

    def moments(self, *, robust: bool = False) -> tuple[Numbers, Numbers]:
        """Return the means and standard deviations; if `robust`, with outliers pulled in."""
        # Measured from the middle and in half ranges, squares neither overflow nor cancel.
        centre, unit = self.middle, np.where(self.constant, 1.0, self.half_range)
        for limit in (math.inf, 2.0, 2.0, 2.0, 2.0) if robust else (math.inf,):
            job = partial(_power_sums, name=self._name, centre=centre, unit=unit, limit=limit)
            weight, first, second = np.sum(self._rows.survey(job), axis=0)
            mean = first / weight
            variance = np.maximum(second / weight - mean**2, np.finfo(float).eps)
            centre, unit = centre + unit * mean, unit * np.sqrt(variance)
        return centre, unit

    def holds_only(self, one: float, other: float) -> Mask:
        """Say which columns hold no values but these two."""
        job = partial(_has_others, name=self._name, one=one, other=other)
        blocks = [block for part in self._rows.survey(job) for block in part]
        return np.asarray(~np.any(blocks, axis=0))

    def scaling(self, origin: Numbers, spread: Numbers, *, to: float = 0.0) -> Scaling:
        """Return the scaling that takes `origin` to `to`, and makes `spread` one unit."""
        # A constant column keeps a gain that suits its size, for later training on other rows.
        size = np.where(np.abs(self.middle) < np.finfo(float).tiny, 1.0, np.abs(self.middle))
        spread = np.where(self.constant, size, spread)
        return Scaling(np.where(self.constant, self.middle, origin) - to * spread, 1 / spread)


def _values(rows: Rows, name: str) -> Iterator[tuple[Array, Array]]:
    """Yield blocks of x or y in float64, and their rows' weights."""
    xp = rows.backend.xp
    for block in rows.blocks():
        values = xp.astype(getattr(block, name), xp.float64, copy=False)
        yield values, xp.ones_like(values[:, :1]) if block.weight is None else block.weight


def _extremes(rows: Rows, name: str) -> Numbers:
    """Return the lowest values and the highest."""
    backend, xp = rows.backend, rows.backend.xp
    columns = rows.data.x.shape[1] if name == "x" else rows.classes or rows.data.y.shape[1]
    low = xp.full(columns, math.inf, dtype=xp.float64, device=backend.device)
    high = -low
    for values, weight in _values(rows, name):
        low = xp.minimum(xp.min(xp.where(weight > 0, values, math.inf), axis=0), low)
        high = xp.maximum(xp.max(xp.where(weight > 0, values, -math.inf), axis=0), high)
    return backend.to_numpy(xp.stack([low, high]))


def _power_sums(rows: Rows, name: str, centre: Numbers, unit: Numbers, limit: float) -> Numbers:
    backend, xp = rows.backend, rows.backend.xp
    centre, unit = backend.asarray(centre), backend.asarray(unit)
    sums = xp.zeros((3, centre.shape[0]), dtype=xp.float64, device=backend.device)
    for values, weight in _values(rows, name):
        u = xp.minimum(xp.maximum((values - centre) / unit, -limit), limit)
        powers = xp.broadcast_arrays(weight, weight * u, weight * u * u)
        sums = sums + xp.stack([xp.sum(power, axis=0) for power in powers])
    return backend.to_numpy(sums)


def _has_others(rows: Rows, name: str, one: float, other: float) -> list[Mask]:
    xp = rows.backend.xp
    return [
        rows.backend.to_numpy(xp.any((values != one) & (values != other) & (weight > 0), axis=0))
        for values, weight in _values(rows, name)
    ]
