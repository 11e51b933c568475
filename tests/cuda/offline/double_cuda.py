"""A stand-in for ``cupy.cuda``: two devices, their streams, and graphs captured from them."""

import threading
import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np

counts = Counter()
"""How many times the host has had to wait, uploaded an array, or launched a kernel or graph."""


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams = [0], []


_current = _Current()
streams = weakref.WeakValueDictionary()


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class Device:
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

    def set_limit(self, size=None):
        self._limit = size

    def total_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def _admit(self, size):
        if 0 < self._limit < size:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")


class Graph:
    """Work with its arguments frozen. Like a real graph, it does not keep its memory alive."""

    def __init__(self):
        self._work, self._after, self._memory, self._streams = [], [], [], set()

    def launch(self, stream=None):
        assert all(ref() is not None for ref in self._memory), "a graph's memory has been freed"
        counts["graphs"] += 1
        for node in self._order:
            _do(self._work[node])

    def _finish(self):
        # Of the orders that the captured dependencies allow, take one far from the captured one.
        self._order, waiting = [], dict(enumerate(self._after))
        while waiting:
            ready = next(n for n in reversed(waiting) if waiting.keys().isdisjoint(waiting[n]))
            self._order.append(ready)
            del waiting[ready]


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._graph, self._last = None, set()


class Stream:
    """Work is done as it is queued, unless it is being captured."""

    def __init__(self, null=False, non_blocking=False):
        self.ptr, self._null = id(self), null
        self._graph, self._last, self._queued = None, set(), 0
        streams[self.ptr] = self

    def __enter__(self):
        _current.streams.append(self)
        return self

    def __exit__(self, *error):
        _current.streams.pop()

    def synchronize(self):
        host_traffic("waits")

    def record(self, event=None):
        event = event or Event()
        event._graph, event._last = self._graph, set(self._last)
        return event

    def wait_event(self, event):
        if event._graph:
            self._graph, self._last = event._graph, self._last | event._last
            self._graph._streams.add(self)

    def begin_capture(self):
        if self._null or self._graph:
            raise CUDARuntimeError("this stream cannot start a capture")
        self._graph = Graph()
        self._graph._streams.add(self)

    def end_capture(self):
        graph, joined = self._graph, set(self._last)
        for stream in graph._streams:
            stream._graph, stream._last = None, set()
        for node in reversed(range(len(graph._after))):
            if node not in joined:
                raise CUDARuntimeError("cudaErrorStreamCaptureUnjoined")
            joined |= graph._after[node]
        graph._finish()
        return graph

    def _queue(self, work, memory=()):
        self._queued += 1
        if not self._graph:
            _do(work)
            return
        self._graph._work.append(work)
        self._graph._after.append(self._last)
        self._graph._memory += map(weakref.ref, memory)
        self._last = {len(self._graph._work) - 1}


def _do(work):
    with np.errstate(all="ignore"):
        work()


_null_stream = Stream(null=True)


def get_current_stream():
    return _current.streams[-1] if _current.streams else _null_stream


def host_traffic(kind):
    """Count a wait or an upload. Neither belongs in a capture."""
    if any(stream._graph for stream in streams.values()):
        raise CUDARuntimeError(f"{kind} are not permitted when a stream is capturing")
    counts[kind] += 1


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDevice=lambda: _current.devices[-1],
    getDeviceCount=lambda: 2,
    getDeviceProperties=lambda device: {"name": b"a test double", "totalGlobalMem": 1 << 27},
)
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Graph=Graph,
    MemoryPool=MemoryPool,
    Stream=Stream,
    get_current_stream=get_current_stream,
    memory=memory,
    runtime=runtime,
)
