"""A stand-in for ``cupy.cuda``: two devices, their streams, and graphs captured from them."""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from functools import cached_property
from graphlib import TopologicalSorter
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

counts = Counter()
"""How often the host has waited, uploaded, or launched a kernel or graph; and all its "calls"."""


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams, self.allocators = [0], [], []


_current = _Current()
streams = weakref.WeakValueDictionary()


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class Device:
    compute_capability = "90"
    attributes: ClassVar = {
        "ClockRate": 1_980_000,
        "MultiProcessorCount": 132,
        "SingleToDoublePrecisionPerfRatio": 2,
    }

    def __init__(self, device=None):
        self.id = _current.devices[-1] if device is None else getattr(device, "id", device)

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        _current.devices.append(self.id)
        return self

    def __exit__(self, *error):
        _current.devices.pop()


class Card:
    """The devices' memory: blocks by their addresses, each for as long as something holds it."""

    capacity = 1 << 40
    blocks: ClassVar = weakref.WeakValueDictionary()
    spare: ClassVar = []
    """Every pool's list of spare blocks."""
    taken = 0

    @classmethod
    def take(cls, size):
        block = np.empty(max(size, 1), np.uint8)
        cls.blocks[block.ctypes.data] = block
        cls.count(block.size)
        weakref.finalize(block, cls.count, -block.size)
        return block

    @classmethod
    def count(cls, size):
        cls.taken += size


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.device_id, self._owner = ptr, device_id, owner


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


class _PooledMemory:
    def __init__(self, pool, block):
        self.ptr, self.device_id = block.ctypes.data, Device().id
        self._pool, self._block, self._stream = pool, block, get_current_stream()
        pool._used += block.size

    def __del__(self):
        self._pool._used -= self._block.size
        if self._pool is not pool or not self._stream._null:
            self._pool._spare.append((self._stream, self._block))


class MemoryPool:
    """Like CuPy's, it frees spare blocks on request or when the card is full, but not if dropped.

    It reuses a block only in the stream that it was first for. The default pool keeps none for the
    default stream, so that a use after freeing shows. A limit applies to each allocation alone.
    """

    _limit = _used = 0

    def __init__(self):
        self._spare = []
        Card.spare.append(self._spare)

    def malloc(self, size):
        for place, (stream, block) in enumerate(self._spare):
            if stream is get_current_stream() and block.size == size:
                return MemoryPointer(_PooledMemory(self, self._spare.pop(place)[1]), 0)
        block = None
        if Card.taken + size > Card.capacity:
            self.free_all_blocks()
        if 0 < self._limit < size or Card.taken + size > Card.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        return MemoryPointer(_PooledMemory(self, Card.take(size)), 0)

    def set_limit(self, size=None):
        self._limit = size

    def used_bytes(self):
        return self._used

    def total_bytes(self):
        return 0

    def free_all_blocks(self):
        self._spare.clear()


def get_allocator():
    return _current.allocators[-1] if _current.allocators else pool.malloc


@contextmanager
def using_allocator(allocator):
    _current.allocators.append(allocator)
    try:
        yield
    finally:
        _current.allocators.pop()


def allocated(like):
    """Return an array with the layout of a dense one, in memory from the current allocator."""
    pointer = get_allocator()(like.nbytes)
    if graph := get_current_stream()._graph:
        graph._memory.append(weakref.ref(Card.blocks[pointer.ptr]))
    interface = like.__array_interface__ | {"data": (pointer.ptr, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, pointer=pointer))


class Graph:
    """Work with its arguments frozen. Like a real graph, it does not keep its memory alive.

    Its nodes count from 1. Of those that may run, the latest goes first, so a missing edge shows.
    """

    def __init__(self):
        self._work, self._memory, self._waits_for, self._ends = {}, [], {}, set()

    def _add(self, work):
        node = len(self._work) + 1
        self._work[node], self._waits_for[node], self._ends = work, self._ends, {node}

    @cached_property
    def _order(self):
        sorter, ready, order = TopologicalSorter(self._waits_for), [], []
        sorter.prepare()
        while ready := sorted([*ready, *sorter.get_ready()]):
            order.append(ready.pop())
            sorter.done(order[-1])
        return order

    def launch(self, stream=None):
        assert all(ref() is not None for ref in self._memory), "a graph's memory has been freed"
        counts.update(["graphs", "calls"])
        for node in self._order:
            _do(self._work[node])


class Stream:
    """Work is done as it is queued, unless it is being captured."""

    def __init__(self, null=False, non_blocking=False):
        self.ptr, self._null = id(self), null
        self._graph = None
        streams[self.ptr] = self

    def __enter__(self):
        _current.streams.append(self)
        return self

    def __exit__(self, *error):
        _current.streams.pop()

    def synchronize(self):
        host_traffic("waits")

    def begin_capture(self):
        if self._null or self._graph:
            raise CUDARuntimeError("this stream cannot start a capture")
        self._graph = Graph()

    def end_capture(self):
        graph, self._graph = self._graph, None
        if graph is None:
            raise CUDARuntimeError("this stream is not capturing")
        return graph

    def _queue(self, work, pointers=()):
        if self._graph:
            self._graph._add(work)
            self._graph._memory += [weakref.ref(Card.blocks[each.ptr]) for each in pointers]
        else:
            counts["calls"] += 1
            _do(work)


def _do(work):
    with np.errstate(all="ignore"):
        work()


_null_stream = Stream(null=True)
pool = MemoryPool()


def get_current_stream():
    return _current.streams[-1] if _current.streams else _null_stream


def host_traffic(kind):
    """Count a wait or an upload. Neither belongs in a capture."""
    if get_current_stream()._graph:
        raise CUDARuntimeError(f"{kind} are not permitted when a stream is capturing")
    counts.update([kind, "calls"])


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDevice=lambda: _current.devices[-1],
    getDeviceCount=lambda: 2,
    getDeviceProperties=lambda device: {"name": b"a test double", "totalGlobalMem": 1 << 27},
    memGetInfo=lambda: (Card.capacity - Card.taken, Card.capacity),
)
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
cuda = SimpleNamespace(
    Device=Device,
    Graph=Graph,
    MemoryPointer=MemoryPointer,
    MemoryPool=MemoryPool,
    Stream=Stream,
    UnownedMemory=UnownedMemory,
    get_allocator=get_allocator,
    get_current_stream=get_current_stream,
    memory=memory,
    nvrtc=SimpleNamespace(getSupportedArchs=lambda: (75, 80, 90)),
    runtime=runtime,
    using_allocator=using_allocator,
)
