"""The rules by which the estimators choose a network and its training from the data's shape.

A fit gets a budget of operations that grows with the rows. It buys an ensemble under Bayesian
regularisation if it can, and otherwise a wider network under Adam.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shallows.network import Architecture
from shallows.trainers import BayesianRegularization, Trainer
from shallows.training.choice import annealed_adam, gauss_newton_cost

_OPERATIONS_A_ROW = 7e7
_BUDGETED_ROWS = (500, 15_000)
"""Fewer rows than the first get its budget, and more than the second get that one's."""
_MOST_BAYESIAN_ROWS = 50_000
"""More rows than this repay a larger network than Bayesian regularisation can afford."""
_BAYESIAN_EPOCHS = 40
_MOST_MEMBERS = 8


@dataclass(frozen=True)
class Recipe:
    """An ensemble to build, and the arguments to give `shallows.train` for it."""

    hidden: tuple[int, ...]
    transfer: str
    members: int
    dtype: str
    trainer: Trainer[Any]
    epochs: int
    validation: float | None
    patience: int | None
    weight_decay: float


def recipe(
    rows: int,
    inputs: int,
    outputs: int,
    *,
    classifies: bool,
    hidden: tuple[int, ...] | None = None,
    members: int | None = None,
) -> Recipe:
    """Choose for data of this shape. Given `hidden` or `members`, the rest adapts to them."""
    budget = _OPERATIONS_A_ROW * _clip(rows, *_BUDGETED_ROWS)
    if rows <= _MOST_BAYESIAN_ROWS:
        # A size that the user chose may overrun the budget three times.
        choices = (
            _sizes(rows, inputs, outputs) if hidden is None else [(hidden, (members or 1) / 3)]
        )
        for sizes, fewest in choices:
            affordable = budget / _bayesian_cost(Architecture.of([inputs, *sizes, outputs]), rows)
            if affordable >= fewest:
                return _bayesian(sizes, affordable, members)
    hidden = (128, 128) if hidden is None else hidden
    return _scalable(Architecture.of([inputs, *hidden, outputs]), rows, budget, members, classifies)


def _sizes(rows: int, inputs: int, outputs: int) -> Iterator[tuple[tuple[int, ...], float]]:
    """Yield hidden layers in order of preference, each with the fewest members worth having."""
    for first, second in (24, 16), (20, 8):
        sizes = max(first, 2 * outputs), max(second, outputs)
        if rows * outputs >= 1.5 * Architecture.of([inputs, *sizes, outputs]).weight_count:
            yield sizes, 3
    for units, fewest in (24, 3), (16, 2), (8, 1):
        if units > 8 or rows <= 10 * inputs * units:  # So few units only suit very wide data.
            yield (max(units, 2 * outputs),), fewest


def _bayesian_cost(architecture: Architecture, rows: int) -> float:
    """Return the operations for one member. An epoch has three more factorisations than lm's."""
    order = min(architecture.weight_count, rows * architecture.sizes[-1])
    return _BAYESIAN_EPOCHS * (gauss_newton_cost(architecture, rows) + 3 * order**3)


def _bayesian(hidden: tuple[int, ...], affordable: float, members: int | None) -> Recipe:
    members = members or _clip(affordable, 1, _MOST_MEMBERS)
    epochs = _clip(_BAYESIAN_EPOCHS * affordable / members, _BAYESIAN_EPOCHS, 2 * _BAYESIAN_EPOCHS)
    trainer = BayesianRegularization()
    return Recipe(hidden, "tansig", members, "float64", trainer, epochs, None, None, 0.0)


def _scalable(
    architecture: Architecture, rows: int, budget: float, members: int | None, classifies: bool
) -> Recipe:
    inputs, *hidden, outputs = architecture.sizes
    affordable_epochs = budget / (6 * architecture.weight_count * rows)
    wanted = annealed_adam(rows)[1]
    members = members or _clip(affordable_epochs / wanted, 1, _MOST_MEMBERS // 2)
    adam, epochs = annealed_adam(rows, _clip(affordable_epochs / members, min(wanted, 20), wanted))
    validation = min(0.1, 20_000 / rows) if rows >= 50 else None
    # Stopping early is not enough where there are few rows for each input.
    decay = min((inputs / rows) ** 2, 0.03) / (10 if classifies else outputs)
    return Recipe(
        tuple(hidden), "silu", members, "float32", adam, epochs, validation, epochs, decay
    )


def _clip(value: float, least: int, most: int) -> int:
    return min(max(int(value), least), most)
