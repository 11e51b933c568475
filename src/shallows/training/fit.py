"""`fit`, which chooses a network for the data and trains it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from shallows.arguments import whole_number
from shallows.backend import Backend, backend_of, get_backend
from shallows.network import Ensemble, Model, Network
from shallows.preparation.intake import count_columns
from shallows.preparation.outputs import choose_outputs
from shallows.training.options import Design, Options, hidden_sizes, is_auto
from shallows.training.placing import home_of
from shallows.training.preparing import prepare
from shallows.training.record import TrainingRecord
from shallows.training.reduction import require_few_enough
from shallows.training.solving import solve
from shallows.training.train import train

_MOST_TRANSPOSED_OUTPUTS = 10
"""Targets with no more rows than this, and as many columns as x, are laid out as MATLAB's are."""


def fit(
    x: Any,
    y: Any,
    *,
    task: str = "auto",
    hidden: int | Iterable[int] | None = None,
    members: int | None = None,
    max_weights: int | None = None,
    target_transform: str | None = "auto",
    folds: int | str = "auto",
    backend: str | Backend | None = None,
    seed: int | None = None,
    sample_weight: Any = None,
    progress: bool | str = "auto",
    callback: Callable[[TrainingRecord], object] | None = None,
    **options: Any,
) -> Network:
    """Build the network or ensemble that suits the data, train it, and return it.

    Several candidates are trained on folds of the rows, and the one with the lowest error on the
    rows left out is trained on all. ``print(net.record)`` shows that contest.

    Parameters
    ----------
    x : array_like or table
        Samples by inputs, in any units; 1-D for one input. A table of pandas, polars or pyarrow may
        have text, categories, dates and gaps.
    y : array_like or table
        Samples by outputs; 1-D for one output; or a class for each sample.
    task : {"auto", "regression", "classification"}
        ``"auto"`` takes text, boolean and categorical targets for classes.
    hidden : int or sequence of int, optional
        The hidden layers' sizes.
    members : int, optional
        How many networks to average.
    max_weights : int, optional
        Find the best single network with at most so many weights and biases. It may leave inputs
        out, and further training keeps to the limit.
    target_transform : {"auto", "log", None}
        ``"log"`` models the logarithm of positive targets, and predicts their median. ``"auto"``
        lets the contest choose the logarithm, and still predicts the mean. None forbids it.
    folds : "auto" or int
        How many folds the contest has. 0 skips it, for speed. So does ``"auto"`` if you choose the
        layers, the trainer, the validation, the weight decay or a goal.
    backend : str or Backend, optional
        Where to train. By default where `x` is, if that is a device; else see `get_backend`.
    seed : int, optional
        Fixes the starting weights, the split and the order of mini-batches.
    sample_weight, progress, callback
        As for `train`.
    **options
        The other arguments of `train`, such as `groups`, `gradients`, `monotone` and `periods`.

    Returns
    -------
    Network or Ensemble

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 6, 60)
    >>> net = fit(x, 1000 * np.sin(x), seed=0)
    >>> net(np.pi / 2).round(-1)
    array([1000.])
    """
    if task not in ("auto", "regression", "classification"):
        raise ValueError(f"task must be 'auto', 'regression' or 'classification'; got {task!r}.")
    _require_options_of_train(options)
    members = None if members is None else whole_number("members", members)
    hidden = hidden_sizes(hidden, "hidden")
    design = Design(
        hidden, members, folds=folds, transform=target_transform, max_weights=max_weights
    )
    chosen = Options(design=design, **options)
    backend = get_backend(backend or (None if isinstance(x, np.ndarray) else backend_of(x)))
    home = home_of(backend, x, y, sample_weight, chosen)
    outputs, transfer, classes = choose_outputs(y, task, home)
    if target_transform == "log" and transfer != "purelin":
        raise ValueError("target_transform is for values, but y holds classes.")
    require_few_enough(outputs)
    inputs = count_columns(x, home)
    if inputs == outputs > _MOST_TRANSPOSED_OUTPUTS >= np.shape(y)[0]:
        raise ValueError(
            f"x and y both have {inputs} columns, and y has shape {np.shape(y)}. Samples are "
            "rows here: pass x.T and y.T. If they are rows already, train a Network of your own."
        )
    ends = Network([inputs, outputs], [transfer], seed=seed, backend=home)
    coding = replace(ends.output_scaling, classes=classes, log=target_transform == "log")
    ends.model = replace(ends.model, output_scaling=coding)
    if transfer == "logsig" and is_auto(chosen.loss):
        chosen.loss = "crossentropy"
    problem = prepare(ends.model, backend, x, y, sample_weight, chosen, progress)
    net = network_of(problem.observations.whole(problem.model), backend)
    with problem.fitted.batch_backend.running():
        solve(net, problem, progress, callback)
    return net


def _require_options_of_train(options: Iterable[str]) -> None:
    known = {*inspect.signature(fit).parameters, *inspect.signature(train).parameters}
    known -= {"net", "x", "y", "options"}
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"fit has no option {unknown[0]!r}. It has {', '.join(sorted(known))}.")


def network_of(model: Model, backend: Backend) -> Network:
    """Return an `Ensemble` if the model has several members, and else a `Network`."""
    return (Ensemble if model.members > 1 else Network).from_model(model, backend)
