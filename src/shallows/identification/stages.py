"""Training one candidate, in stages that ask it to be right further and further ahead."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from shallows.arguments import given
from shallows.backend import Backend, Numbers
from shallows.coding import Coding, TargetCoding
from shallows.likelihoods.evidence import occam_cost
from shallows.likelihoods.serial import rows_alike
from shallows.likelihoods.whitening import WHITE, NoiseModel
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
_ROUNDS, _ROUND_EPOCHS = 8, 3
"""A linear model and its noise model are fitted in turn, at most so often and for so long."""
_NOISE_LAGS = 16
"""With 4, a drift in white noise was left coloured, and under feedback that biased the plant."""
FAR = 1e3
"""So many times the usual bounds only keep a run finite."""
_MOST_NOISE = 0.03
"""A stage's first errors are no measure of noise beyond this share of the outputs' variance."""
_LEAST_INDEPENDENT = 30
"""A poor start's errors persist longer than the noise does, so so many rows count in any case."""
_MU = 0.01
"""The first damping, over the first error: the trainer's own would stall a precise model."""


class Aim(NamedTuple):
    """The horizons that a model is judged at, the last of which it is trained for.

    If it `whitens`, only that part of each error counts which the errors before do not foretell.
    """

    horizons: tuple[int, ...]
    whitens: bool = False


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

    @classmethod
    def at(cls, coordinates: Coordinates, weights: Numbers | None = None) -> Fitted:
        """Return networks that have not been judged, by default one at the origin."""
        weights = np.zeros((1, len(coordinates.centre))) if weights is None else weights
        return cls(coordinates, weights, np.full(len(weights), np.inf), [])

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
        self, fit: Fitted, fold: Fold, shorter: tuple[int, ...], aim: Aim, epochs: int = _EPOCHS
    ) -> Fitted:
        """Train briefly for some `shorter` horizons in turn, and then for the last of the `aim`.

        Those that are not well short of the last are skipped. Each member keeps the weights, from
        the start or from any stage, that do best on the held-out rows.
        """
        last, best = aim.horizons[-1], self.judged(fit, fold.held, aim)
        early = [horizon for horizon in shorter if 2 * horizon <= min(last, fold.fitted.longest)]
        for horizon in *early, *[last] * (1 + aim.whitens):
            most = epochs if horizon == last else _EARLY_EPOCHS
            fit = self.judged(self._run(fit, fold, horizon, most, aim.whitens), fold.held, aim)
            is_better = ~(best.errors < fit.errors)
            kept = zip(is_better, fit.records, best.records or fit.records, strict=True)
            best = Fitted(
                fit.coordinates,
                np.where(is_better[:, None], fit.weights, best.weights),
                np.where(is_better, fit.errors, best.errors),
                [new if better else old for better, new, old in kept],
            )
        return best

    def settle(self, coordinates: Coordinates, data: Stretches, aim: Aim) -> Fitted:
        """Train a linear model until its errors on its own rows stop falling."""
        best = Fitted.at(coordinates)
        for _ in range(_ROUNDS):
            fit = self._run(best, Fold(data, data), aim.horizons[-1], _ROUND_EPOCHS, aim.whitens)
            fit = self.judged(fit, data, aim)
            gain, best = best.error - fit.error, min(fit, best, key=lambda each: each.error)
            if not gain * data.readings > fit.error:  # The log likelihood rose by under a half.
                break
        return best

    def judged(self, fit: Fitted, data: Stretches, aim: Aim) -> Fitted:
        """Return a fit with the geometric mean of its errors at some horizons."""
        horizons = {min(horizon, data.longest) for horizon in aim.horizons}
        if aim.whitens and data.paired:
            errors = self._noise(fit, data.paired, max(horizons))[1]
        else:
            losses = [self._objective(fit, data, h).losses(fit.weights) for h in horizons]
            errors = np.exp(np.log(np.sum(losses, axis=2)).mean(axis=0))
        return replace(fit, errors=np.nan_to_num(errors, nan=np.inf))

    def evidence(self, fit: Fitted, data: Stretches, aim: Aim) -> float:
        """Return the log likelihood of a model's whitened errors, less its hidden layers' cost."""
        horizon, layers = min(aim.horizons[-1], data.longest), fit.coordinates.architecture.layers
        noise, (error,) = self._noise(fit, data, horizon)
        objective, error = self._objective(fit, data, horizon, noise), error + 1e-16
        curvature = objective.curvature(self.backend.asarray(fit.weights)).matrix
        curvature = self.backend.to_numpy(curvature)[0] * objective.observations / (2 * error)
        hidden = (layers.weight_count - layers.sizes[-1]) * layers.has_hidden_layers
        cost = occam_cost(curvature, fit.weights[0, :hidden])
        return float(np.nan_to_num(-objective.observations / 2 * np.log(error) - cost, nan=-np.inf))

    def _noise(self, fit: Fitted, data: Stretches, horizon: int) -> tuple[NoiseModel, Numbers]:
        """Return the noise model of the members' errors, and what it leaves of each one's."""
        lags = range(0, _NOISE_LAGS * data.spacing + 1, data.spacing)
        noise = WHITE._replace(taps=np.zeros((lags[-1] + 1, data.y.shape[1])))
        objective = self._objective(fit, data, horizon, noise)
        products = objective.error_products(fit.weights, lags)
        return NoiseModel.fitted(products, objective.readings.clip(1), lags)

    def _run(self, fit: Fitted, fold: Fold, horizon: int, epochs: int, whitens: bool) -> Fitted:
        """Train for one horizon, and return the best weights, which may be the first."""
        (fitted, held), noise = fold, WHITE
        if whitens and fitted.paired and horizon > fitted.spacing:
            found = self._noise(fit, fitted.paired, horizon)[0]
            if found.taps.any():
                fitted, held, noise = fitted.paired, held.paired or held, found
        objective = self._objective(fit, fitted, horizon, noise)
        validation = None if held is fitted else self._objective(fit, held, horizon, noise)
        plan = self._plan(objective, max(fitted.readings // fitted.y.shape[1], 1), horizon, epochs)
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
        return replace(fit, weights=np.asarray(run.best, np.float64), records=run.records)

    def _objective(
        self, fit: Fitted, data: Stretches, horizon: int, noise: NoiseModel = WHITE
    ) -> ClosedLoop:
        architecture = fit.coordinates.architecture
        inputs = Coding.identity(architecture.sizes[0])
        model = Model(architecture, np.array(fit.weights), inputs, self.output_scaling)
        # A linear model is not clipped. A controller's input alone may take it far from the data.
        bounds = self.bounds * (FAR if len(architecture.sizes) == 2 else 1)
        return ClosedLoop(self.backend, model, fit.coordinates, data, horizon, bounds, noise)

    def _plan(self, objective: ClosedLoop, rows: int, horizon: int, epochs: int) -> Plan:
        options, model = self.options, objective.model
        error, correlation = objective.error_statistics(self.backend.asarray(model.weights))
        alike = max(min(rows_alike(correlation), horizon, rows / _LEAST_INDEPENDENT), 1)
        # The prior is standard normal, so the decay is the noise over the independent rows.
        decay = float(min(error, _MOST_NOISE) * alike / rows)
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
            if self.options.validation:  # Some stages are fitted to all rows even so.
                history.validation_loss.append((latest.validation_loss or [np.nan])[-1])
        history.plan, history.seconds, history.best_epoch = run.plan, self.seconds, history.epochs
        self.bar.show(history)
        if self.callback is not None and self.callback(history):
            self.stopped = StopReason.CALLBACK
        elif self.options.max_time is not None and self.seconds >= self.options.max_time:
            self.stopped = StopReason.MAX_TIME
