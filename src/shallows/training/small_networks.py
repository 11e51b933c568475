"""The best single network within a limit on its weights.

The contest has a few shapes that keep to the limit, on all inputs or on the most relevant ones.
Small networks have many poor local minima, so each is trained from several starts in lockstep, on
every fold and then on all rows, and the best start stands for it.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from shallows.arguments import given
from shallows.backend import Mask, Numbers
from shallows.coding.inputs import HOST
from shallows.data import Summary
from shallows.data.sample import Sample
from shallows.inference.pilot import MOST_INPUTS, Pilot
from shallows.network import Architecture, Model
from shallows.network.monotone import input_signs
from shallows.network.predictor import Predictor
from shallows.training import budget
from shallows.training.budget import BAYESIAN_EPOCHS, clip
from shallows.training.candidates import Candidate, default_candidate
from shallows.training.observations import Observations
from shallows.training.options import Design, is_auto
from shallows.training.problem import Problem
from shallows.training.run import Run
from shallows.training.trials import Trial
from shallows.transfer import transfer_function

_STARTS, _FOLD_STARTS = 16, 4
"""The most starts on all rows, and on each fold. See ``benchmarks/small_networks.py``."""
_SLOWNESS = 2
"""With no units to spare, a network needs so many times the usual epochs to show its worth."""


@dataclass(frozen=True)
class Small(Candidate):
    """A candidate with these `hidden` layers, which reads only so many `inputs`."""

    hidden: tuple[int, ...] = ()
    inputs: int = 1

    @classmethod
    def of(cls, hidden: tuple[int, ...], inputs: int, transfer: str) -> Small:
        return cls("wide" if hidden else "linear", (transfer,), hidden=hidden, inputs=inputs)

    def __str__(self) -> str:
        layers = f"{'-'.join(map(str, self.hidden))} hidden {self.transfers[0]}"
        layers = layers if self.hidden else "linear"
        return f"{layers}, {self.inputs} input{'s' * (self.inputs > 1)}"

    def network(
        self, ends: Architecture, data: Summary, design: Design, fewest: float = 0.5
    ) -> tuple[Architecture, int, bool]:
        """Return the layers, as many starts as the budget buys, and whether it is first order."""
        transfers = [design.transfer or self.transfers[0]] * len(self.hidden)
        sizes = ends.sizes[0], *self.hidden, ends.sizes[-1]
        layers = Architecture.of(sizes, [*transfers, *ends.transfers])
        starts = budget.bayesian_epochs(layers, data.size) / BAYESIAN_EPOCHS
        most = _STARTS if self.hidden and budget.is_solvable(layers, _STARTS, data) else 1
        return layers, clip(starts, 1, most), starts < fewest

    def kept(self, rows: Observations, relevance: Numbers) -> Mask:
        """Return which inputs it reads: those that must stay, and then the most relevant."""
        order = np.argsort(-np.where(_staying(rows), np.inf, relevance), kind="stable")
        return np.isin(np.arange(len(order)), order[: self.inputs])


class Starts(Trial):
    """A run of several starts for each row of `seen`. Each fold picks its own inputs."""

    def __init__(self, candidate: Small, rows: Observations, seen: Mask, pilot: Pilot) -> None:
        self._sample, self._seen, self._runs = Sample.of(rows.distinct, seen.shape[1]), seen, []
        self._kept = candidate.kept(rows, pilot.relevance.mean(axis=0))
        ends = rows.model.architecture
        ends = replace(ends, sizes=(candidate.inputs, ends.sizes[-1]))
        starts = min(candidate.network(ends, rows.summary, rows.design)[1], _FOLD_STARTS)
        for each, relevance in zip(seen, pilot.relevance, strict=True):
            part, kept = rows.of_sample(self._sample.take(each)), candidate.kept(rows, relevance)
            problem = candidate.problem(part, kept, members=starts).scaled()
            own = pilot._replace(relevance=relevance[None, kept])
            self._runs.append(Run(problem.guided(own)))
        super().__init__(candidate, problem, np.asarray(~seen.all(axis=0)))

    def advance(self, epochs: int) -> None:
        for run in self._runs:
            while run.running.any() and run.epoch < _SLOWNESS * epochs:
                run.advance()

    def predictions(self) -> Numbers:
        predictions = np.full(self._sample.y.shape, np.nan)
        for run, seen in zip(self._runs, self._seen, strict=True):
            predictions[~seen] = Predictor(_best(run), HOST).outputs(self._sample.x[~seen])
        return predictions

    def kept_inputs(self) -> Mask:
        return self._kept


def limited(rows: Observations) -> Observations:
    """Return the rows with a design for plain networks, or say why none can keep to the limit."""
    design, inputs = rows.design, rows.model.architecture.sizes[0]
    fewest = inputs if design.hidden is not None else max(int(_staying(rows).sum()), 1)
    if (count := _weights(rows, fewest, design.hidden or ())) > design.max_weights:
        sizes = "-".join(map(str, (fewest, *(design.hidden or ()), _outputs(rows))))
        why = "hidden asks for" if design.hidden is not None else "the smallest possible is"
        staying = (
            " No input can be left out that is monotone or a category's effect, nor any if there "
            f"are gradients, equations or over {MOST_INPUTS:,} inputs."
        )
        each = (design.hidden or (fewest,))[-1] + 1
        cure = "Raise max_weights, or ask for fewer columns or units."
        if (outputs := _outputs(rows)) > 1 and each * outputs > design.max_weights:
            cure = (
                f"Each of the {outputs} outputs needs {each} of its own. Raise max_weights, or fit "
                "fewer outputs."
            )
        raise ValueError(
            f"max_weights is {design.max_weights}, but {why} a network of {sizes}, which has "
            f"{count} weights and biases.{staying * (fewest > 1 and design.hidden is None)} "
            f"{cure}"
        )
    transform = None if is_auto(design.transform) else design.transform
    design = replace(design, transform=transform, is_plain=True)
    # The gradient is slight along the narrow valleys that a small network has to follow.
    least = given(rows.options.min_gradient, 0.0)
    return replace(rows, options=replace(rows.options, design=design, min_gradient=least))


def small_trials(rows: Observations, seen: Mask, pilot: Pilot) -> Iterator[Trial]:
    """Yield each candidate within the limit, ready to be trained on what each fold has `seen`."""
    for candidate in _candidates(rows, pilot.relevance.mean(axis=0)):
        yield Starts(candidate, rows, seen, pilot)


def unjudged_problem(rows: Observations) -> Problem:
    """Return the problem of the first candidate, for when there is no contest."""
    relevance = Candidate("linear", warps=True).problem(rows).scaled().pilot().relevance[0]
    candidate = _candidates(rows, relevance)[0]
    return candidate.problem(rows, candidate.kept(rows, relevance)).started()


def from_best_start(problem: Problem) -> Problem:
    """Train the problem's members for a while, and return that of going on with the best alone."""
    plan, rows, started = problem.plan, problem.observations, time.perf_counter()
    (inputs, *hidden, _), count = plan.architecture.sizes, plan.architecture.weight_count
    whole = _weights(rows, inputs, tuple(hidden))
    reason = f"It has {whole} weights, and max_weights is {rows.design.max_weights}."
    if plan.members > 1:
        epochs = min(plan.epochs, _SLOWNESS * BAYESIAN_EPOCHS)
        run = Run(replace(problem, plan=replace(plan, epochs=epochs, max_time=plan.max_time / 2)))
        while run.running.any():
            run.advance()
        problem = replace(problem, model=_best(run))
        reason += (
            f" It is the best of {plan.members} starts, which were first trained together for up "
            f"to {epochs} epochs, with {plan.members * count:,} weights in all."
        )
        seconds = max(plan.max_time - (time.perf_counter() - started), 0)
        plan = replace(plan, members=1, relevance=None, max_time=seconds)
    return replace(problem, plan=replace(plan, reasons=(reason, *plan.reasons)))


def _best(run: Run) -> Model:
    """Return the member with the lowest loss on any validation rows, or else by Akaike's rule."""
    losses = (run.validation or run.objective).losses(run.best).sum(axis=1)
    if not run.validation:
        used = np.array([record.effective_parameters or 0.0 for record in run.records])
        losses = losses * np.exp(2 * used / run.objective.observations)
    best = int(np.argmin(np.nan_to_num(losses, nan=np.inf)))
    return run.rounded(run.model(run.best).member(best))


def _candidates(rows: Observations, relevance: Numbers) -> list[Small]:
    """Return the networks within the limit. The first has one hidden layer, if that is possible."""
    design, total, staying = rows.design, len(relevance), _staying(rows)
    # Softplus needs fewer units for a curve that steepens toward its end, as many a sensor's does.
    names = ("tansig",) if rows.loss.name == "crossentropy" else ("tansig", "softplus")
    names = (transfer_function(design.transfer).name,) if design.transfer else names
    if design.hidden is not None:
        return [Small.of(design.hidden, total, names[0])]
    # A generous limit is no reason to be larger than the network that fit would train without one.
    usual = default_candidate(rows).network(rows.model.architecture, rows.summary, design)[0]
    limit = min(design.max_weights, _weights(rows, usual.sizes[0], usual.sizes[1:-1]))
    fewest = max(int(staying.sum()), 1)
    ranked = np.sort(np.where(staying, 1, relevance))[::-1]
    drops = -np.diff(np.log(ranked + np.finfo(np.float32).eps))

    def counts(hidden: tuple[int, ...]) -> list[int]:
        """Return the most inputs that fit, half of them, and those before relevance drops most."""
        fitting = [n for n in range(fewest, total + 1) if _weights(rows, n, hidden) <= limit]
        most = max(fitting, default=1)
        cut = 1 + int(np.argmax(drops[:most])) if total > 1 else 1
        return [n for n in (most, (most + 1) // 2, cut) if n in fitting]

    def widest(inputs: int, later: tuple[int, ...]) -> int:
        fixed = _weights(rows, inputs, (0, *later))
        return (limit - fixed) // (_weights(rows, inputs, (1, *later)) - fixed)

    found = []
    for inputs in counts((2,)) or counts((1,)):
        units = widest(inputs, ())
        shapes: list[tuple[int, ...]] = [(units,), ((units + 1) // 2,)]
        seconds = [n for n in range(2, units) if widest(inputs, (n,)) >= n]
        shapes += [(widest(inputs, (n,)), n) for n in seconds[len(seconds) // 2 :][:1]]
        for name, hidden in product(names, shapes):
            found.append(Small.of(hidden, inputs, name))
    if not (found and (rows.equations or design.transfer)):
        found += [Small.of((), inputs, names[0]) for inputs in counts(())]
    return list(dict.fromkeys(found))


def _staying(rows: Observations) -> Mask:
    """Say which inputs cannot be left out."""
    model = rows.model
    is_fixed = rows.has_terms or model.architecture.sizes[0] > MOST_INPUTS
    return np.asarray(model.input_scaling.of_kind("lookup") | (input_signs(model) != 0) | is_fixed)


def _outputs(rows: Observations) -> int:
    """Count the whole network's outputs, even where the rows are those of their components."""
    return (rows.outer[0] if rows.outer else rows).model.architecture.sizes[-1]


def _weights(rows: Observations, inputs: int, hidden: tuple[int, ...]) -> int:
    sizes = np.array([inputs, *hidden, _outputs(rows)])
    return int((sizes[:-1] + 1) @ sizes[1:])
