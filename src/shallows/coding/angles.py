"""Targets that wrap round. Each is learnt as its sine, in its own place, and its cosine.

The cosines follow all of the targets, so every target keeps its number.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shallows.backend import Array, Namespace, Numbers
from shallows.coding.features import radians

_TINY = 1e-30
"""Added to a squared radius, so that the origin has an angle too. Float32 holds it."""


class Angle(NamedTuple):
    """A target that is predicted from `start` to ``start + period``."""

    target: int
    period: float
    start: float = 0.0


def lifted(xp: Namespace, y: Array, angles: Sequence[Angle]) -> Array:
    """Return targets as sines and cosines, where they are angles. NaN and infinity stay so."""
    y, sines, cosines, done = xp.astype(y, xp.float64), [], [], 0
    for target, period, _ in angles:
        is_finite = xp.isfinite(v := y[:, target : target + 1])
        turn = radians(xp, xp.where(is_finite, v, 0.0), period)
        sines += [y[:, done:target], xp.where(is_finite, xp.sin(turn), v)]
        cosines.append(xp.where(is_finite, xp.cos(turn), v))
        done = target + 1
    rest = [y[:, done:]] if done < y.shape[1] else []
    return xp.concat([*sines, *rest, *cosines], axis=1)


def lowered(outputs: Numbers, angles: Sequence[Angle]) -> Numbers:
    """Undo `lifted`, on the host."""
    y = outputs[:, : outputs.shape[1] - len(angles)].copy()
    for (target, period, start), cosine in zip(angles, outputs.T[y.shape[1] :], strict=True):
        y[:, target] = angle_of(np, y[:, target], cosine, period, start)
    return y


def nearest(values: Numbers, others: Numbers, angles: Sequence[Angle]) -> Numbers:
    """Return rows of `values` with each angle moved by whole periods to lie nearest the other."""
    values = np.array(values, np.float64)
    for target, period, _ in angles:
        turns = np.round((others[:, target] - values[:, target]) / period)
        values[:, target] += period * np.nan_to_num(turns)
    return values


def places(angles: Sequence[Angle], targets: int) -> list[int]:
    """Return where each target is, in a row of all the targets that is followed by the angles."""
    moved = {angle.target: targets + index for index, angle in enumerate(angles)}
    return [moved.get(target, target) for target in range(targets)]


def angle_of(xp: Namespace, sine: Array, cosine: Array, period: Array, start: Array) -> Array:
    """The direction of a point. It is atan2 by the half angle, which every export can print."""
    radius = xp.sqrt(_square(sine, cosine))
    turns = xp.atan(sine / (radius + xp.where(cosine < 0, -cosine, cosine))) / math.pi
    angle = period * xp.where(cosine < 0, 0.5 - turns, turns)
    return angle - period * xp.floor((angle - start) / period)


def angle_slope(
    xp: Namespace, sine: Array, cosine: Array, by_sine: Array, by_cosine: Array, period: Array
) -> Array:
    """The derivative of `angle_of`, given those of the sine and the cosine."""
    return (cosine * by_sine - sine * by_cosine) / _square(sine, cosine) * period / math.tau


def angle_deviation(
    xp: Namespace, sine: Array, cosine: Array, of_sine: Array, of_cosine: Array, period: Array
) -> Array:
    """The deviation of a wrapped Gaussian whose sine and cosine have these means and deviations.

    Its mean point has a squared radius of exp(-σ²), and the two variances make up the rest of 1.
    """
    return xp.sqrt(xp.log1p((of_sine**2 + of_cosine**2) / _square(sine, cosine))) * (
        period / math.tau
    )


def angle_quantile(
    xp: Namespace, score: Array, angle: Array, deviation: Array, period: Array
) -> Array:
    """The angle so many deviations on, but at most half a period. It is not wrapped."""
    return angle + xp.minimum(xp.maximum(score * deviation, -period / 2), period / 2)


def _square(sine: Array, cosine: Array) -> Array:
    return sine * sine + cosine * cosine + _TINY
