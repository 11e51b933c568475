"""The standard's ``any`` and ``all``, as formulas.

CuPy's own compile a kernel from CUB for each size of array, in 3 s, and a fit needs several.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import array_api_compat.cupy
import cupy

from shallows.backend import Array, Namespace
from shallows_cupy import kernels


def _extreme(xp: Namespace, x: Array, *, of: str, axis: int) -> Array:
    return getattr(xp, of)(xp.astype(x, xp.float32), axis=axis, keepdims=True) > 0


def _reduced(
    own: Callable[..., Array], of: str, x: Array, /, *, axis: Any = None, keepdims: bool = False
) -> Array:
    if x.dtype != bool or not x.size or isinstance(axis, tuple):
        return own(x, axis=axis, keepdims=keepdims)
    if axis is None:
        return _kernel(x.reshape(-1), of=of, axis=0).reshape((1,) * x.ndim if keepdims else ())
    found = _kernel(x, of=of, axis=axis)
    return found if keepdims else cupy.squeeze(found, axis)


_kernel = kernels.fuse(_extreme, partial(_extreme, array_api_compat.cupy))
any_of, all_of = partial(_reduced, cupy.any, "max"), partial(_reduced, cupy.all, "min")
