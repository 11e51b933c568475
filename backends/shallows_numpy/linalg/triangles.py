"""Cholesky's factorisation and the inverse of its factor, in tiles that stay in registers.

At the orders that small networks have, LAPACK spends most of its time copying panels and on its
narrow diagonal blocks. Both routines here work in place on the upper triangle U of a square in C
order, with ``A = UᵀU``. They are called as LAPACK's are, with the address of each argument.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import BITS, Function, Value
from shallows_numpy.compile.memory import Lanes, prefetch
from shallows_numpy.linalg import blas

_VECTORS = 2
"""A tile's width. Its height is that of a vector of doubles, so it fills half of the registers."""
_ROWS_AHEAD = 8
_ORDERS = {512: range(64, 1000), 256: range(64, 200)}
"""By vector width, where these beat OpenBLAS by enough to repay compiling them. With 512 bits they
are 1.8 times as fast at order 200 and 1.2 at 850; with 256 bits, 1.2 times at 100."""


def serves(order: int, compiler: Compiler) -> bool:
    """Whether these routines are quicker than LAPACK's."""
    return order in _ORDERS.get(compiler.vector_bits, ())


class _Band:
    """A few rows of the square, from `top` on. Past the bottom, it repeats the last row."""

    def __init__(self, square: Value, n: Value, top: Value, kind: str, vector_bits: int) -> None:
        self.code, self.square, self.n, self.top, self.kind = n.code, square, n, top, kind
        self.lanes, self.height = vector_bits // BITS[kind], vector_bits // 64
        self.width = _VECTORS * self.lanes
        self.numbers = [(top + row).apply("smin", n - 1) for row in range(self.height)]

    def at(self, row: Value, column: Value) -> Value:
        return self.square.at(row * self.n + column, self.kind)

    def scalar(self, row: Value, column: Value) -> Value:
        return self.at(row, column).load(self.kind)

    def used(self, column: Value, end: Value) -> list[Lanes]:
        """Return the lanes that lie before `end`, in each vector of the tile at `column`."""
        return [Lanes(end - column - i * self.lanes, self.lanes) for i in range(_VECTORS)]

    def read(self, row: Value, column: Value, used: list[Lanes]) -> list[Value]:
        starts = (self.at(row, column).at(i * self.lanes, self.kind) for i in range(_VECTORS))
        return [u.masked_load(start, self.kind) for u, start in zip(used, starts, strict=True)]

    def write(self, column: Value, tile: list[list[Value]]) -> None:
        used = self.used(column, self.n)
        for row, vectors in zip(self.numbers[::-1], tile[::-1], strict=True):  # The true one last.
            for i, vector in enumerate(vectors):
                used[i].masked_store(self.at(row, column).at(i * self.lanes, self.kind), vector)

    def subtract(
        self,
        tile: list[list[Value]],
        column: Value,
        rows: tuple[Value, Value],
        factor: Callable[[Value, int], Value],
    ) -> None:
        """From each row r of a tile take ``factor(k, r)`` times row k, for k in a range of rows."""
        start, stop = rows
        used = self.used(column, (start < stop).select(self.n, 0))  # A loop runs at least once.
        sums = [vector for row in tile for vector in row]
        with self.code.loop(stop - start, 1, sums) as index:
            k = (start + index).apply("smin", self.n - 1)
            for i in range(_VECTORS + 1):
                prefetch(self.at(k + _ROWS_AHEAD, column + i * self.lanes))
            vectors, old = self.read(k, column, used), iter(list(sums))
            factors = (factor(k, row).splat(self.lanes) for row in range(self.height))
            sums[:] = [(-each).fma(vector, next(old)) for each in factors for vector in vectors]
        tile[:] = [sums[first : first + _VECTORS] for first in range(0, len(sums), _VECTORS)]

    def eliminate(
        self,
        tile: list[list[Value]],
        order: range,
        pivot: Callable[[int], Value],
        factor: Callable[[int, int], Value],
    ) -> None:
        """Divide each row r in turn by its pivot, and take ``factor(r, q)`` of it from later q."""
        for done, row in enumerate(order, 1):
            divisor = pivot(row)
            scale = (divisor.like(1) / divisor).splat(self.lanes)
            tile[row] = [vector * scale for vector in tile[row]]
            for other in order[done:]:
                share = -factor(row, other).splat(self.lanes)
                tile[other] = list(map(share.fma, tile[row], tile[other]))


@cache
def factorisation(compiler: Compiler, kind: str) -> Code:
    """Compile ``(n, square, status)``. A failure leaves NaN on the diagonal, and no status."""
    code = Function("factorise", "ptr", "ptr", "ptr")
    order, square, status = code.parameters
    n = blas.load_integer(order)
    status.store(code.constant(0))
    with code.loop(n, compiler.vector_bits // 64) as top:
        band = _Band(square, n, top, kind, compiler.vector_bits)
        rows, downward = band.numbers, range(band.height)

        def remainder(column: Value) -> list[list[Value]]:
            tile = [band.read(row, column, band.used(column, n)) for row in rows]
            band.subtract(tile, column, (top.like(0), top), lambda k, r: band.scalar(k, rows[r]))
            return tile

        first = remainder(top)
        band.eliminate(
            first,
            downward,
            lambda r: first[r][0].lane(r).apply("sqrt"),
            lambda r, q: first[r][0].lane(q),
        )
        band.write(top, first)
        rest = n - top - band.width
        with code.when(rest > 0), code.loop(rest, band.width) as offset:
            tile = remainder(column := top + band.width + offset)
            band.eliminate(
                tile,
                downward,
                lambda r: band.scalar(rows[r], rows[r]),
                lambda r, q: band.scalar(rows[r], rows[q]),
            )
            band.write(column, tile)
    return Code(compiler, code)


@cache
def inversion(compiler: Compiler, kind: str) -> Code:
    """Compile ``(n, square)``, which solves ``U V = I``. The lower triangle must be zero.

    It goes from the bottom up and from right to left, so V overwrites only what is done with.
    """
    code = Function("invert", "ptr", "ptr")
    order, square = code.parameters
    n, height = blas.load_integer(order), compiler.vector_bits // 64
    with code.loop(n, height) as done:
        top = ((n - 1) & -height) - done
        band = _Band(square, n, top, kind, compiler.vector_bits)
        rows, zeros = band.numbers, code.constant(0, kind, band.lanes)
        with code.loop(n - top, band.width) as offset:
            column = top + ((n - top - 1) & -band.width) - offset
            columns = (column - top).splat(band.lanes) + code.vector(range(band.lanes), "i64")
            ones = (columns.equals(row).select(1, zeros) for row in range(height))
            tile = [[one] + [zeros] * (_VECTORS - 1) for one in ones]
            below = top + height, (column + band.width).apply("smin", n)
            band.subtract(tile, column, below, lambda k, r: band.scalar(rows[r], k))
            band.eliminate(
                tile,
                range(height)[::-1],
                lambda r: band.scalar(rows[r], rows[r]),
                lambda r, q: band.scalar(rows[q], rows[r]),
            )
            band.write(column, tile)
    return Code(compiler, code)
