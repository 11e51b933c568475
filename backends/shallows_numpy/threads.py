"""How many threads to use, and sharing tasks among them.

The BLAS libraries' own threads spin while they wait, which is ruinous when cores are shared. So
BLAS runs on one thread, and products are split like any other work, among threads that sleep.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

# Work is estimated in nanoseconds on a fast core.
TASK_WORK = 10_000
"""The least work that is worth making a task of."""
WAKING_WORK = 100_000
"""The least work that is worth waking a thread for."""

_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def allowed() -> int:
    """Return the number of threads that BLAS has been given, by variables or threadpoolctl."""
    return serial_blas.allowed()


def worth(work: float) -> int:
    """Return the number of threads to use for this much work."""
    return 1 if work < 2 * WAKING_WORK else min(allowed(), int(work // WAKING_WORK))


def share(task: Callable[[int], object], count: int, threads: int) -> None:
    """Call ``task(0)`` to ``task(count - 1)``, each on whichever thread is free, this one too."""
    waiting = list(reversed(range(count)))

    def work() -> None:
        while True:
            try:
                index = waiting.pop()
            except IndexError:
                return
            task(index)

    helpers = []
    try:
        with suppress(RuntimeError):  # No thread starts once the interpreter is shutting down.
            for _ in range(min(threads, count) - 1):
                helpers.append(_pool().submit(work))
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="shallows")


@cache
def blas_libraries() -> list[Any]:
    """Return the controls of the BLAS libraries that were loaded when this was first called."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _SerialBlas:
    """Holds BLAS to one thread while any thread is inside, and then puts its settings back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._saved: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._saved = self._settings()
                for library, threads in self._saved:
                    if threads > 1:
                        library.set_num_threads(1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restore()

    def allowed(self) -> int:
        with self._lock:
            limits = [threads for _, threads in (self._saved if self._inside else self._settings())]
        if not limits:  # Apple's Accelerate cannot be asked.
            values = (os.environ.get(name, "") for name in _VARIABLES)
            limits = [int(value) for value in values if value.isdecimal()]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return max(1, min([cores or 1, *limits]))

    def after_fork(self) -> None:
        """Forget the threads that the child does not have."""
        if self._inside or self._lock.locked():
            self._restore()
        self._lock, self._inside = threading.Lock(), 0

    def _settings(self) -> list[tuple[Any, int]]:
        return [(library, library.get_num_threads() or 1) for library in blas_libraries()]

    def _restore(self) -> None:
        for library, threads in self._saved:
            if threads > 1:
                library.set_num_threads(threads)


serial_blas = _SerialBlas()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=serial_blas.after_fork)
