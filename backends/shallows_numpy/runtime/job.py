"""A call that has been planned down to machine code: the unit that is run, shared and recorded."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend.loops import Output
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import Function
from shallows_numpy.runtime import scheduler, threads

MOST_ARRAYS = 64
_LEAST_SHARED_WORK = 30_000
"""Less than this does not repay the Python that wakes the thread pool for one call."""

_empty = np.empty  # Looking it up in NumPy's module is a tenth of a small call.

recorder: ContextVar[Any] = ContextVar("recorder", default=None)
"""While work is being recorded, the tape that takes its jobs in place of running them."""


class Job:
    """Tasks that may run in any order: ``task(arrays, row, thread)`` for each row of a table.

    `arrays` holds the addresses of the inputs, the outputs and any scratch memory. `thread` numbers
    the threads that are at work on the job, from 0.

    Attributes
    ----------
    outputs : list of (shape, dtype)
        The arrays to allocate.
    work : float
        An estimate of its time, in nanoseconds.
    scratch : int
        The bytes of working memory that each thread needs.
    blas : bool
        Whether it calls BLAS on matrices so large that BLAS must be held to one thread.
    widest : int
        The most threads that it is worth.
    header : ndarray of int64
        What machine code needs to run it: the task, the table, and the table's width and length.
    """

    def __init__(
        self,
        task: Code,
        rows: NDArray[np.int64],
        outputs: list[Output],
        work: float,
        scratch: int = 0,
        *,
        returns_tuple: bool = False,
        blas: bool = False,
        uses: object = None,
    ) -> None:
        self.outputs, self.work, self.scratch, self.blas = outputs, work, scratch, blas
        self.widest = max(1, min(len(rows), int(work // threads.TASK_WORK), scheduler.LARGEST_TEAM))
        self.header = np.array([task.address, rows.ctypes.data, rows.shape[1], len(rows)])
        self._task, self._rows, self._returns_tuple = task, rows, returns_tuple
        self._uses = uses  # Whatever the rows hold addresses in must last as long as they do.
        self._launch = _launcher(task.compiler, together=False, is_brief=work < threads.TASK_WORK)
        is_shared = self.widest > 1 and work >= _LEAST_SHARED_WORK
        self._is_small = not (scratch or blas or is_shared)
        self._only_output = outputs[0] if self._is_small and outputs and not returns_tuple else None

    def run(self, inputs: tuple[NDArray[Any], ...]) -> Any:
        """Allocate the outputs, and fill them."""
        tape = recorder.get()
        if self._only_output and tape is None:  # The commonest call, so the shortest.
            shape, dtype = self._only_output
            output = _empty(shape, dtype)
            self._launch(inputs + (output, self.header))  # noqa: RUF005
            return output
        if not (outputs := tape and tape.add(self, inputs)):
            outputs = tuple(starmap(np.empty, self.outputs))
            if self._is_small:
                self._launch((*inputs, *outputs, self.header))
            else:
                self._run_together(inputs + outputs)
        return outputs if self._returns_tuple else outputs[0]

    def _run_together(self, arrays: tuple[NDArray[Any], ...]) -> None:
        compiler, team = self._task.compiler, min(self.widest, threads.allowed())
        launch = _launcher(compiler, together=True, is_brief=False)
        if self.scratch:
            arrays += (aligned_bytes(team * self.scratch),)
        scheduler.wake(compiler, team, self.work)
        with threads.serial_blas(self.blas):
            launch((*arrays, self.header), team)


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Return new memory that starts on a cache line."""
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size]


@cache
def _launcher(compiler: Compiler, *, together: bool, is_brief: bool) -> Callable[..., None]:
    """Return what runs a job, alone or with a team. A brief job keeps the interpreter lock."""
    prototype = ctypes.PYFUNCTYPE if is_brief else ctypes.CFUNCTYPE
    code = _launch_code(compiler, together)
    launch = prototype(None, ctypes.py_object, *[ctypes.c_int64] * together)(code.address)
    vars(launch)["code"] = code  # Of two threads that compile it at once, the cache keeps one's.
    return launch


@cache
def _launch_code(compiler: Compiler, together: bool) -> Code:
    """Compile the running of a job on a tuple of arrays, the last of which is its header.

    Asking Python for an array's address takes longer than a small kernel does, so this reads it
    from the object: it is the first field of NumPy's public ``PyArrayObject``.
    """
    code = Function("launch", "ptr", *["i64"] * together)
    arrays, *team = code.parameters
    count = arrays.at(object.__basicsize__, "i8").load()
    addresses = code.stack(count)
    with code.loop(count) as index:
        array = arrays.at(tuple.__basicsize__, "i8").at(index).load("ptr")
        addresses.at(index).store(array.at(object.__basicsize__, "i8").load())
    header = addresses.at(count - 1).load("ptr")
    if together:
        scheduler.run_together(header, addresses, *team)
    else:
        scheduler.run_alone(header, addresses)
    return Code(compiler, code)
