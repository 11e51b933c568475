"""Turning the ``trainer`` argument into a trainer."""

from __future__ import annotations

import difflib
from typing import Any

from shallows.network import Architecture, Model
from shallows.trainers import BY_MATLAB_NAME, BY_NAME, Trainer

_AFFORDABLE_EPOCH = 2e10
"""The most operations that "auto" lets an epoch of Levenberg-Marquardt take, over all members."""


def choose_trainer(
    trainer: str | Trainer[Any], model: Model, rows: int, *, partitioned: bool = False
) -> Trainer[Any]:
    """Return the trainer that was asked for, or one that suits the problem, if it can serve."""
    if isinstance(trainer, str):
        trainer = _look_up(_suited_to(model, rows, partitioned) if trainer == "auto" else trainer)
    if not isinstance(trainer, Trainer):
        raise TypeError(
            f"trainer must be a name, or an object such as trainers.Adam(); got {trainer!r}."
        )
    if partitioned and trainer.batch_size is not None:
        raise ValueError(
            f"{trainer.name!r} steps through mini-batches, which a Dask array cannot serve. Use a "
            "full-batch trainer such as 'lm', 'br' or 'lbfgs', or arrays that are in memory."
        )
    if trainer.uses_derivatives:
        _require_slopes(model.architecture, trainer.name)
    return trainer


def _suited_to(model: Model, rows: int, partitioned: bool) -> str:
    architecture = model.architecture
    if len(architecture.transfers) == 1 and not architecture.transfers[0].differentiable:
        return "perceptron"
    weights, residuals = architecture.weight_count, rows * architecture.sizes[-1]
    if partitioned:  # Workers share the sums over rows, but the system is solved in one place.
        return "lm" if model.members * weights**3 <= _AFFORDABLE_EPOCH / 10 else "lbfgs"
    order = min(weights, residuals)
    epoch = model.members * order * (weights * min(residuals, max(weights, 2 * rows)) + order**2)
    # Every member's Jacobian also has to be written, which is what counts when rows are few.
    epoch += 200 * model.members * order * weights
    return "lm" if epoch <= _AFFORDABLE_EPOCH else "adam"


def _look_up(name: str) -> Trainer[Any]:
    known = BY_NAME | BY_MATLAB_NAME
    if name in known:
        return known[name]
    close = difflib.get_close_matches(name.lower(), known, n=1)
    raise ValueError(
        f"There is no trainer called {name!r}. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + f"Choose from auto, {', '.join(BY_NAME)}."
    )


def _require_slopes(architecture: Architecture, name: str) -> None:
    for index, f in enumerate(architecture.transfers):
        if not f.differentiable:
            raise ValueError(
                f"Layer {index} is {f.name}, whose derivative is zero, so {name!r} cannot train "
                "it. Use tansig or logsig, or trainer='perceptron' for a single layer."
            )
