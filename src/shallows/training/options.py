"""What a user asked of a run, checked. Whatever is left open, the plan decides."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from shallows.arguments import number_within, whole_number
from shallows.likelihoods import Likelihood, Residual
from shallows.trainers import Trainer, named
from shallows.transfer import TransferFunction


@dataclass(frozen=True)
class Design:
    """What is fixed of a network that the plan is to choose."""

    hidden: tuple[int, ...] | None = None
    members: int | None = None
    transfer: str | TransferFunction | None = None
    dtype: str | None = None
    folds: Any = "auto"
    transform: str | None = None
    is_plain: bool = False
    """Whether the weights must apply to the raw inputs, as an estimator's ``coefs_`` do."""
    is_first_order: bool = False
    """Whether the network was sized for a method that takes no Gauss-Newton steps."""
    is_smooth: bool = False
    """Whether the rows are made up from a smooth function, which steps follow only roughly."""
    may_reduce: bool = True
    """Whether principal components may stand for the inputs or the targets."""
    max_weights: Any = None
    """The most weights and biases that the network may have, if it is to be a single small one."""

    def __post_init__(self) -> None:
        if self.transform not in ("auto", "log", None):
            raise ValueError(
                f"target_transform must be 'auto', 'log' or None; got {self.transform!r}."
            )
        if not is_auto(self.folds) and whole_number("folds", self.folds, least=0) == 1:
            raise ValueError("folds must be 'auto', 0 for no contest, or at least 2; got 1.")
        if self.max_weights is not None:
            object.__setattr__(self, "max_weights", whole_number("max_weights", self.max_weights))
            if self.members not in (None, 1):
                raise ValueError(
                    f"max_weights asks for a single network, but members is {self.members}. "
                    "Leave members out."
                )

    @property
    def choice(self) -> tuple[Any, ...] | None:
        """What a `Model` keeps of it, so that it can be chosen again on more rows."""
        if self.max_weights:
            return self.folds, self.transform, self.max_weights, self.hidden
        return (self.folds, self.transform) if self.hidden is None else None


@dataclass(kw_only=True)
class Options:
    """The arguments of `train` that shape a run, and a `Design` if the network is yet to choose."""

    design: Design | None = None
    trainer: Any = "auto"
    loss: str | Residual = "auto"
    epochs: int | None = None
    validation: Any = "auto"
    test: Any = None
    patience: float | None = None
    goal: float = 0
    min_gradient: float | None = None
    max_time: float | None = None
    weight_decay: float | None = None
    groups: Any = None
    monotone: Any = None
    bounds: Any = None
    periods: Any = None
    gradients: Any = None
    equations: Any = None
    low_fidelity: Any = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.trainer, str) and not is_auto(self.trainer):
            self.trainer = named(self.trainer)
        if not isinstance(self.trainer, str | Trainer):
            raise TypeError(
                "trainer must be a name, or an object such as trainers.Adam(); "
                f"got {self.trainer!r}."
            )
        for name, least in ("epochs", 0), ("seed", 0), ("patience", 1):
            if (value := getattr(self, name)) is not None and (name, value) != (
                "patience",
                math.inf,
            ):
                setattr(self, name, whole_number(name, value, least))
        for name in "goal", "min_gradient", "weight_decay", "max_time":
            if (value := getattr(self, name)) is not None:
                ends = "[]" if name == "max_time" else "[)"
                setattr(self, name, number_within(name, value, ends=ends))
        if not (self.test is None or _is_pair(self.test)):
            raise ValueError(
                f"test must be a pair (x, y) of rows that you kept back; got {self.test!r:.60}."
            )
        if not (self.low_fidelity is None or _is_pair(self.low_fidelity)):
            raise ValueError(
                "low_fidelity must be a pair (x, y) of a cheaper model's runs; "
                f"got {self.low_fidelity!r:.60}."
            )
        if is_auto(self.validation) or self.validation is None or self.has_validation_data:
            return
        if isinstance(self.validation, Real) and not isinstance(self.validation, bool):
            self.validation = number_within("validation", self.validation, 0, 1, ends="[)")
            return
        rows = np.asarray(self.validation, dtype=object)
        is_rows = rows.ndim == 1 and len(rows) and np.asarray(self.validation).dtype.kind in "iu"
        if not is_rows:
            raise ValueError(
                "validation must be 'auto', a fraction, row numbers, a pair (x, y) or None; "
                f"got {self.validation!r:.60}."
            )
        self.validation = np.asarray(self.validation)

    @property
    def has_validation_rows(self) -> bool:
        """Whether `validation` holds row numbers."""
        return isinstance(self.validation, np.ndarray)

    @property
    def has_validation_data(self) -> bool:
        """Whether `validation` is a pair of arrays."""
        return _is_pair(self.validation)

    @property
    def tells_more(self) -> bool:
        """Whether there is more to learn from than the rows."""
        return any(each is not None for each in (self.gradients, self.equations, self.low_fidelity))

    @property
    def leaves_loss_open(self) -> bool:
        """Whether neither the user nor one of MATLAB's presets has named the loss."""
        return is_auto(self.loss) and not getattr(self.trainer, "is_preset", False)

    def leaves_noise_open(self, loss: Likelihood) -> bool:
        """Say whether outliers are set aside, and errors weighed by their noise."""
        is_values = loss.name == "mse" and loss.f.differentiable and not loss.f.fullderiv
        return self.leaves_loss_open and is_values

    def is_literal(self, loss: Likelihood) -> bool:
        """Say whether rows are taken just as they come, as MATLAB and the perceptron take them."""
        is_matlabs = any(getattr(self.trainer, n, False) for n in ("is_preset", "follows_matlab"))
        return is_matlabs or not loss.f.differentiable


def _is_pair(pair: Any) -> bool:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        return False
    # A time series may have no inputs, or a list of experiments of different lengths.
    return isinstance(pair[0], tuple | list | None) or np.ndim(pair[0]) > 0


def is_auto(argument: object) -> bool:
    """Say whether an argument, which might be an array, is ``"auto"``."""
    return isinstance(argument, str) and argument == "auto"


def hidden_sizes(sizes: int | Iterable[int] | None, name: str) -> tuple[int, ...] | None:
    """Return the hidden layers' sizes as a tuple, if they were given."""
    if sizes is None:
        return None
    listed = sizes if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
    return tuple(whole_number(f"Each of {name}", size) for size in listed)
