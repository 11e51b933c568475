"""The arguments that both estimators take."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shallows.arguments import number_within, whole_number
from shallows.trainers import BY_MATLAB_NAME, BY_NAME, Trainer
from shallows.transfer import TransferFunction

SCIKIT_SOLVERS = ("adam", "sgd", "lbfgs")
_COUNTS = ("members", "max_iter", "max_fun")
_INTERVALS = {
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
    """scikit-learn's arguments, plus `members` and `backend`. None leaves the choice to us."""

    hidden_layer_sizes: int | Iterable[int] | None = None
    activation: str | TransferFunction | None = None
    _: KW_ONLY
    solver: str | Trainer[Any] = "auto"
    members: int | None = None
    backend: str | None = None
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


def check(arguments: Arguments) -> None:
    """Refuse a value that is out of range, by the name that the user knows it by."""
    for name, value in vars(arguments).items():
        if value is None and getattr(Arguments, name, None) is None:
            continue
        unlimited = {"batch_size": "auto", "n_iter_no_change": math.inf}
        if name in _COUNTS or (name in unlimited and value != unlimited[name]):
            whole_number(name, value)
        elif name in _INTERVALS:
            number_within(name, value, 0, _INTERVALS[name][0], ends=_INTERVALS[name][1])
        elif name in _SWITCHES:
            one_of(name, value, (True, False))
    one_of("learning_rate", arguments.learning_rate, ("constant", "invscaling", "adaptive"))
    if not isinstance(arguments.solver, Trainer):
        one_of("solver", arguments.solver, ("auto", "sgd", *BY_NAME, *BY_MATLAB_NAME))


def one_of(name: str, value: object, options: tuple[object, ...]) -> None:
    """Refuse a value that is not among the options."""
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def hidden_sizes(arguments: Arguments) -> tuple[int, ...] | None:
    """Return the hidden layers' sizes as a tuple, if they were given."""
    if (sizes := arguments.hidden_layer_sizes) is None:
        return None
    sizes = sizes if isinstance(sizes, Iterable) else [sizes]
    return tuple(whole_number("Each of hidden_layer_sizes", size) for size in sizes)


def asks_for_adam(arguments: Arguments) -> bool:
    """Say whether an argument was given that would go unused without scikit-learn's Adam."""
    given = arguments.learning_rate_init, arguments.beta_1, arguments.beta_2, arguments.epsilon
    return any(given) or 0 in given or arguments.batch_size != "auto" or not arguments.shuffle
