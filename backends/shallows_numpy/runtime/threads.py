"""How many threads to use, and sharing tasks among them.

The BLAS libraries' own threads spin while they wait, which is ruinous when cores are shared. So
BLAS runs on one thread, and products are split like any other work, among threads that give way.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

# Work is estimated in nanoseconds on a fast core.
TASK_WORK = 3_000
"""The least work that is worth making a task of."""
_WAKING_WORK = 100_000
_MOST_AT_ONCE = 8
"""Each item in hand needs its own working memory, and its turns at the interpreter."""
_is_alone = ContextVar("is_alone", default=False)
T = TypeVar("T")

queued = ctypes.c_int64()
"""Nonzero while `share` may be waiting for a helper, so that one that is only lingering leaves."""

_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def allowed() -> int:
    """Return the number of threads that BLAS has been given, by variables or threadpoolctl."""
    if _is_alone.get():
        return 1
    # Apple's Accelerate cannot be asked.
    variables = (os.environ.get(name, "") for name in _VARIABLES)
    limits = serial_blas.settings() or [int(value) for value in variables if value.isdecimal()]
    return max(1, min([_cores(), *limits]))


def worth(work: float) -> int:
    """Return the number of threads to `share` this much work among."""
    return 1 if work < 2 * _WAKING_WORK else min(allowed(), int(work // _WAKING_WORK))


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

    helpers: list[Future[None]] = []
    try:
        queued.value = 1
        helpers += [start(work) for _ in range(min(threads, count) - 1)]
        work()
    finally:
        queued.value = 0
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def one_each(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Map `function` over the items in order, giving each of a few at a time a thread to itself.

    That beats sharing each of their operations, because an item's arrays stay in one core's cache.
    """
    items = iter(items)
    group = list(islice(items, 2))
    team = min(allowed(), _MOST_AT_ONCE) if len(group) > 1 else 1
    items = chain(group, items)
    while group := list(islice(items, team)):
        yield from (
            _at_once(function, group) if len(group) > (team + 1) // 2 else map(function, group)
        )


def _at_once(function: Callable[[Any], T], items: list[Any]) -> list[T]:
    results, context = list(items), copy_context()  # It holds NumPy's rules for warnings.
    context.run(_is_alone.set, True)

    def run(index: int) -> None:
        results[index] = context.copy().run(function, items[index])

    with serial_blas:
        is_crowded = len(serial_blas.inside) > 1
        share(run, len(items), 1 if is_crowded else len(items))
    return results


def start(function: Callable[..., Any], *arguments: object) -> Future[None]:
    """Have a helper call `function` if one comes free, which may be never."""
    future: Future[None] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    # The pool raises if no thread can start, as at shutdown, yet may have queued the call.
    with suppress(RuntimeError):
        _pool().submit(run)
    return future


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, _cores() - 1), thread_name_prefix="shallows")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def blas_libraries() -> tuple[list[Any], list[Any]]:
    """Return the controls of the BLAS libraries now loaded: those SciPy may use, and the rest."""
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    bundled = [
        each for each in found if {"scipy", "scipy.libs"} & {*Path(each.filepath).parts[-3:]}
    ]
    return bundled or found, [each for each in found if bundled and each not in bundled]


def _set_threads(library: Any, threads: int) -> None:
    # Recent threadpoolctl ignores every thread but the first to ask, and any may be the last out.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(threads)


class _SerialBlas:
    """Holds SciPy's BLAS to one thread while any thread is inside, and then puts it back.

    It notes who is inside rather than how many, so an exit that Ctrl-C cuts off is made good by
    that thread's next. The items of `one_each` are covered by the thread that hands them out.
    """

    def __init__(self) -> None:
        self._door, self._lock = threading.Lock(), threading.Lock()
        self._emptied = threading.Condition(self._lock)
        self.inside: set[int] = set()
        self._held: dict[Any, int] = {}

    def __enter__(self) -> None:
        if _is_alone.get():
            return
        with self._door, self._lock:
            for library in blas_libraries()[0]:
                if (threads := library.get_num_threads() or 1) > 1:
                    self._held[library] = threads
                    _set_threads(library, 1)
            self.inside.add(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        if _is_alone.get():
            return
        with self._lock:
            self.inside.discard(threading.get_ident())
            if not self.inside:
                for library, threads in self._held.items():
                    _set_threads(library, threads)
                self._held.clear()
                self._emptied.notify()

    def settings(self) -> list[int]:
        """Return each library's number of threads, as its user set it."""
        with self._lock:
            ours, others = blas_libraries()
            return [self._held.get(each) or each.get_num_threads() or 1 for each in ours + others]

    def close(self) -> None:
        """Let no thread in, and wait for those inside to leave."""
        self.__exit__()
        self._door.acquire()
        self._lock.acquire()
        self._emptied.wait_for(lambda: not self.inside)

    def reopen(self) -> None:
        self._lock.release()
        self._door.release()


serial_blas = _SerialBlas()
llvm_lock = threading.RLock()

# A fork in the middle of a compilation would leave the child a locked LLVM, and one in the middle
# of a product can hang OpenBLAS. The last to be registered is the first to run.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    for stop, go in (llvm_lock.acquire, llvm_lock.release), (serial_blas.close, serial_blas.reopen):
        os.register_at_fork(before=stop, after_in_parent=go, after_in_child=go)
