"""Checking a user's samples: their type, their shape and their column names."""

from __future__ import annotations

from typing import Any

import numpy as np

from shallows.backend import Array, Backend
from shallows.backend.intake import real_array
from shallows.network.model import Model
from shallows.network.partitions import in_whole_rows, is_partitioned


def column_names(x: Any) -> tuple[str, ...] | None:
    """Return a data frame's column names, if they are all text."""
    columns = tuple(getattr(x, "columns", ()))
    return columns if columns and all(isinstance(name, str) for name in columns) else None


def usable_array(data: Any, name: str, backend: Backend, *, count_rows: bool = True) -> Array:
    """Return `data` as an array of NumPy, Dask or `backend`, and refuse any other backend's."""
    if is_partitioned(data):
        return in_whole_rows(data, name, count_rows=count_rows)
    array, owner = real_array(data, name)
    if owner is None or isinstance(array, (np.ndarray, backend.array_type)):
        return array
    raise TypeError(
        f"{name} is an array of the backend {owner.name!r}, but the network is on "
        f'{backend.name!r}. Move the network to it with net.to("{owner.name}").'
    )


def input_rows(
    x: Any, model: Model, backend: Backend, name: str = "x", *, count_rows: bool = True
) -> Array:
    """Return `x` as samples by inputs, without copying or moving it.

    Without `count_rows`, a Dask array's number of rows may stay unknown, so that it stays lazy.
    """
    if model.columns:
        _require_columns(x, model.columns, name)
    x = usable_array(x, name, backend, count_rows=count_rows)
    inputs, shape = model.architecture.sizes[0], tuple(x.shape)
    if x.ndim == 0:
        x = x[None]
    if x.ndim == 1:
        x = x[:, None] if inputs == 1 else usable_array(x[None, :], name, backend)
    if x.ndim != 2 or x.shape[1] != inputs:
        transposed = len(shape) == 2 and shape[0] == inputs
        raise ValueError(
            f"{name} has shape {shape}, but the network takes {inputs} inputs. Samples are rows "
            + (f"here: pass {name}.T." if transposed else f"of {inputs} columns.")
        )
    return x


def _require_columns(x: Any, columns: tuple[str, ...], name: str) -> None:
    is_one_row = len(columns) > 1 and getattr(x, "ndim", 0) == 1
    names = tuple(getattr(x, "index" if is_one_row else "columns", ()))
    if names != columns and any(isinstance(each, str) for each in names):
        raise ValueError(
            f"{name} has the columns {list(names)}, but the network was trained on "
            f"{list(columns)}. Select those, in that order."
        )
