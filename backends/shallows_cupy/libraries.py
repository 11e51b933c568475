"""cuBLAS and cuSOLVER, called through handles of our own.

CuPy's handles refuse to work inside a graph capture, and its Cholesky drops the status that tells
of a failure.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import cupy
from cuda import pathfinder

# The values of cublasOperation_t, cublasFillMode_t, cublasSideMode_t and cublasDiagType_t.
PLAIN, TRANSPOSED = 0, 1
LOWER = 0
LEFT = 0
NON_UNIT = 0

# The arguments after the handle. i: int, l: 64-bit int, p: pointer, x: the address of a number.
# A ? in a name is S for float32 and D for float64.
SIGNATURES = {
    "cublasCreate_v2": "",
    "cublasDestroy_v2": "",
    "cublasSetStream_v2": "p",
    "cublasSetWorkspace_v2": "pl",
    "cublas?gemmStridedBatched_64": "iilllxpllpllxplll",
    "cublas?trsm_v2_64": "iiiillxplpl",
    "cublas?trsmBatched_64": "iiiillxplpll",
    "cusolverDnCreate": "",
    "cusolverDnDestroy": "",
    "cusolverDnSetStream": "p",
    "cusolverDn?potrf_bufferSize": "iipip",
    "cusolverDn?potrf": "iipipip",
    "cusolverDn?potrfBatched": "iipipi",
}
_ALLOC_FAILED = {"cublas": 3, "cusolver": 2}
_WORKSPACE_BYTES = 32 << 20
"""What NVIDIA recommends for cuBLAS on Hopper; earlier cards want less."""


class Handle:
    """A library's context on the current device. It serves one thread."""

    def __init__(self, library: str, create: str, destroy: str) -> None:
        self._library = library
        self._pointer = ctypes.c_void_p()
        self._destroy = _function(library, destroy)
        self._check(create, _function(library, create)(ctypes.byref(self._pointer)))

    def __del__(self) -> None:
        if self._pointer:
            self._destroy(self._pointer)

    def call(self, name: str, *arguments: Any, dtype: Any = None) -> None:
        """Call a function of `SIGNATURES`, and raise if it fails."""
        self._check(name, _function(self._library, name, dtype)(self._pointer, *arguments))

    def _check(self, name: str, status: int) -> None:
        if status:
            known = "ALLOC_FAILED" if status == _ALLOC_FAILED[self._library] else status
            raise RuntimeError(f"{name} failed with status {known}")


class _Handles(threading.local):
    def __init__(self) -> None:
        self.workspace: Any = None
        self.workspaces: WeakValueDictionary[object, Any] = WeakValueDictionary()
        self.blas = cache(lambda device: Handle("cublas", "cublasCreate_v2", "cublasDestroy_v2"))
        self.solver = cache(
            lambda device: Handle("cusolver", "cusolverDnCreate", "cusolverDnDestroy")
        )


_handles = _Handles()


def blas() -> Handle:
    """Return this thread's cuBLAS on the current device, set to work in the current stream."""
    handle = _handles.blas(cupy.cuda.runtime.getDevice())
    handle.call("cublasSetStream_v2", cupy.cuda.get_current_stream().ptr)
    if (memory := _handles.workspace) is not None:  # Setting the stream has reset it.
        handle.call("cublasSetWorkspace_v2", memory.data.ptr, memory.nbytes)
    return handle


def solver() -> Handle:
    """Return this thread's cuSOLVER on the current device, set to work in the current stream."""
    handle = _handles.solver(cupy.cuda.runtime.getDevice())
    handle.call("cusolverDnSetStream", cupy.cuda.get_current_stream().ptr)
    return handle


def scratch() -> list[Any]:
    """Return the `workspace` that this thread's cuBLAS may write to, if it has one."""
    return [] if _handles.workspace is None else [_handles.workspace]


def shared_workspace() -> Any:
    """Return the memory for `workspace` that a thread's graphs share in the current stream."""
    key = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream().ptr
    if (memory := _handles.workspaces.get(key)) is None:
        memory = _handles.workspaces[key] = cupy.ndarray((_WORKSPACE_BYTES,), "uint8")
    return memory


@contextmanager
def workspace(memory: Any) -> Iterator[None]:
    """Give this thread's cuBLAS scratch memory, so that a graph holds an address that lasts."""
    _handles.workspace = memory
    try:
        yield
    finally:
        _handles.workspace = None


@cache
def number(value: float, dtype: Any) -> Any:
    """Return `value` in the form that a function takes for an x of its signature."""
    return ctypes.byref((ctypes.c_float if dtype == "float32" else ctypes.c_double)(value))


@cache
def _function(library: str, name: str, dtype: Any = None) -> Any:
    kinds = {"i": ctypes.c_int, "l": ctypes.c_int64, "p": ctypes.c_void_p, "x": ctypes.c_void_p}
    function = getattr(open_library(library), name.replace("?", "S" if dtype == "float32" else "D"))
    function.argtypes = [kinds[kind] for kind in "p" + SIGNATURES[name]]
    return function


@cache
def open_library(name: str) -> Any:
    """Load one of NVIDIA's libraries from wherever CuPy finds it."""
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
