"""Rows that belong together: copies, repeated readings of one specimen, and batches.

Left apart, a row's twin would vouch for it before the judge, and Bayesian regularisation would take
each for fresh evidence. Either way the network would fit the error that they share. But where the
inputs take few values, as on a grid, rows coincide by chance, and each is evidence of its own.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Numbers
from shallows.data.dataset import Dataset
from shallows.data.hashing import equal_rows
from shallows.data.sample import Sample
from shallows.data.splits import RowNumbers

MOST_ROWS, MOST_NUMBERS = 1 << 15, 1 << 22
"""Repeats are looked for on the host, in data of up to so many rows and cells."""
_NEAR = 0.01
"""Inputs that differ by less than this share of their range may be one setting, read twice."""
_NEIGHBOURS = 4
"""How many rows back, in a sorted order, a row's twin is looked for."""
_QUARTILE_ROWS = 500
_FEWEST_BATCHES = 8
"""Fewer, of equal size, would leave a fold with under two to judge by."""


@dataclass(frozen=True, eq=False)
class Repeats:
    """Which set of repeats each of the `readings` is in, and the `first` reading of each set."""

    readings: Sample
    sets: RowNumbers
    first: RowNumbers

    @classmethod
    def of(cls, rows: Sample, apart: NDArray[Any], *, are_labels: bool) -> Repeats:
        """Find the sets, none of which mixes values of `apart`."""
        x = np.column_stack([rows.x, apart])
        sets, first = equal_rows(x)
        near, leaders = _near_sets(x[first])
        sets, first = near[sets], first[leaders]
        if len(first) < len(x) > _FEWEST_BATCHES + 1:  # A handful is fitted exactly either way.
            differ = are_labels or len(equal_rows(np.column_stack([sets, rows.y]))[1]) > len(first)
            if differ and len(x) * _coincidences(rows.x[first]).prod() >= 1:
                sets = first = np.arange(len(x))
        return cls(rows, sets, first)

    def merged(self, data: Dataset, *, are_labels: bool) -> Dataset:
        """Return a row for each set, with its mean target and its total weight.

        That leaves the minimum of the loss where it was.
        """
        rows = self.readings
        x, y = (self._means(each) for each in (rows.x, rows.y))
        merged = Sample(self.first, x, y, np.bincount(self.sets, rows.weight).astype(float))
        # Labels that differ were drawn one by one, and their noise is known, so each is evidence.
        differ = are_labels & (y != rows.y[self.first]).any(axis=1)
        trials = np.where(differ, np.bincount(self.sets), 1).mean().item()
        return replace(merged.like(data), trials_a_row=trials)

    def with_scatter(self, merged: Dataset) -> Dataset:
        """Return some of the merged rows, with a note of how their readings vary about them."""
        kept = merged.split.keeps(self.sets) if merged.split else slice(None)
        rows, errors = self.readings, self.readings.y - self._means(self.readings.y)[self.sets]
        known = (rows.weight[:, None] * ~np.isnan(errors))[kept]
        squares = np.nansum(known * errors[kept] ** 2, axis=0)
        return replace(merged, spread=squares / np.maximum(known.sum(axis=0), np.finfo(float).tiny))

    def distinct(self) -> RowNumbers:
        """Return the readings that are not copies of others, set by set."""
        first = equal_rows(np.column_stack([self.sets, self.readings.y]))[1]
        return first[np.argsort(self.sets[first], kind="stable")]

    def _means(self, values: Numbers) -> Numbers:
        # Measured from one of their own, equal values stay exactly what they are.
        origin = np.full((len(self.first), values.shape[1]), np.nan)
        np.fmax.at(origin, self.sets, values)
        weight = self.readings.weight[:, None] * ~np.isnan(values)
        sums = np.zeros((len(origin), 2, values.shape[1]))
        terms = weight * np.nan_to_num(values - origin[self.sets]), weight
        np.add.at(sums, self.sets, np.stack(terms, axis=1))
        return np.asarray(origin + sums[:, 0] / sums[:, 1])


def batches_in(x: Numbers) -> RowNumbers | None:
    """Return each row's batch, if several columns keep to one value for a run of rows together.

    A column of evenly spaced numbers or of categories names the batches. Their effects are then
    what the user wants learnt, so there are none to return.
    """
    ordered = np.sort(x, axis=0)
    levels = 1 + np.count_nonzero(ordered[1:] != ordered[:-1], axis=0)
    x = x[:, recurs := (levels >= _FEWEST_BATCHES) & (2 * levels <= len(x))]
    for column in np.argsort(-levels[recurs], kind="stable")[:_NEIGHBOURS]:
        sets, first = equal_rows(x[:, [column]])
        chances = _coincidences(x[first][:, (x == x[first][sets]).all(axis=0)])
        if len(chances) > 1 and _FEWEST_BATCHES * np.sum(np.bincount(sets) ** 2) <= len(x) ** 2:
            is_named = np.isclose(chances * len(first), 1).any()
            return None if is_named or len(x) * chances.prod() >= 1 else sets
    return None


def independence(rows: Sample, batches: RowNumbers) -> float:
    """Return how many separate draws a row is worth, given what a batch shares beyond a trend."""
    x, y = (np.nan_to_num(each - np.nanmean(each, axis=0)) for each in (rows.x, rows.y))
    errors = y - x @ np.linalg.lstsq(x, y)[0]
    sums = np.array([np.bincount(batches, each) for each in errors.T])
    return float(np.nan_to_num(np.sum(errors**2) / np.sum(sums**2), nan=1).clip(max=1))


def _near_sets(x: Numbers) -> tuple[RowNumbers, RowNumbers]:
    """Do as `equal_rows` does for distinct rows that are nearly equal, if most rows are so."""
    x, leader = np.where(np.isnan(x), np.pi, x), np.arange(len(x))
    # Logarithmic above the lower quartile, or all but the top decades would pass for one setting.
    some = abs(x[:: 1 + len(x) // _QUARTILE_ROWS])
    sizes = np.sort(np.where(some > 0, some, 1 + abs(x).max(axis=0)), axis=0)
    x = np.arcsinh(x / sizes[np.count_nonzero(some, axis=0) // 4, np.arange(x.shape[1])])
    x = (x - x[0]) / np.maximum(np.ptp(x, axis=0), np.finfo(float).tiny)
    x = x.take(order := np.argsort(x @ np.random.default_rng(0).uniform(1, 2, x.shape[1])), axis=0)
    steps = np.abs(np.diff(x, axis=0)).max(axis=1, initial=0)
    if 2 * np.count_nonzero(steps < _NEAR) >= len(x) - 2 > 0:
        for back in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero(np.abs(x[back:] - x[:-back]).max(axis=1) < _NEAR)
            leader[near + back] = near
        while (leader != leader[leader]).any():
            leader = leader[leader]
        # Rows that are merely dense make long chains, or sets as wide as the gaps between them.
        gaps = steps[leader[1:] != leader[:-1]]
        if not len(gaps) or _NEIGHBOURS * np.abs(x - x[leader]).max() > np.median(gaps):
            leader = np.arange(len(x))
    return equal_rows(leader[np.argsort(order), None].astype(float))


def _coincidences(x: Numbers) -> Numbers:
    """Return for each column the chance that two rows have the same value by accident."""
    chances = np.ones(x.shape[1])
    for index, column in enumerate(x.T):
        values, counts = np.unique(column, return_counts=True)
        values = values[~np.isnan(values)]
        # Values that are unevenly spaced were drawn from more than are seen.
        gaps = np.diff(values)
        gaps = gaps[gaps > _NEAR / _NEIGHBOURS * gaps.sum()]
        filled = gaps.min() / gaps.mean() if len(gaps) else 1
        chances[index] = filled * np.sum((counts / len(x)) ** 2)
    return chances
