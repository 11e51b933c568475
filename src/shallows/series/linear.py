"""What least squares on one step ahead says of a record: its ARX model, dead times and order."""

from __future__ import annotations

import numpy as np
import scipy

from shallows.backend import Numbers
from shallows.likelihoods.evidence import schwarz
from shallows.likelihoods.serial import ROWS_A_LAG
from shallows.series.stretches import Stretches

MOST_ROWS = 20_000
"""A sample of this many rows settles a few dozen coefficients well enough to start from."""
_LONGEST_DEAD_TIME = 200
_WINDOW = 9
"""How many delays of an input, and of the outputs, the search for a dead time fits at once."""


def arx(
    regressors: Numbers, targets: Numbers, has_constant: bool = True
) -> tuple[Numbers, Numbers, Numbers]:
    """Return the least-squares matrix and constant, and each output's mean squared error."""
    mean, level = (each.mean(axis=0) * has_constant for each in (regressors, targets))
    matrix = np.linalg.lstsq(regressors - mean, targets - level, rcond=1e-9)[0]
    constant = level - mean @ matrix
    return matrix, constant, np.mean((regressors @ matrix + constant - targets) ** 2, axis=0)


def dead_times(data: Stretches, least: list[int], has_feedback: bool) -> list[list[int]]:
    """Return for each input and output the first of the few adjacent delays that explain it best.

    The input's square is tried with it, so that an even response is found too. No delay is below
    the input's `least`, which is also that of an output that the input does not explain.
    """
    reach = _reach(data, _LONGEST_DEAD_TIME)
    inputs, window = data.x.shape[1], min(_WINDOW, reach + 1)
    rows = data.after(reach).sample(MOST_ROWS // 4)
    past = [data.y[rows - delay] for delay in range(1, window) if has_feedback]
    found = [[time] for time in least]

    def lagged(column: int, first: int, stop: int) -> Numbers:
        values = data.x[rows[:, None] - np.arange(first, min(stop, reach + 1)), column]
        return np.stack([values, values**2], axis=2).reshape(len(rows), -1)

    # The second round judges each input beside the others at their own dead times.
    for column in [*range(inputs)] * min(inputs, 2):
        others = [
            lagged(other, time, time + window)[:, ::2]
            for other, times in enumerate(found)
            for time in {*times}
            if other != column
        ]
        known = scipy.linalg.orth(np.hstack([np.ones((len(rows), 1)), *past, *others]))
        table = np.hstack([lagged(column, 0, reach + 1), data.y[rows]])
        table -= known @ (known.T @ table)
        gram, firsts = table.T @ table, np.arange(least[column], max(reach, least[column]) + 1)
        delays, targets = np.split(np.arange(len(gram)), [2 * reach + 2])
        windows = (delays[2 * first : 2 * (first + window)] for first in firsts)
        scores = np.array([schwarz(gram, each, targets, len(rows), 2).min(1) for each in windows])
        # Among so many starts a late one wins by chance, unless it pays for being late.
        scores += np.log(len(rows)) * np.log1p(firsts[:, None])
        found[column] = firsts[scores.argmin(axis=0)].tolist()
    return found


def memory(data: Stretches, signal: Numbers, first: int, most: int) -> int:
    """Return the last delay of `signal`, from `first` on, that a linear model is better for."""
    reach = max(_reach(data, first + most), first)
    rows = data.after(reach).sample(MOST_ROWS // 4)
    table = np.hstack([*(signal[rows - delay] for delay in range(first, reach + 1)), data.y[rows]])
    gram = len(rows) * np.cov(table.T, bias=True)
    delays, targets = np.split(np.arange(len(gram)), [len(gram) - data.y.shape[1]])
    scores = schwarz(gram, delays, targets, len(rows), signal.shape[1]).sum(axis=0)
    return first - 1 + int(scores.argmin())


def season(data: Stretches, most: int) -> int | None:
    """Return the period whose first few harmonics best explain what a trend and two lags leave.

    It has to come round three times. Experiments may differ in phase, so the longest decides.
    """
    start, stop = max(data.spans, key=np.ptp)
    rows = np.arange(start + 2, stop)[-(MOST_ROWS // 4) :]
    if (longest := min(most, (stop - start) // 3)) < 3:
        return None
    known = scipy.linalg.orth(np.c_[rows**0, rows - start, data.y[rows - 1], data.y[rows - 2]])

    def gain(period: int) -> float:
        angles = 2 * np.pi / period * np.outer(np.arange(period), np.arange(1, period // 2 + 1))
        waves = np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(period, -1)
        table = np.hstack([waves[rows % period], data.y[rows]])
        table -= known @ (known.T @ table)
        harmonics, targets = np.split(np.arange(table.shape[1]), [waves.shape[1]])
        scores = schwarz(table.T @ table, harmonics, targets, len(rows), 2).sum(axis=0)
        return float(scores[0] - scores.min() - 2 * np.log(period))  # It is one of many tried.

    best = max(range(3, longest + 1), key=gain)
    return best if gain(best) > 0 else None


def _reach(data: Stretches, most: int) -> int:
    """Return the longest delay that leaves most of a typical row's record to be fitted."""
    lengths = np.diff(data.spans).ravel()
    return int(min(most, data.rows // ROWS_A_LAG, np.average(lengths, weights=lengths) // 3))
