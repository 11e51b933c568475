"""A limit on the library's own threads, for where threadpoolctl does not know the BLAS.

Threads normally follow the BLAS library's limit. Apple's Accelerate, for one, has none that can be
read or set, which would leave ``threadpool_limits`` nothing to act on. So the library's thread
pool is registered with threadpoolctl too, at import, before a program can enter such a limit.
"""

from __future__ import annotations

import os

import threadpoolctl

_LIBRARIES = "OPENBLAS", "MKL", "BLIS", "OMP"
_VARIABLES = ("VECLIB_MAXIMUM_THREADS", *(f"{library}_NUM_THREADS" for library in _LIBRARIES))


class ThreadLimit(threadpoolctl.LibController):  # type: ignore[misc]
    """The limit. threadpoolctl finds a pool by a loaded file, so this names NumPy's."""

    user_api = internal_api = "shallows"
    filename_prefixes = ("_multiarray_umath",)
    check_symbols = ("PyInit__multiarray_umath",)
    _chosen: int | None = None

    @classmethod
    def get_num_threads(cls) -> int:
        given = (os.environ.get(name, "") for name in _VARIABLES)
        limits = [int(value) for value in given if value.isdecimal() and int(value)]
        return cls._chosen or min(limits, default=os.cpu_count() or 1)

    @classmethod
    def set_num_threads(cls, num_threads: int) -> None:
        cls._chosen = num_threads

    def get_version(self) -> None:
        return None


threadpoolctl.register(ThreadLimit)
