"""Writing down the jobs of a piece of work, as a program that machine code can run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from shallows.backend import Array, Backend
from shallows.backend.graph import UntraceableError
from shallows.backend.loops import Output
from shallows.backend.plans import watching_formulas
from shallows.backend.trees import flatten, unflatten
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import Function
from shallows_numpy.runtime import scheduler
from shallows_numpy.runtime.job import MOST_ARRAYS, Job, recorder
from shallows_numpy.runtime.recorded import Recorded

_ARENA, _NOWHERE = -2, -1
_LINE = 64
_JOB_WORK = 50
"""The nanoseconds that it takes to find a job's arrays and call it."""


class Place(NamedTuple):
    """Where a buffer is at turn i: ``offset + i * advance + i % 2 * flip`` bytes into an array.

    The `array` is one of those that the program is run on, or the running thread's arena, or else
    nothing, which makes `offset` an address.
    """

    array: int = _NOWHERE
    offset: int = 0
    advance: int = 0
    flip: int = 0


@dataclass(eq=False)
class Buffer:
    """Memory that jobs use. One that is given no place gets room in the arena while it is live."""

    origin: int
    """The address that the layouts of its arrays start from."""
    nbytes: int
    place: Place | None = None


class _Instruction(NamedTuple):
    job: Job
    operands: list[tuple[Buffer, int]]
    back: int = 0
    """If the first byte of the last operand is then set, how many instructions to go back."""


class Tape:
    """The jobs that have been asked for, in order. Each is shared among up to `threads` threads."""

    def __init__(self, backend: Backend, compiler: Compiler, threads: int) -> None:
        self.backend, self.compiler, self.threads = backend, compiler, threads
        self.instructions: list[_Instruction] = []
        self.constants: list[Array] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Send here every job that is given one of this tape's arrays."""
        token = recorder.set(self)
        try:
            with watching_formulas() as self.is_current:
                yield
        finally:
            recorder.reset(token)

    def given(self, layout: Array, place: Place | None) -> Recorded:
        """Return an array that is laid out like this one, and will be found at `place`."""
        return Recorded(self, Buffer(layout.ctypes.data, layout.nbytes, place), layout)

    def items(self, sequences: Sequence[Array], first: int) -> tuple[Recorded, ...]:
        """Return each sequence's item at turn i. They are the program's arrays from `first` on."""
        return tuple(
            self.given(sequence[0, ...], Place(array, advance=sequence.strides[0]))
            for array, sequence in enumerate(sequences, first)
        )

    def new(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Recorded:
        """Return an array for a job to fill."""
        return self.given(np.empty(shape, dtype), None)

    def add(self, job: Job, inputs: Sequence[Array]) -> tuple[Recorded, ...] | None:
        """Write down a job and return its outputs; or None if it can run now, on constants."""
        if not any(isinstance(array, Recorded) for array in inputs):
            return None
        outputs = tuple(self.new(*output) for output in job.outputs)
        scratch = [self.new((self.threads * job.scratch,), np.dtype("u1"))] if job.scratch else []
        self._write(job, [*inputs, *outputs, *scratch])
        return outputs

    def gather(
        self, sources: Sequence[Array], pieces: list[tuple[int, int, int]], shape: Any, axis: int
    ) -> Recorded:
        """Join pieces along an axis. Each is a source's number, a start in it and a length."""
        sources = [array if array.flags.c_contiguous else array.copy() for array in sources]
        target = self.new(shape, sources[0].dtype)
        count, step = math.prod(shape[:axis]), target.itemsize * math.prod(shape[axis + 1 :])
        rows, done = [], 0
        for source, start, length in pieces:
            read = source, start * step, sources[source].shape[axis] * step
            rows.append(
                (*read, len(sources), done * step, shape[axis] * step, count, length * step)
            )
            done += length
        self._write(self._copying(rows, target.nbytes), [*sources, target])
        return target

    def assign(self, target: Recorded, source: Array) -> None:
        """Copy into an array that is in C order."""
        require_same_form(target, source)
        job = self._copying([(0, 0, 0, 1, 0, 0, 1, target.nbytes)], target.nbytes)
        self._write(job, [source if source.flags.c_contiguous else source.copy(), target])

    def put(self, array: Array, place: Place) -> None:
        """Have a result end up at `place`: its own buffer if that is free, and else a copy."""
        is_free = isinstance(array, Recorded) and array.buffer.place is None
        if not (is_free and array.flags.c_contiguous and array.nbytes == array.buffer.nbytes):
            array = self._copy(array)
        array.buffer.place = place

    def repeat(self, step: Callable[..., Any], state: Any, *given: Any) -> Any:
        """Record `Backend.repeat` for one member."""
        arrays, outline = flatten(state)
        carried = [self._copy(array) for array in arrays]
        first = len(self.instructions)
        following, again = step(unflatten(outline, carried), *given)
        changes = [
            (old, new)
            for old, new in zip(carried, flatten(following)[0], strict=True)
            if new is not old
        ]
        # What is read from a carried array must be set aside before any of them is overwritten.
        buffers = {array.buffer for array in carried}
        *results, again = (
            self._copy(array) if getattr(array, "buffer", None) in buffers else array
            for array in (*(new for _, new in changes), again)
        )
        for (target, _), result in zip(changes, results, strict=True):
            self.assign(target, result)
        self._copy(again)
        back = len(self.instructions) - first
        self.instructions[-1] = self.instructions[-1]._replace(back=back)
        return unflatten(outline, carried)

    def _copy(self, array: Array) -> Recorded:
        copy = self.new(array.shape, array.dtype)
        self.assign(copy, array)
        return copy

    def _copying(self, rows: list[Any], nbytes: int) -> Job:
        return Job(_copier(self.compiler), np.array(rows), [], work=nbytes / 32)

    def _write(self, job: Job, arrays: Sequence[Array]) -> None:
        if len(arrays) > MOST_ARRAYS or recorder.get() is not self:
            raise UntraceableError("the job cannot go on this tape")
        operands = []
        for array in arrays:
            if not isinstance(array, Recorded):
                self.constants.append(array)
                array = self.given(array, Place(offset=array.ctypes.data))
            elif array.tape is not self:
                raise UntraceableError("the work uses an array of another recording")
            operands.append((array.buffer, array.layout.ctypes.data - array.buffer.origin))
        self.instructions.append(_Instruction(job, operands))

    def allot_arena(self) -> int:
        """Place the other buffers, reusing memory so that it stays in cache. Return the bytes."""
        spans: dict[Buffer, list[int]] = {}
        for now, (_, operands, back) in enumerate(self.instructions):
            for buffer, _ in operands:
                if buffer.place is None:
                    spans.setdefault(buffer, [now, now])[1] = now
            for span in spans.values() if back else ():
                if span[0] <= now - back < span[1]:  # A loop reads it again on its next turn.
                    span[1] = now
        taken: list[tuple[int, int, int]] = []
        size = 0
        for buffer, (first, last) in spans.items():
            taken, start = sorted(each for each in taken if each[2] >= first), 0
            nbytes = -(-buffer.nbytes // _LINE) * _LINE
            for low, high, _ in taken:
                if start + nbytes <= low:
                    break
                start = high
            buffer.place, size = Place(_ARENA, start), max(size, start + nbytes)
            taken.append((start, start + nbytes, last))
        return size


def require_same_form(old: Array, new: Array) -> None:
    """Refuse to record a step whose next state would not fit where the last one was."""
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        raise UntraceableError("the state changes its shape")


class Program:
    """A finished tape. It holds no state, so any number of threads may run it at once.

    Attributes
    ----------
    instructions : ndarray
        For each: its job's header and threads, its table of places and that table's length, and
        how far back it may jump.
    arena : int
        The bytes of working memory that one thread needs.
    work, widest, blas
        As for a `Job`, for one turn.
    team : int
        The most threads that one of its jobs is shared among.
    is_current : callable
        Tells whether the formulas still say what they said.
    """

    def __init__(self, tape: Tape) -> None:
        self.interpreter, self.is_current = _interpreter(tape.compiler), tape.is_current
        self.arena = tape.allot_arena()
        words, self._uses = [], [tape.constants]
        for job, operands, back in tape.instructions:
            table = np.array([buffer.place for buffer, _ in operands])
            table[:, 1] += [offset for _, offset in operands]
            threads = min(job.widest, tape.threads)
            words.append((job.header.ctypes.data, threads, table.ctypes.data, len(table), back))
            self._uses.append([job, table])
        self.instructions = np.array(words)
        jobs = [instruction.job for instruction in tape.instructions]
        self.work = sum(job.work + _JOB_WORK for job in jobs)
        self.widest, self.blas = max(job.widest for job in jobs), any(job.blas for job in jobs)
        self.team = min(tape.threads, self.widest)

    def wake(self) -> None:
        """Start the workers that its jobs are shared with."""
        if self.team > 1:
            scheduler.wake(self.interpreter.compiler, self.team)

    def job(self, turns: Sequence[range], inputs: int, outputs: list[Output], threads: int) -> Job:
        """Return a job with a task for each range of turns. Its last output is the arenas."""
        head = self.instructions.ctypes.data, len(self.instructions), inputs + len(outputs)
        rows = np.array([(*head, self.arena, each.start, len(each)) for each in turns])
        threads, work = min(threads, len(turns)), self.work * sum(map(len, turns))
        outputs = [*outputs, ((threads * self.arena + _LINE,), np.dtype("u1"))]
        job = Job(
            self.interpreter, rows, outputs, work, returns_tuple=True, blas=self.blas, uses=self
        )
        job.widest = min(job.widest, threads)
        return job


@cache
def _interpreter(compiler: Compiler) -> Code:
    """Compile the task of `Program.job`."""
    code = Function("task", "ptr", "ptr", "i64")
    arrays, row, thread = code.parameters
    length, last_array, size, first, turns = (row.at(field).load() for field in range(1, 6))
    arena = ((arrays.at(last_array).load() + (_LINE - 1)) & -_LINE) + thread * size
    addresses, counter = code.stack(MOST_ARRAYS), code.stack(1)
    with code.loop(turns) as count:
        turn = first + count
        counter.store(code.constant(0))
        with code.repeat() as leave_if:
            now = counter.load()
            leave_if(now >= length)
            instruction = row.load("ptr").at(now * 5)
            threads, operands, back = (instruction.at(field).load() for field in (1, 3, 4))
            with code.loop(operands) as index:
                place = instruction.at(2).load("ptr").at(index * len(Place._fields))
                array, offset, advance, flip = (place.at(field).load() for field in range(4))
                start = (array < 0).select(0, arrays.at(array.apply("smax", 0)).load())
                start = array.equals(_ARENA).select(arena, start)
                addresses.at(index).store(start + offset + turn * advance + (turn & 1) * flip)
            scheduler.run_together(instruction.load("ptr"), addresses, threads)
            counter.store(now + 1)
            with code.when(back > 0):
                again = addresses.at(operands - 1).load("ptr").load("i8").differs(0)
                counter.store(again.select(now + 1 - back, now + 1))
    return Code(compiler, code)


@cache
def _copier(compiler: Compiler) -> Code:
    """Compile the task that copies runs of bytes.

    Its row holds the source's and then the target's array, offset and stride; then how many runs
    there are, and their length.
    """
    code = Function("task", "ptr", "ptr", "i64")
    arrays, row, _ = code.parameters
    words = [row.at(field).load() for field in range(8)]
    with code.loop(words[6]) as run:
        source, target = (
            arrays.at(array).load("ptr").at(offset + run * stride, "i8")
            for array, offset, stride in (words[:3], words[3:6])
        )
        code.call("llvm.memcpy.p0.p0.i64", target, source, words[7], code.constant(0, "i1"))
    return Code(compiler, code)
