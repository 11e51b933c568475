"""Checking a transfer function's derivative against finite differences of its values."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from shallows.transfer.function import TransferFunction

_STEPS = (-1e-4, -1e-6, 1e-6, 1e-4)
"""To both sides, so that the differences bracket the slope even beside a corner or a jump."""

_TOLERANCE = 0.05
"""As a share of a steep slope. It admits the derivative of GELU for either of its approximations,
which are 0.1% and 3% off, and refuses LeCun's tanh without its factor of 1.14."""


@lru_cache(maxsize=256)
@np.errstate(all="ignore")
def check_derivative(f: TransferFunction, units: int) -> None:
    """Raise `ValueError` if the derivative of `f`, in a layer of `units`, is not its slope.

    Where `f` is flat any derivative is accepted, since a step can only be trained with a
    surrogate one. A function of vectors is checked along random directions.
    """
    rng = np.random.default_rng(0)
    low, high = f.active if 0 < f.active[1] - f.active[0] < math.inf else (-2, 2)
    shape = 1, units if f.fullderiv else 1, 200
    n = low + (high - low) * rng.uniform(-0.5, 1.5, shape)
    direction, g = rng.normal(size=(2, *shape)) if f.fullderiv else np.ones((2, *shape))

    claimed = np.sum(f.pullback(np, n, g, -2) * direction, axis=(0, 1))
    changes = [f.value(np, n + step * direction, -2) - f.value(np, n, -2) for step in _STEPS]
    slopes = np.sum(g * changes, axis=(1, 2)) / np.array(_STEPS)[:, None]
    is_judged = np.all(np.isfinite(slopes) & (slopes != 0), axis=0)
    if not is_judged.any():
        return
    error = np.maximum(slopes.min(axis=0) - claimed, claimed - slopes.max(axis=0))
    steep = np.percentile(np.abs(slopes[:, is_judged]).min(axis=0), 90)
    is_wrong = is_judged & ~(error <= _TOLERANCE * steep)
    if is_wrong.any():
        worst = np.argmax(np.where(is_wrong, error, 0))
        place = "along one direction" if f.fullderiv else f"at n = {n[0, 0, worst]:.4g}"
        raise ValueError(
            f"The derivative of {f!r} does not match its formula: {place} it gives "
            f"{claimed[worst]:.4g}, but finite differences give {slopes[2, worst]:.4g}. Correct "
            "it, as a function of the net input n, not of the output."
        )
