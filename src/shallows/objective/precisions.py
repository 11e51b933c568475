"""Weighing each output's errors by the inverse of its noise variance, as the likelihood does.

The outputs share their hidden units and one weight decay. Weighed alike, a noisy output would set
that decay for all, and bend the units toward its own noise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shallows.backend import Array, Backend, Numbers
from shallows.data import Batch, Dataset
from shallows.network import Model

EVERY = 4
"""The epochs between revisions, in step with those of the inputs' relevance."""
LEAST_NOISE = 1e-5
"""Outputs that are fitted to 0.3% of their deviation count alike. What is left of them is misfit
rather than noise, and chasing it in the easiest output would starve the others."""
_STEP = 3.0
"""The most that a revision moves a precision, which the evidence's weight decay can follow."""


@dataclass(frozen=True)
class OutputCounts:
    """Each output's share in the mean loss, and how many of its targets are known."""

    shares: Numbers
    targets: Numbers

    @classmethod
    def of(cls, data: Dataset) -> OutputCounts:
        """Count coded rows."""
        totals = data.total(_counts, data.block_size)
        shares, targets = (data.batch_backend.to_numpy(each).astype(float) for each in totals)
        return cls(shares / (1 if data.precisions is None else data.precisions), targets)

    def variances(self, losses: Numbers, precisions: Numbers, effective: float) -> Numbers:
        """Return each output's noise variance, from its part of the unweighted loss.

        The fit has used up so many `effective` parameters, more of them on the precise outputs.
        """
        squares = losses / np.maximum(self.shares, np.finfo(float).tiny)
        used = effective * np.sqrt(precisions) / np.sqrt(precisions).sum()
        # One made-up row of the usual noise stands in where the fit has left no error to judge by.
        usual = squares @ precisions / precisions.sum()
        free = np.maximum(self.targets - used, 0)
        variances = (self.targets * squares + usual) / (free + 1) + LEAST_NOISE
        return np.where(squares > 0, variances, np.nan)


def revised(precisions: Numbers, variances: Numbers) -> Numbers:
    """Move the precisions toward the inverse variances, where those are known. Their mean is 1."""
    is_known = np.isfinite(variances)
    if not is_known.any():
        return precisions
    wanted = np.where(is_known, 1 / variances / np.mean(1 / variances[is_known]), 1.0)
    moved = np.clip(wanted, precisions / _STEP, precisions * _STEP)
    return np.asarray(moved / moved.mean())


def first_precisions(model: Model) -> Numbers:
    """Return those that the model was last trained with, which its error bars keep."""
    if model.posterior is None:
        return np.ones(model.architecture.sizes[-1])
    return np.asarray(model.posterior.inflation / model.posterior.inflation.mean())


def _counts(backend: Backend, batch: Batch) -> tuple[Array, Array]:
    xp = backend.xp
    share = xp.broadcast_to(batch.share, batch.y.shape)
    return xp.sum(share, axis=1), xp.sum(xp.astype(share > 0, share.dtype), axis=1)
