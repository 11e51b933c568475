"""Discrete linear systems in state-space form: from a difference equation, and made smaller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shallows.backend import Numbers

_TOLERANCE = 0.005
"""How far reduction may move a frequency response, as a share of its peak."""


class System(NamedTuple):
    """``next = a @ state + b @ x`` and ``y = c @ state + d @ x``."""

    a: Numbers
    b: Numbers
    c: Numbers
    d: Numbers


def from_lags(on_x: Numbers, on_y: Numbers) -> System:
    """Return ``y[t] = sum(on_x[k] @ x[t - k] + on_y[k] @ y[t - k])`` in observer form."""
    outputs = on_y.shape[1]
    fed = on_y[1:].reshape(-1, outputs)
    c = np.eye(outputs, len(fed))
    b = on_x[1:].reshape(len(fed), -1) + fed @ on_x[0]
    return System(fed @ c + np.eye(len(fed), k=outputs), b, c, on_x[0])


def in_parallel(systems: Sequence[System], shares: Numbers) -> System:
    """Return the weighted sum of systems on one input. `shares` is systems by outputs."""
    from scipy.linalg import block_diag

    a, b, c, d = map(np.array, zip(*systems, strict=True))
    weights = shares[:, :, None]
    return System(block_diag(*a), np.vstack([*b]), np.hstack([*weights * c]), (weights * d).sum(0))


def reduced(system: System) -> System:
    """Return a stable system's balanced truncation, with as few states as `_TOLERANCE` allows."""
    a, b, c, d = system
    reached, seen = _gramian_root(a, b), _gramian_root(a.T, c.T)
    left, values, right = np.linalg.svd(seen.T @ reached, full_matrices=False)
    if not values[0]:
        return System(np.zeros((1, 1)), 0 * b[:1], 0 * c[:, :1], d)
    # The response moves by at most twice the sum of the Hankel values that are dropped, and its
    # peak is at least the largest. A resonance can dwarf the steady gain, which matters too.
    gain = np.linalg.norm(c @ np.linalg.solve(np.eye(len(a)) - a, b) + d, 2)
    size = np.clip(gain, values[0] / 100, values[0])
    order = np.count_nonzero(2 * np.cumsum(values[::-1]) > _TOLERANCE * size)
    roots = np.sqrt(values[:order])
    expand, project = reached @ right[:order].T / roots, (seen @ left[:, :order] / roots).T
    return System(project @ a @ expand, project @ b, c @ expand, d)


def _gramian_root(a: Numbers, b: Numbers) -> Numbers:
    """Return a root of the sum of ``a**k @ b @ b.T @ a.T**k``. Each round doubles its terms."""
    while np.abs(a).max() > 1e-12:
        b, a = np.linalg.qr(np.hstack([b, a @ b]).T).R.T, a @ a
    return b
