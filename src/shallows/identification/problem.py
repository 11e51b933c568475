"""From a user's records and options to scaled rows in folds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shallows.arguments import warn
from shallows.backend import Mask, Numbers
from shallows.coding import Scaling, TargetCoding
from shallows.data.codes import fault_codes
from shallows.data.splits import RowNumbers
from shallows.identification.control import controlled_inputs, with_hints
from shallows.identification.stages import Fold
from shallows.identification.structures import LEAST_ROWS
from shallows.series import NARX
from shallows.series.labels import Labels
from shallows.series.model import bounds_around
from shallows.series.records import Signal, labels_of, matched, measured
from shallows.series.stretches import Stretches
from shallows.training.options import Options, is_auto

FOLDS = 5
_RARE = 0.01
"""One far value in more of an input's rows than this may be a setting, such as a valve's."""


@dataclass(frozen=True, eq=False)
class SeriesProblem:
    """Scaled experiments, and what a model that is trained on them has to remember.

    Attributes
    ----------
    data : Stretches
        The rows to train on.
    given : Stretches, optional
        The rows that the user gave for validation.
    outliers : ndarray
        The rows in which y held a fault code, counted through all of the experiments.
    controlled : list of int
        The inputs that a controller computed from the outputs.
    """

    data: Stretches
    given: Stretches | None
    signals: list[Signal]
    input_scaling: Scaling
    output_scaling: TargetCoding
    labels: Labels
    outliers: RowNumbers
    controlled: list[int]

    @classmethod
    def of(cls, narx: NARX, x: Any, y: Any, options: Options) -> SeriesProblem:
        """Check and scale the records. A model that is trained already keeps its scaling."""
        pairs = training = measured(x, y)
        if options.has_validation_data:
            pairs = training + measured(*options.validation)
        first_x, first_y = pairs[0]
        if not len(first_y):
            raise ValueError(f"{first_y.name} has 0 rows. Rows are time steps.")
        if narx.is_trained:
            labels, inputs, outputs = narx.model.labels, narx.model.inputs, narx.model.outputs
        else:
            _require_something_to_read(narx, first_x, first_y)
            labels = labels_of(first_x, first_y)
            inputs, outputs = first_x.values.shape[1], first_y.values.shape[1]
        xs, ys = map(list, zip(*(matched(*p, inputs, outputs, labels) for p in pairs), strict=True))
        y = np.concat(ys)
        is_code = fault_codes(y) if options.leaves_loss_open else np.zeros(y.shape, dtype=bool)
        ends = np.cumsum([len(each) for each in xs])
        if options.leaves_loss_open and inputs:
            xs = np.split(_without_rare_codes(np.concat(xs)), ends[:-1])
        data = Stretches.of(xs, np.split(np.where(is_code, np.nan, y), ends[:-1]))
        outliers = np.flatnonzero(is_code[: ends[len(training) - 1]].any(axis=1))
        is_training = np.arange(len(data.y)) < sum(len(each) + 1 for _, each in training)
        if not (counts := data.counts & is_training).any():
            raise ValueError("x and y have no row without a gap. Drop any column that is empty.")
        if narx.is_trained:
            x_scaling, y_scaling = narx.model.input_scaling, narx.model.network.output_scaling
        else:
            x_scaling = Scaling(*_standardising(data.x[counts]))
            y_scaling = TargetCoding(*_standardising(data.y[counts]))
        data = replace(data, x=x_scaling.apply(data.x), y=y_scaling.apply(data.y))
        controlled = controlled_inputs(data.where(is_training))
        data = with_hints(data, controlled)
        given = data.where(~is_training) if options.has_validation_data else None
        signals = [each for _, each in pairs]
        data = data.where(is_training)
        return cls(data, given, signals, x_scaling, y_scaling, labels, outliers, controlled)

    @property
    def bounds(self) -> Numbers:
        """See `SeriesModel.bounds`."""
        y = self.data.y[self.data.counts]
        return bounds_around(y.min(axis=0), y.max(axis=0))

    @property
    def input_range(self) -> Numbers:
        """See `SeriesModel.input_range`."""
        x = self.data.x[self.data.counts]
        return np.array([x.min(axis=0), x.max(axis=0)])

    def require_rows(self, warmup: int) -> None:
        """Refuse records that are too short for the longest delay."""
        for signal in self.signals:
            if len(signal) <= warmup:
                raise ValueError(
                    f"{signal.name} has {len(signal)} rows, but the delays reach {warmup} back, so "
                    f"each record needs at least {warmup + 1}. Leave it out, or use shorter delays."
                )
        sides = ("y", self.data, LEAST_ROWS), ("The validation data", self.given, 1)
        for name, data, least in sides:
            if data is not None and (rows := _measured_rows(data.after(warmup))) < least:
                raise ValueError(
                    f"{name} has {rows} rows that can be estimated, but training needs at least "
                    f"{least}. The delays reach {warmup} back, so the first {warmup} rows of a "
                    "record, and those after each gap in x, only serve to start from."
                )

    def folds(self, warmup: int, options: Options, count: int) -> list[Fold]:
        """Return so many folds. They are all alike if the user chose what to hold out."""
        data = self.data.after(warmup).startable()

        def holding(held: Mask) -> Fold:
            return Fold(data.where(~held).startable(), data.where(held).startable())

        if self.given is not None:
            self.require_rows(warmup)
            return [Fold(data, self.given.after(warmup).startable())] * count
        if is_auto(options.validation):
            folds = map(holding, data.folds(FOLDS))
            return [each for each in folds if each.held.readings and each.fitted.readings][
                :count
            ] or [Fold(data, data)]
        if not options.validation:
            return [Fold(data, data)] * count
        fitted = min(max(round((1 - options.validation) * data.rows), 1), data.rows - 1)
        return [holding(np.cumsum(data.counts) > fitted)] * count


def _measured_rows(data: Stretches) -> int:
    return int(np.count_nonzero(data.known[data.counts].any(axis=1)))


def _require_something_to_read(narx: NARX, x: Signal, y: Signal) -> None:
    inputs, outputs = x.values.shape[1], y.values.shape[1]
    if not outputs:
        raise ValueError(f"{y.name} has no columns, so there is nothing to model.")
    if not inputs and narx.design.feedback_delays == ():
        raise ValueError(
            "x is None and feedback_delays is empty, so the model would read nothing. Pass inputs, "
            "or give it feedback delays."
        )
    if outputs > len(y):
        raise ValueError(
            f"{y.name} has {len(y)} rows and {outputs} columns. Rows are time steps here: pass "
            "the transposes."
        )


def _without_rare_codes(x: Numbers) -> Numbers:
    """Return the inputs with their fault codes as gaps, and warn of any."""
    is_code = fault_codes(x)
    is_code &= is_code.sum(axis=0) <= max(_RARE * len(x), 1)
    for row, column in np.argwhere(is_code)[:1]:
        warn(
            f"x has {x[row, column]:g} at row {row}, far from its other values. Such cells, "
            f"{is_code.sum()} in all, were taken for gaps. To fit them too, name the loss."
        )
    return np.where(is_code, np.nan, x)


def _standardising(values: Numbers) -> tuple[Numbers, Numbers]:
    """Return the offset and gain for mean 0 and deviation 1. A constant column becomes 0."""
    size = np.abs(values).max(axis=0)
    size = np.where(size > 0, size, 1.0)  # Squares of very large or small units would not fit.
    mean, deviation = size * (values / size).mean(axis=0), size * (values / size).std(axis=0)
    is_constant = deviation <= 1e-14 * size
    return np.where(is_constant, values[0], mean), 1 / np.where(is_constant, size, deviation)
