"""Checking a user's samples: their type, their shape and their columns."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from shallows.backend import Array, Backend
from shallows.backend.intake import real_array
from shallows.tables.columns import Column, Name
from shallows.tables.partitions import in_whole_rows, is_partitioned
from shallows.tables.table import ColumnStack, Table, as_frame_or_series, column_label


def usable_array(
    data: Any, name: str, backend: Backend | None, *, count_rows: bool = True
) -> Array:
    """Return `data` as an array of NumPy, Dask or `backend`, and refuse any other device's."""
    if is_partitioned(data):
        return in_whole_rows(data, name, count_rows=count_rows)
    array, owner = real_array(data, name)
    if not (owner and backend) or isinstance(array, (np.ndarray, backend.array_type)):
        return array
    if owner.is_on_host:
        return owner.to_numpy(array)
    raise TypeError(
        f"{name} is an array of the backend {owner.name!r}, but the network is on "
        f'{backend.name!r}. Move the network to it with net.to("{owner.name}").'
    )


def table_or_array(
    data: Any, name: str, backend: Backend | None, *, is_row: bool = False, count_rows: bool = True
) -> Table | Array:
    """Return `data` as a `Table` if it has names or cells that are not plain numbers.

    Otherwise it is an array, in the shape that it has. 1-D data is a column, unless it `is_row`.
    """
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return data
    if isinstance(data, Table | ColumnStack):
        return data
    if nw.dependencies.is_into_series(data := as_frame_or_series(data)) and is_row:
        if nw.dependencies.is_pandas_like_series(data):
            return Table.of(data.to_frame().T)  # A row of a frame: its index has the names.
        data = nw.from_native(data, series_only=True).to_list()
    if nw.dependencies.is_polars_lazyframe(data) or isinstance(data, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Pass {name}.collect().")
    if isinstance(data[0] if isinstance(data, list) and data else data, dict):
        raise TypeError(
            f"{name} is given as a dict. Make it a table, with pandas.DataFrame(columns) or "
            "pandas.DataFrame([row])."
        )
    if table := Table.of(data):
        return table
    if isinstance(data, list | tuple | str):
        with suppress(ValueError):  # Ragged rows, which `usable_array` explains.
            array = np.asarray(data)
            # Beside text, NumPy would turn numbers into text too.
            data = np.asarray(data, dtype=object) if array.dtype.kind in "US" else array
    is_mixed = isinstance(data, np.ndarray) and data.dtype.kind in "OUSTMm"
    if not (is_mixed or (isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "biuf")):
        return usable_array(data, name, backend, count_rows=count_rows)
    return Table(data if data.ndim > 1 else data.reshape((1, -1) if is_row else (-1, 1)))


def input_samples(
    x: Any,
    columns: Sequence[Column],
    backend: Backend | None,
    name: str,
    *,
    count_rows: bool = True,
) -> Table | Array:
    """Return `x` as samples by these columns, in their order, without copying or moving it.

    Without `count_rows`, a Dask array's number of rows may stay unknown, so that it stays lazy.
    """
    inputs, x = len(columns), as_frame_or_series(x)
    is_column = inputs == 1 and not isinstance(x, np.ndarray) and nw.dependencies.is_into_series(x)
    x = table_or_array(x, name, backend, is_row=inputs > 1, count_rows=count_rows)
    shape = tuple(x.shape)
    if isinstance(x, Table):
        x = Table(x.frame) if is_column else x.matched(column_names(columns), name)
    elif x.ndim < 2:
        x = x[None] if x.ndim == 0 else x
        x = x[:, None] if inputs == 1 else usable_array(x[None, :], name, backend)
    if len(x.shape) != 2 or x.shape[1] != inputs:
        transposed = len(shape) == 2 and shape[0] == inputs
        raise ValueError(
            f"{name} has shape {shape}, but the network takes {inputs} inputs. Samples are rows "
            + (f"here: pass {name}.T." if transposed else f"of {inputs} columns.")
        )
    return x


def input_numbers(samples: Table | Array, columns: Sequence[Column], name: str) -> Array:
    """Return what `input_samples` gave as one number for each cell, with NaN for a gap."""
    if isinstance(samples, ColumnStack):
        return samples
    if not isinstance(samples, Table):
        if all(column.kind == "number" for column in columns):
            return samples
        if not isinstance(samples, np.ndarray):
            raise TypeError(
                f"{name} is an array of numbers, but the network takes text or dates. Pass a table."
            )
        samples = Table(samples)
    return Table(samples.frame, samples.names or column_names(columns)).numbers(columns, name)


def column_names(columns: Sequence[Column]) -> tuple[Name, ...] | None:
    """Return the columns' names, if they have any."""
    return tuple(column.name for column in columns if column.name is not None) or None


def refuse_infinity(x: Array, columns: Sequence[Column], backend: Backend, name: str = "x") -> None:
    """Raise a `ValueError` that names the first infinite cell of `x`, if there is one."""
    on_host = isinstance(x, np.ndarray | ColumnStack)
    xp, size = np if on_host else backend.xp, backend.block_rows(len(columns))
    if not xp.isdtype(x.dtype, "real floating"):
        return
    for start in range(0, x.shape[0], size):
        is_infinite = xp.isinf(x[start : min(start + size, x.shape[0]), :])
        if xp.any(is_infinite):
            row, column = np.argwhere(is_infinite if on_host else backend.to_numpy(is_infinite))[0]
            raise ValueError(
                f"{name} has an infinity at row {start + row}, "
                f"{column_label(column_names(columns), column)}. Correct it, or make it a gap: NaN."
            )
