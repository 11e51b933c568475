"""The first layer's inputs, each of which is computed from one of the user's columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from shallows.backend import Array, Backend, Namespace
from shallows.tables.columns import Column

FeatureKind: TypeAlias = Literal["value", "gap", "is", "lookup", "wave", "step", "day"]


@dataclass(frozen=True)
class Feature:
    """One input of the first layer, before it is scaled, as a function of a column's number v.

    ========  =========================  ==============================================
    `kind`    `values`                   The input
    ========  =========================  ==============================================
    "value"                              v
    "gap"                                1 if v is a gap, else 0
    "is"      a category's index         1 if v is that category, else 0
    "lookup"  a number for each category ``values[v]``
    "wave"    period, phase              ``sin(2 * pi * (v / period + phase))``
    "step"    centre, width              ``tanh((v - centre) / width)``
    "day"     start, most                ``min(day_of_month(v - start), most)``
    ========  =========================  ==============================================

    All but ``"gap"`` are NaN where v is a gap.
    """

    column: int
    kind: FeatureKind = "value"
    values: tuple[float, ...] = ()

    def suits(self, columns: Sequence[Column]) -> bool:
        """Say whether this can be computed from a table with these columns."""
        if type(self.column) is not int or not 0 <= self.column < len(columns):
            return False
        column, values = columns[self.column], self.values
        count = len(column.categories)
        fits = {
            "value": not count and not values,
            "gap": not values,
            "is": len(values) == 1 and values[0] in range(count),
            "lookup": len(values) == count > 0,
            "wave": not count and len(values) == 2 and values[0] > 0,
            "step": not count and len(values) == 2 and values[1] > 0,
            "day": column.kind == "date" and len(values) == 2,
        }
        return (
            column.kind != "unused"
            and fits.get(self.kind, False)
            and all(map(math.isfinite, values))
        )


class FeatureGroup:
    """Features of one kind, on a backend's device, so that they are computed together."""

    def __init__(self, features: Sequence[Feature], backend: Backend) -> None:
        self._backend, self.kind, self.count = backend, features[0].kind, len(features)
        self._columns = backend.asarray([feature.column for feature in features], "int64")
        if self.kind == "lookup":
            lengths = np.array([len(feature.values) for feature in features])
            self._starts = backend.asarray(np.cumsum(lengths) - lengths, "int64")
            table = np.concatenate([feature.values for feature in features])[None]
        else:
            table = np.array([feature.values for feature in features]).T
        self._values = [backend.asarray(row.copy(), backend.widest) for row in table]

    def values(self, x: Array) -> Array:
        """Return the features of floating numbers, whose last axis is the user's columns."""
        xp, values = self._backend.xp, self._values
        v = xp.take(x, self._columns, axis=-1)
        if self.kind == "value":
            return v
        if self.kind == "lookup":
            places = xp.astype(xp.where(xp.isnan(v), 0.0, v), self._starts.dtype) + self._starts
            values = [xp.reshape(xp.take(values[0], xp.reshape(places, (-1,))), v.shape)]
        return self._backend.fuse(feature_value)(v, *values, kind=self.kind)

    def slopes(self, x: Array) -> Array:
        """Return the derivatives of `values`, each by its own column. A category has none."""
        v = self._backend.xp.take(x, self._columns, axis=-1)
        if self.kind in ("wave", "step"):
            return self._backend.fuse(_feature_slope)(v, *self._values, kind=self.kind)
        return self._backend.xp.full_like(v, float(self.kind == "value"))


def feature_value(xp: Namespace, v: Array, *values: Array, kind: FeatureKind) -> Array:
    """The formula of a `Feature`. For a lookup, `values` is the one number that was looked up."""
    match kind:
        case "gap":
            return xp.astype(xp.isnan(v), v.dtype)
        case "is":
            return xp.where(xp.isnan(v), v, xp.astype(v == values[0], v.dtype))
        case "lookup":
            return xp.where(xp.isnan(v), v, values[0])
        case "wave":
            return xp.sin(radians(xp, v, *values))
        case "step":
            return xp.tanh((v - values[0]) / values[1])
        case "day":
            return xp.minimum(day_of_month(xp, v - values[0]), values[1])
    return v


def day_of_month(xp: Namespace, days: Array) -> Array:
    """Return the day, from 1 to 31, of a date in days since 1970.

    Counted from 1 March 2000, leap days come last, so centuries, years and months can each be taken
    off at their mean length. The leads keep every quotient clear of a whole number.
    """
    day = xp.floor(days) - 11017
    for length, lead in (36524.25, 0.875), (365.25, 0.875), (30.6, 0.5):
        day = day - xp.floor(xp.floor((day + lead) / length) * length + (1 - lead))
    return day + 1


def _feature_slope(xp: Namespace, v: Array, *values: Array, kind: FeatureKind) -> Array:
    if kind == "wave":
        return xp.cos(radians(xp, v, *values)) * (2 * math.pi / values[0])
    return (1 - feature_value(xp, v, *values, kind="step") ** 2) / values[1]


def index_or_gap(xp: Namespace, v: Array, count: Array) -> Array:
    """Return `v` where it is the index of one of `count` categories, and else NaN."""
    return xp.where((v >= 0) & (v < count) & (v <= xp.floor(v)), v, xp.nan)


def radians(xp: Namespace, v: Array, period: Array, phase: Array = 0.0) -> Array:
    """Whole periods are taken off first, so that they change not even the last digit."""
    return 2 * math.pi * ((v - period * xp.floor(v / period)) / period + phase)
