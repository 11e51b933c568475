"""The networks that are tried on a record: their delays, their coordinates and their starts."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from enum import Enum
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import scipy

from shallows.backend import Mask, Numbers
from shallows.network import Architecture
from shallows.network.architecture import join
from shallows.series import Delays, linear
from shallows.series.loop import WithShortcut
from shallows.series.narx import SeriesDesign
from shallows.series.objective import Coordinates
from shallows.series.stretches import Stretches

ORDERS = (2, 4, 8)
UNITS = 8
_MOVES = (
    *((first, last, 0) for first, last in [(1, 1), (-1, -1), (1, 0), (0, -1), (-1, 0), (0, 1)]),
    *((0, 0, 1), (0, 0, -1), (1, 1, -1), (-1, -1, 1), (4, 4, 0), (-4, -4, 0)),
)
"""Changes of the ends of a run of an input's delays, and of the poles. One can pass for a delay."""
_LONGEST_MEMORY = 64
_SEASONS, _RECENT_ROWS = 8, 6
"""How far back the means of earlier seasons, and of recent rows, may reach."""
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
    AFFINE = "from the linear model, with hidden layers that read only the outputs: friction"
    HAMMERSTEIN = "from the linear model, with hidden layers that read only the inputs: a valve"


class Change(NamedTuple):
    """The change from a mean of so many earlier rows, `span` apart, whose weights `decay`.

    That is exponential smoothing, or a difference with a moving-average term.
    """

    span: int = 1
    decay: float = 0.0
    rows: int = 1

    @property
    def weights(self) -> Numbers:
        """Those on an output's present and past."""
        shares = np.trim_zeros(self.decay ** np.arange(self.rows))
        return np.append(1, np.kron(-shares / shares.sum(), np.eye(self.span)[-1]))


@dataclass(frozen=True)
class Structure:
    """The delays that a candidate reads: a line for each input, and one for all the outputs.

    With `differences`, it reads and estimates the outputs' changes, of each of those kinds in
    turn. It then knows nothing of their level, which suits an integrator or a trend. Unless it
    `drifts`, the changes have no constant term.
    """

    inputs: tuple[tuple[int, ...], ...]
    feedback: tuple[int, ...]
    differences: tuple[Change, ...] = ()
    drifts: bool = True

    @property
    def delays(self) -> Delays:
        spans = np.flatnonzero(self._change).tolist()
        feedback = {delay + span for delay in (0, *self.feedback) for span in spans} - {0}
        inputs = {delay for line in self.inputs for delay in line}
        return Delays(tuple(sorted(inputs)), tuple(sorted(feedback)))

    @property
    def _change(self) -> Numbers:
        """The weights on an output's present and past that give what is modelled."""
        return reduce(np.convolve, (each.weights for each in self.differences), np.ones(1))

    @property
    def has_constant(self) -> bool:
        """Whether it has a constant term, which in changes of changes would be a parabola."""
        return self.drifts and len(self.differences) < 2

    def width(self, outputs: int) -> int:
        """Return how many values it reads."""
        return sum(map(len, self.inputs)) + len(self.feedback) * outputs

    def fits(self, data: Stretches) -> bool:
        """Whether it leaves half the rows to estimate, and three of them for each regressor."""
        count = self.width(data.y.shape[1])
        rows = data.after(self.delays.warmup).rows if count or self.differences else 0
        return rows >= max(data.rows / 2, 3 * count, LEAST_ROWS)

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
    dead = [[time] for time in least]
    if is_searched:
        dead = linear.dead_times(data, least, has_feedback=feedback != ())

    def of_order(order: int, *differences: Change) -> Structure:
        # A response that starts gently is noticed late, so a longer line also starts earlier.
        lead = min(order // 2, 4) if order > ORDERS[0] else 0
        lines = []
        for times, earliest in zip(dead, least, strict=True):
            # A controlled input's past follows from the output's, which hides its dead time.
            starts = [max(time - (4 if earliest and order else lead), earliest) for time in times]
            stops = [max(time - lead, earliest) + order + 1 for time in times]
            lines.append(tuple(sorted(set().union(*map(range, starts, stops)))))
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
        first = min(map(min, dead))
        orders.append(linear.memory(data, data.x, first, _LONGEST_MEMORY) - first + 4)
    orders = [order for order in orders if order in ORDERS or order > ORDERS[-1]]
    found = [of_order(order) for order in orders]
    if feedback is None:
        changes = [of_order(order, Change()) for order in (orders[:1] if inputs else orders)]
        found = [of_order(0, Change()), *found, *changes]
        if not inputs:  # A slope that drifts, as in Holt's method.
            slopes = (Change(1, decay, _RECENT_ROWS) for decay in (0.5, 0.8, 1.0))
            found += [Structure((), (), (Change(), slope)) for slope in slopes]
        if not inputs and (season := linear.season(data, _LONGEST_MEMORY)):
            recent = min(_RECENT_ROWS, data.rows // 12)
            seasons = min(_SEASONS, max((data.rows // 2 - recent - 3) // season, 1))
            levels = [(), *((Change(1, decay, recent),) for decay in (0.0, 0.5, 0.8))]
            for level, decay, lags in itertools.product(levels, (0.0, 0.5, 0.8, 1.0), ((), (1, 2))):
                found.append(Structure((), lags, (*level, Change(season, decay, seasons))))
        if not inputs:
            found += [replace(each, drifts=False) for each in found if len(each.differences) == 1]
    return list(dict.fromkeys(each for each in found if each.fits(data))) or [of_order(1)]


def neighbours(
    structure: Structure, design: SeriesDesign, controlled: list[int]
) -> list[Structure]:
    """Return the structures that are a delay away, as far as the user left the delays open."""
    lines, changes = structure.inputs, structure.differences
    poles, found = len(structure.feedback) + len(changes), []
    runs = [
        (column, run.tolist())
        for column, line in enumerate(lines)
        for run in np.split(line, np.flatnonzero(np.diff(line) > 1) + 1)
    ]
    for (column, run), (first, last, more) in itertools.product(runs, _MOVES):
        line, feedback = lines[column], design.feedback_delays
        if design.input_delays is None:
            moved = range(max(run[0] + first, column in controlled), run[-1] + last + 1)
            line = tuple(sorted({*line}.difference(run).union(moved)))
        if feedback is None:
            feedback = tuple(range(1, poles + more - len(changes) + 1))
        inputs = *lines[:column], line or lines[column], *lines[column + 1 :]
        found.append(Structure(inputs, feedback, changes))
    if design.feedback_delays is None:  # An integrator is a pole at 1.
        feedback = tuple(range(1, poles + len(changes)))
        found.append(Structure(lines, feedback, () if changes else (Change(),)))
    return found


def coordinates(
    structure: Structure, data: Stretches, hidden: tuple[int, ...] = (), start: Start = Start.ARX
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
    is_apart = start in (Start.AFFINE, Start.HAMMERSTEIN)
    driven = len(delays.inputs) * data.x.shape[1] * is_apart
    parts = [_conditioned(regressors, each) for each in np.split(reads, [driven], axis=1)]
    basis = np.hstack(parts)

    # What the changes are added to comes as the last features, whose weights cannot move.
    free, whole = basis.shape[1], np.hstack([basis, carried]) if structure.differences else basis
    architecture = WithShortcut.around(Architecture.of([whole.shape[1], *hidden, outputs]))
    centre, scale = np.zeros(architecture.weight_count), np.ones(architecture.weight_count)
    *_, bias, shortcut = architecture.split(np, centre[None])
    shortcut[0, free:] = np.eye(outputs)[: whole.shape[1] - free]
    drifts = structure.has_constant
    if start is not Start.RANDOM:
        shortcut[0, :free], bias[0, :, 0], errors = linear.arx(regressors @ basis, targets, drifts)
        # Training supplies only what the ARX model leaves, so its unit is small. One as small as
        # that model's errors would keep its bias, and would saturate any hidden layers.
        size *= (errors / size**2) ** 0.25
    *_, matrix, bias, shortcut = arrays = architecture.split(np, scale[None])
    matrix[0] = bias[0, :, 0] = shortcut[0] = size
    bias *= drifts
    split = parts[0].shape[1]
    unread = slice(split, None) if start is Start.HAMMERSTEIN else slice(split)
    arrays[0][0, unread] = arrays[0][0, free:] = shortcut[0, free:] = 0
    integrates = bool(structure.differences)
    return Coordinates(architecture, delays, whole, centre, scale, integrates=integrates)


def blended(shares: dict[Structure, float], data: Stretches) -> Coordinates:
    """Return coordinates that are fixed at a weighted mean of some structures' ARX models."""
    delays, outputs = reduce(or_, (each.delays for each in shares)), data.y.shape[1]
    spaces = [on_delays(coordinates(each, data), delays, 0) for each in shares]
    models = [join(np, each.on_regressors(0 * each.centre[None]))[0] for each in spaces]
    centre, basis = np.average(models, 0, [*shares.values()]), np.eye(len(spaces[0].basis))
    architecture = WithShortcut.around(Architecture.of([len(basis), outputs]))
    return Coordinates(architecture, delays, basis, centre, 0 * centre, integrates=True)


def on_delays(space: Coordinates, delays: Delays, inputs: int) -> Coordinates:
    """Return coordinates on the regressors of more `delays`, of which the new have no weight."""
    own = Structure((space.delays.inputs,) * inputs, space.delays.feedback)
    places = own.reads(delays, space.architecture.sizes[-1])
    return replace(space, delays=delays, basis=np.eye(len(places))[:, places] @ space.basis)


def _conditioned(regressors: Numbers, reads: Numbers) -> Numbers:
    """Return a basis for the features ``regressors @ reads``, whose variances add up to 1."""
    features = regressors @ reads
    variances, directions = np.linalg.eigh(features.T @ features / len(features))
    # A direction in which the record never moves cannot be learnt, and gets no weight.
    moves = variances >= 1e-14 * variances.max(initial=0)
    variances = variances[moves] if variances.any() else np.ones(moves.sum())
    gains = variances**-_WHITENING
    return np.asarray(reads @ directions[:, moves] * gains / np.sqrt(variances @ gains**2))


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
