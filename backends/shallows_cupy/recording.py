"""`Backend.record` and `Backend.replay` as CUDA graphs, each checked against the eager work."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import cupy
import numpy as np

from shallows.backend import Array, Backend, Step
from shallows.backend.graph import UntraceableError
from shallows.backend.plans import remembered
from shallows.backend.trees import flatten, unflatten
from shallows_cupy.capture import Capture

T = TypeVar("T")

_MOST_STEPS = 32
"""Steps in one graph share the cost of copying its items in."""
_MOST_FORMS = 4
_ALIGNMENT = 256
_works: ContextVar[dict[object, _GraphedWork]] = ContextVar("works")


@contextmanager
def sharing_graphs() -> Iterator[None]:
    """Let equal works on arrays of one form share their graphs, until the outermost such ends.

    A graph holds on to its working memory, so it is not kept from one public call to the next.
    """
    token = _works.set(_works.get({}))
    try:
        yield
    finally:
        _works.reset(token)


def record(
    backend: Backend, eager: Callable[[Any], Any], work: Callable[..., Any], shared: tuple[Any, ...]
) -> Callable[[Any], Any]:
    """Return the `run` of `Backend.record`: one upload, a few graphs and, as a rule, one wait."""
    fixed, outline = flatten(shared)
    make = partial(_GraphedWork, backend, work, outline)
    key = backend, backend.block_bytes, work, outline, *[(a.shape, a.dtype) for a in fixed]
    try:
        graphed = remembered(_works.get({}), key, make, _MOST_FORMS)
    except TypeError:  # Something has no hash.
        graphed = make()
    return partial(graphed, eager, fixed)


class _GraphedWork:
    """A work, and its graphs for the latest form of state."""

    def __init__(self, backend: Backend, work: Callable[..., Any], outline: Any) -> None:
        self._backend = backend
        self._work = lambda fixed, state: work(*unflatten(outline, fixed), state)
        self._form: object = None
        self._graphs: _WorkGraphs | None = None
        self._lock = threading.Lock()

    def __call__(self, eager: Callable[[Any], Any], fixed: list[Array], state: Any) -> Any:
        arrays, outline = flatten(state)
        form = outline, *[(array.shape[1:], array.dtype) for array in arrays]
        with self._lock, self._backend.running():
            known = self._graphs
            if form != self._form or (known and not known.serves(len(arrays[0]))):
                known = self._graphs = self._form = None  # The old ones' memory goes first.
                self._graphs = _attempt(partial(_WorkGraphs, self._work, fixed, arrays, outline))
                self._form = form
            return self._graphs.run(fixed, arrays) if self._graphs else eager(state)


class _WorkGraphs:
    """The graphs for some number of members. Fewer are made up to that number with copies."""

    def __init__(
        self,
        work: Callable[[list[Array], Any], Any],
        fixed: list[Array],
        arrays: list[Array],
        outline: Any,
        capture: Capture,
    ) -> None:
        self._members, self._capture, self._inputs = len(arrays[0]), capture, _Packed(arrays)
        self._fixed, self._copied_from = [array.copy(order="K") for array in fixed], fixed

        def packed_work() -> _Packed:
            state = unflatten(outline, self._inputs.arrays)
            results, self._outline = flatten(work(self._fixed, state))
            results += [] if capture.going is None else [capture.going]
            packed = _Packed(results)
            _assign(packed.arrays, results)
            return packed

        self._inputs.upload(arrays)
        expected = capture.rehearse(packed_work).download()
        self._outputs = capture.make(packed_work)
        self._first_results = self._launch()
        _require_equal(self._first_results, expected)

    def serves(self, members: int) -> bool:
        return members <= self._members < 2 * members and self._capture.is_current()

    def run(self, fixed: list[Array], arrays: list[Array]) -> Any:
        if results := self._first_results:  # The check has run on these very arrays.
            self._first_results = []
            return unflatten(self._outline, results)
        if fixed is not self._copied_from:
            _assign(self._fixed, fixed)
            self._copied_from = fixed
        members = len(arrays[0])
        self._inputs.upload([np.resize(a, (self._members, *a.shape[1:])) for a in arrays])
        return unflatten(self._outline, (array[:members] for array in self._launch()))

    def _launch(self) -> list[Array]:
        first, *loop = self._capture.graphs
        first.launch()
        if not loop:
            return self._outputs.download()
        # A needless turn costs less than a wait. Of several members, one nearly always needs more.
        turn, last = loop
        turns = min(self._members, 3)
        while True:
            for _ in range(turns):
                turn.launch()
            last.launch()
            results = self._outputs.download()
            if not results[-1].any():
                return results
            turns = min(2 * turns, 4)


class _Packed:
    """Arrays in one piece of device memory, which goes to or from the host in one transfer."""

    def __init__(self, like: Sequence[Array]) -> None:
        sizes = [-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in like]
        *starts, size = np.cumsum([0, *sizes]).tolist()
        self._parts = [
            (slice(start, start + array.nbytes), array.dtype, array.shape)
            for start, array in zip(starts, like, strict=True)
        ]
        self._memory = cupy.ndarray((size,), np.uint8)
        self.arrays = self._views(self._memory)

    def upload(self, arrays: Sequence[Array]) -> None:
        memory = np.zeros(self._memory.shape, np.uint8)
        for target, array in zip(self._views(memory), arrays, strict=True):
            target[...] = array
        self._memory.set(memory)

    def download(self) -> list[Array]:
        return self._views(cupy.asnumpy(self._memory))

    def _views(self, memory: Array) -> list[Array]:
        return [memory[part].view(dtype).reshape(shape) for part, dtype, shape in self._parts]


class GraphedSteps:
    """The `run` of `Backend.replay`: graphs of many steps each, which keep the state in place."""

    def __init__(self, backend: Backend, eager: Step) -> None:
        self._backend, self._eager = backend, eager
        self._forms: dict[object, tuple[list[Array], dict[int, _StepGraph | None]]] = {}
        self._lock = threading.Lock()

    def __call__(self, state: tuple[Array, ...], sequences: tuple[Array, ...]) -> tuple[Array, ...]:
        with self._lock, self._backend.running():
            form = (
                cupy.cuda.get_current_stream().ptr,
                *[(array.shape, array.dtype) for array in state],
                *[(array.shape[1:], array.dtype) for array in sequences],
            )
            if form not in self._forms:
                if len(self._forms) >= _MOST_FORMS:
                    self._forms.clear()
                self._forms[form] = [cupy.ndarray(a.shape, a.dtype) for a in state], {}
            held, graphs = self._forms[form]
            _assign(held, state)
            while steps := min(len(sequences[0]), _MOST_STEPS):
                items = [sequence[:steps] for sequence in sequences]
                known = graphs.get(steps)
                if steps not in graphs or (known and not known.capture.is_current()):
                    graphs[steps] = _attempt(partial(_StepGraph, self._eager, held, items))
                if (graph := graphs[steps]) is None:
                    break
                graph.run(items)
                sequences = tuple(sequence[steps:] for sequence in sequences)
            return self._eager(tuple(array.copy() for array in held), sequences)


class _StepGraph:
    """A graph of so many steps, which starts from the state in `held` and leaves it there."""

    def __init__(self, eager: Step, held: list[Array], items: list[Array], capture: Capture):
        self.capture, self._items = capture, tuple(cupy.empty_like(each) for each in items)
        start = [array.copy() for array in held]

        def steps() -> None:
            results = [array.copy() for array in eager(tuple(held), self._items)]
            if [(a.shape, a.dtype) for a in results] != [(a.shape, a.dtype) for a in held]:
                raise UntraceableError("the state changes its shape")
            _assign(held, results)

        def outcome(take_steps: Callable[[], object]) -> list[Array]:
            try:
                take_steps()
                return [cupy.asnumpy(array) for array in held]
            finally:
                _assign(held, start)

        _assign(self._items, items)
        expected = outcome(partial(capture.rehearse, steps))
        capture.make(steps)
        if len(capture.graphs) > 1:
            raise UntraceableError("the step has a loop")
        _require_equal(outcome(capture.graphs[0].launch), expected)

    def run(self, items: list[Array]) -> None:
        _assign(self._items, items)
        self.capture.graphs[0].launch()


def _assign(targets: Sequence[Array], arrays: Sequence[Array]) -> None:
    for target, array in zip(targets, arrays, strict=True):
        cupy.copyto(target, array)


def _require_equal(found: Sequence[Array], expected: Sequence[Array]) -> None:
    """The same launches on the same numbers give the same bits, so any difference is a fault."""
    if not all(map(partial(np.array_equal, equal_nan=True), found, expected)):
        raise RuntimeError("its results differ from the eager ones")


def _attempt(make: Callable[[Capture], T]) -> T | None:
    """Return the graphs, or None. Warn if the work ran eagerly but would not as a graph."""
    capture = Capture()
    try:
        return make(capture)
    except UntraceableError:
        return None
    except Exception as error:  # A fault in the rehearsal shows again when the work runs eagerly.
        if capture.is_rehearsed:
            message = f"Some work runs eagerly, and more slowly, as its CUDA graph failed: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None
