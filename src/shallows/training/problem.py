"""Setting up a training problem: the rows, the split, the scaling and the objectives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shallows.backend import Backend
from shallows.network import Model
from shallows.network.samples import column_names
from shallows.trainers import Trainer
from shallows.training.choice import ENOUGH_TO_JUDGE_NOISE, choose_trainer
from shallows.training.cluster import Partitions, ScaledPartitions
from shallows.training.copies import without_copies
from shallows.training.holdout import ENOUGH_TO_SPLIT, hold_out, is_auto
from shallows.training.intake import checked_rows
from shallows.training.losses import choose_loss
from shallows.training.measures import Measures
from shallows.training.objective import Objective
from shallows.training.rows import Rows
from shallows.training.scaled import ScaledRows
from shallows.training.scaler import fit_scaling


@dataclass(frozen=True)
class Problem:
    """All that a run needs. `model` is the network's, with its scaling fitted if that was due."""

    model: Model
    trainer: Trainer[Any]
    objective: Objective
    validation: Objective | None
    rows: Rows | Partitions
    """Those that are trained on."""
    totals: tuple[int, float]
    """Their count and their weight."""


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
    rows = checked_rows(model, backend, criterion, x, y, sample_weight)
    partitioned = isinstance(rows, Partitions)
    merged = without_copies(rows) if is_auto(validation) and isinstance(rows, Rows) else rows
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

    checked = partial(checked_rows, model, backend, criterion, role="validation ")
    sides = hold_out(rows, validation, trainer, seed, checked, enough)
    rows = next(iter(sides))
    if not all(weight > 0 for _, weight in sides.values()):
        raise ValueError(
            "sample_weight is zero on every training row, or on every validation row. "
            "Some of each must have weight."
        )
    if model.awaits_scaling:
        model = fit_scaling(model, rows, criterion)

    measures = Measures(model.architecture, criterion)
    training, *others = (scaled(side, model, *sides[side], measures.terms) for side in sides)
    return Problem(
        model,
        trainer,
        Objective(measures, training, weight_decay, seed),
        Objective(measures, others[0]) if others else None,
        rows,
        sides[rows],
    )


def scaled(
    rows: Rows | Partitions, model: Model, count: int, weight: float, terms: int
) -> ScaledRows | ScaledPartitions:
    """Return `ScaledRows`, or what stands in for them if the rows are partitions."""
    if isinstance(rows, Rows):
        return ScaledRows(rows, model, count, weight, terms)
    return ScaledPartitions(rows, model, count, weight, terms)
