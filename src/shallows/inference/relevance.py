"""Learning how much each input matters, while the network trains.

The answer is kept in the inputs' gains. One weight decay on all weights then holds an input with a
small gain close to having no effect, so the trainers, the error bars and the exports need to know
nothing of relevance. The constants were chosen with ``benchmarks/accuracy.py``.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Numbers
from shallows.coding import Coding
from shallows.data import Batch
from shallows.data.statistics import ColumnStatistics
from shallows.network import Architecture, Model
from shallows.network.passes import UNITS, Pass
from shallows.objective import Objective
from shallows.objective.measures import Measures
from shallows.trainers.base import State
from shallows.trainers.bayesian import BayesianState

_LEAST_GAIN = 1e-4
"""No input's gain falls below this share of the largest, so that each can come back."""
_RELATIVE_STEP = 1.7
"""The most that a gain moves in one revision. Any faster loses inputs that only act together."""
_COMMON_STEP = 1.2
"""The same for the largest gain. Any faster, and useless inputs drag all units to be linear."""
_DOUBT = 3.0
"""How many effective parameters' worth of belief that inputs are alike, if all is noise."""
_POWER = 0.6
"""A first gain is a pilot's relevance to this power."""
_LEAST_START = 0.25
"""A pilot misses slight effects, which the network could not find from a lower gain."""
_TRUST = 200.0
"""As `_DOUBT`, for belief in a pilot that saw all the rows. In noise, it is the better judge."""
_NOISE_FOR_TRUST = 0.05
"""A pilot that leaves less than this share of the variance is trusted less, in proportion."""
_EVERY = 4
"""The epochs between revisions by the evidence, each of which costs about as much as one."""
_FIRST_REVISION = 16
"""Any sooner, and an input whose effect is slight and has no trend fades before it is found."""
_STEADY_EPOCHS = 20
"""For so long the largest gain stays as it is: fine detail must be found before it is judged."""
_GREATEST_GAIN = 3.0
"""The most that `BySensitivity` raises an input's gain, to make up for those that it lowers."""


@dataclass(frozen=True)
class Relevance(ABC):
    """A rule for the inputs' gains, which a run applies between epochs.

    Attributes
    ----------
    first_gain : float
        The gain that every input starts with, relative to the usual scaling.
    limits_inputs : bool
        Whether inputs far beyond the training rows are squashed. Rectifiers carry a slope on for
        ever, so without this one wild cell gives a prediction as wild.
    """

    first_gain: float = 1.0
    limits_inputs: bool = False

    keeps_predictions: ClassVar[bool] = True
    """Whether the first layer's weights make up for a change of gain."""

    def prepared(self, model: Model, x: ColumnStatistics) -> Model:
        """Return a model that has just been scaled to these inputs, ready for the first epoch."""
        coding = _with_limits(model.input_scaling, x) if self.limits_inputs else model.input_scaling
        weights = model.weights.copy()
        model.architecture.split(np, weights)[1][...] *= self.first_gain  # The bends stay put.
        return replace(model, weights=weights, input_scaling=coding.rescaled(self.first_gain))

    @abstractmethod
    def is_due(self, epoch: int, epochs: float) -> bool:
        """Say whether the gains are revised after this epoch, of so many."""

    @abstractmethod
    def revised(self, gains: Numbers, objective: Objective, state: State) -> Numbers:
        """Return the next gains. Both these and `gains` are relative to the first."""


@dataclass(frozen=True)
class ByEvidence(Relevance):
    """Automatic relevance determination (MacKay, 1994), for Bayesian regularisation.

    The prior variance of a column's weights moves toward their sum of squares over the number of
    them that the rows determine. The members pool both sums, and so do the inputs of one column.

    Attributes
    ----------
    start : tuple of float
        Each input's first gain, as a share of `first_gain`. By default all are 1.
    trust : float
        How many effective parameters' worth of belief in the `start`, if all is noise.
    """

    start: tuple[float, ...] = field(default=(1.0,), repr=False)
    trust: float = 0.0

    def guided(self, relevance: Numbers, noise: float, share_seen: float) -> ByEvidence:
        """Return the rule that starts from what a pilot found, in this share of the rows."""
        start = np.maximum(relevance**_POWER, _LEAST_START)
        trust = _TRUST * share_seen**2 * min(1, noise / _NOISE_FOR_TRUST)
        return replace(self, start=tuple(start.tolist()), trust=trust)

    def prepared(self, model: Model, x: ColumnStatistics) -> Model:
        model, start = super().prepared(model, x), np.array(self.start)
        weights = model.weights.copy()  # The units' net inputs keep their spread.
        model.architecture.split(np, weights)[0][...] /= np.sqrt(np.mean(start**2))
        return replace(model, weights=weights, input_scaling=model.input_scaling.rescaled(start))

    def __str__(self) -> str:
        return "The evidence sets each input's gain, so that useless inputs fade out."

    def is_due(self, epoch: int, epochs: float) -> bool:
        return epoch >= min(_FIRST_REVISION, epochs / 6) and epoch % _EVERY == 0

    def revised(self, gains: Numbers, objective: Objective, state: State) -> Numbers:
        assert isinstance(state, BayesianState)
        inputs, units = objective.architecture.sizes[:2]
        first, rest = np.split(_squares_and_counts(objective, state), [inputs * units], axis=1)
        by_input = first.reshape(2, inputs, units).sum(axis=2)
        sources = objective.model.input_scaling.sources
        squares, counts = (np.bincount(sources, each)[sources] for each in by_input)
        variance, other_variance = (np.divide(*each.sum(axis=1)) for each in (first, rest))

        # In noisy rows, some inputs look useless by chance and others useful.
        noise = min(np.median(state.point.loss), 1) if objective.has_noise else 0.5
        doubt, trust = _DOUBT * noise + 1e-12, self.trust * noise
        start = np.broadcast_to(self.start, inputs)
        gains = gains * start
        alike, as_started = (
            shape * (counts @ gains**2) / (counts @ shape) for shape in (np.ones(inputs), start**2)
        )
        believed = (doubt * alike + trust * as_started) / gains**2
        wanted = (squares / variance + believed) / (counts + doubt + trust)
        relative = gains * _within(np.sqrt(wanted), _RELATIVE_STEP)
        power = counts.max() / (counts.max() + trust) / 2
        largest = gains.max() * _within((variance / other_variance) ** power, _COMMON_STEP)
        # Among classes, the evidence always favours a larger gain and so a surer answer.
        if state.epochs[0] <= _STEADY_EPOCHS or not objective.has_noise:
            largest = gains.max()
        return np.asarray(largest * np.maximum(relative / relative.max(), _LEAST_GAIN) / start)


class BySensitivity(Relevance):
    """Gains that follow the root mean square slope of the outputs, for first-order methods.

    The weights stay as they are, so a smaller gain also takes away what they had fitted of noise.
    Training restores what was real. The second half of the run has the gains fixed.
    """

    keeps_predictions = False

    def __str__(self) -> str:
        return "Each input's gain follows its effect on the outputs, so that useless ones fade out."

    def is_due(self, epoch: int, epochs: float) -> bool:
        return 0 < epoch <= epochs / 2 and epoch % max(epochs // 10, 1) == 0

    def revised(self, gains: Numbers, objective: Objective, state: State) -> Numbers:
        backend, architecture = objective.backend, objective.architecture
        weights = state.point.weights
        size = max(128, backend.block_rows(4 * weights.shape[0] * sum(architecture.sizes)))
        measure = partial(_squared_slopes, objective.measures)
        (total,) = objective.data.total(measure, size, *architecture.split(backend.xp, weights))
        squares = backend.to_numpy(total).astype(np.float64) * gains**2
        sources = objective.model.input_scaling.sources
        slopes = np.sqrt(np.bincount(sources, squares)[sources] / np.bincount(sources)[sources])
        relative = np.maximum(np.sqrt(slopes / slopes.max()), _LEAST_GAIN)
        return np.asarray(relative * min(_GREATEST_GAIN, 1 / np.sqrt(np.mean(relative**2))))


def compensated(
    architecture: Architecture, weights: NDArray[Any], factors: Numbers
) -> NDArray[Any]:
    """Return the weights that predict the same from inputs that are `factors` times as large."""
    weights = weights.copy()
    architecture.split(np, weights)[0][...] /= factors[:, None]
    return weights


def _with_limits(coding: Coding, x: ColumnStatistics) -> Coding:
    """Return the coding that squashes inputs from half their range beyond the rows' own."""
    reach = np.where(x.is_constant, 1.0, x.half_range * np.abs(coding.gain))
    middle = (x.middle - coding.offset) * coding.gain
    return replace(
        coding,
        low=np.where(coding.squashes, coding.low, middle - 2 * reach),
        high=np.where(coding.squashes, coding.high, middle + 2 * reach),
        softness=np.where(coding.squashes, coding.softness, reach),
    )


def _squares_and_counts(objective: Objective, state: BayesianState) -> Numbers:
    """Return each weight's square and how far the rows determine it, as means over members.

    A member's squares are in units of its own prior variance, so that all members count alike.
    """
    damping = 2 * (state.penalty + objective.prior.weight_decay)
    counts = np.maximum(objective.determined(state.point.weights, damping), 0)
    squares = state.point.weights.astype(np.float64) ** 2
    squares *= counts.sum(axis=1, keepdims=True) / squares.sum(axis=1, keepdims=True)
    return np.asarray(np.nan_to_num([squares, counts]).mean(axis=1))


def _squared_slopes(
    measures: Measures, backend: Backend, batch: Batch, *arrays: Array
) -> tuple[Array]:
    """Sum the squared slopes by each input, of the outputs along the direction of their error."""
    xp = backend.xp
    forward = Pass(backend, measures.architecture, arrays, batch.x)
    error = measures.loss.gradient(xp, forward.products[-1] + arrays[-1], batch.y, UNITS)
    length = xp.linalg.vector_norm(error, axis=UNITS, keepdims=True)
    seeds = xp.sqrt(batch.share) * error / xp.where(length > 0, length, 1.0)
    slopes = forward.to_inputs(0, forward.sensitivities(seeds[:, :, None, :])[0])
    return (xp.sum(slopes * slopes, axis=(0, 2, 3)),)


def _within(factor: Numbers, step: float) -> Numbers:
    return np.asarray(np.clip(factor, 1 / step, step))
