"""Recording the native calls of a step once, and repeating them without Python."""

from __future__ import annotations

import ctypes
import math
import os
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import numpy as np

from shallows.backend import Array, Step
from shallows.backend.graph import UntraceableError
from shallows_numpy import threads
from shallows_numpy.ir import Function
from shallows_numpy.native import MOST_ARRAYS, Code, Compiler, Job, aligned_bytes, recorder

_MOST_RECORDINGS = 4
_WORK_BETWEEN_INTERRUPTS = 20_000_000
_CALL_WORK = 200


def replay(step: Step, eager: Step, copy: Callable[[Array], Array], compiler: Compiler) -> Step:
    """Return a `run` that repeats a recording of `step`, or is `eager` if there can be none."""
    recordings: dict[object, _Recording | None] = {}

    def run(state: tuple[Array, ...], sequences: tuple[Array, ...]) -> tuple[Array, ...]:
        steps = len(sequences[0])
        usable = all(isinstance(array, np.ndarray) for array in (*state, *sequences))
        if not (usable and steps and all(len(s) >= steps and s.flags.aligned for s in sequences)):
            return eager(state, sequences)
        key = (
            *[(array.shape, array.dtype) for array in state],
            *[(array.shape[1:], array.strides[1:], array.dtype) for array in sequences],
        )
        try:
            recording = recordings.pop(key)  # While it runs, no other thread can find it.
        except KeyError:
            try:
                recording = _Recording(step, state, sequences, copy, compiler)
            except Exception:  # A real fault in the step shows again when it runs eagerly.
                recording = None
        state = (recording.run if recording else eager)(state, sequences)
        if len(recordings) >= _MOST_RECORDINGS:
            recordings.clear()
        recordings[key] = recording
        return state

    return run


class _Unread(np.ndarray):
    """An array of a step that is being recorded: it gives views, but not its values."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UntraceableError("the step does work that is not recorded")

    __array_ufunc__ = __bool__ = __float__ = __int__ = item = tolist = _refuse

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return part if isinstance(part, np.ndarray) else self._refuse()


class _Recording:
    """A step's tasks, and the memory that they work in.

    Each array that a task uses lies in a buffer: an array of the state, an item, or an earlier
    output. At step i a buffer starts at ``start + i * advance + i % 2 * flip``. So items move along
    their sequences, and each array of the state changes places with the output that succeeds it.
    """

    def __init__(
        self,
        step: Step,
        state: tuple[Array, ...],
        sequences: tuple[Array, ...],
        copy: Callable[[Array], Array],
        compiler: Compiler,
    ) -> None:
        self._repeat = _repeater(compiler)
        self._alone_until = 0.0
        self._buffers: list[Array] = []
        self._jobs: list[tuple[Job, list[tuple[int, int]]]] = []
        before = tuple(self._allocate(array.shape, array.dtype) for array in state)
        items = tuple(self._adopt(sequence[0, ...]) for sequence in sequences)
        self._items = slice(len(state), len(self._buffers))

        successors: list[int] = []
        token = recorder.set(self._record)
        try:
            for index, (old, new) in enumerate(zip(before, step(before, items), strict=True)):
                if (old.shape, old.dtype) != (new.shape, new.dtype):
                    raise UntraceableError("the state changes its shape")
                buffer, _ = self._locate(new)
                whole = new.flags.c_contiguous and new.size == self._buffers[buffer].size
                free = buffer == index or (buffer >= self._items.stop and buffer not in successors)
                successors.append(buffer if whole and free else self._locate(copy(new))[0])
        finally:
            recorder.reset(token)

        self._places = np.array([[buffer.ctypes.data, 0, 0] for buffer in self._buffers])
        for index, buffer in enumerate(successors):
            flip = self._places[buffer, 0] - self._places[index, 0]
            self._places[[index, buffer], 2] = flip, -flip
        self._states = [
            self._buffers[: len(state)],
            [self._buffers[i].reshape(a.shape) for i, a in zip(successors, state, strict=True)],
        ]
        self._buffers[self._items] = [None] * len(items)
        self._tabulate()

    def run(self, state: tuple[Array, ...], sequences: tuple[Array, ...]) -> tuple[Array, ...]:
        for buffer, array in zip(self._states[0], state, strict=True):
            buffer[...] = array
        self._places[self._items, :2] = [(s.ctypes.data, s.strides[0]) for s in sequences]
        steps = len(sequences[0])
        team = min(self._widest, threads.worth(steps * self._shared_work))
        at_once = max(1, int(_WORK_BETWEEN_INTERRUPTS // self._work))
        for first in range(0, steps, at_once):
            with threads.serial_blas:
                alone = time.perf_counter() < self._alone_until
                self._run_steps(first, min(first + at_once, steps), 1 if alone else team)
        return tuple(buffer.copy() for buffer in self._states[steps % 2])

    def _run_steps(self, first: int, stop: int, team: int) -> None:
        count = len(self._tasks)
        tables = (self._tasks, self._places, np.full(2, first * count))
        began, on_a_core = time.perf_counter(), []

        def join_in(_: int) -> None:
            start = time.thread_time()
            self._repeat(*(table.ctypes.data for table in tables), count, stop * count)
            on_a_core.append(time.thread_time() - start)

        threads.share(join_in, team, team)
        # Threads that must wait for cores do worse than one alone. The results are the same.
        now = time.perf_counter()
        if team > 1 and sum(on_a_core) < 0.75 * team * (now - began):
            self._alone_until = now + 8 * (now - began)

    def _record(self, job: Job, inputs: tuple[Array, ...]) -> list[Array]:
        if job.scratch:
            raise UntraceableError("the step needs memory for each thread")
        outputs = [self._allocate(shape, dtype) for shape, dtype in job.outputs]
        self._jobs.append((job, [self._locate(array) for array in (*inputs, *outputs)]))
        return outputs

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        memory = aligned_bytes(math.prod(shape) * dtype.itemsize)
        return self._adopt(memory.view(dtype).reshape(shape))

    def _adopt(self, buffer: Array) -> Array:
        self._buffers.append(buffer)
        stand_in = buffer.view(_Unread)
        stand_in.flags.writeable = False
        return stand_in

    def _locate(self, array: Array) -> tuple[int, int]:
        """Return the one buffer that holds an array, and how many bytes into it the array is."""
        holders = [
            i for i, buffer in enumerate(self._buffers) if np.may_share_memory(array, buffer)
        ]
        if len(holders) != 1:
            raise UntraceableError("the step uses an array that was not recorded")
        return holders[0], array.ctypes.data - self._buffers[holders[0]].ctypes.data

    def _tabulate(self) -> None:
        """List each task's code and row, how many tasks must finish first, and its arrays."""
        self._operands = [np.array(operands) for _, operands in self._jobs]
        tasks: list[tuple[int, ...]] = []
        for (job, _), operands in zip(self._jobs, self._operands, strict=True):
            shared = (len(tasks), operands.ctypes.data, len(operands))
            tasks += [(job.task.address, row.ctypes.data, *shared) for row in job.rows]
        self._tasks = np.array(tasks)
        jobs = [job for job, _ in self._jobs]
        self._work = 1 + sum(job.work + _CALL_WORK for job in jobs)
        wide = [job for job in jobs if len(job.rows) > 1 and job.work > 2 * threads.TASK_WORK]
        self._shared_work = sum(job.work for job in wide)
        self._widest = max((len(job.rows) for job in wide), default=1)


@cache
def _repeater(compiler: Compiler) -> Callable[..., None]:
    """Compile the loop that any number of threads run together.

    `progress` counts the tasks taken and the tasks finished, over all steps. A thread takes the
    next task only once it can start, so a thread that loses its core seldom holds up the rest.
    """
    code = Function("repeat", "ptr", "ptr", "ptr", "i64", "i64")
    tasks, places, progress, count, stop = code.parameters
    taken, finished = progress, progress.at(1)
    arrays = code.stack(MOST_ARRAYS)
    give_way = "SwitchToThread" if os.name == "nt" else "sched_yield"

    with code.repeat() as leave_if:
        ticket = code.emit("i64", 0, f"load atomic i64, {taken} acquire, align 8")
        leave_if(ticket >= stop)
        step = ticket / count
        task = tasks.at((ticket - step * count) * 5)
        done = code.emit("i64", 0, f"load atomic i64, {finished} acquire, align 8")
        ready = done >= step * count + task.at(2).load()
        with code.when(ready ^ 1):
            code.call(give_way)
        with code.when(ready):
            swap = code.emit("", 0, f"cmpxchg {taken}, {ticket}, {ticket + 1} acquire monotonic")
            with code.when(code.emit("i1", 0, f"extractvalue {{i64, i1}} {swap.name}, 1")):
                with code.loop(task.at(4).load()) as index:
                    operand = task.at(3).load("ptr").at(index * 2)
                    place = places.at(operand.load() * 3)
                    start, advance, flip = (place.at(field).load() for field in range(3))
                    moved = start + step * advance + (step & 1) * flip
                    arrays.at(index).store(moved + operand.at(1).load())
                code.call(task.load("ptr"), arrays, task.at(1).load("ptr"))
                code.emit("i64", 0, f"atomicrmw add {finished}, i64 1 release")
    return Code(compiler, code).function(*[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)
