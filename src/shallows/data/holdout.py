"""Choosing the rows to hold out for validation.

The draw is systematic: one item is taken from each interval of about ``1 / fraction``, so sorted
data is covered evenly, and an item keeps its side when more are appended. The items are the rows,
the rows of each class in turn, or whole groups of rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from shallows.backend import Mask, Numbers
from shallows.data.dataset import Dataset
from shallows.data.hashing import hashed
from shallows.data.splits import RowNumbers, Split


def drawn_rows(data: Dataset, fraction: float, seed: int, *, stratified: bool) -> Split:
    """Hold out a `fraction` of the rows that have weight; if `stratified`, of each class's."""
    starts, counts = zip(*data.map(partial(_class_counts, stratified=stratified)), strict=True)
    totals = np.sum(counts, axis=0)
    # A class keeps all its rows if its share to hold out rounds to none, or if it has only one.
    gives = (totals * fraction >= 0.5) & (totals > 1) if stratified else totals > 0
    if not gives.any():
        return drawn_rows(data, fraction, seed, stratified=False)
    lengths = {k: _interval(totals[k], fraction, "rows") for k in np.flatnonzero(gives).tolist()}
    earlier = dict(zip(starts, np.cumsum(counts, axis=0) - counts, strict=True))
    draw = partial(_draw, stratified=stratified, lengths=lengths, earlier=earlier, seed=seed)
    return Split.joined(data.map(draw), len(data))


def numbered(groups: Any, rows: int) -> RowNumbers:
    """Return a number for each row's group, given its label."""
    labels = np.asarray(groups)
    if labels.shape != (rows,):
        raise ValueError(
            f"groups has shape {labels.shape}, but needs a label for each of {rows} rows."
        )
    labels = labels.astype(str) if labels.dtype == object else labels
    return np.unique(labels, return_inverse=True)[1]


def drawn_groups(groups: RowNumbers, fraction: float, seed: int) -> Split:
    """Hold out a `fraction` of the groups."""
    _, firsts, group = np.unique(groups, return_index=True, return_inverse=True)
    order = np.argsort(np.argsort(firsts))
    is_held = _is_drawn(order, _interval(len(firsts), fraction, "groups"), seed)
    return Split.holding([np.flatnonzero(is_held[group])], 0, len(groups))


def drawn_folds(y: Numbers, groups: RowNumbers, folds: int, seed: int) -> RowNumbers:
    """Return each row's fold. Whole groups are dealt out in the order of their targets."""
    groups = np.unique(groups, return_inverse=True)[1]
    place = np.nan_to_num(y[:, 0] if y.shape[1] == 1 else y @ np.arange(y.shape[1]))
    rng, count = np.random.default_rng(seed), groups.max() + 1
    order = np.lexsort([rng.random(count), np.bincount(groups, place) / np.bincount(groups)])
    hands = rng.permuted(np.tile(np.arange(folds), (-(-count // folds), 1)), axis=1)
    return np.asarray(hands.ravel()[np.argsort(order)][groups])


def listed_rows(numbers: Any, rows: int) -> Split:
    """Hold out the rows with these numbers."""
    if (wrong := numbers[(numbers < 0) | (numbers >= rows)]).size:
        raise ValueError(f"validation names row {wrong[0]}, but rows run from 0 to {rows - 1}.")
    if len(np.unique(numbers)) == rows:
        raise ValueError(f"validation names all {rows} rows, which leaves none to train on.")
    return Split.holding([numbers.astype(np.intp)], 0, rows)


def _interval(count: int, fraction: float, items: str) -> Fraction:
    """Return how many items there are for each that is held out. At least one is."""
    length = min(1 / Fraction(float(fraction)), Fraction(int(count))).limit_denominator(1000)
    if count * (1 - 1 / length) < 1:
        raise ValueError(
            f"Holding out {fraction} for validation leaves none of the {count} {items} to train "
            "on. Hold out less, or nothing."
        )
    return length


def _is_drawn(ranks: RowNumbers, length: Fraction, seed: int, stratum: int = 0) -> Mask:
    span, intervals = length.as_integer_ratio()
    interval = ranks * intervals // span
    start, stop = (-(-edge * span // intervals) for edge in (interval, interval + 1))
    key = int(np.random.SeedSequence([seed, stratum]).generate_state(1, np.uint64)[0])
    return np.asarray(
        ranks == start + (hashed(interval, key) >> 33).astype(np.intp) % (stop - start)
    )


def _classes(part: Dataset, stratified: bool) -> Iterator[tuple[RowNumbers, RowNumbers]]:
    """Yield the numbers of the rows that have weight, and each one's class, in blocks."""
    for block in part.blocks():
        y = part.backend.to_numpy(block.y)
        classes = (y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0] > 0.5) * int(stratified)
        kept = block.has_weight()
        yield block.numbers[kept], classes[kept]


def _class_counts(part: Dataset, stratified: bool) -> tuple[int, RowNumbers]:
    size = max(part.outputs, 2)
    counts = (np.bincount(classes, minlength=size) for _, classes in _classes(part, stratified))
    return part.first, sum(counts, np.zeros(size, dtype=np.intp))


def _draw(
    part: Dataset,
    stratified: bool,
    lengths: dict[int, Fraction],
    earlier: dict[int, RowNumbers],
    seed: int,
) -> Split:
    def held() -> Iterator[RowNumbers]:
        seen = earlier[part.first].copy()
        for numbers, classes in _classes(part, stratified):
            for k in lengths.keys() & set(np.unique(classes).tolist()):
                rows = numbers[classes == k]
                yield rows[_is_drawn(seen[k] + np.arange(len(rows)), lengths[k], seed, k)]
                seen[k] += len(rows)

    return Split.holding(held(), part.first, part.first + len(part))
