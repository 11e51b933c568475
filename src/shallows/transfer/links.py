"""The output function of a network of counts."""

from __future__ import annotations

from math import inf

from shallows.backend import Array, Namespace
from shallows.transfer.function import built_in


def _exp_link_slope(xp: Namespace, n: Array) -> Array:
    return xp.exp(n)


@built_in("Exponential Link", _exp_link_slope, output=(0, inf))
def exp_link(xp: Namespace, n: Array) -> Array:
    """exp(n), which is its own slope. ``loss="poisson"`` puts it in a new network's last layer.

    Examples
    --------
    >>> exp_link([-1000, 0, 1]).round(3)
    array([0.   , 1.   , 2.718])
    """
    return xp.exp(n)
