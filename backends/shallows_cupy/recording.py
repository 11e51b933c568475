"""`Backend.record` as CUDA graphs, which are checked against the eager work."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any

import cupy
import numpy as np

from shallows.backend import Array, Backend
from shallows.backend.trees import flatten, unflatten
from shallows_cupy import calls
from shallows_cupy.capture import Capture, attempt, require_equal
from shallows_cupy.copying import assign

_ALIGNMENT = 256


def record(
    backend: Backend, eager: Callable[[Any], Any], work: Callable[..., Any], shared: tuple[Any, ...]
) -> Callable[[Any], Any]:
    """Return the `run` of `Backend.record`: one upload, a few graphs and, as a rule, one wait."""
    fixed, outline = flatten(shared)
    make = partial(_GraphedWork, backend, work, outline)
    key = backend, backend.block_bytes, work, outline, *[(a.shape, a.dtype) for a in fixed]
    return partial(calls.shared(key, make), eager, fixed)


class _GraphedWork:
    """A work, and its graphs for the latest form of state.

    A state that is one bare array gains nothing from packing, so its first run in a public call is
    eager. That is the only run that a network's work on one row has.
    """

    def __init__(self, backend: Backend, work: Callable[..., Any], outline: Any) -> None:
        self._backend = backend
        self._work = lambda fixed, state: work(*unflatten(outline, fixed), state)
        self._form: object = None
        self._graphs: _WorkGraphs | None = None
        self._has_run = False
        self._lock = threading.RLock()

    def __call__(self, eager: Callable[[Any], Any], fixed: list[Array], state: Any) -> Any:
        calls.release_at_end(self)
        if isinstance(state, np.ndarray) and not self._has_run:
            self._has_run = True
            return eager(state)
        arrays, outline = flatten(state)
        form = outline, *[(array.shape[1:], array.dtype) for array in arrays]
        with self._lock, self._backend.running():
            if form != self._form or (self._graphs and not self._graphs.serves(len(arrays[0]))):
                self._graphs = self._form = None  # The old ones' memory goes first.
                self._graphs = attempt(partial(_WorkGraphs, self._work, fixed, arrays, outline))
                self._form = form
                if self._graphs:
                    return self._graphs.rehearsed()
            elif self._graphs and not self._graphs.is_captured:
                self._graphs = attempt(self._graphs.captured, warn=True)
            return self._graphs.run(fixed, arrays) if self._graphs else eager(state)

    def release(self) -> None:
        with self._lock:
            self._graphs, self._form, self._has_run = None, None, False


class _WorkGraphs:
    """The graphs for some number of members. Fewer are made up to that number with copies.

    The first run is the rehearsal, so a work that runs once is never captured.
    """

    def __init__(
        self,
        work: Callable[[list[Array], Any], Any],
        fixed: list[Array],
        arrays: list[Array],
        outline: Any,
    ) -> None:
        self._members, self._capture, self._inputs = len(arrays[0]), Capture(), _Packed(arrays)
        self._work, self._state = work, unflatten(outline, self._inputs.arrays)
        self._fixed, self._copied_from = [cupy.empty_like(array) for array in fixed], fixed
        assign(self._fixed, fixed)
        self._inputs.upload(arrays)
        self._expected = self._capture.rehearse(self._packed_work).download()

    @property
    def is_captured(self) -> bool:
        return bool(self._capture.graphs)

    def rehearsed(self) -> Any:
        return unflatten(self._outline, (array.copy() for array in self._expected))

    def captured(self) -> _WorkGraphs:
        """Make the graphs, and check them on the rehearsal's arrays."""
        self._outputs = self._capture.make(self._packed_work)
        require_equal(self._launch(), self._expected)
        return self

    def serves(self, members: int) -> bool:
        return members <= self._members < 2 * members and self._capture.is_current()

    def run(self, fixed: list[Array], arrays: list[Array]) -> Any:
        if fixed is not self._copied_from:
            assign(self._fixed, fixed)
            self._copied_from = fixed
        members = len(arrays[0])
        if members < self._members:
            arrays = [np.resize(a, (self._members, *a.shape[1:])) for a in arrays]
        self._inputs.upload(arrays)
        return unflatten(self._outline, (array[:members] for array in self._launch()))

    def _packed_work(self) -> _Packed:
        results, self._outline = flatten(self._work(self._fixed, self._state))
        results += [] if self._capture.going is None else [self._capture.going]
        packed = _Packed(results)
        assign(packed.arrays, results)
        return packed

    def _launch(self) -> list[Array]:
        first, *loop = self._capture.graphs
        first.launch()
        if not loop:
            return self._outputs.download()
        # Turns go out before it is known that they are needed, to save waits. In default fits, two
        # are enough for four members in three epochs out of four.
        turn, last = loop
        ahead = [1] if self._members == 1 else [2, 1] if self._members < 8 else [3]
        for turns in chain(ahead, [2], repeat(4)):
            for _ in range(turns):
                turn.launch()
            last.launch()
            results = self._outputs.download()
            if not results[-1].any():
                break
        return results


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
