"""Matrix products, as tables of calls to gemm and gemv.

A row of a table holds the routine's address, which of its arguments are a, b and the product, the
arguments themselves, and then the numbers that the rest of them point to.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import Function
from shallows_numpy.linalg import blas
from shallows_numpy.runtime import threads
from shallows_numpy.runtime.job import Job, Plan

_ARGUMENTS = 13
_MOST_PLANS = 512
_MOST_MATRICES = 1024
# Up to this many multiplications, OpenBLAS keeps to one thread unasked.
_SMALL = {"gemm": 1 << 18, "gemv": 1 << 16}
_form = attrgetter("shape", "strides", "dtype", "flags.aligned")
_numpy_matmul: Plan = np.errstate(all="ignore")(lambda pair: np.matmul(*pair))


class _Place(NamedTuple):
    """An argument that points into a (0), b (1) or their product (2)."""

    array: int
    row: int
    column: int


def multiplier(find_compiler: Callable[[], Compiler | None]) -> Callable[[Array, Array], Array]:
    """Return a `matmul` that plans once for each layout."""
    plans: dict[object, Plan] = {}

    def matmul(a: Array, b: Array) -> Array:
        key = (_form(a), _form(b))
        plan = plans.get(key)
        if plan is None:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            plan = plans[key] = choose(a, b)
        return plan((a, b))

    def choose(a: Array, b: Array) -> Plan:
        if not blas.serves(a, b) or a.shape[-1] != b.shape[-2]:
            return _numpy_matmul
        if not blas.storage(a):
            return lambda pair: matmul(pair[0].copy(), pair[1])
        if not blas.storage(b):
            return lambda pair: matmul(pair[0], pair[1].copy())
        return _plan(a, b, find_compiler())

    return matmul


def _plan(a: Array, b: Array, compiler: Compiler | None) -> Plan:
    (m, k), n, dtype = a.shape[-2:], b.shape[-1], a.dtype
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape, matrices = (*stack, m, n), math.prod(stack)
    name = "gemv" if 1 in (m, n) else "gemm"
    small = m * n * k <= _SMALL[name]
    if small and (compiler is None or matrices > _MOST_MATRICES):
        return _numpy_matmul
    work = matrices * blas.work(m * n * k + 8 * (m * k + k * n + m * n), dtype)
    product_strides = [dtype.itemsize * math.prod(shape[d + 1 :]) for d in range(len(shape))]
    strides = [np.broadcast_to(x, stack + x.shape[-2:]).strides for x in (a, b)] + [product_strides]
    storages = [blas.storage(a), blas.storage(b)]

    @lru_cache(maxsize=4)
    def split(pieces: int) -> Plan:
        length = 16 * math.ceil(max(m, n) / pieces / 16)
        cuts = [(start, min(length, max(m, n) - start)) for start in range(0, max(m, n), length)]
        parts = [(cut, (0, n)) if m >= n else ((0, m), cut) for cut in cuts]
        calls = [_arguments(name, *part, k, n, storages, strides, dtype) for part in parts]
        rows = _table(blas.address(name, dtype), calls, stack, strides, dtype)
        if compiler is None:
            return partial(_run_in_python, rows, shape, work)
        return Job(_caller(compiler), rows, [(shape, dtype)], work).run

    if small:
        return split(1)
    most_pieces = int(work / matrices // (2 * threads.TASK_WORK))

    def large(pair: tuple[Array, ...]) -> Array:
        run = split(max(1, min(most_pieces, threads.allowed() // matrices)))
        with threads.serial_blas:
            return run(pair)

    return large


def _arguments(
    name: str,
    rows: tuple[int, int],
    columns: tuple[int, int],
    k: int,
    width: int,
    storages: list[Any],
    strides: list[Any],
    dtype: np.dtype[Any],
) -> list[Any]:
    """List the arguments for part of a product, given as a start and a length each way."""
    (row, m), (column, n) = rows, columns
    a, b, product = _Place(0, row, 0), _Place(1, 0, column), _Place(2, row, column)
    (a_letter, a_leading), (b_letter, b_leading) = storages
    if name == "gemm":  # Fortran sees transposes, so it is asked for b.T @ a.T.
        return [b_letter, a_letter, n, m, k, 1.0, b, b_leading, a, a_leading, 0.0, product, width]
    if width == 1:
        matrix = ("T", k, m) if a_letter == "N" else ("N", m, k)
        operands = (a, a_leading, b, max(1, strides[1][-2] // dtype.itemsize))
    else:
        matrix = ("N", n, k) if b_letter == "N" else ("T", k, n)
        operands = (b, b_leading, a, max(1, strides[0][-1] // dtype.itemsize))
    return [*matrix, 1.0, *operands, 0.0, product, 1]


def _table(
    routine: int,
    calls: list[list[Any]],
    stack: tuple[int, ...],
    strides: list[Any],
    dtype: np.dtype[Any],
) -> NDArray[np.int64]:
    """Make a row for each call on each matrix of the stack."""
    table = np.zeros((math.prod(stack) * len(calls), 4 + 2 * _ARGUMENTS), np.int64)
    table[:, 0] = routine
    matrices = np.array(list(itertools.product(*map(range, stack))), np.int64)
    for first, call in enumerate(calls):
        rows = table[first :: len(calls)]
        starts = rows.ctypes.data + rows.strides[0] * np.arange(len(rows))
        for place, argument in enumerate(call):
            if isinstance(argument, _Place):
                *between, down, across = strides[argument.array]
                rows[:, 1 + argument.array] = place
                offset = argument.row * down + argument.column * across
                rows[:, 4 + place] = matrices @ np.array(between, np.int64) + offset
            else:
                home = 4 + _ARGUMENTS + place
                kind: Any = {str: "S1", int: np.intc, float: dtype}[type(argument)]
                rows[:, home : home + 1].view(kind)[:, 0] = argument
                rows[:, 4 + place] = starts + 8 * home
    return table


def _run_in_python(
    rows: NDArray[np.int64], shape: tuple[int, ...], work: float, inputs: tuple[Array, ...]
) -> Array:
    product = np.empty(shape, inputs[0].dtype)

    def call(index: int) -> None:
        row = rows[index].tolist()
        # This holds the arrays, not just their addresses: Ctrl-C may leave a helper at work.
        for place, array in zip(row[1:4], (*inputs, product), strict=True):
            row[4 + place] += array.ctypes.data
        blas.function(row[0], _ARGUMENTS)(*row[4 : 4 + _ARGUMENTS])

    threads.share(call, len(rows), threads.worth(work))
    return product


@cache
def _caller(compiler: Compiler) -> Code:
    """Compile the task that makes one row's call. A routine ignores arguments past its own."""
    code = Function("task", "ptr", "ptr", "i64")
    arrays, row, _ = code.parameters
    arguments = code.stack(_ARGUMENTS)
    arguments.store(row.at(4).load("i64", _ARGUMENTS))
    for array in range(3):
        argument = arguments.at(row.at(1 + array).load())
        argument.store(argument.load() + arrays.at(array).load())
    code.call(row.load("ptr"), *(arguments.at(i).load("ptr") for i in range(_ARGUMENTS)))
    return Code(compiler, code)
