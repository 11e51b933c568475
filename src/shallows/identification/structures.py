"""The networks that are tried on a record: their delays, their coordinates and their starts."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import reduce

import numpy as np
import scipy

from shallows.backend import Mask, Numbers
from shallows.network import Architecture
from shallows.series import Delays, linear
from shallows.series.loop import WithShortcut
from shallows.series.narx import SeriesDesign
from shallows.series.objective import Coordinates
from shallows.series.stretches import Stretches

ORDERS = (2, 4, 8)
UNITS = 8
_LONGEST_MEMORY = 64
_SEASONS = 2
"""How many seasons back a seasonal model may read."""
LEAST_ROWS = 10
"""Two rows for each fold."""
_WHITENING = 0.25
"""Features are scaled by their variance to minus this power. At 0.5, they would all be alike.

Delayed copies of a smooth signal are nearly equal, and the dynamics lie in their small differences.
But so does the noise, which full whitening would make as loud as the signal.
"""


class Start(Enum):
    """What a network's weights are at first."""

    ARX = "from the linear model, with small hidden layers to correct it"
    RANDOM = "with no linear part, so that the hidden layers carry the dynamics"


@dataclass(frozen=True)
class Structure:
    """The delays that a candidate reads: a line for each input, and one for all the outputs.

    With `differences`, it reads and estimates the outputs' changes over each of those numbers of
    rows in turn. It then knows nothing of their level, which suits an integrator or a trend.
    """

    inputs: tuple[tuple[int, ...], ...]
    feedback: tuple[int, ...]
    differences: tuple[int, ...] = ()

    @property
    def delays(self) -> Delays:
        spans = np.flatnonzero(self._change).tolist()
        feedback = {delay + span for delay in (0, *self.feedback) for span in spans} - {0}
        inputs = {delay for line in self.inputs for delay in line}
        return Delays(tuple(sorted(inputs)), tuple(sorted(feedback)))

    @property
    def _change(self) -> Numbers:
        """The weights on an output's present and past that give what is modelled."""
        factors = (np.r_[1, np.zeros(span - 1), -1] for span in self.differences)
        return reduce(np.convolve, factors, np.ones(1))

    def features(self, outputs: int) -> tuple[Numbers, Numbers]:
        """Return the matrices from its regressors to what it reads, and to what it adds to."""
        delays, change = self.delays, self._change
        lines = np.zeros((1 + len(self.feedback), delays.depth + 1))
        for line, delay in zip(lines, (0, *self.feedback), strict=True):
            line[delay : delay + len(change)] = change
        inputs = np.diag(self.reads(delays, outputs)[: len(delays.inputs) * len(self.inputs)])
        both = scipy.linalg.block_diag(
            inputs, np.kron(lines[:, delays.feedback].T, np.eye(outputs))
        )
        present = np.arange(outputs) + len(inputs)
        return np.delete(both, present, axis=1), -both[:, present]

    def reads(self, delays: Delays, outputs: int) -> Mask:
        """Say which of the regressors of `delays` it reads."""
        inputs = [delay in line for delay in delays.inputs for line in self.inputs]
        feedback = [delay in self.feedback for delay in delays.feedback for _ in range(outputs)]
        return np.array(inputs + feedback)


def structures(design: SeriesDesign, data: Stretches, controlled: list[int]) -> list[Structure]:
    """Return the structures to try, the smallest first. `controlled` inputs do not act at once."""
    inputs, given, feedback = data.x.shape[1], design.input_delays, design.feedback_delays
    is_searched = inputs and given is None
    least = [int(column in controlled) for column in range(inputs)]
    dead = linear.dead_times(data, least, has_feedback=feedback != ()) if is_searched else least

    def of_order(order: int, *differences: int) -> Structure:
        # A response that starts gently is noticed late, so a longer line also starts earlier.
        lead = min(order // 2, 4) if order > ORDERS[0] else 0
        firsts = [max(time - lead, earliest) for time, earliest in zip(dead, least, strict=True)]
        lines = [tuple(range(first, first + order + 1)) for first in firsts]
        for column in controlled if order else ():
            # Its past follows from the output's, which hides when it starts to act.
            lines[column] = tuple(range(max(dead[column] - 4, 1), lines[column][-1] + 1))
        return Structure(
            tuple(line if given is None else given for line in lines),
            tuple(range(1, order + 1)) if feedback is None else feedback,
            differences,
        )

    orders = [*ORDERS]
    # With one delay line only, all the memory has to be in it: a season, or an impulse response.
    if feedback is None and not (inputs and given != ()):
        orders.append(linear.memory(data, data.y, 1, _LONGEST_MEMORY))
    elif feedback == () and is_searched:
        orders.append(linear.memory(data, data.x, min(dead), _LONGEST_MEMORY) - min(dead) + 4)
    orders = [order for order in orders if order in ORDERS or order > ORDERS[-1]]
    found = [of_order(order) for order in orders]
    if feedback is None:
        changes = [of_order(order, 1) for order in (orders[:1] if inputs else orders)]
        found = [of_order(0, 1), *found, *changes]
        if not inputs and (season := linear.season(data, _LONGEST_MEMORY)):
            for differences in (1,), (season,), (1, season):
                for years in range(_SEASONS + 1):
                    lags = {year * season + lag for year in range(years + 1) for lag in (0, 1, 2)}
                    found.append(Structure((), tuple(sorted(lags - {0})), differences))
    return list(dict.fromkeys(each for each in found if _fits(each, data))) or [of_order(1)]


def coordinates(
    structure: Structure, hidden: tuple[int, ...], start: Start, data: Stretches
) -> Coordinates:
    """Return coordinates whose origin is the start, and in which training is well conditioned."""
    rows, delays, outputs = data.sample(linear.MOST_ROWS), structure.delays, data.y.shape[1]
    regressors, (reads, carried) = data.regressors(delays, rows), structure.features(outputs)
    targets, size = data.y[rows] - regressors @ carried, np.ones(outputs)
    if structure.differences:  # Changes may be far smaller than the level, which is about 1.
        size = np.sqrt(np.mean(targets**2, axis=0)) + 1e-12
        reads[:, reads.shape[1] - len(structure.feedback) * outputs :] /= np.tile(
            size, len(structure.feedback)
        )
    features = regressors @ reads
    variances, directions = np.linalg.eigh(features.T @ features / len(rows))
    # A direction in which the record never moves cannot be learnt, and gets no weight.
    moves = variances >= 1e-14 * variances.max(initial=0)
    variances = variances[moves] if variances.any() else np.ones(moves.sum())
    gains = variances**-_WHITENING
    basis = reads @ directions[:, moves] * gains / np.sqrt(variances @ gains**2)

    # What the changes are added to comes as the last features, whose weights cannot move.
    free, whole = basis.shape[1], np.hstack([basis, carried]) if structure.differences else basis
    architecture = WithShortcut.around(Architecture.of([whole.shape[1], *hidden, outputs]))
    centre, scale = np.zeros(architecture.weight_count), np.ones(architecture.weight_count)
    *_, bias, shortcut = architecture.split(np, centre[None])
    shortcut[0, free:] = np.eye(outputs)[: whole.shape[1] - free]
    if start is Start.ARX:
        shortcut[0, :free], bias[0, :, 0], errors = linear.arx(regressors @ basis, targets)
        # The hidden layers supply only what the linear model leaves, so their unit is small. One as
        # small as its errors would saturate them, and then they could not extrapolate.
        size *= (errors / size**2) ** (0.25 if hidden else 0.5)
    *_, matrix, bias, shortcut = arrays = architecture.split(np, scale[None])
    matrix[0] = bias[0, :, 0] = shortcut[0] = size
    arrays[0][0, free:] = shortcut[0, free:] = 0
    return Coordinates(architecture, delays, whole, centre, scale)


def first_weights(architecture: WithShortcut, start: Start, rng: np.random.Generator) -> Numbers:
    """Draw one member's weights. The features' variances add up to 1."""
    weights = np.zeros((1, architecture.weight_count))
    *hidden, last, _, _ = architecture.split(np, weights)
    for index, (matrix, bias) in enumerate(zip(hidden[::2], hidden[1::2], strict=True)):
        matrix[:] = rng.normal(0, matrix.shape[1] ** -0.5 if index else 1, matrix.shape)
        bias[:] = rng.normal(0, 0.7, bias.shape)
    if start is Start.RANDOM:
        last[:] = rng.normal(0, 0.1, last.shape)
    return weights


def _fits(structure: Structure, data: Stretches) -> bool:
    """Whether it leaves half the rows to estimate, and three of them for each regressor."""
    delays = structure.delays
    regressors = structure.features(data.y.shape[1])[0].any(axis=0).sum()
    return data.after(delays.warmup).rows >= max(data.rows / 2, 3 * regressors, LEAST_ROWS)
