"""`Backend.record` and `Backend.replay`: running Python once on a tape, and the tape after that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from shallows.backend import Array, Backend, Step
from shallows.backend.plans import remembered
from shallows.backend.trees import flatten, unflatten
from shallows_numpy.compile.compiler import Compiler
from shallows_numpy.runtime import threads
from shallows_numpy.runtime.job import Job, aligned_bytes
from shallows_numpy.runtime.tape import Place, Program, Tape, require_same_form

T = TypeVar("T")

_MOST_RECORDINGS = 32
_WORK_BETWEEN_INTERRUPTS = 200_000_000
"""Python sees Ctrl-C only when machine code returns."""
_LARGE_WORK = 5_000_000
"""Beside this much, Python's time is slight, and a thread for each block of rows does better."""
_form = attrgetter("shape", "dtype")
_works: dict[object, dict[object, Any]] = {}
"""The latest works' recordings. They hold none of a user's data, so later runs can share them."""


def record(
    backend: Backend,
    compiler: Compiler,
    eager: Callable[[Any], Any],
    work: Callable[..., Any],
    shared: tuple[Any, ...],
) -> Callable[[Any], Any]:
    """Return a `run` that records `work` for one member, and then gives each member a task."""
    fixed, outline = flatten(shared)
    layouts = [(array.shape, array.strides, array.dtype) for array in fixed]
    recordings: dict[object, _Work | None] = {}
    with suppress(TypeError):  # Something has no hash.
        if fixed:  # Otherwise the work holds its arrays itself, and must not be kept.
            key = backend, backend.block_bytes, work, outline, *layouts
            recordings = remembered(_works, key, dict, _MOST_RECORDINGS)
    shortcuts: dict[object, tuple[Job, Callable[[], bool]]] = {}

    def run(state: Any) -> Any:
        if state.__class__ is np.ndarray and state.flags.c_contiguous:
            job, is_current = shortcuts.get(_form(state), (None, bool))
            if job and is_current():
                return job.run((state, *fixed))[0]
        arrays, form = flatten(state)
        arrays = [*map(np.ascontiguousarray, arrays)]
        members, team = len(arrays[0]), threads.allowed()
        each = team if members == 1 else 1
        key = each, form, *[(array.shape[1:], array.dtype) for array in arrays]
        recording = current(
            recordings, key, lambda: _Work(Tape(backend, compiler, each), work, shared, state)
        )
        if recording is None or not recording.suits(members, team):
            return eager(state)
        if form is ... and (job := recording.as_small_job(members, len(fixed))):
            shortcuts[_form(state)] = job, recording.program.is_current
        return recording.run(arrays, fixed, team)

    return run


class _Work:
    """One member's work as a program, whose turn i is for member i."""

    def __init__(
        self, tape: Tape, work: Callable[..., Any], shared: tuple[Any, ...], state: Any
    ) -> None:
        (arrays, form), (fixed, outline) = flatten(state), flatten(shared)
        firsts = [np.empty((1, *array.shape[1:]), array.dtype) for array in arrays]
        own = [tape.given(a, Place(i, advance=a.nbytes)) for i, a in enumerate(firsts)]
        common = [tape.given(a, Place(i)) for i, a in enumerate(fixed, len(own))]

        def write() -> None:
            with tape.recording():
                result = work(*unflatten(outline, common), unflatten(form, own))
                results, self._form = flatten(result)
                self._outputs = [(array.shape[1:], array.dtype) for array in results]
                for i, array in enumerate(results, len(own) + len(common)):
                    tape.put(array, Place(i, advance=array.nbytes))

        threads.alone().run(write) if tape.threads == 1 else write()
        self.program = Program(tape)
        self._jobs: dict[tuple[int, int], Job] = {}

    def suits(self, members: int, team: int) -> bool:
        """Whether this is better than calling the work, on a team of so many threads."""
        leaves_threads_idle = 2 * members <= team and self.program.work > _LARGE_WORK
        return not leaves_threads_idle and self.program.work < 5 * _WORK_BETWEEN_INTERRUPTS

    def as_small_job(self, members: int, fixed: int) -> Job | None:
        """Return one job, if this turns one member's array into another with no use for threads.

        Such work, a prediction for one row say, takes less time than looking at the thread limits.
        """
        program = self.program
        is_small = members == program.widest == 1 and not program.blas
        return self._job(1, 1 + fixed, 1) if is_small and self._form is ... else None

    def run(self, arrays: list[Array], fixed: list[Array], team: int) -> Any:
        members = len(arrays[0])
        self.program.wake()
        at_once = team * math.ceil(_WORK_BETWEEN_INTERRUPTS / self.program.work)
        if members <= at_once:
            return unflatten(self._form, self._launch(arrays, fixed, team))
        groups = (slice(first, first + at_once) for first in range(0, members, at_once))
        parts = [self._launch([a[group] for a in arrays], fixed, team) for group in groups]
        return unflatten(self._form, map(np.concat, list(zip(*parts, strict=True))[:-1]))

    def _launch(self, arrays: list[Array], fixed: list[Array], team: int) -> Sequence[Array]:
        job = self._job(len(arrays[0]), len(arrays) + len(fixed), team)
        return job.run((*arrays, *fixed))  # type: ignore[no-any-return]

    def _job(self, members: int, inputs: int, team: int) -> Job:
        if (members, team) not in self._jobs:
            turns = [range(member, member + 1) for member in range(members)]
            outputs = [((members, *shape), dtype) for shape, dtype in self._outputs]
            self._jobs[members, team] = self.program.job(turns, inputs, outputs, team)
        return self._jobs[members, team]


def replay(backend: Backend, compiler: Compiler, eager: Step, step: Step) -> Step:
    """Return a `run` that repeats a recording of `step`, or is `eager` if there can be none."""
    recordings: dict[object, _Steps | None] = {}

    def run(state: tuple[Array, ...], sequences: tuple[Array, ...]) -> tuple[Array, ...]:
        steps, team = len(sequences[0]), threads.allowed()
        usable = all(isinstance(array, np.ndarray) for array in (*state, *sequences))
        if not (usable and steps and all(len(s) >= steps and s.flags.aligned for s in sequences)):
            return eager(state, sequences)
        key = team, *map(_form, state), *[(s.shape[1:], s.strides, s.dtype) for s in sequences]
        recording = current(
            recordings, key, lambda: _Steps(Tape(backend, compiler, team), step, state, sequences)
        )
        return (recording.run if recording else eager)(state, sequences)

    return run


class _Steps:
    """A step as a program, whose turn i takes item i of each sequence.

    The state lies in one half of a block of memory and its successor in the other. The halves
    change places at every turn.
    """

    def __init__(
        self, tape: Tape, step: Step, state: tuple[Array, ...], sequences: tuple[Array, ...]
    ) -> None:
        *self._starts, half = np.cumsum([0, *(-(-a.nbytes // 64) * 64 for a in state)]).tolist()
        before = [
            tape.given(np.empty(array.shape, array.dtype), Place(0, start, flip=half))
            for array, start in zip(state, self._starts, strict=True)
        ]
        with tape.recording():
            after = step(tuple(before), tape.items(sequences, 1))
            for old, new, start in zip(before, after, self._starts, strict=True):
                require_same_form(old, new)
                tape.put(new, Place(0, half + start, flip=-half))
        self.program, self._half = Program(tape), half

    def run(self, state: tuple[Array, ...], sequences: tuple[Array, ...]) -> tuple[Array, ...]:
        memory, steps = aligned_bytes(2 * self._half), len(sequences[0])

        def halves(turn: int) -> list[Array]:
            return [
                np.ndarray(array.shape, array.dtype, memory, turn % 2 * self._half + start)
                for array, start in zip(state, self._starts, strict=True)
            ]

        for target, array in zip(halves(0), state, strict=True):
            target[...] = array
        run_turns(self.program, steps, (memory, *sequences))
        return tuple(halves(steps))


def run_turns(program: Program, turns: int, arrays: tuple[Array, ...]) -> None:
    """Run a program's turns one after another, coming back now and then for Ctrl-C."""
    at_once = math.ceil(_WORK_BETWEEN_INTERRUPTS / 10 / program.work)
    for first in range(0, turns, at_once):
        job = program.job([range(turns)[first : first + at_once]], len(arrays), [], 1)
        program.wake()
        job.run(arrays)


def current(recordings: dict[object, Any], key: object, make: Callable[[], T]) -> T | None:
    """Return a recording whose formulas have not changed, or None if there can be none."""

    def attempt() -> T | None:
        try:
            return make()
        except Exception:  # A real fault in the work shows again when it runs eagerly.
            return None

    known = recordings.get(key)
    if known and not known.program.is_current():
        recordings.clear()
    return remembered(recordings, key, attempt, _MOST_RECORDINGS)  # type: ignore[no-any-return]
