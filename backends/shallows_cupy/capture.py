"""Capturing whatever a function queues as CUDA graphs, after a rehearsal to check them by."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import cupy
import numpy as np

from shallows.backend import Array
from shallows.backend.graph import UntraceableError
from shallows.backend.plans import watching_formulas
from shallows.backend.trees import flatten, unflatten
from shallows_cupy import copying, libraries
from shallows_cupy.memory import GraphMemory

T = TypeVar("T")

active: ContextVar[Capture | None] = ContextVar("capture", default=None)
"""The capture that is being rehearsed or made."""


class Capture:
    """A function's work as one graph; or as three, if it has a loop: before, a turn, and after.

    Their memory lasts as long as this object.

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
        self._workspace, self._memory = libraries.shared_workspace(), GraphMemory()
        self._stream: Any = None

    def rehearse(self, function: Callable[[], T]) -> T:
        """Call the function eagerly, with the launches that its graphs will have.

        This also loads every kernel, which cannot be done in a capture.
        """
        with self._entered():
            return function()

    def make(self, function: Callable[[], T]) -> T:
        """Capture the function. The arrays that it returns get their values from each launch."""
        self._stream = stream = cupy.cuda.Stream(non_blocking=True)
        allocator = cupy.cuda.using_allocator(self._memory)
        with self._entered(), stream, allocator:
            try:
                stream.begin_capture()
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
        carried = copying.copies(*arrays)
        going = self.going = cupy.ones(len(carried[0]), bool)

        def turn() -> None:
            following, again = step(unflatten(outline, carried), *given)
            pairs = zip([*carried, going], [*flatten(following)[0], again], strict=True)
            targets, values = zip(
                *[(old, new) for old, new in pairs if new is not old], strict=True
            )
            if any(
                0 <= new.data.ptr - old.data.ptr < old.nbytes for new in values for old in carried
            ):
                values = tuple(copying.copies(*values))
            copying.assign(targets[:-1], values[:-1], going)
            copying.assign([going], values[-1:], going)

        if self._stream is None:
            turn()
            while cupy.asnumpy(going).any():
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
            with libraries.workspace(self._workspace), watching_formulas() as self.is_current:
                yield
        finally:
            active.reset(token)

    def _cut(self) -> None:
        self.graphs.append(self._stream.end_capture())
        self._memory.pin()  # Another turn may follow the last graph, and read what it has let go.
        self._stream.begin_capture()


def is_capturing() -> bool:
    """Say whether launches are going into a graph."""
    capture = active.get()
    return bool(capture and capture._stream)


def constant(make: Callable[[], Array]) -> Array:
    """Return an array that depends on no other's values, so that no graph need make it again."""
    capture = active.get()
    return capture._memory.constant(make) if capture and capture._stream else make()


def require_equal(found: Sequence[Array], expected: Sequence[Array]) -> None:
    """The same launches on the same numbers give the same bits, so any difference is a fault."""
    if not all(map(partial(np.array_equal, equal_nan=True), found, expected)):
        raise RuntimeError("its results differ from the eager ones")


def attempt(make: Callable[[], T], *, warn: bool = False) -> T | None:
    """Return what a rehearsal or a capture makes, or None if the work must run eagerly.

    A rehearsal needs no warning, since its fault shows again when the work does.
    """
    try:
        return make()
    except UntraceableError:
        return None
    except Exception as error:
        if warn:
            message = f"Some work runs eagerly, and more slowly, as its CUDA graph failed: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None
