"""The working memory of a graph, which holds addresses but does not keep their memory alive."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import cupy

from shallows.backend import Array


class _Block(NamedTuple):
    size: int
    pointer: Any


class GraphMemory:
    """An allocator that takes blocks from the current one, reuses them, and keeps them all.

    They go back when it does. A `MemoryPool` would not serve: it frees its spare blocks when the
    card is full, though a graph still uses them, and never frees them when it is dropped.
    """

    def __init__(self) -> None:
        self._allocate, self._stream = cupy.cuda.get_allocator(), cupy.cuda.get_current_stream()
        self._kept: list[object] = []
        self._spare: list[_Block] = []

    def __call__(self, size: int) -> Any:
        fits = [block for block in self._spare if size <= block.size]
        if fits:
            self._spare.remove(block := min(fits, key=attrgetter("size")))
        else:
            with self._stream:  # A pool would keep the capturing stream's blocks for that alone.
                self._kept.append(block := _Block(size, self._allocate(size)))
        lease, pointer = _Lease(block, self._spare), block.pointer
        memory = cupy.cuda.UnownedMemory(pointer.ptr, size, lease, pointer.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    def constant(self, make: Callable[[], Array]) -> Array:
        """Make an array at once, outside the capture, and keep it."""
        with self._stream, cupy.cuda.using_allocator(self._allocate):
            self._kept.append(array := make())
        return array

    def pin(self) -> None:
        """Never reuse the blocks that are in use now."""
        self._spare = list(self._spare)


class _Lease:
    """An array's hold on a block, which is spare once the array has gone."""

    def __init__(self, block: _Block, spare: list[_Block]) -> None:
        self._block, self._spare = block, spare

    def __del__(self) -> None:
        self._spare.append(self._block)
