"""The arrays of work that is being recorded, and what NumPy's functions do with them."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from shallows.backend import Array, formulas
from shallows.backend.graph import UntraceableError

if TYPE_CHECKING:
    from shallows_numpy.runtime.tape import Buffer, Tape

_VIEWS = {np.broadcast_to, np.expand_dims, np.flip, np.moveaxis, np.permute_dims, np.squeeze}
_CONSTANTS = {np.full_like, np.ones_like, np.zeros_like}
_STANDARD_NAMES = {
    "absolute": "abs",
    "power": "pow",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "invert": "logical_not",
}


class Recorded(np.lib.mixins.NDArrayOperatorsMixin):
    """An array with a place in a buffer of a tape, but no values yet.

    It gives views. Arithmetic, `concat`, `take` and `astype` become jobs on the tape, and anything
    else raises `UntraceableError`.

    Attributes
    ----------
    layout : ndarray
        A view with this array's shape and strides, of memory that is never used.
    """

    def __init__(self, tape: Tape, buffer: Buffer, layout: Array) -> None:
        self.tape, self.buffer, self.layout = tape, buffer, layout

    shape, strides, dtype, ndim, size, itemsize, nbytes, flags, device = (
        property(attrgetter(f"layout.{name}"))
        for name in "shape strides dtype ndim size itemsize nbytes flags device".split()  # noqa: SIM905
    )
    T = property(lambda self: self._view(self.layout.T))
    mT = property(lambda self: self._view(self.layout.mT))

    def __len__(self) -> int:
        return len(self.layout)

    def __getitem__(self, index: Any) -> Recorded:
        parts = index if isinstance(index, tuple) else (index,)
        return self._view(self.layout[parts if ... in parts else (*parts, ...)])

    def reshape(self, *shape: Any) -> Recorded:
        try:
            return self._view(self.layout.reshape(*shape, copy=False))
        except ValueError:
            copied = self.copy()
            return copied._view(copied.layout.reshape(*shape))

    def copy(self) -> Recorded:
        """Return the same in new memory, in C order."""
        return self._cast(self.dtype)

    def astype(self, dtype: Any, *, order: str = "K", copy: bool = True) -> Recorded:
        return self if dtype == self.dtype and order != "C" else self._cast(np.dtype(dtype))

    def _cast(self, dtype: np.dtype[Any]) -> Recorded:
        return self.tape.backend.fuse(formulas.cast)(self, dtype=dtype)[0]  # type: ignore[no-any-return]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc is np.matmul:
            self._refuse()
        # As arrays, different numbers share one kernel.
        dtype = np.result_type(*(getattr(each, "dtype", each) for each in operands))
        arrays = (each if hasattr(each, "ndim") else dtype.type(each) for each in operands)
        arrays = (np.asarray(each) if np.isscalar(each) else each for each in arrays)
        name = _STANDARD_NAMES.get(ufunc.__name__, ufunc.__name__)
        return self.tape.backend.fuse(formulas.operation)(*arrays, name=name)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        first, *others = arguments
        if function is np.concat:
            return self._concat(first, *others, **options)
        if first is not self:
            self._refuse()
        if function in _VIEWS:
            return self._view(function(self.layout, *others, **options))
        if function in _CONSTANTS:
            return function(self.layout, *others, **options)
        methods: Any = {np.reshape: self.reshape, np.astype: self.astype, np.take: self._take}
        return methods.get(function, self._refuse)(*others, **options)

    def _concat(self, arrays: Sequence[Array], axis: int = 0) -> Recorded:
        shape, axis = list(self.shape), axis % self.ndim
        shape[axis] = sum(array.shape[axis] for array in arrays)
        rest = {(a.dtype, *a.shape[:axis], *a.shape[axis + 1 :]) for a in arrays}
        if len(rest) > 1:
            self._refuse()
        pieces = [(source, 0, array.shape[axis]) for source, array in enumerate(arrays)]
        return self.tape.gather(arrays, pieces, tuple(shape), axis)

    def _take(self, indices: Array, axis: int) -> Recorded:
        shape, axis = list(self.shape), axis % self.ndim
        (shape[axis],) = indices.shape
        pieces = [(0, index, 1) for index in np.arange(self.shape[axis])[indices].tolist()]
        return self.tape.gather([self], pieces, tuple(shape), axis)

    def _view(self, layout: Array) -> Recorded:
        if not np.may_share_memory(layout, self.layout):
            self._refuse()
        return Recorded(self.tape, self.buffer, layout)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UntraceableError("the work needs an array's values")

    __array__ = __bool__ = __float__ = __int__ = __setitem__ = _refuse
