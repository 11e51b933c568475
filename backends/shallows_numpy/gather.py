"""Gathering rows, with each one asked for well before it is copied."""

from __future__ import annotations

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array
from shallows_numpy.compiler import Code, Compiler
from shallows_numpy.ir import Function, Value
from shallows_numpy.job import Job
from shallows_numpy.memory import prefetch

LEAST_ROWS = 1024
"""Fewer rows do not repay planning a job."""
_ROWS_A_TASK, _ROWS_AHEAD = 256, 16


def take_rows(array: Array, rows: NDArray[np.intp], compiler: Compiler) -> Array:
    """Return ``array[rows]``, for numbers in C order."""
    job = _job(array.shape, array.dtype, len(rows), compiler)
    return job.run((array, np.ascontiguousarray(rows, np.int64)))


@lru_cache(maxsize=64)
def _job(shape: tuple[int, ...], dtype: np.dtype[Any], count: int, compiler: Compiler) -> Job:
    size = math.prod(shape[1:]) * dtype.itemsize
    starts = range(0, count, _ROWS_A_TASK)
    tasks = [(start, min(_ROWS_A_TASK, count - start), size, shape[0] - 1) for start in starts]
    work = count * (2 + size / 16)
    return Job(_kernel(compiler), np.array(tasks), [((count, *shape[1:]), dtype)], work)


@cache
def _kernel(compiler: Compiler) -> Code:
    code = Function("task", "ptr", "ptr", "i64")
    arrays, task, _ = code.parameters
    source, rows, target = (arrays.at(index).load("ptr") for index in range(3))
    start, count, size, last = (task.at(index).load() for index in range(4))

    def row(index: Value) -> Value:
        return source.at(rows.at(start + index).load().apply("umin", last) * size, "i8")

    with code.loop(count) as index:
        prefetch(row((index + _ROWS_AHEAD).apply("smin", count - 1)))
        code.call("memcpy", target.at((start + index) * size, "i8"), row(index), size)
    return Code(compiler, code)
