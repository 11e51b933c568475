"""Matrix products by gemm and gemv, and Gram matrices by syrk, in parts for threads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cache

import numpy as np

from shallows.backend import Array
from shallows.backend.plans import Launch
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import Function
from shallows_numpy.compile.kernel import KINDS
from shallows_numpy.linalg import blas
from shallows_numpy.linalg.blas import Call, Element
from shallows_numpy.runtime import threads

_MOST_MATRICES = 1024
"""For a longer stack of small matrices, a table would be larger than the matrices."""
_SMALL = {"gemm": 1 << 18, "gemv": 1 << 16}
"""Up to this many multiplications, OpenBLAS keeps to one thread unasked."""
numpy_matmul: Launch = np.errstate(all="ignore")(lambda pair: np.matmul(*pair))


def plan_matmul(a: Array, b: Array, compiler: Compiler | None) -> Launch:
    """Plan ``a @ b``, for arrays that BLAS can read where they lie."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    matrices = math.prod(stack)
    small = m * n * k <= _SMALL["gemv" if 1 in (m, n) else "gemm"]
    if small and (compiler is None or matrices > _MOST_MATRICES):
        return numpy_matmul
    work = matrices * blas.work(m * n * k + 8 * (m * k + k * n + m * n), a.dtype)
    outputs = [((*stack, m, n), a.dtype)]

    def split(pieces: int, pair: tuple[Array, ...]) -> Launch:
        cuts = _cuts(max(m, n), pieces, multiple=16)
        parts = [(cut, range(n)) if m >= n else (range(m), cut) for cut in cuts]
        tasks = [[_product(pair[0], pair[1], *part)] for part in parts]
        return blas.table(tasks, pair, outputs, work, compiler, one_blas_thread=not small)

    if small:
        return split(1, (a, b))
    return _for_threads(split, matrices, most_pieces=int(work / matrices // threads.TASK_WORK // 2))


def plan_gram(a: Array, compiler: Compiler | None) -> Launch:
    """Plan ``a @ a.mT``: tiles of the lower triangle, each then copied to the upper."""
    *stack, n, k = a.shape
    letter, leading = blas.storage(a)  # type: ignore[misc]
    other = "T" if letter == "N" else "N"
    work = blas.work(math.prod(stack) * n * n * k / 2, a.dtype)
    outputs, kind = [((*stack, n, n), a.dtype)], KINDS[a.dtype.char]

    def tile(columns: range, rows: range) -> list[Call]:
        right, left = (Element(0, columns[0]), leading), (Element(0, rows[0]), leading)
        result, sizes = (0.0, Element(1, rows[0], columns[0]), n), (len(columns), len(rows))
        product: Call = ("gemm", other, letter, *sizes, k, 1.0, *right, *left, *result)
        if rows == columns:
            product = ("syrk", "U", other, len(rows), k, 1.0, *left, *result)
        if compiler is None:
            return [product]
        corners = columns.start, columns.stop, rows.start, rows.stop
        return [product, (_mirror(compiler, kind), Element(1), n, *corners)]

    def split(pieces: int, inputs: tuple[Array, ...]) -> Launch:
        cuts = _cuts(n, 1 if pieces == 1 else math.ceil(math.sqrt(2 * pieces)), multiple=8)
        tiles = [*itertools.combinations(cuts, 2), *zip(cuts, cuts, strict=True)]
        run = blas.table([tile(*each) for each in tiles], inputs, outputs, work, compiler)
        return run if compiler else lambda inputs: _mirrored(run(inputs))

    matrices = math.prod(stack)
    return _for_threads(split, matrices, most_pieces=int(work / matrices // threads.WAKING_WORK))


def _for_threads(split: Callable[..., Launch], matrices: int, most_pieces: int) -> Launch:
    """Cut each matrix's work into as many pieces as the threads at hand can take."""
    launches: dict[int, Launch] = {}

    def launch(inputs: tuple[Array, ...]) -> Array:
        pieces = max(1, min(most_pieces, threads.allowed() // matrices))
        if pieces not in launches:
            launches[pieces] = split(pieces, inputs)
        return launches[pieces](inputs)

    return launch


def _cuts(length: int, pieces: int, multiple: int) -> list[range]:
    step = multiple * math.ceil(length / pieces / multiple)
    return [range(start, min(start + step, length)) for start in range(0, length, step)]


def _product(a: Array, b: Array, rows: range, columns: range) -> Call:
    """Return the call for these rows and columns of ``a @ b``."""
    (m, n), (k, width) = (len(rows), len(columns)), b.shape[-2:]
    left, right = Element(0, rows[0], 0), Element(1, 0, columns[0])
    result = 0.0, Element(2, rows[0], columns[0])
    (a_letter, a_leading), (b_letter, b_leading) = blas.storage(a), blas.storage(b)  # type: ignore[misc]
    if width == 1:
        matrix = ("T", k, m) if a_letter == "N" else ("N", m, k)
        step = max(1, b.strides[-2] // b.itemsize)
        return "gemv", *matrix, 1.0, left, a_leading, right, step, *result, 1
    if a.shape[-2] == 1:
        matrix = ("N", n, k) if b_letter == "N" else ("T", k, n)
        step = max(1, a.strides[-1] // a.itemsize)
        return "gemv", *matrix, 1.0, right, b_leading, left, step, *result, 1
    operands = right, b_leading, left, a_leading  # Fortran sees transposes: it takes b.T @ a.T.
    return "gemm", b_letter, a_letter, n, m, k, 1.0, *operands, *result, width


@cache
def _mirror(compiler: Compiler, kind: str) -> Code:
    """Compile the copying of a tile to above the diagonal, a cache line's width at a time."""
    code = Function("mirror", *["ptr"] * 6)
    square, *numbers = code.parameters
    n, left, right, top, bottom = map(blas.load_integer, numbers)
    with code.loop(right - left, 8) as strip:
        start = left + strip
        stop, first = right.apply("smin", start + 8), top.apply("smax", start)
        with code.loop(bottom - first) as down:
            row = first + down
            with code.loop(stop.apply("smin", row + 1) - start) as across:
                number = square.at(row * n + start + across, kind).load(kind)
                square.at((start + across) * n + row, kind).store(number)
    return Code(compiler, code)


def _mirrored(squares: Array, strip: int = 64) -> Array:
    """Copy the lower triangles to the upper with NumPy, in strips that stay in the cache."""
    for start in range(0, squares.shape[-1], strip):
        inside, beyond = slice(start, start + strip), slice(start + strip, None)
        corner = squares[..., inside, inside]
        np.copyto(corner, corner.mT, where=~np.tri(corner.shape[-1], dtype=bool))
        squares[..., inside, beyond] = squares[..., beyond, inside].mT
    return squares
