"""Widening a trained network for the categories that new rows bring."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from shallows.arguments import warn
from shallows.backend import Numbers
from shallows.coding import Coding, Feature
from shallows.data.statistics import ColumnStatistics
from shallows.network import Model
from shallows.network.core import inside
from shallows.network.posterior import Posterior
from shallows.tables.cells import Series, category_name, folded
from shallows.tables.column_kinds import ValueCounts
from shallows.tables.columns import Column
from shallows.tables.table import Table, column_label

_MOST_NEW = 100
"""The most categories that a column gains at once, since each widens the first layer."""
_VAGUE = 10.0
"""A new weight's prior deviation. Scaled weights are about 1, so the new rows alone decide it."""


def with_new_categories(model: Model, table: Table) -> Model:
    """Return the model with an indicator for each category that it does not know yet.

    An indicator is 0 on all other rows, so their predictions and error bars stay as they are.
    """
    is_reduced = model.core and model.core.side == "input"
    room = 0 if 0 in model.architecture.frozen or is_reduced or model.max_weights else _MOST_NEW
    for index, series in enumerate(table.series()):
        column = model.input_scaling.columns[index]
        where = f"x's {column_label(model.columns, index)}"
        names = _unseen(column, series, where) if column.kind == "category" else []
        if names[room:]:
            why = "the inputs are reduced" if is_reduced else "the first layer is frozen"
            why = "max_weights limits the network" if model.max_weights else why
            why = f"only {room} are added at once" if room else why
            warn(f"{where} has the new category {names[room]!r:.60}, a gap for now, as {why}.")
        if names[:room]:
            model = _widened(model, index, sorted(names[:room]))
    return model


def unlearnt_categories(coding: Coding, high: Numbers) -> set[tuple[int, float]]:
    """Return the column and index of each indicator that was never 1, given each input's `high`."""
    is_off = high / coding.gain + coding.offset < 0.5
    pairs = zip(coding.features, is_off, strict=True)
    return {(each.column, each.values[0]) for each, off in pairs if off and each.kind == "is"}


def widened_statistics(earlier: ColumnStatistics, inputs: int) -> ColumnStatistics:
    """Return the statistics of earlier rows with indicators added, which were 0 on all of them."""
    added = (0, inputs - len(earlier.mean))
    arrays = earlier.low, earlier.high, earlier.mean, earlier.deviation
    low, high, mean, deviation = (np.pad(each, added) for each in arrays)
    if tails := earlier.tails:
        sample = np.pad(tails.sample, [(0, 0), added])
        tails = replace(tails, sample=sample, low=low, high=high, earlier=None)
    weight = np.pad(earlier.weight, added, "maximum")
    return ColumnStatistics(weight, low, high, mean, deviation, tails)


def _unseen(column: Column, series: Series, where: str) -> list[str]:
    """Return the names that are not among the column's categories, the commonest first."""
    counts: Counter[str] = Counter()
    if np.isnan(column.numbers(series, where)).any():
        known = {*map(folded, column.categories)}
        for value, count in ValueCounts(series, where).counts.items():
            if folded(name := category_name(value)) not in known:
                counts[name] += count
    return [name for name, _ in counts.most_common()]


def _widened(model: Model, index: int, names: list[str]) -> Model:
    """Add categories to a column, and their indicators after the first layer's other inputs."""
    old, architecture, count = model.input_scaling, model.architecture, len(names)
    columns, known = list(old.columns), len(old.columns[index].categories)
    columns[index] = replace(columns[index], categories=(*columns[index].categories, *names))
    features = [
        replace(each, values=each.values + (float(mean),) * count)
        if (each.column, each.kind) == (index, "lookup")
        else each
        for each, mean in zip(old.features, old.offset, strict=True)
    ]
    features += [Feature(index, "is", (known + k,)) for k in range(count)]
    plain = Coding(np.zeros(count), np.ones(count))
    offset, gain, low, high, softness = np.hstack([old.arrays, plain.arrays])
    coding = Coding(offset, gain, low, high, softness, tuple(columns), tuple(features), old.fills)
    coding = coding.with_gaps_in(old.gap_columns)

    # Its weights undo the other indicators' being 0, so a category starts as the average one.
    is_rival = [(each.column, each.kind) == (index, "is") for each in old.features]
    inputs, units = architecture.sizes[:2]
    start = (is_rival * old.offset * old.gain) @ architecture.split(np, model.weights)[0]
    weights = np.insert(model.weights, [inputs * units] * count * units, np.tile(start, count), 1)
    return replace(
        model,
        architecture=replace(architecture, sizes=(inputs + count, *architecture.sizes[1:])),
        weights=weights,
        input_scaling=coding,
        posterior=model.posterior and _widened_posterior(model, model.posterior, count),
        extent=None if model.extent is None else np.pad(model.extent, [(0, 0), (0, count)]),
        core=model.core and replace(model.core, model=_widened(inside(model), index, names)),
    )


def _widened_posterior(model: Model, posterior: Posterior, count: int) -> Posterior:
    (inputs, units, *later), root = model.architecture.sizes, posterior.root
    if root.shape[-1] == model.architecture.weight_count:
        place, added = inputs * units, count * units
    else:  # It covers the last layer's last inputs, and so the new ones if that is also the first.
        place, added = root.shape[-1] - 1, 0 if later else count
    root = np.insert(np.insert(root, [place] * added, 0, axis=1), [place] * added, 0, axis=2)
    new = np.arange(place, place + added)
    root[:, new, new] = _VAGUE / np.sqrt(posterior.noise.mean(axis=1, keepdims=True))
    return replace(
        posterior,
        root=root,
        low=np.pad(posterior.low, (0, count)),
        high=np.pad(posterior.high, (0, count)),
        relevance=np.pad(posterior.relevance, (0, count), constant_values=1),
        sources=posterior.sources + count * (posterior.sources == inputs),
    )
