"""Cholesky factors and triangular solves, for stacks of matrices.

Fortran reads a matrix in C order as its transpose. So its lower factor L lies in our upper
triangle, and our right-hand sides reach it as rows.
"""

from __future__ import annotations

import numpy as np

from shallows.backend import Array
from shallows.backend.plans import Launch
from shallows_numpy.compile.compiler import Compiler
from shallows_numpy.compile.kernel import KINDS
from shallows_numpy.linalg import blas, triangles
from shallows_numpy.linalg.blas import Call, Element
from shallows_numpy.runtime import threads

_LARGEST_TRTRI = 32
"""OpenBLAS inverts a triangle of order 100 to 650 two or three times as slowly as halving does."""
_THREADED_ORDER = 2000
"""A factorisation cannot be split into tasks. From about this order, BLAS's threads repay it."""


def plan_factors(a: Array, compiler: Compiler | None, *, inverted: bool) -> Launch:
    """Plan the factors, or their inverses, and LAPACK's status for each, as its bytes."""
    members, n, columns = a.shape
    if n != columns:
        raise ValueError(f"Expected a stack of square matrices, but the shape is {a.shape}.")
    _, leading = blas.storage(a)  # type: ignore[misc]
    factor, status = (Element(1), n), Element(2)
    calls: list[Call] = [("laset", "U", n, n, 0.0, 0.0, *factor)] * inverted
    calls.append(("lacpy", "L", n, n, Element(0), leading, *factor))
    if compiler and triangles.serves(n, compiler):
        kind = KINDS[a.dtype.char]
        calls.append((triangles.factorisation(compiler, kind), n, Element(1), status))
        calls += [(triangles.inversion(compiler, kind), n, Element(1))] if inverted else []
    else:
        calls += [("potrf", "L", n, *factor, status), *_inversion(0, n, n) * inverted]
    outputs = [(a.shape, a.dtype), ((members, 2, blas.integer().itemsize), np.dtype(bool))]
    work = blas.work(members * (1 + inverted) * n**3 / 3, a.dtype)
    serial = blas.table([calls], [a], outputs, work, compiler)
    if n < _THREADED_ORDER:
        return serial
    threaded = blas.table([calls], [a], outputs, 0, None, one_blas_thread=False)
    return lambda inputs: (threaded if members < threads.allowed() else serial)(inputs)


def _inversion(start: int, stop: int, n: int) -> list[Call]:
    """Return the calls that invert a diagonal block of L in place, by halves.

    The inverse of ``[[A, 0], [B, C]]`` has ``-C⁻¹ B A⁻¹`` in the place of B.
    """
    if stop - start <= _LARGEST_TRTRI:
        return [("trtri", "L", "N", stop - start, Element(1, start, start), n, Element(2, 1))]
    middle = start + (stop - start + 8) // 16 * 8
    a, b, c = Element(1, start, start), Element(1, start, middle), Element(1, middle, middle)
    shape = stop - middle, middle - start
    return [
        *_inversion(start, middle, n),
        *_inversion(middle, stop, n),
        ("trmm", "R", "L", "N", "N", *shape, 1.0, a, n, b, n),
        ("trmm", "L", "L", "N", "N", *shape, -1.0, c, n, b, n),
    ]


def plan_substitution(factors: Array, b: Array, compiler: Compiler | None) -> Launch:
    """Plan ``(L Lᵀ)⁻¹ b``, for right-hand sides whose rows are contiguous."""
    (members, n, _), sides = factors.shape, b.shape[-1]
    if b.shape[-2] != n or len(b) not in (1, members):
        raise ValueError(f"Matrices of shape {factors.shape} cannot be solved for {b.shape}.")
    _, leading = blas.storage(b)  # type: ignore[misc]
    factor, x = (Element(0), n), (Element(2), sides)
    calls: list[Call] = [("lacpy", "A", sides, n, Element(1), leading, *x)]
    if sides == 1:  # trsm would copy the factor.
        calls += [("trsv", "L", way, "N", n, *factor, *x) for way in "NT"]
    else:
        calls += [("trsm", "R", "L", way, "N", sides, n, 1.0, *factor, *x) for way in "TN"]
    work = blas.work(members * n * n * (8 + sides), b.dtype)
    return blas.table([calls], [factors, b], [((members, n, sides), b.dtype)], work, compiler)
