"""The backend ``"auto"``: NumPy, but for pieces of work that a GPU should end much sooner.

Whatever is not placed here runs on NumPy. A choice depends on the work and on the backends'
`Speeds`, and on no clock, so the same call on the same machine goes to the same place.
"""

from __future__ import annotations

from typing import NamedTuple

from shallows.backend.contract import Backend, BackendError
from shallows.backend.registry import backend_of, get_backend

_WORTH_A_LOOK = 2.0
"""Starting CuPy takes a second or so, and work of fewer seconds than this could not repay it."""
_MARGIN = 2.0
"""The estimates are rough, so the GPU must promise to be so many times as fast."""
_ROOM = 8
"""How many of a GPU's blocks the rows may fill. A block is about a sixteenth of its memory."""


class Work(NamedTuple):
    """What a piece of work on host data asks for, in the terms of `Speeds`."""

    operations: float
    dtype: str
    launches: float
    relaunches: float
    bytes_moved: float
    kernels: int
    """How many different ones have to be compiled or loaded."""
    bytes_kept: float = 0

    def seconds_on(self, backend: Backend) -> float:
        """Estimate how long it takes."""
        speeds = backend.speeds
        return (
            self.operations / (speeds.float32 if self.dtype == "float32" else speeds.float64)
            + self.launches * speeds.launch
            + self.relaunches * speeds.relaunch
            + self.bytes_moved / speeds.transfer
            + self.kernels * speeds.compilation
        )


def is_automatic(backend: Backend) -> bool:
    """Say whether the user has left it open where work runs."""
    return backend.full_name == "auto"


def holder(backend: Backend, *data: object) -> Backend:
    """Return the device that any of the `data` is on if `backend` is ``"auto"``, else `backend`."""
    if is_automatic(backend):
        for owner in map(backend_of, data):
            if owner and owner.name != backend.name and not owner.is_on_host:
                return owner
    return backend


def quickest(work: Work) -> tuple[Backend, str]:
    """Return where the work should run, and why, as a clause."""
    cpu = get_backend("numpy")
    if (here := work.seconds_on(cpu)) < _WORTH_A_LOOK:
        return cpu, "it is too short to gain from a GPU"
    try:
        gpu = get_backend("cupy")
    except BackendError:
        return cpu, "no GPU works here"
    if work.bytes_kept > _ROOM * gpu.block_bytes:
        return cpu, "its rows would fill too much of the GPU's memory"
    there = work.seconds_on(gpu)
    estimates = f"an estimated {there:,.1f} s in {work.dtype}, against {here:,.1f} s on the CPU"
    if _MARGIN * there < here:
        return gpu, f"the GPU needs {estimates}"
    return cpu, f"the GPU is not clearly faster, at {estimates}"
