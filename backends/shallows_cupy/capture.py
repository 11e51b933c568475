"""Capturing whatever a function queues as CUDA graphs, after a rehearsal to check them by."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import cupy

from shallows.backend import Array
from shallows.backend.graph import UntraceableError
from shallows.backend.plans import watching_formulas
from shallows.backend.trees import flatten, unflatten
from shallows_cupy import libraries

T = TypeVar("T")

_WORKSPACE_BYTES = 32 << 20
"""What NVIDIA recommends for cuBLAS on Hopper; earlier cards want less."""

active: ContextVar[Capture | None] = ContextVar("capture", default=None)
"""The capture that is being rehearsed or made."""


class Capture:
    """A function's work as one graph; or as three, if it has a loop: before, a turn, and after.

    A graph does not keep its memory alive. So each has a pool of its own, which nothing else
    allocates from, and which lasts as long as this object.

    Attributes
    ----------
    graphs : list
    going : array or None
        Which members need another turn of the loop.
    is_current : callable
        Tells whether the formulas still say what they said.
    """

    def __init__(self) -> None:
        self.graphs: list[Any] = []
        self.going: Array | None = None
        self.is_rehearsed = False
        self._workspace: Array = None
        self._pools: list[Any] = []
        self._stream: Any = None

    def rehearse(self, function: Callable[[], T]) -> T:
        """Call the function eagerly, with the launches that its graphs will have.

        This also loads every kernel, which cannot be done in a capture.
        """
        self._workspace = cupy.ndarray((_WORKSPACE_BYTES,), "uint8")
        with self._entered():
            result = function()
        self.is_rehearsed = True
        return result

    def make(self, function: Callable[[], T]) -> T:
        """Capture the function. The arrays that it returns get their values from each launch."""
        self._stream = stream = cupy.cuda.Stream(non_blocking=True)
        allocator = cupy.cuda.using_allocator(lambda size: self._pools[-1].malloc(size))
        with self._entered(), stream, allocator, watching_formulas() as self.is_current:
            try:
                self._begin()
                result = function()
                self.graphs.append(stream.end_capture())
            except BaseException:
                with suppress(RuntimeError):  # A spoilt capture ends with an error, but must end.
                    stream.end_capture()
                raise
        return result

    def repeat(self, step: Callable[..., Any], state: Any, *given: Any) -> Any:
        """Do as `Backend.repeat` does. Members that are done take each turn too, and drop it."""
        if self.going is not None:
            raise UntraceableError("the work has more than one loop")
        arrays, outline = flatten(state)
        carried = [array.copy() for array in arrays]
        going = self.going = cupy.ones(len(carried[0]), bool)

        def turn() -> None:
            following, again = step(unflatten(outline, carried), *given)
            updates = [
                (old, cupy.where(going[(..., *[None] * (old.ndim - 1))], new, old))
                for old, new in zip(carried, flatten(following)[0], strict=True)
                if new is not old
            ]
            for target, values in [*updates, (going, going & again)]:
                cupy.copyto(target, values)

        if self._stream is None:
            while going.any():
                turn()
        else:
            self._cut()
            turn()
            self._cut()
        return unflatten(outline, carried)

    @contextmanager
    def _entered(self) -> Iterator[None]:
        self.going, token = None, active.set(self)
        try:
            with libraries.workspace(self._workspace):
                yield
        finally:
            active.reset(token)

    def _begin(self) -> None:
        self._pools.append(cupy.cuda.MemoryPool())
        self._stream.begin_capture()

    def _cut(self) -> None:
        self.graphs.append(self._stream.end_capture())
        self._begin()
