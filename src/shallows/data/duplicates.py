"""Merging rows that are copies of each other, such as resampling makes.

Left apart, a row's copy would vouch for it in validation, and Bayesian regularisation would take
each for fresh evidence. Either way the network would fit their noise.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Numbers
from shallows.data.dataset import Dataset
from shallows.data.splits import RowNumbers

_MOST_ROWS, _MOST_NUMBERS = 20_000, 1_000_000
"""Larger data is not searched."""
_HARMLESS = 0.05
"""The share of copies that `train` lets be."""


def without_copies(rows: Dataset) -> Dataset:
    """Return one of each set of identical rows, with their total weight."""
    backend, x, y, weight = rows.backend, rows.x, rows.y, rows.weight
    found = originals(x, y, weight, backend.to_numpy)
    if found is None or len(found[0]) >= (1 - _HARMLESS) * len(rows):
        return rows
    x, y = (backend.take_rows(array, found[0]) for array in (x, y))
    return replace(rows, x=x, y=y, weight=backend.asarray(found[1][:, None]))


def originals(
    x: Array, y: Array, weight: Array | None, on_host: Callable[[Array], NDArray[Any]]
) -> tuple[RowNumbers, Numbers] | None:
    """Return the first of each set of identical rows, and the set's total weight.

    Returns None if the rows seem to be separate trials of a few inputs: those recur with other
    targets, or each comes more than five times.
    """
    count, columns = x.shape
    if count > _MOST_ROWS or count * columns > _MOST_NUMBERS:
        return None
    inputs = _firsts(on_host(x))
    firsts = _firsts(np.column_stack([inputs, on_host(y)]))
    rows = np.unique(firsts)
    if len(np.unique(inputs)) < 0.95 * len(rows) or count > 5 * len(rows):
        return None
    totals = np.bincount(firsts, None if weight is None else on_host(weight).ravel())
    return rows, totals[rows].astype(np.float64)


def _firsts(table: NDArray[Any]) -> RowNumbers:
    """Return the number of the first row that is the same as each."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), index) for index, row in enumerate(table)])
