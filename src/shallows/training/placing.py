"""Where training runs under the backend ``"auto"``: what it asks for, and moving its rows there.

The counts of launches and kernels are rounded from those that a default fit makes on CuPy.
"""

from __future__ import annotations

import math
from dataclasses import fields, replace
from typing import Any, TypeVar

from shallows.arguments import given
from shallows.backend import Backend, get_backend
from shallows.backend.automatic import Work, holder, is_automatic, quickest
from shallows.data import Dataset, Summary
from shallows.network import Architecture
from shallows.objective.gauss_newton import gauss_newton_cost
from shallows.preparation.intake import placed_inputs
from shallows.trainers import LevenbergMarquardt, Trainer
from shallows.trainers.update import BayesianUpdate
from shallows.training import budget
from shallows.training.candidates import MEMBERS, default_candidate
from shallows.training.judge import ROWS_FOR_EVERY_FOLD
from shallows.training.observations import Observations
from shallows.training.options import Options, is_auto
from shallows.training.plan import Plan
from shallows.training.problem import Problem

T = TypeVar("T", Observations, Problem)

_KERNELS = 80
_FIRST_LAUNCHES = 900
_EPOCH_LAUNCHES, _EPOCH_RELAUNCHES = 20, 200
_PASS_LAUNCHES = 8
"""Those of each layer, in a pass forward and back."""
_CONTEST_ROWS, _CONTEST_EPOCHS = 10_000, 60
"""A contest's sample, and about the fewest epochs that its networks have between them."""


def home_of(backend: Backend, x: Any, y: Any, weight: Any, options: Options) -> Backend:
    """Return `backend`, unless it is ``"auto"`` and some of the rows are on a device already."""
    held = options.validation if options.has_validation_data else ()
    return holder(backend, x, y, weight, *held, *(options.test or ()))


def contest_place(rows: Observations) -> tuple[Backend, str]:
    """Return where the contest on some host data should run, and why."""
    design, options, data = rows.design, rows.options, rows.distinct
    if data.is_partitioned:
        return get_backend("numpy"), "its sample of the Dask array is on the host"
    count, folds = data.rows_with_weight, design.folds
    if is_auto(folds):
        count = min(count, _CONTEST_ROWS)
        folds = MEMBERS if count <= ROWS_FOR_EVERY_FOLD else 1
    size = Summary(min(count, ROWS_FOR_EVERY_FOLD), False)
    candidate = default_candidate(rows).costed(rows, size)
    layers, _, is_first_order = candidate.network(rows.model.architecture, size, design)
    seen = count * 3 // 4
    if is_first_order:
        epochs = given(options.epochs, min(budget.adam_epochs(layers, seen)))
        epoch = _mini_batch_epoch(layers, 1, seen, budget.batch_size(seen))
        epoch = epoch._replace(dtype=design.dtype or "float32")
    else:
        epochs = min(_CONTEST_EPOCHS, 3 * given(options.epochs, _CONTEST_EPOCHS))
        epoch = gauss_newton_epoch(layers, folds, seen)
    return quickest(whole_run(epoch, epochs, options, _bytes(rows)))


def placed(problem: Problem, patience: float = math.inf, epochs: float = math.inf) -> Problem:
    """Return a problem on host data where its run should end soonest.

    `patience` and `epochs` are the caller's own rules for stopping, beside the plan's.
    """
    plan, rows, data = problem.plan, problem.observations, problem.fitted
    if data.is_partitioned:
        return noted(problem, data.backend, "Dask's workers hold the rows")
    epoch = epoch_of(plan.trainer, plan.architecture, plan.members, data.rows, plan.dtype)
    epochs = min(epochs, _likely_epochs(plan, rows.options, min(patience, plan.patience)))
    work = whole_run(epoch, epochs, rows.options, _bytes(rows))
    if data.backend.name != get_backend("numpy").name:  # The contest has paid for these.
        work = work._replace(kernels=0, bytes_moved=0)
    backend, why = quickest(work)
    return noted(moved_to(backend, problem), backend, why)


def noted(problem: Problem, backend: Backend, why: str | None, piece: str = "Training") -> Problem:
    """Return the problem with a plan that says where a piece of its work runs."""
    return replace(problem, plan=with_place(problem.plan, backend, why, piece))


def with_place(plan: Plan, backend: Backend, why: str | None, piece: str = "Training") -> Plan:
    """Return the plan with its backend, and with the reason if ``"auto"`` chose that."""
    name = backend.name if is_automatic(backend) else backend.full_name
    reasons = (f"{piece} ran on {name}: {why}.",) if why else ()
    return replace(plan, backend=name, reasons=plan.reasons + reasons)


def moved_to(backend: Backend, whole: T, done: dict[int, Any] | None = None) -> T:
    """Return a problem or its observations on `backend`. Arrays that are shared move once."""
    done = {} if done is None else done

    def array(data: Dataset, name: str) -> Any:
        if (own := getattr(data, name)) is not None and id(own) not in done:
            done[id(own)] = placed_inputs(backend, data.backend.to_numpy(own))
        return done.get(id(own))

    changes: dict[str, Any] = {}
    for field in fields(whole):
        part = getattr(whole, field.name)
        if isinstance(part, Observations):
            changes[field.name] = moved_to(backend, part, done)
        elif isinstance(part, Dataset) and part.backend.name != backend.name:
            with backend.running():
                arrays = {name: array(part, name) for name in ("x", "y", "weight")}
            changes[field.name] = replace(part, backend=backend, **arrays)
    return replace(whole, **changes)


def _likely_epochs(plan: Plan, options: Options, patience: float) -> float:
    """Return how many epochs a run can be counted on to last. Too many would flatter a GPU."""
    limits = [plan.epochs, patience + 10, max(plan.settles_after, 10)]
    if options.epochs is None and plan.trainer.batch_size is None:
        limits.append(budget.BAYESIAN_EPOCHS)  # Its own limit is only there to end a stray run.
    is_direct = _is_gauss_newton(plan.trainer) and not plan.architecture.has_hidden_layers
    if plan.goal or options.min_gradient or is_direct:
        limits.append(5)
    return min(limits)


def epoch_of(
    trainer: Trainer[Any], layers: Architecture, members: int, rows: int, dtype: str
) -> Work:
    """Return what one epoch asks for."""
    if _is_gauss_newton(trainer):
        return gauss_newton_epoch(layers, members, rows)
    epoch = _mini_batch_epoch(layers, members, rows, trainer.batch_size or rows)
    if trainer.batch_size is None:  # Python decides what follows each pass.
        epoch = epoch._replace(launches=5 * epoch.relaunches, relaunches=0)
    return epoch._replace(dtype=dtype)


def gauss_newton_epoch(layers: Architecture, members: int, rows: int) -> Work:
    """Return an epoch in float64, which any network's may need once the damping is small."""
    # A factorisation is a chain of small steps, about as many as the matrix has rows.
    chain = _EPOCH_RELAUNCHES + min(layers.weight_count, rows * layers.sizes[-1])
    operations = members * gauss_newton_cost(layers, rows)
    return Work(operations, "float64", _EPOCH_LAUNCHES, chain, 0, _KERNELS)


def whole_run(epoch: Work, epochs: float, options: Options, size: float) -> Work:
    """Return so many epochs on rows of `size` bytes, or those that the CPU has time for."""
    limit = given(options.max_time, math.inf)
    epochs = min(epochs, limit / epoch.seconds_on(get_backend("numpy")))
    return epoch._replace(
        operations=epochs * epoch.operations,
        launches=epochs * epoch.launches + _FIRST_LAUNCHES,
        relaunches=epochs * epoch.relaunches,
        bytes_moved=size,
        bytes_kept=size,
    )


def _mini_batch_epoch(layers: Architecture, members: int, rows: int, batch: int) -> Work:
    steps = math.ceil(rows / batch) * _PASS_LAUNCHES * len(layers.transfers)
    operations = 6 * members * layers.weight_count * rows
    return Work(operations, "float32", _EPOCH_LAUNCHES, steps, 0, _KERNELS)


def _is_gauss_newton(trainer: Trainer[Any]) -> bool:
    return isinstance(trainer, LevenbergMarquardt | BayesianUpdate)


def _bytes(rows: Observations) -> int:
    parts = rows.given, rows.validation, rows.test
    return sum(8 * len(part) * (part.x.shape[1] + part.y.shape[1]) for part in parts if part)
