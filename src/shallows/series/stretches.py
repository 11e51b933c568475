"""Records as one array of rows, and the stretches of it that are fitted or held out."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Mask, Numbers
from shallows.series.delays import Delays

Rows = NDArray[np.intp]

_LEAST_FILL = 0.6
"""Segments share a block, padded to one length, if they are at least this much of its longest."""
_RECENT = 0.5 ** np.arange(8)
"""How much it matters to a simulation that each of the rows before it was measured."""


@dataclass(frozen=True, eq=False)
class Stretches:
    """Experiments end to end, with a row of NaN before each, and which of the rows count.

    Attributes
    ----------
    x, y : ndarray
        Rows by inputs and by outputs. Between its readings, an output is interpolated.
    counts : ndarray of bool
        The rows to estimate. The rows before a stretch of them supply its starting values.
    known : ndarray of bool
        The cells of `y` that are readings. Only those have errors.
    starts : ndarray of bool
        The rows that a simulation may start at, since the outputs before them are well known.
    spacing : int
        The usual number of rows from one reading of an output to its next.
    hints : ndarray
        Rows by signals that foretell a part of each error, but do not act through the plant.
    """

    x: Numbers
    y: Numbers
    counts: Mask
    known: Mask
    starts: Mask
    spacing: int
    hints: Numbers

    @classmethod
    def of(cls, xs: Sequence[Numbers], ys: Sequence[Numbers]) -> Stretches:
        """Join experiments. A gap in `x` splits one, but a simulation runs through a gap in `y`."""
        filled, distances = zip(*map(_interpolated, ys), strict=True)
        x, y, distance = (
            np.concat([part for a in side for part in (np.full((1, a.shape[1]), np.nan), a)])
            for side in (xs, filled, distances)
        )
        known, counts = distance == 0, ~(np.isnan(x).any(axis=1) | np.isnan(y).any(axis=1))
        doubt = np.convolve(np.nan_to_num(distance).sum(axis=1), np.r_[0, _RECENT])[: len(y)]
        follows = np.roll(known.any(axis=1) | ~counts, 1)
        starts = follows & (doubt <= np.median(doubt[follows]))
        gaps = np.concat([np.diff(np.flatnonzero(each)) for each in known.T])
        spacing = int(np.bincount(gaps, minlength=2)[1:].argmax()) + 1
        return cls(x, y, counts, known, starts, spacing, x[:, :0])

    @property
    def rows(self) -> int:
        """How many rows count."""
        return int(self.counts.sum())

    @property
    def readings(self) -> int:
        """How many readings those rows have."""
        return int(self.known[self.counts].sum())

    @property
    def spans(self) -> Rows:
        """Where each stretch starts and stops."""
        return np.flatnonzero(np.diff(self.counts, prepend=False, append=False)).reshape(-1, 2)

    @property
    def longest(self) -> int:
        """The length of the longest stretch."""
        return int(np.diff(self.spans).max(initial=0))

    @cached_property
    def paired(self) -> Stretches | None:
        """Only the readings that follow another at the usual spacing, if most of them do."""
        rest = replace(self, known=self.known & np.roll(self.known, self.spacing, axis=0))
        return rest if 2 * rest.readings > self.readings else None

    def where(self, counts: Mask) -> Stretches:
        """Return those of the rows that `counts` marks."""
        return replace(self, counts=self.counts & counts)

    def after(self, warmup: int) -> Stretches:
        """Drop the first rows of each stretch, which have too little past to be estimated."""
        rows = np.arange(len(self.counts))
        return self.where(rows - np.maximum.accumulate(np.where(self.counts, -1, rows)) > warmup)

    def startable(self) -> Stretches:
        """Drop the first rows of each stretch, as far as a simulation cannot start at them.

        If that would leave no reading, a doubtful start is better than none.
        """
        before = np.maximum.accumulate(np.where(self.counts, -1, np.arange(len(self.counts))))
        rest = self.where(self.origins() > before)
        return rest if rest.readings else self

    def origins(self) -> Rows:
        """Return for each row the latest at which a simulation of it may start."""
        return np.maximum.accumulate(np.where(self.starts, np.arange(len(self.starts)), 0))

    def regressors(self, delays: Delays, rows: Rows) -> Numbers:
        """Return the measured regressors of some rows."""
        lines = (self.x, delays.inputs), (self.y, delays.feedback)
        return np.hstack([signal[rows - delay] for signal, line in lines for delay in line])

    def sample(self, most: int) -> Rows:
        """Return the rows that count, or as many as `most` of them from all over the record."""
        rows = np.flatnonzero(self.counts)
        if len(rows) <= most:
            return rows
        return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))

    def thinned(self, rows: int, length: int, turn: int) -> Stretches:
        """Return about so many rows, in pieces of at most `length` from all over the record.

        Each `turn` takes other pieces, as far as there are any.
        """
        if self.rows <= rows:
            return self
        pieces = self.segments(length)
        every = self.rows / rows
        places = (np.arange(0, len(pieces), every) + turn).astype(np.intp) % len(pieces)
        chosen = np.zeros_like(self.counts)
        for start, stop in pieces[places]:
            chosen[start:stop] = True
        return self.where(chosen)

    def folds(self, count: int) -> list[Mask]:
        """Deal the rows into folds of about one size, as whole stretches where those are short."""
        size = self.rows / count
        parts = [
            part
            for start, stop in self.spans
            for part in _cut(start, stop, math.ceil((stop - start) / size - 0.25))
        ]
        folds, sizes = np.zeros((count, len(self.counts)), dtype=bool), np.zeros(count)
        for start, stop in sorted(parts, key=lambda part: part[0] - part[1]):
            emptiest = sizes.argmin()
            folds[emptiest, start:stop] = True
            sizes[emptiest] += stop - start
        return sorted((fold for fold in folds if fold.any()), key=np.argmax, reverse=True)

    def blocks(self, horizon: int, most_rows: int) -> Iterator[tuple[Rows, Mask]]:
        """Cut the stretches into segments of at most `horizon` rows, and group them by length.

        Yields the rows of each group as steps by segments, and which of them are not padding.
        """
        starts, stops = self.segments(horizon).T
        order = np.argsort(starts - stops, kind="stable")
        starts, lengths = starts[order], (stops - starts)[order]
        while len(starts):
            alike = np.count_nonzero(lengths >= _LEAST_FILL * lengths[0])
            count = math.ceil(alike / math.ceil(alike / max(most_rows // lengths[0], 1)))
            steps = np.arange(lengths[0])[:, None]
            yield starts[:count] + np.minimum(steps, lengths[:count] - 1), steps < lengths[:count]
            starts, lengths = starts[count:], lengths[count:]

    def segments(self, length: int) -> Rows:
        """Return where each segment starts and stops. One that ends in a gap runs on past it."""
        firsts, stops = self.spans.T
        cuts = np.concat([_cut(a, b, math.ceil((b - a) / length))[:, 0] for a, b in self.spans])
        cuts = np.union1d(firsts, self.origins()[cuts])
        cuts = cuts[self.counts[cuts]]
        ends = stops[np.searchsorted(stops, cuts, side="right")]
        return np.column_stack([cuts, np.minimum(np.append(cuts[1:], stops[-1]), ends)])


def _interpolated(y: Numbers) -> tuple[Numbers, Numbers]:
    """Return one experiment with lines between its readings, and each cell's distance from one."""
    rows, (filled, distance) = np.arange(len(y)), np.full((2, *y.shape), np.nan)
    for column, values in enumerate(y.T):
        if len(read := np.flatnonzero(~np.isnan(values))):
            filled[:, column] = np.interp(rows, read, values[read], np.nan, np.nan)
            after = np.minimum(np.searchsorted(read, rows), len(read) - 1)
            distance[:, column] = np.minimum(abs(read[after] - rows), abs(rows - read[after - 1]))
    return filled, distance


def _cut(start: int, stop: int, parts: int) -> Rows:
    """Return where each of some nearly equal parts starts and stops."""
    parts = min(max(parts, 1), stop - start)
    edges = start + np.arange(parts + 1) * (stop - start) // parts
    return np.column_stack([edges[:-1], edges[1:]])
