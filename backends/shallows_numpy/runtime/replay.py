"""Recording the native calls of a step once, and repeating them without Python."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import numpy as np

from shallows.backend import Array, Step
from shallows.backend.graph import UntraceableError
from shallows.backend.plans import watching_formulas
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import Function
from shallows_numpy.runtime import scheduler, threads
from shallows_numpy.runtime.job import MOST_ARRAYS, Job, aligned_bytes, recorder

_MOST_RECORDINGS = 4
_WORK_BETWEEN_INTERRUPTS = 5_000_000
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
            if recording and not recording.is_current():
                raise KeyError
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
    """A step's jobs, and the memory that they work in.

    Each array that a job uses lies in a buffer: an array of the state, an item, or an earlier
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
        self._compiler, self._repeat = compiler, _repeater(compiler)
        self._buffers: list[Array] = []
        self._jobs: list[tuple[Job, Array]] = []
        before = tuple(self._allocate(array.shape, array.dtype) for array in state)
        items = tuple(self._adopt(sequence[0, ...]) for sequence in sequences)
        self._items = slice(len(state), len(self._buffers))

        successors: list[int] = []
        token = recorder.set(self._record)
        try:
            with watching_formulas() as self.is_current:
                after = step(before, items)
            for index, (old, new) in enumerate(zip(before, after, strict=True)):
                if (old.shape, old.dtype) != (new.shape, new.dtype):
                    raise UntraceableError("the state changes its shape")
                buffer, _ = self._locate(new)
                whole = new.flags.c_contiguous and new.size == self._buffers[buffer].size
                free = buffer == index or (buffer >= self._items.stop and buffer not in successors)
                if not (whole and free):
                    if not (new := copy(new)).flags.c_contiguous:
                        raise UntraceableError("the state changes its order")
                    buffer, _ = self._locate(new)
                successors.append(buffer)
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

        jobs = [job for job, _ in self._jobs]
        self._table = np.array(
            [
                (job.header.ctypes.data, job.widest, at.ctypes.data, len(at))
                for job, at in self._jobs
            ]
        )
        self._work = 1 + sum(job.work + _CALL_WORK for job in jobs)
        self._widest = max((job.widest for job in jobs), default=1)
        self._scratch_each = max((job.scratch for job in jobs), default=0)
        self._scratch = aligned_bytes(0)

    def run(self, state: tuple[Array, ...], sequences: tuple[Array, ...]) -> tuple[Array, ...]:
        for buffer, array in zip(self._states[0], state, strict=True):
            buffer[...] = array
        self._places[self._items, :2] = [(s.ctypes.data, s.strides[0]) for s in sequences]
        steps = len(sequences[0])
        team = min(self._widest, threads.allowed()) if self._widest > 1 else 1
        if len(self._scratch) < team * self._scratch_each:
            self._scratch = aligned_bytes(team * self._scratch_each)
        addresses = [array.ctypes.data for array in (self._table, self._places, self._scratch)]
        at_once = max(1, int(_WORK_BETWEEN_INTERRUPTS // self._work))
        for first in range(0, steps if self._jobs else 0, at_once):
            scheduler.wake(self._compiler, team)
            with threads.serial_blas():
                self._repeat(*addresses, len(self._jobs), first, min(at_once, steps - first), team)
        return tuple(buffer.copy() for buffer in self._states[steps % 2])

    def _record(self, job: Job, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        outputs = tuple(self._allocate(shape, dtype) for shape, dtype in job.outputs)
        self._jobs.append((job, np.array([self._locate(array) for array in (*inputs, *outputs)])))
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


@cache
def _repeater(compiler: Compiler) -> Callable[..., None]:
    """Compile the loop over steps and jobs.

    A row of the table holds a job's header, its widest team, and where and how many its arrays'
    buffers and offsets are. A row of `places` holds a buffer's start, advance and flip.
    """
    code = Function("repeat", *["ptr"] * 3, *["i64"] * 4)
    table, places, scratch, jobs, first, steps, team = code.parameters
    arrays = code.stack(MOST_ARRAYS)
    with code.loop(steps) as turn, code.loop(jobs) as job:
        step, row = first + turn, table.at(job * 4)
        operands, count = row.at(2).load("ptr"), row.at(3).load()
        with code.loop(count) as index:
            buffer, offset = (operands.at(index * 2 + field).load() for field in range(2))
            start, advance, flip = (places.at(buffer * 3 + field).load() for field in range(3))
            arrays.at(index).store(start + step * advance + (step & 1) * flip + offset)
        arrays.at(count).store(scratch)
        scheduler.run_together(row.load("ptr"), arrays, team.apply("smin", row.at(1).load()))
    return Code(compiler, code).function(*[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 4)
