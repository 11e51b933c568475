"""Turning the ``trainer`` argument into a trainer."""

from __future__ import annotations

import difflib
import math
from typing import Any

from shallows.network import Architecture, Model
from shallows.trainers import BY_MATLAB_NAME, BY_NAME, Adam, Cosine, Trainer
from shallows.training.holdout import ENOUGH_TO_SPLIT, is_auto
from shallows.transfer.checking import check_derivative

_AFFORDABLE_EPOCH = 2e10
"""The most operations that "auto" lets an epoch of Levenberg-Marquardt take, over all members."""
_QUICK_EPOCH = 5e7
"""The most for one member under Bayesian regularisation, which no validation rows stop early."""
ENOUGH_TO_JUDGE_NOISE = 10
"""Fewer rows than this, such as a truth table's, are taken to be exact."""
_STEPS = 30_000
"""How many steps Adam is given, if that makes from 10 to 200 epochs."""
_HIGHEST_RATE = 3e-3


def choose_trainer(
    trainer: str | Trainer[Any],
    model: Model,
    rows: int,
    epochs: int | None = None,
    *,
    partitioned: bool = False,
    may_regularise: bool = False,
) -> Trainer[Any]:
    """Return the trainer that was asked for, or one that suits the problem, if it can serve."""
    if is_auto(trainer):
        trainer = _suited_to(model, rows, epochs, partitioned)
        if trainer.name == "lm" and may_regularise and _gains_from_a_prior(model, rows):
            trainer = BY_NAME["br"]
    elif isinstance(trainer, str):
        trainer = _look_up(trainer)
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


def gauss_newton_cost(architecture: Architecture, rows: int) -> float:
    """Return about how many operations one member's epoch of Levenberg-Marquardt takes."""
    weights, residuals = architecture.weight_count, rows * architecture.sizes[-1]
    order = min(weights, residuals)
    columns = min(residuals, max(weights, 2 * rows))  # Many outputs are summed layer by layer.
    # The Jacobian also has to be written, which is what counts when the system is small.
    return (order + 200) * weights * columns + order**3


def annealed_adam(rows: int, epochs: int | None = None) -> tuple[Adam, int]:
    """Return Adam with a batch size and a schedule for so many rows, and the schedule's epochs."""
    batch_size = min(max(math.isqrt(rows) // 32 * 16, 32), 512)
    epochs = epochs or min(max(_STEPS * batch_size // rows, 10), 200)
    return Adam(Cosine(_HIGHEST_RATE, epochs, warmup=epochs // 20), batch_size), epochs


def _suited_to(model: Model, rows: int, epochs: int | None, partitioned: bool) -> Trainer[Any]:
    architecture = model.architecture
    if len(architecture.transfers) == 1 and not architecture.transfers[0].differentiable:
        return BY_NAME["perceptron"]
    if partitioned:  # Workers share the sums over rows, but the system is solved in one place.
        solving = model.members * architecture.weight_count**3
        return BY_NAME["lm" if solving <= _AFFORDABLE_EPOCH / 10 else "lbfgs"]
    if model.members * gauss_newton_cost(architecture, rows) <= _AFFORDABLE_EPOCH:
        return BY_NAME["lm"]
    return annealed_adam(rows, epochs)[0]


def _gains_from_a_prior(model: Model, rows: int) -> bool:
    """Say whether rows are so scarce that Bayesian regularisation beats holding some out."""
    if not (model.awaits_scaling or model.trainer == "br"):
        return False  # Shrinking weights that were learnt from other rows makes them forget.
    architecture = model.architecture
    is_outnumbered = rows * architecture.sizes[-1] <= architecture.weight_count
    is_quick = gauss_newton_cost(architecture, rows) <= _QUICK_EPOCH
    return rows >= ENOUGH_TO_JUDGE_NOISE and (
        rows < ENOUGH_TO_SPLIT or (is_outnumbered and is_quick)
    )


def _look_up(name: str) -> Trainer[Any]:
    known = BY_NAME | BY_MATLAB_NAME
    if name in known:
        return known[name]
    close = difflib.get_close_matches(name.lower().removeprefix("train"), BY_NAME, n=1, cutoff=0.5)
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
        check_derivative(f, architecture.sizes[index + 1])
