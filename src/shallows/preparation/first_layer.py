"""Choosing the first layer's inputs for a new network's columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from shallows.backend import Array, Mask, Numbers
from shallows.coding import Coding, Feature
from shallows.coding.features import FeatureKind
from shallows.network import Model
from shallows.network.initialisation import random_start
from shallows.tables.columns import ROWS_AT_ONCE, Column

_INDICATORS = 16, 128
_ROWS_AN_INDICATOR = 12
"""A column's commonest categories get an input each: the first number of them in any case, and up
to the second if they have so many rows. Fewer rows say little more than their mean does."""
MOST_LOOKUPS = 3
"""The most inputs that tell the effects of a column's categories, if some have no input."""
_OVERLAP = 50
"""Of every so many steps, one more on each side blurs into a step. It suits sines in noise."""
_PERIODS = 1.0, 7.0, 365.2425
"""The cycles of a date, in days."""


def with_features(
    model: Model,
    columns: Sequence[Column],
    x: Array,
    has_gaps: Mask,
    targets: int,
    days: Iterable[Feature] = (),
) -> Model:
    """Return the model with these columns and, if it is new, a first layer that takes them.

    `x` is their numbers, and `targets` is how many free numbers each row's targets have. The
    `days` of the month are those that are known to matter already.
    """
    coding = model.input_scaling
    if "input" not in model.awaits_scaling:
        is_same = coding.columns == columns
        return (
            model
            if is_same
            else replace(model, input_scaling=replace(coding, columns=tuple(columns)))
        )
    features = list(days)
    for index, column in enumerate(columns):
        if column.kind in ("number", "date"):
            features += _waves(index, column.period) if column.period else [Feature(index)]
        if column.kind == "date" and not column.period:
            features += _cycles(index, x[:: len(x) // 2000 + 1, index])
        if column.kind == "category":
            features += _of_categories(index, _counts(x, index, len(column.categories)), targets)
        if has_gaps[index] and column.kind != "unused":
            features.append(Feature(index, "gap"))
    features.sort(key=lambda feature: get_args(FeatureKind).index(feature.kind))
    width = len(features)
    coding = Coding(
        np.zeros(width), np.ones(width), columns=tuple(columns), features=tuple(features)
    )
    return with_first_layer(model, coding)


def _waves(index: int, period: float) -> list[Feature]:
    return [Feature(index, "wave", (period, phase)) for phase in (0.0, 0.25)]


def _cycles(index: int, days: Numbers) -> Iterator[Feature]:
    """Yield a sine and a cosine for each cycle that the dates go around at least twice."""
    days = days[~np.isnan(days)]
    for period in _PERIODS:
        is_repeated = len(days) and np.ptp(days) >= 1.9 * period
        # Dates that are all at one point of a cycle, such as midnight, say nothing of the rest.
        if is_repeated and abs(np.exp(2j * np.pi * days / period).mean()) < 0.99:
            yield from _waves(index, period)


def _counts(x: Array, index: int, categories: int) -> Numbers:
    counts = np.zeros(categories)
    for start in range(0, len(x), ROWS_AT_ONCE):
        codes = x[start : start + ROWS_AT_ONCE, index]
        counts += np.bincount(codes[~np.isnan(codes)].astype(int), minlength=categories)
    return counts


def _of_categories(index: int, counts: Numbers, targets: int) -> Iterator[Feature]:
    # One of two categories says all that both would.
    count = np.clip(np.sum(counts >= _ROWS_AN_INDICATOR), *_INDICATORS)
    commonest = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else count]
    yield from (Feature(index, "is", (int(code),)) for code in np.sort(commonest))
    if len(counts) > count:  # `with_category_effects` fills these in.
        yield from [Feature(index, "lookup", (0.0,) * len(counts))] * min(targets, MOST_LOOKUPS)


def with_steps(coding: Coding, x: Numbers, count: int) -> Coding:
    """Return a new model's coding with so many smooth steps for each column of numbers.

    They divide the sample `x` into bins of equal rows. A linear network on them is a sum of curves.
    """
    features = list(coding.features)
    for column in (each.column for each in coding.features if each.kind == "value"):
        values = np.sort(x[~np.isnan(x[:, column]), column])
        edges = np.unique(values[np.linspace(0, len(values) - 1, count + 1).round().astype(int)])
        if len(edges) > 2:
            # Many steps overlap, so that their sum is smooth and does not follow single rows.
            gaps, blur = np.diff(edges), len(edges) // _OVERLAP
            widths = np.convolve(np.pad(gaps, blur, "edge"), np.ones(2 * blur + 1) / 2, "valid")
            pairs = zip(edges[:-1] + gaps / 2, widths / np.sqrt(2 * blur + 1), strict=True)
            features += [Feature(column, "step", tuple(map(float, pair))) for pair in pairs]
    zeros = np.zeros(len(features))
    return Coding(
        zeros, zeros + 1, columns=coding.columns, features=tuple(features), fills=coding.fills
    ).with_gaps_in(coding.gap_columns)


def with_first_layer(model: Model, coding: Coding) -> Model:
    """Return the model with this coding, and with first weights drawn anew if the width changes."""
    old, width = model.architecture, len(coding.features)
    if width == old.sizes[0]:
        return replace(model, input_scaling=coding)
    new = replace(old, sizes=(width, *old.sizes[1:]))
    first = random_start(new, model.members, model.seed)[:, : width * old.sizes[1]]
    rest = model.weights[:, old.sizes[0] * old.sizes[1] :]
    weights = np.concatenate([first, rest], axis=1, dtype=model.dtype)
    return model.edited(architecture=new, weights=weights, input_scaling=coding)
