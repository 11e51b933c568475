"""Counts, whose variance is in proportion to their mean or more."""

from __future__ import annotations

import numpy as np

from shallows.backend import Array, Namespace, Numbers
from shallows.coding import TargetCoding
from shallows.likelihoods.family import Likelihood


class Poisson(Likelihood):
    """Poisson's deviance, after `exp_link`.

    Its factor is estimated as the noise is, which allows for overdispersion (Wedderburn, 1974).
    """

    name = "poisson"
    power = 1
    first_outputs = 0.1

    def terms(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return 2 * (y * (xp.log(xp.where(y > 0, y, 1.0)) - n) - y + xp.exp(n))

    def gradient(self, xp: Namespace, n: Array, y: Array, axis: int) -> Array:
        return 2 * (xp.exp(n) - y)

    def root(self, xp: Namespace, n: Array, y: Array, e: Array, axis: int) -> Array:
        return xp.sqrt(2 * xp.exp(n)) * e

    def of_predictions(self, predicted: Numbers, y: Numbers) -> Numbers:
        return np.asarray(self.terms(np, np.log(predicted), y, -1))

    def typical(self, y: Numbers, coding: TargetCoding) -> float:
        return float(np.nanmean(self.terms(np, np.zeros(1), y, -1)))

    def sure_noise(self, y: Numbers, weight: Numbers) -> float:
        # What is either 0 or at least one event of size q has a variance of at least μ (q - μ). The
        # deviance of rare events falls far short of that, and a fit can take it to zero.
        events = np.where(y > 0, y * weight[:, None] / weight.mean(), np.inf).min(axis=0)
        return float(np.mean(np.nan_to_num(events, posinf=0) * np.mean(y == 0, axis=0)))

    def to_squares(self, noise: float) -> float:
        return self.unit
