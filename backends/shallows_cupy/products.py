"""Matrix products by cuBLAS, which reads a matrix in C order as its transpose."""

from __future__ import annotations

from typing import Any, NamedTuple

import cupy

from shallows.backend import Array
from shallows_cupy.launch import Launch
from shallows_cupy.libraries import PLAIN, TRANSPOSED, UPPER, blas, number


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


def prepare(a: Array, b: Array) -> Launch | None:
    """Allocate for ``a @ b``; return None unless both are matrices or stacks that fit together."""
    if not (2 <= a.ndim <= 3 and 2 <= b.ndim <= 3 and a.size and b.size):
        return None
    (*stack_a, rows, inner), (*stack_b, other, columns) = a.shape, b.shape
    stack = max(stack_a, stack_b)
    count = stack[0] if stack else 1
    fit = inner == other and {*stack_a, *stack_b} <= {1, count}
    if not fit or a.dtype != b.dtype or a.dtype.char not in "fd":
        return None
    left, right = operand(a), operand(b)
    if left is None or right is None:
        return None
    out = cupy.ndarray((*stack, rows, columns), a.dtype)

    def enqueue(stream: Any, workspace: Array | None) -> None:
        handle = blas(stream)
        if workspace is not None:
            handle.call("cublasSetWorkspace_v2", workspace.data.ptr, workspace.nbytes)
        handle.call(
            "cublas?gemmStridedBatched_64",
            *(right.operation, left.operation, columns, rows, inner, number(1, out.dtype)),
            *(b.data.ptr, right.leading, right.step),
            *(a.data.ptr, left.leading, left.step),
            *(number(0, out.dtype), out.data.ptr, columns, rows * columns, count),
            dtype=out.dtype,
        )

    return Launch(out, enqueue)


def lower_gram(a: Array, form: _Operand) -> Array:
    """Return ``a @ a.mT`` for a stack, with only the lower triangles filled in."""
    count, rows, inner = a.shape
    out = cupy.ndarray((count, rows, rows), a.dtype)
    handle = blas(cupy.cuda.get_current_stream())
    for matrix, gram in zip(a, out, strict=True):
        handle.call(
            "cublas?syrk_v2_64",
            *(UPPER, TRANSPOSED if form.operation == PLAIN else PLAIN, rows, inner),
            *(number(1, a.dtype), matrix.data.ptr, form.leading),
            *(number(0, a.dtype), gram.data.ptr, rows),
            dtype=a.dtype,
        )
    return out
