"""Matrix products by cuBLAS, which reads a matrix in C order as its transpose."""

from __future__ import annotations

import math
from typing import NamedTuple

import cupy

from shallows.backend import Array
from shallows_cupy import copying
from shallows_cupy.libraries import PLAIN, TRANSPOSED, UPPER, blas, number

_TILE, _TILES_A_CARD = 64, 256
"""About the side of the square that one block of threads makes, and how many fill a large card."""
_LEAST_CHUNK = 4096


class _Operand(NamedTuple):
    """How cuBLAS finds the transposes of a stack of matrices. Steps are in elements."""

    operation: int
    leading: int
    step: int


def operand(array: Array) -> _Operand | None:
    """Describe a matrix or a stack to cuBLAS; return None if it has to be copied first."""
    *stack, rows, columns = array.shape
    *between, down, along = (stride // array.itemsize for stride in array.strides)
    step = between[0] if stack and stack[0] > 1 else 0
    for operation, lines, length, leading, within in (
        (PLAIN, rows, columns, down, along),
        (TRANSPOSED, columns, rows, along, down),
    ):
        if step >= 0 and (within == 1 or length == 1) and (leading >= length or lines == 1):
            return _Operand(operation, leading if lines > 1 else length, step)
    return None


def serves(a: Array, b: Array) -> bool:
    """Whether both are matrices or stacks of floats, which fit together."""
    if not (2 <= a.ndim <= 3 and 2 <= b.ndim <= 3 and a.size and b.size):
        return False
    fit = a.shape[-1] == b.shape[-2] and len({*a.shape[:-2], *b.shape[:-2]} - {1}) < 2
    return bool(fit and a.dtype == b.dtype and a.dtype.char in "fd")


def partial_products(a: Array, b: Array) -> Array:
    """Return terms that add up to ``a @ b``, along the third axis from the end.

    Mostly there is one. But a small product over very many rows, such as a narrow network's
    ``J Jᵀ``, has too few tiles to fill a card, so chunks of its rows are multiplied as a batch.
    """
    a, b = (each if operand(each) else copying.copies(each)[0] for each in (a, b))
    stack, (rows, inner), columns = max(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    tiles = math.prod(stack) * math.ceil(rows / _TILE) * math.ceil(columns / _TILE)
    chunks = min(_TILES_A_CARD // tiles, inner // _LEAST_CHUNK)
    if chunks < 4:
        terms = cupy.ndarray((*stack, 1, rows, columns), a.dtype)
        _gemm(a, b, terms[..., 0, :, :])
        return terms
    length = (inner - 1) // chunks
    whole, terms = chunks * length, cupy.ndarray((*stack, chunks + 1, rows, columns), a.dtype)
    _gemm(a[..., whole:], b[..., whole:, :], terms[..., chunks, :, :])
    a, b = (cupy.broadcast_to(each, (*stack, *each.shape[-2:])) for each in (a, b))
    for matrix in [(index,) for index in range(*stack)] if stack else [()]:
        left = a[matrix][:, :whole].reshape(rows, chunks, length).swapaxes(0, 1)
        _gemm(left, b[matrix][:whole].reshape(chunks, length, columns), terms[matrix][:chunks])
    return terms


def _gemm(a: Array, b: Array, out: Array) -> None:
    left, right, (*stack, rows, columns) = operand(a), operand(b), out.shape
    assert left
    assert right
    blas().call(
        "cublas?gemmStridedBatched_64",
        *(right.operation, left.operation, columns, rows, a.shape[-1], number(1, out.dtype)),
        *(b.data.ptr, right.leading, right.step),
        *(a.data.ptr, left.leading, left.step),
        *(number(0, out.dtype), out.data.ptr, columns, out.strides[0] // out.itemsize),
        math.prod(stack),
        dtype=out.dtype,
    )


def lower_gram(a: Array, form: _Operand) -> Array:
    """Return ``a @ a.mT`` for a stack, with only the lower triangles filled in."""
    count, rows, inner = a.shape
    out, handle = cupy.ndarray((count, rows, rows), a.dtype), blas()
    for matrix, gram in zip(a, out, strict=True):
        handle.call(
            "cublas?syrk_v2_64",
            *(UPPER, TRANSPOSED if form.operation == PLAIN else PLAIN, rows, inner),
            *(number(1, a.dtype), matrix.data.ptr, form.leading),
            *(number(0, a.dtype), gram.data.ptr, rows),
            dtype=a.dtype,
        )
    return out
