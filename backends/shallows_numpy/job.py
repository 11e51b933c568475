"""A call that has been planned down to machine code: the unit that is run, shared and recorded."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows_numpy import crew, threads
from shallows_numpy.compiler import Code, Compiler
from shallows_numpy.ir import Function

MOST_ARRAYS = 64

recorder: ContextVar[Callable[[Job, Any], list[Any]] | None] = ContextVar("recorder", default=None)
"""While a step is being recorded, the function that takes its jobs in place of running them."""


class Job:
    """Tasks that may run in any order: a call ``task(arrays, row, seat)`` for each row of a table.

    `arrays` holds the addresses of the inputs, the outputs and any scratch memory. `seat` tells
    apart the threads that are at work on the job, counting from 0.

    Attributes
    ----------
    outputs : list of (shape, dtype)
        The arrays to allocate.
    work : float
        An estimate of its time, in nanoseconds.
    scratch : int
        The bytes of working memory that each thread needs.
    widest : int
        The most threads that it is worth.
    header : ndarray of int64
        What machine code needs to run it: the task, the table, and the table's width and length.
    """

    def __init__(
        self,
        task: Code,
        rows: NDArray[np.int64],
        outputs: list[tuple[tuple[int, ...], np.dtype[Any]]],
        work: float,
        scratch: int = 0,
    ) -> None:
        self.outputs, self.work, self.scratch = outputs, work, scratch
        self.widest = max(1, min(len(rows), int(work // threads.TASK_WORK), crew.LARGEST_TEAM))
        self.header = np.array([task.address, rows.ctypes.data, rows.shape[1], len(rows)])
        self._task, self._rows = task, rows
        self._address = ctypes.c_void_p(self.header.ctypes.data)
        self._launch = _launcher(task.compiler, together=False)
        self._shared = self.widest > 1 and work >= 4 * threads.TASK_WORK

    def run(self, inputs: tuple[NDArray[Any], ...]) -> list[NDArray[Any]]:
        """Allocate the outputs, and fill them."""
        if record := recorder.get():
            return record(self, inputs)
        outputs = [np.empty(shape, dtype) for shape, dtype in self.outputs]
        arrays = (*inputs, *outputs)
        team = min(self.widest, threads.allowed()) if self._shared else 1
        if self.scratch:
            arrays += (aligned_bytes(team * self.scratch),)
        if team == 1:
            self._launch(self._address, arrays)
        else:
            launch = _launcher(self._task.compiler, together=True)
            crew.gather(self._task.compiler, team)
            launch(self._address, arrays, team)
        return outputs


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Return new memory that starts on a cache line."""
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size]


@cache
def _launcher(compiler: Compiler, *, together: bool) -> Callable[..., None]:
    """Compile the function that runs a job on a tuple of arrays, alone or with a team.

    Asking Python for an array's address takes longer than a small kernel does, so this reads it
    from the object: it is the first field of NumPy's public ``PyArrayObject``.
    """
    code = Function("launch", "ptr", "ptr", *["i64"] * together)
    header, arrays, *team = code.parameters
    addresses = code.stack(MOST_ARRAYS)
    with code.loop(arrays.at(object.__basicsize__, "i8").load()) as index:
        array = arrays.at(tuple.__basicsize__, "i8").at(index).load("ptr")
        addresses.at(index).store(array.at(object.__basicsize__, "i8").load())
    if together:
        crew.run_together(header, addresses, *team)
    else:
        crew.run_alone(header, addresses)
    parameters = (ctypes.c_void_p, ctypes.py_object, *[ctypes.c_int64] * together)
    return Code(compiler, code).function(*parameters)
