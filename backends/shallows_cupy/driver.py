"""The nodes that a capturing stream's next launch will wait for. CuPy has no call for them."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any

import cupy

_GET, _SET = "cuStreamGetCaptureInfo_v2", "cuStreamUpdateCaptureDependencies"
_REPLACING = 1


@cache
def open_driver() -> Any:
    """Load CUDA's driver library."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def sets_dependencies() -> bool:
    """Say whether the driver has these calls. NVIDIA's do, but an emulator's may not."""
    return hasattr(open_driver(), _SET)


def dependencies() -> frozenset[int]:
    """Return those of the current stream."""
    nodes, count = ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_size_t()
    status, *answers = map(ctypes.pointer, (ctypes.c_int(), nodes, count))
    _call(_GET, status, None, None, *answers)
    return frozenset(nodes[: count.value])


def set_dependencies(nodes: frozenset[int]) -> None:
    """Replace those of the current stream."""
    _call(_SET, (ctypes.c_void_p * len(nodes))(*nodes), ctypes.c_size_t(len(nodes)), _REPLACING)


def _call(name: str, *arguments: Any) -> None:
    stream = ctypes.c_void_p(cupy.cuda.get_current_stream().ptr)
    if status := getattr(open_driver(), name)(stream, *arguments):
        raise RuntimeError(f"{name} failed with status {status}")
