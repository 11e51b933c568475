"""Turning the ``validation`` argument into rows to train on and rows to validate on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from shallows.arguments import number_within
from shallows.data import Dataset
from shallows.data.splits import Split
from shallows.data.statistics import ColumnStatistics
from shallows.trainers import Trainer

Sides: TypeAlias = list[Dataset]
"""The training rows and then any validation rows."""

ENOUGH_TO_SPLIT = 34
"""Of fewer rows than this, "auto" would hold out under five."""
_HELD_OUT = 0.15
_DRAWS = 10


def is_auto(argument: object) -> bool:
    """Say whether an argument, which might be an array, is ``"auto"``."""
    return isinstance(argument, str) and argument == "auto"


def hold_out(
    rows: Dataset,
    validation: Any,
    trainer: Trainer[Any],
    seed: int,
    checked: Callable[[Any, Any], Dataset],
    enough: int,
) -> Sides:
    """Return the rows to train on, and any to validate on.

    `checked` takes in a pair of arrays, and "auto" splits no fewer rows than `enough`.
    """
    if is_auto(validation):
        wanted = trainer.uses_derivatives and not trainer.regularises
        return _fair_split(rows, seed) if wanted and len(rows) >= enough else _weighed(rows)
    if isinstance(validation, tuple | list) and len(validation) == 2 and np.ndim(validation[0]):
        return _weighed(rows, checked(*validation))
    if isinstance(validation, str | tuple | list | bool):
        raise ValueError(
            f"validation must be 'auto', a fraction, a pair (x, y) or None; got {validation!r:.60}."
        )
    if validation is not None and number_within("validation", validation, 0, 1, ends="[)"):
        return _split(rows, validation, seed)
    return _weighed(rows)


def _fair_split(rows: Dataset, seed: int) -> Sides:
    """Draw splits until one leaves weight on both sides, and every class to train on."""
    varied = _varied_targets(rows)
    for draw in range(_DRAWS):
        sides = _split(rows, _HELD_OUT, seed + draw)
        training, _ = sides
        if all(side.total_weight for side in sides) and _varied_targets(training) == varied:
            return sides
    return _weighed(rows)


def _varied_targets(rows: Dataset) -> int:
    y = ColumnStatistics.of(rows, "y")
    return int(np.count_nonzero(y.low < y.high))


def _split(rows: Dataset, fraction: float, seed: int) -> Sides:
    return _weighed(*(replace(rows, split=side) for side in Split.sides(len(rows), fraction, seed)))


def _weighed(*sides: Dataset) -> Sides:
    return list(sides)
