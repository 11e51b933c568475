"""Running through missing readings: where runs start, and what they take the missing ones to be."""

from __future__ import annotations

import numpy as np

from shallows.backend import Mask, Numbers
from shallows.series.delays import Delays
from shallows.series.simulator import Simulator
from shallows.series.stretches import Rows


class Readings:
    """Which outputs of one experiment were measured, and so which rows can be estimated.

    A model starts after a reading, once the readings span the rows that it looks back over. From
    there it runs until it needs an input that is missing. The row after each reading is an origin.

    Parameters
    ----------
    delays : Delays
    x, y : ndarray
        Of one length, with NaN for a gap.
    must_start : bool
        Whether the last rows are run even if the readings before them span too few rows.

    Attributes
    ----------
    is_driven : ndarray of bool
        For each row, whether the inputs that it reads are known.
    is_running : ndarray of bool
        For each row, whether it can be estimated.
    """

    def __init__(self, delays: Delays, x: Numbers, y: Numbers, must_start: bool = False) -> None:
        rows, self._delays, self._is_gap = np.arange(len(y)), delays, np.isnan(y)
        self.is_driven: Mask = rows >= delays.warmup
        if (is_missing := np.isnan(x).any(axis=1)).any():
            for delay in delays.inputs:
                self.is_driven &= ~np.roll(is_missing, delay)
        # For each row and output, the last reading before it, or -1.
        self._before = np.pad(_latest(~self._is_gap), ((1, 0), (0, 0)), constant_values=-1)
        if not delays.feedback:
            self.is_running = self._is_start = is_origin = self.is_driven
        else:
            first, last = _latest(~self.is_driven) + 1, self._before[:-1].max(axis=1)
            # Readings from before a gap in the inputs are too old to start from.
            oldest = np.where(first > delays.warmup, first - delays.depth, 0)
            spanning = self._before[np.maximum(rows - delays.depth + 1, 0)].min(axis=1)
            can_start = self.is_driven & (last == rows - 1) & (spanning >= oldest)
            if must_start and not can_start[first[-1] :].any():
                can_start[max(first[-1], last[-1] + 1) :][:1] = self._before[-1].min() >= oldest[-1]
            self.is_running = self.is_driven & (_latest(can_start) >= first)
            self._is_start = self.is_running & ~np.roll(self.is_running, 1)
            is_origin = self._is_start | (self.is_running & (last == rows - 1))
        self._origin = _latest(is_origin)

    def origins(self, rows: Rows, steps: int = 1) -> Rows:
        """Return where to run from, to estimate `rows` from readings at least `steps` before.

        Just after a start there are no such readings, and it is the start.
        """
        latest = self._origin[np.maximum(rows - min(steps, len(self._origin)) + 1, 0)]
        return np.asarray(np.maximum(latest, _latest(self._is_start)[rows]))

    def steps(self, rows: Rows, origins: Rows) -> Rows:
        """Return how far each row is from each output's last reading before its origin."""
        if not self._delays.feedback:
            return np.ones_like(self._before[rows])
        return np.asarray(rows[:, None] - self._before[origins])

    def filled(self, simulator: Simulator, x: Numbers, y: Numbers, origins: Rows) -> Numbers:
        """Return scaled `y` without the gaps that runs from some rising `origins` would read.

        No row depends on a reading that comes after an origin which reads that row.
        """
        y, depth = np.nan_to_num(y), self._delays.depth
        if not (self._delays.feedback and len(origins)):
            return y
        gaps = np.append(0, np.cumsum(self._is_gap.any(axis=1)))
        is_whole = gaps[:-1] == gaps[np.maximum(np.arange(len(y)) - depth, 0)]
        if is_whole[origins].all():
            return y
        after = len(y) - 1 - _latest(~self._is_gap[::-1])[::-1]
        self._interpolate(y, np.flatnonzero(self._is_start & ~is_whole), after)

        # Each run goes from an origin to the next reading. Nothing before a whole window matters.
        rows = np.arange(max(_latest(is_whole)[origins[0]], 0), origins[-1])
        begins, ends = self._origin[rows], np.minimum(after[rows].min(axis=1), len(y) - 1)
        is_run = self.is_running[rows] & self.is_running[ends] & (self._origin[ends] == begins)
        is_run &= (gaps[ends + 1] > gaps[begins]) & (begins >= rows[:1])
        rows, begins, ends = rows[is_run], begins[is_run], ends[is_run]
        # A run waits for those whose gaps it reads. Others go side by side, in one round.
        is_first = rows == begins
        number = np.cumsum(is_first)
        rounds = number - np.maximum.accumulate(np.where(is_first & is_whole[rows], number, 0))
        order = np.argsort(rounds, kind="stable")
        for these in np.split(order, np.flatnonzero(np.diff(rounds[order])) + 1):
            if len(these):
                self._bridge(simulator, x, y, rows[these], begins[these], ends[these])
        return y

    def _interpolate(self, y: Numbers, starts: Rows, after: Rows) -> None:
        """Fill the rows before `starts` with lines between earlier readings, level at the ends."""
        depth, outputs = self._delays.depth, np.arange(y.shape[1])
        rows, places = np.unique(starts[:, None] + np.arange(-depth, 0), return_index=True)
        left, right = self._before[rows + 1], after[rows]
        right = np.where(right < starts[places // depth, None], right, left)
        left = np.where(left < 0, right, left)
        share = (rows[:, None] - left) / np.maximum(right - left, 1)
        y[rows] = y[left, outputs] + share * (y[right, outputs] - y[left, outputs])

    def _bridge(
        self, simulator: Simulator, x: Numbers, y: Numbers, rows: Rows, begins: Rows, ends: Rows
    ) -> None:
        """Fill gaps with the model's run through them, tilted so that it meets the next reading.

        Untilted, the jump from an estimate to a reading would look like speed to a model that reads
        several outputs, and with a slow system each jump would be larger than the last.
        """
        run = simulator.estimates(x, y, rows, begins).median
        with np.errstate(all="ignore"):  # A run that overflows is reported with the results.
            miss = np.where(self._is_gap[ends], 0, y[ends] - run[np.searchsorted(rows, ends)])
            share = (rows - begins + 1) / (ends - begins + 1)
            y[rows] = np.where(self._is_gap[rows], run + share[:, None] * miss, y[rows])


def _latest(flags: Mask) -> Rows:
    """Return for each row the last one up to it that is flagged, or -1."""
    rows = np.arange(len(flags)).reshape(-1, *[1] * (flags.ndim - 1))
    return np.maximum.accumulate(np.where(flags, rows, -1))
