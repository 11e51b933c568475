"""The members of the backend contract, on one GPU."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, TypeVar, cast

import array_api_compat.cupy
import cupy
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula, Namespace, Step
from shallows_cupy import cholesky, kernels, products
from shallows_cupy.launch import Launch, Sealed
from shallows_cupy.libraries import PLAIN, TRANSPOSED
from shallows_cupy.replay import Replay

_NO_ROOM = "ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
"""How the libraries, the driver and the runtime say that they are out of memory."""
_LEAST_SYRK = 1024
"""A smaller Gram matrix has too few tiles to fill a card, so it goes to one batched product."""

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

    graphs: bool = False
    """Whether `replay` captures steps as CUDA graphs."""

    def __init__(self) -> None:
        super().__init__("cupy", array_api_compat.cupy, cupy.ndarray, cupy.cuda.Device())
        memory = cupy.cuda.runtime.getDeviceProperties(self.device.id)["totalGlobalMem"]
        self.block_bytes = min(memory // 16, 4 << 30)

    def describe(self) -> str:
        card = cupy.cuda.runtime.getDeviceProperties(self.device.id)["name"].decode()
        return f"device {self.device.id}, {card}; fused kernels on"

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with cupy.cuda.Device(self.device.id), super().running():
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

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return cupy.asnumpy(array)  # type: ignore[no-any-return]

    def fuse(self, formula: Formula) -> Callable[..., Any]:
        return partial(self._apply, formula)

    @_on_device
    def _apply(self, formula: Formula, /, *arrays: Array, **settings: Any) -> Any:
        result = _submit(partial(kernels.preparer(formula), **settings), arrays)
        return formula(self.xp, *arrays, **settings) if result is None else result

    @_on_device
    def matmul(self, a: Array, b: Array) -> Array:
        result = _submit(products.prepare, (a, b))
        return super().matmul(a, b) if result is None else result

    @_on_device
    def gram(self, a: Array) -> Array:
        large = a.ndim == 3 and a.size and a.shape[1] >= _LEAST_SYRK
        if not large or (form := products.operand(a)) is None:
            return super().gram(a)
        lower, index = products.lower_gram(a, form), cupy.arange(a.shape[1], dtype=a.dtype)
        return self._apply(_mirror, lower, lower.mT, index[:, None], index)

    @_on_device
    def spd_solver(self, a: Array) -> tuple[Callable[[Array], Array], Array]:
        factors, solved = cholesky.factorise(a)
        return partial(self._substitute, factors, solved), solved

    @_on_device
    def _substitute(self, factors: Array, solved: Array, b: Array) -> Array:
        rows = b.mT.copy(order="C")
        cholesky.substitute(factors, rows, PLAIN)
        cholesky.substitute(factors, rows, TRANSPOSED)
        return self._apply(_or_zero, rows.mT, solved[:, None, None])

    @_on_device
    def inverse_root(self, a: Array) -> tuple[Array, Array]:
        factors, solved = cholesky.factorise(a)
        rows = cupy.broadcast_to(cupy.eye(a.shape[1], dtype=a.dtype), a.shape).copy(order="C")
        cholesky.substitute(factors, rows, PLAIN)
        return self._apply(_or_zero, rows.mT, solved[:, None, None]), solved

    def replay(self, step: Step) -> Step:
        eager = super().replay(step)
        return Replay(self, step, eager) if self.graphs else eager


def _submit(prepare: Callable[..., Launch | None], operands: Sequence[Array]) -> Any:
    """Queue a launch, or record it if its step is being recorded. Return None if there is none."""
    if operands and type(operands[0]) is Sealed:
        return operands[0].tape.add(prepare, operands)
    launch = prepare(*operands)
    if launch is None:
        return None
    launch.enqueue(cupy.cuda.get_current_stream(), None)
    return launch.result


def _mirror(xp: Namespace, lower: Array, upper: Array, row: Array, column: Array) -> Array:
    return xp.where(row >= column, lower, upper)


def _or_zero(xp: Namespace, x: Array, solved: Array) -> Array:
    return xp.where(solved, x, 0.0)
