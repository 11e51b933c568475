"""The product ``a @ a.mT`` of a few long rows, as dot products that stay in registers.

BLAS would first copy the rows into an order of its own, which takes as long as multiplying them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cache

import numpy as np

from shallows.backend import Array
from shallows.backend.plans import Launch
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import BITS, Function, Value
from shallows_numpy.compile.kernel import KINDS
from shallows_numpy.compile.memory import Lanes
from shallows_numpy.linalg import blas
from shallows_numpy.runtime.job import Job

_TILES = {512: (4, 6), 256: (3, 4)}
"""By vector width, the rows and columns of sums that the registers hold: 24 of 32, or 12 of 16."""
_MOST_ROWS = 300
"""Against OpenBLAS, this is about 1.5 times as fast at 100 rows, and level at 300 to 400."""
_PANEL_BYTES = 400_000
"""What fits in a second-level cache of 512 kB."""


def serves(a: Array, compiler: Compiler) -> bool:
    """Whether this is the quicker way for an array that BLAS can work on."""
    return bool(
        compiler.vector_bits in _TILES
        and a.shape[-2] <= min(_MOST_ROWS, 2 * a.shape[-1])
        and a.shape[-1] > compiler.vector_bits // 32  # The loop reads at least one whole vector.
        and a.flags.c_contiguous
    )


def plan_gram(a: Array, compiler: Compiler) -> Launch:
    """Make a task of each panel of the lower triangle's columns, whose rows stay in the cache."""
    (*stack, n, k), dtype = a.shape, a.dtype
    matrices = math.prod(stack)
    _, tile = _TILES[compiler.vector_bits]
    width = tile * max(1, min(_PANEL_BYTES // (k * dtype.itemsize), n // 8) // tile)
    rows = [
        (matrix, n, k, start, min(width, n - start))
        for matrix in range(matrices)
        for start in range(0, n, width)
    ]
    work = blas.work(matrices * n * n * k / 2, dtype)
    kernel = _kernel(compiler, KINDS[dtype.char])
    return Job(kernel, np.array(rows), [((*stack, n, n), dtype)], work).run


@cache
def _kernel(compiler: Compiler, kind: str) -> Code:
    code = Function("task", "ptr", "ptr", "i64")
    arrays, row, _ = code.parameters
    matrix, n, k, start, width = (row.at(index).load() for index in range(5))
    a = arrays.load("ptr").at(matrix * n * k, kind)
    result = arrays.at(1).load("ptr").at(matrix * n * n, kind)
    (tall, wide), lanes = _TILES[compiler.vector_bits], compiler.vector_bits // BITS[kind]
    with code.loop(n - start, tall) as i, code.loop(width.apply("smin", i + tall), wide) as j:
        # Past the edge, a tile repeats its last row or column.
        down = [(start + i + each).apply("smin", n - 1) for each in range(tall)]
        across = [start + (j + each).apply("smin", width - 1) for each in range(wide)]
        outer, inner = ([a.at(index * k, kind) for index in side] for side in (across, down))
        dots = _dots(outer, inner, k, kind, lanes)
        for (x, y), dot in zip(itertools.product(across, down), dots, strict=True):
            result.at(x * n + y, kind).store(dot)
            result.at(y * n + x, kind).store(dot)
    return Code(compiler, code)


def _dots(
    outer: list[Value], inner: list[Value], length: Value, kind: str, lanes: int
) -> list[Value]:
    """Write the dot product of each outer row with each inner one."""
    code = length.code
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
