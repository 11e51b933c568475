"""A backend whose arrays have no numbers, and write down a `Program` as they are used.

So an export holds the library's own formulas. Reshaping, slicing and broadcasting only rearrange
indices, and cost the program nothing until an operation needs the elements in another order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula
from shallows.backend.graph import REDUCTIONS, Node
from shallows.backend.tracer import trace
from shallows.export.program import ELEMENTWISE, Builder, Value


class Symbol:
    """An array that holds the elements of a `value` at some `places`."""

    __array_ufunc__ = None

    def __init__(self, backend: Symbolic, value: Value, places: NDArray[np.intp]) -> None:
        self.backend, self.value, self.places = backend, value, np.asarray(places)
        self.shape, self.ndim, self.dtype = self.places.shape, self.places.ndim, value.dtype

    def moved(self, move: Callable[..., Any], *arguments: Any, **options: Any) -> Symbol:
        return Symbol(self.backend, self.value, move(self.places, *arguments, **options))

    def __getitem__(self, key: Any) -> Symbol:
        return self.moved(lambda places: places[key])

    @property
    def mT(self) -> Symbol:
        return self.moved(np.matrix_transpose)

    def __add__(self, other: Any) -> Array:
        return self.backend.xp.add(self, other)

    __radd__ = __add__


class Symbolic(Backend):
    """Its arrays are `Symbol`s, and NumPy's for constants."""

    def __init__(self) -> None:
        super().__init__("symbolic", _Namespace(self), Symbol, "cpu")
        self.widest, self.builder = "float64", Builder()

    def has_values(self, array: Array) -> bool:
        return False

    def input(self, name: str, shape: tuple[int, ...], dtype: str) -> Symbol:
        """Return an array that the program's caller gives."""
        value = Value("input", (), np.dtype(dtype), math.prod(shape), name=name)
        return Symbol(self, value, np.arange(value.size).reshape(shape))

    def shaped(self, value: Value, shape: tuple[int, ...]) -> Array:
        """Return a value in a shape that has its size, or in any if it has one element."""
        places = np.arange(math.prod(shape)).reshape(shape) * (value.size > 1)
        return value.data[places] if value.op == "constant" else Symbol(self, value, places)

    def flat(self, array: Array) -> Value:
        """Return an array's elements, in C order."""
        if isinstance(array, Symbol):
            return self.builder.take(array.value, array.places.ravel())
        return self.builder.table(np.ravel(array))

    def fuse(self, formula: Formula) -> Callable[..., Any]:
        def run(*arrays: Array, **settings: Any) -> Any:
            ndim, values = max(each.ndim for each in arrays), [*arrays]
            graph = trace(formula, [each.dtype for each in arrays], ndim, settings)
            for node in graph.nodes[len(arrays) :]:
                values.append(self._done(node, [values[k] for k in node.operands], graph.axis or 0))
            results = tuple(values[k] for k in graph.outputs)
            return results if graph.returns_tuple else results[0]

        return run

    def matmul(self, a: Array, b: Array) -> Array:
        if not isinstance(b, Symbol):
            return self.matmul(b.mT, a.mT).mT if isinstance(a, Symbol) else a @ b
        stack, (rows, inner), xp = (
            np.broadcast_shapes(a.shape[:-2], b.shape[:-2]),
            a.shape[-2:],
            self.xp,
        )
        matrices = np.broadcast_to(a.mT, (*stack, inner, rows)).reshape(-1, inner, rows)
        if math.prod(b.shape[:-2]) == 1:  # All of the matrices read one vector, and so are one.
            matrices = np.concat(matrices, axis=1)[None]
        data = np.ascontiguousarray(matrices), np.zeros(math.prod(stack) * rows, b.dtype)
        products = (
            self.builder.made("product", [self.flat(b[..., k])], b.dtype, len(data[1]), data)
            for k in range(b.shape[-1])
        )
        return xp.concat([self.shaped(each, (*stack, rows, 1)) for each in products], axis=-1)

    def _done(self, node: Node, operands: list[Array], axis: int) -> Array:
        shape, builder = np.broadcast_shapes(*(each.shape for each in operands)), self.builder
        if node.op == "constant":
            return np.full(shape, node.value, node.dtype)
        if node.op == "position":
            return np.cumsum(operands[0], axis=axis)
        if node.op not in REDUCTIONS:
            values = [self._operand(each, shape) for each in operands]
            return self.shaped(builder.apply(node.op, values, node.dtype), shape)
        (array,), axis = operands, axis % len(shape)
        if not isinstance(array, Symbol):
            return getattr(np, node.op)(array, axis=axis, keepdims=True)
        if shape[axis] == 1:
            return array
        sizes = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        value = builder.made(node.op, [self.flat(array)], node.dtype, sizes[0] * sizes[2], sizes)
        return self.shaped(value, (*shape[:axis], 1, *shape[axis + 1 :]))

    def _operand(self, array: Array, shape: tuple[int, ...]) -> Value:
        if not isinstance(array, Symbol):
            return self.builder.constant(np.broadcast_to(array, shape))
        places = np.broadcast_to(array.places, shape).ravel()
        return self.builder.take(array.value, places if np.ptp(places) else places[:1])


class _Namespace:
    """As much of the array API as predicting takes. NumPy serves for constants."""

    _MOVES = "reshape", "permute_dims", "broadcast_to", "flip"

    def __init__(self, backend: Symbolic) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        if name in ELEMENTWISE or name == "isnan":
            return partial(self._elementwise, name)
        return partial(self._moved, getattr(np, name)) if name in self._MOVES else getattr(np, name)

    def asarray(self, data: Any, dtype: Any = None, device: Any = None) -> Array:
        return data if isinstance(data, Symbol) else np.asarray(data, dtype)

    def astype(self, x: Array, dtype: Any, *, copy: bool = True) -> Array:
        """Indices stay floats, so that a program has no integers."""
        if np.dtype(dtype).kind == "i" and isinstance(x, Symbol):
            return x
        return self._backend.fuse(lambda xp, x: xp.astype(x, np.dtype(dtype)))(x)

    def ones_like(self, x: Array) -> Array:
        return np.ones(x.shape, x.dtype)

    def concat(self, arrays: Sequence[Array], *, axis: int = 0) -> Array:
        backend, values = self._backend, [*map(self._backend.flat, arrays)]
        starts = np.cumsum([0, *(each.size for each in values)])
        parts = [k + np.arange(math.prod(a.shape)).reshape(a.shape) for k, a in zip(starts, arrays)]  # noqa: B905
        if all(each.op == "constant" for each in values):
            return np.concat(arrays, axis=axis)
        whole = backend.builder.concat([each for each in values if each.size])
        return Symbol(backend, whole, np.concat(parts, axis=axis))

    def take(self, x: Array, indices: Array, *, axis: int = 0) -> Array:
        if not isinstance(indices, Symbol):
            return self._moved(np.take, x, indices, axis=axis)
        # Several tables lie end to end, and where each starts has been added to its index.
        index, starts = self._backend.flat(indices), np.zeros(indices.shape, np.intp)
        if index.op == "add" and index.operands[1].op == "constant":
            index, starts = index.operands[0], index.operands[1].data.astype(np.intp)
        tables = tuple(np.split(x, starts[1:]))
        value = self._backend.builder.made("lookup", [index], x.dtype, index.size, tables)
        return self._backend.shaped(value, indices.shape)

    def _moved(self, move: Callable[..., Any], x: Array, *arguments: Any, **options: Any) -> Array:
        if isinstance(x, Symbol):
            return x.moved(move, *arguments, **options)
        return move(x, *arguments, **options)

    def _elementwise(self, name: str, *operands: Any) -> Array:
        floats = [a.dtype for a in operands if isinstance(a, Symbol) and a.dtype.kind == "f"]
        arrays = [
            a if isinstance(a, Symbol) or not floats else np.asarray(a, floats[0]) for a in operands
        ]
        return self._backend.fuse(lambda xp, *arrays: getattr(xp, name)(*arrays))(*arrays)
