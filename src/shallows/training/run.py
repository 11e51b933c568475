"""The one training loop: it steps a trainer, keeps the best weights and decides when to stop."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from shallows.backend import Array, Mask, Numbers
from shallows.data import Dataset
from shallows.data.splits import RowNumbers
from shallows.inference.precisions import LEAST_NOISE, OutputCounts, first_precisions
from shallows.inference.relevance import EVERY, ByEvidence, compensated
from shallows.inference.term_precisions import EPOCHS_APART, revised_precisions
from shallows.network import Model
from shallows.objective import Objective, Prior
from shallows.objective.members import choose, dot, pick, put
from shallows.objective.with_terms import WithTerms
from shallows.trainers.base import State
from shallows.trainers.bayesian import BayesianState
from shallows.training.plan import Plan
from shallows.training.record import StopReason, TrainingRecord, summarise

# A run has diverged if its objective grows to so many times its start (or 1, which is what
# guessing scores on the scaled problem): at any epoch, and at its last. A member that starts far
# above another is measured against that one.
_BLOWN_UP = 1e12
_ENDED_HIGH = 10.0


class Trainable(Protocol):
    """What a run needs: a `Problem`, or one stage in the training of a time-series network."""

    @property
    def plan(self) -> Plan: ...

    def objectives(self) -> tuple[Objective, Objective | None]: ...


class Run:
    """A run in progress. Members that have stopped leave the state, and cost nothing more.

    Parameters
    ----------
    problem : Trainable
    is_ensemble : bool
        Whether `record` summarises the members' records, even if there is only one.
    suspended : State, optional
        What `suspend` returned from a run of the same trainer, to go on from on these rows.
    test : Dataset, optional
        Rows whose loss is recorded, and decides nothing.

    Attributes
    ----------
    record : TrainingRecord
    records : list of TrainingRecord
        Each member's.
    latest, best : ndarray
        Every member's latest weights, and its best.
    """

    def __init__(
        self,
        problem: Trainable,
        *,
        is_ensemble: bool = False,
        suspended: State | None = None,
        test: Dataset | None = None,
    ) -> None:
        self.objective, self.validation = problem.objectives()
        model, plan = self.objective.model, problem.plan
        self._precisions = np.ones(model.architecture.sizes[-1])
        if plan.weighs_outputs:
            self._counts = OutputCounts.of((self.validation or self.objective).data)
            self._precisions = first_precisions(model)
            self.objective = self.objective.revised(precisions=self._precisions)
        self.objective.validation = self.validation
        self.plan, self.trainer, self.backend = plan, plan.trainer, self.objective.backend
        self.state = plan.trainer.init(self.objective, self.backend.asarray(model.weights))
        if suspended:
            self.state = suspended.resumed(self.backend, self.state.point)
        if not np.isfinite(self.state.point.value).any() and model.loss == "residual":
            raise ValueError(
                "The Residual is not finite before any step. Check that it is defined for every "
                "target, such as 0, and for a prediction near their mean."
            )
        if not np.isfinite(self.state.point.value).any():
            raise ValueError(
                "The loss is not finite before any step: the data is too large for this network's "
                "scaling, weights or dtype. Use a new network with scale=True."
            )
        self.records = [TrainingRecord(plan) for _ in range(model.members)]
        self.record = TrainingRecord(plan, members=self.records) if is_ensemble else self.records[0]
        self.latest = self.best = model.weights
        self.epoch = 0
        self.running = np.ones(model.members, dtype=bool)
        self._test_rows, self._test = test, self._test_objective(test)
        self._unweighted: Objective | None = None
        self._relevance = plan.relevance
        self._units = plan.loss.unit * np.abs(model.output_scaling.gain) ** -plan.loss.power
        self._started = time.perf_counter()
        starts = np.maximum(self.state.point.value, 1.0)
        self._reference = np.fmin(starts, _ENDED_HIGH * np.nanmin(starts))
        self._best_score = np.full(model.members, np.inf)
        self._worse_epochs = np.zeros(model.members, dtype=int)
        self._recent: deque[Numbers] = deque(maxlen=11)
        self._judge()

    @property
    def has_moved(self) -> bool:
        """Whether any member's best weights are other than those that it started with."""
        return any(record.best_epoch for record in self.records)

    @property
    def is_reweighed(self) -> bool:
        return self._unweighted is not None

    def advance(self) -> None:
        """Run one epoch for every member that has not stopped."""
        relevance = self._relevance
        if relevance and relevance.is_due(self.plan.architecture, self.state, self.plan.epochs):
            self._revise_gains(relevance)
        if self.plan.weighs_outputs and self.epoch and self.epoch % EVERY == 0:
            self._revise_precisions()
        if isinstance(self.objective, WithTerms) and self.epoch % EPOCHS_APART == EVERY:
            self._reweigh_terms(self.objective)
        self.state = self.trainer.step(self.objective, self.state)
        self.epoch += 1
        self._judge()

    def reweigh(self, edit: Callable[[Dataset], Dataset]) -> None:
        """Go on with other weights on the rows. The recorded loss keeps those that they had."""
        self._unweighted = self.objective
        self._go_on(self.objective.edited(edit))

    def stop(self, reason: StopReason) -> None:
        """Stop every member that is still running."""
        for member in np.flatnonzero(self.running):
            self.records[member].stop_reason = reason
        self.running[:] = False
        summarise(self.record)

    def suspend(self) -> State | None:
        """Return what the trainer remembers, on the host, unless a member has stopped."""
        return self.state.suspended(self.backend) if self.running.all() else None

    def model(self, weights: Array) -> Model:
        """Return the model with these weights, which are `latest` or `best`."""
        return self.objective.model.edited(weights=weights[self.substitutes()])

    def rounded(self, model: Model) -> Model:
        """Return one of this run's models in the network's dtype, which may be less precise."""
        return model if model.dtype == self.plan.dtype else model.astype(self.plan.dtype)

    def substitutes(self) -> list[int]:
        """Return whose weights each member gets: its own, or a stable member's if it diverged."""
        members = range(len(self.records))
        stable = [m for m in members if self.records[m].stop_reason != StopReason.DIVERGED]
        spare = itertools.cycle(stable or members)
        return [member if member in stable else next(spare) for member in members]

    def _go_on(self, objective: Objective, *, moves: bool = True) -> None:
        """Change the objective, and keep all that the trainer remembers."""
        self.objective, objective.validation = objective, self.validation
        if moves:
            self.state = self.trainer.moved(objective, self.state, self.latest[self.running])

    def _revise_gains(self, relevance: ByEvidence) -> None:
        self._relevance, model = relevance.revised(self.objective, self.state), self.objective.model
        (factors,) = self._relevance.gains / relevance.gains
        model = replace(model, input_scaling=model.input_scaling.rescaled(factors))
        self.validation = self.validation and self.validation.revised(model)
        self._unweighted = self._unweighted and self._unweighted.revised(model)
        self.best = compensated(model.architecture, self.best, factors)
        self.latest = compensated(model.architecture, self.latest, factors)
        self._go_on(self.objective.revised(model), moves=relevance.keeps_predictions)
        self._test = self._test_objective(self._test_rows)

    def _test_objective(self, rows: Dataset | None) -> Objective | None:
        """Return the loss on test rows, whose gaps are filled even if training met none."""
        if rows is None:
            return None
        model = self.objective.model
        model = replace(model, input_scaling=replace(model.input_scaling, fills=True))
        rows = rows.in_float64() if model.dtype == "float64" else rows
        return Objective(model, self.plan.loss, Prior(), rows)

    def _revise_precisions(self) -> None:
        """Weigh the outputs by the noise that they now show, and go on from the same state."""
        point, effective = self.state.point, 0.0
        if self.validation is not None:
            losses = self.validation.losses(point.weights)
        elif isinstance(self.state, BayesianState):
            losses, effective = point.losses / self._precisions, float(np.median(self.state.gamma))
        else:  # An update keeps the precisions that its prior was found with.
            return
        revised = self._counts.revised(self._precisions, np.median(losses, axis=0), effective)
        if not np.allclose(revised, self._precisions, rtol=0.2, atol=0):  # It is worth a pass.
            self._precisions = revised
            self._go_on(
                self.objective.revised(precisions=revised), moves=point.gradient is not None
            )

    def _reweigh_terms(self, objective: WithTerms) -> None:
        revised = revised_precisions(objective, self.state, self.plan.most_noise)
        if not np.allclose(revised, objective.precisions, rtol=0.2, atol=0):
            self._go_on(
                objective.revised(precisions=revised), moves=self.state.point.gradient is not None
            )
            if self.validation is None:  # Earlier values are of another objective.
                self._best_score[self.running] = np.inf

    def _summed(self, losses: Numbers) -> Numbers:
        """Return each member's one figure for its outputs' unweighted losses."""
        if not self.plan.weighs_outputs:
            return np.asarray(losses.sum(axis=1))
        # This is the likelihood, with each output's noise at its likeliest.
        least = LEAST_NOISE / losses.shape[1]
        return np.asarray(np.exp(np.log(losses + least).mean(axis=1)))

    def _judge(self) -> None:
        """Record the epoch, keep what is best, and retire the members that have finished."""
        point, members = self.state.point, self.running.nonzero()[0]
        losses = point.losses / self._precisions
        shown = self._unweighted.losses(point.weights) if self._unweighted else losses
        figures = {"loss": shown @ self._units + self.objective.merged_loss}
        self._recent.append(np.full(len(self.running), np.nan))
        self._recent[-1][members] = self._summed(losses)
        score = point.value
        if self.validation is not None:
            losses = self.validation.losses(point.weights)
            figures["validation_loss"] = losses @ self._units + self.validation.merged_loss
            score = self._summed(losses)
        if self._test is not None:
            losses = self._test.losses(point.weights)
            figures["test_loss"] = losses @ self._units + self._test.merged_loss
        stable = point.value <= _BLOWN_UP * self._reference[members]
        self._keep_best(members, score, stable)

        seconds = time.perf_counter() - self._started
        details = self.trainer.report(self.state)
        for index, member in enumerate(members):
            record = self.records[member]
            for name, values in figures.items():
                getattr(record, name).append(float(values[index]))
            for name, values in details.items():
                record.details.setdefault(name, []).append(float(values[index]))
            record.seconds = seconds
        rules = self._rules(members, stable, figures["loss"], seconds)
        for index, member in enumerate(members):
            record = self.records[member]
            record.stop_reason = next((why for why, met in rules.items() if met[index]), None)
            if record.stop_reason and point.value[index] > _ENDED_HIGH * self._reference[member]:
                record.stop_reason = StopReason.DIVERGED
            self.running[member] = record.stop_reason is None
        summarise(self.record)
        if self.running.any():
            self.state = pick(self.backend, self.state, self.running[members])

    def _keep_best(self, members: RowNumbers, score: Numbers, stable: Mask) -> None:
        """Take in the running members' weights, given their scores and which have not blown up."""
        backend, before = self.backend, self._best_score[members]
        keeps_last = self.trainer.regularises and self.validation is None
        is_better = stable & (keeps_last | (score < before))
        better = members[is_better]
        self._worse_epochs[members] += ~(score <= before)
        self._worse_epochs[better], self._best_score[better] = 0, score[is_better]

        improved = np.zeros(len(self.running), dtype=bool)
        improved[better] = True
        weights = self.state.point.weights
        weights = weights if isinstance(weights, np.ndarray) else backend.to_numpy(weights)
        self.latest = put(backend, self.latest, self.running, weights)
        self.best = choose(backend, improved, self.latest, self.best)
        for member in better:
            self.records[member].best_epoch = self.epoch

    def _rules(
        self, members: RowNumbers, stable: Mask, loss: Numbers, seconds: float
    ) -> dict[StopReason, Mask]:
        """Say which running members meet each rule for stopping, the most telling rule first."""
        plan, gradient = self.plan, self.state.point.gradient
        everyone = np.ones(len(members), dtype=bool)
        flat = ~everyone
        if gradient is not None:
            flat = np.sqrt(dot(self.backend, gradient, gradient)) < plan.min_gradient
        out_of_patience = StopReason.VALIDATION if self.validation else StopReason.NO_IMPROVEMENT
        # Units so small that their square underflows must not pass for a perfect fit.
        at_goal = loss <= plan.goal if plan.goal else (loss == 0) & (self.state.point.loss == 0)
        has_settled = self._recent[-1][members] > 0.99 * self._recent[0][members]
        return {
            StopReason.DIVERGED: ~stable,
            StopReason.GOAL: at_goal,
            out_of_patience: self._worse_epochs[members] >= plan.patience,
            StopReason.SETTLED: has_settled & (self.epoch >= max(plan.settles_after, 10)),
            StopReason.MIN_GRADIENT: flat,
            StopReason.STALLED: self.state.stalled,
            StopReason.EPOCHS: everyone & (self.epoch >= plan.epochs),
            StopReason.MAX_TIME: everyone & (seconds >= plan.max_time),
        }
