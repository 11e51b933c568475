"""What training leaves behind for error bars, and the variance that follows from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Mask, Namespace, Numbers
from shallows.network.averaging import MEMBERS
from shallows.network.passes import Pass

SCORES = np.linspace(-3, 3, 25)
LEAST_COUNT = 1e-9
"""Added to a predicted count, over the mean one, before anything is divided by it."""
_BAND = 96
"""A matrix product of fewer rows than this runs well below the processor's rate, unless it has
few columns too."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """A Gaussian over each member's weights (Laplace's approximation), in the layers' units.

    For slopes J of an output by the weights, a row's leverage is ``|root @ J|²``. A member's
    prediction has the variance ``noise * (inflation * leverage + uncovered)``, and a new
    measurement adds ``noise + scatter``. Both are multiplied by the noise's profile. For counts
    they are multiplied by the prediction too, and the leverage is divided by it.

    Attributes
    ----------
    noise : ndarray
        The variance of the targets about each member's outputs, members by outputs.
    root : ndarray
        Members by k by k, in the weights' dtype. ``root.mT @ root`` is the weights' covariance
        over the noise. It covers all the weights if k is their number, and otherwise, for each
        output alike, those of the last layer's last k inputs.
    low, high : ndarray
        The range of each input in training.
    target_variance : ndarray
        Each output's, as are the next four.
    retained : ndarray
        The share of the members' variance that averaging them leaves.
    inflation : ndarray
        What the leverage is multiplied by, to agree with the errors on rows that were left out.
    uncovered : ndarray
        The mean leverage of the weights that `root` leaves out.
    scatter : ndarray
        The variance of repeated readings about their mean, which is what was fitted.
    relevance : ndarray
        For each input, how much it may matter outside its range. It is at most 1 unless the rows
        fill only a part of that range.
    sources, knots, levels : ndarray
        The profile. Its logarithm is a sum of terms, each a function of one source that is linear
        between its `levels` at its `knots`, and constant beyond them. `sources` is outputs by
        terms: an input's index, or the number of inputs for that output's own prediction. The
        other two are outputs by terms by knots.
    skew : ndarray
        Outputs by `SCORES`: how far each quantile of the standardised errors lies above that of a
        Gaussian. It is linear between them, and constant beyond.
    is_whole : ndarray
        For each output, 1 if it is a count whose targets were all whole numbers, and else 0.
    """

    noise: Numbers
    root: NDArray[np.floating]
    low: Numbers
    high: Numbers
    target_variance: Numbers
    retained: Numbers
    inflation: Numbers
    uncovered: Numbers
    scatter: Numbers
    relevance: Numbers
    sources: NDArray[np.int64]
    knots: Numbers
    levels: Numbers
    skew: Numbers
    is_whole: Numbers

    def scores(self, chances: Sequence[float]) -> Numbers:
        """Return the numbers of standard deviations that are these quantiles, for each output."""
        scores = np.array([*map(NormalDist().inv_cdf, chances)])
        return np.array([scores + np.interp(scores, SCORES, each) for each in self.skew])

    def member(self, index: int) -> Posterior:
        """Return one member's."""
        one, whole = slice(index, index + 1), np.ones_like(self.retained)
        return replace(self, noise=self.noise[one], root=self.root[one], retained=whole)


def without_corrections(inputs: int, outputs: int) -> dict[str, NDArray[Any]]:
    """Return the fields from `inflation` on, with the values that change nothing."""
    return {
        "inflation": np.ones(outputs),
        "uncovered": np.zeros(outputs),
        "scatter": np.zeros(outputs),
        "relevance": np.ones(inputs),
        "sources": np.zeros((outputs, 1), np.int64),
        "knots": np.zeros((outputs, 1, 2)),
        "levels": np.zeros((outputs, 1, 2)),
        "skew": np.zeros((outputs, len(SCORES))),
        "is_whole": np.zeros(outputs),
    }


class Uncertainty:
    """A posterior's arrays on a backend's device.

    `unflagged` marks the inputs whose gaps are filled although training met none, and `bends` says
    whether the network is other than linear.
    """

    def __init__(
        self,
        posterior: Posterior,
        backend: Backend,
        weight_count: int,
        unflagged: Mask,
        *,
        bends: bool,
        counts: bool,
    ) -> None:
        def on_device(*arrays: Numbers) -> list[Array]:  # Each gains a last axis, for the rows.
            return [backend.asarray(np.ascontiguousarray(array)[..., None]) for array in arrays]

        p, self.backend, self._bends = posterior, backend, bends
        self._root, self.scores, self.is_whole = backend.asarray(p.root), p.scores, p.is_whole
        self._is_triangular = not np.triu(p.root, 1).any()
        self._noise = on_device(
            p.noise, p.inflation, p.uncovered, p.retained, p.scatter, p.target_variance
        )
        (members, outputs), order = p.noise.shape, p.root.shape[-1]
        slopes = members * order * (outputs if order == weight_count else 1)
        self._counts = {"counts": counts, "is_partial": order < weight_count}
        self.numbers_per_row = 3 * (slopes + p.knots.size)

        half_range = p.high / 2 - p.low / 2
        varies = half_range > 1e-4  # One that varies less is a constant with rounding errors.
        shares = varies * p.relevance / max(np.sum(varies * p.relevance), 1)
        half_range = np.where(varies, half_range, 1.0)
        self._ranges = on_device(unflagged * shares, p.low, p.high, half_range, p.relevance)

        # The predictions come after the inputs, so each output's own is that much further on.
        sources = p.sources + np.arange(outputs)[:, None] * (p.sources == len(p.low))
        self._sources = backend.asarray(np.repeat(sources, p.knots.shape[-1] - 1), "int64")
        ramp = p.levels[..., 0].sum(axis=1), np.diff(p.levels), p.knots[..., :-1], p.knots[..., 1:]
        self._ramps = on_device(*(each.reshape(outputs, -1) for each in ramp))
        (self._one,) = on_device(np.ones(1))
        self._noise_varies = bool(p.levels.any())

    def variance(self, forward: Pass, features: Array, *unsure: Array, noise: bool) -> Array:
        """Return the variance about the members' mean, outputs by rows, of new targets.

        Without `noise`, it is that of the function itself. The `features` are inputs by rows, as
        is `unsure`, which is how far each may be from the truth.
        """
        fuse, x = self.backend.fuse, forward.inputs[0]
        leverage = leverages(forward, self._root, is_triangular=self._is_triangular)
        novelty = fuse(_novelty)(x, features, *self._ranges, *unsure, bends=self._bends)
        rows = forward.output(), leverage, self.profile(forward), novelty
        return fuse(_variance)(*rows, *self._noise, noise=noise, **self._counts)[0, ...]

    def profile(self, forward: Pass) -> Array:
        """Return the factor on the noise, outputs by rows, if the noise is known to vary."""
        if not self._noise_varies:
            return self._one
        xp, fuse = self.backend.xp, self.backend.fuse
        x, predictions = forward.inputs[0], fuse(_mean)(forward.output())[0, ...]
        values = xp.take(xp.concat([x, predictions]), self._sources, axis=0)
        values = xp.reshape(values, (*self._ramps[-1].shape[:2], x.shape[-1]))
        return fuse(_profile)(values, *self._ramps)[:, 0, :]


def _variance(xp: Namespace, *arrays: Array, noise: bool, counts: bool, is_partial: bool) -> Array:
    outputs, leverage, profile, novelty, own, inflation, uncovered, retained, scatter, far = arrays
    outputs, leverage = xp.astype(outputs, own.dtype), xp.astype(leverage, own.dtype)
    if counts:
        mean = _mean(xp, outputs) + LEAST_COUNT
        profile, leverage = profile * mean, leverage if is_partial else leverage / mean
    own = own * (inflation * leverage + uncovered + float(noise))
    variance = retained * _mean(xp, profile * own + (outputs - _mean(xp, outputs)) ** 2)
    return (variance + profile * scatter if noise else variance) + far * novelty


def _novelty(xp: Namespace, x: Array, features: Array, *arrays: Array, bends: bool) -> Array:
    """Return the share of the targets' variance that is added for inputs unlike any in training."""
    shares, low, high, half_range, relevance, *unsure = arrays
    novelty = xp.where(xp.isnan(features), shares, 0.0)
    for each in unsure:  # An even spread has a third of its half range's square for its variance.
        novelty = novelty + 3 * relevance * (xp.astype(each, low.dtype) / half_range) ** 2
    if bends:
        # Saturated units have no slope, so the leverage levels off away from the data.
        # There the function is given an unknown slope: the targets' spread for each half range.
        x = xp.astype(x, low.dtype)
        beyond = xp.maximum(xp.maximum(x - high, low - x), 0.0) / half_range
        novelty = novelty + relevance * beyond**2
    return xp.sum(novelty, axis=-2, keepdims=True)


def _mean(xp: Namespace, a: Array) -> Array:
    return xp.mean(a, axis=MEMBERS, keepdims=True)


def _profile(xp: Namespace, values: Array, first: Array, rises: Array, *knots: Array) -> Array:
    risen = rises * _ramp(xp, xp.astype(values, first.dtype), *knots)
    return xp.exp(first + xp.sum(risen, axis=-2, keepdims=True))


def ramps(xp: Namespace, values: Array, knots: Array) -> Array:
    """Return how far `values` have risen from each knot to the next, from 0 to 1.

    The knots are along the second last axis. Between equal knots there is a step.
    """
    return _ramp(xp, values, knots[..., :-1, :], knots[..., 1:, :])


def _ramp(xp: Namespace, values: Array, start: Array, stop: Array) -> Array:
    risen = xp.maximum(xp.minimum(values, stop) - start, 0.0)
    width = xp.where(stop > start, stop - start, 1.0)
    return xp.maximum(risen / width, xp.astype(values > stop, risen.dtype))


def covered_slopes(forward: Pass, order: int) -> Array:
    """Return the J that a root of this order multiplies: members by k by outputs by rows.

    It has one output if all are alike.
    """
    weight_count = sum((matrix.shape[-2] + 1) * matrix.shape[-1] for matrix in forward.matrices)
    is_whole, rows = order == weight_count, forward.inputs[0].shape[-1]
    slopes = forward.jacobian(forward.sensitivities()) if is_whole else last_inputs(forward, order)
    outputs = forward.products[-1].shape[1] if is_whole else 1
    return forward.backend.xp.reshape(slopes, (slopes.shape[0], order, outputs, rows))


def leverages(forward: Pass, root: Array, *, is_triangular: bool) -> Array:
    """Return the variance that comes from the weights over the noise, by member, output and row.

    A lower triangular root is multiplied a band of its rows at a time, which skips most zeros.
    """
    backend, xp, order = forward.backend, forward.backend.xp, root.shape[-1]
    members, _, outputs, rows = (slopes := covered_slopes(forward, order)).shape
    slopes = xp.reshape(slopes, (members, order, outputs * rows))
    band = _BAND if outputs * rows > _BAND else _BAND // 2
    bands, total = max(1, order // band) if is_triangular else 1, 0.0
    for start, stop in pairwise(order * i // bands for i in range(bands + 1)):
        whitened = backend.matmul(root[:, start:stop, :stop], slopes[:, :stop, :])
        total = total + backend.fuse(_squared_columns)(whitened)
    return xp.reshape(total, (members, outputs, rows))


def _squared_columns(xp: Namespace, matrix: Array) -> Array:
    return xp.sum(matrix * matrix, axis=-2, keepdims=True)


def last_inputs(forward: Pass, count: int) -> Array:
    """Return the last `count` inputs of the last layer, the 1 for its bias among them."""
    xp = forward.backend.xp
    ones = xp.ones_like(forward.products[-1][:, :1, :])
    inputs = forward.inputs[-1]
    chosen = inputs[..., inputs.shape[-2] - count + 1 :, :]
    members, _, rows = ones.shape
    return xp.concat([xp.broadcast_to(chosen, (members, count - 1, rows)), ones], axis=1)
