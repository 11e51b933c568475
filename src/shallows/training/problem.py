"""Setting up a training problem: the rows, the split, the scaling and the objectives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shallows.backend import Backend
from shallows.data.duplicates import without_copies
from shallows.data.intake import checked_dataset
from shallows.data.scaling import with_scaling, without_constants
from shallows.data.statistics import ColumnStatistics
from shallows.network import Model
from shallows.network.samples import column_names
from shallows.objective import Objective, Prior
from shallows.objective.losses import choose_loss
from shallows.trainers import Trainer
from shallows.training.choice import ENOUGH_TO_JUDGE_NOISE, choose_trainer
from shallows.training.holdout import ENOUGH_TO_SPLIT, hold_out, is_auto


@dataclass(frozen=True)
class Problem:
    """All that a run needs. `model` is the network's, with its scaling fitted if that was due."""

    model: Model
    trainer: Trainer[Any]
    objective: Objective
    validation: Objective | None


def pose(
    model: Model,
    backend: Backend,
    x: Any,
    y: Any,
    *,
    trainer: str | Trainer[Any],
    loss: str,
    validation: Any,
    weight_decay: float,
    sample_weight: Any,
    seed: int,
    epochs: int | None = None,
) -> Problem:
    """Check the arguments of `train` that concern the data, and build the problem from them."""
    output = model.architecture.transfers[-1]
    criterion = choose_loss(loss, output, mapped=not model.output_scaling.is_identity)
    checked = partial(checked_dataset, probabilities=criterion.name == "crossentropy")
    rows = checked(model, backend, x, y, sample_weight)
    partitioned = rows.is_partitioned
    merged = without_copies(rows) if is_auto(validation) and not partitioned else rows
    left_to_us = is_auto(trainer) and is_auto(validation) and not weight_decay
    trainer = choose_trainer(
        trainer, model, len(merged), epochs, partitioned=partitioned, may_regularise=left_to_us
    )
    if trainer.uses_derivatives and not getattr(trainer, "follows_matlab", False):
        rows = merged
    # Fitting a few rows exactly would wipe out what the network has learnt from others.
    has_learnt = model.trainer or not model.input_scaling.is_identity
    enough = ENOUGH_TO_JUDGE_NOISE if left_to_us and has_learnt else ENOUGH_TO_SPLIT
    is_flat = np.ndim(y) == 1 and not rows.classes
    columns = model.columns or column_names(x)
    model = replace(model, columns=columns, flat_output=is_flat, trainer=trainer.name)

    checked = partial(checked, model, backend, role="validation ")
    sides = hold_out(rows, validation, trainer, seed, checked, enough)
    rows = next(iter(sides))
    if not all(side.total_weight for side in sides):
        raise ValueError(
            "sample_weight is zero on every training row, or on every validation row. "
            "Some of each must have weight."
        )
    if model.awaits_scaling:
        inputs, targets = ColumnStatistics.of(rows, "x"), None
        if criterion.name != "crossentropy" and not output.fullderiv:
            describe = ColumnStatistics.winsorised if loss == "huber" else ColumnStatistics.of
            targets = describe(rows, "y")
        model = without_constants(with_scaling(model, inputs, targets), inputs, targets)
    held = Objective(model, criterion, Prior(), sides[1]) if sides[1:] else None
    return Problem(
        model, trainer, Objective(model, criterion, Prior(weight_decay), rows, seed), held
    )
