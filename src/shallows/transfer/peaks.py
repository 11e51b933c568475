"""Curves that are largest at zero and fade on both sides."""

from __future__ import annotations

from shallows.backend import Array, Namespace
from shallows.transfer.function import built_in
from shallows.transfer.piecewise import clip


def _radbas_slope(xp: Namespace, n: Array) -> Array:
    a = radbas._formula(xp, n)
    return xp.where(a == 0, 0.0, -2 * n * a)


@built_in("Radial Basis", _radbas_slope, output=(0, 1), active=(-2, 2))
def radbas(xp: Namespace, n: Array) -> Array:
    """The Gaussian bump exp(-n²).

    Examples
    --------
    >>> radbas([0, 1]).round(4)
    array([1.    , 0.3679])
    """
    return xp.exp(-n * n)


def _netinv_slope(xp: Namespace, n: Array) -> Array:
    return -(netinv._formula(xp, n) ** 2)


@built_in("Inverse", _netinv_slope)
def netinv(xp: Namespace, n: Array) -> Array:
    """1 / n, held within ±1e30. It is 1e30 at 0, as in MATLAB.

    Examples
    --------
    >>> netinv([-2, 0]).tolist()
    [-0.5, 1e+30]
    """
    return xp.where(n == 0, 1e30, clip(xp, 1 / n, -1e30, 1e30))
