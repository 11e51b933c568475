"""Functions of a whole vector, in which each output depends on every net input."""

from __future__ import annotations

from math import inf

from shallows.backend import Array, Namespace, widest_float
from shallows.transfer.function import built_in


def _minus_max(xp: Namespace, n: Array, axis: int) -> Array:
    return xp.where(n == inf, 0.0, n - xp.max(n, axis=axis, keepdims=True))


def _sum(xp: Namespace, x: Array, axis: int) -> Array:
    return xp.sum(x, axis=axis, keepdims=True)


def _normalised_exp(xp: Namespace, logits: Array, axis: int) -> Array:
    e = xp.exp(logits)
    return e / _sum(xp, e, axis)


def _normalised_pullback(xp: Namespace, a: Array, g: Array, axis: int) -> Array:
    # A shift of g changes nothing, and this one keeps 1 - a from cancelling when a is near 1.
    g = g - _sum(xp, xp.where(a > 0.5, g, 0.0), axis)
    return a * (g - _sum(xp, a * g, axis))


def _softmax_pullback(xp: Namespace, n: Array, g: Array, axis: int) -> Array:
    return _normalised_pullback(xp, softmax.value(xp, n, axis), g, axis)


@built_in("Soft Max", _softmax_pullback, output=(0, 1), fullderiv=True)
def softmax(xp: Namespace, n: Array, axis: int) -> Array:
    """exp(n) / sum(exp(n)), down each column as in MATLAB; ``axis=-1`` takes rows.

    Entries of infinity share the whole output.

    Examples
    --------
    >>> softmax([0, 1, -0.5, 0.5]).round(2)
    array([0.17, 0.46, 0.1 , 0.28])
    """
    return _normalised_exp(xp, _minus_max(xp, n, axis), axis)


def _log_softmax_pullback(xp: Namespace, n: Array, g: Array, axis: int) -> Array:
    # g - a sum(g). Where a is near 1, its own term needs 1 - a as the sum of the other outputs.
    a = softmax.value(xp, n, axis)
    is_large = a > 0.5
    other_a, other_g = (_sum(xp, xp.where(is_large, 0.0, x), axis) for x in (a, g))
    return xp.where(is_large, g * other_a - a * other_g, g - a * _sum(xp, g, axis))


@built_in("Log Soft Max", _log_softmax_pullback, output=(-inf, 0), fullderiv=True)
def log_softmax(xp: Namespace, n: Array, axis: int) -> Array:
    """The logarithm of `softmax`, down each column; ``axis=-1`` takes rows.

    Examples
    --------
    >>> log_softmax([40, 0]).tolist()
    [-4.248354255291589e-18, -40.0]
    """
    logits = _minus_max(xp, n, axis)
    # The maximum adds exactly 1 to the sum, and would round the rest away.
    top = xp.astype(logits == 0, n.dtype)
    rest = _sum(xp, xp.exp(logits) - top, axis) + (_sum(xp, top, axis) - 1)
    return logits - xp.log1p(rest)


def _radbasn_pullback(xp: Namespace, n: Array, g: Array, axis: int) -> Array:
    g = _normalised_pullback(xp, radbasn.value(xp, n, axis), g, axis)
    return -2 * g * xp.where((g == 0) & xp.isinf(n), 0.0, n)


@built_in(
    "Normalized Radial Basis", _radbasn_pullback, output=(0, 1), active=(-2, 2), fullderiv=True
)
def radbasn(xp: Namespace, n: Array, axis: int) -> Array:
    """exp(-n²) / sum(exp(-n²)), down each column as in MATLAB; ``axis=-1`` takes rows.

    Examples
    --------
    >>> radbasn([100, -100, 200])
    array([0.5, 0.5, 0. ])
    """
    size = xp.abs(n)
    least = xp.min(size, axis=axis, keepdims=True)
    # The difference of the squares, factored so that it neither cancels nor overflows to NaN.
    return _normalised_exp(xp, xp.where(size == least, 0.0, (least - size) * (least + size)), axis)


def _compet_pullback(xp: Namespace, n: Array, g: Array, axis: int) -> Array:
    top = xp.max(n, axis=axis, keepdims=True)
    return g * xp.where(xp.isnan(top), top, 0.0)


@built_in("Competitive", _compet_pullback, output=(0, 1), fullderiv=True, differentiable=False)
def compet(xp: Namespace, n: Array, axis: int) -> Array:
    """1 at the first maximum of each column, else 0; ``axis=-1`` takes rows.

    Its derivative is zero.

    Examples
    --------
    >>> compet([0, 3, 3])
    array([0., 1., 0.])
    """
    top = xp.max(n, axis=axis, keepdims=True)
    position = xp.cumulative_sum(xp.ones_like(n, dtype=widest_float(xp, n)), axis=axis)
    first = xp.min(xp.where(n == top, position, inf), axis=axis, keepdims=True)
    return xp.where(xp.isnan(top), top, xp.astype(position == first, n.dtype))
