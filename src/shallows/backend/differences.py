"""Derivatives of formulas that come without one, by differences.

The step balances truncation against rounding, which leaves ten digits in float64 and four in
float32. Training needs no more, since it accepts a step by the exact loss.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from shallows.backend.contract import Array, Namespace


def relative_step(xp: Namespace, array: Array) -> float:
    """Return the step for a central difference in a number that is about 1."""
    return math.cbrt(xp.finfo(array.dtype).eps)


def slope_of(xp: Namespace, f: Callable[[Array], Array], at: Array, size: Array) -> Array:
    """Return the slope of an elementwise `f` that bends over about this `size`, and 0 at a jump.

    It is the harmonic mean of the differences to either side (van Leer, 1974). That is as exact as
    a central difference where `f` is smooth, and takes no notice of a jump on one side.
    """
    step, here = relative_step(xp, at) * size, f(at)
    ahead, behind = ((f(there) - here) / (there - at) for there in (at + step, at - step))
    return xp.where(ahead * behind > 0, 2 * ahead * behind / (ahead + behind), 0.0)
