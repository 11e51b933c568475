"""The user's rows, checked, with what holds of them whichever network is trained."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shallows.backend import Backend
from shallows.data import Dataset, Summary, holdout
from shallows.data.hashing import Keys, row_keys
from shallows.data.repeats import MOST_NUMBERS, MOST_ROWS, Repeats, batches_in, independence
from shallows.data.sample import Sample
from shallows.data.splits import RowNumbers, Split
from shallows.data.statistics import ColumnStatistics
from shallows.inference.contradictions import without_contradictions
from shallows.inference.screening import SetAside
from shallows.likelihoods import Likelihood, choose_loss
from shallows.network import Model
from shallows.network.core import Side, around
from shallows.preparation.constraints import (
    for_counts,
    require_possible,
    with_bounds,
    with_monotone,
)
from shallows.preparation.intake import checked_dataset, require_probabilities, require_same_order
from shallows.preparation.periods import require_no_order
from shallows.preparation.rehearsal import leaves_range
from shallows.preparation.slopes import Equation, KnownSlopes, checked_equations, checked_slopes
from shallows.training.options import Design, Options, is_auto
from shallows.transfer import logsig

_REMEMBERED_KEYS = 32
"""So many of a network's rows tell, to about a tenth, what share of them later data repeats."""


@dataclass(frozen=True, eq=False)
class Observations:
    """Checked rows, and the model that has learnt their columns.

    Attributes
    ----------
    model : Model
    options : Options
        Its `groups` has a number for each of the `distinct` rows, if they come in batches.
    loss : Likelihood
    given, distinct : Dataset
        The rows as they were given, and with their `repeats` merged. Neither has the `outliers`.
    validation, test : Dataset or None
        Other rows that the user gave.
    slopes : KnownSlopes or None
        The gradients, at rows of those `given`.
    equations : tuple of Equation
    outer : tuple of Observations
        If these rows hold the scores of components, those that they were reduced from, beginning
        with the user's. The model of each has a core.
    """

    model: Model
    options: Options
    loss: Likelihood
    given: Dataset
    distinct: Dataset
    validation: Dataset | None = None
    test: Dataset | None = None
    repeats: Repeats | None = None
    outliers: SetAside = SetAside()  # noqa: RUF009 (it is immutable)
    labels: RowNumbers | None = None
    share_seen: float = 0.0
    keys: tuple[int, ...] = ()
    slopes: KnownSlopes | None = None
    equations: tuple[Equation, ...] = ()
    outer: tuple[Observations, ...] = ()

    @classmethod
    def of(
        cls, model: Model, backend: Backend, x: Any, y: Any, weight: Any, options: Options
    ) -> Observations:
        """Check the data, or say what is wrong with it."""
        require_same_order(x, groups=options.groups, gradients=options.gradients)
        model, given = checked_dataset(model, backend, x, y, weight, periods=options.periods)
        (model, loss), others = _informed(model, given, options), {}
        if options.has_validation_data:
            model, held = checked_dataset(model, backend, *options.validation, role="validation ")
            others["validation"] = held
        if options.test is not None:  # The model learns nothing from these, not even their names.
            others["test"] = checked_dataset(model, backend, *options.test, role="test ")[1]
        for role, rows in {"": given, **others}.items():
            require_possible(rows, model, role and f"{role} ")
            if loss.name == "crossentropy":
                require_probabilities(rows, model, role and f"{role} ")
        known = np.array(model.row_keys, np.uint64)
        least, seen = map(np.concatenate, zip(*given.map(partial(_keys, known)), strict=True))
        # Its rows alone are then only a part of what it knows, so they update it.
        most_seen = 0.5 if model.knows_more and not options.tells_more else 1
        found = cls(
            model,
            options,
            loss,
            given,
            given,
            others.get("validation"),
            others.get("test"),
            labels=None if options.groups is None else holdout.numbered(options.groups, len(given)),
            share_seen=most_seen * len(np.unique(seen)) / max(len(known), 1),
            keys=tuple(np.unique(least)[:_REMEMBERED_KEYS].tolist()),
        )
        if options.gradients is not None:
            found = replace(found, slopes=checked_slopes(model, given, options.gradients))
        if options.equations is not None:
            found = replace(found, equations=checked_equations(model, backend, options.equations))
        is_open = options.leaves_noise_open(loss)
        if is_open and (other := found.validation):
            found = replace(found, validation=SetAside.of(other).applied_to(other))
        found = found.without(SetAside.of(given) if is_open else SetAside())
        return replace(found, slopes=found.slopes and without_contradictions(found.slopes, model))

    @property
    def design(self) -> Design:
        """What is fixed of the network that is to be chosen."""
        return self.options.design or Design()

    @property
    def seed(self) -> int:
        return self.model.seed if self.options.seed is None else self.options.seed

    @property
    def has_terms(self) -> bool:
        """Whether the objective has gradients or equations, beside the rows."""
        return bool(self.slopes or self.equations)

    @property
    def outlier_rows(self) -> RowNumbers:
        rows = (each.outliers.cells // each.given.outputs for each in (*self.outer, self))
        return np.unique(np.concat([*rows]))

    @property
    def doubtful_rows(self) -> RowNumbers:
        rows = (each.outliers.doubtful // each.given.outputs for each in (*self.outer, self))
        return np.unique(np.concat([*rows]))

    @property
    def unreduced(self) -> Observations:
        """The rows with the user's own columns."""
        return self.outer[0] if self.outer else self

    def rank(self, side: Side) -> int:
        """Return how many components stand for that side's columns, or 0 if it is not reduced."""
        cores = (each.model.core for each in self.outer)
        return sum(len(core.basis) for core in cores if core and core.side == side)

    def whole(self, model: Model) -> Model:
        """Return a model of these rows as one of the user's columns."""
        for each in reversed(self.outer):
            model = around(each.model, model)
        return model

    @property
    def summary(self) -> Summary:
        may_forget = is_auto(self.options.trainer) and self.model.architecture.has_hidden_layers
        is_new = may_forget and leaves_range(self.model, self.given)
        rows = self.distinct.rows_with_weight
        slopes = sum(len(each.at) for each in self.equations)
        if self.slopes:
            slopes += math.ceil(np.sum(~np.isnan(self.slopes.slopes)) / self.given.outputs)
        is_partitioned, scores = self.distinct.is_partitioned, self.rank("output")
        return Summary(rows, is_partitioned, self.share_seen, is_new, slopes, scores)

    def of_sample(self, sample: Sample, backend: Backend | None = None) -> Observations:
        """Return some of the `distinct` rows as all that there are, with their gradients."""
        data = self.distinct.in_float64()
        data = sample.like(replace(data, backend=backend) if backend else data)
        if slopes := self.slopes:
            numbers = slopes.numbers
            if repeats := self.repeats:
                numbers = _renumbered(numbers, repeats.readings.numbers, repeats.sets)
            places = _renumbered(numbers, sample.numbers, np.arange(len(sample.y)))
            is_spare = np.isnan(slopes.y).all(axis=1)  # With no target, it is in no sample.
            slopes = slopes._replace(numbers=places).take((places >= 0) | is_spare)
        options = replace(self.options, groups=None)
        known = {"slopes": slopes, "equations": self.equations, "outer": self.outer}
        return Observations(self.model, options, self.loss, data, data, **known)  # type: ignore[arg-type]

    def examined(self) -> Observations:
        """Set aside the targets that the other rows contradict, given their inputs."""
        if not self.options.leaves_noise_open(self.loss) or self.options.epochs == 0:
            return self
        found = SetAside.of(self.given, self.model.input_scaling)
        return self.without(found) if len(found.cells) or len(found.doubtful) else self

    def without(self, outliers: SetAside) -> Observations:
        """Set these aside too, and then find the rows that belong together."""
        outliers = outliers.with_whole_angles(self.model.output_scaling)
        given, options, groups = outliers.applied_to(self.given), self.options, self.labels
        found = replace(self, given=given, distinct=given, outliers=self.outliers | outliers)
        if (slopes := self.slopes) and len(outliers.cells):  # A run that failed has no good slope.
            cells = slopes.numbers[:, None] * given.outputs + np.arange(given.outputs)
            found = replace(found, slopes=slopes.without(np.isin(cells, outliers.cells)[..., None]))
        rows, repeats = given.rows_with_weight, None
        is_small = rows <= min(MOST_ROWS, MOST_NUMBERS // given.x.shape[1], given.sample_limit // 4)
        if is_small and not options.is_literal(self.loss):
            sample, listed = Sample.of(given, rows), options.has_validation_rows
            apart = np.isin(sample.numbers, options.validation if listed else [])[:, None]
            are_labels = self.loss.name == "crossentropy"
            if not (are_labels or self.loss.name == "mse"):  # Only copies leave its errors alone.
                apart = np.column_stack([apart, sample.y])
            repeats = Repeats.of(sample, apart, are_labels=not self.loss.is_gaussian)
            if repeats := repeats if len(repeats.first) < len(given) else None:
                found = replace(found, distinct=repeats.merged(given, are_labels=are_labels))
                sample = sample.take(repeats.first)
                groups = None if groups is None else groups[sample.numbers]
            is_open = groups is None and is_auto(options.validation) and self.model.awaits_scaling
            if is_open and (batches := batches_in(sample.x)) is not None:
                groups = np.zeros(len(found.distinct), np.intp)
                groups[slice(None) if repeats else sample.numbers] = batches
                worth = found.distinct.trials_a_row * independence(sample, batches)
                found = replace(found, distinct=replace(found.distinct, trials_a_row=worth))
        return replace(found, repeats=repeats, options=replace(options, groups=groups))

    def in_logarithms(self, has_ceiling: bool) -> Observations:
        """Return the same for a model of the targets' logarithm."""
        ceiling = ColumnStatistics.of(self.given, "y").high if has_ceiling else np.full(1, np.inf)
        coding, repeats = (
            replace(self.model.output_scaling, log=True, ceiling=ceiling),
            self.repeats,
        )
        if repeats:
            readings = repeats.readings._replace(y=np.log(repeats.readings.y))
            repeats = replace(repeats, readings=readings)
        return replace(
            self,
            model=replace(self.model, output_scaling=coding),
            given=self.given.edited(_logarithm),
            distinct=self.distinct.edited(_logarithm),
            test=self.test and self.test.edited(_logarithm),
            repeats=repeats,
        )

    def split(self, share: float) -> tuple[Split | None, Split | None]:
        """Return the rows to hold out, among the `distinct` ones and among those `given`."""
        options, repeats, rows = self.options, self.repeats, len(self.distinct)
        if options.has_validation_rows:
            split = listed = holdout.listed_rows(options.validation, len(self.given))
            if repeats:
                is_held = listed.keeps(repeats.readings.numbers[repeats.first])
                split = Split.holding([np.flatnonzero(is_held)], 0, rows)
            return split, listed
        if not share:
            return None, None
        if options.groups is not None:
            split = holdout.drawn_groups(options.groups, share, self.seed)
        else:
            stratified = self.loss.name == "crossentropy" or self.loss.f.fullderiv
            split = holdout.drawn_rows(self.distinct, share, self.seed, stratified=stratified)
        if not repeats:
            return split, split
        held = repeats.readings.numbers[split.keeps(repeats.sets)]
        return split, Split.holding([held], 0, len(self.given))


def _informed(model: Model, data: Dataset, options: Options) -> tuple[Model, Likelihood]:
    """Return the model with the user's constraints, and the loss that was asked for or suits it."""
    if options.monotone is not None:
        model = with_monotone(model, options.monotone)
    if options.bounds is not None:
        model = with_bounds(model, options.bounds)
    name = (model.loss or "auto") if is_auto(options.loss) else options.loss
    if is_auto(options.loss) and name == "residual":
        raise ValueError(
            "This network was trained on a Residual, which it does not keep. Pass that as the loss "
            "again, or name another, such as loss='mse'."
        )
    model = for_counts(model) if name == "poisson" else model
    last, is_mapped = model.architecture.transfers[-1], not model.output_scaling.is_identity
    is_open = options.leaves_loss_open and not (is_mapped or model.loss)
    if is_open and last == logsig and ColumnStatistics.of(data, "y").holds_only(0, 1).all():
        name = "crossentropy"
    loss = choose_loss(name, last, mapped=is_mapped)
    require_no_order(model, loss.name)
    is_usual = loss.is_gaussian or loss.name == "crossentropy"
    return replace(model, loss=None if is_usual else loss.name), loss


def _renumbered(numbers: RowNumbers, old: RowNumbers, new: RowNumbers) -> RowNumbers:
    """Return the `new` number of each that is among the rising `old` ones, and else -1."""
    places = np.searchsorted(old[:-1], numbers)
    return np.where(old[places] == numbers, new[places], -1)


def _keys(known: Keys, part: Dataset) -> tuple[Keys, Keys]:
    """Return the least keys of the rows that have weight, and those of theirs that are `known`."""
    least = seen = known[:0]
    for block in part.blocks():
        keys = row_keys(part.backend.to_numpy(block.x))[block.has_weight()]
        seen = np.union1d(seen, keys[np.isin(keys, known)])
        keys = keys[keys < least[-1]] if len(least) == _REMEMBERED_KEYS else keys
        least = np.union1d(least, keys)[:_REMEMBERED_KEYS]
    return least, seen


def _logarithm(block: Dataset) -> Dataset:
    xp = block.backend.xp
    y = xp.astype(block.y, xp.float64)
    return replace(block, y=xp.log(xp.where(y > 0, y, xp.nan)))
