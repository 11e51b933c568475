"""Rows that are made up from estimates, and the error bars of a network that has learnt them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shallows.backend import Numbers
from shallows.coding import Coding
from shallows.data import Dataset
from shallows.data.sample import Sample
from shallows.inference.cokriging import Estimate
from shallows.inference.linearisation import Errors, Linearisation
from shallows.network import Model
from shallows.network.posterior import without_corrections

_POINTS = 400, 1000
"""As many inputs are made up as there are runs, within these limits. A default network then follows
the estimates more closely than they follow the truth. They are the last of the rows."""
_DRAWS = 16
"""So many errors at each of those tell the width of the error bars to a few percent."""


def points_among(x: Numbers, coding: Coding, seed: int) -> Numbers:
    """Return new inputs that are spread as the rows of `x` are, with their categories and gaps.

    Each is a row that has moved by part of the way between two others. They move by rank, which
    keeps a column's skew and how the columns go together, and turn back a little beyond its ends.
    """
    rng, count = np.random.default_rng(seed), int(np.clip(len(x), *_POINTS))
    (own, start, end), part = rng.integers(len(x), size=(3, count)), rng.random(count)
    points = x[own]
    periodic = [index for index, column in enumerate(coding.columns) if column.period]
    for column in [*coding.sources[coding.of_kind("value")], *periodic]:
        values = np.unique(x[~np.isnan(x[:, column]), column])
        ranks = np.where(np.isnan(x[:, column]), np.nan, np.searchsorted(values, x[:, column]))
        moved = ranks[own] + part * np.nan_to_num(ranks[end] - ranks[start])
        if len(values) > 1:
            reach, last = np.ptp(values) / len(x), len(values) + 1
            ends = np.r_[values[0] - reach, values, values[-1] + reach]
            points[:, column] = np.interp(
                last - abs(last - abs(moved + 1)), np.arange(last + 1), ends
            )
    return np.asarray(points)


@dataclass(frozen=True, eq=False)
class MadeUp:
    """An `estimate` at the inputs `x`, rows by outputs, and the `real` rows that it rests on."""

    x: Numbers
    estimate: Estimate
    real: Dataset

    @property
    def sample(self) -> Sample:
        return Sample(np.arange(len(self.x)), self.x, self.estimate.mean, np.ones(len(self.x)))

    def with_error_bars(self, model: Model) -> Model:
        """Return the model with a posterior in which only the real rows are evidence.

        Its prior is narrowed until its 95% intervals hold 95% of what the estimate thinks likely.
        """
        if not (posterior := model.posterior):
            return model
        outputs, order = self.real.outputs, posterior.root.shape[-1]
        real = self.real.in_float64().coded(model.astype("float64"), outputs)
        rows = Errors(model, real.backend, self.sample.take(slice(-_POINTS[0], None)))
        units = model.output_scaling.gain**2
        variance, noise = (units * each[rows.sample.numbers] for each in self.estimate[1:])
        scores = np.random.default_rng(0).normal(size=(_DRAWS, 1, len(variance)))
        squares = scores**2 * (variance.T + rows.squares.mean(axis=0)[:, None])
        least = float(np.mean(noise := noise.mean(axis=0) + rows.squares))
        for _ in range(3):
            root = Linearisation(model, real, order, np.zeros(model.members), least).root
            found = np.mean(noise[..., None] * rows.leverages(root), axis=0)
            inflation = np.quantile(squares / found, 0.95, axis=(0, 2)) / 1.96**2
            least /= float(np.exp(np.log(inflation).mean()))
        fields: dict[str, Any] = without_corrections(len(rows.x), outputs) | {
            "noise": noise,
            "root": root.astype(model.dtype, order="C"),
            "inflation": inflation,
            "relevance": posterior.relevance,
        }
        return replace(model, posterior=replace(posterior, **fields, retained=np.ones(outputs)))
