"""Merging rows that are copies of each other, such as resampling makes.

Left apart, a row's copy would vouch for it in validation, and Bayesian regularisation would take
each for fresh evidence. Either way the network would fit their noise.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.data.dataset import Dataset, take_rows
from shallows.data.splits import RowNumbers

_MOST_ROWS, _MOST_NUMBERS = 20_000, 1_000_000
"""Larger data is not searched."""


def without_copies(data: Dataset) -> Dataset:
    """Return one of each set of identical rows, with their total weight if they have any.

    Rows are left as they are if they seem to be separate trials of a few inputs: those recur with
    other targets, or each comes more than five times.
    """
    backend, (count, columns) = data.backend, data.x.shape
    if data.is_partitioned or count > _MOST_ROWS or count * columns > _MOST_NUMBERS:
        return data
    inputs = _firsts(backend.to_numpy(data.x))
    firsts = _firsts(np.column_stack([inputs, backend.to_numpy(data.y)]))
    totals = np.bincount(
        firsts, None if data.weight is None else backend.to_numpy(data.weight)[:, 0]
    )
    rows, distinct = np.flatnonzero(totals), len(np.unique(firsts))
    if len(rows) == count or len(np.unique(inputs)) < 0.95 * distinct or count > 5 * distinct:
        return data
    x, y = (take_rows(backend, array, rows) for array in (data.x, data.y))
    return replace(data, x=x, y=y, weight=backend.asarray(totals[rows, None], "float64"))


def _firsts(table: NDArray[Any]) -> RowNumbers:
    """Return the number of the first row that is the same as each."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), index) for index, row in enumerate(table)])
