"""The networks that are tried on a record: their delays, their coordinates and their starts."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np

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
    """The delays that a candidate reads: a line for each input, and one for all the outputs."""

    inputs: tuple[tuple[int, ...], ...]
    feedback: tuple[int, ...]

    @property
    def delays(self) -> Delays:
        return Delays(tuple(sorted({d for line in self.inputs for d in line})), self.feedback)

    def reads(self, delays: Delays, outputs: int) -> Mask:
        """Say which of the regressors of `delays` it reads."""
        inputs = [delay in line for delay in delays.inputs for line in self.inputs]
        feedback = [delay in self.feedback for delay in delays.feedback for _ in range(outputs)]
        return np.array(inputs + feedback)


def structures(design: SeriesDesign, data: Stretches) -> list[Structure]:
    """Return the structures to try, of which the first is the smallest."""
    inputs, given, feedback = data.x.shape[1], design.input_delays, design.feedback_delays
    is_searched = inputs and given is None
    dead = linear.dead_times(data, has_feedback=feedback != ()) if is_searched else [0] * inputs

    def of_order(order: int) -> Structure:
        # A response that starts gently is noticed late, so a longer line also starts earlier.
        lead = min(order // 2, 4) if order > ORDERS[0] else 0
        lines = [tuple(range(first := max(time - lead, 0), first + order + 1)) for time in dead]
        return Structure(
            tuple(line if given is None else given for line in lines),
            tuple(range(1, order + 1)) if feedback is None else feedback,
        )

    orders = [*ORDERS]
    # With one delay line only, all the memory has to be in it: a season, or an impulse response.
    if feedback is None and not (inputs and given != ()):
        orders.append(linear.memory(data, data.y, 1, _LONGEST_MEMORY))
    elif feedback == () and is_searched:
        orders.append(linear.memory(data, data.x, min(dead), _LONGEST_MEMORY) - min(dead) + 4)
    orders = [order for order in orders if order in ORDERS or order > ORDERS[-1]]
    found = [of_order(order) for order in orders]
    return list(dict.fromkeys(each for each in found if _fits(each, data))) or [of_order(1)]


def coordinates(
    structure: Structure, hidden: tuple[int, ...], start: Start, data: Stretches
) -> Coordinates:
    """Return coordinates whose origin is the start, and in which training is well conditioned."""
    rows, delays, outputs = data.sample(linear.MOST_ROWS), structure.delays, data.y.shape[1]
    regressors = data.regressors(delays, rows) * structure.reads(delays, outputs)
    variances, directions = np.linalg.eigh(regressors.T @ regressors / len(rows))
    # A direction in which the record never moves cannot be learnt, and gets no weight.
    moves = variances >= 1e-14 * variances[-1]
    variances = variances[moves] if variances[-1] > 0 else np.ones(moves.sum())
    gains = variances**-_WHITENING
    basis = directions[:, moves] * gains / np.sqrt(variances @ gains**2)

    architecture = WithShortcut.around(Architecture.of([basis.shape[1], *hidden, outputs]))
    centre, scale = np.zeros(architecture.weight_count), np.ones(architecture.weight_count)
    if start is Start.ARX:
        *_, bias, shortcut = architecture.split(np, centre[None])
        shortcut[0], bias[0, :, 0], errors = linear.arx(regressors @ basis, data.y[rows])
        # The hidden layers supply only what the linear model leaves, so their unit is small. One as
        # small as its errors would saturate them, and then they could not extrapolate.
        *_, matrix, bias, shortcut = architecture.split(np, scale[None])
        matrix[0] = bias[0, :, 0] = shortcut[0] = errors ** (0.25 if hidden else 0.5)
    return Coordinates(architecture, delays, basis, centre, scale)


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
    regressors = structure.reads(delays, data.y.shape[1]).sum()
    return data.after(delays.warmup).rows >= max(data.rows / 2, 3 * regressors, LEAST_ROWS)
