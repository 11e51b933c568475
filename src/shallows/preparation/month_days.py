"""Giving a new network the days of the month on which its targets stand out, if there are any."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy

from shallows.backend import Numbers
from shallows.coding import Coding, Feature
from shallows.coding.features import day_of_month, feature_value
from shallows.coding.inputs import HOST, Encoder
from shallows.data import Dataset
from shallows.data.sample import Sample
from shallows.network import Model
from shallows.preparation.first_layer import with_first_layer

_CHOICES = np.array([(start, most) for start in range(-3, 28) for most in (2, 3, 4, 6, 8, 16, 31)])
"""The values of the features that are tried: from one day alone, to a slope over the month."""
_CHANCE = 0.01
"""That of any of them seeming to matter on a table where none does."""
_MOST_FEATURES, _MOST_OUTPUTS = 8, 8


def with_month_days(model: Model, data: Dataset) -> Model:
    """Return a new model with the ``"day"`` features whose effect recurs from month to month."""
    coding = model.input_scaling
    dates = [i for i, each in enumerate(coding.columns) if each.kind == "date" and not each.period]
    if not dates or "input" not in model.awaits_scaling:
        return model
    rows, features = Sample.of(data), list(coding.features)
    inputs = Encoder(coding, HOST).features(rows.x)
    for index in dates:
        for y in rows.y.T[:: -(-data.outputs // _MOST_OUTPUTS)]:
            known = ~np.isnan(rows.x[:, index] + y)
            for values in _recurring(rows.x[known, index], inputs[known], y[known]):
                features.append(Feature(index, "day", values))
                inputs = np.c_[inputs, feature_value(np, rows.x[:, index], *values, kind="day")]
    zeros = np.zeros(len(features))
    wider = Coding(zeros, zeros + 1, columns=coding.columns, features=tuple(features))
    return with_first_layer(model, wider)


def _recurring(days: Numbers, inputs: Numbers, y: Numbers) -> Iterator[tuple[float, ...]]:
    """Yield, best first, the choices that add to a linear fit of `y` on the `inputs`.

    Each month is one piece of evidence, so a slip, a holiday or a slow drift shows nothing. That is
    a t test with errors clustered by month, in which a month counts by its share of the feature.
    """
    firsts, months = np.unique(np.floor(days) - day_of_month(np, days), return_inverse=True)
    if len(np.unique(np.floor(days))) <= len(firsts):
        return
    by_month = scipy.sparse.csr_array((np.ones(len(days)), (months, np.arange(len(days)))))
    both = np.c_[feature_value(np, days[:, None], *_CHOICES.T, kind="day"), _standard(y)]
    basis = scipy.linalg.orth(np.c_[np.ones(len(days)), _standard(inputs)])
    for _ in range(_MOST_FEATURES):
        both -= basis @ (basis.T @ both)
        choices, errors = both[:, :-1], both[:, -1:]
        sizes, pulls = by_month @ choices**2, by_month @ (choices * errors)
        with np.errstate(all="ignore"):
            size, pull = sizes.sum(axis=0), pulls.sum(axis=0)
            count = size**2 / np.sum(sizes**2, axis=0)
            variance = np.sum((pulls - pull / size * sizes) ** 2, axis=0) * count / (count - 1)
            # A day on which a rare event has yet to happen has no scatter of its own.
            variance = np.maximum(variance, (size * np.sum(errors**2) - pull**2) / len(days))
            chances = 2 * scipy.special.stdtr(count - 1, -np.abs(pull) / np.sqrt(variance))
            gains = np.where((chances < _CHANCE / len(_CHOICES)) & (size > 1e-6), pull**2 / size, 0)
        if gains[best := gains.argmax()] < 1e-6:  # Less is rounding.
            return
        yield tuple(map(float, _CHOICES[best]))
        basis = choices[:, [best]] / np.sqrt(size[best])


def _standard(values: Numbers) -> Numbers:
    """Return columns that run from 0 to 1, with 0 for a gap."""
    values = np.nan_to_num(values - np.fmin.reduce(values))
    return np.asarray(values / (values.max(axis=0) + np.finfo(float).tiny))
