"""What the two estimators share: fitting, at once or batch by batch, and running the network."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from shallows.backend import Array, Backend, get_backend
from shallows.data.splits import Split
from shallows.network import Ensemble, Network
from shallows.sklearn import arguments
from shallows.sklearn.data import Samples, checked_inputs, checked_samples, device_of, on_host
from shallows.sklearn.plan import Loss, Plan, Task, plan
from shallows.sklearn.stream import Stream
from shallows.trainers import Trainer
from shallows.trainers.first_order import FirstOrder
from shallows.training import StopReason, TrainingRecord, train
from shallows.transfer import transfer_function


class MLP(arguments.Arguments, BaseEstimator, ABC):  # type: ignore[misc]
    """A subclass says how targets are coded, what their loss is, and how outputs are scored."""

    network_: Network
    n_outputs_: int
    out_activation_: str
    loss_curve_: list[float]
    best_loss_: float
    t_: int
    _stream: Stream

    @abstractmethod
    def _coded(self, samples: Samples, *, first: bool) -> Samples:
        """Return the samples to train on. The `first` time, set the attributes of the outputs."""

    @abstractmethod
    def _score_outputs(self, y: NDArray[Any], outputs: NDArray[Any], weight: Any) -> float:
        """Score the network's outputs against coded targets, as `score` would."""

    @abstractmethod
    def _loss(self) -> Loss:
        """Return the loss to train on."""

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
        arguments.check(self)
        first = not (self.warm_start and hasattr(self, "network_"))
        with self._all_or_nothing():
            samples = checked_samples(self, X, y, sample_weight, reset=first)
            samples, solver = self._coded(samples, first=first), arguments.solver_of(self)
            if solver in ("auto", "br", "trainbr"):
                samples = samples.without_copies()
            chosen = self._prepare(samples, solver, first=first)
            record, scores = self._train(samples, chosen)
            self._note(record.loss[1:] or record.loss, scores, len(samples.y))
            self.record_, self._stream = record, Stream()
        if solver in arguments.SCIKIT_SOLVERS and record.stop_reason == StopReason.EPOCHS:
            message = f"{solver} had not converged after {record.epochs} epochs. Raise max_iter."
            if solver != self.solver:
                message += " It was chosen to suit the settings given; solver='br' may do better."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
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
        with self._all_or_nothing():
            samples = checked_samples(self, X, y, sample_weight, reset=first)
            samples = self._coded(samples, first=first, **coding)
            solver = "adam" if self.solver == "auto" else self.solver
            options = self._prepare(samples, solver, first=first).options
            stream = Stream.starting(self.network_) if first else self._stream
            self._stream, loss = stream.advanced(
                self.network_,
                samples,
                options["trainer"],
                self._loss().name,
                options["weight_decay"],
            )
            self._note([loss], [], len(samples.y))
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

    def _prepare(self, samples: Samples, solver: str | Trainer[Any], *, first: bool) -> Plan:
        """Plan the training, and make `network_` a new network or a copy of the present one."""
        backend, task = self._backend_for(samples.x), self._task(samples)
        if not first:
            self._require_same_shape()
            net = self.network_ = self.network_.to(backend)
            return plan(self, task, solver, net.sizes[1:-1], net.model.members)

        chosen = plan(self, task, solver, arguments.hidden_sizes(self), self.members)
        sizes = [task.inputs, *chosen.hidden, task.outputs]
        transfer = [chosen.transfer] * len(chosen.hidden) + [self.out_activation_]
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        shared: dict[str, Any] = {"dtype": chosen.dtype, "seed": seed, "backend": backend}
        if chosen.members == 1:
            net = Network(sizes, transfer, **shared)
        else:
            net = Ensemble(sizes, transfer, members=chosen.members, **shared)
        net.model = net.model.edited(columns=tuple(getattr(self, "feature_names_in_", ())) or None)
        self.network_, self.n_layers_ = net, len(sizes)
        self.loss_curve_, self.best_loss_, self.t_ = [], np.inf, 0
        return chosen

    def _require_same_shape(self) -> None:
        model = self.network_.model
        sizes, transfers = model.architecture.sizes[1:-1], model.architecture.transfers[:-1]
        if (
            arguments.hidden_sizes(self) not in (None, sizes)
            or self.members not in (None, model.members)
            or (self.activation and set(transfers) - {transfer_function(self.activation)})
        ):
            raise ValueError(
                "Further training cannot change hidden_layer_sizes, activation or members; the "
                f"fitted network has {sizes}, {[f.name for f in transfers]} and {model.members}. "
                "Fit a clone."
            )

    def _backend_for(self, x: Array) -> Backend:
        device = device_of(x)
        backend = get_backend(self.backend or device)
        if device and not isinstance(x, backend.array_type):
            raise TypeError(
                f"X is an array of the backend {device.name!r}, but backend={self.backend!r}. "
                "Leave backend out, and the estimator follows X."
            )
        return backend

    def _task(self, samples: Samples) -> Task:
        x, y, weight = samples
        return Task(
            rows=len(y),
            inputs=x.shape[1],
            outputs=self.n_outputs_,
            classifies=is_classifier(self),
            dtype="float32" if on_host(x[:1, :1]).dtype == np.float32 else "float64",
            total_weight=len(y) if weight is None else float(weight.sum()),
            loss=self._loss(),
            variance=1.0 if is_classifier(self) else float(y.var(axis=0).mean()),
        )

    def _train(self, samples: Samples, chosen: Plan) -> tuple[TrainingRecord, list[float]]:
        """Train `network_`. Return the record and, under `early_stopping`, each epoch's score."""
        net, scores = self.network_, []
        held = self._held_out(samples) if self.early_stopping else None

        def watch(record: TrainingRecord) -> bool:
            if held:
                scores.append(self._score_outputs(held.y, on_host(net(held.x)), held.weight))
            return bool(chosen.converged and chosen.converged(record))

        record = train(
            net,
            samples.x,
            samples.y,
            loss=self._loss().name,
            sample_weight=samples.weight,
            progress=bool(self.verbose),
            callback=watch if held or chosen.converged else None,
            **chosen.options,
        )
        return record, scores

    def _held_out(self, samples: Samples) -> Samples:
        """Return the rows that `train` will validate on, if that leaves it enough of everything."""
        net, fraction = self.network_, self.validation_fraction
        _, split = Split.sides(len(samples.y), fraction, net.model.seed)
        is_held = split.keeps(np.arange(len(samples.y)))
        if is_held.sum() < 2:
            raise ValueError(
                f"The validation set is too small: {fraction} of {len(is_held)} rows is fewer than "
                "two. Raise validation_fraction, or turn early_stopping off."
            )
        if is_classifier(self) and np.setdiff1d(samples.y[is_held], samples.y[~is_held]).size:
            message = "early_stopping holds out every row of a class, so it cannot be learned."
            warnings.warn(message, stacklevel=4)
        return samples.take(np.flatnonzero(is_held))

    def _note(self, losses: list[float], scores: list[float], rows: int) -> None:
        """Set the attributes that tell of the epochs just run. Nothing may fail after this."""
        losses = [self._loss().reported * loss for loss in losses]
        self.loss_curve_ += losses
        self.loss_, self.best_loss_ = losses[-1], min(self.best_loss_, *losses)
        self.n_iter_, self.t_ = len(losses), self.t_ + rows * len(losses)
        self.validation_scores_ = scores or None
        self.best_validation_score_ = max(scores, default=None)

    def _outputs(self, X: Any, return_std: bool = False) -> Array:
        """Run the network where `X` is, if that is a device."""
        check_is_fitted(self)
        x, net = checked_inputs(self, X), self.network_
        device = device_of(x)
        if device and (device.name, device.device) != (net.backend.name, net.backend.device):
            net = net.to(device)
        return net.predict(x, return_std=return_std)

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
        arrays = [a.astype(float) for layer in net.layers for a in (layer.weights, layer.bias)]
        arrays[0] *= net.input_scaling.gain[:, None]
        arrays[1] -= net.input_scaling.offset @ arrays[0]
        arrays[-2] /= net.output_scaling.gain
        arrays[-1] = net.output_scaling.undo(arrays[-1])
        for array in arrays:
            array.flags.writeable = False
        return tuple(arrays)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
