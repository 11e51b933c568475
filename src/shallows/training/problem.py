"""One network's training problem: its plan, its coding, and the rows on each side of the split."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shallows.backend import Array, Backend, Mask
from shallows.coding.inputs import HOST
from shallows.coding.tails import GROSS_GAIN, LEAST_GAIN, WARP_GAIN
from shallows.data import Dataset
from shallows.data.sample import ROWS, Sample
from shallows.data.splits import RowNumbers, Split
from shallows.data.statistics import ColumnStatistics
from shallows.inference.error_bars import LeftOut
from shallows.inference.made_up import MadeUp
from shallows.inference.pilot import Pilot
from shallows.inference.precisions import KnownPrecisions
from shallows.inference.relevance import ByEvidence
from shallows.likelihoods import Likelihood
from shallows.network import Architecture, Model
from shallows.network.initialisation import with_last_layer_times
from shallows.network.monotone import reflected, weight_limits
from shallows.objective import Objective, Prior
from shallows.objective.term import Term
from shallows.objective.with_terms import WithTerms
from shallows.preparation.category_effects import with_category_effects
from shallows.preparation.class_weights import ClassWeights
from shallows.preparation.ranges import (
    require_within_reach,
    with_limits,
    with_scaling,
    without_constants,
)
from shallows.preparation.rehearsal import Rehearsal, loosened, with_room
from shallows.trainers import LevenbergMarquardt
from shallows.trainers.update import BayesianUpdate
from shallows.training.observations import Observations
from shallows.training.options import is_auto
from shallows.training.plan import FEWEST_ROWS, Plan, make_plan
from shallows.training.record import CrossValidation
from shallows.training.terms import informed, terms_of

_AMPLE_TARGETS = 4
"""With fewer targets than this for each weight, lm and br run in float64, whatever the network.

Float32 rounds away the directions that the data barely determine. On Friedman's function with
little noise, that made the test error up to 2.4 times as large at 1 target a weight, and 1.3 at 3.
"""
_PILOTS_MARGIN = 4.0
"""A pilot may take some noise for signal, but seldom leaves less than half of its deviation."""
_RECTIFIER_GAIN = 2.0
"""Rectifiers start too nearly straight, and the evidence would keep them so."""


@dataclass(frozen=True)
class Problem:
    """A model, the plan for training it, and its rows.

    Attributes
    ----------
    observations : Observations
    model : Model
    plan : Plan
    fitted : Dataset
    held : Dataset or None
    split : Split or None
        Which of the rows, as they were given, are held out.
    warps : bool
        Whether every skewed input is squashed, and not only one that would crowd the rest.
    class_weights : ClassWeights or None
        What has been taken out of the rows' weights.
    cross_validation : CrossValidation or None
    left_out : LeftOut or None
        What the contest predicted for the `fitted` rows.
    groups : ndarray or None
        The group of each of the distinct rows, if whole groups are left out.
    awaits_examination : bool
        Whether outliers are looked for only if the fit shows a sign of any. The search would
        otherwise take longer than a short run does.
    made_up : MadeUp or None
        How sure the `fitted` rows are, if they are estimates rather than the user's own.
    """

    observations: Observations
    model: Model
    plan: Plan
    fitted: Dataset
    held: Dataset | None
    split: Split | None
    warps: bool = False
    class_weights: ClassWeights | None = None
    cross_validation: CrossValidation | None = None
    left_out: LeftOut | None = None
    groups: RowNumbers | None = None
    awaits_examination: bool = False
    made_up: MadeUp | None = None

    @classmethod
    def of(cls, rows: Observations, *, warps: bool = False) -> Problem:
        """Plan the training of the observations' model, and split the rows."""
        plan, keys = make_plan(rows.summary, rows.model, rows.loss, rows.options), rows.keys
        if plan.trainer.name == "update" or plan.rehearses:
            keys = tuple(sorted({*keys, *rows.model.row_keys})[: len(rows.model.row_keys) or None])
        if isinstance(plan.trainer, BayesianUpdate) and rows.rank("output"):  # Gaps lower it.
            precision = rows.distinct.total_weight / rows.unreduced.distinct.total_weight
            plan = replace(plan, trainer=replace(plan.trainer, precision=precision))
        model = replace(rows.model, trainer=plan.trainer.name, row_keys=keys)
        model = replace(model, knows_more=model.knows_more or rows.has_terms)
        data, (split, as_given), repeats = rows.distinct, rows.split(plan.holdout), rows.repeats
        groups = rows.options.groups
        if not is_auto(rows.options.trainer) and plan.trainer.batch_size is not None and repeats:
            data, split, repeats, groups = (
                rows.given,
                as_given,
                None,
                rows.labels,
            )  # Its steps are as they were asked.
        fitted, held = data, rows.validation
        if split:
            fitted, held = replace(data, split=split.other_side), replace(data, split=split)
        if not all(side.rows_with_weight for side in (fitted, held) if side):
            raise ValueError(
                "sample_weight is zero on every training row, or on every validation row. "
                "Some of each must have weight."
            )
        if repeats and plan.loss.name != "crossentropy":
            fitted = repeats.with_scatter(fitted)
            held = repeats.with_scatter(held) if split and held else held
        model, fitted, held = with_category_effects(model, fitted, held)
        return cls(
            rows,
            model,
            plan,
            fitted,
            held,
            as_given,
            warps,
            groups=groups,
        )

    def statistics(
        self, sides: Collection[str]
    ) -> tuple[ColumnStatistics | None, ColumnStatistics | None]:
        """Describe these `sides`: the inputs, and the targets unless they are probabilities."""
        loss, model, inputs = self.plan.loss, self.model, None
        if "input" in sides:
            design = self.observations.options.design
            gain = GROSS_GAIN if design and design.is_plain else LEAST_GAIN
            # A linear network must see its inputs as they are, unless warping them is judged.
            least = WARP_GAIN if self.warps else None if model.is_linear else gain
            least = None if self.observations.rank("input") else least  # A layer cannot hold that.
            inputs = ColumnStatistics.of_features(self.fitted, model.input_scaling, least)
            for equation in self.observations.equations:
                points = Dataset(HOST, equation.at, np.zeros((len(equation.at), 1)))
                inputs += ColumnStatistics.of_features(points, model.input_scaling, least)
        if "output" not in sides or loss.name == "crossentropy" or loss.f.fullderiv:
            return inputs, None
        describe = ColumnStatistics.winsorised if loss.name == "huber" else ColumnStatistics.of
        return inputs, describe(self.fitted, "y")

    def scaled(self) -> Problem:
        """Return the problem with a new model's scaling fitted, and with classes evened out."""
        model, fitted, held, loss = self.model, self.fitted, self.held, self.plan.loss
        if "input" not in model.awaits_scaling and self.plan.epochs:
            require_within_reach(model, fitted)
            if np.isfinite((coding := model.output_scaling).ceiling).all():
                highest = ColumnStatistics.of(fitted, "y").high
                highest = np.exp(highest - coding.excess) if coding.log else highest
                coding = replace(coding, ceiling=np.maximum(coding.ceiling, highest))
                model = replace(model, output_scaling=coding)
        if model.awaits_scaling:
            x, y = self.statistics(model.awaits_scaling)
            model = without_constants(with_scaling(model, x, y), x, y)
            design = self.observations.options.design
            if y and loss.first_outputs != 1:
                first = with_last_layer_times(loss.first_outputs, model.architecture, model.weights)
                model = replace(model, weights=first)
            if y and design and model.is_for_counts and not design.is_plain:
                coding = replace(model.output_scaling, ceiling=np.where(y.high > 0, y.high, 1))
                model = replace(model, output_scaling=coding)
            # One network keeps a plain scaling, so that its weights can be given in raw units.
            is_unbounded = (self.plan.relevance and model.members > 1) or self.warps
            is_plain = not design or design.is_plain or self.observations.rank("input")
            if x and is_unbounded and not is_plain:
                model = replace(model, input_scaling=with_limits(model.input_scaling, x))
        weights = ClassWeights.of(fitted) if self.plan.evens_classes else None
        if weights:
            fitted = fitted.edited(weights)
            held = held.edited(weights) if held and held.weight is not None else held
        if model.loss:
            loss = _measured(loss, fitted, model)
        plan = replace(self.plan, loss=loss)
        return replace(
            self, model=model, plan=plan, fitted=fitted, held=held, class_weights=weights
        )

    def started(self) -> Problem:
        """Return the problem `scaled`, and `guided` by its own pilot."""
        problem = self.scaled()
        return problem.guided(problem.first_look())

    def pilot(self, seen: Mask | None = None) -> Pilot:
        """Look at a sample of a `scaled` problem's rows, or at those that each fold has `seen`."""
        rows, model = Sample.of(self.fitted, ROWS if seen is None else seen.shape[1]), self.model
        seen = np.ones((1, len(rows.y)), dtype=bool) if seen is None else seen
        coded = rows.inputs(model), rows.targets(model), model.input_scaling.sources
        pilot = Pilot.of(*coded, seen, pooled=self.observations.rank("output") > 0)
        if self.observations.has_terms:
            return informed(pilot, self._terms(model, self.fitted.backend), model)
        return pilot

    def first_look(self) -> Pilot:
        """Return the `pilot` if the plan has a use for it, and else one that has found nothing."""
        plan = self.plan
        is_useful = (
            plan.relevance and plan.trainer.name == "br" and plan.architecture.has_hidden_layers
        )
        if is_useful or self.observations.has_terms:
            return self.pilot()
        return Pilot(np.ones((1, plan.architecture.sizes[0])))

    def relevance(self, pilot: Pilot, inputs: Any = (None,)) -> ByEvidence | None:
        """Return the plan's rule for the gains of these `inputs`, as it starts from a pilot."""
        if not self.plan.relevance:
            return None
        coding, start = self.model.input_scaling, pilot.gains * self._first_gain
        groups = 2 * coding.sources + coding.of_kind("step")
        return type(self.plan.relevance)(groups[inputs], start, start, pilot.trust)

    def guided(self, pilot: Pilot) -> Problem:
        """Return the problem with the inputs' gains as a pilot proposes them."""
        plan = self.plan
        if self.observations.has_terms:
            is_measured = self.fitted.rows_with_weight >= FEWEST_ROWS
            plan = replace(plan, most_noise=_PILOTS_MARGIN * pilot.noise * is_measured)
        if not (rule := self.relevance(pilot)):
            return replace(self, plan=plan)
        weights = self.spread(self.plan.architecture, self.model.weights, rule)
        model = replace(
            self.model,
            weights=weights,
            input_scaling=self.model.input_scaling.rescaled(rule.gains[0]),
        )
        return replace(self, model=model, plan=replace(plan, relevance=rule))

    def spread(self, layers: Architecture, weights: Array, rule: ByEvidence | None) -> Array:
        """Return random weights with which the first layer keeps its bends under a rule's gains."""
        matrix, bias, *_ = layers.split(np, weights := weights.copy())
        matrix *= self._first_gain / np.sqrt(np.mean(rule.gains**2)) if rule else 1
        bias *= self._first_gain
        return weights

    def objectives(self, points: Sequence[Mask] = ()) -> tuple[Objective, Objective | None]:
        """Return what to minimise, and the loss on the rows that are held out.

        Given `points`, only those of each equation count.
        """
        model, plan, fitted, held = self.model, self.plan, self.fitted, self.held
        seed = self.observations.seed
        if plan.rehearses:
            fitted = fitted.edited(Rehearsal.of(model, seed).beside(fitted))
            model = loosened(with_room(model, self.fitted), seed) if plan.epochs else model
        model = replace(model, weights=reflected(model.weights, weight_limits(model)))
        if model.dtype == "float32" and self._needs_float64:
            if isinstance(plan.trainer, LevenbergMarquardt):  # Refuse before copying the weights.
                Objective(model, plan.loss, plan.prior, fitted).require_solvable(model.members)
            model, fitted = model.astype("float64"), fitted.in_float64()
            held = held and held.in_float64()
        validation = None if held is None else Objective(model, plan.loss, Prior(), held)
        parts = model, plan.loss, plan.prior, fitted, seed
        if terms := self._terms(model, fitted.batch_backend, points):
            return WithTerms(*parts, terms), validation
        return Objective(*parts), validation

    def with_known_noise(self) -> Problem:
        """Return an update's problem with the rows weighed by the noise that the model expects."""
        posterior = self.model.posterior
        if not (posterior and len(posterior.levels) == 1 and posterior.levels.any()):
            return self
        fitted = self.fitted.edited(KnownPrecisions(self.model))
        assert isinstance(self.plan.trainer, BayesianUpdate)
        precision = fitted.total_weight / self.fitted.total_weight
        plan = replace(self.plan, trainer=replace(self.plan.trainer, precision=precision))
        return replace(self, plan=plan, fitted=fitted)

    def _terms(self, model: Model, backend: Backend, points: Sequence[Mask] = ()) -> list[Term]:
        return terms_of(self.observations, self.fitted, self.split, model, backend, points)

    @property
    def _first_gain(self) -> float:
        hidden = self.plan.architecture.transfers[:-1]
        is_learnt = self.plan.relevance and self.plan.trainer.name == "br"
        return _RECTIFIER_GAIN if is_learnt and hidden and np.isinf(hidden[0].output[1]) else 1.0

    @property
    def _needs_float64(self) -> bool:
        if isinstance(self.plan.trainer, LevenbergMarquardt):
            return self.fitted.known_targets < _AMPLE_TARGETS * self.model.architecture.weight_count
        return isinstance(self.plan.trainer, BayesianUpdate)  # Its prior spans too many decades.


def _measured(loss: Likelihood, data: Dataset, model: Model) -> Likelihood:
    """Return the loss with the `unit` and the `least_noise` of these rows."""
    rows = Sample.of(data)
    unit = loss.typical(rows.targets(model), model.output_scaling)
    unit = unit if 0 < unit < np.inf else 1.0
    if len(rows.y) < data.rows_with_weight:  # A sample may lack the rare events.
        rows = Sample.joined(
            rows, Sample.beyond(data, np.fmin.reduce(rows.y), np.fmax.reduce(rows.y))
        )
    return replace(
        loss, unit=unit, least_noise=loss.sure_noise(rows.targets(model), rows.weight) / unit
    )
