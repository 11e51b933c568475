"""A stand-in for ``cupy.cuda``: two devices, their streams, and graphs captured from them."""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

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


class MemoryPool:
    """Keeps no account of what is in use, so its limit applies to each allocation alone."""

    _limit = 0

    def __init__(self):
        self._memory = []

    def malloc(self, size):
        return self._memory

    def set_limit(self, size=None):
        self._limit = size

    def total_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def _admit(self, size):
        if 0 < self._limit < size:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")


@contextmanager
def using_allocator(allocator):
    _current.allocators.append(allocator)
    try:
        yield
    finally:
        _current.allocators.pop()


def allocated(host):
    """Let a pool other than the default keep its memory for as long as it lasts."""
    if _current.allocators:
        _current.allocators[-1](host.nbytes).append(host)


class Graph:
    """Work with its arguments frozen. Like a real graph, it does not keep its memory alive."""

    def __init__(self):
        self._work, self._memory = [], []

    def launch(self, stream=None):
        assert all(ref() is not None for ref in self._memory), "a graph's memory has been freed"
        counts.update(["graphs", "calls"])
        for work in self._work:
            _do(work)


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

    def _queue(self, work, memory=()):
        if self._graph:
            self._graph._work.append(work)
            self._graph._memory += map(weakref.ref, memory)
        else:
            counts["calls"] += 1
            _do(work)


def _do(work):
    with np.errstate(all="ignore"):
        work()


_null_stream = Stream(null=True)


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
)
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
cuda = SimpleNamespace(
    Device=Device,
    Graph=Graph,
    MemoryPool=MemoryPool,
    Stream=Stream,
    get_current_stream=get_current_stream,
    memory=memory,
    nvrtc=SimpleNamespace(getSupportedArchs=lambda: (75, 80, 90)),
    runtime=runtime,
    using_allocator=using_allocator,
)
