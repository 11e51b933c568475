"""Tables of pandas, polars and pyarrow, and arrays of mixed cells, as columns and as numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from shallows.tables.cells import Series
from shallows.tables.columns import Column, Name

_LARGEST_COPY = 1 << 18
"""A table of up to so many cells (2 MB) is copied into one array, which is quicker to read."""


@dataclass(frozen=True, eq=False)
class Table:
    """A user's columns, uncopied.

    Attributes
    ----------
    frame : narwhals.DataFrame or ndarray
    names : tuple, optional
    """

    frame: Any
    names: tuple[Name, ...] | None = None

    @classmethod
    def of(cls, data: Any) -> Table | None:
        """Return a data frame as a `Table`, and a series as one of one column; else None."""
        if isinstance(data, np.ndarray | list):
            return None
        if not nw.dependencies.is_into_dataframe(data := as_frame_or_series(data)):
            if not nw.dependencies.is_into_series(data):
                return None
            series = nw.from_native(data, series_only=True)
            name, frame = series.name, series.alias("values").to_frame()
            return cls(frame, None if name is None or name == "" else (_plain(name),))
        is_arrow = nw.dependencies.is_pyarrow_table(data)
        names = tuple(map(_plain, data.column_names if is_arrow else data.columns))
        if len(set(names)) < len(names):  # Narwhals refuses that, though these two allow it.
            others = [*map(str, range(len(names)))]
            data = data.rename_columns(others) if is_arrow else data.set_axis(others, axis=1)
        return cls(nw.from_native(data, eager_only=True), names)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.frame.shape)

    def series(self) -> list[Series]:
        """Return each column."""
        return list(
            self.frame.T if isinstance(self.frame, np.ndarray) else self.frame.iter_columns()
        )

    def take(self, rows: NDArray[np.intp]) -> Table:
        """Return the rows with these numbers."""
        return Table(self.frame[rows, :], self.names)

    def matched(self, names: tuple[Name, ...] | None, role: str) -> Table:
        """Return the columns with these `names`, in their order. Without names, all are kept."""
        if names is None or self.names is None or self.names == names:
            return self
        given, wanted = [*map(str, self.names)], [*map(str, names)]
        counts, places = Counter(given), {name: place for place, name in enumerate(given)}
        if len(set(wanted)) == len(wanted) and all(counts[name] == 1 for name in wanted):
            return Table(self.frame[:, [places[name] for name in wanted]], names)
        if is_numbering(self.names) or is_numbering(names):
            return self
        raise unmatched(self.names, names, role)

    def numbers(self, columns: Sequence[Column], role: str) -> NDArray[Any] | ColumnStack:
        """Return one number for each cell, samples by columns, with NaN for a gap."""
        if all(column.kind == "number" for column in columns) and self._is_one_array():
            return np.asarray(self.frame.to_numpy())
        stack = ColumnStack(
            tuple(
                column.read(series, f"{role}'s {column_label(self.names, index)}")
                for index, (column, series) in enumerate(zip(columns, self.series(), strict=True))
            )
        )
        return stack if stack.is_long else np.asarray(stack)

    def _is_one_array(self) -> bool:
        """Say whether all columns are floats of one dtype, as pandas keeps in a single array."""
        dtypes = None if isinstance(self.frame, np.ndarray) else set(self.frame.schema.values())
        is_alike = dtypes in ({nw.Float32()}, {nw.Float64()})
        return is_alike and self.frame.head(0).to_numpy().dtype.kind == "f"  # Unless in Arrow's.


@dataclass(frozen=True, eq=False)
class ColumnStack:
    """Stands in for a float64 array of samples by columns, and builds only the rows asked for."""

    columns: tuple[NDArray[Any], ...]
    ndim = 2
    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)

    @property
    def is_long(self) -> bool:
        """Whether it is too large to be worth copying into one array."""
        return len(self) * len(self.columns) > _LARGEST_COPY

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: Any) -> NDArray[np.float64]:
        """Return ``self[rows]`` or ``self[rows, columns]``, for a slice or an array of rows."""
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        return np.stack([each[rows] for each in self.columns], axis=1, dtype=np.float64)[:, columns]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self[:].astype(dtype, copy=False)


def as_frame_or_series(data: Any) -> Any:
    """Return a batch, an index or an array of pandas or pyarrow in a form that narwhals knows."""
    pd, pa = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pd and isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(data)
    if pa and isinstance(data, pa.RecordBatch):
        return pa.Table.from_batches([data])
    return pa.chunked_array([data]) if pa and isinstance(data, pa.Array) else data


def unmatched(given: Sequence[Name], wanted: Sequence[Name], role: str) -> ValueError:
    """Return the error for columns that cannot be matched by name."""
    present = {*map(str, given)}
    problem = "has some of them twice."
    if missing := [name for name in wanted if str(name) not in present]:
        problem = f"lacks {_listed(missing)}. Add {_listed(missing, 3)}, or correct the names."
    return ValueError(
        f"{role} has the columns {_listed(given)}, but the network was trained on "
        f"{_listed(wanted)}. Columns are matched by name, and {role} {problem}"
    )


def column_label(names: Sequence[Name] | None, index: int) -> str:
    """Return what an error calls a column: its name if it has one, or else its number."""
    return f"column {names[index]!r}" if names else f"column {index}"


def _listed(names: Sequence[Name], most: int = 20) -> str:
    return f"{list(names[:most])}" + f" and {len(names) - most:,} more" * (len(names) > most)


def _plain(name: Any) -> Name:
    name = name.item() if isinstance(name, np.number | np.str_) else name
    return name if isinstance(name, Name) and name == name else str(name)


def is_numbering(names: tuple[Name, ...] | None) -> bool:
    """Say whether these are the numbers that pandas gives to columns without names."""
    return names == tuple(range(len(names or ())))
