"""Work that is ready for the device, to be queued now or written on a tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple, NoReturn

from shallows.backend import Array
from shallows.backend.graph import UntraceableError


class Launch(NamedTuple):
    """One fused formula or matrix product, with its memory allocated and its operands kept alive.

    ``enqueue(stream, workspace)`` queues it, and allocates nothing. In a capture, `workspace` is
    scratch memory that no other stream uses; elsewhere it is None.
    """

    result: Any
    enqueue: Callable[[Any, Array | None], None]


class Tape:
    """Launches in the order that they were asked for, each with the earlier ones that it needs."""

    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self.needs: list[set[int]] = []
        self.nbytes = 0

    def add(self, prepare: Callable[..., Launch | None], operands: Sequence[Sealed]) -> Any:
        """Write down ``prepare(*operands)``, and return its result, sealed."""
        if not all(isinstance(each, Sealed) and each.tape is self for each in operands):
            raise UntraceableError("the step uses an array that was not recorded")
        launch = prepare(*(each.array for each in operands))
        if launch is None:
            raise UntraceableError("the step does work that is not a kernel or a product")
        self.launches.append(launch)
        self.needs.append({each.maker for each in operands if each.maker is not None})
        several = isinstance(launch.result, tuple)
        outputs = launch.result if several else (launch.result,)
        self.nbytes += sum(output.nbytes for output in outputs)
        sealed = tuple(Sealed(output, self, len(self.launches) - 1) for output in outputs)
        return sealed if several else sealed[0]


class Sealed:
    """An array of a step that is being recorded. It gives views, but not its values.

    `maker` is the place on the tape of the launch that writes it, if any does.
    """

    def __init__(self, array: Array, tape: Tape, maker: int | None = None) -> None:
        self.array, self.tape, self.maker = array, tape, maker
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, array.dtype

    @property
    def mT(self) -> Sealed:
        return self._view(self.array.mT)

    def __getitem__(self, index: Any) -> Sealed:
        parts = index if isinstance(index, tuple) else (index,)
        if not all(type(part) in (int, slice, EllipsisType, NoneType) for part in parts):
            self._refuse()
        return self._view(self.array[index])

    def _view(self, view: Array) -> Sealed:
        return Sealed(view, self.tape, self.maker)

    def _refuse(self, *arguments: object) -> NoReturn:
        raise UntraceableError("the step reads an array's values")

    __bool__ = __eq__ = __array__ = _refuse
