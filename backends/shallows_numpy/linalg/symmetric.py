"""Symmetric matrices: forming them with syrk, and solving with them by Cholesky's method."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np

from shallows.backend import Array
from shallows_numpy.linalg import blas
from shallows_numpy.runtime import threads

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


def spd_solver(a: Array) -> tuple[Callable[[Array], Array], Array]:
    """Factorise each matrix, as `Backend.spd_solver` describes."""
    factors, solved = _factorise(a)
    return partial(_substitute, factors, solved.copy()), solved


def _substitute(factors: Array, solved: Array, b: Array) -> Array:
    (members, n, _), sides, dtype = factors.shape, b.shape[-1], factors.dtype
    trsv, potrs = blas.routine("trsv", dtype), blas.routine("potrs", dtype)
    x = np.zeros((members, sides, n), dtype)
    np.copyto(x, b.mT, where=solved[:, None, None])
    for factor, each in itertools.compress(zip(factors, x, strict=True), solved):
        if sides == 1:  # potrs would copy the factor, twice.
            for way in "NT":
                trsv("L", way, "N", n, factor, n, each, 1)
        else:
            with threads.serial_blas:
                potrs("L", n, sides, factor, n, each, n, np.zeros(1, np.intc))
    return np.ascontiguousarray(x.mT)


def inverse_root(a: Array) -> tuple[Array, Array]:
    """Invert each Cholesky factor, as `Backend.inverse_root` describes."""
    factors, solved = _factorise(a, invert=True)
    root = np.tril(factors.mT)
    solved &= np.isfinite(root).all(axis=(1, 2))
    root[~solved] = 0
    return root, solved


def _factorise(a: Array, *, invert: bool = False) -> tuple[Array, Array]:
    """Return the lower factors or their inverses, in Fortran's order, and which exist."""
    members, n, columns = a.shape
    if n != columns:
        raise ValueError(f"Expected a stack of square matrices, but the shape is {a.shape}.")
    potrf, trtri = blas.routine("potrf", a.dtype), blas.routine("trtri", a.dtype)
    factors, solved = np.empty(a.shape, a.dtype), np.zeros(members, bool)

    def run(member: int) -> None:
        factor, status = factors[member], np.zeros(1, np.intc)
        factor[...] = a[member]
        if np.isfinite(factor).all():
            potrf("L", n, factor, n, status)
            solved[member] = status[0] == 0
        if invert and solved[member]:
            trtri("L", "N", n, factor, n, status)

    threaded = n >= _THREADED_ORDER and members < threads.allowed()
    team = 1 if threaded else threads.worth(blas.work(members * n**3 / 3, a.dtype))
    with nullcontext() if threaded else threads.serial_blas:
        threads.share(run, members, team)
    return factors, solved


def _mirror(square: Array) -> None:
    """Copy the lower triangle to the upper, in strips that stay in the cache."""
    for start in range(0, len(square), _STRIP):
        stop = start + _STRIP
        corner = square[start:stop, start:stop]
        np.copyto(corner, corner.T, where=_ABOVE_DIAGONAL[: len(corner), : len(corner)])
        square[start:stop, stop:] = square[stop:, start:stop].T
