"""Learning from the runs of a cheaper, rougher model as well as from the costly rows.

The cheap runs are fitted first. Kriging then finds how the costly targets follow from that fit. If
it predicts costly rows that are left out better than they predict each other, its estimates at many
points become the rows that the network is trained on.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shallows.arguments import warn
from shallows.backend import Numbers
from shallows.coding.inputs import HOST, Encoder
from shallows.data import Dataset
from shallows.data.sample import Sample
from shallows.data.splits import Split
from shallows.inference.cokriging import MOST_READINGS, Estimate, Points
from shallows.inference.made_up import MadeUp, points_among
from shallows.inference.screening import SetAside
from shallows.likelihoods import SquaredError
from shallows.likelihoods.evidence import POSITIVE_EVIDENCE, STRONG_EVIDENCE
from shallows.network import Architecture, Model
from shallows.network.network import new_model
from shallows.preparation.first_layer import with_features
from shallows.preparation.intake import checked_dataset
from shallows.preparation.new_categories import with_new_categories
from shallows.tables.samples import input_samples
from shallows.tables.table import Table
from shallows.training.candidates import Candidate
from shallows.training.estimates import Kriging, by_network, points_of, standard_scores
from shallows.training.judge import Entry
from shallows.training.observations import Observations
from shallows.training.options import Design, Options, is_auto
from shallows.training.problem import Problem
from shallows.transfer import purelin

_JUDGED_RUNS = 100
"""With so many cheap runs, one fold tells whether kriging or a network fits them better."""
_EPOCHS, _CLOSENESS = 240, 0.03
"""Estimates have no noise to stop at. So training goes on for up to four times the usual epochs,
until its error is this share of theirs."""

Planner = Callable[[Observations], Problem]


class _Corrected(Candidate):
    def __str__(self) -> str:
        return "cheap runs, corrected by kriging"


def with_cheap_runs(rows: Observations, plan: Planner) -> Problem:
    """Return the problem to solve, given how to `plan` one for any rows."""
    model, runs = _checked(rows)
    if model.trainer and rows.share_seen < (1 if model.knows_more else 0.5):
        why = "low_fidelity was not used: the network has learnt from rows that are not in x."
        if not model.knows_more:
            warn(f"{why} Pass those too, or train a new network.")
        return _noting(plan(rows), why)
    alone, costly = plan(rows), _without_validation(rows.examined())
    kriging, is_log = Kriging.of(costly), model.output_scaling.log
    if 2 * len(kriging.sample.y) < costly.distinct.rows_with_weight:
        return _noting(alone, "low_fidelity was not used: x has too many rows to judge it by.")
    rival = alone if alone.left_out and not is_log else plan(_rival(costly, kriging.sample))
    x, points = _cheap_points(_plain(replace(costly, model=model), runs), kriging.x, plan)

    found, left_out = np.empty((3, len(x), runs.outputs)), np.empty_like(kriging.sample.y)
    helps, evidence = np.zeros(runs.outputs, bool), np.zeros(runs.outputs)
    # Where the rows allow a contest, it decides, unless the evidence is strongly against.
    least = -STRONG_EVIDENCE if rival.left_out else POSITIVE_EVIDENCE
    for k, each in enumerate(points):
        found[..., k], evidence[k] = kriging.estimate(each, k, slice(None))
        evidence[k] -= kriging.estimate(each.without_cheap(), k, slice(1))[1]
        left_out[:, k], level = kriging.left_out(each, k, None)
        is_informed = np.ptp(each.cheap) > 0 and evidence[k] > least
        helps[k] = is_informed and kriging.beats(rival, left_out[:, k], k)
        found[1:, :, k] *= level
    if helps.any() and not helps.all():
        found = np.where(helps, found, by_network(rival, x)[0])
        left_out = np.where(helps, left_out, getattr(rival.left_out, "predictions", left_out))
    left_out, found[0] = (
        np.clip(each, *model.output_scaling.bounds_before_scaling) for each in (left_out, found[0])
    )
    predictions, judged = np.exp(left_out) if is_log else left_out, ~kriging.judge.seen.all(axis=0)
    account = kriging.judge.account([Entry(_Corrected("deep"), judged, predictions, None)])
    others = alone.cross_validation
    if not helps.any():
        others = others and replace(others, candidates=others.candidates + account.candidates)
        why = "low_fidelity was not used: it did not clearly help to predict the costly rows."
        return _noting(replace(alone, cross_validation=others), why)

    if repeats := costly.repeats:
        found[2] += repeats.with_scatter(costly.distinct).spread
    is_kept = np.r_[kriging.step, np.zeros(len(x) - len(kriging.x))] == 0
    made_up = MadeUp(x[is_kept], Estimate(*found[:, is_kept]), costly.distinct)
    problem = _on_made_up(replace(costly, model=model), kriging.sample, made_up, plan)
    scores = account.candidates + (others.candidates if others else ())
    which = "" if helps.all() else f" for the outputs {np.flatnonzero(helps).tolist()}"
    doubt = " The gain may come from the kriging, rather than from the cheap runs."
    return _noting(
        replace(problem, cross_validation=replace(account, candidates=scores)),
        f"low_fidelity lowered the error on costly rows that were left out{which}, so the network "
        f"learns {len(made_up.x):,} estimates of the costly targets."
        + doubt
        * bool(evidence[helps].max() < STRONG_EVIDENCE),
    )


def _checked(rows: Observations) -> tuple[Model, Dataset]:
    """Return the model with inputs for what only the cheap runs have, and those runs."""
    model, (x, y), backend = rows.model, rows.options.low_fidelity, rows.given.batch_backend
    if rows.loss.name != "mse" or not rows.loss.f.differentiable or rows.loss.f.fullderiv:
        raise ValueError(
            "low_fidelity corrects a cheap model's values by least squares, so it cannot serve "
            f"classes or another loss; this is {rows.loss.name} after {rows.loss.f.name}."
        )
    groups = rows.options.groups
    if (rows.distinct.rows_with_weight if groups is None else len(np.unique(groups))) < 2:
        raise ValueError("low_fidelity needs at least two distinct costly rows or groups in x.")
    is_new = "input" in model.awaits_scaling
    table = input_samples(x, model.input_scaling.columns, backend, "low_fidelity x")
    model = with_new_categories(model, table) if isinstance(table, Table) and is_new else model
    plain = replace(model, output_scaling=model.output_scaling.without_log().without_bounds())
    runs = checked_dataset(plain, backend, x, y, role="low_fidelity ")[1]
    both = np.vstack([Sample.of(rows.given).x, (sample := Sample.of(runs)).x])
    model = _with_inputs(model, model, both)
    # The logarithm of the targets is likelier to follow that of the cheap values.
    logs = model.output_scaling.log & ~(sample.y <= 0).any(axis=0)
    sample = Sample.of(runs, runs.rows_with_weight)
    y = np.where(np.isnan(sample.y).all(axis=0), 1, sample.y)
    return model, sample._replace(y=np.log(y, out=y, where=logs)).like(runs)


def _with_inputs(model: Model, like: Model, x: Numbers) -> Model:
    columns, outputs = like.input_scaling.columns, like.architecture.sizes[-1]
    days = [each for each in like.input_scaling.features if each.kind == "day"]
    model = with_features(model, columns, x, np.asarray(np.isnan(x).any(axis=0)), outputs, days)
    fills = like.input_scaling.fills or bool(np.isnan(x).any())
    return replace(model, input_scaling=replace(model.input_scaling, fills=fills))


def _without_validation(rows: Observations) -> Observations:
    """Keep from the estimates any rows that the user wants held out."""
    if not (split := _split(rows)[0]):
        return rows
    held, rest = (replace(rows.distinct, split=side) for side in (split, split.other_side))
    return replace(rows, distinct=rest, validation=held)


def _plain(like: Observations, data: Dataset) -> Observations:
    """Return `data` as rows for which a network with the same columns is to be chosen."""
    ends = new_model(Architecture((1, data.outputs), (purelin,)), 1, True, "float64", like.seed)
    design = Design(transform=None if like.model.output_scaling.log else "auto", may_reduce=False)
    seconds = like.options.max_time and like.options.max_time / 4
    options = Options(design=design, loss="mse", max_time=seconds)
    model = _with_inputs(ends, like.model, Sample.of(data).x)
    return Observations(model, options, SquaredError(purelin), data, data)


def _rival(costly: Observations, sample: Sample) -> Observations:
    """Return the costly rows alone, for a contest on the folds that the kriging has."""
    rows = _plain(costly, costly.distinct)
    design = replace(rows.design, folds=costly.design.folds or "auto")
    rows = replace(rows, options=replace(rows.options, design=design, groups=costly.options.groups))
    if costly.model.output_scaling.log:  # They are not of the logarithms that these rows have.
        return rows
    known = costly.of_sample(sample)
    numbers = np.r_[sample.numbers, -1]
    slopes = known.slopes and known.slopes._replace(numbers=numbers[known.slopes.numbers])
    return replace(rows, slopes=slopes, equations=known.equations)


def _cheap_points(rows: Observations, x: Numbers, plan: Planner) -> tuple[Numbers, list[Points]]:
    """Return `x` with the cheap `rows` and new inputs, and what each cheap output is there."""
    rows = rows.without(SetAside.of(rows.given, coding := rows.model.input_scaling))
    kriging, problem = Kriging.of(rows, len(x)), plan(rows)
    x, count = np.vstack([x, kriging.x]), len(kriging.x)
    x = np.vstack([x, points_among(x, coding, rows.seed)])
    inputs, _ = standard_scores(Encoder(coding, HOST).features(x))
    (found, slopes), points = by_network(problem, x), []
    for k in range(found.shape[-1]):
        plain = points_of(inputs, x, found[..., k], slopes[:, k]).without_cheap()
        if 1 < count <= MOST_READINGS:  # On few runs, kriging is often the more accurate.
            predictions, _ = kriging.left_out(plain, k, -(-_JUDGED_RUNS // count))
            if kriging.beats(problem, predictions, k):
                found[..., k] = kriging.estimate(plain, k, slice(None))[0]
        points.append(points_of(inputs, x, found[..., k], slopes[:, k]))
    return x, points


def _on_made_up(rows: Observations, sample: Sample, made_up: MadeUp, plan: Planner) -> Problem:
    """Return the problem of learning the estimates, whose record speaks of the costly `rows`."""
    data, options, held = made_up.sample.like(rows.given), rows.options, rows.validation
    design = options.design and replace(options.design, transform=None, is_smooth=True)
    validation = (held.x, held.y) if held else "auto" if is_auto(options.validation) else None
    chosen = replace(options, design=design, loss="mse", groups=None, validation=validation)
    own = replace(rows.of_sample(sample), options=chosen, given=data, distinct=data)
    slopes = own.slopes and own.slopes._replace(numbers=np.full_like(own.slopes.numbers, -1))
    problem = plan(replace(own, validation=held, share_seen=1.0, slopes=slopes))
    is_open = options.epochs is None and not (options.goal or own.equations)
    if is_open and problem.plan.trainer.name == "br":
        goal = _CLOSENESS**2 * float(np.median(made_up.estimate.variance, axis=0).min())
        longer = replace(problem.plan, epochs=max(problem.plan.epochs, _EPOCHS), goal=goal)
        problem = replace(problem, plan=longer)
    real = {name: getattr(rows, name) for name in ("given", "test", "outliers")}
    return replace(
        problem,
        observations=replace(problem.observations, **real),
        model=replace(problem.model, row_keys=rows.keys, knows_more=True),
        split=_split(rows)[1],
        made_up=made_up,
    )


def _split(rows: Observations) -> tuple[Split | None, Split | None]:
    share = rows.options.validation
    return rows.split(share if isinstance(share, float) else 0)


def _noting(problem: Problem, reason: str) -> Problem:
    return replace(problem, plan=replace(problem.plan, reasons=(reason, *problem.plan.reasons)))
