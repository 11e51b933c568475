"""The effect of each category on the targets, for columns with too many to give each an input.

An effect is the mean target of the category's rows, shrunk toward that of all rows as far as it
may be chance (Micci-Barreca, 2001). A training row is given the effect that other rows show, since
its own target would make that input look better than it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Numbers
from shallows.data.dataset import Dataset
from shallows.network import Model
from shallows.preparation.intake import placed_inputs
from shallows.tables.table import ColumnStack

_FOLDS = 10
_SAMPLE_ROWS = 4000
"""About so many rows decide how the targets are standardised."""


def with_category_effects(
    model: Model, fitted: Dataset, held: Dataset | None
) -> tuple[Model, Dataset, Dataset | None]:
    """Fill in a new model's lookups from the `fitted` rows.

    Each row's value for each lookup is appended to x, where the `Encoder` takes it from.
    """
    coding, backend = model.input_scaling, fitted.backend
    lookups = [index for index, each in enumerate(coding.features) if each.kind == "lookup"]
    if not lookups or "input" not in model.awaits_scaling:
        return model, fitted, held
    x = fitted.x
    columns = x.columns if isinstance(x, ColumnStack) else tuple(backend.to_numpy(x).T)
    targets = _StandardTargets(fitted)

    features, appended = list(coding.features), []
    for index in lookups:
        column = features[index].column
        direction = sum(features[other].column == column for other in lookups if other < index)
        values, effects = _effects(targets, columns[column], len(features[index].values), direction)
        features[index] = replace(features[index], values=tuple(effects.tolist()))
        appended.append(values)
    x = placed_inputs(backend, ColumnStack((*columns, *appended)))
    if held is not None and held.x is fitted.x:
        held = replace(held, x=x)
    model = replace(model, input_scaling=replace(coding, features=tuple(features)))
    return model, replace(fitted, x=x), held


def _effects(
    targets: _StandardTargets, codes: NDArray[Any], categories: int, direction: int
) -> tuple[NDArray[np.float32], Numbers]:
    """Return each row's effect, from the other folds if it is fitted, and each category's."""
    # The last fold is that of the rows that are not fitted, and stays empty.
    counts, sums, squares = moments = np.zeros((3, _FOLDS + 1, categories))
    folds = np.full(len(codes), _FOLDS, np.uint8)
    rng = np.random.default_rng(0)
    for rows, weights, found in targets.blocks():
        folds[rows] = rng.integers(_FOLDS, size=len(rows))
        is_known = ~np.isnan(codes[rows])
        rows, weights, y = rows[is_known], weights[is_known], found[is_known, direction]
        for power, moment in enumerate(moments):
            np.add.at(moment, (folds[rows], codes[rows].astype(int)), weights * y**power)

    count, total = counts.sum(axis=0), sums.sum(axis=0)
    seen, explained = np.count_nonzero(count), np.sum(total[count > 0] ** 2 / count[count > 0])
    within = (squares.sum() - explained) / max(count.sum() - seen, 1)
    between = (explained - seen * within) / max(count.sum(), 1)
    shrinkage = np.clip(within / max(between, np.finfo(float).eps), 0.1, 1000)
    effects = (total - sums) / (count - counts + shrinkage)

    values = np.full(len(codes), np.nan, np.float32)
    for start in range(0, len(codes), _SAMPLE_ROWS):
        known = start + np.flatnonzero(~np.isnan(codes[start : start + _SAMPLE_ROWS]))
        values[known] = effects[folds[known], codes[known].astype(int)]
    return values, effects[_FOLDS]


class _StandardTargets:
    """The principal components of the standardised targets, with outliers pulled in."""

    def __init__(self, data: Dataset) -> None:
        numbers = np.arange(len(data), dtype=np.int32)[:, None]
        self._data, step = (
            replace(data, x=data.backend.asarray(numbers)),
            data.rows // _SAMPLE_ROWS + 1,
        )
        samples = [
            (weights[::step].copy(), y[::step].copy()) for _, weights, y in self._raw_blocks()
        ]
        weights, y = map(np.concatenate, zip(*samples, strict=True))
        y = np.where(np.isnan(y).all(axis=0), 0.0, y)
        low, high = np.nanquantile(y, [0.02, 0.98], axis=0)
        # A column that is mostly one value, such as a rare class, has no outliers.
        reach = np.where(low < high, (high - low) / 2, np.inf)
        self._limits, self._mean_weight = (low - reach, high + reach), weights.mean()
        y = np.clip(y, *self._limits)
        self._mean, deviation = np.nanmean(y, axis=0), np.nanstd(y, axis=0)
        self._deviation = np.where(deviation > 0, deviation, np.inf)
        self._directions = np.linalg.eigh(self._standard(y).T @ self._standard(y))[1][:, ::-1]

    def blocks(self) -> Iterator[tuple[NDArray[np.int32], Numbers, Numbers]]:
        """Yield the rows' numbers, their weights over the mean weight, and their components."""
        for rows, weights, y in self._raw_blocks():
            yield rows, weights / self._mean_weight, self._standard(y) @ self._directions

    def _standard(self, y: Numbers) -> Numbers:
        standard: Numbers = (np.clip(y, *self._limits) - self._mean) / self._deviation
        return np.nan_to_num(standard)

    def _raw_blocks(self) -> Iterator[tuple[NDArray[np.int32], Numbers, Numbers]]:
        to_numpy = self._data.backend.to_numpy
        for block in self._data.blocks():
            y = to_numpy(block.y).astype(float)
            weights = np.ones(len(y)) if block.weight is None else to_numpy(block.weight)[:, 0]
            counts = (weights > 0) & ~np.isnan(y).all(axis=1)
            yield to_numpy(block.x)[counts, 0], weights[counts], y[counts]
