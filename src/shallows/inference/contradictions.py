"""Finding gradients that the targets contradict, as a wrong sign or a wrong unit makes them.

Between neighbouring rows, the change in a target is about the sum over the columns of the mean
slope times the step. So regressing the one on the parts of the other should give factors of 1.
"""

from __future__ import annotations

import numpy as np

from shallows.arguments import warn
from shallows.backend import Numbers
from shallows.data.splits import RowNumbers
from shallows.likelihoods.normal import student_factor
from shallows.network import Model
from shallows.objective.gradient_term import GradientTerm
from shallows.objective.with_terms import WithTerms
from shallows.preparation.slopes import KnownSlopes
from shallows.tables.table import column_label

_ROWS, _NEIGHBOURS = 500, 4
_DEVIATIONS = 4.0
"""A factor is wrong if 1 is so many standard errors beyond what it could be."""
_LEEWAY = 1.5
"""Nor is it wrong within this ratio, which the trapezoid rule may be off by."""
_ABSURD = 0.01
"""A smaller factor is wrong however the slopes vary: it would take a hundred ripples a step."""
_MISSED, _SLIGHT = 0.6, 0.02
"""A network that misses slopes by the first share of their size has not followed them. Slopes under
the second share of the largest input's may be all rounding."""


def without_contradictions(known: KnownSlopes, model: Model) -> KnownSlopes | None:
    """Set aside the slopes that the targets contradict, and tell the user which they are."""
    factors = wrong_factors(known)
    for output, column in np.argwhere(~np.isnan(factors)):
        warn(
            f"The gradients{_named(model, output, column)} contradict the values, which change "
            f"about {factors[output, column]:.2g} times as fast as they say. They were set aside. "
            "Check their sign and their units."
        )
    return known.without(~np.isnan(factors))


def warn_of_unexplained(objective: WithTerms, model: Model) -> None:
    """Name the slopes that a trained network misses by most of their size, unlike other things."""
    term = objective.terms[0]
    if not isinstance(term, GradientTerm):
        return
    losses = objective.group_losses(objective.backend.asarray(model.weights))
    squares = np.median(losses, axis=0) * objective.count / objective.precisions
    outputs, sizes = len(term.targets), np.sum(term.weight * term.targets**2, axis=-1)
    misses = squares[outputs : outputs + sizes.size].reshape(sizes.shape)
    sizes = np.maximum(sizes, misses)  # Slopes of zero can be missed too.
    is_material = sizes > _SLIGHT**2 * sizes.max(axis=1, keepdims=True)
    missed = np.where(is_material, misses / sizes, np.nan)
    least = np.fmin(np.fmin.reduce(missed, axis=1), squares[:outputs] / objective.data.rows)
    for output, index in np.argwhere((missed > _MISSED**2) & (missed > 4 * least[:, None])):
        warn(
            f"The gradients{_named(model, output, term.columns[index])} could not be reconciled "
            "with the rest, and counted for little. Unless they are mostly noise, check their "
            "sign, units and order. A slope that is unknown must be NaN, not 0."
        )


def _named(model: Model, output: int, column: int) -> str:
    coding = model.output_scaling
    target = f" of y's {column_label(coding.names, coding.owners[output])}"
    return (
        target * (model.architecture.sizes[-1] > 1)
        + f" by x's {column_label(model.columns, column)}"
    )


def wrong_factors(known: KnownSlopes) -> Numbers:
    """Return what each slope would have to be multiplied by, outputs by columns; NaN if by 1."""
    found = np.full(known.slopes.shape[1:], np.nan)
    for output, y in enumerate(known.y.T):
        rows = np.flatnonzero(~np.isnan(y) & ~np.isnan(known.slopes[:, output]).all(axis=1))
        rows = rows[:: 1 + len(rows) // _ROWS]
        x, first = np.unique(np.nan_to_num(known.x[rows]), axis=0, return_index=True)
        if len(x) > _NEIGHBOURS:
            found[output] = _factors(x, y[rows[first]], known.slopes[rows[first], output])
    return found


def _factors(x: Numbers, y: Numbers, slopes: Numbers) -> Numbers:
    z = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
    distances = np.vecdot(z, z) - 2 * z @ z.T + np.diag(np.full(len(z), np.inf))
    nearest = np.argsort(distances, axis=1)[:, :_NEIGHBOURS]
    pairs = np.c_[np.repeat(np.arange(len(z)), _NEIGHBOURS), nearest.ravel()]
    i, j = pairs = np.unique(np.sort(pairs, axis=1), axis=0).T
    ends = slopes[pairs] * (x[j] - x[i])
    is_known = ~np.isnan(ends).any(axis=0)
    start, end = np.where(is_known, ends, 0)
    others = (z[j] - z[i]) * ~is_known  # A column whose slope is unknown is given a constant one.

    # The mean of two slopes overstates a change where one of them is steep, as a logarithm's is,
    # or where they are noisy. The lesser of them understates it.
    mean = (start + end) / 2
    lesser = np.where(abs(start) < abs(end), start, end) * (start * end > 0)
    factors, margins = _regression(mean, others, y, pairs)
    lenient, lenient_margins = _regression(lesser, others, y, pairs)
    # Slopes that differ between neighbours, as on a fine ripple, predict little though right.
    steadiness = np.vecdot(start.T, end.T) / np.fmax(np.sum(mean**2, axis=0), np.finfo(float).tiny)
    least = np.where(factors > margins, 1, np.clip(steadiness, 0, 1) ** 2 + _ABSURD)
    are_too_steep = _LEEWAY * np.fmax(factors + margins, lenient + lenient_margins) < least
    # No error of the rule turns a sign, so that needs less margin.
    are_turned = (factors + margins / 2 < 0) & (_LEEWAY * (factors + margins) < 1)
    is_wrong = are_too_steep | are_turned | (factors - margins > _LEEWAY)
    # A jump in the function moves the factors too, but by a part of the pairs alone. The others fit
    # worse once the slopes are corrected, which the geometric mean of the misses shows.
    misses = y[j] - y[i] - mean @ np.where(is_wrong, factors, 1)
    misses -= others @ np.linalg.lstsq(others, misses)[0]
    as_given = misses[:, None] + mean * (factors - 1)
    tiny = np.finfo(float).tiny
    gains = np.log(abs(as_given) + tiny) - np.log(abs(misses[:, None]) + tiny)
    return np.where(is_wrong & (gains.sum(axis=0) > 0), factors, np.nan)


def _regression(
    parts: Numbers, others: Numbers, y: Numbers, pairs: RowNumbers
) -> tuple[Numbers, Numbers]:
    """Return the factors on the `parts` of the changes in `y`, and how far off each could be."""
    design, changes, count = np.c_[parts, others], y[pairs[1]] - y[pairs[0]], parts.shape[1]
    sizes = np.linalg.norm(design, axis=0)
    free, sizes = len(y) - 1 - np.count_nonzero(sizes), np.where(sizes > 0, sizes, np.inf)
    inverse = np.linalg.pinv(design / sizes) / sizes[:, None]
    pulls = inverse * (changes - design @ (factors := inverse @ changes))
    by_row = np.zeros((len(y), len(factors)))  # Pairs that share a row share its error.
    np.add.at(by_row, pairs.ravel(), np.tile(pulls, 2).T)
    variances = np.maximum(np.sum(by_row**2, axis=0), 2 * np.sum(pulls**2, axis=1))
    margins = _DEVIATIONS * np.sqrt(variances * len(y) / max(free, 1)) * student_factor(free / 2)
    margins[np.isinf(sizes) | (free < _NEIGHBOURS)] = np.inf
    return factors[:count], margins[:count]
