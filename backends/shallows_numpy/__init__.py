"""The NumPy backend: compiled kernels, BLAS and LAPACK, and threads.

`backend` holds the members of the contract. `fusion` decides how each formula runs: as a kernel
from `compile`, or, without llvmlite, as NumPy calls in `plain`. `linalg` multiplies and factorises
matrices. `runtime` runs both kinds of work on threads, and replays training steps.
"""

import ctypes
import sys

from shallows_numpy.backend import NumpyBackend

__all__ = ["NumpyBackend", "load"]


def load() -> NumpyBackend:
    """Build the backend; the registry calls this once."""
    if sys.platform == "linux":
        _keep_freed_memory()
    return NumpyBackend()


def _keep_freed_memory() -> None:
    """Free one large block, untouched, so that glibc keeps smaller ones for reuse.

    It keeps up to twice the largest block under 32 MB that it has seen freed. Otherwise every pass
    over the data gives its pages back and faults them in again, which can double the time of a fit.
    """
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(31 << 20))))
