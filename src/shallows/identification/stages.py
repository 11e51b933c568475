"""Training one candidate, in stages that ask it to be right further and further ahead."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shallows.arguments import given
from shallows.backend import Backend, Numbers
from shallows.coding import Coding, TargetCoding
from shallows.identification.assessment import rows_alike
from shallows.network import Model
from shallows.objective import Prior
from shallows.series.objective import ClosedLoop, Coordinates
from shallows.series.stretches import Stretches
from shallows.trainers import LevenbergMarquardt
from shallows.training.options import Options, is_auto
from shallows.training.plan import Plan
from shallows.training.record import Progress, StopReason, TrainingRecord
from shallows.training.run import Run

_EPOCHS, _EARLY_EPOCHS, _PATIENCE = 40, 12, 8
_DECAY = 1.0
"""The prior's precision. The weight decay is this times the noise, over the independent rows."""
_MOST_NOISE = 0.03
"""A stage's first errors are no measure of noise beyond this share of the outputs' variance."""
_LEAST_INDEPENDENT = 30
"""A poor start's errors persist longer than the noise does, so so many rows count in any case."""
_MU = 0.01
"""The first damping, over the first error: the trainer's own would stall a precise model."""


class Fold(NamedTuple):
    """The rows to fit, and those to judge by, which are the same if none are held out."""

    fitted: Stretches
    held: Stretches


@dataclass(frozen=True, eq=False)
class Fitted:
    """Trained networks, and each one's held-out error on the scaled outputs and its record."""

    coordinates: Coordinates
    weights: Numbers
    errors: Numbers
    records: list[TrainingRecord]

    @property
    def error(self) -> float:
        """The members' mean squared error."""
        return float(self.errors.mean())


@dataclass(frozen=True)
class _Stage:
    plan: Plan
    objective: ClosedLoop
    validation: ClosedLoop | None

    def objectives(self) -> tuple[ClosedLoop, ClosedLoop | None]:
        return self.objective, self.validation


@dataclass
class Stages:
    """Runs the stages of one call of `train`, and reports each epoch to its bar and callback.

    Attributes
    ----------
    output_scaling : TargetCoding
    bounds : ndarray
        What the scaled outputs are clipped to.
    stopped : StopReason, optional
        Why the whole search is to end early. Any later stage takes no step.
    interruption : KeyboardInterrupt, optional
        To raise once the best so far has been kept.
    """

    backend: Backend
    options: Options
    output_scaling: TargetCoding
    bounds: Numbers
    bar: Progress
    callback: Callable[[TrainingRecord], object] | None
    stopped: StopReason | None = None
    interruption: KeyboardInterrupt | None = None
    _started: float = field(default_factory=time.perf_counter)
    _history: TrainingRecord | None = None

    @property
    def seconds(self) -> float:
        """The time since training began."""
        return time.perf_counter() - self._started

    def climb(
        self,
        coordinates: Coordinates,
        weights: Numbers,
        fold: Fold,
        shorter: tuple[int, ...],
        judged: tuple[int, ...],
        epochs: int = _EPOCHS,
    ) -> Fitted:
        """Train briefly for some `shorter` horizons in turn, and then for the last of `judged`.

        Those that are not well short of the last are skipped. Each member keeps the weights, from
        the start or from any stage, that do best on the held-out rows at the `judged` horizons.
        """
        last, best = judged[-1], self.judged(coordinates, weights, fold, judged)
        early = [horizon for horizon in shorter if 2 * horizon <= min(last, fold.fitted.longest)]
        for horizon in *early, last:
            most = epochs if horizon == last else _EARLY_EPOCHS
            weights, records = self._run(coordinates, weights, fold, horizon, most)
            errors = self.judged(coordinates, weights, fold, judged).errors
            is_better = ~(best.errors < errors)
            kept = zip(is_better, records, best.records or records, strict=True)
            best = Fitted(
                coordinates,
                np.where(is_better[:, None], weights, best.weights),
                np.where(is_better, errors, best.errors),
                [new if better else old for better, new, old in kept],
            )
        return best

    def judged(
        self, coordinates: Coordinates, weights: Numbers, fold: Fold, horizons: tuple[int, ...]
    ) -> Fitted:
        """Return weights as they are, with the geometric mean of their errors at some horizons."""
        horizons = tuple({min(horizon, fold.held.longest) for horizon in horizons})
        objectives = (self._objective(coordinates, weights, fold.held, h) for h in horizons)
        logs = np.log([objective.losses(weights).sum(axis=1) for objective in objectives])
        errors = np.nan_to_num(np.exp(logs.mean(axis=0)), nan=np.inf)
        return Fitted(coordinates, weights, errors, [])

    def _run(
        self, coordinates: Coordinates, weights: Numbers, fold: Fold, horizon: int, epochs: int
    ) -> tuple[Numbers, list[TrainingRecord]]:
        """Train for one horizon, and return the best weights, which may be the first."""
        objective = self._objective(coordinates, weights, fold.fitted, horizon)
        validation = None
        if fold.held is not fold.fitted:
            validation = self._objective(coordinates, weights, fold.held, horizon)
        rows = max(fold.fitted.readings // fold.fitted.y.shape[1], 1)
        plan = self._plan(objective, rows, horizon, epochs)
        objective.prior = plan.prior
        run = Run(_Stage(plan, objective, validation))
        try:
            while run.running.any() and not self.stopped:
                run.advance()
                self._report(run)
        except KeyboardInterrupt as interruption:
            self.stopped, self.interruption = StopReason.CALLBACK, interruption
        if self.stopped:
            run.stop(self.stopped)
        return np.asarray(run.best, np.float64), run.records

    def _objective(
        self, coordinates: Coordinates, weights: Numbers, data: Stretches, horizon: int
    ) -> ClosedLoop:
        architecture = coordinates.architecture
        inputs = Coding.identity(architecture.sizes[0])
        model = Model(architecture, np.array(weights), inputs, self.output_scaling)
        return ClosedLoop(self.backend, model, coordinates, data, horizon, self.bounds)

    def _plan(self, objective: ClosedLoop, rows: int, horizon: int, epochs: int) -> Plan:
        options, model = self.options, objective.model
        error, correlation = objective.error_statistics(self.backend.asarray(model.weights))
        alike = max(min(rows_alike(correlation), horizon, rows / _LEAST_INDEPENDENT), 1)
        decay = float(_DECAY * min(error, _MOST_NOISE) * alike / rows)
        trainer = options.trainer
        if is_auto(trainer):
            trainer = LevenbergMarquardt(mu=_MU * max(error, 1e-18), geodesic=False)
        elif not isinstance(trainer, LevenbergMarquardt):
            epochs *= 10  # Steps along the gradient are that much smaller.
        if trainer.regularises or not objective.coordinates.centre_is_prior:
            decay = 0.0
        return Plan(
            objective.architecture,
            model.members,
            model.dtype,
            trainer,
            objective.loss,
            Prior(given(options.weight_decay, decay)),
            epochs=given(options.epochs, epochs),
            patience=options.patience or max(_PATIENCE, epochs // 5),
            goal=options.goal,
            min_gradient=options.min_gradient or 0.0,
        )

    def _report(self, run: Run) -> None:
        history = self._history = self._history or TrainingRecord(run.plan)
        latest = run.record
        for _ in range(1 if history.loss else 2):  # A record starts with an epoch 0.
            history.loss.append(latest.loss[-1])
            history.validation_loss.extend(latest.validation_loss[-1:])
        history.plan, history.seconds, history.best_epoch = run.plan, self.seconds, history.epochs
        self.bar.show(history)
        if self.callback is not None and self.callback(history):
            self.stopped = StopReason.CALLBACK
        elif self.options.max_time is not None and self.seconds >= self.options.max_time:
            self.stopped = StopReason.MAX_TIME
