"""Recognising the inputs that a controller computed from the outputs.

Such an input carries the plant's disturbances, so a free run that is given it looks best for the
controller's inverse. The plant is found from the part of each error that is new at its step, and
without the input of that step (Forssell and Ljung, 1999).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy

from shallows.backend import Numbers
from shallows.series import linear
from shallows.series.stretches import Stretches

_LAGS = 8
_MOST_ROWS = 2000
_DITHER = 3e-3
"""Noise for the scaled signals, without which an exact law would have an infinite likelihood."""
_SEED = 0x5EED_D17E
"""Not a usual one, or the noise could be the very numbers of a made-up record."""
_FREEDOMS = 8, 3, 1
_MOST_REWEIGHTINGS = 100
_SLIGHT = 0.1
_STEPS = 20
"""How long the response to a disturbance is followed."""


def controlled_inputs(data: Stretches) -> list[int]:
    """Return the inputs that answer an output's disturbances, and so as to cancel them."""
    return _inputs_where(data, lambda x, y: _cancels(x, y) and _answers(x, y))


def mirrored_inputs(data: Stretches) -> list[int]:
    """Return the inputs that move with an output at once, but have no lasting effect on it.

    That is all that the log of a PI controller with a fixed set point shows.
    """
    return _inputs_where(data, _mirrors)


def whitened(data: Stretches, sample: Stretches) -> Stretches:
    """Return `data` with a filter, from a `sample` of it, that leaves what is new in each error.

    The outputs' own terms in a long ARX model are the inverse of the disturbances' dynamics (Zhu,
    1998), whatever those of the plant are.
    """
    spacing, xs, ys = _windows(sample)
    inputs = np.hstack([*xs[:, :, 1:]])
    taps = np.zeros((_LAGS * spacing + 1, len(ys)))
    for column, y in enumerate(ys):
        own = linear.arx(np.hstack([y[:, 1 : _LAGS + 1], inputs]), y[:, 0])[0][:_LAGS]
        taps[::spacing, column] = np.r_[1, -own]
    return replace(data, known=data.known & np.roll(data.known, spacing, axis=0), taps=taps)


def _windows(data: Stretches) -> tuple[int, Numbers, Numbers]:
    """Return the usual spacing of the readings, and the inputs and outputs at that spacing.

    Both are signals by rows by lags. An input is its mean until the next reading. Each row is a
    reading that follows a reading, since an interpolated past would give it away.
    """
    measured = data.known.all(axis=1)
    gaps = np.diff(np.flatnonzero(measured & data.counts))
    spacing = int(np.bincount(gaps, minlength=2)[1:].argmax()) + 1
    is_usable = measured & np.roll(measured, spacing) & np.roll(data.counts, 1 - spacing)
    rows = data.after(2 * _LAGS * spacing).where(is_usable).sample(_MOST_ROWS)
    windows = rows[:, None] - spacing * np.arange(2 * _LAGS + 1)
    x = np.mean([data.x[windows + ahead] for ahead in range(spacing)], axis=0)
    is_whole = ~np.isnan(x).any(axis=(1, 2))
    return spacing, np.moveaxis(x[is_whole], -1, 0), np.moveaxis(data.y[windows[is_whole]], -1, 0)


def _inputs_where(data: Stretches, holds: Callable[[Numbers, Numbers], bool]) -> list[int]:
    """Return the inputs for which a test holds with some output, if there are rows to test."""
    (_, *sides), rng = _windows(data), np.random.default_rng(_SEED)
    if sides[1].shape[1] < 5 * (2 * _LAGS + 2):
        return []
    xs, ys = ((side + rng.normal(0, _DITHER, side.shape))[:, :, : _LAGS + 1] for side in sides)
    return [index for index, x in enumerate(xs) if any(holds(x, y) for y in ys)]


def _mirrors(x: Numbers, y: Numbers) -> bool:
    """Whether the present of `x` explains what is new in `y`, by a law with no steady gain."""
    past = np.column_stack([x[:, 1:], y[:, 1:]])
    weights, _, left = linear.arx(np.column_stack([x[:, 0], past]), y[:, 0])
    gain, rest = weights[: _LAGS + 1].sum(), 1 - weights[_LAGS + 1 :].sum()
    is_passing = abs(gain) < _SLIGHT * abs(rest * weights[0])
    return bool(is_passing and left < _SLIGHT * linear.arx(past, y[:, 0])[2])


def _cancels(x: Numbers, y: Numbers) -> bool:
    """Whether a disturbance of `y` is smaller for what `x` then does, by a linear model of both.

    Each has its present value in the first column, and then its past. An input that is merely
    read with noise also seems to answer the output, but it seems to push it further.
    """
    past = np.column_stack([x[:, 1:], y[:, 1:], np.ones(len(x))])
    plant = np.linalg.lstsq(past, y[:, 0])[0][:-1]
    law = np.linalg.lstsq(np.column_stack([y[:, 0], past]), x[:, 0])[0][:-1]
    poles, zeros = np.r_[1, -plant[_LAGS:]], np.r_[0, plant[:_LAGS]]
    law_poles, law_zeros = np.r_[1, -law[1 : _LAGS + 1]], np.r_[law[0], law[_LAGS + 1 :]]
    loop, impulse = np.convolve(poles, law_poles) - np.convolve(zeros, law_zeros), np.eye(_STEPS)[0]
    alone = scipy.signal.lfilter([1], poles, impulse)
    return bool(abs(scipy.signal.lfilter(law_poles, loop, impulse) @ alone) < alone @ alone)


def _answers(x: Numbers, y: Numbers) -> bool:
    """Whether the rows are likelier if `x` follows from `y` than if it is set from outside.

    With normal errors this is Granger's test. Heavy tails add what the jumps say: when a set point
    is moved the input jumps and the output does not, as it would if the input acted at once.
    """
    own = np.column_stack([x[:, 1:], np.ones(len(x))])
    past = np.column_stack([own, y[:, 1:]])
    free = _likelihoods(own, x[:, 0]) + _likelihoods(np.column_stack([past, x[:, 0]]), y[:, 0])
    fed = _likelihoods(past, y[:, 0]) + _likelihoods(np.column_stack([past, y[:, 0]]), x[:, 0])
    return bool(np.max(fed - free) > _LAGS * math.log(len(x)) / 2)  # Schwarz's criterion.


def _likelihoods(table: Numbers, target: Numbers) -> Numbers:
    """Return a linear fit's log likelihood with normal errors, and with the tails that suit it."""
    errors = target - table @ np.linalg.lstsq(table, target)[0]
    variance = np.mean(errors**2)
    found = [scipy.stats.norm.logpdf(errors, scale=np.sqrt(variance)).sum()]
    for freedom in _FREEDOMS:
        for _ in range(_MOST_REWEIGHTINGS):
            weights = (freedom + 1) / (freedom + errors**2 / variance)
            weighted = table.T * weights
            errors = target - table @ np.linalg.solve(weighted @ table, weighted @ target)
            before, variance = variance, np.average(errors**2, weights=weights)
            if math.isclose(before, variance, rel_tol=1e-3):
                break
        found.append(scipy.stats.t.logpdf(errors, freedom, scale=np.sqrt(variance)).sum())
    return np.array([found[0], max(found)])
