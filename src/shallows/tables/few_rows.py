"""Reading a few rows cell by cell, which is many times quicker than column by column."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from shallows.backend import Numbers
from shallows.tables.columns import Column, Name
from shallows.tables.table import Table

_MOST_ROWS = 16
"""So many cells of text take less time to read than one column of a frame takes to find."""
_FLOAT32 = "float32", "float[pyarrow]"
_NUMBERS = {float, int, np.float64}
_PLAIN = {*_NUMBERS, str, type(None)}


def few_rows(x: Any, columns: Sequence[Column], names: tuple[Name, ...] | None) -> Numbers | None:
    """Return what `input_numbers` would, for a few rows of ordinary cells that suit the columns.

    For anything else the result is None, which leaves it to be read, or refused, in the usual way.
    """
    given, rows = _cells(x, columns)
    if rows and given is not None and names is not None and given != [*names]:
        places = {name: place for place, name in enumerate(given) if type(name) is str}
        if len(places) < len(given) or len(places.keys() & names) < len(names):
            return None
        rows = [[row[places[name]] for name in names] for row in rows]  # type: ignore[index]
    numbers = []
    for row in rows:
        if type(row) not in (list, tuple) or len(row) != len(columns):
            return None
        numbers.append([*map(_number, columns, row)])
        if None in numbers[-1]:
            return None
    if len(numbers) > 1 and any(
        column.categories and all(row[index] != row[index] for row in numbers)
        for index, column in enumerate(columns)
    ):
        return None  # It may deserve a warning.
    return np.array(numbers, np.float64) if numbers else None


def _cells(x: Any, columns: Sequence[Column]) -> tuple[list[Any] | None, Sequence[Any]]:
    """Return the names of the columns of `x`, if any, and its rows, or none if they are many."""
    if type(x) is Table and isinstance(x.frame, nw.DataFrame) and x.names == (*x.frame.columns,):
        x = x.frame.to_native()
    if type(x) is np.ndarray and x.dtype.kind in "iuO" and 0 < x.size <= _MOST_ROWS * len(columns):
        x = x.tolist()
    if type(x) in (list, tuple):
        is_one_row = len(x) == len(columns) > 1 and type(x[0]) not in (list, tuple)
        return None, [x] if is_one_row else x if len(x) <= _MOST_ROWS else ()
    if nw.dependencies.is_pandas_series(x) and len(columns) > 1:
        if x.dtype in (object, np.float64):
            return x.index.tolist(), [x.tolist()]
    elif nw.dependencies.is_pandas_dataframe(x) and _is_short(x, columns):
        return x.columns.tolist(), x.to_numpy(object).tolist()
    elif nw.dependencies.is_polars_dataframe(x) and _is_short(x, columns):
        return x.columns, x.rows()
    return None, ()


def _is_short(frame: Any, columns: Sequence[Column]) -> bool:
    """Say whether a frame has few rows, and is not all float32, which predictions keep."""
    if len(frame) > _MOST_ROWS:
        return False
    if any(column.kind != "number" for column in columns):
        return True
    return not any(str(each).lower().startswith(_FLOAT32) for each in [*frame.dtypes][:1])


def _number(column: Column, cell: Any) -> float | None:
    if column.kind == "number" and (type(cell) in _NUMBERS or type(cell) is bool):
        return cell  # type: ignore[no-any-return]
    if type(cell) in _PLAIN or (column.kind == "date" and isinstance(cell, datetime.date)):
        return np.nan if column.kind == "unused" else column.number(cell)
    return None
