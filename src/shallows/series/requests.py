"""`simulate`, `predict` and `forecast` as one task: some rows to estimate, each from an origin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from shallows.arguments import warn
from shallows.backend import Array, Numbers
from shallows.data.codes import fault_codes
from shallows.series.gaps import Readings
from shallows.series.model import SeriesModel
from shallows.series.records import Signal, experiments, matched, measured, require_same_start
from shallows.series.simulator import Simulator
from shallows.series.stretches import Rows

_UNHEARD_OF = 10
"""A few rows may make a real reading look like a code, but not one so many deviations out."""


@dataclass(frozen=True, eq=False)
class Request:
    """One experiment, in the user's units, and what is wanted of it.

    Attributes
    ----------
    x, y : ndarray
        Of one length, with NaN for what is not known.
    readings : Readings
    rows, origins : ndarray of int
        The rows to estimate, and for each the first row whose output is not read.
    given : int
        In so many first rows, the result repeats the readings.
    first : int
        How many rows the result leaves out.
    is_flat : bool
    convert : callable, optional
        Turns a result into the array or table that the user gets, if that is not NumPy's.
    """

    x: Numbers
    y: Numbers
    readings: Readings
    rows: Rows
    origins: Rows
    given: int
    first: int
    is_flat: bool
    convert: Callable[[Numbers], Any] | None

    def answer(self, simulator: Simulator, with_std: bool) -> tuple[Array, Array]:
        """Return the estimates and their standard deviations, and warn if they ran away."""
        model, scaling = simulator.model, simulator.model.network.output_scaling
        variance: Any = np.nan
        reach = model.reach(model.input_scaling.apply(self.x))
        for _, column in np.argwhere(np.isinf(reach[self.origins.min(initial=len(reach)) :]))[:1]:
            name = (model.labels.inputs or range(model.inputs))[column]
            warn(f"Input {name!r} was constant in training, so its effect here is not known.")
        if with_std:
            steps = self.readings.steps(self.rows, self.origins).T
            variance = np.transpose([model.variance_after(s)[:, i] for i, s in enumerate(steps)])
            variance = variance * self._extrapolation(reach, model)[:, None] ** 2
        # A gap that these rows do not read must not reach them as 0 times NaN.
        x = np.nan_to_num(model.input_scaling.apply(self.x), copy=False)
        y = self.readings.filled(simulator, x, scaling.apply(self.y), self.origins)
        median, spread, strayed = simulator.estimates(x, y, self.rows, self.origins)

        mean, std = np.full((2, *self.y.shape), np.nan)
        mean[self.rows] = scaling.undo(median)
        std[self.rows] = np.sqrt(variance + spread) / np.abs(scaling.gain)
        is_read = np.nonzero(~np.isnan(self.y[: self.given]))
        mean[is_read], std[is_read] = self.y[is_read], 0
        for place, output in np.argwhere(strayed)[:1]:
            row = self.rows[place] - self.first
            event = f"The simulation runs away at row {row}"
            warn_of_runaway(model, output, event, "starting values")
        return self._shaped(mean), self._shaped(std)

    def _extrapolation(self, reach: Numbers, model: SeriesModel) -> Numbers:
        """Return how many times the held-out error to expect of each row, for its inputs' reach.

        What a model leaves out grows at least as the square of an input. It lingers for as long as
        the held-out errors take to reach half of their variance in a free run.
        """
        assert model.variances is not None
        farthest = np.where(np.isinf(reach), 0, reach).max(axis=1, initial=1)
        octaves = np.argmax(model.variances >= model.variances[-1] / 2, axis=0).max()
        rows = model.delays.warmup + 2 ** int(octaves + 1)
        recent = scipy.ndimage.maximum_filter1d(
            farthest, rows, mode="nearest", origin=(rows - 1) // 2
        )
        return np.asarray(recent[self.rows] ** 2)

    def _shaped(self, values: Numbers) -> Array:
        values = values[self.first :, 0] if self.is_flat else values[self.first :]
        return self.convert(values) if self.convert else values


def simulations(model: SeriesModel, x: Any, y_start: Any) -> list[Request]:
    """Check the arguments of `NARX.simulate`."""
    if x is None:
        raise ValueError(
            "x is None, so the simulation has no length. "
            + ("Pass its inputs." if model.inputs else "Call forecast(y_past, steps) instead.")
        )
    requests = []
    for inputs, start in experiments(x, y_start, "y_start"):
        assert inputs is not None
        if start is not None and len(start) >= len(inputs):
            raise ValueError(
                f"{start.name} has {len(start)} rows and {inputs.name} has {len(inputs)}, which "
                f"leaves none to simulate. Pass only the first rows: y[:{model.delays.warmup}]."
            )
        requests.append(_free_run(model, inputs, start))
    return requests


def forecasts(
    model: SeriesModel, x: Any, y_past: Any, steps: int, dated: bool = False
) -> list[Request]:
    """Check the arguments of `NARX.forecast`."""
    requests = []
    for inputs, past in experiments(x, y_past, "y_past"):
        if past is None:
            raise ValueError("y_past is None, but a forecast needs the outputs so far.")
        rows = len(past) + steps
        if inputs is None and not model.inputs:
            inputs = Signal.none(rows)
        if inputs is None or len(inputs) != rows:
            raise ValueError(
                f"x must cover the {len(past)} rows of {past.name} and the {steps} to forecast, so "
                f"it needs {rows} rows; got {None if inputs is None else len(inputs)}."
            )
        request = _free_run(model, inputs, past, first=len(past))
        requests.append(replace(request, convert=_dating(model, past, steps)) if dated else request)
    return requests


def predictions(model: SeriesModel, x: Any, y: Any, steps: int) -> list[Request]:
    """Check the arguments of `NARX.predict`."""
    if y is None and x is not None and not model.delays.feedback:
        return simulations(model, x, None)
    requests, delays = [], model.delays
    for inputs, outputs in measured(x, y):
        _require_rows(outputs, delays.warmup)
        xs, ys = values_for(model, inputs, outputs)
        readings = Readings(delays, xs, ys)
        rows = np.flatnonzero(readings.is_running)
        origins = readings.origins(rows, steps)
        convert = _in_kind(inputs, outputs)
        requests.append(Request(xs, ys, readings, rows, origins, 0, 0, outputs.is_flat, convert))
    return requests


def without_gaps(simulator: Simulator, x: Numbers, y: Numbers) -> Numbers:
    """Fill the gaps that the next row would read, as a forecast does. `y` ends in a reading."""
    model, scaling = simulator.model, simulator.model.network.output_scaling
    x = np.concat([x, np.zeros((1, model.inputs))])  # The next row's inputs are not read.
    request = _free_run(model, Signal("x_past", x), Signal("y_past", y), first=len(y))
    scaled = np.nan_to_num(model.input_scaling.apply(x)), scaling.apply(request.y)
    filled = request.readings.filled(simulator, *scaled, request.origins)
    return np.where(np.isnan(y), scaling.undo(filled[:-1]), y)


def warn_of_runaway(model: SeriesModel, output: int, event: str, start: str) -> None:
    """Warn that an output has left its bounds. `start` names what the run began from."""
    low, high = np.sort(model.network.output_scaling.undo(model.bounds)[:, output])
    what = f"leaves {low:.4g} to {high:.4g}, far beyond the range of the training data"
    warn(
        f"{event}: output {output} {what if np.isfinite(low) else 'overflows'}. Do not trust it. "
        f"Either the model is unstable, or these inputs and {start} are unlike its training data.",
        RuntimeWarning,
    )


def values_for(model: SeriesModel, x: Signal, y: Signal) -> tuple[Numbers, Numbers]:
    """Return an experiment's values, in the model's order of columns."""
    xs, ys = matched(x, y, model.inputs, model.outputs, model.labels)
    return xs, without_codes(model, ys, y.name)


def without_codes(model: SeriesModel, y: Numbers, name: str) -> Numbers:
    """Return outputs with their fault codes as gaps, as training has them, and warn of any."""
    is_code = np.abs(model.network.output_scaling.apply(y)) > _UNHEARD_OF
    if not (is_code.any() and (is_code := is_code & fault_codes(y)).any()):
        return y
    row, column = np.argwhere(is_code)[0]
    warn(f"{name} has the fault code {y[row, column]:g} at row {row}. It was taken for a gap.")
    return np.where(is_code, np.nan, y)


def _free_run(model: SeriesModel, x: Signal, start: Signal | None, first: int = 0) -> Request:
    delays = model.delays
    if start is None:
        start = Signal("y_start", np.empty((0, model.outputs)), model.network.flat_output)
    if delays.feedback and len(start) < delays.warmup:
        raise ValueError(
            f"{start.name} has {len(start)} rows, but the model looks {delays.warmup} back, so it "
            f"needs at least {delays.warmup} rows of measured outputs to start from."
        )
    _require_rows(x, delays.warmup)
    require_same_start(x, start)
    xs, known = values_for(model, x, start)
    ys = np.concat([known, np.full((len(xs) - len(known), model.outputs), np.nan)])
    readings = Readings(delays, xs, ys, must_start=True)
    if delays.feedback and not readings.is_running[len(known) :].all():
        for row in len(known) + np.flatnonzero(~readings.is_driven[len(known) :])[:1]:
            raise ValueError(
                f"{x.name} has a gap that row {row} depends on, and a free run cannot cross it. "
                "Fill the gap, or simulate each side of it from its own measured rows."
            )
        since = "" if readings.is_driven[delays.warmup :].all() else f" since {x.name}'s last gap"
        raise ValueError(
            f"{start.name} has an output with no reading{since}, so the model has nothing to start "
            "from. Give it more rows, or a guess in place of the NaN."
        )
    rows = np.flatnonzero(readings.is_running & np.isnan(ys).any(axis=1))
    rows = rows[rows >= first]
    origins, convert = readings.origins(rows), _in_kind(x, start)
    return Request(xs, ys, readings, rows, origins, len(known), first, start.is_flat, convert)


def _in_kind(x: Signal, y: Signal) -> Callable[[Numbers], Array] | None:
    return backend.asarray if (backend := x.backend or y.backend) else None


def _dating(model: SeriesModel, past: Signal, steps: int) -> Callable[[Numbers], Any]:
    if not (past.times and past.times.is_timed):
        raise ValueError(
            f"dated=True needs dates to go on from, but {past.name} has none. Give it as a table "
            "with an index or a column of dates, or leave out dated to get an array."
        )
    labels = model.labels
    later = past.times.following(steps, labels.seconds, labels.working_days, past.name)
    return partial(past.like, later=later, columns=labels.outputs)


def _require_rows(signal: Signal, warmup: int) -> None:
    if len(signal) <= warmup:
        raise ValueError(
            f"{signal.name} has {len(signal)} rows, but the model looks {warmup} back, so it needs "
            f"at least {warmup + 1} rows."
        )
