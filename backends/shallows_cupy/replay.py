"""Capturing a run of steps as one CUDA graph, and launching it again and again."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cupy

from shallows.backend import Array, Backend, Namespace, Step
from shallows.backend.graph import UntraceableError
from shallows.backend.plans import watching_formulas
from shallows_cupy.launch import Sealed, Tape

_MOST_STEPS = 32
"""Steps in one graph share the cost of copying its inputs in."""
_MOST_RECORDINGS = 8
_STREAMS = 4
_WORKSPACE_BYTES = 4 << 20


class Replay:
    """The `run` of `Backend.replay`. A step that cannot be recorded goes to `eager`."""

    def __init__(self, backend: Backend, step: Step, eager: Step) -> None:
        self._backend, self._step, self._eager = backend, step, eager
        self._recordings: dict[object, _CapturedSteps | None] = {}
        self._most_steps = _MOST_STEPS
        self._lock = threading.Lock()

    def __call__(self, state: tuple[Array, ...], sequences: tuple[Array, ...]) -> tuple[Array, ...]:
        with self._lock, self._backend.running():
            while sequences[0].shape[0] and (recording := self._recording(state, sequences)):
                state = recording.run(state, sequences)
                sequences = tuple(sequence[recording.steps :] for sequence in sequences)
            return self._eager(tuple(array.copy() for array in state), sequences)

    def _recording(
        self, state: Sequence[Array], sequences: Sequence[Array]
    ) -> _CapturedSteps | None:
        steps = min(sequences[0].shape[0], self._most_steps)
        form = (
            cupy.cuda.get_current_stream().ptr,
            *[(array.shape, array.dtype) for array in state],
            *[(array.shape[1:], array.dtype) for array in sequences],
        )
        if (form, steps) in self._recordings:
            known = self._recordings[form, steps]
            if known is None or known.is_current():
                return known
        if len(self._recordings) >= _MOST_RECORDINGS:
            self._recordings.clear()
        try:
            recording = _CapturedSteps(
                self._backend, self._step, state, [s[:steps] for s in sequences]
            )
        except Exception as error:  # A real fault in the step shows again when it runs eagerly.
            if isinstance(error, RuntimeError):  # CUDA's errors, which may be the capture's alone.
                message = f"A step runs eagerly, as its CUDA graph failed: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            self._recordings[form, steps] = None
            return None
        if recording.steps < steps:
            self._most_steps = recording.steps
        self._recordings[form, recording.steps] = recording
        return recording


class _CapturedSteps:
    """Some steps as a graph, and all the memory that it uses, which a graph does not keep alive.

    No array is written twice, so a launch waits only for those that make its operands. It takes
    fewer steps than the sequences have if their arrays would outgrow the backend's budget.
    """

    def __init__(
        self, backend: Backend, step: Step, state: Sequence[Array], sequences: Sequence[Array]
    ) -> None:
        self._tape = tape = Tape()
        self._state = [cupy.ndarray(array.shape, array.dtype) for array in state]
        self._sequences = [cupy.empty_like(sequence) for sequence in sequences]
        latest = tuple(Sealed(array, tape) for array in self._state)
        self.steps = 0
        with watching_formulas() as self.is_current:
            while self.steps < len(sequences[0]) and tape.nbytes < backend.block_bytes // 8:
                items = tuple(Sealed(each[self.steps], tape) for each in self._sequences)
                latest = step(latest, items)
                self.steps += 1
        if [(each.shape, each.dtype) for each in latest] != [(a.shape, a.dtype) for a in state]:
            raise UntraceableError("the state changes its shape")
        # An input that is handed straight back would be overwritten as the next inputs go in.
        copy = backend.fuse(_copy)
        self._result = tuple((copy(each) if each.maker is None else each).array for each in latest)
        self._workspaces = [cupy.ndarray((_WORKSPACE_BYTES,), "uint8") for _ in range(_STREAMS)]
        self._graph = self._capture()

    def run(self, state: Sequence[Array], sequences: Sequence[Array]) -> tuple[Array, ...]:
        """Take the first steps of the sequences. The next run overwrites the state it returns."""
        for buffer, array in zip(self._state, state, strict=True):
            cupy.copyto(buffer, array)
        for buffer, sequence in zip(self._sequences, sequences, strict=True):
            cupy.copyto(buffer[: self.steps], sequence[: self.steps])
        self._graph.launch()
        return self._result

    def _capture(self) -> Any:
        launches = self._tape.launches
        for launch in launches[: len(launches) // self.steps]:  # Load kernels before the capture.
            launch.enqueue(cupy.cuda.get_current_stream(), self._workspaces[0])

        origin, *others = streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(_STREAMS)]
        origin.begin_capture()
        try:
            for stream in others:
                stream.wait_event(origin.record())
            self._spread(streams)
            for stream in others:
                origin.wait_event(stream.record())
        except BaseException:
            with suppress(RuntimeError):  # A spoilt capture ends with an error, but must be ended.
                origin.end_capture()
            raise
        return origin.end_capture()

    def _spread(self, streams: Sequence[Any]) -> None:
        """Queue each launch behind the last one that it needs, or else on the idlest stream."""
        last = [-1] * len(streams)
        done: list[Any] = []
        for place, (launch, needs) in enumerate(
            zip(self._tape.launches, self._tape.needs, strict=True)
        ):
            lane = last.index(max(needs.intersection(last), default=min(last)))
            for need in needs:
                streams[lane].wait_event(done[need])
            launch.enqueue(streams[lane], self._workspaces[lane])
            done.append(streams[lane].record())
            last[lane] = place


def _copy(xp: Namespace, array: Array) -> Array:
    return array
