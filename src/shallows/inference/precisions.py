"""Weighing errors by the inverse of their noise variance, as the likelihood does.

The outputs share their hidden units and one weight decay. Weighed alike, a noisy output would set
that decay for all. Prices, counts and concentrations are noisier where they are large. Under one
noise level, the quiet rows argue for a weak prior, with which the network follows the noisy ones.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from shallows.backend import Array, Backend, Numbers
from shallows.data import Batch, Dataset
from shallows.inference.linearisation import Linearisation
from shallows.likelihoods.noise import noise_profile
from shallows.network import Model
from shallows.network.predictor import Predictor

LEAST_NOISE = 1e-5
"""Outputs that are fitted to 0.3% of their deviation count alike. What is left of them is misfit
rather than noise, and chasing it in the easiest output would starve the others."""
_STEP = 3.0
"""The most that a revision moves a precision, which the evidence's weight decay can follow."""
_QUIETEST = 0.1
"""No row's noise variance counts as less than this share of the mean. Errors that are all small may
only have been lucky, as where a rare event has not yet happened."""


@dataclass(frozen=True)
class OutputCounts:
    """Each output's share in the mean loss, and how many of its targets are known."""

    shares: Numbers
    targets: Numbers

    @classmethod
    def of(cls, data: Dataset) -> OutputCounts:
        """Count coded rows."""
        totals = data.total(_counts, data.block_size)
        return cls(*(data.batch_backend.to_numpy(each).astype(float) for each in totals))

    def revised(self, precisions: Numbers, losses: Numbers, effective: float) -> Numbers:
        """Move the outputs' precisions, whose mean is 1, toward what their unweighted losses say.

        The fit has used up so many `effective` parameters, more of them on the precise outputs.
        """
        squares = losses / np.maximum(self.shares, np.finfo(float).tiny)
        used = effective * np.sqrt(precisions) / np.sqrt(precisions).sum()
        # One made-up row of the usual noise stands in where the fit has left no error to judge by.
        usual = squares @ precisions / precisions.sum()
        free = np.maximum(self.targets - used, 0)
        wanted = 1 / ((self.targets * squares + usual) / (free + 1) + LEAST_NOISE)
        if not (is_known := (squares > 0) & (wanted > 0)).any():
            return precisions
        wanted = np.where(is_known, wanted / wanted[is_known].mean(), 1.0)
        moved = np.clip(wanted, precisions / _STEP, precisions * _STEP)
        return np.asarray(moved / moved.mean())


def first_precisions(model: Model) -> Numbers:
    """Return those that the model was last trained with, which its error bars keep."""
    if model.posterior is None:
        return np.ones(model.architecture.sizes[-1])
    return np.asarray(model.posterior.inflation / model.posterior.inflation.mean())


@dataclass(frozen=True, eq=False)
class RowPrecisions:
    """An edit that divides each row's weight by the noise variance at a model's prediction.

    The logarithm of the variance is linear between its `levels` at the `knots`, and 0 on average.
    """

    model: Model
    knots: Numbers
    levels: Numbers

    @classmethod
    def of(cls, fit: Linearisation) -> RowPrecisions | None:
        """Return the edit for a model of one output, if its left-out errors call for one."""
        errors = fit.left_out.mean(axis=0)
        # Weights that the user gave may have allowed for the noise already.
        squares = (fit.weight * errors**2 * fit.unpulled.mean(axis=0))[0]
        # A peak that is not yet fitted raises a few rows' errors. They must keep their weight.
        squares = np.minimum(squares, np.quantile(squares, 1 - _QUIETEST / 2))
        if squares.mean() > LEAST_NOISE / _QUIETEST**2:
            for _, knots, levels in noise_profile(fit.y - errors, squares):
                return cls(fit.model, knots[1:-1], levels[1:-1] - np.log(squares.mean()))
        return None

    def __call__(self, block: Dataset) -> Dataset:
        outputs = Predictor(self.model, block.backend).layer_outputs(block.x)
        levels = np.interp(block.backend.to_numpy(outputs), self.knots, self.levels)
        return _weighed(block, block.backend.asarray(np.exp(levels) + _QUIETEST))


@dataclass(frozen=True, eq=False)
class KnownPrecisions:
    """An edit that divides each row's weight by the noise profile in a model's error bars."""

    model: Model

    def __call__(self, block: Dataset) -> Dataset:
        return _weighed(block, Predictor(self.model, block.backend).noise_profile(block.x))


def _weighed(block: Dataset, variances: Array) -> Dataset:
    return replace(block, weight=(1 if block.weight is None else block.weight) / variances)


def _counts(backend: Backend, batch: Batch) -> tuple[Array, Array]:
    xp = backend.xp
    share = xp.broadcast_to(batch.share, batch.y.shape)
    return xp.sum(share, axis=1), xp.sum(xp.astype(share > 0, share.dtype), axis=1)
