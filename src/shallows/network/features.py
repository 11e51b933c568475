"""The first layer's inputs, each of which is computed from one of the user's columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from shallows.backend import Array, Backend
from shallows.network.columns import Column

FeatureKind: TypeAlias = Literal["value", "gap", "is", "lookup", "wave"]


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
        }
        return (
            column.kind != "unused"
            and fits.get(self.kind, False)
            and all(map(math.isfinite, values))
        )


class FeatureGroup:
    """Features of one kind, on a backend's device, so that they are computed together."""

    def __init__(self, features: Sequence[Feature], backend: Backend) -> None:
        self._xp, self._kind = backend.xp, features[0].kind
        self._columns = backend.asarray([feature.column for feature in features], "int64")
        if self._kind == "lookup":
            lengths = np.array([len(feature.values) for feature in features])
            self._starts = backend.asarray(np.cumsum(lengths) - lengths, "int64")
            table = np.concatenate([feature.values for feature in features])
        else:
            table = np.array([feature.values for feature in features]).T
        self._table = backend.asarray(table, "float64")

    def values(self, x: Array) -> Array:
        """Return the features of float64 numbers, whose last axis is the user's columns."""
        xp, v = self._xp, self._xp.take(x, self._columns, axis=-1)
        if self._kind == "value":
            return v
        if self._kind == "wave":
            return xp.sin(self._angle(v))
        is_gap = xp.isnan(v)
        if self._kind == "gap":
            return xp.astype(is_gap, xp.float64)
        if self._kind == "is":
            return xp.where(is_gap, v, xp.astype(v == self._table[0, :], xp.float64))
        places = xp.astype(xp.where(is_gap, 0.0, v), xp.int64) + self._starts
        found = xp.reshape(xp.take(self._table, xp.reshape(places, (-1,))), v.shape)
        return xp.where(is_gap, v, found)

    def slopes(self, x: Array) -> Array:
        """Return the derivatives of `values`, each by its own column. A category has none."""
        xp, v = self._xp, self._xp.take(x, self._columns, axis=-1)
        if self._kind == "wave":
            return xp.cos(self._angle(v)) * (2 * math.pi / self._table[0, :])
        return xp.full_like(v, float(self._kind == "value"))

    def _angle(self, v: Array) -> Array:
        return 2 * math.pi * (v / self._table[0, :] + self._table[1, :])
