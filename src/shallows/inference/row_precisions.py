"""Weighing rows by the inverse of their noise variance, where that grows with the target.

Prices, counts and concentrations are noisier where they are large. Under one noise level, the quiet
rows argue for a weak prior, with which the network then follows the noise of the loud ones.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from shallows.backend import Array, Numbers
from shallows.coding.inputs import HOST
from shallows.data.dataset import Dataset
from shallows.data.sample import Sample, block_outputs
from shallows.likelihoods.noise import noise_profile
from shallows.network import Model
from shallows.network.passes import Pass
from shallows.network.predictor import Predictor

EPOCH = 24
"""By this epoch the errors are mostly noise, and there is time left to fit again."""
_SAMPLED_ROWS = 2000
_LEAST_RATIO = 2.0
"""How many times the deviation must grow across the middle two thirds of the rows. A peak that is
not yet fitted raises the errors in fewer rows than that, and must not lose its weight."""
_LEAST_NOISE = 0.002
"""Errors that are a smaller share of the targets' variance may be misfit of exact data."""


@dataclass(frozen=True, eq=False)
class RowPrecisions:
    """An edit that divides each row's weight by the noise variance at a model's prediction.

    Attributes
    ----------
    model : Model
    knots, levels : ndarray
        The logarithm of the variance, which is linear between these predictions.
    """

    model: Model
    knots: Numbers
    levels: Numbers

    @classmethod
    def of(cls, data: Dataset, model: Model) -> RowPrecisions | None:
        """Return the edit for a model of one output, if its errors on coded rows call for one."""
        sample, scaling = Sample.of(data, _SAMPLED_ROWS), model.output_scaling
        arrays = model.architecture.split(np, model.weights)
        outputs = Pass(HOST, model.architecture, arrays, sample.x).output().mean(axis=0)
        # Weights that the user gave may have allowed for the noise already.
        squares = (sample.weight * (sample.y - outputs) ** 2)[0]
        if not _LEAST_NOISE < squares.mean() < math.inf:
            return None
        for _, knots, levels in noise_profile(outputs / scaling.gain + scaling.offset, squares):
            if abs(levels[-2] - levels[1]) > 2 * math.log(_LEAST_RATIO):
                return cls(model, knots, levels - levels.mean())
        return None

    def __call__(self, block: Dataset) -> Dataset:
        levels = np.interp(block_outputs(self.model, block), self.knots, self.levels)
        return _weighed(block, block.backend.asarray(np.exp(-levels)))


@dataclass(frozen=True, eq=False)
class KnownPrecisions:
    """An edit that divides each row's weight by the noise profile in a model's error bars."""

    model: Model

    @classmethod
    def of(cls, model: Model) -> KnownPrecisions | None:
        """Return the edit for a model of one output, if it has found its noise to vary."""
        varies = model.posterior is not None and model.posterior.levels.any()
        return cls(model) if varies and model.architecture.sizes[-1] == 1 else None

    def __call__(self, block: Dataset) -> Dataset:
        return _weighed(block, 1 / Predictor(self.model, block.backend).noise_profile(block.x))


def _weighed(block: Dataset, precisions: Array) -> Dataset:
    return replace(block, weight=precisions * (1 if block.weight is None else block.weight))
