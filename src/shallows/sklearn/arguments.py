"""The arguments that both estimators take."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

import numpy as np

from shallows.arguments import number_within, whole_number
from shallows.trainers import BY_MATLAB_NAME, BY_NAME, Trainer
from shallows.transfer import TransferFunction

SCIKIT_SOLVERS = ("adam", "sgd", "lbfgs")
OUR_TRAINERS = BY_NAME | BY_MATLAB_NAME

_COUNTS = ("members", "batch_size", "max_iter", "n_iter_no_change", "max_fun")
_UNCOUNTED = {"batch_size": "auto", "n_iter_no_change": math.inf}
_RANGES = {
    "alpha": (math.inf, "[)"),
    "learning_rate_init": (math.inf, "()"),
    "power_t": (math.inf, "[)"),
    "tol": (math.inf, "[)"),
    "momentum": (1, "[]"),
    "validation_fraction": (1, "[)"),
    "beta_1": (1, "[)"),
    "beta_2": (1, "[)"),
    "epsilon": (math.inf, "()"),
}
_SWITCHES = ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping")


@dataclass(eq=False, repr=False)
class Arguments:
    """scikit-learn's arguments and those of our own. None leaves the choice to us."""

    hidden_layer_sizes: int | Iterable[int] | None = None
    activation: str | TransferFunction | None = None
    _: KW_ONLY
    solver: str | Trainer[Any] = "auto"
    members: int | None = None
    max_weights: int | None = None
    folds: int | str = "auto"
    backend: str | None = None
    monotone: dict[Any, int] | None = None
    periods: dict[Any, float] | None = None
    alpha: float | None = None
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float | None = None
    power_t: float = 0.5
    max_iter: int | None = None
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float | None = None
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float | None = None
    nesterovs_momentum: bool = True
    early_stopping: bool | None = None
    validation_fraction: float = 0.1
    beta_1: float | None = None
    beta_2: float | None = None
    epsilon: float | None = None
    n_iter_no_change: float | None = None
    max_fun: int | None = None


def check(args: Arguments) -> None:
    """Refuse a value that is out of range, by the name that the user knows it by."""
    for field in fields(Arguments):
        name, value = field.name, getattr(args, field.name)
        if value is None and field.default is None:
            continue
        if name in _RANGES:
            high, ends = _RANGES[name]
            number_within(name, value, 0, high, ends=ends)
        elif name in _SWITCHES:
            _one_of(name, value, (True, False))
        elif name in _COUNTS and value != _UNCOUNTED.get(name):
            whole_number(name, value)
    _one_of("learning_rate", args.learning_rate, ("constant", "invscaling", "adaptive"))
    if not isinstance(args.solver, Trainer):
        _one_of("solver", args.solver, ("auto", "sgd", *OUR_TRAINERS))


def _one_of(name: str, value: object, options: tuple[object, ...]) -> None:
    """Refuse a value that is not among the options."""
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def solver_of(args: Arguments) -> str | Trainer[Any]:
    """Return the solver: "auto" gives way to scikit-learn's default if that was given a setting."""
    settings = {args.learning_rate_init, args.beta_1, args.beta_2, args.epsilon}
    is_set = settings != {None} or args.batch_size != "auto" or not args.shuffle
    return "adam" if args.solver == "auto" and is_set else args.solver
