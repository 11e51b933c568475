"""The errors of simulations on held-out rows: for the record, and for the error bars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from shallows.backend import Backend, Numbers
from shallows.likelihoods.normal import student_factor
from shallows.likelihoods.serial import rows_alike
from shallows.series import SeriesModel
from shallows.series.model import octave
from shallows.series.residuals import Residuals, residuals_of
from shallows.series.simulator import Simulator
from shallows.series.stretches import Rows, Stretches

Trial: TypeAlias = tuple[SeriesModel, Stretches]
"""A model, and rows that it was not fitted to."""

_ORIGINS = 32
"""How many simulations a fold's error bars are measured on."""
_MOST_STEPS = 2**14
_LEAST_FREEDOM = 3
"""Below so many degrees of freedom, Student's distribution has no variance."""


def model_errors(trials: Sequence[Trial], backend: Backend) -> Numbers:
    """Return each scaled output's mean squared error: of one step, and then of the free run."""
    squares = []
    for model, held in trials:
        simulator, (rows, *origins) = Simulator(model, backend), _origins(held)
        runs = [simulator.estimates(held.x, held.y, rows, each).median for each in origins]
        squares.append(np.where(held.known[rows], runs - held.y[rows], 0) ** 2)
    readings = sum(held.known[held.counts].sum(axis=0) for _, held in trials)
    return np.asarray(np.concat(squares, axis=1).sum(axis=1) / readings)


def residuals(trials: Sequence[Trial], backend: Backend) -> Residuals:
    """Test the errors of the readings that are estimated from the reading before."""
    data = trials[0][1]
    errors = np.full(data.y.shape, np.nan)
    for model, held in trials:
        (rows, origins, _), count = _origins(held), np.cumsum(data.known.any(axis=1))
        is_next = (count[rows] > count[rows - 1]) & (count[rows - 1] == count[origins - 1])
        rows, origins = rows[is_next][:_MOST_STEPS], origins[is_next][:_MOST_STEPS]
        estimates = Simulator(model, backend).estimates(data.x, data.y, rows, origins).median
        errors[rows] = np.where(held.known[rows], estimates - data.y[rows], np.nan)
    return residuals_of(errors, data.x)


def persistence_errors(folds: Sequence[Stretches]) -> Numbers:
    """Return `model_errors` for repeating the last measurement."""
    y, origins = folds[0].y, np.hstack([_origins(held) for held in folds])
    rows, origins = origins[0], origins[1:]
    last = np.where(np.isnan(y[origins - 1]), y[origins], y[origins - 1])
    known = folds[0].known[rows]
    return np.asarray(np.sum((last - y[rows]) ** 2, axis=1, where=known) / known.sum(axis=0))


def variances(trials: Sequence[Trial], whole: Trial | None, backend: Backend) -> Numbers:
    """Return `SeriesModel.variances`: for each octave of steps, the worst fold's squared error.

    New data differs from the training data at least as one fold does from another, and on a long
    and steady record the folds agree anyway. Beyond the length of a fold, it grows as the
    errors do that the `whole` model makes on its own rows.
    """
    tables = np.array([_by_octave(Simulator(model, backend), held) for model, held in trials])
    worst = np.fmax.reduce(tables)
    worst = worst[: np.flatnonzero(~np.isnan(worst).all(axis=1)).max(initial=0) + 1]
    # Where readings are far apart, the first steps have none, and take the nearest that do.
    worst[0] = worst[np.argmin(np.isnan(worst), axis=0), np.arange(worst.shape[1])]
    if whole:
        later = _by_octave(Simulator(whole[0], backend), whole[1])[len(worst) - 1 :]
        later = later[1:][~np.isnan(later[1:]).all(axis=1)] / (later[:1] + 1e-30)
        worst = np.vstack([worst, np.fmax.reduce(worst) * later])
    # The later octaves rest on few rows, and knowing less cannot make an estimate better.
    return np.asarray(np.nan_to_num(np.fmax.accumulate(worst)))


def _origins(held: Stretches) -> tuple[Rows, Rows, Rows]:
    """Return the rows, and the origin of each one's estimate in one step and in the free run."""
    rows, (starts, stops) = np.flatnonzero(held.counts), held.spans.T
    first = np.repeat(starts, stops - starts)
    return rows, np.maximum(held.origins()[rows], first), first


def _by_octave(simulator: Simulator, held: Stretches) -> Numbers:
    """Return the mean squared errors, octaves by outputs, with NaN where no run gets so far.

    They are widened by Student's t at 95%, as a fold may hold only a few independent errors.
    """
    rows, stops = np.unique(_origins(held)[1]), held.spans[:, 1]
    steps = min(held.longest, _MOST_STEPS) if simulator.model.delays.feedback else 1
    # Few runs reach the last steps, so those share the octave before.
    octaves = octave(np.minimum(np.arange(1, steps + 1), max(steps // 2, 2)))
    sums, counts = np.zeros((2, _MOST_STEPS.bit_length(), held.y.shape[1]))
    lagged, paired = np.zeros((2, held.y.shape[1]))
    # Short runs are cheap, and each says little, so they start from many more rows.
    for length in sorted({min(steps, 16), steps}):
        origins = rows[:: max(1, len(rows) * length // (_ORIGINS * max(steps, _MOST_STEPS // 8)))]
        ends = stops[np.searchsorted(stops, origins, side="right")]
        for now, these, block in simulator.runs(held.x, held.y, origins, length):
            at = origins[these] + np.arange(now.start, now.stop)[:, None]
            within = np.minimum(at, ends[these] - 1)
            is_held = (at == within)[:, :, None] & held.known[within]
            errors = np.where(is_held, block.median - held.y[within], 0)
            np.add.at(sums, octaves[now], np.sum(errors**2, axis=1))
            np.add.at(counts, octaves[now], np.sum(is_held, axis=1))
            lagged += np.sum(errors[1:] * errors[:-1], axis=(0, 1))
            pairs = is_held[1:] & is_held[:-1]
            paired += np.sum(pairs * (errors[1:] ** 2 + errors[:-1] ** 2) / 2, axis=(0, 1))
    alike = rows_alike(np.nan_to_num(lagged / paired))
    freedom = len(rows) / np.minimum(alike, 2.0 ** np.arange(len(sums))[:, None])
    return np.asarray(sums / counts * student_factor(np.maximum(freedom, _LEAST_FREEDOM)))
