"""Cholesky factors and triangular solves, for stacks of matrices, with no wait for the device.

The libraries read a matrix in C order as its transpose. So their lower factor L lies in our upper
triangle, and their columns of right-hand sides are our rows.
"""

from __future__ import annotations

import ctypes
from functools import partial
from importlib.resources import files

import cupy
import numpy as np

from shallows.backend import Array
from shallows_cupy import capture, copying, kernels
from shallows_cupy.libraries import LEFT, LOWER, NON_UNIT, blas, number, solver

_MOST_UNKNOWNS, _MOST_SIDES = 256, 1024
"""The limits of our own kernel, within which a large card works on all right-hand sides at once."""
NAME = "substitute"
SOURCE = f"constexpr int MOST_UNKNOWNS = {_MOST_UNKNOWNS};\n"
SOURCE += files(__package__).joinpath("cholesky.cuh").read_text()
_TABLE = np.dtype([("systems", np.int64, 10)])

_ORDERS_A_MEMBER = 64
"""A stack goes to the batched routines if it has a matrix for every so many unknowns."""
_FEW_MEMBERS, _LARGE_ORDER = 8, 64
"""For so few matrices of this order or more, PyTorch too loops over the triangular solves."""


def factorise(a: Array) -> tuple[Array, Array]:
    """Return the factors of a stack, and cuSOLVER's status for each."""
    count, order, _ = a.shape
    (factors,), status = copying.copies(a), cupy.ndarray((count,), np.int32)
    handle = solver()
    if _is_batched(factors):
        addresses = _addresses(factors)
        arguments = LOWER, order, addresses.data.ptr, order, status.data.ptr, count
        handle.call("cusolverDn?potrfBatched", *arguments, dtype=a.dtype)
    else:
        size = ctypes.c_int()
        question = LOWER, order, factors.data.ptr, order, ctypes.byref(size)
        handle.call("cusolverDn?potrf_bufferSize", *question, dtype=a.dtype)
        scratch = cupy.ndarray((size.value,), a.dtype)
        for member in range(count):
            handle.call(
                "cusolverDn?potrf",
                *(LOWER, order, factors[member].data.ptr, order),
                *(scratch.data.ptr, size.value, status[member:].data.ptr),
                dtype=a.dtype,
            )
    return factors, status


def is_small(factors: Array, height: int) -> bool:
    """Whether `solve_small` takes these factors, with so many right-hand sides for each."""
    count, order, _ = factors.shape
    return bool(0 < order <= _MOST_UNKNOWNS and 0 < count * height <= _MOST_SIDES)


def solve_small(factors: Array, solved: Array, b: Array | None) -> Array:
    """Return ``(L Lᵀ)⁻¹ b``, or with no `b` the inverse of L; and zero where not `solved`.

    It takes one launch, where cuBLAS may take two for each member.
    """
    count, order, _ = factors.shape
    height, source = (order, [0] * 4) if b is None else (b.shape[2], [b.data.ptr, *b.strides])
    rows, table = cupy.ndarray((count, height, order), factors.dtype), np.zeros(1, _TABLE)
    head = order, height, factors.itemsize, factors.data.ptr, solved.data.ptr
    table["systems"] = *head, *source, rows.data.ptr
    kernels.kernel(SOURCE, NAME)((count * height,), (order + -order % 32, 1), (table,))
    return rows.mT


def substitute(factors: Array, rows: Array, operation: int) -> None:
    """Multiply each of `rows`, a stack in C order, by the inverse of L or of its transpose."""
    count, height, order = rows.shape
    handle = blas()
    system = LEFT, LOWER, operation, NON_UNIT, order, height, number(1, rows.dtype)
    if _is_batched(factors) and (count > _FEW_MEMBERS or order < _LARGE_ORDER):
        left, right = _addresses(factors), _addresses(rows)
        arguments = left.data.ptr, order, right.data.ptr, order
        handle.call("cublas?trsmBatched_64", *system, *arguments, count, dtype=rows.dtype)
        return
    for left, right in zip(factors, rows, strict=True):
        arguments = left.data.ptr, order, right.data.ptr, order
        handle.call("cublas?trsm_v2_64", *system, *arguments, dtype=rows.dtype)


def _is_batched(factors: Array) -> bool:
    count, order, _ = factors.shape
    return bool(count > 1 and count * _ORDERS_A_MEMBER >= order)


def _addresses(stack: Array) -> Array:
    start = stack.data.ptr
    span = start, start + stack.nbytes, stack.strides[0]
    return capture.constant(partial(cupy.arange, *span, dtype=np.int64))
