"""`Backend.recur`: each step reads a window of the result, and writes just after it."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from shallows.backend import Array, Backend, Recurrence
from shallows_numpy.compile.compiler import Compiler
from shallows_numpy.runtime.recording import current, run_turns
from shallows_numpy.runtime.tape import Place, Program, Tape, require_same_form

Arrays: TypeAlias = tuple[Array, ...]


def recur(backend: Backend, compiler: Compiler | None, step: Recurrence) -> Recurrence:
    """Return a `run` that repeats a recording of `step`, or calls it if there can be none."""
    recordings: dict[object, _Recurrence | None] = {}

    def run(past: Array, constants: Arrays, sequences: Arrays) -> Array:
        depth, steps = len(past), len(sequences[0])
        series = np.empty((depth + steps, *past.shape[1:]), past.dtype)
        series[:depth] = past
        window, recording = series[:depth], None
        if compiler and steps and all(len(each) == steps for each in sequences):
            key = (
                *[(a.shape, a.strides, a.dtype) for a in (window, *constants)],
                *[(a.shape[1:], a.strides, a.dtype) for a in sequences],
            )
            arrays = window, constants, sequences
            recording = current(
                recordings, key, lambda: _Recurrence(Tape(backend, compiler, 1), step, *arrays)
            )
        if recording:
            run_turns(recording.program, steps, (series, *constants, *sequences))
            return series
        for now, items in enumerate(zip(*sequences, strict=True)):
            series[now + depth] = step(series[now : now + depth], constants, items)[0]
        return series

    return run


class _Recurrence:
    """A step as a program, whose turn i makes value i after the past."""

    def __init__(
        self, tape: Tape, step: Recurrence, past: Array, constants: Arrays, sequences: Arrays
    ) -> None:
        size = past[0].nbytes
        window = tape.given(past, Place(0, advance=size))
        fixed = tuple(tape.given(array, Place(i)) for i, array in enumerate(constants, 1))
        with tape.recording():
            value = step(window, fixed, tape.items(sequences, 1 + len(constants)))
            require_same_form(past[:1], value)
            tape.put(value, Place(0, past.nbytes, advance=size))
        self.program = Program(tape)
