"""Recognising the inputs that a controller computed from the outputs.

Such an input carries the plant's disturbances, so a free run that is given it looks best for the
controller's inverse. The plant is found from the part of each error that is new at its step, and
without the input of that step (Forssell and Ljung, 1999).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy

from shallows.backend import Numbers
from shallows.likelihoods.evidence import STRONG_EVIDENCE
from shallows.likelihoods.student import StudentFit
from shallows.series import Delays, linear
from shallows.series.stretches import Stretches

_LAGS = 8
_MOST_ROWS = 2000
_DITHER = 3e-3
"""Noise for the scaled signals, without which an exact law would have an infinite likelihood."""
_SEED = 0x5EED_D17E
"""Not a usual one, or the noise could be the very numbers of a made-up record."""
_FREEDOMS = math.inf, 8, 3, 1
_JUMPY = 3
"""The degrees of freedom for a controller's law, whose errors are the moves of its set point."""
_JUMP = 4
"""So many times the usual news of an input is as likely a move of the set point as not."""
_SLIGHT = 0.1
_STEPS = 20
"""How long the response to a disturbance is followed."""


def controlled_inputs(data: Stretches) -> list[int]:
    """Return the inputs that answer an output's disturbances, and so as to cancel them."""

    def is_controlled(x: Numbers, y: Numbers) -> bool:
        if not _cancels(x, y):
            return False
        # Between sparse readings, any input has time to act, and so shares the output's news.
        return _law_sense(x, y) < 0 or (data.spacing == 1 and _shares(x, y)) or _answers(x, y)

    return _inputs_where(data, is_controlled)


def mirrored_inputs(data: Stretches, controlled: list[int]) -> list[int]:
    """Return the inputs that only follow an output, as under control at a fixed set point."""
    suspects = controlled + _inputs_where(data, _is_inverse)
    return [i for i in _inputs_where(data, lambda x, y: _law_sense(x, y) > 0) if i in suspects]


def with_hints(data: Stretches, controlled: list[int]) -> Stretches:
    """Return `data` with what was new in the controlled inputs on each row since the last reading.

    A controller that sees rows which the log lacks has answered a part of each new error already.
    Its jumps are moves of the set point, which tell nothing of that, and so they are damped.
    """
    if not (controlled and data.spacing > 1 and data.paired):
        return data
    spacing, reach = data.spacing, _LAGS // 2 * data.spacing
    rows = np.flatnonzero(data.after(reach).counts & data.paired.known.any(axis=1))
    readings = Delays(*[tuple(range(spacing, reach + 1, spacing))] * 2)
    hints = np.zeros((len(data.y), spacing - 1, len(controlled)))
    for delay, (place, column) in itertools.product(range(1, spacing), enumerate(controlled)):
        earlier = readings | Delays(tuple(range(delay + 1, reach + 1)[:_LAGS]), ())
        past = np.column_stack([data.regressors(earlier, rows), np.ones(len(rows))])
        fit = StudentFit.of(past, data.x[rows - delay, column], _JUMPY)
        jumps = fit.errors / (_JUMP * math.sqrt(fit.variance))
        hints[rows, delay - 1, place] = fit.errors / (1 + jumps**4)
    return replace(data, hints=hints.reshape(len(hints), -1))


def _inputs_where(data: Stretches, holds: Callable[[Numbers, Numbers], bool]) -> list[int]:
    """Return the inputs for which a test holds with some output, if there are rows to test.

    A test gets both at the usual spacing of the readings: the present, and then the past. Each row
    is a reading that follows a reading, since an interpolated past would give it away. Between
    sparse readings, an input's first value shows a smooth law best, and its mean shows a relay.
    """
    measured, spacing = data.known.all(axis=1), data.spacing
    is_usable = measured & np.roll(measured, spacing) & np.roll(data.counts, 1 - spacing)
    rows = data.after(_LAGS * spacing).where(is_usable).sample(_MOST_ROWS)
    windows, rng = rows[:, None] - spacing * np.arange(_LAGS + 1), np.random.default_rng(_SEED)
    found: set[int] = set()
    for span in sorted({1, spacing}):
        x = np.mean([data.x[windows + ahead] for ahead in range(span)], axis=0)
        is_whole = ~np.isnan(x).any(axis=(1, 2))
        xs, ys = (np.moveaxis(each[is_whole], -1, 0) for each in (x, data.y[windows]))
        for side in xs, ys:  # The past stays exact, so that it alone foretells a test signal.
            side[:, :, 0] += rng.normal(0, _DITHER, side.shape[:2])
        if is_whole.sum() >= 5 * (2 * _LAGS + 2):
            found |= {index for index, x in enumerate(xs) if any(holds(x, y) for y in ys)}
    return sorted(found)


def _with_direct_term(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers, float]:
    """Return an ARX model's zeros and poles, and how much of its error is left for reading x[t]."""
    past = np.column_stack([x[:, 1:], y[:, 1:]])
    weights, _, left = linear.arx(np.column_stack([x[:, 0], past]), y[:, 0])
    share = float(left / linear.arx(past, y[:, 0])[2])
    return weights[: _LAGS + 1], np.r_[1, -weights[_LAGS + 1 :]], share


def _law_sense(x: Numbers, y: Numbers) -> int:
    """Return 0, unless a PID law of `y` explains nearly all that is new in `x`.

    If `x` also moves with `y` in that law's sense, return 1: nothing else moves it. If it moves in
    the opposite sense, that is the plant's under a set point that ramps, and the result is -1.
    """
    # More lags would also follow a set point that is a sum of sines.
    (pole, *law), _, left = linear.arx(np.c_[x[:, 1], y[:, :4]], x[:, 0])
    if not (left < _SLIGHT * linear.arx(x[:, 1:], x[:, 0])[2]):
        return 0
    gain, together = max(np.cumsum(law), key=abs), np.cov(x[:, 0], y[:, 0])[0, 1]
    # A plant whose input acts at once, the wrong way first, has such a law too, but it is unstable.
    return 1 if gain * together > 0 else -int(pole < 1 + _SLIGHT)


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
    # Many rounds would discount a relay's switches too, as they do the set point's moves.
    law = StudentFit.of(np.column_stack([y[:, 0], past]), x[:, 0], _JUMPY, rounds=4).weights[:-1]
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
    found = [StudentFit.of(table, target, freedom).log_likelihood for freedom in _FREEDOMS]
    return np.array([found[0], max(found)])
