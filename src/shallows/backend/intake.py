"""The first look at a user's data: whose array it is, and whether it holds real numbers."""

from __future__ import annotations

import numpy as np

from shallows.backend.contract import Array, Backend
from shallows.backend.registry import backend_of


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
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of one length. {error}") from error
    if array.dtype == object:  # Frames with mixed or nullable columns, and huge integers.
        for item in array.flat:
            if item is None or isinstance(item, str | bytes) or not hasattr(item, "__float__"):
                raise TypeError(f"{name} must hold real numbers, but it holds {item!r}.")
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
    return array, backend
