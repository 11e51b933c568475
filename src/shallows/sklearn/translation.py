"""Translating scikit-learn's arguments into the options of `train`."""

from __future__ import annotations

import math
from dataclasses import fields, replace
from typing import Any, NamedTuple

from shallows.arguments import given
from shallows.likelihoods import Residual
from shallows.objective import Prior
from shallows.sklearn.arguments import OUR_TRAINERS, SCIKIT_SOLVERS, Arguments
from shallows.sklearn.solvers import SGD, InverseScaling, Plateau, ScikitAdam
from shallows.trainers import Trainer
from shallows.trainers.first_order import FirstOrder, Schedule
from shallows.training.options import Design, Options, hidden_sizes
from shallows.training.problem import Problem

_SCIKIT_UNITS = 100


class LossUnits(NamedTuple):
    """One of `train`'s losses, and how scikit-learn's compares with it."""

    name: str | Residual
    minimised: float
    """What scikit-learn minimises, over this loss. It sums over outputs and halves squares."""
    reported: float
    """What it reports as ``loss_``, over this loss."""


def design_of(args: Arguments, solver: object, dtype: str, transform: str | None) -> Design:
    """Return what is fixed of a new network. scikit-learn's solvers bring its default network."""
    hidden = hidden_sizes(args.hidden_layer_sizes, "hidden_layer_sizes")
    folds = 0 if args.folds == "auto" and (args.alpha, args.tol) != (None, None) else args.folds
    is_plain = args.members == 1
    design = Design(hidden, args.members, args.activation, None, folds, transform, is_plain)
    design = replace(design, max_weights=args.max_weights)
    if solver not in SCIKIT_SOLVERS:
        return design
    return replace(
        design,
        hidden=hidden if args.max_weights else given(hidden, (_SCIKIT_UNITS,)),
        members=args.members or 1,
        transfer=args.activation or "relu",
        dtype=dtype,
        is_plain=True,
    )


def plateau_of(args: Arguments, loss: LossUnits, variance: float) -> Plateau:
    """Return scikit-learn's rule for stopping. Targets in small units must not meet it early."""
    tol = given(args.tol, 1e-4) * min(variance, 1) / loss.reported
    return Plateau(tol, given(args.n_iter_no_change, 10))


def options_of(
    args: Arguments, solver: Any, loss: LossUnits, rows: int, plateau: Plateau
) -> Options:
    """Return the options that the arguments set. scikit-learn's solvers bring its defaults."""
    options: dict[str, Any] = {"trainer": solver, "loss": loss.name, "epochs": args.max_iter}
    if solver in SCIKIT_SOLVERS:
        epochs = min(args.max_iter or 200, (solver == "lbfgs" and args.max_fun) or math.inf)
        trainer = _scikit_solver(args, solver, loss, rows, plateau)
        options["loss"] = "mse" if loss.name == "auto" else loss.name
        options |= {"trainer": trainer, "epochs": epochs, "validation": None}
    elif solver in OUR_TRAINERS:
        options["trainer"] = _with_settings(OUR_TRAINERS[solver], args)
    if args.early_stopping is not None:
        options["validation"] = args.validation_fraction if args.early_stopping else 0.0
    if args.early_stopping or args.n_iter_no_change is not None:
        options["patience"] = plateau.patience
    return Options(**options)


def has_tol(args: Arguments, solver: object) -> bool:
    """Say whether a run stops by `tol`, whether that was given or is scikit-learn's default."""
    return solver in SCIKIT_SOLVERS or args.tol is not None


def stops_on_plateau(args: Arguments, solver: object, problem: Problem) -> bool:
    """Say whether `tol` is a fall in the loss, rather than the norm of the gradient."""
    return has_tol(args, solver) and isinstance(problem.plan.trainer, FirstOrder)


def with_alpha_and_tol(
    args: Arguments, solver: object, loss: LossUnits, problem: Problem
) -> Problem:
    """Translate the two arguments whose meaning depends on the trainer that was chosen."""
    plan = problem.plan
    if solver in SCIKIT_SOLVERS or args.alpha is not None:
        # scikit-learn divides its penalty by the weight of one batch.
        rows = problem.observations.given
        batch = rows.total_weight * min(1, (plan.trainer.batch_size or math.inf) / len(rows))
        decay = given(args.alpha, 1e-4) / (2 * batch * loss.minimised)
        if solver == "auto" and (hidden := plan.architecture.sizes[1:-1]):
            # The same alpha holds fewer units back more, since each needs larger weights.
            decay *= min(1, hidden[0] / _SCIKIT_UNITS)
        plan = replace(plan, prior=Prior(decay))
    if stops_on_plateau(args, solver, problem):
        plan = replace(plan, patience=math.inf)
    elif args.tol is not None:
        plan = replace(plan, min_gradient=args.tol, settles_after=math.inf)
    return replace(problem, plan=plan)


def _with_settings(trainer: Any, args: Arguments) -> Trainer[Any]:
    """Return one of our trainers with those of the arguments that it has."""
    settings = {
        "learning_rate": args.learning_rate_init,
        "batch_size": None if args.batch_size == "auto" else args.batch_size,
        "momentum": args.momentum,
    }
    names = [field.name for field in fields(trainer) if settings.get(field.name) is not None]
    return replace(trainer, **{name: settings[name] for name in names})  # type: ignore[no-any-return]


def _scikit_solver(
    args: Arguments, solver: str, loss: LossUnits, rows: int, plateau: Plateau
) -> Trainer[Any]:
    if solver == "lbfgs":
        return OUR_TRAINERS["lbfgs"]
    rate = given(args.learning_rate_init, 1e-3)
    size = 200 if args.batch_size == "auto" else args.batch_size
    shared: dict[str, Any] = {"batch_size": size, "shuffle": args.shuffle, "factor": loss.minimised}
    if solver == "adam":
        betas = given(args.beta_1, 0.9), given(args.beta_2, 0.999)
        return ScikitAdam(rate, betas=betas, epsilon=given(args.epsilon, 1e-8), **shared)

    schedules: dict[str, float | Schedule] = {
        "constant": rate,
        "invscaling": InverseScaling(rate, rows, args.power_t),
        "adaptive": plateau.rate,
    }
    plateau.adaptive_rate = rate if args.learning_rate == "adaptive" else 0.0
    return SGD(
        learning_rate=schedules[args.learning_rate],
        momentum=given(args.momentum, 0.9),
        nesterov=args.nesterovs_momentum,
        **shared,
    )
