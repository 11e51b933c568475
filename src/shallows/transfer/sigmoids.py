"""S-shaped functions, which level off at both ends."""

from __future__ import annotations

from shallows.backend import Array, Namespace
from shallows.transfer.function import built_in
from shallows.transfer.piecewise import clip

# Elliott's functions round to 1 before this, and its square is still a float32.
_SATURATED = 1e18


def _logsig_slope(xp: Namespace, n: Array) -> Array:
    # From n, not a * (1 - a): that rounds to zero once a rounds to one.
    e = xp.exp(-xp.abs(n))
    return e / (1 + e) ** 2


@built_in("Log Sigmoid", _logsig_slope, output=(0, 1), active=(-4, 4))
def logsig(xp: Namespace, n: Array) -> Array:
    """The logistic function 1 / (1 + exp(-n)), with slope f (1 - f).

    Examples
    --------
    >>> logsig([-1000, 0, 1000])
    array([0. , 0.5, 1. ])
    """
    return 1 / (1 + xp.exp(-n))


def _tansig_slope(xp: Namespace, n: Array) -> Array:
    return 4 * _logsig_slope(xp, 2 * n)


@built_in("Symmetric Tan Sigmoid", _tansig_slope, output=(-1, 1), active=(-2, 2))
def tansig(xp: Namespace, n: Array) -> Array:
    """The bipolar sigmoid 2 / (1 + exp(-2n)) - 1, which is tanh, with slope 1 - f².

    Examples
    --------
    >>> tansig([-1000, 0, 1]).round(4)
    array([-1.    ,  0.    ,  0.7616])
    """
    return xp.tanh(n)


def _elliotsig_slope(xp: Namespace, n: Array) -> Array:
    return 1 / (1 + xp.abs(n)) ** 2


@built_in("Elliot Sigmoid", _elliotsig_slope, output=(-1, 1), active=(-2, 2))
def elliotsig(xp: Namespace, n: Array) -> Array:
    """Elliott's sigmoid n / (1 + abs(n)), or softsign, which needs no exponential.

    Examples
    --------
    >>> elliotsig([-1, 0, 3])
    array([-0.5 ,  0.  ,  0.75])
    """
    n = clip(xp, n, -_SATURATED, _SATURATED)
    return n / (1 + xp.abs(n))


def _elliot2sig_slope(xp: Namespace, n: Array) -> Array:
    r = 1 / (1 + n * n)  # Squaring the denominator would overflow long before the slope is zero.
    return xp.where(r == 0, 0.0, 2 * xp.abs(n) * r * r)


@built_in("Elliot 2 Sigmoid", _elliot2sig_slope, output=(-1, 1), active=(-2, 2))
def elliot2sig(xp: Namespace, n: Array) -> Array:
    """The steeper Elliott sigmoid sign(n) n² / (1 + n²), which is flat at 0.

    Examples
    --------
    >>> elliot2sig([-1, 0, 3])
    array([-0.5,  0. ,  0.9])
    """
    n = clip(xp, n, -_SATURATED, _SATURATED)
    return n * xp.abs(n) / (1 + n * n)
