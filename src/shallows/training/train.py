"""`train`, the one way to fit a network: prepare the problem, and then solve it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import singledispatch
from typing import Any

from shallows.likelihoods import Residual
from shallows.network import Ensemble, Network
from shallows.preparation.slopes import Equation
from shallows.series import NARX
from shallows.trainers import Trainer
from shallows.training.options import Options
from shallows.training.preparing import prepare
from shallows.training.record import TrainingRecord
from shallows.training.solving import solve


def train(
    net: Network | NARX,
    x: Any,
    y: Any,
    *,
    trainer: str | Trainer[Any] = "auto",
    loss: str | Residual = "auto",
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
    gradients: Any = None,
    monotone: Mapping[Any, int] | None = None,
    bounds: Any = None,
    periods: Mapping[Any, float] | None = None,
    equations: Sequence[Equation] | None = None,
    low_fidelity: tuple[Any, Any] | None = None,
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
    loss : {"auto", "mse", "crossentropy", "huber", "mae", "poisson"} or Residual
        ``"auto"`` is cross-entropy after ``softmax`` or ``log_softmax``, else mse with outliers
        set aside. ``"mae"`` fits the median, and ``"poisson"`` the mean of counts; under
        ``"auto"``, a network that was trained on one of those two keeps it.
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
    gradients : array_like, optional
        The targets' slopes, shaped as ``net.jacobian(x)`` is, or samples by inputs for one output.
        NaN means unknown. They may be noisy: their weight is found from the data.
    monotone : dict, optional
        From a column's name or number to 1 if every output only rises with it, or -1 if every
        output only falls. Of two classes, it is the second's probability that does.
    bounds : (low, high), or a dict of such pairs by target, optional
        Predictions and intervals stay within them. Either end may be None. The network keeps
        `monotone` and `bounds` until others are given, and ``{}`` lifts them.
    periods : dict, optional
        From an input or a target that wraps round to its period, as in ``{"heading": 360}``. A
        number is an input's, ``"y"`` is every target, and ``("y", 1)`` is the second target. Only
        a new network takes periods, and it keeps them.
    equations : sequence of Equation, optional
        What should hold of the outputs and their slopes.
    low_fidelity : (x, y), optional
        Runs of a cheaper, rougher model, with the same columns, at any inputs and in any units of
        y. They are used if that lowers the error on rows of `x` that are left out.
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
        gradients=gradients,
        monotone=monotone,
        bounds=bounds,
        periods=periods,
        equations=equations,
        low_fidelity=low_fidelity,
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
    problem = prepare(net.model, net.backend, x, y, sample_weight, options, progress)
    try:
        with problem.fitted.batch_backend.running():
            return solve(net, problem, progress, callback)
    finally:
        if net.model.members > 1 and not net.is_ensemble:  # It has been chosen again.
            net.__class__ = Ensemble
