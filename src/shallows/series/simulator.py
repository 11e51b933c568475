"""Running a model's members from measured starting points, and combining them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shallows.backend import Array, Backend, Mask, Numbers
from shallows.series.combination import smooth_centre
from shallows.series.loop import Loop, Segments
from shallows.series.model import SeriesModel, octave
from shallows.series.stretches import Rows

_MEDIAN_SQUARE = 0.455
"""The median of the square of a standard normal variable."""


class Estimates(NamedTuple):
    """Scaled results, each with a last axis of outputs."""

    median: Numbers
    """The members' median, or their smooth centre if the model has a softness."""
    spread: Numbers
    """The variance among the members, measured so that a few stray ones do not count."""
    strayed: Mask
    """Where half of the members or more had reached the model's bounds, or overflowed."""


class Simulator:
    """A model on a backend. It takes and gives scaled values, on the host."""

    def __init__(self, model: SeriesModel, backend: Backend) -> None:
        self.model, self.backend = model, backend
        self._loop = Loop(backend, model.architecture, model.delays, model.limits)
        self._arrays = [backend.asarray(np.array(array)) for array in model.arrays]
        self._bounds = [backend.asarray(each[:, None]) for each in model.bounds]
        numbers = model.network.members * sum(model.architecture.sizes[1:])
        self._block_rows = backend.block_rows(2 * numbers + model.architecture.sizes[0])

    def runs(
        self, x: Numbers, y: Numbers, origins: Rows, steps: int
    ) -> Iterator[tuple[slice, slice, Estimates]]:
        """Simulate from each of `origins`, which are the first rows to estimate.

        Yields which steps and which origins a block covers, and its estimates as steps by origins.
        Steps past the end of `x` mean nothing.
        """
        backend, delays = self.backend, self.model.delays
        across = max(1, min(len(origins), self._block_rows // max(min(steps, 64), delays.depth)))
        down = max(self._block_rows // across, 1)
        for first in range(0, len(origins), across):
            these, past = slice(first, first + across), None
            for start in range(0, steps, down):
                now = slice(start, min(start + down, steps))
                rows = np.minimum(origins[these] + np.arange(start, now.stop)[:, None], len(x) - 1)
                segments = Segments.of(backend, delays, x, y, rows)
                if past is not None:
                    segments = segments._replace(past=past)
                series = self._loop(self._arrays, segments)
                past = series[-delays.depth :, ...]
                yield now, these, self._combined(series[delays.depth :, ...])

    def estimates(self, x: Numbers, y: Numbers, rows: Rows, origins: Rows) -> Estimates:
        """Estimate each of some rising `rows` by a simulation from its own origin."""
        shape = len(rows), self.model.outputs
        result = Estimates(np.empty(shape), np.empty(shape), np.empty(shape, dtype=bool))
        starts, which = np.unique(origins, return_inverse=True)
        steps = rows - origins
        # Origins that serve many steps are run apart from those that serve few.
        needed = np.zeros(len(starts), dtype=np.intp)
        np.maximum.at(needed, which, steps + 1)
        classes = octave(needed)
        for chosen in (classes == each for each in np.unique(classes)):
            served = np.flatnonzero(chosen[which])
            keys = (np.cumsum(chosen) - 1)[which[served]]
            longest = int(needed[chosen].max())
            ranks = keys * longest + steps[served]
            for now, these, block in self.runs(x, y, starts[chosen], longest):
                last = these.start + block.median.shape[1] - 1
                ends = these.start * longest + now.start, last * longest + now.stop
                near = slice(*np.searchsorted(ranks, ends))
                step, key = steps[served[near]] - now.start, keys[near] - these.start
                is_here = (step >= 0) & (step < len(block.median))
                for whole, part in zip(result, block, strict=True):
                    whole[served[near][is_here]] = part[step[is_here], key[is_here]]
        return result

    def _combined(self, series: Array) -> Estimates:
        backend, xp, (low, high) = self.backend, self.backend.xp, self._bounds
        members = xp.permute_dims(series, (0, 3, 1, 2))
        if (softness := self.model.smoothing) is None:
            median = self._median(members)
        else:
            median = backend.fuse(smooth_centre)(series, softness=softness, axis=2)[:, :, 0, :].mT
        spread = self._median((members - median[..., None]) ** 2) / _MEDIAN_SQUARE
        is_sound = (members > low) & (members < high)
        strayed = 2 * xp.count_nonzero(is_sound, axis=-1) <= members.shape[-1]
        return Estimates(*map(backend.to_numpy, (median, spread, strayed)))

    def _median(self, values: Array) -> Array:
        ordered, count = self.backend.xp.sort(values, axis=-1), values.shape[-1]
        return ordered[..., (count - 1) // 2] / 2 + ordered[..., count // 2] / 2
