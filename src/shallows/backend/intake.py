"""The first look at a user's data: whose array it is, and whether it holds real numbers."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from shallows.backend.contract import Array, Backend, Namespace
from shallows.backend.registry import _loaded, backend_of

SPLIT_COMPLEX = "Give the real and the imaginary parts a column each."
loaded_numpy = partial(_loaded.get, "numpy")
"""Give the backend of NumPy's arrays, or None before its first use, with no Python in between."""


def real_array(data: object, name: str) -> tuple[Array, Backend | None]:
    """Return `data` as an array of real numbers, in its own dtype, and the backend that it is on.

    Lists, numbers and data frames become NumPy arrays, and are on no backend. `name` is what the
    errors call the data.
    """
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return data, backend_of(data)
    backend = backend_of(data)
    if backend is not None and not isinstance(data, np.ndarray | np.generic):
        dtype = data.dtype  # type: ignore[attr-defined]
        if not backend.xp.isdtype(dtype, ("bool", "integral", "real floating")):
            raise TypeError(f"{name} must hold real numbers, but its dtype is {dtype}.")
        return data, backend

    if isinstance(data, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array. Fill or drop its masked values first.")
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is sparse, but must be dense: pass {name}.toarray().")
    if hasattr(type(data), "__dask_graph__"):
        raise TypeError(f"{name} is backed by Dask. Use {name}.map_blocks, or {name}.compute().")
    try:
        array = np.asarray(_without_objects(data))
    except ValueError as error:
        raise ValueError(f"{name} must have rows of one length. {error}") from error
    if array.dtype == object:
        for place, item in enumerate(array.flat):
            if item is None or isinstance(item, str | bytes) or not hasattr(item, "__float__"):
                at = [int(index) for index in np.unravel_index(place, array.shape)]
                raise TypeError(
                    f"{name} must hold real numbers, but has {item!r} at {at}. A missing number "
                    "is written as NaN."
                )
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        cure = f" {SPLIT_COMPLEX}" * (array.dtype.kind == "c")
        raise TypeError(f"{name} must hold real numbers, but its dtype is {array.dtype}.{cure}")
    return array, backend


def moved(array: Array, backend: Backend) -> Array:
    """Return any backend's array on `backend`, by way of the host if it is another library's."""
    owner = None if isinstance(array, np.ndarray | backend.array_type) else backend_of(array)
    return backend.asarray(owner.to_numpy(array) if owner else array)


@cache
def float_name(xp: Namespace, dtype: Any) -> str | None:
    """Return the name that `xp` has for a floating dtype, and None for any other."""
    if not xp.isdtype(dtype, "real floating"):
        return None
    return "bfloat16" if "bfloat16" in str(dtype) else f"float{xp.finfo(dtype).bits}"


def _without_objects(data: Any) -> Any:
    """Unbox a pandas frame that mixes numbers with booleans or missing values."""
    if nw.dependencies.is_pandas_like_dataframe(data):
        boxes = data.iloc[:0].to_numpy().dtype == object
        if boxes and all(dtype.kind in "biuf" for dtype in data.dtypes):
            return data.to_numpy(np.float64, na_value=np.nan)
    return data
