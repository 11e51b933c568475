"""Checking one time step's inputs or outputs, for one schedule or for several."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from shallows.backend import Array, Backend, backend_of
from shallows.backend.intake import moved, real_array
from shallows.tables.table import unmatched


def row_of(data: Any, name: str, width: int, columns: tuple[str, ...] | None) -> Array:
    """Return `width` numbers, or schedules by so many, in the library that they came in."""
    if data.__class__ is float or data.__class__ is np.float64:
        array = np.array([data])
    elif data.__class__ is np.ndarray and data.dtype.kind == "f":
        array = data
    elif data is None:
        raise ValueError(f"{name} is None, but the model needs {width} number{'s' * (width > 1)}.")
    else:
        array, _ = real_array(_in_order(data, name, columns), name)
    shape = array.shape
    if width == 1 and len(shape) < 2 and shape != (1,):
        array = array[..., None]
    if array.ndim not in (1, 2) or array.shape[-1] != width or not array.shape[0]:
        cure = f"Give shape ({width},), or (schedules, {width}) for several at once."
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but a row of the model has {width} "
            f"number{'s' * (width != 1)}. {cure if width else f'Pass {name}=None.'}"
        )
    return array


def owner_of(*arrays: Array) -> Backend | None:
    """Return the backend of the first array that is not host data."""
    for array in arrays:
        if array is not None and not isinstance(array, np.ndarray) and (found := backend_of(array)):
            return found
    return None


def widened(array: Array, backend: Backend) -> Array:
    """Return an array on a backend, in its most precise dtype and with its gradients."""
    if not isinstance(array, backend.array_type):
        array = moved(array.astype(np.float64) if isinstance(array, np.ndarray) else array, backend)
    return backend.xp.astype(array, getattr(backend.xp, backend.widest), copy=False)


def _in_order(data: Any, name: str, columns: tuple[str, ...] | None) -> Any:
    """Return a dictionary, a named row or a table as an array, in the model's order of columns."""
    if hasattr(data, "_asdict"):
        data = data._asdict() if columns else tuple(data)
    if nw.dependencies.is_pandas_like_series(data):
        is_named = columns and any(isinstance(each, str) for each in data.index)
        data = data.to_dict() if is_named else data
    elif columns and nw.dependencies.is_into_dataframe(data):
        table = nw.from_native(data, eager_only=True)
        if any(isinstance(each, str) for each in table.columns):
            data = {key: each.to_numpy() for key, each in table.to_dict().items()}
    if not isinstance(data, Mapping):
        return data
    if not columns:
        raise TypeError(
            f"{name} has names, but the model was trained without any. Give its numbers in order."
        )
    if not all(each in data for each in columns):
        raise unmatched([*data], columns, name)
    parts = [real_array(data[each], f"{name}[{each!r}]")[0] for each in columns]
    if len({tuple(each.shape) for each in parts} - {()}) > 1:
        raise ValueError(f"{name} must have one number for each name, or as many as schedules.")
    owner = owner_of(*parts)
    xp, parts = (owner.xp, [widened(each, owner) for each in parts]) if owner else (np, parts)
    return xp.stack(xp.broadcast_arrays(*parts), axis=-1)
