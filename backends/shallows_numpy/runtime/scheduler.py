"""Sharing a job's tasks among the thread pool, in machine code.

Waking a thread takes as long as many a job. So a worker polls for a moment after its last task,
giving way to any thread that wants its core. It watches a few shared words, which offer one job at
a time. Nobody waits for a worker to arrive: the job's owner takes whatever tasks are left.
"""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache

import numpy as np

from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import Function, Value
from shallows_numpy.runtime import threads

LARGEST_TEAM = 256
_POLL_NANOSECONDS = 2_000_000
"""How long a worker waits for another task: enough to span the Python between two epochs."""
_BUSY_NANOSECONDS = 800_000
"""Giving way for this long, about a time slice, shows that another thread wants the core."""
_REST_NANOSECONDS = 30_000_000
"""How long no worker is woken after that, but for a job that will outlast the rest."""
_GIVE_WAY, _CLOCK = (
    ("SwitchToThread", "_timespec64_get") if os.name == "nt" else ("sched_yield", "timespec_get")
)
# The shared words. The offer packs the first task left, the end of them, and the number of threads.
_OWNED, _OFFER, _FINISHED, _HEADER, _ARRAYS, _CONTESTED, _BUSY_AT, _WORKERS = range(8)
_FIELD = 24

_shared = np.zeros(_WORKERS + LARGEST_TEAM, np.int64)
_workers: dict[int, Future[None]] = {}


def wake(compiler: Compiler, team: int, work: float = 0) -> None:
    """Start the workers for a team of so many threads, unless cores are scarce."""
    if 0 <= time.time_ns() - _shared[_BUSY_AT] < _REST_NANOSECONDS - work:
        return
    for thread in range(1, team):
        if thread not in _workers or _workers[thread].done():
            _workers[thread] = threads.start(_worker(compiler), thread)


def run_alone(header: Value, arrays: Value) -> None:
    """Write the code that runs a job's tasks in turn."""
    with header.code.loop(header.at(3).load()) as index:
        _run_task(header, arrays, index, index.like(0))


def run_together(header: Value, arrays: Value, team: Value) -> None:
    """Write the code that offers a job's tasks to the team, unless another job is on offer."""
    code = header.code
    shared, count = code.address(_shared.ctypes.data), header.at(3).load()
    owned = code.either(team > 1, lambda: shared.at(_OWNED).swap(0, 1), lambda: team > 1)
    with code.when(owned ^ 1):
        with code.when(team > 1):  # Another of the program's threads needs a core.
            shared.at(_CONTESTED).publish(1)
        run_alone(header, arrays)
    with code.when(owned):
        shared.at(_HEADER).store(header)
        shared.at(_ARRAYS).store(arrays)
        shared.at(_FINISHED).publish(0)
        shared.at(_OFFER).publish(((team << _FIELD) + count) << _FIELD)
        with code.repeat() as leave_if:
            leave_if(_try_a_task(shared, code.constant(0)) ^ 1)
        with code.repeat() as leave_if:
            leave_if(shared.at(_FINISHED).observe().equals(count))
            code.call(_GIVE_WAY)
        shared.at(_OWNED).publish(0)


@cache
def _worker(compiler: Compiler) -> Callable[[int], None]:
    """Compile the function that takes tasks as one numbered thread, until they stop coming."""
    code = Function("work", "i64")
    (thread,), shared = code.parameters, code.address(_shared.ctypes.data)
    clock, last_busy = code.stack(2), code.stack(1)

    def now() -> Value:
        code.call(_CLOCK, clock, code.constant(1, "i32"))
        return clock.load() * 10**9 + clock.at(1).load("i32").cast("zext", "i64")

    last_busy.store(now())
    taken = shared.at(_WORKERS).at(thread)  # Two callers of `wake` may each start this one.
    with code.when(taken.swap(0, 1)):
        with code.repeat() as leave_if:
            contested = shared.at(_CONTESTED).observe() > 0
            with code.when(contested):
                shared.at(_CONTESTED).publish(0)
                shared.at(_BUSY_AT).publish(now())
            leave_if(contested)
            busy = _try_a_task(shared, thread)
            with code.when(busy):
                last_busy.store(now())
            with code.when(busy ^ 1):
                before = now()
                code.call(_GIVE_WAY)
                after = now()
                displaced = after - before > _BUSY_NANOSECONDS  # Another thread had this core.
                with code.when(displaced):
                    shared.at(_BUSY_AT).publish(after)
                idle = after - last_busy.load()
                wanted = code.address(ctypes.addressof(threads.queued)).observe() > 0
                leave_if(displaced | wanted | (idle < 0) | (idle > _POLL_NANOSECONDS))
        taken.publish(0)
    return Code(compiler, code).function(ctypes.c_int64)


def _try_a_task(shared: Value, thread: Value) -> Value:
    """Run a task, unless another thread gets it first. Return whether there was one.

    The owner takes the first and workers the last, so that each tends to keep its part of the data.
    """
    offer = shared.at(_OFFER).observe()
    first, end = offer & (2**_FIELD - 1), (offer >> _FIELD) & (2**_FIELD - 1)
    on_offer: Value = (first < end) & (thread < offer >> 2 * _FIELD)
    is_owner = thread.equals(0)
    rest = is_owner.select(offer + 1, offer - 2**_FIELD)
    with shared.code.when(on_offer), shared.code.when(shared.at(_OFFER).swap(offer, rest)):
        header, arrays = shared.at(_HEADER).load("ptr"), shared.at(_ARRAYS).load("ptr")
        _run_task(header, arrays, is_owner.select(first, end - 1), thread)
        shared.at(_FINISHED).increment()
    return on_offer


def _run_task(header: Value, arrays: Value, index: Value, thread: Value) -> None:
    row = header.at(1).load("ptr").at(index * header.at(2).load())
    header.code.call(header.load("ptr"), arrays, row, thread)


def _forget() -> None:
    _shared[:] = 0
    _workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
