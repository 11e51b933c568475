"""Rows with equal inputs: copies, such as resampling makes, and repeated readings.

Left apart, a row's twin would vouch for it in validation, and Bayesian regularisation would take
each for fresh evidence. Either way the network would fit their noise. So each set of them becomes
one row, with their mean target and their total weight, which leaves the loss's minimum as it was.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Mask, Numbers
from shallows.data.dataset import Dataset
from shallows.data.hashing import Keys, row_keys
from shallows.data.splits import RowNumbers, Split

_SAMPLED_KEYS = 8192
_WORTH_A_COPY = 0.05
"""In data that is larger than the sample, the share of its rows that merging must remove."""
_MOST_GATHERED = 4_000_000
"""The most numbers that merged partitions may come to, since they end up on one machine."""


class Census(NamedTuple):
    """The smallest keys of the rows that have weight, and how often each comes.

    Equal rows have equal keys, so this is a fair sample of the distinct rows, each with all its
    twins, in memory that does not grow with the data.
    """

    keys: Keys
    counts: Numbers

    @classmethod
    def of(cls, data: Dataset, *, with_targets: bool = False) -> Census:
        return _joined(data.survey(partial(_census, with_targets=with_targets)))


class _Sets(NamedTuple):
    """Sets of equal rows. The last three are sets by outputs, over the targets that are known."""

    key: Keys
    first: RowNumbers
    x: NDArray[Any]
    rows: Numbers
    weight: Numbers
    known: Numbers
    mean: Numbers
    squares: Numbers


def merged(data: Dataset, census: Census, loss: str) -> Dataset:
    """Return one row for each set of equal inputs, and none for rows that have no weight.

    The `census` of the inputs says whether that is needed. Huber's loss is not that of a mean, so
    under it only rows whose targets are equal too are merged.
    """
    if loss == "huber":
        census = Census.of(data, with_targets=True)
    left = data.rows_with_weight * len(census.keys) / census.counts.sum()
    least = 0 if len(census.keys) < _SAMPLED_KEYS else _WORTH_A_COPY * data.rows
    is_too_large = data.is_partitioned and left * (data.x.shape[1] + data.outputs) > _MOST_GATHERED
    if data.rows - left <= least or is_too_large:
        return data

    sets = _combined(data.survey(partial(_sets, with_targets=loss == "huber")))
    order = np.argsort(sets.first)
    y, weight = np.where(sets.known > 0, sets.mean, np.nan), sets.weight[:, None]
    x, y, weight = (data.backend.asarray(each[order]) for each in (sets.x, y, weight))
    distinct = Dataset(data.backend, x, y, weight, destination=data.destination)
    if loss == "crossentropy":
        # Labels that differ were drawn one by one, and their noise is known, so each is evidence.
        trials = np.where(sets.squares.any(axis=1), sets.rows, 1)
        return replace(distinct, trials_a_row=float(trials.mean()))
    spread = sets.squares.sum(axis=0) / np.maximum(sets.known.sum(axis=0), np.finfo(float).tiny)
    return replace(distinct, spread=spread)


def rows_behind(held: Dataset, given: Dataset, loss: str) -> Split:
    """Return the rows of `given` that were merged into those of `held`."""
    with_targets = loss == "huber"
    keys = np.concatenate([_keys(block, with_targets) for block in held.blocks()])
    find = partial(_find, keys=keys, with_targets=with_targets)
    return Split.joined(given.survey(find), len(given))


def _find(part: Dataset, keys: Keys, with_targets: bool) -> Split:
    found = (b.numbers[kept & np.isin(own, keys)] for b, own, kept in _keyed(part, with_targets))
    return Split.holding(found, part.first, part.first + len(part))


def _keys(block: Dataset, with_targets: bool) -> Keys:
    x, y = map(block.backend.to_numpy, (block.x, block.y))
    return row_keys(np.hstack([x, y]) if with_targets else x)


def _keyed(part: Dataset, with_targets: bool) -> Iterator[tuple[Dataset, Keys, Mask]]:
    return ((b, _keys(b, with_targets), b.has_weight()) for b in part.blocks())


def _census(part: Dataset, with_targets: bool) -> Census:
    census = Census(np.zeros(0, dtype=np.uint64), np.zeros(0))
    for _, keys, kept in _keyed(part, with_targets):
        if len(census.keys) == _SAMPLED_KEYS:
            kept = kept & (keys <= census.keys[-1])
        census = _joined([census, Census(keys[kept], np.ones(kept.sum()))])
    return census


def _joined(parts: Iterable[Census]) -> Census:
    keys, counts = map(np.concatenate, zip(*parts, strict=True))
    keys, index = np.unique(keys, return_inverse=True)
    return Census(keys[:_SAMPLED_KEYS], np.bincount(index, counts)[:_SAMPLED_KEYS].astype(float))


def _sets(part: Dataset, with_targets: bool) -> _Sets | None:
    found = []
    for block, keys, kept in _keyed(part, with_targets):
        x, y = map(part.backend.to_numpy, (block.x, block.y))
        ones = np.ones(len(y))
        weight = ones if block.weight is None else part.backend.to_numpy(block.weight)[:, 0]
        known, y = weight[:, None] * ~np.isnan(y), np.nan_to_num(y.astype(np.float64))
        columns: tuple[Any, ...] = keys, block.numbers, x, ones, weight, known, y, np.zeros_like(y)
        found.append(_combined([_Sets(*(column[kept] for column in columns))]))
    return _combined(found) if found else None


def _combined(parts: Iterable[_Sets | None]) -> _Sets:
    """Combine the sets that have the same key. `parts` are in the order of the rows."""
    sets = _Sets(*map(np.concatenate, zip(*filter(None, parts), strict=True)))
    key, first, index = np.unique(sets.key, return_index=True, return_inverse=True)

    def summed(values: Numbers) -> Numbers:
        sums = np.zeros((len(key), *values.shape[1:]))
        np.add.at(sums, index, values)
        return sums

    # Measured from one of their own values, equal targets keep exactly that value.
    origin = np.full((len(key), sets.mean.shape[1]), -np.inf)
    np.maximum.at(origin, index, np.where(sets.known > 0, sets.mean, -np.inf))
    known, origin = summed(sets.known), np.where(np.isinf(origin), 0, origin)
    mean = origin + summed(sets.known * (sets.mean - origin[index])) / np.where(known, known, 1)
    squares = summed(sets.squares + sets.known * (sets.mean - mean[index]) ** 2)
    rows, weight = summed(sets.rows), summed(sets.weight)
    return _Sets(key, sets.first[first], sets.x[first], rows, weight, known, mean, squares)
