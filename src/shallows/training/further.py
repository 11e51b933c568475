"""What becomes of a trained network whose first rows no longer suit it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from shallows.coding import Coding
from shallows.coding.inputs import HOST
from shallows.data import Dataset
from shallows.data.sample import ROWS, Sample
from shallows.likelihoods.noise import STRONG_EVIDENCE
from shallows.network import Architecture, Model, Network
from shallows.network.network import new_model
from shallows.network.predictor import Predictor
from shallows.preparation.constraints import monotone_signs
from shallows.preparation.rehearsal import Rehearsal, leaves_range
from shallows.tables.columns import Column
from shallows.training.budget import BAYESIAN_EPOCHS
from shallows.training.candidates import default_candidate
from shallows.training.observations import Observations
from shallows.training.options import Design, Options, is_auto
from shallows.training.plan import FEWEST_ROWS
from shallows.training.solving import solve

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
        folds, transform = model.choice
        members = model.members if hidden or model.members > 1 else None
        design = design or Design(members=members, folds=folds, transform=transform)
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
    is_shallow = model.choice and not model.architecture.has_hidden_layers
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


def with_hidden_layers(model: Model, rows: Observations) -> Model:
    """Return a network with hidden layers that has learnt the model's answers over its range."""
    coding, backend = model.input_scaling, rows.given.backend
    made_up = Rehearsal.of(model, rows.seed, least=ROWS)
    data = Dataset(backend, backend.asarray(made_up.x), backend.asarray(made_up.y))
    features = tuple(each for each in coding.features if each.kind != "step")
    zeros, design = np.zeros(len(features)), Design(members=model.members, dtype=model.dtype)
    ends = Architecture((len(features), data.outputs), model.architecture.transfers)
    blank = replace(
        new_model(ends, 1, True, model.dtype, model.seed),
        input_scaling=Coding(zeros, zeros + 1, columns=coding.columns, features=features),
        output_scaling=model.output_scaling,
        monotone=model.monotone,
        loss=model.loss,
    )
    # A prior would prune the units that the answers do not need, and the new rows need those.
    options = Options(
        design=design,
        loss=rows.loss.name,
        trainer="lm",
        validation=None,
        epochs=BAYESIAN_EPOCHS // 2,
    )
    warps = bool(np.isfinite(coding.low).any() or np.isfinite(coding.high).any())
    lesson = Observations(blank, options, rows.loss, data, data)
    problem = replace(default_candidate(lesson), warps=warps).problem(lesson).started()
    solve(pupil := Network.from_model(problem.model, backend), problem)
    kept = {
        name: getattr(model, name)
        for name in ("flat_output", "row_keys", "first_rows", "choice", "knows_more")
    }
    return replace(pupil.model, **kept)


def _is_free(model: Model, options: Options) -> bool:
    is_ours = is_auto(options.trainer) and options.epochs is None and model.first_rows > 0
    return is_ours and not model.architecture.frozen
