"""The principal components of many inputs or outputs: how to weigh the columns, and how many.

All of it works on a sample of standardised columns, which is changed in place since it is large.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from shallows.backend import Numbers
from shallows.data.splits import RowNumbers
from shallows.inference.pilot import left_out_matrix, standardised

MOST_RANK = 128
"""A first-order network's last hidden layer has so many units, and so has no greater rank."""
_LOOKED_AT = 32
"""So many components stand for a table's signal, until its rank is known."""
ROUNDING = 1e-12
"""Below this share of the first component's variance, a Gram matrix holds only rounding."""
_OWN_UNITS = 5.0
"""How much more the error in the targets' own units counts than that of standardised ones. On six
families, 1 gave a field's peak half again the error, and 10 did that to outputs in small units."""
_NEGLIGIBLE = 0.001, 0.05
"""The most that is left out, as a share of the pilot's squared error: of what it predicts, and of
what stands above the noise. Networks have up to a thirtieth of that error."""
_SPARE = 4
"""So many components of inputs are kept beyond those that stand above the noise. A faint one may
carry the target, and relevance fades it if it does not."""
_UNCORRECTED = 0.2
"""The share of independence in `correction_of`, so that no column is made sure by chance."""
_FILLINGS = 24
_CELLS = 1 << 20


class Components(NamedTuple):
    """What was found of some standardised columns.

    Attributes
    ----------
    weights : ndarray
        A factor on each column. The rest is of the weighted columns.
    axes : ndarray
        Orthonormal rows, the leading component first.
    scores : ndarray
        Rows by components.
    variances : ndarray
        Those of all the components' scores.
    rank : int
        How many of them are worth modelling.
    """

    weights: Numbers
    axes: Numbers
    scores: Numbers
    variances: Numbers
    rank: int


def of_inputs(x: Numbers, most: int) -> Components:
    """Weigh each column by its noise, as factor analysis does, and keep what stands above that.

    Standardised, the empty parts of a spectrum would be all noise, and as loud as its peaks.
    """
    weights = np.ones(x.shape[1])
    fill(x)
    for looked_at in _LOOKED_AT // 8, _LOOKED_AT, _LOOKED_AT:
        scores, axes, variances = _decomposed(x, looked_at)
        rank = min(_above_noise(variances, *x.shape), len(x) // 3, x.shape[1] // 2)
        # The components take up a part of each column's noise, and most of the noisiest's.
        free = np.maximum(1 - np.sum(axes[:rank] ** 2, axis=0), 0.01)
        noise = remainder(x, scores[:, :rank], axes[:rank]) / free + ROUNDING * variances[0]
        x *= (factors := np.sqrt(noise.min() / noise))
        weights *= factors
    scores, axes, variances = _decomposed(x, most)
    rank = min(_above_noise(variances, *x.shape) + _SPARE, len(axes))
    return Components(weights, axes, scores, variances, rank)


def of_outputs(y: Numbers, deviations: Numbers, x: Numbers, sources: RowNumbers) -> Components:
    """Find the components of targets that had these `deviations`, given the coded inputs `x`.

    If the columns share a unit, the faint edges of a field should
    count for little; if not, no column should. So the weights serve the product of both errors, as
    a Gaussian process foresees them. Gaps in `y` are filled.
    """
    fill(y)
    scores, _, _ = _decomposed(y, _LOOKED_AT)
    errors_of = left_out_matrix(x, scores, sources)
    squares = np.concatenate([np.mean((errors_of @ y[:, k]) ** 2, axis=0) for k in bands(y)])
    squares, sizes = squares + ROUNDING, (deviations / (deviations.max() or 1)) ** 2
    weights = _OWN_UNITS * kinship(deviations) * sizes / (np.mean(sizes * squares) or 1)
    weights += 1 / squares.mean()
    y *= np.sqrt(weights := weights / weights.mean())

    scores, axes, variances = _decomposed(y, MOST_RANK)
    own, predicted = scores, scores - errors_of @ scores
    with np.errstate(invalid="ignore"):
        likeness = np.vecdot(own.T, predicted.T) / np.sqrt(
            np.sum(own**2, 0) * np.sum(predicted**2, 0)
        )
    # Less what two deviations of chance would give.
    explained = np.fmax(np.fmax(likeness, 0) ** 2 - 4 / len(y), 0) * variances[: len(axes)]
    signal = variances[: min(_above_noise(variances, *y.shape), len(axes))]
    ranks = (
        np.count_nonzero(np.cumsum(each[::-1]) > share * (weights @ squares))
        for each, share in zip((explained, signal), _NEGLIGIBLE, strict=True)
    )
    return Components(np.sqrt(weights), axes, scores, variances, max(1, *map(int, ranks)))


def kinship(deviations: Numbers) -> float:
    """Say from 0 to 1 how much columns look as if they had one unit.

    They do if many are about as large as the largest, or if each is about as large as the next.
    """
    sizes = deviations[deviations > 0] / (deviations.max() or 1)
    if len(sizes) < 2 or not np.ptp(logs := np.log(sizes)):
        return 1.0
    evenness = np.mean(sizes**2) ** 2 / np.mean(sizes**4)
    return float(max(evenness, 1 - np.mean(np.diff(logs) ** 2) / (2 * logs.var())))


def correction_of(errors: Numbers, axes: Numbers) -> Numbers:
    """Return each column's variance over what it would be if the scores' `errors` were unrelated.

    The rows count alike, since a few would otherwise decide.
    """
    errors = errors[(sizes := np.linalg.norm(errors, axis=1)) > 0] / sizes[sizes > 0, None]
    products = errors.T @ errors
    apart = products.diagonal() @ axes**2
    ratios = np.sum(axes * (products @ axes), axis=0) / np.where(apart > 0, apart, 1)
    return np.asarray(_UNCORRECTED + (1 - _UNCORRECTED) * ratios)


def loners(x: Numbers, found: Components, y: Numbers) -> RowNumbers:
    """Return the inputs that have little in common with the rest, and may bear on the targets.

    A few of them are all kept. More are mostly the empty parts of a spectrum, so each has to
    explain something that the components do not.
    """
    scores, axes = found.scores[:, : found.rank - _SPARE], found.axes[: found.rank - _SPARE]
    own = np.flatnonzero(2 * remainder(x, scores, axes) > np.mean(x**2, axis=0))
    if len(own) <= 2 * _SPARE:
        return own
    errors_of = left_out_matrix(found.scores[:, : found.rank], y, np.arange(found.rank))
    ours, theirs = (standardised(errors_of @ each) for each in (x[:, own], y))
    z = np.abs(ours.T @ theirs).max(axis=1) / np.sqrt(len(x))
    best = np.argsort(-z)[: 2 * _SPARE]
    return np.sort(own[best[z[best] > 1 + np.sqrt(2 * np.log(z.size * y.shape[1]))]])


def remainder(columns: Numbers, scores: Numbers, axes: Numbers) -> Numbers:
    """Return the variance that these components would leave in each column of a new row."""
    rows, rank = scores.shape
    squares = [np.sum((columns[:, k] - scores @ axes[:, k]) ** 2, axis=0) for k in bands(columns)]
    return np.asarray(np.concat(squares) * (rows + rank + 1) / rows / max(rows - rank - 1, 1))


def filled(y: Numbers, axes: Numbers, variances: Numbers) -> tuple[Numbers, Numbers]:
    """Return rows with what is expected in their gaps, and the variance that those leave in each.

    The `variances` are along the `axes`, and then along any other direction. A row is taken for a
    draw from that Gaussian (Tipping and Bishop, 1999).
    """
    loadings, noise = axes * np.sqrt(variances[:-1, None]), variances[-1] + ROUNDING * variances[0]
    whole, is_gap, doubt = np.diag(variances[:-1] + noise), np.isnan(y), np.zeros(len(y))
    y = np.where(is_gap, 0, y)
    for row, pull in enumerate(y @ loadings.T):
        lost = loadings[:, is_gap[row]]
        inverse = np.linalg.inv(whole - lost @ lost.T)
        y[row, is_gap[row]] = pull @ inverse @ lost
        doubt[row] = noise * variances[:-1] @ (inverse.diagonal() - 1 / whole.diagonal())
    return y, np.abs(doubt)


def _decomposed(columns: Numbers, most: int) -> tuple[Numbers, Numbers, Numbers]:
    """Return the leading scores and axes of centred columns, and every component's variance."""
    is_wide = columns.shape[1] > len(columns)
    squares, vectors = scipy.linalg.eigh(columns @ columns.T if is_wide else columns.T @ columns)
    squares, vectors = np.maximum(squares[::-1], 0), vectors[:, ::-1]
    count = min(most, np.count_nonzero(squares > ROUNDING * squares[0]))
    vectors, lengths = vectors[:, :count], np.sqrt(squares[:count])
    axes = (vectors / lengths).T @ columns if is_wide else vectors.T
    return vectors * lengths if is_wide else columns @ vectors, axes, squares / len(columns)


def _above_noise(variances: Numbers, rows: int, columns: int) -> int:
    """Count the components that exceed the most that the later ones would give as white noise.

    That is the edge of Marchenko and Pastur's (1967) distribution, with a tenth for chance.
    """
    earlier = np.arange(min(rows - 1, columns))
    variances, height, width = variances[earlier], rows - 1 - earlier, columns - earlier
    noise = np.cumsum(variances[::-1])[::-1] / (height * width)
    edge = np.maximum(1.1 * noise * (height**0.5 + width**0.5) ** 2, ROUNDING * variances[0])
    return int(np.argmin(np.r_[variances > edge, False]))


def fill(y: Numbers) -> None:
    """Fill each gap with what the rest of its row implies, and centre nothing anew.

    The level that counts as noise falls by steps, so that a component is found before the fillings
    can pass for one.
    """
    is_gap = np.isnan(y)
    if not len(rows := np.flatnonzero(is_gap.any(axis=1))):
        return
    y[is_gap], level = 0, float(y.shape[1])
    for _ in range(_FILLINGS):
        mean = y.mean(axis=0)
        y -= mean
        _, axes, variances = _decomposed(y, min(_LOOKED_AT, len(y) // 3 + 1))
        level = max(level / 2, variances[_above_noise(variances, *y.shape) :].max(initial=0))
        noise = np.minimum(variances, level).sum() / y.shape[1] + ROUNDING
        variances = np.r_[np.maximum(variances[: len(axes)] - level, 0), noise]
        for some in np.array_split(rows, 1 + y.size // _CELLS):
            y[some], _ = filled(np.where(is_gap[some], np.nan, y[some]), axes, variances)
        y += mean


def bands(columns: Numbers) -> Iterator[slice]:
    width = max(_CELLS // len(columns), 1)
    return (slice(start, start + width) for start in range(0, columns.shape[1], width))
