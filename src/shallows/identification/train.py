"""What `train` does for a `NARX`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from shallows.arguments import warn
from shallows.backend import Numbers, with_float64
from shallows.backend.automatic import is_automatic, quickest
from shallows.coding import Coding
from shallows.identification import assessment
from shallows.identification.control import mirrored_inputs
from shallows.identification.linear_models import best_linear, least_squares
from shallows.identification.nonlinearities import small_networks
from shallows.identification.problem import FOLDS, SeriesProblem
from shallows.identification.record import HeldOutErrors, SeriesRecord
from shallows.identification.search import MEMBERS, Search, total_error
from shallows.identification.stages import FAR, Fitted, Stages
from shallows.identification.structures import Structure, on_delays, structures
from shallows.network import Architecture, Model
from shallows.network.architecture import join
from shallows.series import NARX, Delays, SeriesModel
from shallows.series.objective import Coordinates
from shallows.trainers import Trainer
from shallows.training.options import Options, is_auto
from shallows.training.placing import with_place
from shallows.training.record import Progress, StopReason, TrainingRecord, summarise
from shallows.training.solving import require_callback, warn_of_outliers
from shallows.training.train import train_with
from shallows.transfer.checking import check_derivative

_USELESS = 0.98
"""The best of several useless models has about this share of the mean's error, by luck."""


class _Outcome(NamedTuple):
    """The model, its members' fits, its parts with the rows that each never saw, and why."""

    model: SeriesModel
    fits: list[Fitted]
    trials: list[assessment.Trial]
    reasons: tuple[str, ...]


@train_with.register
def train_series(
    narx: NARX,
    x: Any,
    y: Any,
    sample_weight: Any,
    options: Options,
    progress: bool | str,
    callback: Callable[[TrainingRecord], object] | None,
) -> SeriesRecord:
    """Train a `NARX` in place. If it is stopped early, it keeps the best that was found by then."""
    _require_supported(options, sample_weight)
    require_callback(callback)
    backend = with_float64(narx.backend)  # In float32, Gauss-Newton stalls on precise records.
    with backend.running(), closing(Progress(progress, math.inf)) as bar:
        problem = SeriesProblem.of(narx, x, y, options)
        stages = Stages(backend, options, problem.output_scaling, problem.bounds, bar, callback)
        search = _search(narx, problem, stages)
        why = None
        if is_automatic(backend):
            stages.backend, why = quickest(search.work(narx.model if narx.is_trained else None))
        with (backend := stages.backend).running():
            outcome = (_carry_on if narx.is_trained else _choose)(narx, problem, search)
            record, model = _record(outcome, stages), outcome.model
            if search.folds[0].held is not search.folds[0].fitted:
                record.errors = _errors(outcome, problem, search)
                # Training again holds out one fifth, which is too few rows to test.
                is_again = narx.is_trained and is_auto(options.validation)
                trials = [(model, search.data)] if is_again else outcome.trials
                tests = assessment.residuals(trials, backend)
                record.whiteness, record.independence = tests.whiteness, tests.independence
                # A forecast is often longer than a fold.
                whole = None if model.inputs else (model, search.data)
                variances = assessment.variances(outcome.trials, whole, backend)
                model = replace(model, variances=variances)
    record.plan = with_place(record.plan, backend, why)
    record.seconds, record.outliers = stages.seconds, problem.outliers
    names = problem.labels.inputs or range(model.inputs)
    record.controlled = [names[column] for column in problem.controlled]
    narx.model, narx.record = model, record
    if stages.interruption:
        raise stages.interruption
    warn_of_outliers(record.outliers)
    _warn_if_useless(record, problem)
    if narx.design.input_delays is None:
        for column in mirrored_inputs(problem.data, problem.controlled):
            warn(
                f"Input {names[column]!r} does nothing but follow the output. If a controller held "
                "a fixed set point, this model may be its inverse and not the plant: log the plant "
                "while the set point moves. If it is a copy of y, leave it out of x. Otherwise, "
                "name the input_delays."
            )
    return record


def _warn_if_useless(record: SeriesRecord, problem: SeriesProblem) -> None:
    """Warn of an output that its mean foretells as well as the model does."""
    if not record.errors or record.stop_reason in (StopReason.CALLBACK, StopReason.MAX_TIME):
        return
    data, errors = problem.data, record.errors["model"]
    deviations = data.y[data.counts].std(axis=0, where=data.known[data.counts])
    # With no input, or under a controller, a free run is not expected to follow the record.
    error = errors.free_run if data.x.shape[1] and not problem.controlled else errors.one_step
    is_useless = error * np.abs(problem.output_scaling.gain) >= _USELESS * deviations
    for output in np.flatnonzero(is_useless & (deviations > 0))[:1]:
        warn(
            f"On held-out rows, the model of output {output} is no better than that output's "
            "mean. Look for a missing input, or for a dead time that needs input_delays."
        )


def _require_supported(options: Options, sample_weight: Any) -> None:
    if sample_weight is not None:
        raise ValueError("A NARX takes no sample_weight. To leave rows out, set them to NaN.")
    if options.groups is not None or options.has_validation_rows:
        raise ValueError(
            "A NARX holds out whole stretches or experiments, so it takes no groups or row "
            "numbers. Pass separate experiments as a list."
        )
    if options.test is not None:
        raise ValueError(
            "A NARX is the best of many runs, so it has no one curve of test losses. Train it "
            "without test, and then compare model.simulate with the test record."
        )
    for name in "gradients", "monotone", "bounds", "periods", "equations", "low_fidelity":
        if getattr(options, name) is not None:
            raise ValueError(f"A NARX takes no {name}, which is for a network without feedback.")
    trainer = options.trainer
    if isinstance(trainer, Trainer) and (trainer.batch_size or not trainer.uses_derivatives):
        raise ValueError(
            f"{trainer.name!r} cannot train a NARX, whose rows depend on those before them. Use a "
            "full-batch trainer such as 'lm', 'br' or 'lbfgs'."
        )
    if options.loss not in ("auto", "mse"):
        raise ValueError(f"A NARX is trained on 'mse'; got loss={options.loss!r}.")


def _search(narx: NARX, problem: SeriesProblem, stages: Stages) -> Search:
    design, data, count = narx.design, problem.data, 1
    if narx.is_trained:
        delays = narx.model.delays
        found = [Structure((delays.inputs,) * narx.model.inputs, delays.feedback)]
    else:
        given = (design.input_delays or ()) * bool(data.x.shape[1]) + (design.feedback_delays or ())
        problem.require_rows(max(given, default=1))
        found = structures(design, data, problem.controlled)
        count = min(design.members or MEMBERS, FOLDS)
    problem.require_rows(found[0].delays.warmup)
    warmup = max(each.delays.warmup for each in found)
    folds = problem.folds(warmup, stages.options, count)
    return Search(stages, design, found, folds, data.after(warmup).startable(), problem.controlled)


def _choose(narx: NARX, problem: SeriesProblem, search: Search) -> _Outcome:
    """Keep the best linear model, unless small networks are clearly better, or large ones are."""

    def outcome(fits: list[Fitted], by_fold: list[list[Fitted]], *reasons: str) -> _Outcome:
        model = _model_of(fits, problem, search)
        pairs = zip(by_fold, search.folds, strict=True)
        trials = [(_model_of(each, problem, search), fold.held) for each, fold in pairs if each]
        kind = f"An ensemble of {len(fits)} networks" if len(fits) > 1 else "One network"
        kind = kind if model.clips else "A linear model"
        return _Outcome(model, fits, trials, (f"{kind}, on {model.delays}.", *reasons))

    line, is_open = best_linear(search), narx.design.hidden != ()
    if search.aim.whitens and (search := search.or_one_step(line.fit(search.sample))).is_unstable:
        line = best_linear(search)
    lines = [[fit] for fit in line.folds]
    if is_open and search.beats(0.0, total_error(line.folds)):
        small = next(rounds := small_networks(search, line.likeliest), [])
        large = search.networks(line.structure, small or lines)
        is_large = search.outdoes(large, small or lines)
        kept, aim = (large, search.aim) if is_large else (next(rounds, small), search.aims[0])
        if kept:
            pairs = zip(kept, search.folds, strict=True)
            kept = [[search.polished(fit, fold, aim) for fit in fits] for fits, fold in pairs]
            fits = [search.finished(fit, aim) for each in kept for fit in each]
            return outcome(fits, kept, "They are clearly better than the best linear model.")
    reason = "No network was clearly better." if is_open else "No hidden layer was asked for."
    rows = problem.data.after(max(fit.coordinates.delays.warmup for fit in line.folds))
    return outcome([line.fit(rows.startable())], lines, reason)


def _carry_on(narx: NARX, problem: SeriesProblem, search: Search) -> _Outcome:
    """Train a model's members further, and keep for each whichever weights simulate better."""
    model, (fold,) = narx.model, search.folds
    architecture, first = model.architecture, join(np, model.arrays)
    for f, units in zip(architecture.transfers, architecture.sizes[1:], strict=True):
        if not f.differentiable:
            raise ValueError(f"This model has a {f.name} layer, which has no slope to train by.")
        check_derivative(f, units)
    fit = Fitted.at(Coordinates.plain(architecture, model.delays), first)
    fit = search.stages.climb(fit, fold, (8, 64, 512), search.or_one_step(fit, fit).aim)

    *layers, shortcut = fit.coordinates.on_regressors(fit.weights)
    bounds = np.where(np.isfinite(model.bounds), model.bounds, problem.bounds)
    model = replace(
        model,
        network=model.network.edited(weights=join(np, layers)),
        shortcut=shortcut,
        bounds=_spanning(bounds, problem.bounds),
        variances=None,
        input_range=None
        if model.input_range is None
        else _spanning(model.input_range, problem.input_range),
    )
    reason = f"Training carried on from the model's weights, on {model.delays}."
    return _Outcome(model, [fit], [(model, fold.held)], (reason,))


def _spanning(one: Numbers, other: Numbers) -> Numbers:
    """Return the least and the greatest values of two ranges."""
    return np.array([np.fmin(one, other)[0], np.fmax(one, other)[1]])


def _model_of(fits: Sequence[Fitted], problem: SeriesProblem, search: Search) -> SeriesModel:
    """Join networks into one model. Each has weights of zero on the delays that it never read."""
    # Every model that was free to feed back does, so that all are started and used alike.
    least = Delays((), (1,) if search.design.feedback_delays is None else ())
    delays = reduce(or_, (fit.coordinates.delays for fit in fits), least)
    inputs = problem.data.x.shape[1]
    members = [
        on_delays(fit.coordinates, delays, inputs).on_regressors(fit.weights) for fit in fits
    ]
    *layers, shortcut = map(np.concat, zip(*members, strict=True))
    sizes = shortcut.shape[1], *fits[0].coordinates.architecture.sizes[1:]
    network = Model(
        Architecture.of(sizes),
        join(np, layers),
        Coding.identity(sizes[0]),
        problem.output_scaling,
        seed=search.design.seed,
        flat_output=problem.signals[0].is_flat,
    )
    is_linear = len(sizes) == 2  # It is as good beyond the range of the data as within it.
    scaling, bounds = problem.input_scaling, problem.bounds
    if all(fit.coordinates.integrates for fit in fits):
        bounds = FAR * bounds  # A trend is meant to leave the range of the data.
    model = SeriesModel(network, shortcut, delays, scaling, bounds, not is_linear)
    return replace(model, labels=problem.labels, input_range=problem.input_range)


def _record(outcome: _Outcome, stages: Stages) -> SeriesRecord:
    members, network = [each for fit in outcome.fits for each in fit.records], outcome.model.network
    plan = replace(
        members[0].plan,
        architecture=network.architecture,
        members=network.members,
        reasons=outcome.reasons,
    )
    record = SeriesRecord(plan, members=members)
    summarise(record)
    record.stop_reason = stages.stopped or record.stop_reason
    return record


def _errors(outcome: _Outcome, problem: SeriesProblem, search: Search) -> dict[str, HeldOutErrors]:
    backend, folds = search.stages.backend, [held for _, held in outcome.trials]
    linear = [
        (_model_of([fit], problem, search), fold.held)
        for fit, fold in zip(least_squares(search), search.folds, strict=True)
        if fold.held in folds
    ]
    squares = {
        "model": assessment.model_errors(outcome.trials, backend),
        "linear": assessment.model_errors(linear, backend),
        "persistence": assessment.persistence_errors(folds),
    }
    errors, gain = {}, np.abs(problem.output_scaling.gain)
    for name, each in squares.items():
        roots = np.sqrt(np.nan_to_num(each, nan=np.inf, posinf=np.inf)) / gain
        errors[name] = HeldOutErrors(*(roots[:, 0].tolist() if roots.shape[1] == 1 else roots))
    return errors
