"""Learning how much each input matters, while the network trains.

The answer is kept in the inputs' gains, which are the prior's scale for each group of weights. One
weight decay then holds an input with a small gain close to having no effect, so the trainers, the
error bars and the exports need to know nothing of relevance. The constants were chosen with
``benchmarks/accuracy.py``.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Numbers
from shallows.data import Batch
from shallows.network import Architecture
from shallows.network.passes import UNITS
from shallows.objective import Objective
from shallows.objective.summands import Summands
from shallows.trainers.base import State
from shallows.trainers.bayesian import BayesianState

EVERY = 4
"""The epochs between revisions by the evidence, in which the weights catch up with the gains."""
_STEADY_EPOCHS = 16
"""Any sooner, and an input whose effect is slight and has no trend fades before it is found."""
_LEAST_GAIN = 1e-4
"""No input's gain falls below this share of the largest, so that each can come back."""
_RELATIVE_STEP = 1.7
"""The most that a gain moves in one revision. Any faster loses inputs that only act together."""
_COMMON_STEP = 1.2
"""The same for the largest gain. Any faster, and useless inputs drag all units to be linear."""
_POOLING = 3.0
"""How many effective parameters' worth of belief that inputs are alike, if all is noise."""


@dataclass(frozen=True, eq=False)
class ByEvidence:
    """Automatic relevance determination (MacKay, 1994), for Bayesian regularisation.

    The prior variance of a group's weights moves toward their sum of squares over the number of
    them that the rows determine. The arrays have one row that all members share, in which case they
    pool both sums, or a row for each fold.

    Attributes
    ----------
    groups : ndarray
        The group that each input is in.
    gains, start : ndarray
        Each input's gain, and the one that a pilot proposed.
    trust : float
        How many effective parameters' worth of belief in the `start`, if all is noise.
    """

    groups: NDArray[np.intp] = field(default_factory=lambda: np.zeros((1, 1), np.intp))
    gains: Numbers = field(default_factory=lambda: np.ones((1, 1)))
    start: Numbers = field(default_factory=lambda: np.ones((1, 1)))
    trust: float = 0.0

    keeps_predictions: ClassVar[bool] = True
    """Whether the first layer's weights make up for a change of gain."""

    def __str__(self) -> str:
        return "The evidence sets each input's gain, so that useless inputs fade out."

    def is_due(self, architecture: Architecture, state: Any, epochs: float) -> bool:
        """Say whether the gains are revised now, in a run of so many `epochs`."""
        epoch = int(state.epochs[0])
        if not architecture.has_hidden_layers:
            return epoch > 1
        return epoch >= min(_STEADY_EPOCHS, epochs / 6) and epoch % EVERY == 0 < epoch

    def revised(self, objective: Objective, state: State) -> Self:
        """Return the rule with the next gains."""
        assert isinstance(state, BayesianState)
        (inputs, units), gains = objective.architecture.sizes[:2], self.gains
        sums = _squares_and_counts(state)
        sums = sums if len(gains) > 1 else sums.mean(axis=1, keepdims=True)
        first, rest = np.split(sums, [inputs * units], axis=2)
        by_input = first.reshape(2, len(gains), inputs, units).sum(axis=3)
        squares, counts = (_group_sums(each, self.groups) for each in by_input)
        variance, other_variance = (np.divide(*_total(each)) for each in (first, rest))

        # In noisy rows, some inputs look useless by chance and others useful.
        noise = min(np.median(state.point.loss), 1) if objective.has_noise else 0.5
        pooling, trust = _POOLING * noise + 1e-12, self.trust * noise
        alike, as_started = (
            shape * _total(counts * gains**2) / _total(counts * shape)
            for shape in (np.ones(1), self.start**2)
        )
        believed = (pooling * alike + trust * as_started) / gains**2
        wanted = np.sqrt((squares / variance + believed) / (counts + pooling + trust))
        is_linear = not objective.architecture.has_hidden_layers  # The evidence is then exact.
        relative = gains * (wanted if is_linear else _within(wanted, _RELATIVE_STEP))
        largest, most = _largest(gains), _largest(counts)
        # Among classes, the evidence always favours a larger gain and so a surer answer.
        if state.epochs[0] > _STEADY_EPOCHS + EVERY and objective.has_noise and not is_linear:
            common = (variance / other_variance) ** (most / (most + trust) / 2)
            largest = largest * _within(common, _COMMON_STEP)
        relative = largest * np.maximum(
            relative / _largest(relative), _LEAST_GAIN ** (0.5 if is_linear else 1)
        )
        # The targets may be constant, or a member may have diverged.
        return replace(self, gains=np.where(np.isfinite(relative), relative, gains))


class BySensitivity(ByEvidence):
    """Gains that follow the root mean square slope of the outputs, for first-order methods.

    The weights stay as they are, so a smaller gain also takes away what they had fitted of noise.
    Training restores what was real. The second half of the run has the gains fixed.
    """

    keeps_predictions = False

    def __str__(self) -> str:
        return "Each input's gain follows its effect on the outputs, so that useless ones fade out."

    def is_due(self, architecture: Architecture, state: Any, epochs: float) -> bool:
        return bool(0 < state.epoch <= epochs / 2 and state.epoch % max(epochs // 10, 1) == 0)

    def revised(self, objective: Objective, state: State) -> Self:
        backend, architecture = objective.backend, objective.architecture
        weights = state.point.weights
        size = max(128, backend.block_rows(4 * weights.shape[0] * sum(architecture.sizes)))
        summand = partial(_squared_slopes, objective.summands)
        (total,) = objective.data.total(summand, size, *architecture.split(backend.xp, weights))
        squares = backend.to_numpy(total).astype(np.float64) * self.gains**2
        squares = _group_sums(squares, self.groups) / _group_sums(squares * 0 + 1, self.groups)
        relative = np.maximum((squares / squares.max()) ** 0.25, _LEAST_GAIN)
        gains = _within(1 / np.sqrt(np.mean(relative**2)), _RELATIVE_STEP**2) * relative
        return replace(self, gains=np.where(np.isfinite(gains), gains, self.gains))


def compensated(architecture: Architecture, weights: Any, factors: Numbers) -> NDArray[Any]:
    """Return the weights that predict the same from inputs that are `factors` times as large."""
    weights = np.array(weights)
    architecture.split(np, weights)[0][...] /= factors[..., None]
    return np.asarray(weights)


def _squares_and_counts(state: BayesianState) -> Numbers:
    """Return each weight's square, and how far the rows determine it.

    A member's squares are in units of its own prior variance, so that all members count alike.
    """
    squares, counts = state.point.weights.astype(np.float64) ** 2, state.gamma_by_weight
    return np.asarray(np.nan_to_num([squares * _total(counts) / _total(squares), counts]))


def _squared_slopes(
    summands: Summands, backend: Backend, batch: Batch, *arrays: Array
) -> tuple[Array]:
    """Sum the squared slopes by each input, of the outputs along the direction of their error."""
    xp = backend.xp
    forward, error, *_ = summands.output(backend, batch, arrays)
    length = xp.linalg.vector_norm(error, axis=UNITS, keepdims=True)
    seeds = xp.sqrt(batch.share) * error / xp.where(length > 0, length, 1.0)
    slopes = forward.to_inputs(0, forward.sensitivities(seeds[:, :, None, :])[0])
    return (xp.sum(slopes * slopes, axis=(0, 2, 3)),)


def _group_sums(values: Numbers, groups: NDArray[np.intp]) -> Numbers:
    return np.array([np.bincount(own, row)[own] for own, row in zip(groups, values, strict=True)])


def _total(values: Numbers) -> Numbers:
    return np.asarray(values.sum(axis=-1, keepdims=True))


def _largest(values: Numbers) -> Numbers:
    return np.asarray(values.max(axis=-1, keepdims=True))


def _within(factor: Numbers, step: float) -> Numbers:
    return np.asarray(np.clip(factor, 1 / step, step))
