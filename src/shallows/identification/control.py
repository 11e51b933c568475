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
from shallows.likelihoods.noise import STRONG_EVIDENCE
from shallows.series import Delays, linear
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
    return _inputs_where(data, lambda x, y: _cancels(x, y) and (_shares(x, y) or _answers(x, y)))


def mirrored_inputs(data: Stretches, controlled: list[int]) -> list[int]:
    """Return the inputs that only follow an output, as under control at a fixed set point."""
    suspects = controlled + _inputs_where(data, _is_inverse)
    return [each for each in _inputs_where(data, _follows) if each in suspects]


def with_hints(data: Stretches, controlled: list[int]) -> Stretches:
    """Return `data` with what was new in the controlled inputs since the reading before.

    A controller that sees rows which the log lacks has answered a part of each new error already.
    """
    if not (controlled and data.spacing > 1 and data.paired):
        return data
    spacing, reach = data.spacing, _LAGS // 2 * data.spacing
    rows = np.flatnonzero(data.after(reach).counts & data.paired.known.any(axis=1))
    earlier = Delays(tuple(range(spacing, reach + 1)), tuple(range(spacing, reach + 1, spacing)))
    past = data.regressors(earlier, rows)
    since = np.hstack([data.x[rows - delay][:, controlled] for delay in range(1, spacing)])
    matrix, constant, _ = linear.arx(past, since)
    hints = np.zeros((len(data.y), since.shape[1]))
    hints[rows] = since - past @ matrix - constant
    return replace(data, hints=hints)


def _windows(data: Stretches) -> tuple[Numbers, Numbers]:
    """Return the inputs and the outputs at the usual spacing of the readings.

    Both are signals by rows by lags. An input is its mean until the next reading. Each row is a
    reading that follows a reading, since an interpolated past would give it away.
    """
    measured, spacing = data.known.all(axis=1), data.spacing
    is_usable = measured & np.roll(measured, spacing) & np.roll(data.counts, 1 - spacing)
    rows = data.after(2 * _LAGS * spacing).where(is_usable).sample(_MOST_ROWS)
    windows = rows[:, None] - spacing * np.arange(2 * _LAGS + 1)
    x = np.mean([data.x[windows + ahead] for ahead in range(spacing)], axis=0)
    is_whole = ~np.isnan(x).any(axis=(1, 2))
    return np.moveaxis(x[is_whole], -1, 0), np.moveaxis(data.y[windows[is_whole]], -1, 0)


def _inputs_where(data: Stretches, holds: Callable[[Numbers, Numbers], bool]) -> list[int]:
    """Return the inputs for which a test holds with some output, if there are rows to test."""
    sides, rng = _windows(data), np.random.default_rng(_SEED)
    if sides[1].shape[1] < 5 * (2 * _LAGS + 2):
        return []
    xs, ys = ((side + rng.normal(0, _DITHER, side.shape))[:, :, : _LAGS + 1] for side in sides)
    return [index for index, x in enumerate(xs) if any(holds(x, y) for y in ys)]


def _with_direct_term(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers, float]:
    """Return an ARX model's zeros and poles, and how much of its error is left for reading x[t]."""
    past = np.column_stack([x[:, 1:], y[:, 1:]])
    weights, _, left = linear.arx(np.column_stack([x[:, 0], past]), y[:, 0])
    share = float(left / linear.arx(past, y[:, 0])[2])
    return weights[: _LAGS + 1], np.r_[1, -weights[_LAGS + 1 :]], share


def _follows(x: Numbers, y: Numbers) -> bool:
    """Whether `y` explains nearly all that is new in `x`, which leaves no set point to move it."""
    # A PID law needs few lags. More would also follow a set point that is a sum of sines.
    alone, both = (linear.arx(each, x[:, 0])[2] for each in (x[:, 1:], np.c_[x[:, 1], y[:, :4]]))
    return bool(both < _SLIGHT * alone)


def _is_inverse(x: Numbers, y: Numbers) -> bool:
    """Whether the response to `x` only fades, or only stays, as a PI or P controller's inverse."""
    zeros, poles, _ = _with_direct_term(x, y)
    step = scipy.signal.lfilter(zeros, poles, np.ones(_STEPS))
    # A plant may be that quick too. But its input is usually held, as a controller's is not.
    wanders = np.median(np.abs(x[:, 0] - x[:, 1])) > _SLIGHT / 5
    fades = abs(zeros.sum()) < _SLIGHT * abs(poles.sum() * step[0])
    return bool(fades or (wanders and np.ptp(step) < 2 * _SLIGHT * abs(step[0])))


def _shares(x: Numbers, y: Numbers) -> bool:
    """Whether the present of `x` explains a part of what is new in `y`, and the rest lasts.

    No test can tell such a log from a disturbed plant whose input acts at once, the wrong way
    first. But controllers are much the more common.
    """
    _, poles, left = _with_direct_term(x, y)
    rest = scipy.signal.lfilter([1], poles, np.eye(_STEPS)[0])
    is_evident = -len(x) * math.log(left) > 2 * STRONG_EVIDENCE + math.log(len(x))
    return bool(is_evident and left > _SLIGHT and rest @ rest > 2)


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
    # Chance passes the first once in 10,000 times. The second is Schwarz's criterion.
    return bool(np.any(fed - free > _LAGS * np.array([2, math.log(len(x)) / 2])))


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
