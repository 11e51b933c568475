"""What training leaves behind for error bars, and the variance that follows from it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend
from shallows.network.passes import Pass


@dataclass(frozen=True, eq=False)
class Posterior:
    """A Gaussian over each member's weights (Laplace's approximation), in the layers' units.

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
        Each output's.
    uncancelled : ndarray
        For each output, the share of the members' variance that averaging them leaves.
    """

    noise: NDArray[np.float64]
    root: NDArray[np.floating]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    target_variance: NDArray[np.float64]
    uncancelled: NDArray[np.float64]

    def member(self, index: int) -> Posterior:
        """Return one member's."""
        one, whole = slice(index, index + 1), np.ones_like(self.uncancelled)
        return replace(self, noise=self.noise[one], root=self.root[one], uncancelled=whole)


class Uncertainty:
    """A posterior's arrays on a backend's device."""

    def __init__(self, posterior: Posterior, backend: Backend, weight_count: int) -> None:
        self.backend = backend
        self._is_whole = posterior.root.shape[-1] == weight_count
        half_range = posterior.high / 2 - posterior.low / 2
        self._root = backend.asarray(posterior.root)
        self._noise = backend.asarray(posterior.noise[:, :, None])
        self._middle, self._half_range, self._unit, self._target_variance, self._uncancelled = (
            backend.asarray(array[:, None])
            for array in (
                posterior.low / 2 + posterior.high / 2,
                half_range,
                np.where(half_range > 0, half_range, 1.0),
                posterior.target_variance,
                posterior.uncancelled,
            )
        )
        members, outputs = posterior.noise.shape
        self.numbers_per_row = (
            3 * members * self._root.shape[-1] * (outputs if self._is_whole else 1)
        )

    def variance(self, forward: Pass) -> Array:
        """Return the variance of new targets about the members' mean, outputs by rows."""
        xp = self.backend.xp
        own = xp.mean(self._noise * (1 + self._leverage(forward)), axis=0)
        spread = xp.var(xp.astype(forward.output(), self._noise.dtype), axis=0)
        variance = self._uncancelled * (own + spread)
        if len(forward.transfers) == 1:
            return variance
        # Saturated hidden units have no slope, so the leverage levels off away from the data.
        # There the function is given an unknown slope: the targets' spread for each half range.
        x = xp.astype(forward.inputs[0], self._noise.dtype)
        beyond = xp.maximum(xp.abs(x - self._middle) - self._half_range, 0.0) / self._unit
        return variance + self._target_variance * xp.sum(beyond**2, axis=0)

    def _leverage(self, forward: Pass) -> Array:
        """Return the variance that comes from the weights over the noise, by member and output."""
        xp = self.backend.xp
        members, order, _ = self._root.shape
        if self._is_whole:
            slopes = forward.jacobian(forward.sensitivities())
        else:
            slopes = last_inputs(forward, order)
        whitened = xp.astype(self.backend.matmul(self._root, slopes), self._noise.dtype, copy=False)
        shape = members, self._noise.shape[1] if self._is_whole else 1, forward.inputs[0].shape[-1]
        return xp.reshape(xp.sum(whitened**2, axis=1), shape)


def last_inputs(forward: Pass, count: int) -> Array:
    """Return the last `count` inputs of the last layer, the 1 for its bias among them."""
    xp = forward.backend.xp
    ones = xp.ones_like(forward.products[-1][:, :1, :])
    inputs = forward.inputs[-1]
    chosen = inputs[..., inputs.shape[-2] - count + 1 :, :]
    members, _, rows = ones.shape
    return xp.concat([xp.broadcast_to(chosen, (members, count - 1, rows)), ones], axis=1)
