"""Symmetric matrices: forming them with syrk, and solving with them by Cholesky's method."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from shallows.backend import Array
from shallows_numpy import blas, threads

_STRIP = 64
_ABOVE_DIAGONAL = ~np.tri(_STRIP, dtype=bool)
# A factorisation cannot be split into tasks. From this order on, it repays BLAS's own threads.
_THREADED_ORDER = 2000


def gram(a: Array) -> Array:
    """Return ``a @ a.mT``. The lower triangle is cut into tiles, which threads share."""
    if not (found := blas.storage(a)):
        return gram(a.copy())
    letter, leading = found
    other = "T" if letter == "N" else "N"
    *stack, n, k = a.shape
    syrk, gemm = blas.routine("syrk", a.dtype), blas.routine("gemm", a.dtype)
    result = np.empty((*stack, n, n), a.dtype)

    matrices = math.prod(stack)
    team = threads.worth(blas.work(matrices * n * n * k / 2, a.dtype))
    panels = 1 if team <= matrices else math.ceil(math.sqrt(2 * team / matrices))
    length = 8 * math.ceil(n / panels / 8)
    cuts = [slice(start, start + length) for start in range(0, n, length)]
    tiles = [*itertools.combinations(cuts, 2), *zip(cuts, cuts, strict=True)]
    tasks = list(itertools.product(tiles, itertools.product(*map(range, stack))))

    def run(task: int) -> None:
        (columns, rows), index = tasks[task]
        matrix, square = a[index], result[index]
        tile = square[rows, columns]
        if rows == columns:
            syrk("U", other, len(tile), k, 1.0, matrix[rows], leading, 0.0, tile, n)
            _mirror(tile)
        else:
            factors = (matrix[columns], leading, matrix[rows], leading)
            gemm(other, letter, *tile.T.shape, k, 1.0, *factors, 0.0, tile, n)
            square[columns, rows] = tile.T

    with threads.serial_blas:
        threads.share(run, len(tasks), team)
    return result


def solve_spd(a: Array, b: Array) -> tuple[Array, Array]:
    """Solve each system, as `Backend.solve_spd` describes."""
    n, sides = a.shape[-1], b.shape[-1]
    potrs = blas.routine("potrs", a.dtype)
    x = np.array(np.broadcast_to(b, (len(a), n, sides)).mT, a.dtype, order="C")

    def solve(member: int, factor: Array, status: Array) -> None:
        potrs("L", n, sides, factor, n, x[member], n, status)

    solved = _factorise(a, solve)
    x[~solved] = 0
    return np.ascontiguousarray(x.mT), solved


def inverse_root(a: Array) -> tuple[Array, Array]:
    """Invert each Cholesky factor, as `Backend.inverse_root` describes."""
    n = a.shape[-1]
    trtri = blas.routine("trtri", a.dtype)
    root = np.zeros(a.shape, a.dtype)
    lower = np.tri(n, dtype=bool)

    def invert(member: int, factor: Array, status: Array) -> None:
        trtri("L", "N", n, factor, n, status)
        np.copyto(root[member], factor.T, where=lower)

    solved = _factorise(a, invert) & np.isfinite(root).all(axis=(1, 2))
    root[~solved] = 0
    return root, solved


def _factorise(a: Array, use: Callable[[int, Array, Array], None]) -> Array:
    """Hand each lower factor, in Fortran's order, to `use`. Return which matrices had one."""
    members, n, columns = a.shape
    if n != columns:
        raise ValueError(f"Expected a stack of square matrices, but the shape is {a.shape}.")
    potrf = blas.routine("potrf", a.dtype)
    solved = np.zeros(members, bool)

    def run(member: int) -> None:
        if np.isfinite(a[member]).all():
            factor, status = a[member].copy(), np.zeros(1, np.intc)
            potrf("L", n, factor, n, status)
            if status[0] == 0:
                use(member, factor, status)
                solved[member] = True

    threaded = n >= _THREADED_ORDER and members < threads.allowed()
    team = 1 if threaded else threads.worth(blas.work(members * n**3 / 3, a.dtype))
    with nullcontext() if threaded else threads.serial_blas:
        threads.share(run, members, team)
    return solved


def _mirror(square: Array) -> None:
    """Copy the lower triangle to the upper, in strips that stay in the cache."""
    for start in range(0, len(square), _STRIP):
        stop = start + _STRIP
        corner = square[start:stop, start:stop]
        np.copyto(corner, corner.T, where=_ABOVE_DIAGONAL[: len(corner), : len(corner)])
        square[start:stop, stop:] = square[stop:, start:stop].T
