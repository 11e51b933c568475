"""`train`, the one way to fit a network: pose the problem, and then solve it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import singledispatch
from typing import Any

from shallows.arguments import warn
from shallows.data.sample import squared_error
from shallows.data.splits import RowNumbers
from shallows.inference.outliers import GAP
from shallows.network import Model, Network
from shallows.network.posterior import Posterior
from shallows.preparation.class_weights import ClassWeights
from shallows.preparation.ranges import require_within_reach, with_scaling, without_constants
from shallows.preparation.rehearsal import extent_of
from shallows.series import NARX
from shallows.trainers import Trainer
from shallows.trainers.update import BayesianUpdate
from shallows.training.error_bars import fit_posterior
from shallows.training.options import Options
from shallows.training.problem import Problem, pose
from shallows.training.record import Progress, StopReason, TrainingRecord
from shallows.training.run import Run

_MOST_REFITS = 6
_EARLY_LOOKS = (4, 8, 16)
"""By these epochs a regularised fit has found the broad shape, and has not yet chased outliers."""
_LINEAR_PRECISIONS = [1000 / 3**step for step in range(13)]
"""Weight decays times the rows. Each is tried from the last one's weights, while they improve."""
_CUT_SHORT = (StopReason.CALLBACK, StopReason.MAX_TIME, StopReason.DIVERGED)


def train(
    net: Network | NARX,
    x: Any,
    y: Any,
    *,
    trainer: str | Trainer[Any] = "auto",
    loss: str = "auto",
    epochs: int | None = None,
    validation: Any = "auto",
    test: Any = None,
    patience: int | None = None,
    goal: float = 0,
    min_gradient: float | None = None,
    max_time: float | None = None,
    weight_decay: float | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    seed: int | None = None,
    progress: bool | str = "auto",
    callback: Callable[[TrainingRecord], object] | None = None,
) -> TrainingRecord:
    """Train a network in place, and keep its best weights however the run ends.

    Unlike MATLAB's, it takes samples as rows, leaves the choice of test rows to you, and minimises
    the loss on scaled targets, so that their units do not matter. At the end it fits the error bars
    that `Network.predict` gives.

    Parameters
    ----------
    net : Network, Ensemble or NARX
        For a `NARX`, rows are time steps, lists of arrays are experiments, and `x` may be None.
    x : array_like
        Samples by inputs.
    y : array_like
        Samples by outputs; 1-D for one output; or class indices for a ``softmax`` output layer.
        NaN means unknown.
    trainer : str or Trainer
        A name, MATLAB's name, or an object from `shallows.trainers`. ``"auto"`` picks by the
        size of the problem, and ``print(record.plan)`` says which and why.
    loss : {"auto", "mse", "crossentropy", "huber"}
        ``"auto"`` is cross-entropy after ``softmax`` or ``log_softmax``, else mse with wild
        targets set aside.
    epochs : int, optional
        The most passes over the rows. Here and below, None leaves the choice to the plan.
    validation : "auto", float, array of int, (x, y) or None
        The fraction of rows to hold out, their numbers, or other rows to use. ``"auto"`` holds some
        out if the trainer needs them to stop by.
    test : (x, y), optional
        Rows to score after each epoch, in ``record.test_loss``. They affect nothing else.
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
    groups : array_like, optional
        A label for each row, such as its batch or its specimen. Whole groups are held out.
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
    options = Options(
        trainer=trainer,
        loss=loss,
        epochs=epochs,
        validation=validation,
        test=test,
        patience=patience,
        goal=goal,
        min_gradient=min_gradient,
        max_time=max_time,
        weight_decay=weight_decay,
        groups=groups,
        seed=seed,
    )
    return train_with(net, x, y, sample_weight, options, progress, callback)


@singledispatch
def train_with(net: object, *arguments: Any) -> TrainingRecord:
    """Do the work of `train` for the kind of network that `net` is. Each kind registers its own."""
    raise TypeError(f"net must be a Network, an Ensemble or a NARX; got {type(net).__name__}.")


@train_with.register
def _train_network(
    net: Network,
    x: Any,
    y: Any,
    sample_weight: Any,
    options: Options,
    progress: bool | str,
    callback: Callable[[TrainingRecord], object] | None,
) -> TrainingRecord:
    net.require_changeable()
    problem = pose(net.model, net.backend, x, y, sample_weight, options)
    return solve(net, problem, progress, callback)


def solve(
    net: Network,
    problem: Problem,
    progress: bool | str = False,
    callback: Callable[[TrainingRecord], object] | None = None,
) -> TrainingRecord:
    """Run to the end, and leave the best weights and their error bars in the network."""
    require_callback(callback)
    original, run = net.model, None
    try:
        with net.backend.running():
            for refit in range(_MOST_REFITS + 1):
                run, class_weights = _start(problem, is_ensemble=net.is_ensemble)
                looks = run.plan.resists_outliers and refit < _MOST_REFITS
                with closing(_epochs(run, net, progress, callback)) as epochs:
                    cleaner = _run_out(run, epochs, problem if looks else None)
                if cleaner is None:
                    break
                problem = cleaner
            assert run is not None
            tries_linear = run.plan.tries_linear and callback is None
            if tries_linear and (rival := _linear_rival(problem, run)):
                run, class_weights = _finished(rival, is_ensemble=net.is_ensemble), None
    except BaseException as error:  # Ctrl-C, too little memory, or a fault in the callback.
        net.model = original
        if run and run.has_moved:
            _keep_best(net, run, class_weights, error_bars=isinstance(error, KeyboardInterrupt))
        raise
    assert run is not None
    net.model = original
    _keep_best(net, run, class_weights)
    _warn_of_divergence(run.records)
    warn_of_outliers(run.record.outliers)
    return run.record


def _start(problem: Problem, *, is_ensemble: bool) -> tuple[Run, ClassWeights | None]:
    """Scale a new network, and return its run and any class weights that were taken out of it."""
    if "input" not in problem.model.awaits_scaling and problem.plan.epochs:
        require_within_reach(problem.model, problem.fitted)
    if problem.model.awaits_scaling:
        statistics = problem.statistics(problem.model.awaits_scaling)
        model = without_constants(with_scaling(problem.model, *statistics), *statistics)
        if problem.plan.relevance and statistics[0]:
            model = problem.plan.relevance.prepared(model, statistics[0])
        problem = replace(problem, model=model)
    if weights := ClassWeights.of(problem.fitted) if problem.plan.evens_classes else None:
        fitted, held = problem.fitted, problem.held
        if held and held.weight is not None:
            held = replace(held, edits=(weights,))
        problem = replace(problem, fitted=replace(fitted, edits=(weights,)), held=held)
    run = Run(problem, is_ensemble=is_ensemble, test=problem.test)
    run.record.rows, run.record.split = len(problem.given), problem.split
    run.record.outliers = problem.outliers
    return run, weights


def _finished(problem: Problem, *, is_ensemble: bool = False) -> Run:
    run, _ = _start(problem, is_ensemble=is_ensemble)
    while run.running.any():
        run.advance()
    return run


def _linear_rival(problem: Problem, run: Run) -> Problem | None:
    """Return a linear network's problem on all rows, if it beats the run on those held out."""
    held, best, least = problem.held, None, math.inf
    assert held is not None
    for precision in _LINEAR_PRECISIONS:
        linear = (best or problem).as_linear(precision / problem.fitted.rows)
        trial = _finished(replace(linear, test=None))
        model = trial.model(trial.best)
        if not (error := squared_error(model, held)) < least:
            break
        best, least = replace(linear, model=model), error
    if best is None or not least < squared_error(run.model(run.best), held):
        return None
    return problem.as_linear(best.plan.prior.weight_decay).divided(None)


def _run_out(run: Run, epochs: Iterator[int], problem: Problem | None) -> Problem | None:
    """Take the epochs. If the run shows that a `problem` has outliers, return it without them."""
    for epoch in epochs:
        # What is in doubt is judged by a later fit, which must get well beyond this one.
        is_early = epoch in _EARLY_LOOKS and 3 * epoch <= run.plan.epochs
        is_due = is_early and run.trainer.name == "br" and run.running.any()
        if problem and is_due and (cleaner := problem.without_suspects(run.model(run.best))):
            return cleaner
    if not (problem and run.has_moved) or run.record.stop_reason in _CUT_SHORT:
        return None
    is_half_trained = run.record.stop_reason == StopReason.EPOCHS and run.epoch < _EARLY_LOOKS[-1]
    gap = GAP if is_half_trained or problem.known_noise else None
    return problem.without_outliers(run.model(run.best), gap)


def _epochs(
    run: Run,
    net: Network,
    progress: bool | str,
    callback: Callable[[TrainingRecord], object] | None,
) -> Generator[int, None, None]:
    """Advance the run to its end, showing each epoch to the bar and the callback."""
    with closing(Progress(progress, run.plan.epochs)) as bar:
        while run.running.any():
            run.advance()
            bar.show(run.record)
            if callback is not None:
                net.model = run.rounded(run.model(run.latest))
                with net.fixed("it is being trained"):
                    if callback(run.record):
                        run.stop(StopReason.CALLBACK)
            yield run.epoch


def _keep_best(
    net: Network, run: Run, class_weights: ClassWeights | None, *, error_bars: bool = True
) -> None:
    """Give the network its best weights, and then their error bars, which take a while to fit."""
    with net.backend.running():
        model = run.model(run.best)
        if class_weights and run.has_moved:
            model = class_weights.restored(model, run.objective.data.in_float64())
        if not run.objective.has_noise:
            model = replace(model, extent=extent_of(run.objective.data, run.objective.model.extent))
        earlier = None if run.has_moved else net.model.posterior
        net.model = run.rounded(replace(model, posterior=earlier))
        net.record = run.record
        if error_bars:
            net.model = run.rounded(replace(model, posterior=_posterior(run, model)))


def _posterior(run: Run, model: Model) -> Posterior | None:
    if isinstance(run.trainer, BayesianUpdate) and run.objective.model.posterior:
        return run.trainer.posterior(run.objective, model.weights)
    return fit_posterior(run, model)


def require_callback(callback: object) -> None:
    """Refuse a `callback` that is given and cannot be called."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the record; got {callback!r}.")


def warn_of_outliers(rows: RowNumbers) -> None:
    """Tell the user of any rows whose targets were set aside."""
    if len(rows):
        listed = ", ".join(map(str, rows[:5])) + ", ..." * (len(rows) > 5)
        warn(
            f"y has outliers, far from what the other rows show, in {len(rows)} of its rows "
            f"({listed}). They were set aside, and record.outliers lists them. To fit them too, "
            "name the loss."
        )


def _warn_of_divergence(records: list[TrainingRecord]) -> None:
    diverged = sum(record.stop_reason == StopReason.DIVERGED for record in records)
    if diverged:
        outcome = "Training diverged; the best finite weights were kept."
        if diverged < len(records):
            outcome = (
                f"{diverged} of {len(records)} members diverged, and are now copies of others."
            )
        warnings.warn(f"{outcome} {StopReason.DIVERGED.advice}", RuntimeWarning, stacklevel=4)
