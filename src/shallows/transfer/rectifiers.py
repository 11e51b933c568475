"""Smooth relatives of `poslin`: level on the left, and close to n on the right."""

from __future__ import annotations

from math import inf

from shallows.backend import Array, Namespace
from shallows.transfer.function import built_in
from shallows.transfer.piecewise import clip
from shallows.transfer.sigmoids import logsig

# exp(-n) is zero beyond this, so clipping n here only avoids zero times infinity.
_UNDERFLOW = 1000.0


def _softplus_slope(xp: Namespace, n: Array) -> Array:
    return logsig.value(xp, n, axis=0)


@built_in("Soft Plus", _softplus_slope, output=(0, inf), active=(0, inf))
def softplus(xp: Namespace, n: Array) -> Array:
    """log(1 + exp(n)), which is always positive. Its slope is `logsig`.

    Examples
    --------
    >>> softplus([-1000, 0, 1000]).round(3).tolist()
    [0.0, 0.693, 1000.0]
    """
    return xp.maximum(n, 0.0) + xp.log1p(xp.exp(-xp.abs(n)))


def _silu_slope(xp: Namespace, n: Array) -> Array:
    n = clip(xp, n, -_UNDERFLOW, _UNDERFLOW)
    e = xp.exp(-xp.abs(n))
    return xp.where(n < 0, e * (1 + n + e), 1 + e * (1 + n)) / (1 + e) ** 2


@built_in("Sigmoid Linear", _silu_slope, output=(-0.2784645427610738, inf), active=(0, inf))
def silu(xp: Namespace, n: Array) -> Array:
    """The sigmoid linear unit, or swish: n logsig(n). It dips to -0.278 at n = -1.278.

    Examples
    --------
    >>> silu([-1, 0, 1]).round(4)
    array([-0.2689,  0.    ,  0.7311])
    """
    return xp.maximum(n, -_UNDERFLOW) / (1 + xp.exp(-n))


def _elu_slope(xp: Namespace, n: Array, alpha: float) -> Array:
    # The unused branch must not overflow, or the second derivative would be zero times infinity.
    return xp.where(n >= 0, 1.0, alpha * xp.exp(xp.minimum(n, 0.0)))


def _elu_output(alpha: float) -> tuple[float, float]:
    return min(0, -alpha), inf


@built_in(
    "Exponential Linear", _elu_slope, output=_elu_output, active=(0, inf), params={"alpha": 1.0}
)
def elu(xp: Namespace, n: Array, alpha: float) -> Array:
    """The exponential linear unit: n from 0 on, and `alpha` (1 by default) times exp(n) - 1 below.

    Examples
    --------
    >>> elu.with_params(alpha=0.5)([-1000, 0, 2])
    array([-0.5,  0. ,  2. ])
    """
    return xp.where(n >= 0, n, alpha * xp.expm1(n))
