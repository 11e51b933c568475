"""Sharing a job's tasks among threads, in machine code.

Waking a thread takes as long as many a job. So a helper lingers for a moment after its last task,
giving way to any thread that wants its core, and watches a board where one job at a time is on
offer. Nobody waits for a helper to arrive: the job's owner takes whatever tasks are left.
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
_LINGER_NANOSECONDS = 2_000_000
_CROWDED_NANOSECONDS = 800_000
_REST_NANOSECONDS = 30_000_000
_GIVE_WAY, _CLOCK = (
    ("SwitchToThread", "_timespec64_get") if os.name == "nt" else ("sched_yield", "timespec_get")
)
# The words of the board. The offer packs the first task left, the end of them, and the team's size.
_OWNED, _OFFER, _FINISHED, _HEADER, _ARRAYS, _CONTESTED, _CROWDED_AT, _SEATS = range(8)
_FIELD = 24

_board = np.zeros(_SEATS + LARGEST_TEAM, np.int64)
_helpers: dict[int, Future[None]] = {}


def gather(compiler: Compiler, team: int) -> None:
    """See that the helpers of a team of this size are on their way, unless cores are scarce."""
    if 0 <= time.time_ns() - _board[_CROWDED_AT] < _REST_NANOSECONDS:
        return
    for seat in range(1, team):
        if seat not in _helpers or _helpers[seat].done():
            _helpers[seat] = threads.start(_helper(compiler), seat)


def run_alone(header: Value, arrays: Value) -> None:
    """Write the code that runs a job's tasks in turn."""
    with header.code.loop(header.at(3).load()) as index:
        _run_task(header, arrays, index, index.like(0))


def run_together(header: Value, arrays: Value, team: Value) -> None:
    """Write the code that offers a job's tasks to the team, unless another job is on offer."""
    code = header.code
    board, count = code.address(_board.ctypes.data), header.at(3).load()
    owned = code.either(team > 1, lambda: board.at(_OWNED).swap(0, 1), lambda: team > 1)
    with code.when(owned ^ 1):
        with code.when(team > 1):  # Another of the program's threads needs a core.
            board.at(_CONTESTED).publish(1)
        run_alone(header, arrays)
    with code.when(owned):
        board.at(_HEADER).store(header)
        board.at(_ARRAYS).store(arrays)
        board.at(_FINISHED).publish(0)
        board.at(_OFFER).publish(((team << _FIELD) + count) << _FIELD)
        with code.repeat() as leave_if:
            leave_if(_try_a_task(board, code.constant(0)) ^ 1)
        with code.repeat() as leave_if:
            leave_if(board.at(_FINISHED).observe().equals(count))
            code.call(_GIVE_WAY)
        board.at(_OWNED).publish(0)


@cache
def _helper(compiler: Compiler) -> Callable[[int], None]:
    """Compile the function that takes tasks from one seat, until none has come for a while."""
    code = Function("help", "i64")
    (seat,), board = code.parameters, code.address(_board.ctypes.data)
    clock, last_busy = code.stack(2), code.stack(1)

    def now() -> Value:
        code.call(_CLOCK, clock, code.constant(1, "i32"))
        return clock.load() * 10**9 + clock.at(1).load("i32").cast("zext", "i64")

    last_busy.store(now())
    taken = board.at(_SEATS).at(seat)  # Two callers of `gather` may each send a helper to it.
    with code.when(taken.swap(0, 1)):
        with code.repeat() as leave_if:
            contested = board.at(_CONTESTED).observe() > 0
            with code.when(contested):
                board.at(_CONTESTED).publish(0)
                board.at(_CROWDED_AT).publish(now())
            leave_if(contested)
            busy = _try_a_task(board, seat)
            with code.when(busy):
                last_busy.store(now())
            with code.when(busy ^ 1):
                before = now()
                code.call(_GIVE_WAY)
                after = now()
                crowded = after - before > _CROWDED_NANOSECONDS  # Another thread had this core.
                with code.when(crowded):
                    board.at(_CROWDED_AT).publish(after)
                idle = after - last_busy.load()
                wanted = code.address(ctypes.addressof(threads.queued)).observe() > 0
                leave_if(crowded | wanted | (idle < 0) | (idle > _LINGER_NANOSECONDS))
        taken.publish(0)
    return Code(compiler, code).function(ctypes.c_int64)


def _try_a_task(board: Value, seat: Value) -> Value:
    """Run a task, unless another thread gets it first. Return whether there was one.

    The owner takes the first and helpers the last, so that each tends to keep its part of the data.
    """
    offer = board.at(_OFFER).observe()
    first, end = offer & (2**_FIELD - 1), (offer >> _FIELD) & (2**_FIELD - 1)
    on_offer: Value = (first < end) & (seat < offer >> 2 * _FIELD)
    is_owner = seat.equals(0)
    rest = is_owner.select(offer + 1, offer - 2**_FIELD)
    with board.code.when(on_offer), board.code.when(board.at(_OFFER).swap(offer, rest)):
        header, arrays = board.at(_HEADER).load("ptr"), board.at(_ARRAYS).load("ptr")
        _run_task(header, arrays, is_owner.select(first, end - 1), seat)
        board.at(_FINISHED).increment()
    return on_offer


def _run_task(header: Value, arrays: Value, index: Value, seat: Value) -> None:
    row = header.at(1).load("ptr").at(index * header.at(2).load())
    header.code.call(header.load("ptr"), arrays, row, seat)


def _forget() -> None:
    _board[:] = 0
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
