"""From an estimator's arguments and the shape of its data, to a network and its training."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from shallows.sklearn.arguments import OUR_TRAINERS, SCIKIT_SOLVERS, Arguments
from shallows.sklearn.defaults import Recipe, recipe
from shallows.sklearn.solvers import SGD, Adam, Plateau
from shallows.trainers import Cosine, Trainer
from shallows.trainers.first_order import FirstOrder, Schedule
from shallows.training import TrainingRecord

T = TypeVar("T")


class Loss(NamedTuple):
    """One of `train`'s losses, and how scikit-learn's compares with it."""

    name: str
    minimised: float
    """What scikit-learn minimises, over this loss. It sums over outputs and halves squares."""
    reported: float
    """What it reports as ``loss_``, over this loss."""


@dataclass(frozen=True)
class Task:
    """What a plan needs to know of the data."""

    rows: int
    inputs: int
    outputs: int
    classifies: bool
    dtype: str
    total_weight: float
    loss: Loss
    variance: float
    """Of the target values; 1 for classes."""


@dataclass(frozen=True)
class Plan:
    """The network to build, the rest of `train`'s arguments, and any further rule for stopping."""

    hidden: tuple[int, ...]
    transfer: Any
    members: int
    dtype: str
    options: dict[str, Any]
    converged: Callable[[TrainingRecord], bool] | None


def plan(
    args: Arguments,
    task: Task,
    solver: str | Trainer[Any],
    hidden: tuple[int, ...] | None,
    members: int | None,
) -> Plan:
    """Start from scikit-learn's defaults for its solvers, else from ours, and apply the user's."""
    is_scikit = solver in SCIKIT_SOLVERS
    patience = _given(args.n_iter_no_change, 10)
    # Targets in small units must not make a solver stop early.
    tol = _given(args.tol, 1e-4) * min(task.variance, 1) / task.loss.reported
    plateau = Plateau(tol, patience)
    if is_scikit:
        trainer = _scikit_solver(args, task, solver, plateau)
        hidden = _given(hidden, (100,))
        base = Recipe(hidden, "relu", members or 1, task.dtype, trainer, 200, None, None, 0.0)
    else:
        shape = task.rows, task.inputs, task.outputs
        base = recipe(*shape, classifies=task.classifies, hidden=hidden, members=members)
    options = _options(args, base) if is_scikit or solver == "auto" else _named(args, base, solver)
    trainer = options["trainer"]

    if args.early_stopping is not None:
        options["validation"] = args.validation_fraction if args.early_stopping else None
    if args.early_stopping or args.n_iter_no_change is not None:
        options["patience"] = patience
    if is_scikit or args.alpha is not None:
        # scikit-learn divides its penalty by the weight of one batch.
        batch = task.total_weight * min(1, (trainer.batch_size or task.rows) / task.rows)
        options["weight_decay"] = _given(args.alpha, 1e-4) / (2 * batch * task.loss.minimised)
    if solver == "lbfgs" and args.max_fun:
        options["epochs"] = min(options["epochs"], args.max_fun)

    converged: Callable[[TrainingRecord], bool] | None = None
    if not isinstance(trainer, FirstOrder):
        options["min_gradient"] = args.tol
        if solver == "auto" and args.tol is None and options["epochs"] > base.epochs:
            converged = partial(_settled, least=base.epochs)
    elif is_scikit or args.tol is not None:
        converged, options["patience"] = plateau, math.inf
    transfer = _given(args.activation, base.transfer)
    return Plan(base.hidden, transfer, base.members, base.dtype, options, converged)


def _options(args: Arguments, base: Recipe) -> dict[str, Any]:
    """Return `train`'s options for a recipe. Its schedule is stretched to end at `max_iter`."""
    trainer: Any = base.trainer
    if args.max_iter and isinstance(rate := getattr(trainer, "learning_rate", None), Cosine):
        warmup = rate.warmup * args.max_iter // rate.epochs
        trainer = replace(trainer, learning_rate=replace(rate, epochs=args.max_iter, warmup=warmup))
    return {
        "trainer": trainer,
        "epochs": args.max_iter or base.epochs,
        "validation": base.validation,
        "patience": base.patience,
        "weight_decay": base.weight_decay,
    }


def _named(args: Arguments, base: Recipe, solver: str | Trainer[Any]) -> dict[str, Any]:
    """Return `train`'s options for one of our trainers, with any settings that it was given."""
    trainer: Any = OUR_TRAINERS[solver] if isinstance(solver, str) else solver
    given = {
        "learning_rate": args.learning_rate_init,
        "batch_size": None if args.batch_size == "auto" else args.batch_size,
        "momentum": args.momentum,
    }
    if isinstance(solver, str):
        names = [field.name for field in fields(trainer) if given.get(field.name) is not None]
        trainer = replace(trainer, **{name: given[name] for name in names})
    epochs = args.max_iter or (base.epochs if trainer.name == base.trainer.name else trainer.epochs)
    return {"trainer": trainer, "epochs": epochs, "validation": "auto", "weight_decay": 0.0}


def _scikit_solver(args: Arguments, task: Task, solver: object, plateau: Plateau) -> Trainer[Any]:
    if solver == "lbfgs":
        return OUR_TRAINERS["lbfgs"]
    rate = _given(args.learning_rate_init, 1e-3)
    size = 200 if args.batch_size == "auto" else args.batch_size
    shared: dict[str, Any] = {
        "batch_size": size,
        "shuffle": args.shuffle,
        "factor": task.loss.minimised,
    }
    if solver == "adam":
        betas = _given(args.beta_1, 0.9), _given(args.beta_2, 0.999)
        return Adam(rate, betas=betas, epsilon=_given(args.epsilon, 1e-8), **shared)

    schedules: dict[str, float | Schedule] = {
        "constant": rate,
        "invscaling": lambda epoch: rate / (epoch * task.rows + 1) ** args.power_t,
        "adaptive": lambda epoch: plateau.adaptive_rate,
    }
    plateau.adaptive_rate = rate if args.learning_rate == "adaptive" else 0.0
    return SGD(
        learning_rate=schedules[args.learning_rate],
        momentum=_given(args.momentum, 0.9),
        nesterov=args.nesterovs_momentum,
        **shared,
    )


def _settled(record: TrainingRecord, least: int) -> bool:
    """Say whether `least` epochs have run, and the last ten lowered the loss by less than 1%."""
    return record.epochs >= least and record.loss[-1] > 0.99 * record.loss[-11:][0]


def _given(value: T | None, default: T) -> T:
    return default if value is None else value
