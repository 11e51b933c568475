"""The rules by which the estimators choose a network and its training from the data's shape."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shallows.network import Architecture
from shallows.trainers import Adam, BayesianRegularization, Cosine, Trainer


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
    small = (16,) if hidden is None else hidden
    weights = Architecture.of([inputs, *small, outputs]).weight_count
    order = min(weights, rows * outputs)
    if rows * outputs * weights * order <= 5e9:
        trainer = BayesianRegularization()
        return Recipe(small, "tansig", members or 3, "float64", trainer, 60, None, None, 0.0)
    epochs = max(5, min(100, 3_000_000 // rows))
    adam = Adam(Cosine(3e-3, epochs), batch_size=256)
    large = (128, 128) if hidden is None else hidden
    return Recipe(large, "silu", members or 1, "float32", adam, epochs, 0.1, epochs, 0.0)
