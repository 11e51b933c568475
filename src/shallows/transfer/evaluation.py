"""Running a transfer function on a user's data: its backend, its axis and its precision."""

from __future__ import annotations

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw

from shallows.backend import Array, Backend, Formula, Namespace, get_backend
from shallows.backend.intake import float_name, real_array
from shallows.backend.plans import Launch, remembered

if TYPE_CHECKING:
    from shallows.transfer.function import TransferFunction

_MOST_SHORTCUTS = 512
shortcuts: dict[object, tuple[Launch, TransferFunction]] = {}
"""What `on_host` has found. Each holds its function, so that no other gets the `id` in its key."""


def on_host(key: object, evaluate: Formula, f: TransferFunction, axis: Any, n: Array) -> Array:
    """Return `values` or `derivatives` of a NumPy array, and keep its launch in `shortcuts`."""
    result = evaluate(f, axis, None, n)
    if n.ndim and n.size and (evaluate is values or not f.fullderiv):
        fused = get_backend("numpy").fuse(_value if evaluate is values else _slope)
        if hasattr(fused, "launch_for"):
            settings = {"f": f, "axis": _vector_axis(f, n, n, axis), "dtype": result.dtype.name}
            entry = fused.launch_for((n,), settings), f
            remembered(shortcuts, key, lambda: entry, _MOST_SHORTCUTS)
    return result


def values(f: TransferFunction, axis: int | None, requested: Any, data: object) -> Array:
    """Return `f` of `data`, which goes to the backend `requested` unless it is on one."""
    n, backend = _on_backend(data, requested)
    axis = _vector_axis(f, data, n, axis)
    with backend.running():
        return _scalar_if_number(data, _run(backend, _value, f, axis, n))


def derivatives(f: TransferFunction, axis: int | None, requested: Any, data: object) -> Array:
    """Return the slopes of `f` at `data`, or its Jacobian matrices if it takes vectors."""
    n, backend = _on_backend(data, requested)
    axis = _vector_axis(f, data, n, axis)
    with backend.running():
        if not f.fullderiv:
            return _scalar_if_number(data, _run(backend, _slope, f, axis, n))
        xp = backend.xp
        vectors = xp.moveaxis(n, axis, 0) if n.ndim else n[None]
        size, *others = vectors.shape
        index = xp.arange(size, dtype=xp.float32, device=backend.device)
        i, j = (xp.reshape(index, axes + (1,) * len(others)) for axes in [(size, 1), (1, size)])
        broadcast = (xp.broadcast_to(each, (size, size, *others)) for each in (vectors, i, j))
        return _run(backend, _jacobian, f, 1, *broadcast)


def _vector_axis(f: TransferFunction, data: object, n: Array, axis: int | None) -> int:
    """Return the axis, counted from 0, that `f` works along in `n`, the array of `data`."""
    if not f.fullderiv:
        return 0
    if axis is None:
        if n.ndim > 2 or (n.ndim == 2 and nw.dependencies.is_into_dataframe(data)):
            what = f"an array of shape {n.shape}" if n.ndim > 2 else "a data frame"
            raise ValueError(
                f"{f.name} of {what} must name its axis: axis=0 works down each column, and "
                "axis=-1 along each row."
            )
        return 0
    if not isinstance(axis, int | Integral):
        raise TypeError(f"axis must be one integer; got {axis!r}.")
    ndim: int = n.ndim or 1
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis is {axis}, but n has shape {n.shape}: use {-ndim} to {ndim - 1}.")
    return int(axis) % ndim


def _on_backend(data: object, requested: str | Backend | None) -> tuple[Array, Backend]:
    n, owner = real_array(data, "n")
    if owner is None:
        backend = get_backend(requested)
        with backend.running():
            return backend.asarray(n, None if n.dtype.kind == "f" else backend.widest), backend
    if requested is not None:
        get_backend(requested)  # A backend that cannot run is an error, even if it is unused.
    return n, owner


def _scalar_if_number(data: object, result: Array) -> Array:
    """Give a scalar for a number, where the backend has scalars."""
    return result[()] if not result.ndim and isinstance(data, Real) else result


def _run(
    backend: Backend, formula: Formula, f: TransferFunction, axis: int, n: Array, *others: Array
) -> Array:
    shape, xp = n.shape, backend.xp
    if not shape:
        return xp.reshape(_run(backend, formula, f, axis, n[None]), ())
    dtype = float_name(xp, n.dtype) or backend.widest
    if 0 in shape:  # An empty vector has no maximum.
        return xp.empty(shape, dtype=getattr(xp, dtype), device=backend.device)
    return backend.fuse(formula)(n, *others, f=f, axis=axis, dtype=dtype)


# Casts are part of these formulas, so that a backend can make them block by block.


def _value(xp: Namespace, n: Array, *, f: TransferFunction, axis: int, dtype: str) -> Array:
    a = f.value(xp, _promoted(xp, n, dtype), axis)
    return xp.astype(a, getattr(xp, dtype), copy=a is n)


def _slope(xp: Namespace, n: Array, *, f: TransferFunction, axis: int, dtype: str) -> Array:
    n = _promoted(xp, n, dtype)
    return xp.astype(f.pullback(xp, n, xp.ones_like(n), axis), getattr(xp, dtype), copy=False)


def _jacobian(
    xp: Namespace, n: Array, i: Array, j: Array, *, f: TransferFunction, axis: int, dtype: str
) -> Array:
    n = _promoted(xp, n, dtype)
    identity = xp.astype(i == j, n.dtype)
    return xp.astype(f.pullback(xp, n, identity, axis), getattr(xp, dtype), copy=False)


def _promoted(xp: Namespace, n: Array, dtype: str) -> Array:
    return xp.astype(n, xp.float32 if dtype.endswith("16") else getattr(xp, dtype), copy=False)
