"""Calling SciPy's BLAS and LAPACK directly.

NumPy brings a second BLAS, and going back and forth between the two is slow. SciPy's Python
wrappers copy views and hold the interpreter lock, so this uses the addresses that it gives Cython.
Every argument of a Fortran routine is an address.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from shallows.backend import Array
from shallows_numpy.runtime import threads

PREFIXES = {np.dtype(np.float32): "s", np.dtype(np.float64): "d"}
_LARGEST = 2**31 - 1


@cache
def _capsules() -> dict[str, object]:
    from scipy.linalg import cython_blas, cython_lapack

    threads.blas_libraries.cache_clear()  # There may be one more now.
    return {**cython_blas.__pyx_capi__, **cython_lapack.__pyx_capi__}


@cache
def address(name: str, dtype: np.dtype[Any]) -> int:
    """Return the address of a routine such as ``"gemm"``, for this dtype."""
    capsule = _capsules()[PREFIXES[dtype] + name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature))


@cache
def function(address: int, arguments: int) -> Callable[..., None]:
    """Return the routine at an address, as a function that releases the interpreter lock."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


@cache
def routine(name: str, dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return a routine as a function of arrays, numbers and letters."""
    start = address(name, dtype)
    real = ctypes.c_float if dtype == np.float32 else ctypes.c_double
    converters: dict[type, Callable[[Any], Any]] = {
        str: str.encode,
        int: lru_cache(lambda number: ctypes.byref(ctypes.c_int(number))),
        float: lambda number: ctypes.byref(real(number)),
        np.ndarray: attrgetter("ctypes.data"),
    }
    return lambda *given: function(start, len(given))(*[converters[type(x)](x) for x in given])


def serves(*arrays: Array) -> bool:
    """Whether BLAS can work on stacks of matrices with these sizes and dtypes."""
    return all(
        a.dtype == arrays[0].dtype
        and a.dtype in PREFIXES
        and a.ndim >= 2
        and a.size > 0
        and max(a.shape) <= _LARGEST
        for a in arrays
    )


def storage(a: Array) -> tuple[str, int] | None:
    """Say how Fortran, which reads by columns, finds the transposes of a stack of matrices.

    Returns whether they are there as it reads ("N") or must be transposed ("T"), and the leading
    dimension; or None if it cannot read them where they lie.
    """
    if not a.flags.aligned:
        return None
    shape, steps = a.shape[-2:], [step // a.itemsize for step in a.strides[-2:]]
    for letter, outer, inner in (("N", 0, 1), ("T", 1, 0)):
        leading = steps[outer] if shape[outer] > 1 else shape[inner]
        if (shape[inner] == 1 or steps[inner] == 1) and shape[inner] <= leading <= _LARGEST:
            return letter, leading
    return None


def work(multiplications: float, dtype: np.dtype[Any]) -> float:
    """Estimate the nanoseconds that BLAS needs."""
    return multiplications * dtype.itemsize / 256
