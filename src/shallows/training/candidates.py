"""The networks that `fit` chooses among, each sized to the rows and the budget."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

from shallows.arguments import given
from shallows.backend import Mask
from shallows.coding import Coding
from shallows.data import Summary
from shallows.data.sample import Sample
from shallows.inference.pilot import MOST_INPUTS, Pilot
from shallows.network import Architecture
from shallows.network.monotone import require_rising
from shallows.network.network import new_model
from shallows.preparation.first_layer import with_steps
from shallows.training import budget
from shallows.training.budget import BAYESIAN_EPOCHS, clip
from shallows.training.observations import Observations
from shallows.training.options import Design
from shallows.training.problem import Problem
from shallows.transfer import purelin, silu, softplus
from shallows.transfer.links import exp_link

MEMBERS = 4
"""Both an ensemble's and a contest's. Eight gain about 2% for twice the time."""
KEPT_INPUTS = 20
"""How many inputs a narrowed network has."""
_MOST_BAYESIAN_ROWS = 50_000
"""More rows than this repay a larger network than Bayesian regularisation can afford."""
_DEEP = (24, 16), (20, 12), (16, 10), (12, 8)
_FIRST_ORDER = 128, 128
_WIDE_WEIGHTS = 200
"""About how many weights a wide layer has, or a curve in one input. It fits twenty cycles."""
_STEPS = 6
"""The fewest steps in each of an additive network's curves. A binned one has five curves' worth."""
_EXACT_GAIN = 2.0
"""On exact data a deep network goes on improving with all rows and epochs, long after the folds
have been judged. One with fewer layers has to be so many times better than it."""
_DECAYS = tuple(300 / 4**power for power in range(9))
"""Those that are tried, times the rows, on a linear network that is too large to find its own."""


@dataclass(frozen=True)
class Candidate:
    """A kind of network, and what is done to the data first.

    Attributes
    ----------
    shape : {"linear", "additive", "deep", "wide", "binned"}
        An additive network is linear in smooth steps of each input, and a binned one has a hidden
        layer after such steps.
    transfers : tuple of str
        For the first hidden layer, and for any later one.
    warps, log : bool
        Whether skewed inputs are squashed, and whether it models the targets' logarithm.
    is_narrowed : bool
        Whether it has only the `KEPT_INPUTS` that matter most.
    is_first_order : bool
        Whether Bayesian regularisation would cost too much.
    decay : float, optional
        One of `_DECAYS`.
    is_cautious : bool
        Whether a model of the logarithm is held back above the largest target.
    ranks : (int, int)
        How many components stand for the inputs and for the outputs, if any do.
    handicap : float
        What its error is multiplied by. It is infinite if it is only there for comparison.
    """

    shape: Literal["linear", "additive", "deep", "wide", "binned"]
    transfers: tuple[str, ...] = ("tansig", "tansig")
    warps: bool = False
    log: bool = False
    is_narrowed: bool = False
    is_first_order: bool = False
    decay: float | None = None
    is_cautious: bool = False
    ranks: tuple[int, int] = 0, 0
    handicap: float = 1.0

    def __str__(self) -> str:
        parts: list[str] = [self.shape]
        if self.shape in ("deep", "wide"):
            parts[0] += f" {' and '.join(dict.fromkeys(self.transfers))}"
        notes = {
            "warped inputs": self.warps,
            "log target": self.log,
            f"{KEPT_INPUTS} inputs": self.is_narrowed,
            f"inputs reduced to {self.ranks[0]}": self.ranks[0],
            f"outputs reduced to {self.ranks[1]}": self.ranks[1],
            f"penalty {self.decay or 0:.3g}": self.decay,
        }
        return ", ".join(parts + [note for note, holds in notes.items() if holds])

    def problem(
        self,
        rows: Observations,
        kept: Mask | None = None,
        *,
        sized_for: Summary | None = None,
        members: int | None = None,
    ) -> Problem:
        """Return the problem of training this on the `rows`, with only the inputs `kept`."""
        rows = rows.in_logarithms(self.is_cautious) if self.log else rows
        model, coding, data = rows.model, rows.model.input_scaling, sized_for or rows.summary
        if count := self._steps(coding, data.size):
            coding = with_steps(coding, Sample.of(rows.distinct).x, count)
        coding = replace(coding if kept is None else coding.narrowed(kept), fills=True)
        ends = replace(model.architecture, sizes=(len(coding.gain), model.architecture.sizes[-1]))
        layers, wanted, is_first_order = self.network(ends, data, rows.design)
        if model.monotone:
            if not rows.design.transfer:  # Unlike silu, its nearest relative never falls.
                rising = tuple(softplus if f == silu else f for f in layers.transfers)
                layers = replace(layers, transfers=rising)
            require_rising(layers)
        dtype = rows.design.dtype or ("float32" if is_first_order else "float64")
        dtype = "float32" if rows.given.destination else dtype  # That device has nothing wider.
        weights = new_model(layers, members or wanted, True, dtype, model.seed).weights
        model = replace(model, architecture=layers, weights=weights, input_scaling=coding)
        options = replace(rows.options, design=replace(rows.design, is_first_order=is_first_order))
        if self.decay:
            options.weight_decay = self.decay / rows.distinct.rows_with_weight
        return Problem.of(replace(rows, model=model, options=options), warps=self.warps)

    def costed(self, rows: Observations, data: Summary) -> Candidate:
        """Return the candidate that the budget affords in a contest, on every fold."""
        coding, ends = rows.model.input_scaling, rows.model.architecture
        inputs = ends.sizes[0] + self._steps(coding, data.size) * _values(coding)
        ends = replace(ends, sizes=(inputs, ends.sizes[-1]))
        if self.shape in ("linear", "additive"):
            epochs = budget.bayesian_epochs(ends, data.size) * budget.allowance(data)
            return replace(self, is_first_order=epochs < BAYESIAN_EPOCHS / 3)
        if not self.network(ends, data, rows.design, fewest=0.5 if data.scores else 1.5)[2]:
            return self
        # Those that are trained by Adam all have the same layers.
        names = "silu", "silu" if rows.loss.name == "crossentropy" else self.transfers[-1]
        return replace(self, shape="deep", transfers=names, is_narrowed=False, is_first_order=True)

    def network(
        self, ends: Architecture, data: Summary, design: Design, fewest: float = 0.5
    ) -> tuple[Architecture, int, bool]:
        """Return the layers between these `ends`, the members, and whether it is first order.

        It is, unless the budget buys the `fewest` members under Bayesian regularisation.
        """
        (inputs, outputs), (last,) = ends.sizes, ends.transfers

        def shaped(
            hidden: tuple[int, ...], inputs: int = inputs, names: tuple[str, ...] = self.transfers
        ) -> Architecture:
            transfers = [design.transfer or names[min(k, 1)] for k in range(len(hidden))]
            return Architecture.of([inputs, *hidden, outputs], [*transfers, last])

        if self.shape in ("linear", "additive"):
            return ends, design.members or 1, self.is_first_order
        read = min(inputs, KEPT_INPUTS) if self.is_narrowed else inputs
        is_gifted = design.hidden is not None or data.is_partitioned  # Workers share the cost.
        classifies, unit = last not in (purelin, exp_link), BAYESIAN_EPOCHS / budget.allowance(data)
        for hidden in self._layers(read, outputs, design, data, classifies=classifies):
            small = shaped(hidden, read)
            affordable = budget.bayesian_epochs(small, data.size) / unit
            is_filled = data.size * outputs >= 1.5 * small.weight_count or self.shape == "wide"
            if is_filled and (is_gifted or affordable >= MEMBERS):
                break
        members = design.members or clip(affordable, 1, MEMBERS)
        is_bought = is_gifted or (affordable >= fewest and data.size <= _MOST_BAYESIAN_ROWS)
        if is_bought and not self.is_first_order and budget.is_solvable(small, members, data):
            return shaped(hidden), members, False
        names = self.transfers if self.is_first_order else ("silu", "silu")
        wide = shaped(given(design.hidden, _FIRST_ORDER), names=names)
        wanted, affordable = budget.adam_epochs(wide, data.size)
        return wide, design.members or clip(affordable / wanted, 1, MEMBERS), True

    def _layers(
        self, inputs: int, outputs: int, design: Design, data: Summary, *, classifies: bool
    ) -> list[tuple[int, ...]]:
        """Return hidden layers in order of preference."""
        if design.hidden is not None:
            return [design.hidden]
        if (
            self.shape == "deep" and data.scores
        ):  # The later components need few units of their own.
            return [(first, max(second, outputs + 2)) for first, second in _DEEP[:2]]
        if self.shape == "deep":
            return [(max(first, 2 * outputs), max(second, outputs)) for first, second in _DEEP]
        most, fewest = _DEEP[0][0], _DEEP[-1][0]
        if self.shape == "binned":
            return [(max(fewest, outputs),)]
        most = most if classifies else max(most, _WIDE_WEIGHTS // (inputs + 2))
        return [(max(units, 2 * outputs),) for units in (most, fewest)]

    def _steps(self, coding: Coding, rows: int) -> int:
        """Return how many steps each column of numbers gets."""
        columns = max(_values(coding), 1)
        if self.shape == "binned":
            return clip(5 * _STEPS / columns, 2, 2 * _STEPS - 2)
        return max(min(_WIDE_WEIGHTS // columns**2, rows // 2), _STEPS) * (self.shape == "additive")


def candidates_for(
    rows: Observations, size: Summary, pilot: Pilot, *, log: bool, total: int
) -> list[Candidate]:
    """Return the candidates that the budget affords on so many rows, the plainest first.

    If the `rows` are a sample of a larger `total`, those that could not grow with it are left out.
    """
    design, inputs = rows.design, rows.model.architecture.sizes[0]
    is_open, for_values = (
        design.hidden is None and not design.transfer,
        rows.loss.name != "crossentropy",
    )
    may_alter = is_open and rows.distinct.rows == total and not design.is_plain
    may_alter &= not rows.equations  # Steps could meet an equation at its points, and only there.

    def warped(candidate: Candidate, *, log: bool = log) -> Candidate:
        warps = not rows.rank("input")
        changed = replace(candidate, warps=warps, log=log, is_cautious=log and pilot.is_noisy)
        return (candidate if design.is_plain else changed).costed(rows, size)

    may_be_linear = is_open and not rows.equations  # It could win by giving up on an equation.
    linear = Candidate("linear", handicap=1 if may_be_linear else math.inf).costed(rows, size)
    found = (
        [replace(linear, decay=decay) for decay in _DECAYS] if linear.is_first_order else [linear]
    )
    networks = [plain := default_candidate(rows, pilot)]
    handicap = 1 if pilot.is_noisy else _EXACT_GAIN
    if for_values:
        networks += [replace(Candidate("deep") if pilot.is_noisy else plain, warps=True)]
        if design.hidden is None and total <= _MOST_BAYESIAN_ROWS:
            networks.append(Candidate("wide", handicap=handicap))
    if may_alter and 1.5 * KEPT_INPUTS < inputs <= MOST_INPUTS and not size.slopes:
        networks = [plain, *(replace(each, is_narrowed=True) for each in networks)]
    found += [
        warped(replace(each, warps=False)) if each.warps else each.costed(rows, size)
        for each in networks
    ]
    if rows.rank("input"):  # A first layer cannot hold steps of the scores.
        found.append(warped(linear))
    elif may_alter and not design.is_smooth and (pilot.is_noisy or not size.scores):
        curves = Candidate("linear" if warped(Candidate("additive")).is_first_order else "additive")
        curves = replace(curves, handicap=handicap)
        others = [warped(curves), warped(curves, log=False)]
        if for_values and pilot.is_noisy and inputs <= KEPT_INPUTS <= size.rows / 4:
            others += [warped(Candidate("binned"), log=False)]
        found += [each for each in others if not each.is_first_order]
    ranks = rows.rank("input"), rows.rank("output")
    return [replace(each, ranks=ranks) for each in dict.fromkeys(found)]


def _values(coding: Coding) -> int:
    return int(coding.of_kind("value").sum())


def default_candidate(rows: Observations, pilot: Pilot | None = None) -> Candidate:
    """Return the network to train if there is no contest."""
    if rows.loss.name == "crossentropy":
        return Candidate("wide")
    # Rectifiers are the best at smooth functions, but carry what they fit of noise far out.
    return Candidate("deep", ("silu", "tansig" if pilot and pilot.is_noisy else "silu"))
