"""A candidate on trial: it is trained with some rows left out, and predicts those."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shallows.backend import Array, Backend, Mask, Numbers
from shallows.coding.inputs import HOST
from shallows.data import Batch, Summary
from shallows.data.batches import KeptRows
from shallows.data.sample import Sample
from shallows.data.splits import RowNumbers
from shallows.inference.pilot import Pilot
from shallows.inference.relevance import compensated
from shallows.network import Architecture
from shallows.network.initialisation import random_start, with_last_layer_times
from shallows.network.monotone import input_signs, reflected, weight_limits
from shallows.network.passes import Pass
from shallows.network.predictor import Predictor
from shallows.objective.folds import FoldObjective
from shallows.objective.summands import Summands
from shallows.trainers import BayesianRegularization
from shallows.training.budget import BAYESIAN_EPOCHS
from shallows.training.candidates import KEPT_INPUTS, Candidate
from shallows.training.observations import Observations
from shallows.training.problem import Problem
from shallows.training.run import Run


@dataclass(eq=False)
class Trial(ABC):
    """A candidate, its problem on the rows of the contest, and which of those it is judged on."""

    candidate: Candidate
    problem: Problem
    judged: Mask

    @property
    def is_finished(self) -> bool:
        """Whether one round is all that it needs, as it has no hidden layer."""
        return not self.problem.plan.architecture.has_hidden_layers

    @abstractmethod
    def advance(self, epochs: int) -> None:
        """Train until so many epochs of Bayesian regularisation have run, or their like."""

    @abstractmethod
    def predictions(self) -> Numbers:
        """Return what is predicted for each row while it is left out, or else NaN."""

    def kept_inputs(self) -> Mask | None:
        """Return the inputs that the network for all rows is to have, if it is narrowed."""
        return None


class HeldOut(Trial):
    """One run with one fold held out, for a method whose members cannot have rows of their own."""

    def __init__(self, candidate: Candidate, rows: Observations, is_held: Mask) -> None:
        rows = replace(rows, options=replace(rows.options, validation=np.flatnonzero(is_held)))
        super().__init__(candidate, candidate.problem(rows, members=1).started(), is_held)
        self._run = Run(self.problem)

    def advance(self, epochs: int) -> None:
        run, share = self._run, 1 if self.is_finished else 2 * epochs / BAYESIAN_EPOCHS
        while run.running.any() and run.epoch < share * run.plan.epochs:
            run.advance()

    def predictions(self) -> Numbers:
        assert self.problem.held is not None
        model = self._run.model(self._run.latest if self.is_finished else self._run.best)
        outputs = np.full((len(self.judged), model.architecture.sizes[-1]), np.nan)
        x = Sample.of(self.problem.held, len(outputs)).inputs(model)
        outputs[self.judged] = _outputs(model.architecture, model.weights, x.T)
        return self.problem.model.output_scaling.undo(outputs)


class Runs(Trial):
    """A run of its own for each row of `seen`, where the objective has more than rows."""

    def __init__(self, candidate: Candidate, rows: Observations, seen: Mask, size: Summary) -> None:
        self._sample, self._seen = Sample.of(rows.distinct, seen.shape[1]), seen
        parts = (rows.of_sample(self._sample.take(each)) for each in seen)
        problems = [candidate.problem(each, sized_for=size, members=1).started() for each in parts]
        super().__init__(candidate, problems[0], np.asarray(~seen.all(axis=0)))
        self._runs = [Run(each) for each in problems]

    def advance(self, epochs: int) -> None:
        for run in self._runs:
            while run.running.any() and run.epoch < epochs:
                run.advance()

    def predictions(self) -> Numbers:
        predictions = np.full(self._sample.y.shape, np.nan)
        for run, seen in zip(self._runs, self._seen, strict=True):
            predictions[~seen] = Predictor(run.model(run.latest), HOST).outputs(
                self._sample.x[~seen]
            )
        return predictions


class Folds(Trial):
    """A member for each row of `seen`, which says the rows that it trains on, all in lockstep.

    Each has its own gains and its own choice of inputs, so that it learns nothing from its fold.
    """

    def __init__(
        self,
        candidate: Candidate,
        rows: Observations,
        seen: Mask,
        pilot: Pilot,
        size: Summary,
        backend: Backend,
    ) -> None:
        problem = candidate.problem(rows, sized_for=size, members=len(seen)).scaled()
        super().__init__(candidate, problem, np.asarray(~seen.all(axis=0)))
        model, plan, self._backend = problem.model, problem.plan, backend
        sample, sources = Sample.of(problem.fitted, seen.shape[1]), model.input_scaling.sources
        self._seen, x, y = seen, sample.inputs(model), sample.targets(model)

        # A column's steps matter as much as its value does. With no hidden layer, all start alike.
        _, first, column = np.unique(sources, return_index=True, return_inverse=True)
        pilot = Pilot(np.ones_like(pilot.relevance)) if self.is_finished else pilot
        self._inputs = self._most_relevant(relevance := pilot.relevance[:, first[column]])
        pilot = pilot._replace(relevance=np.take_along_axis(relevance, self._inputs, axis=1))
        self._relevance = problem.relevance(pilot, self._inputs)
        layers = replace(
            plan.architecture, sizes=(self._inputs.shape[1], *plan.architecture.sizes[1:])
        )
        weights = problem.spread(
            layers, random_start(layers, len(seen), model.seed), self._relevance
        )
        limits = weight_limits(model, self._inputs[0])
        weights = reflected(with_last_layer_times(plan.loss.first_outputs, layers, weights), limits)

        # Each member's rows come first, and others with no share make up the number.
        own = np.argsort(~seen, axis=1, kind="stable")[:, : seen.sum(axis=1).max()]
        self._x = x[own[:, None], self._inputs[..., None]]
        self._unseen = [x[~each][:, k].T for each, k in zip(seen, self._inputs, strict=True)]
        share = (seen[..., None] * sample.weight[:, None] * ~np.isnan(y)).mT
        share = np.take_along_axis(share, own[:, None], 2)
        summands = replace(Summands.of(model, plan.loss), architecture=layers)
        terms = summands.terms / y.shape[1]
        count = np.count_nonzero(share) / len(seen) * terms * problem.fitted.trials_a_row
        share /= terms * plan.loss.unit * share.sum(axis=(1, 2), keepdims=True)
        self._targets = np.nan_to_num(y)[own].mT.copy(), share.copy()
        parts = backend, layers, plan.loss, summands, plan.prior
        settings = float(count), tuple(map(backend.asarray, limits)), plan.loss.least_noise
        self._objective = FoldObjective(*parts, self._kept(), *settings)
        self._trainer = BayesianRegularization().suited_to(layers)
        self._state: Any = self._trainer.init(self._objective, backend.asarray(weights))

    def advance(self, epochs: int) -> None:
        objective, trainer = self._objective, self._trainer
        while (state := self._state).epochs[0] < epochs:
            if (rule := self._relevance) and rule.is_due(objective.architecture, state, math.inf):
                self._relevance = rule.revised(objective, state)
                objective.data, factors = self._kept(), self._relevance.gains / rule.gains
                weights = compensated(objective.architecture, state.point.weights, factors)
                state = trainer.moved(objective, state, weights)
            self._state = trainer.step(objective, state)

    def predictions(self) -> Numbers:
        layers, weights = self._objective.architecture, self._state.point.weights
        outputs = np.full((len(self.judged), layers.sizes[-1]), np.nan)
        for fold, (x, gains) in enumerate(zip(self._unseen, self._gains, strict=True)):
            outputs[~self._seen[fold]] = _outputs(layers, weights[[fold]], x * gains)
        return self.problem.model.output_scaling.undo(outputs)

    def kept_inputs(self) -> Mask | None:
        if not (self.candidate.is_narrowed and self._relevance):
            return None
        count, gains = self.problem.plan.architecture.sizes[0], self._relevance.gains
        pooled = np.bincount(self._inputs.ravel(), gains.ravel(), count)
        return np.isin(np.arange(count), self._most_relevant(pooled[None].astype(float)))

    def _most_relevant(self, relevance: Numbers) -> RowNumbers:
        """Return the inputs that each member reads. Those with a sign have one place in all."""
        # The training rows bring a value for every lookup, so none of those can go.
        model = self.problem.model
        has_sign = input_signs(model) != 0
        stays = model.input_scaling.of_kind("lookup") | has_sign
        best = np.argsort(-np.where(stays, np.inf, relevance), axis=1, kind="stable")
        count = max(KEPT_INPUTS, sum(stays)) if self.candidate.is_narrowed else None
        kept = np.sort(best[:, :count], axis=1)
        return np.take_along_axis(kept, np.argsort(~has_sign[kept], axis=1, kind="stable"), axis=1)

    @property
    def _gains(self) -> Numbers:
        return (
            self._relevance.gains[..., None] if self._relevance else np.ones((len(self._x), 1, 1))
        )

    def _kept(self) -> KeptRows:
        batch = Batch(self._x * self._gains, *self._targets)
        return KeptRows(self._backend, batch, self._x.shape[-1])


def _outputs(architecture: Architecture, weights: Array, x: Numbers) -> Numbers:
    """Return one member's outputs, rows by outputs, for coded inputs by rows."""
    arrays = architecture.split(np, weights.astype(np.float64))
    return np.asarray(Pass(HOST, architecture, arrays, x).output()[0].T)
