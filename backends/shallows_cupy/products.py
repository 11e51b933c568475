"""Matrix products: by a kernel of our own if they are small, and otherwise by cuBLAS.

cuBLAS reads a matrix in C order as its transpose.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import cupy
import numpy as np

from shallows.backend import Array
from shallows_cupy import copying, tables
from shallows_cupy.libraries import PLAIN, TRANSPOSED, blas, number, scratch
from shallows_cupy.ordering import launching

_TILE, _MOST_TILES, _LONG = 16, 256, 1024
"""Our own kernel takes products that a large card has room for at once, with an inner axis that is
not long. On an H100 it then takes 2 to 7 µs, and cuBLAS, whose float32 tiles are large, 2 to 52."""
_FEW_MEMBERS = 8
"""On an H100, a batch of so many long products was as quick as taking them in turn."""
BAND = 384
"""The fewest rows in a band of a Gram matrix: three of cuBLAS's largest tiles."""


class _Operand(NamedTuple):
    """How cuBLAS finds the transposes of a stack of matrices. Steps are in elements."""

    operation: int
    leading: int
    step: int


def _operand(array: Array) -> _Operand | None:
    """Describe a matrix or a stack to cuBLAS; return None if it has to be copied first."""
    (rows, columns), (_, step, down, along) = array.shape[-2:], tables.located(array)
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


def product(a: Array, b: Array) -> Array:
    """Return ``a @ b``."""
    stack, (rows, inner), columns = max(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    out = cupy.ndarray((*stack, rows, columns), a.dtype)
    tiles = math.prod(stack) * math.ceil(rows / _TILE) * math.ceil(columns / _TILE)
    if out.dtype == np.float32 and tiles <= _MOST_TILES and inner <= _LONG:
        table = *tables.located(a), rows, *tables.located(b.mT), columns, inner, out.data.ptr
        with launching([a, b], [out]):
            tables.launch(source(), "multiply", tiles, _TILE**2, *table)
    else:
        _multiply(_readable(a), _readable(b), out)
    return out


def lower_gram(a: Array) -> Array:
    """Return ``a @ a.mT`` for a stack, with only the lower triangles sure to be filled in.

    It multiplies bands of rows. On an H100, cuBLAS's ``syrk`` saved no time in float32 at 1,640
    rows, and took 14 times as long as the whole product at 360.
    """
    a, (count, order, _) = _readable(a), a.shape
    out, bands = cupy.ndarray((count, order, order), a.dtype), order // BAND
    for start, stop in pairwise(band * order // bands for band in range(bands + 1)):
        _multiply(a[:, start:stop], a[:, :stop].mT, out[:, start:stop, :stop])
    return out


def source() -> str:
    """Return the source of our own kernel."""
    return tables.source("products.cuh", np.dtype(np.float32), TILE=_TILE)


def _readable(array: Array) -> Array:
    return array if _operand(array) else copying.copies(array)[0]


def _multiply(a: Array, b: Array, out: Array) -> None:
    count = math.prod(out.shape[:-2])
    if 1 < count < _FEW_MEMBERS and a.shape[-1] >= count * _LONG:
        # cuBLAS shares a long inner axis among the card's multiprocessors only for a lone product.
        a, b = (cupy.broadcast_to(each, (count, *each.shape[-2:])) for each in (a, b))
        for matrices in zip(a, b, out, strict=True):
            _multiply(*matrices)
        return
    left, right, (_, step, leading, _) = _operand(a), _operand(b), tables.located(out)
    assert left
    assert right
    rows, columns = out.shape[-2:]
    with launching([a, b], [out, *scratch()]):
        blas().call(
            "cublas?gemmStridedBatched_64",
            *(right.operation, left.operation, columns, rows, a.shape[-1], number(1, out.dtype)),
            *(b.data.ptr, right.leading, right.step),
            *(a.data.ptr, left.leading, left.step),
            *(number(0, out.dtype), out.data.ptr, leading, step, count),
            dtype=out.dtype,
        )
