"""The first layer's inputs, each of which is computed from one of the user's columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from shallows.backend import Array, Backend, Namespace
from shallows.tables.columns import Column

FeatureKind: TypeAlias = Literal["value", "gap", "is", "lookup", "wave", "step"]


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
        }
        return (
            column.kind != "unused"
            and fits.get(self.kind, False)
            and all(map(math.isfinite, values))
        )


class FeatureGroup:
    """Features of one kind, on a backend's device, so that they are computed together."""

    def __init__(self, features: Sequence[Feature], backend: Backend) -> None:
        self._xp, self.kind = backend.xp, features[0].kind
        self._columns = backend.asarray([feature.column for feature in features], "int64")
        if self.kind == "lookup":
            lengths = np.array([len(feature.values) for feature in features])
            self._starts = backend.asarray(np.cumsum(lengths) - lengths, "int64")
            table = np.concatenate([feature.values for feature in features])
        else:
            table = np.array([feature.values for feature in features]).T
        self._table = backend.asarray(table, backend.widest)

    def values(self, x: Array) -> Array:
        """Return the features of floating numbers, whose last axis is the user's columns."""
        xp, v = self._xp, self._xp.take(x, self._columns, axis=-1)
        if self.kind != "lookup":
            return feature_value(xp, v, *xp.unstack(self._table), kind=self.kind)
        places = xp.astype(xp.where(xp.isnan(v), 0.0, v), self._starts.dtype) + self._starts
        found = xp.reshape(xp.take(self._table, xp.reshape(places, (-1,))), v.shape)
        return feature_value(xp, v, found, kind="lookup")

    def slopes(self, x: Array) -> Array:
        """Return the derivatives of `values`, each by its own column. A category has none."""
        xp, v = self._xp, self._xp.take(x, self._columns, axis=-1)
        if self.kind == "wave":
            period, phase = xp.unstack(self._table)
            return xp.cos(_angle(v, period, phase)) * (2 * math.pi / period)
        if self.kind == "step":
            return (1 - self.values(x) ** 2) / self._table[1, :]
        return xp.full_like(v, float(self.kind == "value"))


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
            return xp.sin(_angle(v, *values))
        case "step":
            return xp.tanh((v - values[0]) / values[1])
    return v


def index_or_gap(xp: Namespace, v: Array, count: Array) -> Array:
    """Return `v` where it is the index of one of `count` categories, and else NaN."""
    return xp.where((v >= 0) & (v < count) & (v <= xp.floor(v)), v, xp.nan)


def _angle(v: Array, period: Array, phase: Array) -> Array:
    return 2 * math.pi * (v / period + phase)
