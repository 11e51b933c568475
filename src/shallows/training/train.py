"""`train`, the one way to fit a network: pose the problem, and then solve it."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

from shallows.backend import Backend
from shallows.data import Dataset
from shallows.data.category_effects import with_category_effects
from shallows.data.duplicates import without_copies
from shallows.data.holdout import hold_out
from shallows.data.intake import checked_dataset, require_probabilities
from shallows.data.scaling import require_within_reach, with_scaling, without_constants
from shallows.data.statistics import ColumnStatistics
from shallows.network import Model, Network
from shallows.network.network import new_model
from shallows.objective.losses import Loss, choose_loss
from shallows.series import NARX
from shallows.trainers import Trainer
from shallows.training.laplace import fit_posterior
from shallows.training.options import Options, is_auto
from shallows.training.plan import make_plan
from shallows.training.progress import Progress
from shallows.training.record import StopReason, TrainingRecord
from shallows.training.run import Problem, Run
from shallows.training.series import train_series
from shallows.transfer import logsig


def train(
    net: Network | NARX,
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
    weight_decay: float | None = None,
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
    net : Network, Ensemble or NARX
        For a `NARX`, rows are time steps, lists of arrays are experiments, and `x` may be None.
    x : array_like
        Samples by inputs.
    y : array_like
        Samples by outputs; 1-D for one output; or class indices for a ``softmax`` output layer.
    trainer : str or Trainer
        A name, MATLAB's name, or an object from `shallows.trainers`. ``"auto"`` picks by the
        size of the problem, and ``print(record.plan)`` says which and why.
    loss : {"auto", "mse", "crossentropy", "huber"}
        ``"auto"`` is cross-entropy after ``softmax`` or ``log_softmax``, else mse.
    epochs : int, optional
        The most passes over the rows. Here and below, None leaves the choice to the plan.
    validation : "auto", float, (x, y) or None
        The fraction of rows to hold out, or other rows to use. ``"auto"`` holds some out if the
        trainer needs them to stop by, and merges copies of rows.
    patience : int, optional
        Stop after this many epochs above the best validation loss. Given without validation, it
        watches the objective.
    goal : float
        Stop once ``record.loss`` is this low.
    min_gradient : float, optional
        Stop once the norm of the gradient over all rows, on the scaled problem, is below this.
    max_time : float, optional
        Stop after the epoch that passes this many seconds.
    weight_decay : float, optional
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
        It is also kept as ``net.record``.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 10, 200)
    >>> net = Network([1, 8, 1], seed=0)
    >>> record = train(net, x, 100 * np.sin(x))
    >>> round(float(net(np.pi / 2)[0]))
    100
    """
    if not isinstance(net, Network | NARX):
        raise TypeError(f"net must be a Network, an Ensemble or a NARX; got {type(net).__name__}.")
    options = Options(
        trainer=trainer,
        loss=loss,
        epochs=epochs,
        validation=validation,
        patience=patience,
        goal=goal,
        min_gradient=min_gradient,
        max_time=max_time,
        weight_decay=weight_decay,
        seed=seed,
    )
    if isinstance(net, NARX):
        return train_series(net, x, y, sample_weight, options, progress, callback)
    net.require_changeable()
    problem = pose(net.model, net.backend, x, y, sample_weight, options)
    return solve(net, problem, progress, callback)


def pose(model: Model, backend: Backend, x: Any, y: Any, weight: Any, options: Options) -> Problem:
    """Check the data, plan the run, and split the rows.

    Under a design, `model` only gives the inputs and outputs of the network that the plan chooses.
    """
    last = model.architecture.transfers[-1]
    seed = model.seed if options.seed is None else options.seed
    with backend.running():
        model, data = checked_dataset(model, backend, x, y, weight)
        loss = _loss(model, data, options)
        is_as_given = not last.differentiable or getattr(options.trainer, "follows_matlab", False)
        if is_auto(options.validation) and not is_as_given:
            data = without_copies(data)
        plan = make_plan(data.summary, model, loss, options)
        if options.design:
            drawn = new_model(plan.architecture, plan.members, True, plan.dtype, model.seed)
            coding = replace(model.input_scaling, fills=True)
            model = replace(
                model, architecture=drawn.architecture, weights=drawn.weights, input_scaling=coding
            )
        model = replace(model, trainer=plan.trainer.name)
        fitted, held = hold_out(data, plan.holdout, seed, required=not is_auto(options.validation))
        model, fitted, held = with_category_effects(model, fitted, held)
        if options.has_validation_data:
            model, held = checked_dataset(model, backend, *options.validation, role="validation ")
            if loss.name == "crossentropy":
                require_probabilities(held, model, "validation ")
    return Problem(model, plan, fitted, held, seed)


def _loss(model: Model, data: Dataset, options: Options) -> Loss:
    """Return the loss that was asked for, or that suits the output layer and these targets."""
    name, last = options.loss, model.architecture.transfers[-1]
    is_mapped = not model.output_scaling.is_identity
    is_open = is_auto(name) and not is_mapped and not getattr(options.trainer, "is_preset", False)
    if is_open and last == logsig and ColumnStatistics.of(data, "y").holds_only(0, 1).all():
        name = "crossentropy"
    loss = choose_loss(name, last, mapped=is_mapped)
    if loss.name == "crossentropy":
        require_probabilities(data, model)
    return loss


def solve(
    net: Network,
    problem: Problem,
    progress: bool | str = False,
    callback: Callable[[TrainingRecord], object] | None = None,
) -> TrainingRecord:
    """Run to the end, and leave the best weights and their error bars in the network."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the record; got {callback!r}.")
    original, backend = net.model, net.backend
    with backend.running(), closing(Progress(progress, problem.plan.epochs)) as bar:
        if "input" not in problem.model.awaits_scaling and problem.plan.epochs:
            require_within_reach(problem.model, problem.fitted)
        if problem.model.awaits_scaling:
            statistics = problem.statistics(problem.model.awaits_scaling)
            model = without_constants(with_scaling(problem.model, *statistics), *statistics)
            problem = replace(problem, model=model)
        run = Run(problem, is_ensemble=net.is_ensemble)
        try:
            while run.running.any():
                run.advance()
                bar.show(run.record)
                if callback is not None:
                    net.model = run.model(run.latest)
                    with net.fixed("it is being trained"):
                        if callback(run.record):
                            run.stop(StopReason.CALLBACK)
        except BaseException as error:  # Ctrl-C, too little memory, or a fault in the callback.
            net.model = original
            if run.has_moved:
                _keep_best(net, run, original, error_bars=isinstance(error, KeyboardInterrupt))
            raise
        _keep_best(net, run, original)
    _warn_of_divergence(run.records)
    return run.record


def _keep_best(net: Network, run: Run, original: Model, *, error_bars: bool = True) -> None:
    """Give the network its best weights, and then their error bars, which take a while to fit."""
    model = run.model(run.best)
    net.model = model if run.has_moved else replace(model, posterior=original.posterior)
    net.record = run.record
    if error_bars:
        net.model = replace(model, posterior=fit_posterior(run, model))


def _warn_of_divergence(records: list[TrainingRecord]) -> None:
    diverged = sum(record.stop_reason == StopReason.DIVERGED for record in records)
    if diverged:
        outcome = "Training diverged; the best finite weights were kept."
        if diverged < len(records):
            outcome = (
                f"{diverged} of {len(records)} members diverged, and are now copies of others."
            )
        warnings.warn(f"{outcome} {StopReason.DIVERGED.advice}", RuntimeWarning, stacklevel=4)
