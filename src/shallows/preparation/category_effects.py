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
from shallows.data.sample import ROWS, Sample
from shallows.data.splits import RowNumbers, in_order
from shallows.network import Model
from shallows.preparation.intake import placed_inputs
from shallows.tables.table import ColumnStack

_FOLDS = 10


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

    features, appended = list(coding.features), []
    for index in lookups:
        column = features[index].column
        direction = sum(features[other].column == column for other in lookups if other < index)
        targets = _component(fitted, direction)
        values, effects = _effects(targets, columns[column], len(features[index].values))
        features[index] = replace(features[index], values=tuple(effects.tolist()))
        appended.append(values)
    x = placed_inputs(backend, ColumnStack((*columns, *appended)))
    if held is not None and held.x is fitted.x:
        held = replace(held, x=x)
    model = replace(model, input_scaling=replace(coding, features=tuple(features)))
    return model, replace(fitted, x=x), held


def _effects(
    targets: Iterator[tuple[RowNumbers, Numbers, Numbers]], codes: NDArray[Any], categories: int
) -> tuple[NDArray[np.float32], Numbers]:
    """Return each row's effect, from the other folds if it is fitted, and each category's."""
    # The last fold is that of the rows that are not fitted, and stays empty.
    counts, sums, squares = moments = np.zeros((3, _FOLDS + 1, categories))
    folds = np.full(len(codes), _FOLDS, np.uint8)
    rng = np.random.default_rng(0)
    for rows, weights, found in targets:
        folds[rows] = rng.integers(_FOLDS, size=len(rows))
        is_known = ~np.isnan(codes[rows])
        rows, weights, y = rows[is_known], weights[is_known], found[is_known]
        for power, moment in enumerate(moments):
            np.add.at(moment, (folds[rows], codes[rows].astype(int)), weights * y**power)

    count, total = counts.sum(axis=0), sums.sum(axis=0)
    seen, explained = np.count_nonzero(count), np.sum(total[count > 0] ** 2 / count[count > 0])
    within = (squares.sum() - explained) / max(count.sum() - seen, 1)
    between = (explained - seen * within) / max(count.sum(), 1)
    shrinkage = np.clip(within / max(between, np.finfo(float).eps), 0.1, 1000)
    effects = (total - sums) / (count - counts + shrinkage)

    values = np.full(len(codes), np.nan, np.float32)
    for rows in in_order(len(codes), ROWS):
        known = rows[~np.isnan(codes[rows])]
        values[known] = effects[folds[known], codes[known].astype(int)]
    return values, effects[_FOLDS]


def _component(data: Dataset, direction: int) -> Iterator[tuple[RowNumbers, Numbers, Numbers]]:
    """Yield rows' numbers, relative weights, and one principal component of their targets."""
    data, to_numpy = replace(data, x=data.y), data.backend.to_numpy  # The inputs need not be read.
    y = Sample.of(data).y
    y = np.where(np.isnan(y).all(axis=0), 0.0, y)
    low, high = np.nanquantile(y, [0.02, 0.98], axis=0)
    # Outliers are pulled in. A column that is mostly one value, such as a rare class, has none.
    reach = np.where(low < high, (high - low) / 2, np.inf)
    y = np.clip(y, low - reach, high + reach)
    mean, deviation = np.nanmean(y, axis=0), np.nanstd(y, axis=0)

    def standard(y: Numbers) -> Numbers:
        centred: Numbers = np.clip(y, low - reach, high + reach) - mean
        return np.nan_to_num(centred / np.where(deviation > 0, deviation, np.inf))

    axis = np.linalg.eigh(standard(y).T @ standard(y))[1][:, -1 - direction]
    for block in data.blocks():
        weights = to_numpy(block.row_weights())[:, 0] * data.rows_with_weight / data.total_weight
        kept = weights > 0
        yield block.numbers[kept], weights[kept], standard(to_numpy(block.y)[kept]) @ axis
