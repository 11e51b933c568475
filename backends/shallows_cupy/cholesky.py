"""Cholesky factors and triangular solves, for stacks of matrices, with no wait for the device.

The libraries read a matrix in C order as its transpose. So their lower factor L lies in our upper
triangle, and their columns of right-hand sides are our rows.
"""

from __future__ import annotations

import ctypes
from functools import partial
from typing import Any

import cupy
import numpy as np

from shallows.backend import Array
from shallows_cupy import capture, copying, tables
from shallows_cupy.libraries import LEFT, LOWER, NON_UNIT, blas, number, solver

_MOST_FACTORISED, _MOST_UNKNOWNS, _MOST_WORK = 256, 512, 6e8
"""About where the libraries overtake our own kernels on an H100: the order of a matrix to
factorise, that of a factor to solve with, and its square times all the right-hand sides."""

_ORDERS_A_MEMBER = 160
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


def is_small(a: Array) -> bool:
    """Whether `factorise_small` is the quicker for this stack."""
    return bool(a.size and a.shape[1] <= _MOST_FACTORISED)


def factorise_small(a: Array) -> tuple[Array, Array]:
    """Return the factors of a stack, and whether each exists, members by 1 by 1.

    It takes one launch, where cuSOLVER takes one for each member or for every few unknowns.
    """
    factors, solved = cupy.ndarray(a.shape, a.dtype), cupy.ndarray((len(a), 1, 1), bool)
    _launch("factorise", len(a), factors, solved, *tables.located(a))
    return factors, solved


def has_few_sides(factors: Array, height: int) -> bool:
    """Whether `solve_small` is the quicker for these factors, with so many sides each."""
    count, order, _ = factors.shape
    return bool(order <= _MOST_UNKNOWNS and 0 < count * height * order**2 <= _MOST_WORK)


def solve_small(factors: Array, solved: Array, b: Array | None) -> Array:
    """Return ``(L Lᵀ)⁻¹ b``, or with no `b` the inverse of L; and zero where not `solved`.

    It takes one launch, where cuBLAS may take two for each member.
    """
    count, order, _ = factors.shape
    height, sides = (order, [0] * 4) if b is None else (b.shape[2], tables.located(b))
    rows = cupy.ndarray((count, height, order), factors.dtype)
    _launch("substitute", count * height, factors, solved, *sides, height, rows.data.ptr)
    return rows.mT


def source(dtype: np.dtype[Any]) -> str:
    """Return the source of our own kernels."""
    limits = {"MOST_FACTORISED": _MOST_FACTORISED, "MOST_UNKNOWNS": _MOST_UNKNOWNS}
    return tables.source("cholesky.cuh", dtype, **limits)


def _launch(name: str, blocks: int, factors: Array, solved: Array, *rest: int) -> None:
    order = factors.shape[1]
    table = order, factors.data.ptr, solved.data.ptr, *rest
    tables.launch(source(factors.dtype), name, blocks, order + -order % 32, *table)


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
