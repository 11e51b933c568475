"""Reading the BLAS libraries' thread limits, and holding SciPy's to one thread for a while.

BLAS's own threads spin while they wait, which is ruinous when cores are shared. So BLAS runs on one
thread, and products are split like any other work, among threads that give way.
"""

from __future__ import annotations

import itertools
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def libraries() -> tuple[list[Any], list[Any]]:
    """Return the controls of the BLAS libraries now loaded: those SciPy may use, and the rest."""
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    bundled = [
        each for each in found if {"scipy", "scipy.libs"} & {*Path(each.filepath).parts[-3:]}
    ]
    return bundled or found, [each for each in found if bundled and each not in bundled]


def limit_this_thread() -> None:
    """Give the calling thread one BLAS thread for good, where each thread has its own limit."""
    for library in filter(_is_per_thread, libraries()[0]):
        library.set_num_threads(1)


def _is_per_thread(library: Any) -> bool:
    if library.internal_api == "openblas":  # Microsoft's OpenMP has one limit for the process.
        return library.threading_layer == "openmp" and os.name != "nt"
    return bool(library.internal_api == "mkl")


@cache
def _setter(library: Any) -> Any:
    """Return the function that sets a library's limit.

    threadpoolctl lets only the first thread that asks set a limit that the whole process shares,
    but any thread may be the last to leave `serial`. So OpenBLAS's own function is called then.
    """
    if library.internal_api == "openblas" and library.threading_layer != "openmp":
        for prefix, suffix in itertools.product(("", "scipy_"), ("", "64_", "_64")):
            name = f"{prefix}openblas_set_num_threads{suffix}"
            if hasattr(library.dynlib, name):
                return getattr(library.dynlib, name)
    return library.set_num_threads


class _SerialBlas:
    """Holds SciPy's BLAS to one thread for the threads that are inside, and then puts it back.

    A limit that belongs to a thread is put back when that thread leaves, and one that belongs to
    the process when the last does. The threads inside are listed rather than counted, so an exit
    that Ctrl-C cuts off is made good by that thread's next.
    """

    def __init__(self) -> None:
        self._entry, self._lock = threading.Lock(), threading.Lock()
        self._emptied = threading.Condition(self._lock)
        self.inside: set[int] = set()
        self._saved: dict[tuple[Any, int | None], int] = {}

    def __enter__(self) -> None:
        with self._entry, self._lock:
            for library in libraries()[0]:
                if (threads := library.get_num_threads() or 1) > 1:
                    self._saved[library, _owner(library)] = threads
                    _setter(library)(1)
            self.inside.add(threading.get_ident())

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self.inside.discard(threading.get_ident())
            for library, owner in list(self._saved):
                if owner == threading.get_ident() or (owner is None and not self.inside):
                    _setter(library)(self._saved[library, owner])
                    del self._saved[library, owner]
            if not self.inside:
                self._emptied.notify()

    def limits(self) -> list[int]:
        """Return each library's number of threads, as its user set it."""
        with self._lock:
            return [
                self._saved.get((library, _owner(library))) or library.get_num_threads() or 1
                for library in itertools.chain(*libraries())
            ]

    def close(self) -> None:
        """Let no thread in, and wait for those inside to leave."""
        self.__exit__()
        self._entry.acquire()
        self._lock.acquire()
        self._emptied.wait_for(lambda: not self.inside)

    def reopen(self) -> None:
        self._lock.release()
        self._entry.release()


def _owner(library: Any) -> int | None:
    return threading.get_ident() if _is_per_thread(library) else None


serial = _SerialBlas()
