"""The members of the backend contract, on one GPU."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial, wraps
from types import MethodType, ModuleType
from typing import Any, TypeVar, cast

import array_api_compat.cupy
import cupy
import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula, Namespace, Recurrence, Speeds, Step, formulas
from shallows.backend.graph import UntraceableError
from shallows_cupy import (
    calls,
    capture,
    cholesky,
    copying,
    kernels,
    products,
    recording,
    steps,
    truth,
)
from shallows_cupy.libraries import PLAIN, TRANSPOSED

_NO_ROOM = "ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
"""How the libraries, the driver and the runtime say that they are out of memory."""
_MOST_PINNED = 1 << 20
"""CuPy uploads through pinned memory. That spares a wait, but the memory is never given back."""

T = TypeVar("T")
_Member = TypeVar("_Member", bound=Callable[..., Any])


def _on_device(member: _Member) -> _Member:
    """Make a member enter `running`, unless the backend's device is current already."""

    @wraps(member)
    def call(self: Backend, /, *arguments: Any, **settings: Any) -> Any:
        if cupy.cuda.runtime.getDevice() == self.device.id:
            return member(self, *arguments, **settings)
        with self.running():
            return member(self, *arguments, **settings)

    return cast("_Member", call)


class CuPyBackend(Backend):
    """CuPy on one device. All work goes to that device's current stream."""

    graphs: bool = True
    """Whether `record`, `replay` and `recur` capture work as CUDA graphs."""

    def __init__(self) -> None:
        super().__init__("cupy", _xp, cupy.ndarray, cupy.cuda.Device())
        memory = cupy.cuda.runtime.getDeviceProperties(self.device.id)["totalGlobalMem"]
        self.block_bytes = min(memory // 16, 4 << 30)

    @property
    def speeds(self) -> Speeds:
        return _speeds(self.device.id)

    def describe(self) -> str:
        card = cupy.cuda.runtime.getDeviceProperties(self.device.id)["name"].decode()
        return f"device {self.device.id}, {card}; fused kernels on"

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with cupy.cuda.Device(self.device.id), super().running(), calls.public_call():
                yield
        except (cupy.cuda.memory.OutOfMemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search(_NO_ROOM, str(error)):
                raise
            raise MemoryError(
                f"GPU {self.device.id} is out of memory ({error}). Pass fewer rows at a time, or "
                "use a smaller batch_size, fewer members or units, dtype='float32', or 'adam' "
                "in place of 'lm' or 'br'. Lowering the backend's block_bytes, now "
                f"{self.block_bytes:,}, shrinks its working memory."
            ) from error

    @_on_device
    def asarray(self, data: Any, dtype: str | None = None) -> Array:
        if not isinstance(data, cupy.ndarray):
            data = self._host_array(data, dtype)
            if data.ndim and capture.active.get():
                raise UntraceableError("the work uploads an array")
            if data.nbytes > _MOST_PINNED:
                order: Any = "F" if data.flags.fnc else "C"
                host = np.asarray(data, order=order)
                data = cupy.empty(host.shape, host.dtype, order)
                data.set(host)
        elif data.device != self.device:  # Only contiguous memory can cross between cards.
            with data.device:
                data = cupy.ascontiguousarray(data).reshape(data.shape)
        return super().asarray(data, dtype)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        if isinstance(array, cupy.ndarray) and not array.flags.c_contiguous:
            with array.device:  # CuPy would compile a kernel for each number of axes.
                (array,) = copying.copies(array)
        return cupy.asnumpy(array)  # type: ignore[no-any-return]

    def fuse(self, formula: Formula) -> Callable[..., Any]:
        return partial(self._apply, formula)

    @_on_device
    def _apply(self, formula: Formula, /, *arrays: Array, **settings: Any) -> Any:
        try:
            kernel = _fuse(formula)
        except TypeError:  # It has no hash.
            kernel = partial(_unfused, formula)
        return kernel(*arrays, **settings)

    @_on_device
    def matmul(self, a: Array, b: Array) -> Array:
        return products.product(a, b) if products.serves(a, b) else super().matmul(a, b)

    @_on_device
    def gram(self, a: Array) -> Array:
        if a.ndim != 3 or not a.size or a.shape[1] < 2 * products.BAND:
            return super().gram(a)
        lower, index = products.lower_gram(a), cupy.arange(a.shape[1], dtype=a.dtype)
        return self._apply(_mirror, lower, lower.mT, index[:, None], index)

    @_on_device
    def spd_solver(self, a: Array) -> tuple[Callable[[Array], Array], Array]:
        factors, solved = self._factorise(a)
        return partial(self._substitute, factors, solved), solved[:, 0, 0]

    @_on_device
    def inverse_root(self, a: Array) -> tuple[Array, Array]:
        factors, solved = self._factorise(a)
        if cholesky.has_few_sides(factors, a.shape[1]):
            return cholesky.solve_small(factors, solved, None), solved[:, 0, 0]
        rows = copying.copies(cupy.broadcast_to(cupy.eye(a.shape[1], dtype=a.dtype), a.shape))[0]
        cholesky.substitute(factors, rows, PLAIN)
        return self._apply(formulas.or_zero, rows, solved).mT, solved[:, 0, 0]

    def record(self, work: Callable[..., T], *shared: Any) -> Callable[[Any], T]:
        eager = super().record(work, *shared)
        return recording.record(self, eager, work, shared) if self.graphs else eager

    def repeat(self, step: Callable[..., tuple[T, Array]], state: T, *given: Any) -> T:
        repeat = active.repeat if (active := capture.active.get()) else super().repeat
        return repeat(step, state, *given)

    def replay(self, step: Step) -> Step:
        eager = super().replay(step)
        make = partial(steps.Replay, self, eager)
        return calls.shared((self, _meaning(step)), make) if self.graphs else eager

    def recur(self, step: Recurrence) -> Recurrence:
        eager = super().recur(step)
        make = partial(steps.Recur, self, eager, step)
        return calls.shared((self, _meaning(step)), make) if self.graphs else eager

    def _factorise(self, a: Array) -> tuple[Array, Array]:
        """Return the Cholesky factors, and whether each exists, members by 1 by 1."""
        if cholesky.is_small(a):
            return cholesky.factorise_small(a)
        factors, status = cholesky.factorise(a)
        pivots = cupy.diagonal(factors, axis1=1, axis2=2)[:, None, :]
        return factors, self._apply(formulas.is_factor, pivots, status[:, None, None] != 0)

    @_on_device
    def _substitute(self, factors: Array, solved: Array, b: Array) -> Array:
        if cholesky.has_few_sides(factors, b.shape[2]):
            return cholesky.solve_small(factors, solved, b)
        rows = copying.copies(b.mT)[0]
        cholesky.substitute(factors, rows, PLAIN)
        cholesky.substitute(factors, rows, TRANSPOSED)
        return self._apply(formulas.or_zero, rows.mT, solved)


_xp: Any = ModuleType(array_api_compat.cupy.__name__)
vars(_xp).update(vars(array_api_compat.cupy))
vars(_xp).update(concat=copying.concat, any=truth.any_of, all=truth.all_of)


@cache
def _speeds(device: int) -> Speeds:
    """Estimate them from the card's attributes. The constants were checked on an H100."""
    card = cupy.cuda.Device(device).attributes
    # A card that does not report these is taken to be a slow one.
    kilohertz = card.get("ClockRate") or 1e6
    ratio = card.get("SingleToDoublePrecisionPerfRatio") or 64
    # A multiprocessor has at least 64 lanes, which each multiply and add.
    peak = card["MultiProcessorCount"] * 64 * 2 * kilohertz * 1e3
    single = peak / 4  # A network's products are narrow.
    double = min(single, peak / 2 / ratio)
    # Kernels are taken to be in CuPy's cache, as they are after a machine's first fit.
    return Speeds(single, double, launch=3e-5, relaunch=2e-6, transfer=6e9, compilation=0.02)


@lru_cache(maxsize=512)
def _fuse(formula: Formula) -> Callable[..., Any]:
    return kernels.fuse(formula, partial(_unfused, formula))


def _unfused(formula: Formula, /, *arrays: Array, **settings: Any) -> Any:
    if capture.active.get():  # Without its trace, a change to the formula would go unnoticed.
        raise UntraceableError("a formula is not a kernel")
    return formula(_xp, *arrays, **settings)


def _meaning(part: object) -> object:
    """Return a key by which partial functions and methods are equal if their parts are."""
    if isinstance(part, partial):
        return part.func, *map(_meaning, part.args), *part.keywords.items()
    return (part.__func__, part.__self__) if isinstance(part, MethodType) else part


def _mirror(xp: Namespace, lower: Array, upper: Array, row: Array, column: Array) -> Array:
    return xp.where(row >= column, lower, upper)
