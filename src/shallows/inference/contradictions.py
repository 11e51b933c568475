"""Finding gradients that the targets contradict, as a wrong sign or a wrong unit makes them.

Between neighbouring rows, the change in a target is about the sum over the columns of the mean
slope times the step. So regressing the one on the parts of the other should give factors of 1.
"""

from __future__ import annotations

import numpy as np

from shallows.arguments import warn
from shallows.backend import Numbers
from shallows.network import Model
from shallows.preparation.slopes import KnownSlopes
from shallows.tables.table import column_label

_ROWS, _NEIGHBOURS = 500, 4
_DEVIATIONS = 4.0
"""A factor is wrong if 1 is so many standard errors beyond what it could be."""
_LEEWAY = 1.5
"""Nor is it wrong within this ratio, which the trapezoid rule may be off by."""
_MOST_SHRINKAGE = 10.0
"""Slopes that are noisy, or that change between neighbours, draw their factor this far to 0."""


def without_contradictions(known: KnownSlopes, model: Model) -> KnownSlopes | None:
    """Set aside the slopes that the targets contradict, and tell the user which they are."""
    factors, names = wrong_factors(known), model.output_scaling.names
    for output, column in np.argwhere(~np.isnan(factors)):
        target = f" of y's {column_label(names, output)}" * (len(factors) > 1)
        warn(
            f"The gradients{target} by x's {column_label(model.columns, column)} contradict the "
            f"values, which change about {factors[output, column]:.2g} times as fast as they say. "
            "They were set aside. Check their sign and their units."
        )
    return known.without(~np.isnan(factors))


def wrong_factors(known: KnownSlopes) -> Numbers:
    """Return what each slope would have to be multiplied by, outputs by columns; NaN if by 1."""
    found = np.full(known.slopes.shape[1:], np.nan)
    for output, y in enumerate(known.y.T):
        rows = np.flatnonzero(~np.isnan(y) & ~np.isnan(known.slopes[:, output]).all(axis=1))
        rows = rows[:: 1 + len(rows) // _ROWS]
        if len(rows) > _NEIGHBOURS:
            found[output] = _factors(
                np.nan_to_num(known.x[rows]), y[rows], known.slopes[rows, output]
            )
    return found


def _factors(x: Numbers, y: Numbers, slopes: Numbers) -> Numbers:
    z = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
    distances = np.vecdot(z, z) - 2 * z @ z.T + np.diag(np.full(len(z), np.inf))
    nearest = np.argsort(distances, axis=1)[:, :_NEIGHBOURS]
    pairs = np.c_[np.repeat(np.arange(len(z)), _NEIGHBOURS), nearest.ravel()]
    i, j = np.unique(np.sort(pairs, axis=1), axis=0).T
    start, end = (slopes[each] * (x[j] - x[i]) for each in (i, j))
    is_known = ~np.isnan(start + end)
    start, end = (np.where(is_known, each, 0) for each in (start, end))
    # A column whose slope is unknown is given a constant one.
    parts = np.c_[(start + end) / 2, ((z[j] - z[i]) * ~is_known)]
    sizes = np.linalg.norm(parts, axis=0)
    sizes = np.where(sizes > 0, sizes, np.inf)
    inverse = np.linalg.pinv(parts / sizes) / sizes[:, None]
    factors, free = inverse @ (y[j] - y[i]), len(x) - 1 - np.isfinite(sizes).sum()
    if free < _NEIGHBOURS:
        return np.full(x.shape[1], np.nan)
    # Pairs that share a row share its error.
    pulls, by_row = inverse * (y[j] - y[i] - parts @ factors), np.zeros((len(x), len(factors)))
    np.add.at(by_row, np.r_[i, j], np.r_[pulls.T, pulls.T])
    variances = np.maximum(np.sum(by_row**2, axis=0), 2 * np.sum(pulls**2, axis=1))
    margin = _DEVIATIONS * np.sqrt(variances * len(x) / free)

    count = x.shape[1]
    factors, margin = factors[:count], margin[:count]
    steady = np.vecdot(start.T, end.T) / sizes[:count] ** 2
    is_small = (factors + margin) * _LEEWAY < np.clip(steady, 1 / _MOST_SHRINKAGE, 1)
    is_wrong = (is_small | (factors - margin > _LEEWAY)) & np.isfinite(sizes[:count])
    return np.where(is_wrong, factors, np.nan)
