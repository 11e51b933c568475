"""The contest: candidates are trained on folds, and the judge picks one to train on all rows."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shallows.arguments import given
from shallows.backend import get_backend
from shallows.data import Summary
from shallows.inference.error_bars import LeftOut
from shallows.training.budget import BAYESIAN_EPOCHS, BAYESIAN_RANK
from shallows.training.candidates import Candidate, candidates_for
from shallows.training.judge import ROWS_FOR_EVERY_FOLD, Entry, Judge
from shallows.training.observations import Observations
from shallows.training.options import is_auto
from shallows.training.plan import FEWEST_ROWS
from shallows.training.problem import Problem
from shallows.training.record import Progress
from shallows.training.reduction import alternatives, could_gain, finished
from shallows.training.small_networks import small_trials
from shallows.training.trials import Folds, HeldOut, Runs, Trial

_ROUND = 14
"""After so many epochs the best network is nearly always one of the two that lead."""


def has_contest(rows: Observations) -> bool:
    """Say whether the user has left the network to a contest, and the rows allow one."""
    options, folds, groups = rows.options, rows.design.folds, rows.options.groups
    count = rows.distinct.rows_with_weight if groups is None else len(np.unique(groups))
    if is_auto(folds):
        is_ours = is_auto(options.trainer) and is_auto(options.validation) and not options.goal
        is_open = rows.design.hidden is None and options.weight_decay is None
        is_long = given(options.epochs, _ROUND) >= _ROUND and rows.loss.name != "huber"
        return is_ours and is_open and is_long and count >= (FEWEST_ROWS if groups is None else 2)
    if folds and not (is_auto(options.validation) or options.validation is None):
        raise ValueError("folds and validation both say which rows to leave out. Give only one.")
    if count < folds:
        raise ValueError(f"folds is {folds}, but there are only {count} distinct rows or groups.")
    return bool(folds) and options.epochs != 0


def winning_problem(rows: Observations, progress: bool | str) -> Problem:
    """Hold the contest, and return the problem of training its winner on all of the `rows`.

    Where they may be reduced, each form of them has a heat, and the winners of those are compared.
    """
    started, forms, heats = time.perf_counter(), alternatives(rows), list[_Heat]()
    limit = given(rows.options.max_time, math.inf)
    for form in forms:
        if heats and not could_gain(form, heats[-1].rows, heats[-1].left_out):
            continue
        own = Judge(form, heats[0].judge if heats else None)
        heats.append(_Heat(form, own, _ranked(form, own, limit / 2 / len(forms), progress)))
    judge = Judge(rows) if heats[-1].rows.outer else heats[-1].judge
    if len(heats) > 1:
        heats.sort(key=lambda heat: judge.overall(judge.adopted(heat.ranked[0], heat.judge)))
    form, _, (winner, *_) = heats[0]
    every = replace(form, options=replace(form.options, groups=None))
    problem = winner.candidate.problem(every, winner.kept_inputs).started()
    entries = (judge.adopted(entry, heat.judge) for heat in heats for entry in heat.ranked)
    # A round cannot be cut short, but the winner keeps its half of the time.
    seconds = max(limit - (time.perf_counter() - started), limit / 2)
    reasons = f"The contest chose: {winner.candidate}.", *problem.plan.reasons
    problem = replace(
        problem,
        plan=replace(problem.plan, max_time=seconds, reasons=reasons),
        cross_validation=judge.account(entries),
        left_out=heats[0].left_out,
        groups=rows.options.groups,
    )
    return finished(problem)


class _Heat(NamedTuple):
    rows: Observations
    judge: Judge
    ranked: list[Entry]

    @property
    def left_out(self) -> LeftOut:
        return LeftOut(self.judge.sample, self.ranked[0].predictions)


def _ranked(rows: Observations, judge: Judge, seconds: float, progress: bool | str) -> list[Entry]:
    """Train the candidates for about so many `seconds` at most, and return them, the best first."""
    started, options, trials = time.perf_counter(), rows.options, _trials(rows, judge)
    entries: dict[Candidate, Entry] = {}
    scores: dict[Candidate, float] = {}
    leaders: list[Trial] = []
    kinds: set[tuple[Candidate, bytes]] = set()

    def play(trial: Trial, epochs: int) -> None:
        trial.advance(min(epochs, given(options.epochs, epochs)))
        entry = entries[trial.candidate] = judge.entry(trial)
        score = judge.score(entry, entry.judged)
        # One fold may be easier than the rest, so a trial that has only one is set beside another.
        if fuller := [each for each in scores if entries[each].judged.sum() > entry.judged.sum()]:
            best = min(fuller, key=scores.__getitem__)
            score += scores[best] - judge.score(entries[best], entry.judged)
        scores[trial.candidate] = score
        bar.count("contest", len(scores), time.perf_counter() - started)

    def standing(candidate: Candidate) -> float:
        return scores[candidate] + math.log(candidate.handicap)

    def has_time() -> bool:
        return not scores or time.perf_counter() - started < seconds

    with closing(Progress(progress, math.inf, unit="candidate")) as bar:
        while has_time() and (trial := next(trials, None)):
            gains = trial.problem.model.input_scaling.gain.tobytes()
            if (kind := (replace(trial.candidate, warps=False), gains)) in kinds:
                continue  # Nothing was warped.
            kinds.add(kind)
            play(trial, _ROUND)
            if [*scores.values()].count(scores[trial.candidate]) > 1:
                del scores[trial.candidate]
            elif not trial.is_finished:
                leaders = sorted([*leaders, trial], key=lambda each: standing(each.candidate))[:2]
            del trial
        for trial in leaders:
            if has_time():
                play(trial, 2 * _ROUND)
        ranked = sorted(scores, key=standing)
        # Its errors are the ones that users will quote. On many rows, two rounds have settled them.
        # On many components, a third would take as long as the winner's own training.
        for trial in leaders if 2 * rows.rank("output") <= BAYESIAN_RANK else ():
            if trial.candidate == ranked[0] and trial.judged.all() and has_time():
                play(trial, BAYESIAN_EPOCHS)
    return [entries[each] for each in ranked]


def _trials(rows: Observations, judge: Judge) -> Iterator[Trial]:
    """Yield each candidate, ready to be trained on the judge's sample."""
    total, trainer = rows.distinct.rows_with_weight, rows.options.trainer
    count = len(judge.sample.y)
    # Folds are prepared on the host. Naming their trainer keeps any rows from being held out.
    host, rows = rows.of_sample(judge.sample, get_backend("numpy")), rows.of_sample(judge.sample)
    bayesian = replace(host, options=replace(rows.options, trainer="br"))
    look = Candidate("linear", warps=True, log=judge.is_positive).problem(bayesian).scaled()
    pilot, share = look.pilot(judge.seen), min(1, ROWS_FOR_EVERY_FOLD / count)
    if rows.design.max_weights:
        yield from small_trials(rows, judge.seen, pilot)
        return
    slopes = round(share * rows.summary.slopes)
    size = Summary(round(share * count), False, slopes=slopes, scores=rows.rank("output"))
    for candidate in candidates_for(rows, size, pilot, log=judge.is_positive, total=total):
        if candidate.is_first_order or not (is_auto(trainer) or trainer.name == "br"):
            yield HeldOut(candidate, rows, ~judge.seen[0])
        elif size.slopes:
            yield Runs(candidate, replace(rows, options=bayesian.options), judge.seen, size)
        else:
            yield Folds(candidate, bayesian, judge.seen, pilot, size, rows.given.backend)
