"""Turning the ``validation`` argument into rows to train on and rows to validate on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from shallows.arguments import number_within
from shallows.trainers import Trainer
from shallows.training.cluster import Partitions
from shallows.training.order import Split
from shallows.training.rows import Rows
from shallows.training.scaled import weigh
from shallows.training.scaler import value_range

AnyRows: TypeAlias = Rows | Partitions
Sides: TypeAlias = dict[AnyRows, tuple[int, float]]
"""The training rows and then any validation rows, each with its count and weight."""

ENOUGH_TO_SPLIT = 34
"""Of fewer rows than this, "auto" would hold out under five."""
_HELD_OUT = 0.15
_DRAWS = 10


def is_auto(argument: object) -> bool:
    """Say whether an argument, which might be an array, is ``"auto"``."""
    return isinstance(argument, str) and argument == "auto"


def hold_out(
    rows: AnyRows,
    validation: Any,
    trainer: Trainer[Any],
    seed: int,
    checked: Callable[[Any, Any], AnyRows],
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


def _fair_split(rows: AnyRows, seed: int) -> Sides:
    """Draw splits until one leaves weight on both sides, and every class to train on."""
    varied = _varied_targets(rows)
    for draw in range(_DRAWS):
        sides = _split(rows, _HELD_OUT, seed + draw)
        training, _ = sides
        if all(weight > 0 for _, weight in sides.values()) and _varied_targets(training) == varied:
            return sides
    return _weighed(rows)


def _varied_targets(rows: AnyRows) -> int:
    low, high = value_range(rows, "y")
    return int(np.count_nonzero(low < high))


def _split(rows: AnyRows, fraction: float, seed: int) -> Sides:
    return _weighed(*(replace(rows, split=side) for side in Split.sides(len(rows), fraction, seed)))


def _weighed(*sides: AnyRows) -> Sides:
    return {side: weigh(side) for side in sides}
