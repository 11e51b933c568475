"""The one training loop: it steps a trainer, keeps the best weights and decides when to stop."""

from __future__ import annotations

import itertools
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from shallows.backend import Array, Mask, Numbers
from shallows.objective.members import choose, dot, pick, put
from shallows.objective.objective import Objective
from shallows.trainers import Trainer
from shallows.trainers.base import State
from shallows.training.record import StopReason, TrainingRecord

# A run has diverged if its objective grows to so many times its start (or 1, which is what
# guessing scores on the scaled problem): at any epoch, and at its last. A member that starts far
# above another is measured against that one.
_BLOWN_UP = 1e12
_ENDED_HIGH = 10.0


@dataclass(frozen=True)
class Limits:
    """When to stop."""

    epochs: int
    patience: float = math.inf
    goal: float = 0.0
    min_gradient: float = 0.0
    max_time: float = math.inf


class Run:
    """A run in progress. Members that have stopped leave the state, and cost nothing more.

    Parameters
    ----------
    trainer : Trainer
    state : State
        The trainer's state at epoch 0.
    objective : Objective
    validation : Objective or None
    limits : Limits
    units : ndarray
        What each output's part of the loss is multiplied by to be in the user's units.

    Attributes
    ----------
    records : list of TrainingRecord
        Each member's.
    latest, best : array
        Every member's latest weights, and its best.
    """

    def __init__(
        self,
        trainer: Trainer[Any],
        state: State,
        objective: Objective,
        validation: Objective | None,
        limits: Limits,
        units: Numbers,
    ) -> None:
        if not np.isfinite(state.point.value).any():
            raise ValueError(
                "The loss is not finite before any step: the data is too large for this network's "
                "scaling, weights or dtype. Use a new network with scale=True."
            )
        self.trainer, self.state, self.limits = trainer, state, limits
        self.objective, self.validation = objective, validation
        members = len(state.stalled)
        loss_name = objective.measures.loss.name
        self.records = [TrainingRecord(trainer.name, loss_name) for _ in range(members)]
        self.latest: Array = state.point.weights
        self.best: Array = state.point.weights
        self.epoch = 0
        self.running = np.ones(members, dtype=bool)
        self._units = units
        self._started = time.perf_counter()
        starts = np.maximum(state.point.value, 1.0)
        self._yardstick = np.fmin(starts, _ENDED_HIGH * np.nanmin(starts))
        self._best_score = np.full(members, np.inf)
        self._worse_epochs = np.zeros(members, dtype=int)
        self._judge()

    def advance(self) -> None:
        """Run one epoch for every member that has not stopped."""
        self.state = self.trainer.step(self.objective, self.state)
        self.epoch += 1
        self._judge()

    def stop(self, reason: StopReason) -> None:
        """Stop every member that is still running."""
        for member in np.flatnonzero(self.running):
            self.records[member].stop_reason = reason
        self.running[:] = False

    def stand_ins(self) -> list[int]:
        """Return whose weights each member gets: its own, or a sound member's if it diverged."""
        members = range(len(self.records))
        sound = [m for m in members if self.records[m].stop_reason != StopReason.DIVERGED]
        spare = itertools.cycle(sound or members)
        return [member if member in sound else next(spare) for member in members]

    def _judge(self) -> None:
        """Record the epoch, keep what is best, and retire the members that have finished."""
        point, members = self.state.point, np.flatnonzero(self.running)
        figures = {"loss": point.losses @ self._units}
        score = point.value
        if self.validation is not None:
            losses = self.validation.losses(point.weights)
            figures["validation_loss"], score = losses @ self._units, losses.sum(axis=1)
        sound = point.value <= _BLOWN_UP * self._yardstick[members]
        self._keep_best(score, sound)

        seconds = time.perf_counter() - self._started
        rules = self._rules(sound, figures["loss"], seconds)
        details = self.trainer.report(self.state)
        for index, member in enumerate(members):
            record = self.records[member]
            for name, values in figures.items():
                getattr(record, name).append(float(values[index]))
            for name, values in details.items():
                record.details.setdefault(name, []).append(float(values[index]))
            record.seconds = seconds
            record.stop_reason = next((why for why, met in rules.items() if met[index]), None)
            if record.stop_reason and point.value[index] > _ENDED_HIGH * self._yardstick[member]:
                record.stop_reason = StopReason.DIVERGED
            self.running[member] = record.stop_reason is None
        if self.running.any():
            self.state = pick(self.objective.backend, self.state, self.running[members])

    def _keep_best(self, score: Numbers, sound: Mask) -> None:
        """Take in the running members' weights, given their scores and which have not blown up."""
        backend, members = self.objective.backend, np.flatnonzero(self.running)
        keeps_last = self.trainer.regularises and self.validation is None
        is_better = sound & (keeps_last | (score < self._best_score[members]))
        better = members[is_better]
        self._worse_epochs[members] += ~(score <= self._best_score[members])
        self._worse_epochs[better], self._best_score[better] = 0, score[is_better]

        improved = np.zeros_like(self.running)
        improved[better] = True
        self.latest = put(backend, self.latest, self.running, self.state.point.weights)
        self.best = choose(backend, improved, self.latest, self.best)
        for member in better:
            self.records[member].best_epoch = self.epoch

    def _rules(self, sound: Mask, loss: Numbers, seconds: float) -> dict[StopReason, Mask]:
        """Say which running members meet each rule for stopping, the most telling rule first."""
        limits, gradient = self.limits, self.state.point.gradient
        everyone = np.ones_like(sound)
        flat = ~everyone
        if gradient is not None:
            flat = np.sqrt(dot(self.objective.backend, gradient, gradient)) < limits.min_gradient
        out_of_patience = StopReason.VALIDATION if self.validation else StopReason.NO_IMPROVEMENT
        # Units so small that their square underflows must not pass for a perfect fit.
        at_goal = loss <= limits.goal if limits.goal else self.state.point.loss == 0
        return {
            StopReason.DIVERGED: ~sound,
            StopReason.GOAL: at_goal,
            out_of_patience: self._worse_epochs[self.running] >= limits.patience,
            StopReason.MIN_GRADIENT: flat,
            StopReason.STALLED: self.state.stalled,
            StopReason.EPOCHS: everyone & (self.epoch >= limits.epochs),
            StopReason.MAX_TIME: everyone & (seconds >= limits.max_time),
        }


def summarise(summary: TrainingRecord) -> None:
    """Bring an ensemble's record up to date with its members', leaving out those that diverged."""
    if not summary.members:
        return
    sound = [m for m in summary.members if m.stop_reason != StopReason.DIVERGED] or summary.members
    last = max(sound, key=lambda member: (member.stop_reason is None, member.epochs))
    # One that has only now diverged is taken out of the earlier means too.
    is_stale = any(
        m.stop_reason == StopReason.DIVERGED and m.epochs >= summary.epochs for m in summary.members
    )
    first = 0 if is_stale else max(summary.epochs, 0)

    def update(means: list[float], series: list[list[float]]) -> None:
        means[first:] = [
            sum(values[_standing(m, epoch)] for m, values in zip(sound, series, strict=True))
            / len(sound)
            for epoch in range(first, last.epochs + 1)
        ]

    update(summary.loss, [member.loss for member in sound])
    if last.validation_loss:
        update(summary.validation_loss, [member.validation_loss for member in sound])
    for name in last.details:
        update(summary.details.setdefault(name, []), [member.details[name] for member in sound])
    summary.best_epoch, summary.stop_reason = last.epochs, last.stop_reason
    summary.seconds = max(member.seconds for member in summary.members)


def _standing(member: TrainingRecord, epoch: int) -> int:
    """Return the epoch whose weights a member has at this epoch of the ensemble."""
    return member.best_epoch if member.stop_reason and epoch >= member.epochs else epoch
