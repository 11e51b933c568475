"""Holding rows out for validation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from shallows.data.dataset import Dataset
from shallows.data.splits import Split
from shallows.data.statistics import ColumnStatistics

_DRAWS = 10


def hold_out(
    data: Dataset, fraction: float, seed: int, *, required: bool
) -> tuple[Dataset, Dataset | None]:
    """Return the rows to fit, and those to validate on.

    A fair split leaves weight on both sides, and every class to train on. If none is found and a
    split is not `required`, no rows are held out.
    """
    if not fraction:
        return data, None
    varied = _varied_targets(data)
    for draw in range(1 if required else _DRAWS):
        fitted, held = (
            replace(data, split=s) for s in Split.sides(len(data), fraction, seed + draw)
        )
        if (
            fitted.total_weight
            and held.total_weight
            and (required or _varied_targets(fitted) == varied)
        ):
            return fitted, held
    if required:
        raise ValueError(
            "sample_weight is zero on every training row, or on every validation row. "
            "Some of each must have weight."
        )
    return data, None


def _varied_targets(data: Dataset) -> int:
    y = ColumnStatistics.of(data, "y")
    return int(np.count_nonzero(y.low < y.high))
