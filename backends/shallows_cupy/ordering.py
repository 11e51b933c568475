"""Letting a graph's kernels run side by side, where none uses memory that another writes.

A captured stream makes one chain of its launches. Small kernels leave most of a card idle, so it is
the length of that chain that takes the time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

from shallows.backend import Array
from shallows_cupy import driver

_current: ContextVar[_Ordering | None] = ContextVar("ordering", default=None)
_IN_TURN = nullcontext()


@contextmanager
def side_by_side() -> Iterator[None]:
    """Within a capture, make what `launching` marks wait only for the launches that it must."""
    token = _current.set(_Ordering() if driver.sets_dependencies() else None)
    try:
        yield
    finally:
        _current.reset(token)


def launching(reads: Iterable[Array], writes: Iterable[Array]) -> AbstractContextManager[None]:
    """Mark launches that touch no other arrays than these.

    Any that are not marked, such as CuPy's own, wait for all earlier ones and hold up all later.
    """
    ordering = _current.get()
    return ordering.launching(reads, writes) if ordering else _IN_TURN


class _Launch(NamedTuple):
    """The graph's nodes that end it, a bit of its own, and the bits of all that it comes after."""

    nodes: frozenset[int]
    bit: int
    after: int


class _Ordering:
    """Which launches have read and written each block of memory, since the last unmarked one."""

    def __init__(self) -> None:
        self._start(frozenset())

    def _start(self, ends: frozenset[int]) -> None:
        self._ends, self._unmarked, self._bit = ends, _Launch(ends, 1, 0), 1
        self._writers: dict[int, _Launch] = {}
        self._readers: defaultdict[int, list[_Launch]] = defaultdict(list)

    @contextmanager
    def launching(self, reads: Iterable[Array], writes: Iterable[Array]) -> Iterator[None]:
        if (ends := driver.dependencies()) != self._ends:
            self._start(ends)
        read, written = ({array.data.mem.ptr for array in each} for each in (reads, writes))
        earlier = {self._writers.get(block, self._unmarked) for block in read | written}
        earlier.update(launch for block in written for launch in self._readers.pop(block, ()))
        implied = 0
        for launch in earlier:
            implied |= launch.after
        nearest = [launch for launch in earlier if not launch.bit & implied]
        nodes = frozenset(node for launch in nearest for node in launch.nodes)

        driver.set_dependencies(nodes)
        yield
        self._bit *= 2
        made = _Launch(driver.dependencies(), self._bit, implied + sum(x.bit for x in nearest))
        for block in read:
            self._readers[block].append(made)
        self._writers.update(dict.fromkeys(written, made))
        self._ends = self._ends - nodes | made.nodes
        driver.set_dependencies(self._ends)
