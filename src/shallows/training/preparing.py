"""From a user's data and options to the problem that is ready to run."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shallows.backend import Backend
from shallows.backend.automatic import is_automatic
from shallows.inference.screening import SetAside
from shallows.network import Model
from shallows.training import further
from shallows.training.candidates import default_candidate
from shallows.training.cheap_runs import with_cheap_runs
from shallows.training.contest import has_contest, winning_problem
from shallows.training.marching import marched
from shallows.training.observations import Observations
from shallows.training.options import Options, is_auto
from shallows.training.placing import contest_place, home_of, moved_to, noted, placed
from shallows.training.problem import Problem
from shallows.training.reduction import peeled, require_few_enough, unjudged
from shallows.training.small_networks import from_best_start, limited, unjudged_problem


def prepare(
    model: Model,
    backend: Backend,
    x: Any,
    y: Any,
    weight: Any,
    options: Options,
    progress: bool | str = False,
    patience: float = math.inf,
) -> Problem:
    """Check the data, set its outliers aside, choose whatever is open, and scale a new model.

    Under a design, an untrained `model` only gives the inputs and outputs of the network to choose.
    The problem's rows are on the backend that is to run it. `patience` is that of a rule by which
    the caller may stop the run, and serves only to estimate its length.
    """
    require_few_enough(model.architecture.sizes[-1])
    asked, backend = backend, home_of(backend, x, y, weight, options)
    observed = partial(Observations.of, backend=backend, x=x, y=y, weight=weight)
    with backend.running():
        design = None if model.trainer else options.design
        must_start = further.must_start_anew(model, options)
        if must_start or further.may_start_anew(model, (np.shape(y) or (0,))[0], options):
            plain = replace(
                model, output_scaling=model.output_scaling.without_log().without_bounds()
            )
            knows_more = model.knows_more and not options.tells_more
            plain = replace(plain, knows_more=knows_more, choice=None)
            if observed(plain, options=Options(loss="mse")).share_seen == 1:
                model, design = further.untrained(model, options.design)
            elif must_start:
                raise ValueError(
                    "To become monotone in other inputs, a trained network has to start anew, and "
                    "it has learnt more than this. Pass all that it learnt from, or fit anew."
                )
        rows = observed(model, options=(options := replace(options, design=design)))
        plan = partial(_planned, progress=progress)
        if further.needs_components(rows):
            rows = observed(further.with_new_components(rows, plan), options=options)
        if further.needs_hidden_layers(rows := peeled(rows)):
            rows = peeled(observed(further.with_hidden_layers(rows), options=options))
        problem = plan(rows) if options.low_fidelity is None else with_cheap_runs(rows, plan)
        problem = marched(problem)
    if is_automatic(backend):
        problem = placed(problem, patience)
    else:
        problem = noted(problem, backend, None if backend is asked else "the rows were there")
    if "input" not in model.awaits_scaling:
        return problem
    choice = design.choice if design else None
    model = replace(problem.model, first_rows=len(rows.given), choice=choice)
    return replace(problem, model=model)


def _planned(rows: Observations, progress: bool | str) -> Problem:
    if rows.design.max_weights:
        return from_best_start(_chosen(limited(rows), progress))
    return _chosen(rows, progress) if rows.options.design else _as_built(unjudged(rows))


def _as_built(rows: Observations) -> Problem:
    problem = Problem.of(rows)
    if not rows.options.leaves_noise_open(rows.loss):
        return problem.started()
    if not is_auto(rows.options.trainer) and problem.plan.trainer.name != "br":
        return replace(problem.started(), awaits_examination=True)
    if problem.plan.trainer.name == "update":
        rows = rows.without(SetAside.among_new(rows.given, rows.model))
        return Problem.of(rows).with_known_noise().scaled()
    return (problem if (examined := rows.examined()) is rows else Problem.of(examined)).started()


def _chosen(rows: Observations, progress: bool | str) -> Problem:
    if has_contest(rows := rows.examined()):
        if not is_automatic(rows.given.backend):
            return winning_problem(rows, progress)
        backend, why = contest_place(rows)
        with backend.running():
            problem = winning_problem(moved_to(backend, rows), progress)
        return noted(problem, backend, why, "The contest")
    if rows.design.max_weights:
        return unjudged_problem(unjudged(rows))
    problem = default_candidate(rows := unjudged(rows)).problem(rows).scaled()
    pilot = problem.first_look()
    if pilot.is_noisy and pilot.trust and problem.plan.architecture.sizes[3:]:
        problem = default_candidate(rows, pilot).problem(rows).scaled()
    return problem.guided(pilot)
