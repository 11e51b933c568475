"""`Backend.replay` and `Backend.recur` as CUDA graphs of many steps, which work in place."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeAlias

import cupy

from shallows.backend import Array, Backend, Recurrence
from shallows.backend.graph import UntraceableError
from shallows.backend.loops import Output
from shallows.backend.plans import remembered
from shallows_cupy import calls, capture, ordering
from shallows_cupy.copying import assign, copies

Arrays: TypeAlias = tuple[Array, ...]
Steps: TypeAlias = Callable[[Arrays, Arrays], None]

_TRAINING_STEPS, _TIME_STEPS = 8, 32
"""Steps in one graph share the cost of its launch, but each takes Python's time to capture."""


class _GraphedSteps:
    """For each form of arrays: a place to hold them, and a graph for each number of steps."""

    def __init__(self, backend: Backend, eager: Callable[..., Any]) -> None:
        self._backend, self._eager = backend, eager
        self._forms: dict[object, _Held] = {}
        self._lock = threading.RLock()

    def release(self) -> None:
        with self._lock:
            self._forms.clear()

    @contextmanager
    def _holding(self, forms: Sequence[Output], sequences: Arrays) -> Iterator[_Held]:
        calls.release_at_end(self)
        with self._lock, self._backend.running():
            items = [(array.shape[1:], array.dtype) for array in sequences]
            key = cupy.cuda.get_current_stream().ptr, *forms, *items
            yield remembered(self._forms, key, partial(_Held, forms), calls.MOST_FORMS)


class Replay(_GraphedSteps):
    """The `run` of `Backend.replay`."""

    def __call__(self, state: Arrays, sequences: Arrays) -> Arrays:
        if not capture.active.get():
            with suppress(_ChangedError), self._holding(_forms(state), sequences) as held:
                assign(held.arrays, state)
                for start in range(0, len(sequences[0]), _TRAINING_STEPS):
                    held.advance(self._steps, sequences, slice(start, start + _TRAINING_STEPS))
                return tuple(copies(*held.arrays))
        return self._eager(state, sequences)  # type: ignore[no-any-return]

    def _steps(self, held: Arrays, items: Arrays) -> None:
        with ordering.side_by_side() if capture.is_capturing() else nullcontext():
            _assign_alike(held, copies(*self._eager(held, items)))  # They may be views of `held`.


class Recur(_GraphedSteps):
    """The `run` of `Backend.recur`. It holds a window, with room after it for a graph's values."""

    def __init__(self, backend: Backend, eager: Recurrence, step: Recurrence) -> None:
        super().__init__(backend, eager)
        self._step = step

    def __call__(self, past: Array, constants: Arrays, sequences: Arrays) -> Array:
        (depth, *shape), steps = past.shape, len(sequences[0])
        forms = [((depth + _TIME_STEPS, *shape), past.dtype), *_forms(constants)]
        if not capture.active.get():
            with suppress(_ChangedError), self._holding(forms, sequences) as held:
                series = cupy.ndarray((depth + steps, *shape), past.dtype)
                room, *fixed = held.arrays
                assign([series[:depth], *fixed], [past, *constants])
                for start in range(0, steps, _TIME_STEPS):
                    part = series[start : start + len(room)]
                    assign([room[:depth]], [part[:depth]])
                    held.advance(self._steps, sequences, slice(start, start + _TIME_STEPS))
                    assign([part[depth:]], [room[depth : len(part)]])
                return series
        return self._eager(past, constants, sequences)

    def _steps(self, held: Arrays, items: Arrays) -> None:
        room, depth = held[0], len(held[0]) - _TIME_STEPS
        for now in range(len(items[0])):
            value = self._step(room[now : now + depth], held[1:], tuple(a[now, ...] for a in items))
            _assign_alike([room[now + depth : now + depth + 1]], [value])


class _Held:
    """Arrays that stay in one place, and for each number of steps the graph that works on them."""

    def __init__(self, forms: Sequence[Output]) -> None:
        self.arrays = tuple(cupy.ndarray(*form) for form in forms)
        self._graphs: dict[int, _StepGraph | None] = {}
        self._met: set[int] = set()

    def advance(self, steps: Steps, sequences: Arrays, part: slice) -> None:
        """Take a `part` of the steps, by a graph if just as many have been taken before."""
        items = tuple(sequence[part] for sequence in sequences)
        count = len(items[0])
        graph = self._graphs.get(count)
        is_due = count in self._met and count not in self._graphs
        if is_due or (graph and not graph.capture.is_current()):
            graph = capture.attempt(partial(_StepGraph, steps, self.arrays, items), warn=True)
            self._graphs[count] = graph
        self._met.add(count)
        if graph:
            graph.run(items)
        else:
            steps(self.arrays, items)


class _StepGraph:
    """A graph of so many steps, which starts from the state in `held` and leaves it there."""

    def __init__(self, steps: Steps, held: Arrays, items: Arrays) -> None:
        self.capture, self._items = capture.Capture(), tuple(map(cupy.empty_like, items))
        start, work = copies(*held), partial(steps, held, self._items)

        def outcome(take_steps: Callable[[], object]) -> list[Array]:
            try:
                take_steps()
                return [cupy.asnumpy(array) for array in held]
            finally:
                assign(held, start)

        assign(self._items, items)
        expected = outcome(partial(self.capture.rehearse, work))
        if self.capture.going is not None:
            raise UntraceableError("the step has a loop")
        self.capture.make(work)
        capture.require_equal(outcome(self.capture.graphs[0].launch), expected)

    def run(self, items: Arrays) -> None:
        assign(self._items, items)
        self.capture.graphs[0].launch()


class _ChangedError(UntraceableError):
    """A step's results have other shapes or dtypes than the place that they must go to."""


def _assign_alike(targets: Sequence[Array], arrays: Sequence[Array]) -> None:
    if _forms(targets) != _forms(arrays):
        raise _ChangedError
    assign(targets, arrays)


def _forms(arrays: Sequence[Array]) -> list[Output]:
    return [(array.shape, array.dtype) for array in arrays]
