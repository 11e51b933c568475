"""Running a problem to its end, and leaving the best weights and their error bars in a network."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from shallows.arguments import warn
from shallows.data.sample import Sample
from shallows.data.splits import RowNumbers
from shallows.inference.contradictions import warn_of_unexplained
from shallows.inference.error_bars import fit_posterior, with_filled_range
from shallows.inference.linearisation import Errors, Linearisation
from shallows.inference.outliers import stands_out
from shallows.inference.precisions import RowPrecisions
from shallows.likelihoods import SquaredError
from shallows.network import Model, Network
from shallows.network.posterior import Posterior
from shallows.objective.with_terms import WithTerms
from shallows.preparation.ranges import with_mean_restored
from shallows.preparation.rehearsal import extent_of
from shallows.trainers import LevenbergMarquardt
from shallows.trainers.update import BayesianUpdate
from shallows.training.budget import posterior_order
from shallows.training.options import is_auto
from shallows.training.problem import Problem
from shallows.training.record import Progress, StopReason, TrainingRecord
from shallows.training.run import Run
from shallows.transfer import purelin

_NOISE_EPOCH = 24
"""By this epoch the errors are mostly noise, and there is time left to weigh the rows by it."""


def solve(
    net: Network,
    problem: Problem,
    progress: bool | str = False,
    callback: Callable[[TrainingRecord], object] | None = None,
) -> TrainingRecord:
    """Run to the end. However that comes, the network keeps the best weights so far."""
    require_callback(callback)
    original, run = net.model, None
    try:
        with net.backend.running(), closing(Progress(progress, problem.plan.epochs)) as bar:
            run = _started(problem, is_ensemble=net.is_ensemble or problem.model.members > 1)
            is_trained = problem.model.posterior and not problem.plan.rehearses
            while run.running.any():
                if run.plan.weighs_rows and run.epoch == (0 if is_trained else _NOISE_EPOCH):
                    fit = _linearised(run, run.model(run.best))
                    if edit := fit and RowPrecisions.of(fit):
                        run.reweigh(edit)
                run.advance()
                bar.show(run.record)
                if callback is not None:
                    net.model = problem.observations.whole(run.rounded(run.model(run.latest)))
                    with net.fixed("it is being trained"):
                        if callback(run.record):
                            run.stop(StopReason.CALLBACK)
    except BaseException as error:  # Ctrl-C, too little memory, or a fault in the callback.
        net.model = original
        if run and run.has_moved:
            _keep_best(net, run, problem, error_bars=isinstance(error, KeyboardInterrupt))
        raise
    net.model = original
    if problem.awaits_examination and (cleaner := _without_outliers(problem, run)):
        return solve(net, cleaner, progress, callback)
    _keep_best(net, run, problem)
    _warn_of_divergence(run.records)
    is_fitted = (
        run.trainer.name == "br" and run.epoch > _NOISE_EPOCH and not problem.model.is_linear
    )
    if isinstance(run.objective, WithTerms) and is_fitted:
        with run.backend.running():
            warn_of_unexplained(run.objective, run.model(run.best))
    warn_of_outliers(run.record.outliers, problem.observations.doubtful_rows)
    return run.record


def _started(problem: Problem, *, is_ensemble: bool) -> Run:
    rows = problem.observations
    run = Run(problem, is_ensemble=is_ensemble, test=rows.test)
    run.record.rows, run.record.split = len(rows.given), problem.split
    run.record.outliers = rows.outlier_rows
    run.record.cross_validation = problem.cross_validation
    return run


def _without_outliers(problem: Problem, run: Run) -> Problem | None:
    """Return the problem to solve instead, if the run's errors have led to any outliers."""
    rows = problem.observations
    if run.record.stop_reason in (StopReason.CALLBACK, StopReason.MAX_TIME, StopReason.DIVERGED):
        return None
    with rows.given.backend.running():
        found = Errors(run.model(run.best), rows.given.backend, Sample.of(rows.given))
        if not stands_out(found.errors.mean(axis=0)) or (cleaner := rows.examined()) is rows:
            return None
        anew = Problem.of(cleaner).started()
    model = replace(anew.model, first_rows=problem.model.first_rows)
    return replace(anew, model=model, plan=problem.plan)


def _keep_best(net: Network, run: Run, problem: Problem, *, error_bars: bool = True) -> None:
    """Give the network its best weights, and then their error bars, which take a while to fit."""
    with net.backend.running():
        model, data = run.model(run.best), run.objective.data
        if problem.class_weights and run.has_moved:
            model = problem.class_weights.restored(model, data.in_float64())
        if not run.objective.has_noise:
            model = replace(model, extent=extent_of(data, run.objective.model.extent))
        model = replace(model, first_rows=problem.model.first_rows)
        before, whole = net.model.innermost, problem.observations.whole
        earlier = before.posterior if np.array_equal(model.weights, before.weights) else None
        net.model, net.record = whole(run.rounded(replace(model, posterior=earlier))), run.record
        if not error_bars:
            return
        model = replace(model, posterior=_posterior(run, problem, model))
        if problem.made_up:
            model = problem.made_up.with_error_bars(model)
        if _must_restore_mean(run, problem):
            model = with_mean_restored(model, problem.fitted.in_float64())
        net.model = whole(run.rounded(model))


def _must_restore_mean(run: Run, problem: Problem) -> bool:
    """Say whether a default has moved the mean: weights, early stopping or a logarithm."""
    coding, options, plan = problem.model.output_scaling, problem.observations.options, run.plan
    is_chosen = options.design is not None and is_auto(options.trainer)
    is_altered = is_chosen if run.validation else run.is_reweighed
    if coding.log:
        is_altered = bool(coding.excess.any()) or bool(
            options.design and options.design.transform == "auto"
        )
    is_whole = not (plan.rehearses or plan.trainer.name == "update")
    return bool(is_altered and is_whole and plan.loss == SquaredError(purelin) and run.epoch)


def _linearised(run: Run, model: Model, held: Errors | None = None) -> Linearisation | None:
    """Return None if the model could have memorised its rows, and nothing can tell whether it has.

    Nor is there one for a classifier, the perceptron rule, a single row or weights that overflow.
    """
    objective, weights = run.objective, model.architecture.weight_count
    terms = objective if isinstance(objective, WithTerms) else None
    if not (
        objective.has_noise and run.trainer.uses_derivatives and (objective.data.rows > 1 or terms)
    ):
        return None
    records = [run.records[member] for member in run.substitutes()]
    known = np.array([(r.effective_parameters or 0.0) * bool(r.epochs) for r in records])
    epochs = max(record.epochs for record in records)
    is_second_order = isinstance(run.trainer, LevenbergMarquardt)
    rows = terms.count // objective.data.outputs if terms else objective.data.rows
    order = posterior_order(model, rows, epochs, is_second_order=is_second_order)
    if order < weights > objective.observations and not (known.all() or run.validation):
        return None
    # An exact fit says nothing of the noise, but held-out rows do.
    least_noise = 0.0 if held is None else held.squares.mean(axis=1) / 4
    with suppress(FloatingPointError):
        return Linearisation(model, objective.data.in_float64(), order, known, least_noise, terms)
    return None


def _posterior(run: Run, problem: Problem, model: Model) -> Posterior | None:
    if isinstance(run.trainer, BayesianUpdate) and run.objective.model.posterior:
        return run.trainer.posterior(run.objective, model.weights)
    held, rows = None, problem.observations
    if run.validation and run.objective.has_noise:
        data = run.validation.data.in_float64()
        held = Errors(model, data.backend, Sample.of(data))
        held = held if np.isfinite(held.squares).all() else None
    if not (fit := _linearised(run, model, held)):
        return None
    is_merged = problem.fitted.spread is not None and not run.plan.rehearses
    posterior = fit_posterior(
        fit,
        run.objective.extent(),
        held=held,
        folds=problem.left_out,
        repeats=rows.repeats if is_merged else None,
        groups=problem.groups if held is None or problem.split else None,
        is_unchecked=not (held or run.trainer.name == "br"),
    )
    return with_filled_range(posterior, fit.x) if run.plan.rehearses else posterior


def require_callback(callback: object) -> None:
    """Refuse a `callback` that is given and cannot be called."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the record; got {callback!r}.")


def warn_of_outliers(rows: RowNumbers, doubtful: RowNumbers | tuple[()] = ()) -> None:
    """Tell the user of any rows whose targets were set aside, or only look as if they should be."""

    def listed(rows: RowNumbers | tuple[()]) -> str:
        return (
            f"{len(rows)} of its rows ({', '.join(map(str, rows[:5]))}{', ...' * (len(rows) > 5)})"
        )

    if len(rows):
        warn(
            f"y has outliers, far from what the other rows show, in {listed(rows)}. They were set "
            "aside, and record.outliers lists them. To fit them too, name the loss."
        )
    if len(doubtful):
        warn(
            f"y is surprising in {listed(doubtful)}, but the other rows cannot tell whether it is "
            "wrong there, so they were kept. If they are mistakes, make them NaN."
        )


def _warn_of_divergence(records: list[TrainingRecord]) -> None:
    diverged = sum(record.stop_reason == StopReason.DIVERGED for record in records)
    if diverged:
        outcome = "Training diverged; the best finite weights were kept."
        if diverged < len(records):
            outcome = (
                f"{diverged} of {len(records)} members diverged, and are now copies of others."
            )
        warn(f"{outcome} {StopReason.DIVERGED.advice}", RuntimeWarning)
