"""Whether many inputs or outputs are reduced to their principal components, and the rows then."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from shallows.inference.components import MOST_RANK, correction_of
from shallows.inference.error_bars import LeftOut
from shallows.inference.screening import SetAside
from shallows.network import Model
from shallows.network.core import inside
from shallows.training.budget import BAYESIAN_RANK
from shallows.training.candidates import KEPT_INPUTS
from shallows.training.observations import Observations
from shallows.training.options import is_auto
from shallows.training.plan import FEWEST_ROWS
from shallows.training.problem import Problem
from shallows.training.projection import Projection, with_input_core, with_output_cores
from shallows.transfer import purelin

MOST_OUTPUTS = 250_000
"""With more, an ensemble's last layer alone would take over 200 MB."""
_FEW_OUTPUTS = 4
"""So many outputs share their hidden layers at little cost, so a second contest is not held."""
_PLAIN_OUTPUTS = 2000
"""With more, a heat of networks that have a unit for each output would take too long."""
_LEFT_OUT = 0.25
"""Less of the squared error than this is seldom won back by a first-order method."""
_INPUT_RANK = 30
"""The most inputs that the contest does not narrow."""


def alternatives(rows: Observations) -> list[Observations]:
    """Return the forms of the rows that each get a contest. Reduced ones come first."""
    if rows.design.max_weights:  # So few units could not give more than the components hold.
        return [unjudged(rows)]
    forms = [rows]
    coding, is_open = rows.model.input_scaling, _may_reduce(rows)
    is_wide = coding.of_kind("value").sum() > KEPT_INPUTS and not coding.of_kind("lookup").any()
    if is_open and is_wide and (model := with_input_core(rows.model, rows.distinct, _INPUT_RANK)):
        forms.insert(0, _inner(rows, model))
    if not (is_open and has_plain_loss(rows) and rows.given.outputs > _FEW_OUTPUTS):
        return forms
    found, outputs = [], rows.given.outputs
    for form in forms:
        models = with_output_cores(form.model, form.distinct, BAYESIAN_RANK)
        if outputs <= MOST_RANK:  # Then no plain network's last hidden layer limits its rank.
            models = [each for each in models[:1] if _rank(each) < outputs]
        found += [_inner(form, each) for each in models]
        is_unsure = (models[1:] or _has_gaps(rows)) and outputs <= _PLAIN_OUTPUTS
        if outputs <= MOST_RANK or not models or is_unsure:
            found.append(form)
    return found


def could_gain(rows: Observations, earlier: Observations, found: LeftOut) -> bool:
    """Say whether a form is worth a heat, given what was `found` of the one before it.

    Among very many outputs it is only if much of that one's error is in what it leaves out.
    """
    core = earlier.outer[-1].model.core if earlier.rank("output") else None
    if not core or len(core.remainder) <= MOST_RANK or rows.rank("input") != earlier.rank("input"):
        return True
    if not rows.rank("output") and _has_gaps(rows):  # Some patterns of gaps hide the components.
        return True
    error = np.nanmean((found.predictions - found.rows.y) ** 2) * np.sum(core.basis**2)
    return bool(core.remainder.sum() > _LEFT_OUT * (error + core.remainder.sum()))


def unjudged(rows: Observations) -> Observations:
    """Return the form of the rows where there is no contest, and so nothing may be lost."""
    model, outputs = rows.model, rows.given.outputs
    if not (_may_reduce(rows) and has_plain_loss(rows) and outputs > BAYESIAN_RANK):
        return rows
    if not rows.options.design:  # A design's rows have been examined already.
        rows = rows.examined()
    hidden = rows.design.hidden or model.architecture.sizes[1:-1]
    most = hidden[-1] if hidden else MOST_RANK
    if limit := rows.design.max_weights:  # Each unit of the last hidden layer feeds every output.
        most = max(min(limit // outputs, most), BAYESIAN_RANK)
    models = with_output_cores(model, rows.distinct, most)
    return _inner(rows, models[0]) if models and 2 * _rank(models[0]) <= outputs else rows


def peeled(rows: Observations) -> Observations:
    """Return the rows of a trained model's core, or of the model without one if it cannot serve."""
    if not (core := (model := rows.model).core):
        return rows
    if _knows_more(rows) or (core.side == "output" and not has_plain_loss(rows)):
        return replace(rows, model=model.edited())
    rows = rows.examined() if rows.share_seen > 0.5 else rows
    return peeled(_inner(rows, model))


def finished(problem: Problem) -> Problem:
    """Return a contest's problem with outer models that suit its winner."""
    rows, outer = problem.observations, []
    for each in rows.outer:
        model, core, coding = each.model, each.model.core, each.model.input_scaling
        assert core is not None
        if core.side == "output" and (found := problem.left_out):
            correction = correction_of(found.predictions - found.rows.y, core.basis)
            model = replace(model, core=replace(core, correction=correction))
        elif problem.model.members == 1 or rows.design.is_plain:  # It keeps a plain scaling.
            coding = replace(coding, low=coding.low - np.inf, high=coding.high + np.inf)
            model = replace(model, input_scaling=coding)
        outer.append(replace(each, model=model))
    return replace(problem, observations=replace(rows, outer=tuple(outer)))


def require_few_enough(outputs: int) -> None:
    """Refuse more than `MOST_OUTPUTS`."""
    if outputs > MOST_OUTPUTS:
        raise ValueError(
            f"y has {outputs:,} outputs, and a network can be fitted to at most {MOST_OUTPUTS:,}. "
            "Keep every second point, say, or fit a network to each part. If the samples are in "
            "columns, pass y.T."
        )


def _may_reduce(rows: Observations) -> bool:
    options, model = rows.options, rows.model
    is_new = len(model.awaits_scaling) == 2 and not model.architecture.frozen
    is_ours = is_auto(options.trainer) and options.weight_decay is None and not options.goal
    has_rows = rows.distinct.rows_with_weight >= FEWEST_ROWS and options.epochs != 0
    return is_new and is_ours and has_rows and not _knows_more(rows)


def _knows_more(rows: Observations) -> bool:
    """Say whether the user has told of something that holds of the columns themselves."""
    return bool(rows.model.monotone or rows.options.tells_more or not rows.design.may_reduce)


def has_plain_loss(rows: Observations) -> bool:
    """Say whether the loss is the squared error of linear outputs, which components preserve."""
    return rows.loss.name == "mse" and rows.loss.f == purelin


def _has_gaps(rows: Observations) -> bool:
    data = rows.distinct
    return data.known_targets < (1 - _LEFT_OUT) * data.rows_with_weight * data.outputs


def _rank(model: Model) -> int:
    assert model.core is not None
    return len(model.core.basis)


def _inner(rows: Observations, model: Model) -> Observations:
    """Return the rows of the model's core."""
    assert model.core is not None
    projection, options, repeats = Projection(model), rows.options, rows.repeats
    if model.core.side == "output":  # Scores count by their size, and none is an outlier.
        design = options.design and replace(options.design, transform=None)
        options = replace(options, design=design, loss="mse")
    given = projection.applied_to(rows.given)
    inner = inside(model) if model.trainer else model.core.model
    return replace(
        rows,
        model=inner,
        options=options,
        given=given,
        distinct=given if rows.distinct is rows.given else projection.applied_to(rows.distinct),
        validation=rows.validation and projection.applied_to(rows.validation),
        test=rows.test and projection.applied_to(rows.test),
        repeats=repeats and replace(repeats, readings=projection.of_sample(repeats.readings)),
        outliers=SetAside(),
        outer=(*rows.outer, replace(rows, model=model)),
    )
