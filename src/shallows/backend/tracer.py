"""Turning a formula into an expression graph, by calling it on stand-ins for arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from shallows.backend.contract import Formula
from shallows.backend.graph import (
    BINARY,
    COMPARISONS,
    LOGICAL,
    REDUCTIONS,
    UNARY,
    Graph,
    Node,
    UntraceableError,
)

_BOOL = np.dtype(bool)


def trace(
    formula: Formula, dtypes: Sequence[Any], ndim: int, settings: Mapping[str, Any] | None = None
) -> Graph:
    """Trace ``formula(xp, *arrays, **settings)``, or raise `UntraceableError`.

    The arrays have the given NumPy `dtypes`, and broadcast to `ndim` dimensions.

    Examples
    --------
    >>> graph = trace(lambda xp, n: xp.exp(-n), ["float32"], ndim=1)
    >>> [node.op for node in graph.nodes]
    ['input', 'negative', 'exp']
    """
    xp = _Tracer(ndim)
    inputs = [xp.record("input", (), np.dtype(dtype), index) for index, dtype in enumerate(dtypes)]
    try:
        result = formula(xp, *inputs, **(settings or {}))
    except Exception as error:  # A real fault in the formula shows again on real arrays.
        raise UntraceableError(f"{type(error).__name__}: {error}") from error
    outputs = result if isinstance(result, tuple) else (result,)
    if not all(isinstance(output, _Traced) for output in outputs):
        raise UntraceableError("it returns something that was not computed from its arguments")

    needed = {value.index for value in (*inputs, *outputs)}
    for index in reversed(range(len(xp.nodes))):
        if index in needed:
            needed.update(xp.nodes[index].operands)
    place = {old: new for new, old in enumerate(sorted(needed))}
    nodes = tuple(
        replace(xp.nodes[old], operands=tuple(place[each] for each in xp.nodes[old].operands))
        for old in place
    )
    along_axis = any(node.op in (*REDUCTIONS, "position") for node in nodes)
    return Graph(
        nodes,
        outputs=tuple(place[output.index] for output in outputs),
        axis=xp.axis if along_axis else None,
        returns_tuple=isinstance(result, tuple),
    )


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: _Traced, *others: Any) -> Any:
        return getattr(self.xp, name)(*((*others, self) if reflected else (self, *others)))

    return method


class _Traced:
    """Stands in for an array: it has a dtype, but no shape and no values."""

    __array_ufunc__ = None

    def __init__(self, xp: _Tracer, index: int) -> None:
        self.xp = xp
        self.index = index
        self.dtype = xp.nodes[index].dtype

    def __bool__(self) -> NoReturn:
        raise UntraceableError("it branches on data")

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UntraceableError("it calls NumPy rather than xp")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("abs")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __invert__ = _operator("logical_not")


# Functions of the standard that are written with the graph's few operations.
_DERIVED: dict[str, Formula] = {
    "positive": lambda xp, x: x,
    "square": lambda xp, x: x * x,
    "reciprocal": lambda xp, x: 1 / x,
    "ceil": lambda xp, x: -xp.floor(-x),
    "log2": lambda xp, x: xp.log(x) / math.log(2),
    "log10": lambda xp, x: xp.log(x) / math.log(10),
    "isnan": lambda xp, x: x != x,
    "isinf": lambda xp, x: abs(x) == math.inf,
    "isfinite": lambda xp, x: abs(x) < math.inf,
    "sign": lambda xp, x: xp.where(x > 0, 1, xp.where(x < 0, -1, x)),
    "clip": lambda xp, x, min=None, max=None: xp.minimum(
        xp.maximum(x, -math.inf if min is None else min), math.inf if max is None else max
    ),
    "logaddexp": lambda xp, x, y: (
        xp.maximum(x, y) + xp.log1p(xp.exp(xp.where(x == y, 0, -abs(x - y))))
    ),
    "zeros_like": lambda xp, x, dtype=None: xp.full_like(x, 0, dtype=dtype),
    "ones_like": lambda xp, x, dtype=None: xp.full_like(x, 1, dtype=dtype),
    "mean": lambda xp, x, **along: xp.sum(x, **along) / xp.sum(xp.ones_like(x), **along),
}


class _Tracer:
    """Stands in for an array namespace, and writes down what is asked of it."""

    float16, float32, float64 = map(np.dtype, ("float16", "float32", "float64"))
    e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
    finfo = np.finfo

    def __init__(self, ndim: int) -> None:
        self.ndim = ndim
        self.axis: int | None = None
        self.nodes: list[Node] = []
        self._seen: dict[Node, int] = {}

    def __array_namespace_info__(self) -> Any:
        return np.__array_namespace_info__()

    def __getattr__(self, name: str) -> Callable[..., _Traced]:
        if name in UNARY + BINARY + COMPARISONS + LOGICAL:
            return partial(self._elementwise, name)
        if name in REDUCTIONS:
            return partial(self._reduce, name)
        if name in _DERIVED:
            return partial(_DERIVED[name], self)
        raise UntraceableError(f"xp.{name} is not traced")

    def record(
        self, op: str, operands: Sequence[_Traced], dtype: np.dtype[Any], value: Any = None
    ) -> _Traced:
        """Add a node, unless the same one is there already."""
        node = Node(op, tuple(operand.index for operand in operands), dtype, value)
        index = self._seen.setdefault(node, len(self.nodes))
        if index == len(self.nodes):
            self.nodes.append(node)
        return _Traced(self, index)

    def astype(self, x: _Traced, dtype: Any, *, copy: bool = True) -> _Traced:
        return x if x.dtype == dtype else self.record("astype", (x,), np.dtype(dtype))

    def full_like(self, x: _Traced, fill_value: float, *, dtype: Any = None) -> _Traced:
        return self._constant(fill_value, x.dtype if dtype is None else np.dtype(dtype), x)

    def where(self, condition: _Traced, x: Any, y: Any) -> _Traced:
        has_number = not (isinstance(x, _Traced) and isinstance(y, _Traced))
        x, y = self._promote(x, y)
        if has_number and x.dtype.kind != "f":
            raise UntraceableError(f"xp.where is not traced for a number and {x.dtype}")
        return self.record("where", (self.astype(condition, _BOOL), x, y), x.dtype)

    def pow(self, x: Any, y: Any) -> _Traced:
        if not isinstance(y, int | float) or y not in (0.5, -2, -1, 1, 2, 3, 4):
            return self._elementwise("pow", x, y)
        if y == 0.5:
            return self.sqrt(x)
        power: _Traced = math.prod([x] * (abs(int(y)) - 1), start=x)
        return power if y > 0 else self.divide(1, power)

    def cumulative_sum(self, x: _Traced, *, axis: int) -> _Traced:
        """Trace the one running sum that needs no scan: that of ones."""
        node = self.nodes[x.index]
        if (node.op, node.value) != ("constant", 1):
            raise UntraceableError("xp.cumulative_sum is traced for xp.ones_like alone")
        self._work_along(axis)
        return self.record("position", (x,), x.dtype)

    def _elementwise(self, op: str, *operands: Any) -> _Traced:
        promoted = self._promote(*operands)
        dtype = promoted[0].dtype
        if dtype.kind != ("b" if op in LOGICAL else "f"):
            raise UntraceableError(f"xp.{op} is not traced for {dtype}")
        return self.record(op, promoted, _BOOL if op in COMPARISONS else dtype)

    def _reduce(self, op: str, x: _Traced, *, axis: int, keepdims: bool = False) -> _Traced:
        if not keepdims or x.dtype.kind != "f":
            raise UntraceableError(f"xp.{op} is traced for floats, with keepdims=True")
        self._work_along(axis)
        return self.record(op, (x,), x.dtype)

    def _work_along(self, axis: int) -> None:
        from_end = axis - self.ndim if axis >= 0 else axis
        if not -self.ndim <= from_end < 0 or self.axis not in (None, from_end):
            raise UntraceableError("its reductions do not share one axis")
        self.axis = from_end

    def _promote(self, *operands: Any) -> list[_Traced]:
        dtype = np.result_type(*(x.dtype for x in operands if isinstance(x, _Traced)))
        return [
            self.astype(x, dtype) if isinstance(x, _Traced) else self._constant(x, dtype)
            for x in operands
        ]

    def _constant(self, value: Any, dtype: np.dtype[Any], *like: _Traced) -> _Traced:
        if not isinstance(value, int | float | np.integer | np.floating):
            raise UntraceableError(f"it uses a {type(value).__name__} that is not an argument")
        with np.errstate(over="ignore"):
            return self.record("constant", like, dtype, dtype.type(value).item())
