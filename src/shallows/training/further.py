"""What becomes of a trained network whose first rows no longer suit it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shallows.coding import Coding
from shallows.coding.inputs import HOST
from shallows.data import Dataset
from shallows.data.sample import ROWS, Sample
from shallows.likelihoods.evidence import STRONG_EVIDENCE
from shallows.network import Architecture, Model, Network
from shallows.network.network import new_model
from shallows.network.predictor import Predictor
from shallows.preparation.constraints import monotone_signs
from shallows.preparation.rehearsal import Rehearsal, leaves_range
from shallows.tables.columns import Column
from shallows.training.budget import BAYESIAN_EPOCHS
from shallows.training.candidates import default_candidate
from shallows.training.observations import Observations
from shallows.training.options import Design, Options, hidden_sizes, is_auto
from shallows.training.plan import FEWEST_ROWS
from shallows.training.problem import Problem
from shallows.training.projection import Projection
from shallows.training.reduction import has_plain_loss
from shallows.training.solving import solve
from shallows.transfer import TransferFunction

_GROWTH = 1.5
"""With so many times its first rows, a user's network gains more from a new start than it loses."""


def may_start_anew(model: Model, rows: int, options: Options) -> bool:
    """Say whether so many rows are worth a new start, if they include the model's own."""
    growth = 1 if model.choice else _GROWTH
    has_more = growth * model.first_rows < rows or options.low_fidelity is not None
    return _is_free(model, options) and has_more


def must_start_anew(model: Model, options: Options) -> bool:
    """Say whether weights that have been learnt are to be given other signs."""
    has_learnt = model.trainer or not model.input_scaling.is_identity
    if options.monotone is None or not has_learnt or model.architecture.frozen:
        return False
    return monotone_signs(model, options.monotone) not in ((), model.monotone)


def untrained(model: Model, design: Design | None) -> tuple[Model, Design | None]:
    """Return a new model of the same columns, and a design if `fit` chose the last one."""
    (_, *hidden, outputs), transfers = model.architecture.sizes, model.architecture.transfers
    targets, coding = model.output_scaling, model.input_scaling
    if model.choice:
        folds, transform, most, fixed = (*model.choice, None, None)[:4]
        members = model.members if hidden or model.members > 1 else None
        fixed = hidden_sizes(fixed, "hidden")
        design = design or Design(
            fixed, members, folds=folds, transform=transform, max_weights=most
        )
        hidden, transfers = [], transfers[-1:]
    layers = Architecture((len(coding.columns), *hidden, outputs), transfers)
    new = new_model(layers, model.members, True, model.dtype, model.seed)
    columns = tuple(Column(column.name, period=column.period) for column in coding.columns)
    outputs_as_given = targets.without_log().with_scaling(new.output_scaling)
    return replace(
        new,
        monotone=model.monotone,
        loss=model.loss,
        input_scaling=replace(new.input_scaling, columns=columns, fills=coding.fills),
        output_scaling=replace(outputs_as_given, log=targets.log and not targets.excess.any()),
    ), design if model.choice else None


def needs_hidden_layers(rows: Observations) -> bool:
    """Say whether `fit` chose none, and most of the new `rows` now contradict its network."""
    model, data = rows.model, rows.distinct
    is_shallow = model.choice and not (model.architecture.has_hidden_layers or model.max_weights)
    if not (is_shallow and _is_free(model, rows.options) and rows.share_seen <= 0.5):
        return False
    sample = Sample.of(data)
    y, outputs = sample.targets(model), Predictor(model, HOST).layer_outputs(sample.x)
    if model.posterior:  # Each error over what is expected of it.
        noise = model.posterior.noise.mean(axis=0) + model.posterior.scatter
        sizes = (y - outputs) ** 2 / (noise * (outputs if model.is_for_counts else 1))
    else:
        sizes = (y - outputs) ** 2 / (outputs * (1 - outputs) + 1 / model.first_rows)
    # No one row decides, since it may be a mistake.
    fewest = 2 if leaves_range(model, data) else FEWEST_ROWS
    return len(y) >= fewest and np.nanmean(np.sort(sizes, axis=0)[:-1]) > STRONG_EVIDENCE


def with_hidden_layers(rows: Observations) -> Model:
    """Return a network with hidden layers that has learnt the model's answers over its range."""
    model = rows.model
    coding, backend = model.input_scaling, rows.given.backend
    made_up = Rehearsal.of(model, rows.seed, least=ROWS)
    data = Dataset(backend, backend.asarray(made_up.x), backend.asarray(made_up.y))
    design = Design(members=model.members, dtype=model.dtype)
    blank = _blank(model, (), model.architecture.transfers)
    blank = blank.settled("output") if rows.rank("output") else blank
    # A prior would prune the units that the answers do not need, and the new rows need those.
    options = Options(
        design=design,
        loss=rows.loss.name,
        trainer="lm",
        validation=None,
        epochs=BAYESIAN_EPOCHS // 2,
    )
    warps = bool(np.isfinite(coding.low).any() or np.isfinite(coding.high).any())
    lesson = Observations(blank, options, rows.loss, data, data, outer=rows.outer)
    problem = replace(default_candidate(lesson), warps=warps).problem(lesson).started()
    return _taught(problem, model)


def needs_components(rows: Observations) -> bool:
    """Say whether new rows lie further from the outputs' components than the network's error."""
    model, core = rows.model, rows.model.core
    if not (core and core.side == "output" and (posterior := core.model.posterior)):
        return False
    if not (_is_free(model, rows.options) and rows.share_seen <= 0.5 and has_plain_loss(rows)):
        return False
    sample = _few(rows)
    kept = Projection(model).of_sample(sample).y @ core.basis
    distances = np.sort(np.nansum((sample.targets(model) - kept) ** 2, axis=1))
    error = posterior.noise.mean(axis=0) @ np.sum(core.link[0] ** 2, axis=1) + core.remainder.sum()
    return bool(distances[:-1].sum() > STRONG_EVIDENCE * error * len(distances))


def with_new_components(rows: Observations, plan: Callable[[Observations], Problem]) -> Model:
    """Return a new network, of the new rows and of the model's answers over its earlier range."""
    model, core, new = rows.model, rows.model.core, _few(rows)
    assert core is not None
    answers, coding = Rehearsal.of(core.model, rows.seed), model.output_scaling
    x, y = (
        each[: min(model.first_rows, rows.given.sample_limit)] for each in (answers.x, answers.y)
    )
    y = np.random.default_rng(rows.seed).normal(y @ core.basis, np.sqrt(core.remainder))
    weight = np.full(len(x), new.weight.mean())
    old = Sample(np.arange(len(x)), x, y / coding.gain + coding.offset, weight)
    data, layers = Sample.joined(old, new).like(rows.given), model.architecture
    if model.choice and not model.max_weights:
        blank, design = _blank(model, (), layers.transfers[-1:]), Design(folds=0)
        design = replace(design, members=model.members)
    else:
        blank, design = _blank(model, layers.sizes[1:-1], layers.transfers), None
    lesson = Observations(blank, Options(design=design, loss="mse"), rows.loss, data, data)
    return replace(_taught(plan(lesson), model), first_rows=model.first_rows + len(new.y))


def _few(rows: Observations) -> Sample:
    return Sample.of(rows.distinct, min(ROWS, rows.given.sample_limit // 4))


def _blank(model: Model, hidden: tuple[int, ...], transfers: tuple[TransferFunction, ...]) -> Model:
    """Return an untrained model that codes the columns as this one does, but for their scaling."""
    coding = model.input_scaling
    features = tuple(each for each in coding.features if each.kind != "step")
    layers = Architecture((len(features), *hidden, model.architecture.sizes[-1]), transfers)
    zeros, members = np.zeros(len(features)), model.members if hidden else 1
    coding = Coding(zeros, zeros + 1, columns=coding.columns, features=features, fills=coding.fills)
    return replace(
        new_model(layers, members, True, model.dtype, model.seed),
        input_scaling=coding.with_gaps_in(model.input_scaling.gap_columns),
        output_scaling=model.output_scaling,
        monotone=model.monotone,
        loss=model.loss,
    )


def _taught(problem: Problem, teacher: Model) -> Model:
    """Solve the problem, and return its model with what the `teacher` says of its past."""
    solve(pupil := Network.from_model(problem.model, problem.fitted.batch_backend), problem)
    kept = "flat_output", "row_keys", "first_rows", "choice", "knows_more"
    changes = {name: getattr(teacher, name) for name in kept}
    return replace(pupil.model, **changes)


def _is_free(model: Model, options: Options) -> bool:
    is_ours = is_auto(options.trainer) and options.epochs is None and model.first_rows > 0
    return is_ours and not model.architecture.frozen
