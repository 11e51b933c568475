"""Finding targets that the other rows contradict: fault codes, slips, and very heavy noise.

A Gaussian process predicts each target from the other rows. An error is suspect if it lies beyond a
gap from the rest, or in a heavy tail on both sides that has nothing to do with the inputs. Even so
it is kept if other rows support it, since discarding signal is the worse mistake.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy
from numpy.typing import NDArray

from shallows.backend import Mask, Numbers
from shallows.data.codes import FEW, GAP, gross_values
from shallows.data.hashing import equal_rows
from shallows.inference.components import bands, fill
from shallows.inference.pilot import BLOCK, fitted_kernels, left_out_matrix, standardised
from shallows.likelihoods.evidence import STRONG_EVIDENCE

_TRIMMED = 3.0
"""Heavy noise is cut at so many deviations, which leaves it nearly Gaussian."""
_LEAST_ERROR = 0.2
"""No smaller error counts, in deviations of the targets: an exact fit's errors have tails too."""
_SHARE = 0.25
"""A small minority. Quartiles withstand so many bad rows."""
_CHANCE = 0.02
"""Rows lie together below this chance. At 0.05, one table of five slips in eight kept some."""
_DRAWS = 500
"""So many random groups tell a chance of one in twenty to within a fifth of itself."""
_QUICK_ROWS = 64
"""The first look fits its kernel to so many rows, in an eighth of the time."""
_AT_ONCE = 128
"""So many outputs are searched together. Once a batch has no outlier, the rest are left."""


def find_outliers(
    x: Numbers | None, y: Numbers, sources: NDArray[np.intp] | None = None
) -> tuple[Mask, Mask]:
    """Return which targets to set aside, and which look wrong but are kept, both shaped like `y`.

    `x` is rows by coded inputs, and `sources` numbers the column that each came from. Without `x`,
    only codes and grossly large values are found. `y` is rows by outputs, with NaN where unknown.
    """
    set_aside, doubtful = np.zeros((2, *y.shape), dtype=bool)
    if x is None:
        for band in bands(y):
            set_aside[:, band] = gross_values(y[:, band])
        return set_aside, doubtful
    copies, rows = equal_rows(np.c_[x, y[:, :: 1 + y.shape[1] // _AT_ONCE]])
    x, sources = x[rows], np.arange(x.shape[1]) if sources is None else sources
    y = y if len(rows) == len(y) else y[rows]  # Copies of a row are one piece of evidence.
    is_gross, doubtful = find_outliers(None, y)
    set_aside = is_gross.copy()
    gap = GAP + math.log(y.shape[1]) / 2  # More outputs bring more chances of a false one.
    for outputs in _worst_first(x, y, sources):
        part = np.where(set_aside[:, outputs], np.nan, y[:, outputs])
        if (varies := np.array([*map(_is_continuous, part.T)])).any():
            outputs, before = outputs[varies], np.count_nonzero(set_aside[:, outputs[varies]])
            for k, known, found in _search(x, part[:, varies], sources, gap):
                set_aside[known, outputs[k]], doubtful[known, outputs[k]] = found
            if np.count_nonzero(set_aside[:, outputs]) == before:
                break
    is_suspect = np.asarray((set_aside & ~is_gross).any(axis=1))
    if y.shape[1] > FEW and is_suspect.any():
        is_failed = _failed(x, y, set_aside, is_suspect, sources)
        set_aside[is_failed], doubtful[is_failed] = ~np.isnan(y[is_failed]), False
    return set_aside[copies], doubtful[copies]


def _failed(
    x: Numbers, y: Numbers, set_aside: Mask, is_suspect: Mask, sources: NDArray[np.intp]
) -> Mask:
    """Mark the suspect rows whose other targets are worse too than any unsuspected row's."""
    some = slice(None, None, 1 + y.shape[1] // _AT_ONCE)
    y = np.where(set_aside[:, some], np.nan, y[:, some])
    is_known, y = ~np.isnan(y), _centred(y)
    errors = left_out_matrix(x, y, sources) @ y
    sizes = np.sum(is_known * errors**2, axis=1) / np.maximum(is_known.sum(axis=1), 1)
    return np.asarray(is_suspect & (sizes > sizes[~is_suspect].max(initial=0)) & ~is_suspect.all())


def _worst_first(x: Numbers, y: Numbers, sources: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Deal the outputs into batches, by how far one left-out error stands out from the rest."""
    if y.shape[1] <= _AT_ONCE:
        return [np.arange(y.shape[1])]
    some, ratios = y[:, :: 1 + y.shape[1] // _AT_ONCE], []
    errors_of = left_out_matrix(x, _centred(some), sources)
    for band in bands(y):
        sizes = np.sort(abs(errors_of @ _centred(y[:, band], fills=False)), axis=0)
        ratios.append(sizes[-1] / np.maximum(sizes[-len(y) // 4], _LEAST_ERROR / GAP))
    return np.array_split(np.argsort(-np.concat(ratios)), 1 + y.shape[1] // _AT_ONCE)


def _centred(y: Numbers, *, fills: bool = True) -> Numbers:
    """Return columns about 0 and of one size, with gaps filled from their rows, or else 0."""
    counts = np.maximum(np.sum(~np.isnan(y), axis=0), 1)
    y = y - np.nansum(y, axis=0) / counts
    y /= np.nansum(np.abs(y), axis=0) / counts + np.finfo(float).tiny
    if fills:
        fill(y)
    return np.asarray(np.nan_to_num(y))


def stands_out(errors: Numbers) -> bool:
    """Say whether, for any output, the largest error is far beyond all but a few of the others."""
    sizes, count = np.sort(np.abs(errors), axis=1), errors.shape[1]
    few = min(max(count // 100, FEW), count // 2 + 1)
    return bool((sizes[:, -1] > GAP * sizes[:, -few]).any())


def _search(
    x: Numbers, y: Numbers, sources: NDArray[np.intp], gap: float
) -> Iterator[tuple[int, Mask, tuple[Mask, Mask]]]:
    """Take a quick look, and a careful one if need be. Yield outputs, known rows and verdicts."""
    x = standardised(x)
    low, middle, high = np.nanquantile(y, [_SHARE, 0.5, 1 - _SHARE], axis=0)
    # Logarithmic beyond a few deviations, where real tails would otherwise be full of gaps.
    unit = _TRIMMED * (high - low) / 1.35
    t = _TRIMMED * np.arcsinh((y - middle) / unit).clip(-100, 100)  # Lest squares overflow.
    errors, sizes, _ = _left_out(x, t, t.clip(-_TRIMMED, _TRIMMED), sources, _QUICK_ROWS)
    is_suspect = [
        np.any(_beyond_gap(*each[1:], math.sqrt(gap)) | _heavy_tail(*each, math.sqrt(gap)))
        for each in zip(t.T, errors.T, sizes.T, strict=True)
    ]
    if len(outputs := np.flatnonzero(is_suspect)):
        t, errors, sizes = t[:, outputs], errors[:, outputs], sizes[:, outputs]
        limits = np.array([_limit(column) for column in sizes.T])
        winsorised = t - errors * (1 - limits / np.maximum(sizes, limits))
        errors, sizes, scales = _left_out(x, t, winsorised, sources, len(x))
        for k, *columns in zip(outputs, t.T, errors.T, sizes.T, strict=True):
            known = ~np.isnan(y[:, k])
            arrays = (each[known] for each in (x, y[:, k] / unit[k], *columns))
            yield int(k), known, _judge(gap, scales, *arrays)


def _is_continuous(y: Numbers) -> bool:
    """Say whether errors can be judged. Among labels or mostly zeros, large ones are ordinary."""
    counts = np.unique(y[~np.isnan(y)], return_counts=True)[1]
    return bool(len(counts) >= FEW and counts.max() < counts.sum() / 2)


def _left_out(
    x: Numbers, t: Numbers, winsorised: Numbers, sources: NDArray[np.intp], rows: int
) -> tuple[Numbers, Numbers, Numbers]:
    """Return left-out errors, their sizes, and the scales of a kernel fitted to so many `rows`."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(t).all(axis=1)))
    seen = np.isin(np.arange(len(x)), order[:rows])
    if t.shape[1] > FEW:  # Left at 0, gaps would pass for noise.
        fill(winsorised)
    kernel = fitted_kernels(x, np.nan_to_num(winsorised), sources, seen[None])
    kernel = replace(kernel, noise=kernel.noise.clip(1e-4))  # Exact rows must invert stably too.
    errors, sizes = np.full((2, *t.shape), np.nan)
    for block in np.array_split(order, max(len(order) // BLOCK, 1)):
        precision = kernel.precision(x[block])[0][0]
        for k in np.flatnonzero(~np.isnan(t[block]).all(axis=0)):
            errors[block, k], sizes[block, k] = _without_worst(precision, t[block, k])
    return errors, sizes, kernel.scales[0, 0]


def _without_worst(precision: Numbers, t: Numbers) -> tuple[Numbers, Numbers]:
    """Return left-out errors and their sizes, with the worst rows predicting no others.

    An error is ``(P t)ᵢ / Pᵢᵢ`` (Rasmussen and Williams, 5.12), and rows are taken out of P by its
    Schur complement. A size is less than the error where a row is harder to predict than most.
    """
    out, pulls = np.isnan(t), precision @ np.nan_to_num(t)
    while True:
        covariance = np.linalg.inv(precision[np.ix_(out, out)])
        shares = covariance @ precision[out]
        diagonal = precision.diagonal() - np.sum(shares * precision[out], axis=0)
        diagonal[out] = 1 / covariance.diagonal()
        errors = (pulls - pulls[out] @ shares) / diagonal
        errors[out] = covariance @ pulls[out] + 0 * t[out]  # NaN where unknown.
        sizes = abs(errors) * np.sqrt(np.minimum(diagonal / diagonal[~out].mean(), 1))
        worst = np.where(out, 0, sizes).argmax()
        if sizes[~out].max() <= _limit(sizes[~out]) or np.mean(out[~np.isnan(t)]) >= _SHARE:
            return errors, sizes
        out[worst] = True


def _limit(sizes: Numbers, least: float = _LEAST_ERROR) -> float:
    """Return where the tail starts. The upper quartile of Gaussian sizes is 1.15 deviations."""
    known = np.sort(sizes[~np.isnan(sizes)])
    return max(_TRIMMED * float(known[int((1 - _SHARE) * len(known))]) / 1.15, least)


def _beyond_gap(errors: Numbers, sizes: Numbers, gap: float) -> Mask:
    ordered = np.sort(sizes[~np.isnan(sizes)])
    ordered = ordered[int((1 - _SHARE) * len(ordered)) - 1 :]
    beyond = ordered[1:][ordered[1:] > np.maximum(gap * ordered[:-1], _LEAST_ERROR)]
    return np.asarray((sizes >= beyond.min(initial=np.inf)) & (abs(errors) > gap * _LEAST_ERROR))


def _stretched(t: Numbers, errors: Numbers) -> Numbers:
    """Return errors on the targets' own, linear scale."""
    return np.asarray(np.sinh(t / _TRIMMED) - np.sinh((t - errors) / _TRIMMED))


def _heavy_tail(t: Numbers, errors: Numbers, sizes: Numbers, gap: float) -> Mask:
    """Mark a tail that reaches far, has rows on both sides, and holds most of the squared error."""
    tail, squares = sizes > _limit(sizes), _stretched(t, errors) ** 2
    fewer = min(np.sum(errors[tail] > 0), np.sum(errors[tail] < 0))
    is_heavy = np.nansum(squares[~tail]) < _SHARE * np.nansum(squares)
    is_heavy &= np.nanmax(sizes) > gap * _limit(sizes)
    return np.asarray(tail & is_heavy & (fewer >= max(3, _SHARE * tail.sum())))


def _follows_inputs(x: Numbers, expected: Numbers, errors: Numbers) -> bool:
    """Say whether large errors go with an input, the prediction, an edge, or a steep place."""
    traits = np.c_[x, expected, np.vecdot(x, x), np.ptp(expected[_nearest(x, x)], axis=1)]
    traits = np.c_[traits, abs(traits - np.median(traits, axis=0))]
    large = np.maximum(scipy.special.ndtri(_ranks(abs(errors))), 0)
    z = max(abs(large @ (_ranks(a) - 0.5)) for a in traits.T) / large.std() * (12 / len(x)) ** 0.5
    return bool(scipy.special.ndtr(-z) * traits.shape[1] < _CHANCE**2)


def _nearest(a: Numbers, b: Numbers) -> NDArray[np.intp]:
    """Return the numbers of the few rows of `b` that are nearest to each row of `a`."""
    return np.argpartition(np.vecdot(b, b) - 2 * a @ b.T, FEW // 2)[:, : FEW // 2]


def _ranks(a: Numbers) -> Numbers:
    """Return ranks between 0 and 1. Importing scipy.stats for this would take a second."""
    ordered = np.sort(a)
    return (ordered.searchsorted(a) + ordered.searchsorted(a, "right")) / (2 * len(a))


def _chance(places: Numbers, row: np.intp, alike: Mask) -> float:
    """Return the chance that `alike` rows would lie so near this one, overall or in one column."""
    offsets, alike = abs(np.delete(places, row, axis=0) - places[row]), np.delete(alike, row)
    distances = np.c_[offsets, np.vecdot(offsets[:, 1:], offsets[:, 1:])]
    if not len(radii := np.sort(distances[alike], axis=0)[:FEW]):
        return 1.0
    shares = np.array([np.mean(distances <= radius, axis=0) for radius in radii])
    chances = scipy.special.bdtrc(np.arange(len(radii))[:, None], alike.sum(), shares)
    # Allow for the tries: two kinds of distance, the columns, and radii that are not independent.
    return float(min(chances[:, -1].min(), chances.min() * places.shape[1]) * 2 * len(radii) ** 0.5)


def _corner_chances(x: Numbers, rows: NDArray[np.intp], peers: Mask) -> Numbers:
    """Return the chance that each row's peers would lie as far out as they do, on the same sides.

    Rows in a corner have few neighbours, and none beyond them, so they need not be close together.
    The columns' chances are combined as Fisher did, and set beside those of random rows.
    """
    ranks, rng = np.column_stack([*map(_ranks, x.T)]), np.random.default_rng(0)

    def surprise(group: NDArray[np.intp]) -> float:
        shares = np.minimum(ranks[group].max(axis=0), 1 - ranks[group].min(axis=0))
        return float(np.maximum(-len(group) * np.log(shares) - math.log(2), 0).sum())

    counts, chances = peers.sum(axis=1), np.ones(len(rows))
    for count in np.unique(counts[(counts > 1) & (counts <= FEW)]):
        usual = np.array([*map(surprise, rng.integers(len(x), size=(_DRAWS, count)))])
        chances[counts == count] = [
            np.mean(usual >= surprise(rows[a])) for a in peers[counts == count]
        ]
    return chances


def _judge(
    gap: float, scales: Numbers, x: Numbers, y: Numbers, t: Numbers, errors: Numbers, sizes: Numbers
) -> tuple[Mask, Mask]:
    """Return one output's rows to set aside, and its doubtful ones."""
    tail, misses = _heavy_tail(t, errors, sizes, gap), _stretched(t, errors)
    is_heavy = tail.any() and not _follows_inputs(x * scales, t - errors, errors)
    suspect = _beyond_gap(errors, sizes, gap) | (tail & is_heavy)
    if y.min() > 0:  # Noise may be in proportion to the target, so the ratio must stand out too.
        ratios = abs(np.log(y / np.maximum(y - misses, y.min())))
        suspect &= ratios > _limit(ratios, least=0)
    set_aside, doubtful = np.zeros((2, len(t)), dtype=bool)
    if not (suspect.any() and _is_continuous(t[~suspect])):
        return set_aside, doubtful
    rows, places = np.flatnonzero(suspect), np.c_[t - errors, x * np.sqrt(scales)]
    alike = misses / misses[rows, None] > 1 / GAP
    peers = alike[:, rows] & alike[:, rows].T
    chances = np.array([_chance(places, *each) for each in zip(rows, alike, strict=True)])
    # Peers share a verdict, since a few of them will be near each other by chance.
    is_kept = chances < _CHANCE / len(rows) if is_heavy else peers @ np.sign(_CHANCE - chances) >= 0
    # A peak or a pole has shoulders: lesser errors that stand out too.
    shoulders = (sizes > _limit(sizes)) & ~suspect & (not is_heavy)
    is_kept |= [_chance(places, row, shoulders) < _CHANCE for row in rows]
    # The other rows themselves point far out, on that side.
    is_kept |= ((t - errors) * np.sign(errors))[rows] > _TRIMMED
    # Nothing contradicts a category that has no other rows.
    labels = x[:, np.sum(np.diff(np.sort(x, axis=0), axis=0) > 0, axis=0) < FEW]
    is_kept |= [not (labels[~suspect] == labels[row]).any(axis=0).all() for row in rows]
    # Many that agree, but not to the digit, may follow something that is not among the inputs.
    agreeing = np.sum(alike & (y != y[rows, None]), axis=1)
    is_unclear = agreeing >= max(3, len(y) / 100)
    if not is_heavy:  # A few that agree in a corner may be where the response changes.
        is_unclear |= _corner_chances(x, rows, peers) < math.exp(-STRONG_EVIDENCE)
    # At an edge or in a void, being hard to predict may explain more of an error than is left.
    is_unclear = (is_unclear | (abs(errors) * _limit(sizes) > sizes**2)[rows]) & (not is_heavy)
    if _limit(sizes, least=0) < _LEAST_ERROR / 2:  # Exact data may have steps, or corners.
        nearby = t[~suspect][_nearest(x[rows] * scales, x[~suspect] * scales)]
        is_kept |= np.any((t[rows] - nearby.T) / errors[rows] < _SHARE, axis=0)
    set_aside[rows], doubtful[rows] = ~is_kept & ~is_unclear, ~is_kept & is_unclear
    return set_aside, doubtful
