"""The whole way from the user's columns to the first layer's inputs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Namespace
from shallows.coding.features import Feature, FeatureGroup, FeatureKind
from shallows.coding.scaling import Scaling, scale
from shallows.tables.columns import Column, Name
from shallows.tables.few_rows import few_rows
from shallows.tables.samples import column_names, input_numbers, input_samples, table_or_array
from shallows.tables.table import Table

HOST = Backend("host", np, np.ndarray)
"""Plain NumPy, for the little arithmetic that is done away from a network's backend."""


@dataclass(frozen=True, eq=False, repr=False)
class Coding(Scaling):
    """A `Scaling` that also knows names, categories, dates, gaps and long tails.

    A table becomes one number for each cell (`numbers`). Each of the first layer's inputs is a
    `Feature` of one of those, which is then scaled, squashed and filled by `condition`.

    Attributes
    ----------
    offset, gain : ndarray
        One number for each of the first layer's inputs, as are the next three.
    low, high, softness : ndarray
        A scaled input passes unchanged from `low` to `high`. At a distance d beyond them, it goes
        only ``softness * log(1 + d / softness)`` further. By default there are no such limits.
    columns : tuple of Column
        By default numbers without names, one for each input.
    features : tuple of Feature
        By default each column's value.
    fills : bool
        Whether a gap becomes 0, which is the training rows' mean, or stays NaN.
    gap_columns : tuple of int
        The columns that had gaps in training, whether or not a feature still tells of them.
    """

    low: NDArray[np.float64] = -np.inf  # type: ignore[assignment]
    high: NDArray[np.float64] = np.inf  # type: ignore[assignment]
    softness: NDArray[np.float64] = 1.0  # type: ignore[assignment]
    columns: tuple[Column, ...] = ()
    features: tuple[Feature, ...] = ()
    fills: bool = False
    gap_columns: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        width = len(self.gain)
        for name in "low", "high", "softness":
            array = np.broadcast_to(np.array(getattr(self, name), dtype=np.float64), width)
            object.__setattr__(self, name, array)
        ordered = (self.low <= self.high) & (self.low < np.inf) & (self.high > -np.inf)
        if not (ordered & (self.softness > 0) & (self.softness < np.inf)).all():
            raise ValueError("Each low must be at most its high, and each softness above 0.")
        if not self.columns:
            object.__setattr__(self, "columns", (Column(),) * width)
        if not self.features:
            object.__setattr__(self, "features", tuple(map(Feature, range(width))))
        if len(self.names or self.columns) != len(self.columns):
            raise ValueError("Either every column has a name, or none has.")
        if len(self.features) != width or not (
            self.is_columnwise or all(each.suits(self.columns) for each in self.features)
        ):
            raise ValueError(f"The coding needs {width} features, each of which suits its column.")
        flagged = {feature.column for feature in self.features if feature.kind == "gap"}
        object.__setattr__(self, "gap_columns", tuple(sorted({*self.gap_columns, *flagged})))

    @cached_property
    def names(self) -> tuple[Name, ...] | None:
        """The columns' names, if they have any."""
        return column_names(self.columns)

    @property
    def sources(self) -> NDArray[np.intp]:
        """For each of the first layer's inputs, the column that it comes from."""
        return np.array([feature.column for feature in self.features])

    def of_kind(self, kind: FeatureKind) -> NDArray[np.bool_]:
        """Say which of the first layer's inputs are of this kind."""
        return np.array([feature.kind == kind for feature in self.features], dtype=bool)

    @property
    def squashes(self) -> NDArray[np.bool_]:
        """Which of the first layer's inputs have their tails squashed."""
        return np.isfinite(self.low) | np.isfinite(self.high)

    @cached_property
    def is_columnwise(self) -> bool:
        """Whether the first layer has one input for each column, and all columns are numbers."""
        return len(self.features) == len(self.columns) and all(
            (feature.column, feature.kind, column.kind) == (index, "value", "number")
            for index, (feature, column) in enumerate(zip(self.features, self.columns, strict=True))
        )

    @cached_property
    def _takes_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @cached_property
    def is_plain(self) -> bool:
        """Whether ``(x - offset) * gain`` is all that happens to a row without gaps."""
        return self.is_columnwise and not self.squashes.any()

    @property
    def is_identity(self) -> bool:
        return self.is_plain and super().is_identity

    def numbers(
        self, x: Any, backend: Backend | None = None, name: str = "x", *, count_rows: bool = True
    ) -> Array:
        """Return `x` as one number for each cell, samples by columns, with NaN for a gap.

        An array of numbers stays where it is, which must suit any `backend` that is given.
        """
        # For one row, the checks of a table would be most of the time.
        if x.__class__ is np.ndarray and x.dtype.kind == "f" and self._takes_numbers:
            if x.shape[1:] == (len(self.columns),):
                return x
            if x.shape == (len(self.columns),):
                return x[None]
        elif (numbers := few_rows(x, self.columns, self.names)) is not None:
            return numbers
        samples = input_samples(x, self.columns, backend, name, count_rows=count_rows)
        return input_numbers(samples, self.columns, name)

    def apply(self, values: Any) -> NDArray[np.float64]:
        """Map host data, samples by the user's columns, to the first layer's inputs."""
        x = table_or_array(values, "x", None, is_row=len(self.columns) > 1)
        if isinstance(x, Table) or not self.is_columnwise:
            x = self.numbers(x)
        with HOST.running():
            return np.asarray(Encoder(self, HOST)(np.asarray(x), "float64"))

    def undo(self, values: Any) -> NDArray[np.float64]:
        """Map the first layer's inputs back to the user's units, if each is one column."""
        if not self.is_columnwise:
            raise ValueError("A coding of categories, dates or gaps cannot be undone.")
        inside = np.clip(values, self.low, self.high)
        beyond = values - inside
        stretched = np.copysign(self.softness * np.expm1(np.abs(beyond) / self.softness), beyond)
        return super().undo(inside + stretched)

    def rescaled(self, factors: Any) -> Coding:
        """Return the coding whose inputs are these times positive `factors`, one for each."""
        scaled = {
            name: getattr(self, name) * factors for name in ("gain", "low", "high", "softness")
        }
        return replace(self, **scaled)

    def narrowed(self, kept: NDArray[np.bool_]) -> Coding:
        """Return the coding of the same columns that gives only these of its inputs."""
        offset, gain, low, high, softness = (array[kept] for array in self.arrays)
        features = tuple(compress(self.features, kept))
        rest = self.columns, features, self.fills, self.gap_columns
        return Coding(offset, gain, low, high, softness, *rest)

    def with_gaps_in(self, columns: Iterable[int]) -> Coding:
        """Return the coding that knows of gaps in these columns too."""
        return replace(self, gap_columns=(*self.gap_columns, *map(int, columns)))

    def with_scaling(self, scaling: Scaling) -> Coding:
        """Return the coding of the same columns that scales them so, and squashes none."""
        return Coding(
            scaling.offset,
            scaling.gain,
            columns=self.columns,
            features=self.features,
            fills=self.fills,
            gap_columns=self.gap_columns,
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Coding):
            return self.is_plain and super().__eq__(other)
        mine, theirs = ((c.columns, c.features, c.fills, c.gap_columns) for c in (self, other))
        return mine == theirs and np.array_equal(self.arrays, other.arrays)

    @property
    def arrays(self) -> tuple[NDArray[np.float64], ...]:
        """The arrays that `condition` takes, in its order."""
        return self.offset, self.gain, self.low, self.high, self.softness

    def __repr__(self) -> str:
        if self.is_plain:
            return super().__repr__()
        kinds = [column.kind for column in self.columns]
        counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
        squashed = f", {self.squashes.sum()} of them squashed" * bool(self.squashes.any())
        return f"<coding of {len(kinds)} columns ({counts}) as {len(self.gain)} inputs{squashed}>"


class Encoder:
    """A coding's arrays on a backend's device. It takes what `Coding.numbers` gives."""

    def __init__(self, coding: Coding, backend: Backend) -> None:
        self._coding, self._backend = coding, backend
        self._arrays = [backend.asarray(np.ascontiguousarray(array)) for array in coding.arrays]
        runs = () if coding.is_columnwise else groupby(coding.features, lambda each: each.kind)
        self._groups = [FeatureGroup(list(run), backend) for _, run in runs]
        self._squashes = bool(coding.squashes.any())
        self._lookups = [feature for feature in coding.features if feature.kind == "lookup"]

    def __call__(self, x: Array, dtype: str) -> Array:
        """Return the first layer's inputs. The last axis of `x` is the user's columns."""
        return self.conditioned(self.features(x), dtype)

    def conditioned(self, features: Array, dtype: str) -> Array:
        """Return the first layer's inputs, given the `features`."""
        fuse, fills = self._backend.fuse, self._coding.fills
        if self._squashes:
            return fuse(condition)(features, *self._arrays, fills=fills, dtype=dtype)
        return fuse(scale_and_fill if fills else scale)(features, *self._arrays[:2], dtype=dtype)

    def features(self, x: Array) -> Array:
        """Return the first layer's inputs before they are scaled, with NaN for a gap.

        Rows may bring values of their own for the lookups, after the user's columns.
        """
        if not self._groups:
            return x
        xp = self._backend.xp
        x = xp.astype(x, self._arrays[0].dtype, copy=False)
        columns = len(self._coding.columns)
        brings_lookups, parts = x.shape[-1] > columns, []
        for group in self._groups:
            if brings_lookups and group.kind == "lookup":
                parts.append(x[..., columns : columns + group.count])
                columns += group.count
            else:
                parts.append(group.values(x))
        return xp.concat(parts, axis=-1)

    def with_lookups(self, row: NDArray[Any]) -> NDArray[Any]:
        """Return one row on the host, followed by its lookups, since a recording can make none."""
        if not self._lookups:
            return row
        cells = row.tolist()[0]
        pairs = ((feature.values, cells[feature.column]) for feature in self._lookups)
        return np.array([cells + [values[int(v)] if v == v else v for values, v in pairs]])

    def slopes(self, x: Array, features: Array) -> Array:
        """Return the derivative of each of the first layer's inputs by its own column.

        A gap that is filled has a derivative of 0.
        """
        xp = self._backend.xp
        x = xp.astype(x, self._arrays[0].dtype, copy=False)
        inner = [xp.concat([g.slopes(x) for g in self._groups], axis=-1)] if self._groups else []
        slope = self._backend.fuse(_condition_slope)
        return slope(features, *self._arrays, *inner, fills=self._coding.fills)


def squash(xp: Namespace, u: Array, low: Array, high: Array, softness: Array) -> Array:
    """Leave `u` as it is from `low` to `high`, and let it grow as a logarithm beyond them."""
    # Unlike maximum and minimum, these give automatic differentiation a slope of 1 at the limits.
    inside = xp.where(u < low, low, xp.where(u > high, high, u))
    beyond = u - inside
    return inside + xp.copysign(softness * xp.log1p(xp.abs(beyond) / softness), beyond)


def condition(
    xp: Namespace,
    features: Array,
    offset: Array,
    gain: Array,
    low: Array,
    high: Array,
    softness: Array,
    *,
    fills: bool,
    dtype: str,
) -> Array:
    """Scale features, squash their tails and fill their gaps; then round to `dtype`."""
    u = (xp.astype(features, offset.dtype) - offset) * gain
    if not fills:
        return xp.astype(squash(xp, u, low, high, softness), getattr(xp, dtype))
    is_gap = xp.isnan(u)  # A gap is set aside first, or its gradient would be NaN.
    a = squash(xp, xp.where(is_gap, 0.0, u), low, high, softness)
    return xp.astype(xp.where(is_gap, 0.0, a), getattr(xp, dtype))


def _condition_slope(xp: Namespace, features: Array, *arrays: Array, fills: bool) -> Array:
    """The derivative of `condition`. That of the features may follow its arrays."""
    offset, gain, low, high, softness, *inner = arrays
    u = (xp.astype(features, offset.dtype) - offset) * gain
    slope = gain / (1 + xp.abs(u - xp.minimum(xp.maximum(u, low), high)) / softness)
    slope = slope * inner[0] if inner else slope
    return xp.where(xp.isnan(u), 0.0, slope) if fills else slope


def scale_and_fill(
    xp: Namespace, features: Array, offset: Array, gain: Array, *, dtype: str
) -> Array:
    """`condition` for a coding that fills gaps and squashes nothing, which needs no logarithm."""
    a = scale(xp, features, offset, gain, dtype=dtype)
    return xp.where(xp.isnan(a), 0.0, a)
