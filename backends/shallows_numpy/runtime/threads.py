"""The thread pool: how many threads to use, and sharing Python tasks among them."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache
from importlib import import_module
from itertools import chain, islice
from typing import Any, TypeVar

from shallows.backend.thread_limit import ThreadLimit
from shallows_numpy.runtime import blas_threads

# This fails once the main thread has ended, and so does each later use of the class. It cannot wait
# for the first use, as its hook for forks must be registered before those below.
with suppress(RuntimeError):
    import_module("concurrent.futures.thread")

# Work is estimated in nanoseconds on a fast core.
TASK_WORK = 3_000
"""The least work that is worth making a task of."""
WAKING_WORK = 100_000
"""About how long it takes to hand a Python task to a sleeping thread."""
_MOST_AT_ONCE = 8
"""Each item that is being worked on needs its own memory, and its turns at the interpreter."""
_is_alone = ContextVar("is_alone", default=False)
T = TypeVar("T")

queued = ctypes.c_int64()
"""Nonzero while `share` may be waiting for a worker, so that an idle one stops polling."""


def allowed() -> int:
    """Return the number of threads that BLAS has been given, by variables or threadpoolctl."""
    if _is_alone.get():
        return 1
    return min(_cores(), *(blas_threads.serial.limits() or [ThreadLimit.get_num_threads()]))


def worth(work: float) -> int:
    """Return the number of threads to `share` this much work among."""
    return 1 if work < 2 * WAKING_WORK else min(allowed(), int(work // WAKING_WORK))


def serial_blas(needed: bool = True) -> AbstractContextManager[None]:
    """Hold BLAS to one thread. Work that is `alone` is covered by the thread that handed it out."""
    return blas_threads.serial if needed and not _is_alone.get() else nullcontext()


def alone() -> Context:
    """Return a copy of the current context, in which no work is shared with other threads."""
    context = copy_context()  # It holds NumPy's rules for warnings.
    context.run(_is_alone.set, True)
    return context


def share(task: Callable[[int], object], count: int, threads: int) -> None:
    """Call ``task(0)`` to ``task(count - 1)``, each on whichever thread is free, this one too."""
    if min(threads, count) < 2:
        for index in range(count):
            task(index)
        return
    waiting = list(reversed(range(count)))

    def work() -> None:
        while True:
            try:
                index = waiting.pop()
            except IndexError:
                return
            task(index)

    workers: list[Future[None]] = []
    try:
        queued.value = 1
        workers += [start(work) for _ in range(min(threads, count) - 1)]
        work()
    finally:
        queued.value = 0
        waiting.clear()
        for worker in workers:
            if not worker.cancel():
                worker.result()


def one_each(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Map `function` over the items in order, giving each of a few at a time a thread to itself.

    That beats sharing each of their operations, because an item's arrays stay in one core's cache.
    """
    items = iter(items)
    group = list(islice(items, 2))
    threads = min(allowed(), _MOST_AT_ONCE) if len(group) > 1 else 1
    items = chain(group, items)
    while group := list(islice(items, threads)):
        yield from (
            _at_once(function, group) if len(group) > (threads + 1) // 2 else map(function, group)
        )


def _at_once(function: Callable[[Any], T], items: list[Any]) -> list[T]:
    results, context = list(items), alone()

    def run(index: int) -> None:
        results[index] = context.copy().run(function, items[index])

    with serial_blas():
        others_need_cores = len(blas_threads.serial.inside) > 1
        share(run, len(items), 1 if others_need_cores else len(items))
    return results


def start(function: Callable[..., Any], *arguments: object) -> Future[None]:
    """Have a worker call `function` if one comes free, which may be never."""
    future: Future[None] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                blas_threads.limit_this_thread()
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    # The pool raises if no thread can start, as at shutdown, yet may have queued the call.
    with suppress(RuntimeError):
        _pool().submit(run)
    return future


@cache
def _pool() -> futures.Executor:
    return futures.ThreadPoolExecutor(max(1, _cores() - 1), thread_name_prefix="shallows")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


loading_lock = threading.RLock()
"""Held while machine code is compiled or loaded."""

# A fork in the middle of a compilation would leave the child a locked LLVM, and one in the middle
# of a product can hang OpenBLAS. The last hook to be registered runs first: a thread that is
# holding BLAS may need LLVM in order to finish.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    _blas = blas_threads.serial
    for stop, go in (loading_lock.acquire, loading_lock.release), (_blas.close, _blas.reopen):
        os.register_at_fork(before=stop, after_in_parent=go, after_in_child=go)
