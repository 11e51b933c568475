"""What the two estimators share: fitting, at once or batch by batch, and running the network."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from shallows.backend import Array, Backend, get_backend
from shallows.backend.automatic import holder, is_automatic
from shallows.coding.targets import Label
from shallows.data.statistics import ColumnStatistics
from shallows.network import Model, Network
from shallows.network.importance import importance, sampled_rows
from shallows.preparation.new_categories import widened_statistics
from shallows.preparation.ranges import with_scaling, without_faulty_rows
from shallows.sklearn import arguments, translation
from shallows.sklearn.data import (
    Samples,
    checked_inputs,
    checked_samples,
    device_of,
    is_as_fitted,
    is_single_precision,
    on_host,
)
from shallows.sklearn.solvers import Plateau
from shallows.sklearn.translation import LossUnits
from shallows.trainers.base import State
from shallows.trainers.first_order import FirstOrder
from shallows.training import StopReason, TrainingRecord
from shallows.training.candidates import default_candidate
from shallows.training.fit import network_of
from shallows.training.observations import Observations
from shallows.training.options import Options, hidden_sizes
from shallows.training.placing import placed
from shallows.training.preparing import prepare
from shallows.training.problem import Problem
from shallows.training.run import Run
from shallows.training.solving import solve, warn_of_outliers
from shallows.transfer import transfer_function


class MLP(arguments.Arguments, BaseEstimator, ABC):  # type: ignore[misc]
    """A subclass says how targets are coded, what their loss is, and how outputs are scored."""

    network_: Network
    n_outputs_: int
    out_activation_: str
    loss_curve_: list[float]
    best_loss_: float
    t_: int
    _suspended: dict[str, State | None]
    """The state of the trainer that `partial_fit` last used, by its name."""
    _statistics: tuple[ColumnStatistics | None, ColumnStatistics | None] | None
    """Those of all the rows so far, if the network began with `partial_fit`."""

    @abstractmethod
    def _coded(self, samples: Samples, *, first: bool) -> Samples:
        """Return the samples to train on. The `first` time, set the attributes of the outputs."""

    @abstractmethod
    def _score_outputs(self, y: NDArray[Any], outputs: NDArray[Any], weight: Any) -> float:
        """Score the network's outputs against coded targets, as `score` would."""

    @abstractmethod
    def _loss(self) -> LossUnits:
        """Return the loss to train on."""

    def _labels(self) -> tuple[Label, ...] | None:
        """Return the classes that `network_` is to know."""
        return None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a new network, or with `warm_start` train the present one further.

        Parameters
        ----------
        X : array_like, data frame, sparse matrix or a backend's array
            Samples by features.
        y : array_like
            1-D, or samples by outputs.
        sample_weight : array_like, optional
            How much each row counts, relative to the others.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **known: Any) -> Self:
        """Do `fit`, with options of `train` that come with the rows."""
        arguments.check(self)
        first = not (self.warm_start and hasattr(self, "network_"))
        with self._all_or_nothing():
            samples = checked_samples(self, X, y, sample_weight, reset=first)
            samples, solver = self._coded(samples, first=first), arguments.solver_of(self)
            model, backend, options, plateau = self._translated(samples, solver, first=first)
            patience = plateau.patience if translation.has_tol(self, solver) else math.inf
            options = replace(options, **known)
            problem = prepare(model, backend, *samples[:3], options, bool(self.verbose), patience)
            problem = self._adopted(problem, backend, solver, samples)
            is_watched = translation.stops_on_plateau(self, solver, problem)
            record, scores = self._train(samples, problem, plateau if is_watched else None)
            self._note(record.loss[1:] or record.loss, scores, len(samples.y))
            self.record_, self._suspended, self._statistics = record, {}, None
        if solver in arguments.SCIKIT_SOLVERS and record.stop_reason == StopReason.EPOCHS:
            message = f"{solver} had not converged after {record.epochs} epochs. Raise max_iter."
            if solver != self.solver:
                message += " It was chosen to suit the settings given; solver='br' may do better."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _streams(self) -> bool:
        solver = self.solver
        trainer = arguments.OUR_TRAINERS.get(solver) if isinstance(solver, str) else solver
        if solver not in ("auto", "sgd") and not isinstance(trainer, FirstOrder):
            raise AttributeError(f"partial_fit needs a solver such as 'adam'; got {solver!r}.")
        return True

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **coding: Any) -> Self:
        arguments.check(self)
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True. Turn it off.")
        first = not hasattr(self, "network_")
        if first and self.max_weights is not None:
            raise ValueError("partial_fit cannot search for a network of max_weights. Fit first.")
        with self._all_or_nothing():
            samples = checked_samples(self, X, y, sample_weight, reset=first)
            samples = self._coded(samples, first=first, **coding)
            solver = "adam" if self.solver == "auto" else self.solver
            model, backend, options, _ = self._translated(samples, solver, first=first)
            options = replace(options, validation=None, design=options.design if first else None)
            with (home := holder(backend, samples.x)).running():
                rows = Observations.of(model, home, *samples[:3], options)
                problem = default_candidate(rows).problem(rows) if first else Problem.of(rows)
            inputs, so_far = rows.model.architecture.sizes[0], self._statistics
            if inputs > model.architecture.sizes[0]:  # New categories have widened it.
                self._suspended = {}
                if so_far and so_far[0]:
                    self._statistics = widened_statistics(so_far[0], inputs), so_far[1]
            warn_of_outliers(rows.outlier_rows)
            problem = placed(problem, epochs=1) if is_automatic(home) else problem
            self._advance(self._adopted(problem, backend, solver, samples))
        return self

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put the attributes back after a failure, which undoes no change made in place."""
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _translated(
        self, samples: Samples, solver: Any, *, first: bool
    ) -> tuple[Model, Backend, Options, Plateau]:
        """Return what `shallows.fit` or `shallows.train` would start from, given the arguments."""
        (x, y, _, targets), loss = samples, self._loss()
        backend = self._backend_for(x)
        variance = 1.0 if is_classifier(self) else _mean_variance(y)
        plateau = translation.plateau_of(self, loss, variance)
        options = translation.options_of(self, solver, loss, len(y), plateau)
        for name in "monotone", "bounds", "periods", "equations":
            setattr(options, name, getattr(self, name, None))
        if not first:  # To `train`, None keeps a constraint, but here the arguments say it all.
            options.monotone, options.periods = options.monotone or {}, options.periods or {}
            if options.bounds is None and not is_classifier(self):
                options.bounds = {}
        dtype = "float32" if is_single_precision(x) else "float64"
        transform = getattr(self, "target_transform", None)
        options.design = translation.design_of(self, solver, dtype, transform)
        if first:
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            sizes = [x.shape[1], self.n_outputs_]
            home = holder(backend, x)
            last = "identity" if self.out_activation_ == "exp" else self.out_activation_
            model = Network(sizes, last, seed=seed, backend=home).model
            self.loss_curve_, self.best_loss_, self.t_ = [], np.inf, 0
            self._suspended, self._statistics = {}, None
        else:
            self._require_same_shape()
            model = self.network_.model
        # The labels are coded already, so the network is told of them only afterwards.
        coding = model.output_scaling
        log = transform == "log" if first else coding.log
        coding = replace(coding, names=coding.names or targets, classes=None, log=log)
        return replace(model, output_scaling=coding), backend, options, plateau

    def _adopted(
        self, problem: Problem, backend: Backend, solver: Any, samples: Samples
    ) -> Problem:
        """Make the problem's model `network_`, and translate what depends on its plan."""
        coding = replace(problem.model.output_scaling, classes=self._labels())
        problem = replace(problem, model=replace(problem.model, output_scaling=coding))
        self.network_ = network_of((rows := problem.observations).whole(problem.model), backend)
        self._sampled_rows = sampled_rows(rows.unreduced.distinct.x)
        self.n_layers_ = len(self.network_.sizes)
        return translation.with_alpha_and_tol(self, solver, self._loss(), problem)

    def _require_same_shape(self) -> None:
        model = self.network_.model
        sizes, transfers = model.architecture.sizes[1:-1], model.architecture.transfers[:-1]
        if (
            hidden_sizes(self.hidden_layer_sizes, "hidden_layer_sizes") not in (None, sizes)
            or self.members not in (None, model.members)
            or (self.activation and set(transfers) - {transfer_function(self.activation)})
        ):
            raise ValueError(
                "Further training cannot change hidden_layer_sizes, activation or members; the "
                f"fitted network has {sizes}, {[f.name for f in transfers]} and {model.members}. "
                "Fit a clone."
            )
        if self.max_weights != model.max_weights:
            raise ValueError(
                "Further training cannot change max_weights; the fitted network has "
                f"{model.max_weights}. Fit a clone."
            )

    def _backend_for(self, x: Array) -> Backend:
        device = device_of(x)
        backend = get_backend(self.backend or device)
        if device and not (device.is_on_host or isinstance(x, holder(backend, x).array_type)):
            raise TypeError(
                f"X is an array of the backend {device.name!r}, but backend={self.backend!r}. "
                "Leave backend out, and the estimator follows X."
            )
        return backend

    def _train(
        self, samples: Samples, problem: Problem, plateau: Plateau | None
    ) -> tuple[TrainingRecord, list[float]]:
        """Train `network_`. Return the record and, under `early_stopping`, each epoch's score."""
        net = self.network_
        scores: list[float] = []
        held = self._held_out(samples, problem) if self.early_stopping else None

        def watch(record: TrainingRecord) -> bool:
            if held:
                del scores[record.epochs - 1 :]  # Training starts again if it finds outliers.
                scores.append(self._score_outputs(held.y, on_host(net(held.x)), held.weight))
            return bool(plateau and plateau(record))

        with problem.fitted.batch_backend.running():
            record = solve(net, problem, bool(self.verbose), watch if held or plateau else None)
        return record, scores

    def _held_out(self, samples: Samples, problem: Problem) -> Samples:
        """Return the rows that are validated on, if they are enough to score."""
        rows = problem.split.held_rows if problem.split else np.arange(0)
        if len(rows) < 2:
            raise ValueError(
                f"The validation set is too small: {self.validation_fraction} of {len(samples.y)} "
                "rows is fewer than two. Raise validation_fraction, or turn early_stopping off."
            )
        return samples.take(rows)

    def _advance(self, problem: Problem) -> None:
        """Train `network_` for one epoch, going on from the last call of `partial_fit`."""
        net, model, name = self.network_, problem.model, problem.plan.trainer.name
        with problem.fitted.batch_backend.running():
            # A first batch may be one row, or unlike the rest, so all rows so far set the scaling.
            if model.awaits_scaling or self._statistics:
                x, y = problem.statistics(("input", "output"))
                if earlier := self._statistics:
                    x, y = earlier[0] and x and earlier[0] + x, earlier[1] and y and earlier[1] + y
                self._statistics, model = (x, y), with_scaling(model, x, y)
            endless = replace(problem.plan, epochs=math.inf, min_gradient=0.0)
            fitted = without_faulty_rows(problem.fitted, model.input_scaling)
            problem = replace(problem, model=model, plan=endless, fitted=fitted)
            run = Run(problem, is_ensemble=net.is_ensemble, suspended=self._suspended.get(name))
            if run.running.any():
                run.advance()
            if any(record.stop_reason == StopReason.DIVERGED for record in run.records):
                raise ValueError("Training diverged on this batch. Lower learning_rate_init.")
            net.model = run.rounded(run.model(run.latest))
            self._suspended = {name: run.suspend()}
        self._note(run.record.loss[-1:], [], len(problem.observations.given))

    def _note(self, losses: list[float], scores: list[float], rows: int) -> None:
        """Set the attributes that tell of the epochs just run. Nothing may fail after this."""
        losses = [self._loss().reported * loss for loss in losses]
        self.loss_curve_ += losses
        self.loss_, self.best_loss_ = losses[-1], min(self.best_loss_, *losses)
        self.n_iter_, self.t_ = len(losses), self.t_ + rows * len(losses)
        self.validation_scores_ = scores or None
        self.best_validation_score_ = max(scores, default=None)

    def _outputs(self, X: Any, return_std: bool = False, *, noise: bool = True) -> Array:
        check_is_fitted(self)
        x = X if is_as_fitted(self, X) else checked_inputs(self, X)
        return self.network_.predict(x, return_std, noise=noise)

    @property
    def feature_importances_(self) -> NDArray[Any]:
        """`Network.importance` on a sample of the last training rows, computed when it is read."""
        check_is_fitted(self)
        return importance(self.network_.model, self.network_.backend, self._sampled_rows)

    @property
    def coefs_(self) -> tuple[NDArray[Any], ...]:
        """Each layer's weights, inputs by units, with the scaling folded in. Read-only."""
        return self._unscaled_layers()[::2]

    @property
    def intercepts_(self) -> tuple[NDArray[Any], ...]:
        """Each layer's biases, with the scaling folded in. Read-only."""
        return self._unscaled_layers()[1::2]

    def _unscaled_layers(self) -> tuple[NDArray[Any], ...]:
        check_is_fitted(self)
        net = self.network_
        if net.is_ensemble:
            raise AttributeError(
                f"An average of {net.model.members} networks has no coefs_ or intercepts_. "
                "Fit with members=1, or read network_.members."
            )
        if not net.input_scaling.is_plain or net.output_scaling.log or net.output_scaling.angles:
            raise AttributeError(
                "No weights apply to this data's raw inputs, as it has categories, dates, gaps, "
                "periods or long tails. Fit with members=1, or read network_.layers, which has "
                "those for network_.input_scaling.apply(X)."
            )
        arrays = [a.astype(float) for layer in net.layers for a in (layer.weights, layer.bias)]
        arrays[0] *= net.input_scaling.gain[:, None]
        arrays[1] -= net.input_scaling.offset @ arrays[0]
        offset, gain = net.output_scaling.offset, net.output_scaling.gain
        if net.model.is_for_counts:  # The scaling follows the exponential.
            arrays[-1] -= np.log(gain)
        else:
            arrays[-2:] = arrays[-2] / gain, arrays[-1] / gain + offset
        for array in arrays:
            array.flags.writeable = False
        return tuple(arrays)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags


def _mean_variance(y: NDArray[Any]) -> float:
    """Return the targets' variance over the cells that are known, averaged over the outputs."""
    known = (column[~np.isnan(column)] for column in y.reshape(len(y), -1).T)
    return float(np.mean([column.var() if len(column) else 1.0 for column in known]))
