"""`train`, the one way to fit a network."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

from shallows.arguments import number_within, whole_number
from shallows.backend import Array
from shallows.network import Network
from shallows.trainers import Cosine, Trainer
from shallows.training.laplace import fit_posterior
from shallows.training.problem import Problem, pose
from shallows.training.progress import Progress
from shallows.training.record import StopReason, TrainingRecord
from shallows.training.run import Limits, Run, summarise

_STOP_AS_MATLAB = ("trainlm", "trainscg", "trainrp", "traingd", "traingdm", "traingdx")


def train(
    net: Network,
    x: Any,
    y: Any,
    *,
    trainer: str | Trainer[Any] = "auto",
    loss: str = "auto",
    epochs: int | None = None,
    validation: Any = "auto",
    patience: int | None = None,
    goal: float = 0,
    min_gradient: float | None = None,
    max_time: float | None = None,
    weight_decay: float = 0,
    sample_weight: Any = None,
    seed: int | None = None,
    progress: bool | str = "auto",
    callback: Callable[[TrainingRecord], object] | None = None,
) -> TrainingRecord:
    """Train a network in place, and keep its best weights however the run ends.

    Unlike MATLAB's, it takes samples as rows, holds out no test rows, and minimises the loss on
    scaled targets, so that their units do not matter. At the end it fits the error bars that
    `Network.predict` gives.

    Parameters
    ----------
    net : Network or Ensemble
    x : array_like
        Samples by inputs.
    y : array_like
        Samples by outputs; 1-D for one output; or class indices for a ``softmax`` output layer.
    trainer : str or Trainer
        A name, MATLAB's name, or an object from `shallows.trainers`. ``"auto"`` picks by the
        size of the problem, and the record says which.
    loss : {"auto", "mse", "crossentropy", "huber"}
        ``"auto"`` is cross-entropy after ``softmax`` or ``log_softmax``, else mse.
    epochs : int, optional
        The most passes over the rows. Here and below, None means the trainer's own default;
        under a `Cosine` schedule that is the schedule's length.
    validation : "auto", float, (x, y) or None
        The fraction of rows to hold out, or other rows to use. ``"auto"`` holds out 15%, but
        none under Bayesian regularisation, and none of fewer than 34 rows (10 for a trained
        network, if the trainer is ``"auto"`` too). It also merges copies of rows.
    patience : int, optional
        Stop after this many epochs above the best validation loss. Given without validation, it
        watches the objective.
    goal : float
        Stop once ``record.loss`` is this low.
    min_gradient : float, optional
        Stop once the norm of the gradient over all rows, on the scaled problem, is below this.
    max_time : float, optional
        Stop after the epoch that passes this many seconds.
    weight_decay : float
        Add this times the sum of the squared weights and biases to the scaled loss.
    sample_weight : array_like, optional
        How much each row counts, relative to the others.
    seed : int, optional
        Fixes the split and the order of mini-batches; by default the network's seed does.
    progress : bool or "auto"
        ``"auto"`` shows a bar in a terminal or notebook, once a run has taken a second.
    callback : callable, optional
        Called with the record after each epoch, while `net` has that epoch's weights. It stops
        the run by returning true.

    Returns
    -------
    TrainingRecord

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 10, 200)
    >>> net = Network([1, 8, 1], seed=0)
    >>> record = train(net, x, 100 * np.sin(x))
    >>> round(float(net(np.pi / 2)[0]))
    100
    """
    if not isinstance(net, Network):
        raise TypeError(f"net must be a Network or an Ensemble; got {type(net).__name__}.")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the record; got {callback!r}.")
    if epochs is not None:
        epochs = whole_number("epochs", epochs, least=0)
    net.require_changeable()
    backend = net.backend
    with backend.running():
        problem = pose(
            net.model,
            backend,
            x,
            y,
            trainer=trainer,
            loss=loss,
            validation=validation,
            weight_decay=number_within("weight_decay", weight_decay, ends="[)"),
            sample_weight=sample_weight,
            seed=net.model.seed if seed is None else whole_number("seed", seed, least=0),
            epochs=epochs,
        )
        if patience is None and problem.validation and trainer in _STOP_AS_MATLAB:
            patience = 6
        limits = _limits(problem, epochs, patience, goal, min_gradient, max_time)
        with closing(Progress(progress, limits.epochs)) as bar:
            state = problem.trainer.init(problem.objective, backend.asarray(problem.model.weights))
            units = problem.model.output_scaling.gain**-2
            run = Run(problem.trainer, state, problem.objective, problem.validation, limits, units)
            record = _drive(net, problem, run, bar, callback)
        records = [run.records[member] for member in run.stand_ins()]
        net.model = replace(net.model, posterior=fit_posterior(problem, net.model, records))
    _warn_of_divergence(run.records)
    return record


def _limits(
    problem: Problem,
    epochs: int | None,
    patience: float | None,
    goal: float,
    min_gradient: float | None,
    max_time: float | None,
) -> Limits:
    trainer = problem.trainer
    if epochs is None:
        rate = getattr(trainer, "learning_rate", None)
        epochs = rate.epochs if isinstance(rate, Cosine) else trainer.epochs
    if patience is None:
        patience = (problem.validation and trainer.patience) or math.inf
    if min_gradient is None:
        min_gradient = trainer.min_gradient
    return Limits(
        epochs,
        patience if patience == math.inf else whole_number("patience", patience),
        number_within("goal", goal, ends="[)"),
        number_within("min_gradient", min_gradient, ends="[)"),
        math.inf if max_time is None else number_within("max_time", max_time, ends="[]"),
    )


def _drive(
    net: Network,
    problem: Problem,
    run: Run,
    bar: Progress,
    callback: Callable[[TrainingRecord], object] | None,
) -> TrainingRecord:
    """Run to the end, and leave the best weights in the network."""
    original, record = net.model, run.records[0]
    if net.is_ensemble:
        record = TrainingRecord(record.trainer, record.loss_name, members=run.records)

    def keep(weights: Array) -> None:
        net.model = problem.model.edited(weights=net.backend.to_numpy(weights)[run.stand_ins()])

    try:
        summarise(record)
        while run.running.any():
            run.advance()
            summarise(record)
            bar.show(record)
            if callback is not None:
                keep(run.latest)
                with net.fixed("it is being trained"):
                    is_done = callback(record)
                if is_done:
                    run.stop(StopReason.CALLBACK)
                    summarise(record)
    except BaseException:  # Ctrl-C, too little memory, or a fault in the callback.
        net.model = original
        if any(member.best_epoch for member in run.records):
            keep(run.best)
        raise
    keep(run.best)
    return record


def _warn_of_divergence(records: list[TrainingRecord]) -> None:
    diverged = sum(record.stop_reason == StopReason.DIVERGED for record in records)
    if diverged:
        outcome = "Training diverged; the best finite weights were kept."
        if diverged < len(records):
            outcome = (
                f"{diverged} of {len(records)} members diverged, and are now copies of others."
            )
        warnings.warn(f"{outcome} {StopReason.DIVERGED.advice}", RuntimeWarning, stacklevel=3)
