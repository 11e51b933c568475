"""What training leaves behind for error bars, and the variance that follows from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Namespace, Numbers
from shallows.network.passes import Pass

SCORES = np.linspace(-3, 3, 25)
_BAND = 96
"""A matrix product of fewer rows than this runs well below the processor's rate."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """A Gaussian over each member's weights (Laplace's approximation), in the layers' units.

    For slopes J of an output by the weights, a row's leverage is ``|root @ J|²``. A member's
    prediction has the variance ``noise * (inflation * leverage + uncovered)``, and a new
    measurement adds ``noise + scatter``. Both are multiplied by the noise's profile.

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
        For each input, from 0 to 1, how much it may matter outside its range.
    sources, knots, levels : ndarray
        The profile. Its logarithm is a sum of terms, each a function of one source that is linear
        between its `levels` at its `knots`, and constant beyond them. `sources` is outputs by
        terms: an input's index, or the number of inputs for that output's own prediction. The
        other two are outputs by terms by knots.
    skew : ndarray
        Outputs by `SCORES`: how far each quantile of the standardised errors lies above that of a
        Gaussian. It is linear between them, and constant beyond.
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

    def scores(self, chance: float) -> Numbers:
        """Return for each output the number of standard deviations that is this quantile."""
        score = NormalDist().inv_cdf(chance)
        return np.array([score + np.interp(score, SCORES, each) for each in self.skew])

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
    }


class Uncertainty:
    """A posterior's arrays on a backend's device."""

    def __init__(
        self, posterior: Posterior, backend: Backend, weight_count: int, *, bends: bool
    ) -> None:
        self.backend, self._posterior, self._bends = backend, posterior, bends
        self._root = backend.asarray(posterior.root)
        self._is_triangular = not np.triu(posterior.root, 1).any()
        # Each of the others gains a last axis, for the rows.
        self._arrays = {
            name: backend.asarray(array[..., None])
            for name, array in vars(posterior).items()
            if name not in ("root", "sources")
        }
        # The predictions come after the inputs, so each output's own is that much further on.
        sources, inputs = posterior.sources, len(posterior.low)
        own = np.arange(len(sources))[:, None] * (sources == inputs)
        self._sources = backend.asarray(np.ravel(sources + own), "int64")
        members, outputs = posterior.noise.shape
        order = posterior.root.shape[-1]
        slopes = members * order * (outputs if order == weight_count else 1)
        self.numbers_per_row = 3 * (slopes + posterior.knots.size)

    def variance(self, forward: Pass, unknown: Array | None, *, noise: bool) -> Array:
        """Return the variance about the members' mean, outputs by rows, of new targets.

        Without `noise`, it is that of the function itself. `unknown` marks, inputs by rows, the
        gaps of a kind that training never met.
        """
        xp, p = self.backend.xp, self._arrays
        leverage = leverages(forward, self._root, is_triangular=self._is_triangular)
        x, outputs, leverage = (
            xp.astype(each, p["noise"].dtype, copy=False)
            for each in (forward.inputs[0], forward.output(), leverage)
        )
        profile = self._profile(x, xp.mean(outputs, axis=0))
        own = p["noise"] * (p["inflation"] * leverage + p["uncovered"] + float(noise))
        spread = (outputs - xp.mean(outputs, axis=0)) ** 2
        variance = p["retained"] * xp.mean(profile * own + spread, axis=0)
        if noise:
            variance = variance + profile * p["scatter"]
        half_range = p["high"] / 2 - p["low"] / 2
        # A scaled input that varies so little is a constant with rounding errors.
        half_range = xp.where(half_range > 1e-4, half_range, 0.0)
        if unknown is not None:  # Each adds its input's share of the targets' variance.
            shares = xp.where(half_range > 0, p["relevance"], 0.0)
            lost = xp.sum(xp.where(unknown, shares, 0.0), axis=0) / xp.maximum(xp.sum(shares), 1.0)
            variance = variance + p["target_variance"] * lost
        if not self._bends:
            return variance
        # Saturated units have no slope, so the leverage levels off away from the data.
        # There the function is given an unknown slope: the targets' spread for each half range.
        beyond = xp.maximum(xp.maximum(x - p["high"], p["low"] - x), 0.0)
        beyond = beyond / xp.where(half_range > 0, half_range, 1.0)
        return variance + p["target_variance"] * xp.sum(p["relevance"] * beyond**2, axis=0)

    def profile(self, forward: Pass) -> Array:
        """Return the factor on the noise, outputs by rows, if the noise is known to vary."""
        xp, dtype = self.backend.xp, self._arrays["noise"].dtype
        x, outputs = (xp.astype(each, dtype) for each in (forward.inputs[0], forward.output()))
        return self._profile(x, xp.mean(outputs, axis=0))

    def _profile(self, x: Array, predictions: Array) -> Array:
        if not self._posterior.levels.any():
            return 1.0
        xp, knots, levels = self.backend.xp, self._arrays["knots"], self._arrays["levels"]
        values = xp.take(xp.concat([x, predictions]), self._sources, axis=0)
        values = xp.reshape(values, (*knots.shape[:2], 1, x.shape[-1]))
        rises = (levels[..., 1:, :] - levels[..., :-1, :]) * ramps(xp, values, knots)
        return xp.exp(xp.sum(levels[..., 0, :] + xp.sum(rises, axis=2), axis=1))


def ramps(xp: Namespace, values: Array, knots: Array) -> Array:
    """Return how far `values` have risen from each knot to the next, from 0 to 1.

    The knots are along the second last axis. Between equal knots there is a step.
    """
    start, stop = knots[..., :-1, :], knots[..., 1:, :]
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
    bands, total = max(1, order // _BAND) if is_triangular else 1, 0.0
    for start, stop in pairwise(order * band // bands for band in range(bands + 1)):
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
