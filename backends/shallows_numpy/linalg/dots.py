"""The product ``a @ a.mT`` of a few long rows, as dot products that stay in registers.

BLAS would first copy the rows into an order of its own, which takes as long as multiplying them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from shallows.backend import Array
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import BITS, Function, Value
from shallows_numpy.compile.kernel import KINDS
from shallows_numpy.compile.memory import Lanes
from shallows_numpy.linalg import blas
from shallows_numpy.runtime.job import Job

_DOWN, _ACROSS = 4, 6
"""The sums of one tile, which take 24 of AVX-512's 32 registers."""
_VECTOR_BITS = 512
_MOST_ROWS, _LEAST_LENGTH = 400, 256
_PANEL_BYTES = 400_000


def serves(a: Array, compiler: Compiler) -> bool:
    """Whether this is the quicker way for an array that BLAS can work on."""
    return bool(
        compiler.vector_bits == _VECTOR_BITS
        and a.shape[-2] <= _MOST_ROWS
        and a.shape[-1] >= _LEAST_LENGTH
        and a.flags.c_contiguous
    )


def gram(a: Array, compiler: Compiler) -> Array:
    """Return ``a @ a.mT``."""
    return _job(a.shape, a.dtype, compiler).run((a,))


@lru_cache(maxsize=64)
def _job(shape: tuple[int, ...], dtype: np.dtype[Any], compiler: Compiler) -> Job:
    """Make a task of each panel of the lower triangle's columns, whose rows stay in the cache."""
    *stack, n, k = shape
    matrices = math.prod(stack)
    width = _ACROSS * max(1, min(_PANEL_BYTES // (k * dtype.itemsize), n // 8) // _ACROSS)
    rows = [
        (matrix, n, k, start, min(width, n - start))
        for matrix in range(matrices)
        for start in range(0, n, width)
    ]
    work = blas.work(matrices * n * n * k / 2, dtype)
    return Job(
        _kernel(compiler, KINDS[dtype.char]), np.array(rows), [((*stack, n, n), dtype)], work
    )


@cache
def _kernel(compiler: Compiler, kind: str) -> Code:
    code = Function("task", "ptr", "ptr", "i64")
    arrays, row, _ = code.parameters
    matrix, n, k, start, width = (row.at(index).load() for index in range(5))
    a = arrays.load("ptr").at(matrix * n * k, kind)
    result = arrays.at(1).load("ptr").at(matrix * n * n, kind)
    with code.loop(n - start, _DOWN) as i, code.loop(width.apply("smin", i + _DOWN), _ACROSS) as j:
        # Past the edge, a tile repeats its last row or column.
        down = [(start + i + each).apply("smin", n - 1) for each in range(_DOWN)]
        across = [start + (j + each).apply("smin", width - 1) for each in range(_ACROSS)]
        outer, inner = ([a.at(index * k, kind) for index in side] for side in (across, down))
        dots = _dots(outer, inner, k, kind)
        for (x, y), dot in zip(itertools.product(across, down), dots, strict=True):
            result.at(x * n + y, kind).store(dot)
            result.at(y * n + x, kind).store(dot)
    return Code(compiler, code)


def _dots(outer: list[Value], inner: list[Value], length: Value, kind: str) -> list[Value]:
    """Write the dot product of each outer row with each inner one."""
    code, lanes = length.code, _VECTOR_BITS // BITS[kind]
    sums = [code.constant(0, kind, lanes)] * (len(outer) * len(inner))

    def add(load: Callable[[Value], Value]) -> None:
        held, old = [load(row) for row in inner], iter(sums)
        sums[:] = [x.fma(y, next(old)) for x in map(load, outer) for y in held]

    whole = (length - 1) & -lanes
    with code.loop(whole, lanes, sums) as index:
        add(lambda row: row.at(index, kind).load(kind, lanes))
    rest = Lanes(length - whole, lanes)
    add(lambda row: rest.load(row.at(whole, kind), kind))
    while lanes := lanes // 2:
        sums = [x.shuffle(range(lanes)) + x.shuffle(range(lanes, 2 * lanes)) for x in sums]
    return [x.lane(0) for x in sums]
