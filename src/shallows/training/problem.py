"""Posing a training problem: checking the data, planning the run, and preparing the rows."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shallows.backend import Backend
from shallows.coding import Coding
from shallows.coding.tails import LEAST_GAIN
from shallows.data import Dataset, Summary, holdout
from shallows.data.repeats import Census, merged, rows_behind
from shallows.data.splits import RowNumbers, Split
from shallows.data.statistics import ColumnStatistics
from shallows.inference.outliers import (
    EARLY_GAP,
    GAP,
    Findings,
    SetAside,
    among_few,
    reviewed,
    search,
)
from shallows.inference.pilot import Pilot
from shallows.inference.row_precisions import KnownPrecisions
from shallows.likelihoods.losses import Loss, choose_loss
from shallows.network import Model
from shallows.network.network import new_model
from shallows.objective import Objective, Prior
from shallows.preparation.category_effects import with_category_effects
from shallows.preparation.intake import checked_dataset, require_probabilities, require_same_order
from shallows.preparation.ranges import is_linear, with_scaling
from shallows.preparation.rehearsal import Rehearsal, leaves_range
from shallows.trainers import LevenbergMarquardt
from shallows.trainers.update import BayesianUpdate
from shallows.training.options import Options, is_auto
from shallows.training.plan import Plan, linear_plan, make_plan, wants_pilot
from shallows.transfer import logsig

_AMPLE_TARGETS = 4
"""With fewer targets than this for each weight, lm and br run in float64, whatever the network.

Float32 rounds away the directions that the data barely determine. On Friedman's function with
little noise, that made the test error up to 2.4 times as large at 1 target a weight, and 1.3 at 3.
"""
_REMEMBERED_KEYS = 32
"""So many of a network's rows tell, to about a tenth, what share of them later data repeats."""


@dataclass(frozen=True)
class Problem:
    """A model, the plan for training it, and its rows.

    Attributes
    ----------
    model : Model
    plan : Plan
    given : Dataset
        The rows as the user gave them, with the `wild` cells set aside.
    fitted : Dataset
        Those that are not held out, with rows of equal inputs merged if the plan says so.
    held : Dataset or None
    seed : int
    wild : Findings
        The cells of y that are set aside.
    split : Split or None
        Which of the given rows are held out.
    least_gain : float
        What squashing an input's tails must gain, if the model is new.
    test : Dataset or None
        Rows whose loss is only recorded.
    known_noise : KnownPrecisions or None
        How the rows of an update are weighed, if the model has found its noise to vary.
    """

    model: Model
    plan: Plan
    given: Dataset
    fitted: Dataset
    held: Dataset | None
    seed: int
    wild: Findings
    split: Split | None = None
    least_gain: float = LEAST_GAIN
    test: Dataset | None = None
    known_noise: KnownPrecisions | None = None

    @property
    def outliers(self) -> RowNumbers:
        """The numbers of the given rows that have a wild target."""
        return np.unique(self.wild.cells // self.given.outputs)

    def objectives(self) -> tuple[Objective, Objective | None]:
        """Return what to minimise, and the loss on the rows that are held out."""
        model, plan, fitted, held = self.model, self.plan, self.fitted, self.held
        if self.known_noise:
            fitted = replace(fitted, edits=(*fitted.edits, self.known_noise))
        if plan.rehearses:
            fitted = replace(fitted, edits=(*fitted.edits, Rehearsal.of(model, fitted, self.seed)))
        if model.dtype == "float32" and self._needs_float64:
            if isinstance(plan.trainer, LevenbergMarquardt):  # Refuse before copying the weights.
                Objective(model, plan.loss, plan.prior, fitted).require_solvable(model.members)
            model, fitted = model.astype("float64"), fitted.in_float64()
            held = held and held.in_float64()
        validation = None if held is None else Objective(model, plan.loss, Prior(), held)
        return Objective(model, plan.loss, plan.prior, fitted, self.seed), validation

    @property
    def _needs_float64(self) -> bool:
        if isinstance(self.plan.trainer, LevenbergMarquardt):
            return self.fitted.known_targets < _AMPLE_TARGETS * self.model.architecture.weight_count
        return isinstance(self.plan.trainer, BayesianUpdate)  # Its prior spans too many decades.

    def statistics(
        self, sides: Collection[str]
    ) -> tuple[ColumnStatistics | None, ColumnStatistics | None]:
        """Describe these `sides`: the inputs, and the targets unless they are probabilities."""
        loss, model, inputs = self.plan.loss, self.model, None
        if "input" in sides:
            gain = None if is_linear(model) else self.least_gain
            inputs = ColumnStatistics.of_features(self.fitted, model.input_scaling, gain)
        if "output" not in sides or loss.name == "crossentropy" or loss.f.fullderiv:
            return inputs, None
        describe = ColumnStatistics.winsorised if loss.name == "huber" else ColumnStatistics.of
        return inputs, describe(self.fitted, "y")

    def pilot(self) -> Pilot | None:
        """Take a first look at the fitted rows, scaled as they will be for training."""
        scaled = with_scaling(self.model, *self.statistics(self.model.awaits_scaling))
        return Pilot.of(self.fitted.coded(scaled, self.fitted.outputs))

    def without_outliers(self, trained: Model, gap: float | None) -> Problem | None:
        """Return the problem with what a `trained` model shows to be wild set aside, if any is.

        A `gap` is as for `search`.
        """
        wild = self.wild
        if len(wild.doubted):
            wild = reviewed(replace(self.given, edits=()), wild, trained)
            if len(wild.cells) < len(self.wild.cells):
                return self._with_findings(wild)
        fitted = replace(self.given, split=self.split and self.split.other_side)
        wild = search(fitted, wild, trained, gap=gap)
        if self.split:  # Held-out rows have larger errors, so they are judged among themselves.
            gap = gap if wild.is_heavy.any() else GAP
            wild = search(replace(self.given, split=self.split), wild, trained, gap=gap)
        if wild.is_heavy.any():  # A fit may pass right through the very largest.
            wild = search(_without(self.given, wild), wild)
        return None if len(wild.cells) == len(self.wild.cells) else self._with_findings(wild)

    def without_suspects(self, half_trained: Model) -> Problem | None:
        """Return the problem with what a `half_trained` model misses by far in doubt, if any is."""
        fitted = replace(self.given, split=self.split and self.split.other_side)
        wild = search(fitted, self.wild, half_trained, gap=EARLY_GAP)
        return None if len(wild.cells) == len(self.wild.cells) else self._with_findings(wild)

    def as_linear(self, decay: float) -> Problem:
        """Return the problem for a linear network with this weight decay, on the fitted rows."""
        plan, model = linear_plan(self.plan, decay), self.model
        if model.architecture != plan.architecture:
            zeros = np.zeros((1, plan.architecture.weight_count), plan.dtype)
            model = replace(model, architecture=plan.architecture, weights=zeros, trainer="lbfgs")
        return replace(self, model=model, plan=plan, held=None)

    def without_surprises(self) -> Problem:
        """Return the problem with the wild targets among a few new rows set aside."""
        wild = among_few(self.given, self.wild, self.model)
        return self if len(wild.cells) == len(self.wild.cells) else self._with_findings(wild)

    def with_known_noise(self) -> Problem:
        """Return an update's problem with the rows weighed by the noise that the model expects."""
        if not (edit := KnownPrecisions.of(self.model)):
            return self
        weighed = replace(self.fitted, edits=(*self.fitted.edits, edit))
        precision = weighed.total_weight / self.fitted.total_weight
        assert isinstance(self.plan.trainer, BayesianUpdate)
        plan = replace(self.plan, trainer=replace(self.plan.trainer, precision=precision))
        return replace(self, plan=plan, known_noise=edit)

    def _with_findings(self, wild: Findings) -> Problem:
        return replace(self, given=_without(self.given, wild), wild=wild).divided(self.split)

    def divided(self, split: Split | None) -> Problem:
        """Return the problem with the given rows divided at `split`."""
        fitted = replace(self.given, split=split and split.other_side)
        held = replace(self.given, split=split) if split else self.held
        if not all(side.rows_with_weight for side in (fitted, held) if side):
            raise ValueError(
                "sample_weight is zero on every training row, or on every validation row. "
                "Some of each must have weight."
            )
        if self.plan.merges_rows:
            fitted = merged(fitted, Census.of(fitted), self.plan.loss.name)
            held = merged(held, Census.of(held), self.plan.loss.name) if split and held else held
        return replace(self, fitted=fitted, held=held, split=split).with_category_effects()

    def with_category_effects(self) -> Problem:
        """Return the problem with a new model's categories coded by the fitted rows."""
        model, fitted, held = with_category_effects(self.model, self.fitted, self.held)
        return replace(self, model=model, fitted=fitted, held=held)


def pose(model: Model, backend: Backend, x: Any, y: Any, weight: Any, options: Options) -> Problem:
    """Check the data, plan the run, and split the rows.

    Under a design, `model` only gives the inputs and outputs of the network that the plan chooses.
    """
    seed = model.seed if options.seed is None else options.seed
    if options.design and backend.widest != "float64":
        options = replace(options, design=replace(options.design, dtype=backend.widest))
    with backend.running():
        require_same_order(x, groups=options.groups)
        model, given = checked_dataset(model, backend, x, y, weight)
        loss = _loss(model, given, options)
        given, wild = _without_wild_cells(given, loss, options, is_fitted=options.epochs != 0)
        census = Census.of(given)
        distinct = given if options.is_literal(loss) else merged(given, census, loss.name)
        repeated = np.isin(
            np.array(model.row_keys, dtype=np.uint64), census.keys, assume_unique=True
        )
        summary = Summary(
            distinct.rows_with_weight,
            distinct.is_partitioned,
            repeated.sum() / max(len(repeated), 1),
            is_auto(options.trainer) and leaves_range(model, given),
        )
        rows = given, distinct, census, wild
        plan = make_plan(summary, model, loss, options)
        problem = _posed(model, plan, *rows, seed, options)
        if isinstance(plan.trainer, BayesianUpdate) and plan.resists_outliers:
            return problem.without_surprises().with_known_noise()
        if not (wants_pilot(plan, summary, options) and (pilot := problem.pilot())):
            return problem
        plan = make_plan(summary, model, loss, options, pilot)
        if (plan.architecture, plan.members) == (problem.plan.architecture, problem.plan.members):
            return replace(problem, plan=plan)
        if plan.architecture.sizes[0] < model.architecture.sizes[0]:
            coding = model.input_scaling.narrowed(pilot.is_needed)
        else:
            coding = model.input_scaling
        return _posed(model, plan, *rows, seed, options, coding)


def _posed(
    model: Model,
    plan: Plan,
    given: Dataset,
    distinct: Dataset,
    census: Census,
    wild: Findings,
    seed: int,
    options: Options,
    coding: Coding | None = None,
) -> Problem:
    """Return the problem under a plan, with its rows divided."""
    backend, loss = given.batch_backend, plan.loss
    model, held = _planned(model, coding or model.input_scaling, plan, census, options), None
    if options.has_validation_data:
        model, held = checked_dataset(model, backend, *options.validation, role="validation ")
        if loss.name == "crossentropy":
            require_probabilities(held, model, "validation ")
        held, _ = _without_wild_cells(held, loss, options)
    fitted = distinct if plan.merges_rows else given
    test = _test_rows(model, backend, loss, options)
    problem = Problem(model, plan, given, fitted, held, seed, wild, test=test)
    split = _split(problem, distinct, options)
    return problem.divided(split) if split else problem.with_category_effects()


def _loss(model: Model, data: Dataset, options: Options) -> Loss:
    """Return the loss that was asked for, or that suits the output layer and these targets."""
    name, last = options.loss, model.architecture.transfers[-1]
    is_mapped = not model.output_scaling.is_identity
    is_open = options.leaves_loss_open and not is_mapped
    if is_open and last == logsig and ColumnStatistics.of(data, "y").holds_only(0, 1).all():
        name = "crossentropy"
    loss = choose_loss(name, last, mapped=is_mapped)
    if loss.name == "crossentropy":
        require_probabilities(data, model)
    return loss


def _test_rows(model: Model, backend: Backend, loss: Loss, options: Options) -> Dataset | None:
    """Return the checked test rows. The model learns nothing from them, not even their names."""
    if options.test is None:
        return None
    _, test = checked_dataset(model, backend, *options.test, role="test ")
    if loss.name == "crossentropy":
        require_probabilities(test, model, "test ")
    return test


def _without_wild_cells(
    data: Dataset, loss: Loss, options: Options, *, is_fitted: bool = False
) -> tuple[Dataset, Findings]:
    wild = Findings.nothing(data.outputs)
    if options.resists_outliers(loss):
        wild = search(data, wild)
        if len(wild.cells):  # The wildest may have hidden others.
            wild = search(_without(data, wild), wild)
        if not is_fitted:  # No fit will decide on those in doubt.
            wild = wild._replace(cells=np.setdiff1d(wild.cells, wild.doubted))
    return _without(data, wild), wild


def _without(data: Dataset, wild: Findings) -> Dataset:
    edits = (SetAside(wild.cells),) if len(wild.cells) else ()
    return replace(data, edits=edits) if edits or data.edits else data


def _planned(model: Model, coding: Coding, plan: Plan, census: Census, options: Options) -> Model:
    """Return the model with the network of the plan, and a note of its trainer and its rows."""
    if options.design:
        drawn = new_model(plan.architecture, plan.members, True, plan.dtype, model.seed)
        coding = replace(coding, fills=True)
        model = replace(
            model, architecture=drawn.architecture, weights=drawn.weights, input_scaling=coding
        )
    keys = census.keys[:_REMEMBERED_KEYS].tolist()
    if plan.trainer.name == "update" or plan.rehearses:
        keys = sorted({*keys, *model.row_keys})[:_REMEMBERED_KEYS]
    return replace(model, trainer=plan.trainer.name, row_keys=tuple(keys))


def _split(problem: Problem, distinct: Dataset, options: Options) -> Split | None:
    """Return the rows to hold out. Rows with equal inputs, or of one group, go together."""
    given, plan, seed = problem.given, problem.plan, problem.seed
    if options.has_validation_rows:
        return holdout.listed_rows(options.validation, len(given))
    if not plan.holdout:
        return None
    if options.groups is not None:
        return holdout.drawn_groups(options.groups, len(given), plan.holdout, seed)
    stratified = plan.loss.name == "crossentropy" or plan.loss.f.fullderiv
    split = holdout.drawn_rows(distinct, plan.holdout, seed, stratified=stratified)
    if distinct is given:
        return split
    return rows_behind(replace(distinct, split=split), given, plan.loss.name)
