"""What a trainer is.

A trainer advances all members in lockstep. Arrays as long as the weights stay on the backend;
the few numbers a member that steer a method are NumPy arrays, so its logic reads as plain code.
Levenberg-Marquardt steers on the device instead, so that a backend can record its whole epoch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

from numpy.typing import NDArray

from shallows.backend import Array, Backend, Mask
from shallows.objective import Objective, Point


@dataclass(frozen=True)
class State:
    """Where a run stands. A trainer adds what it must remember; arrays are members first."""

    point: Point
    stalled: Mask
    """Which members the method can take no further."""

    def suspended(self, backend: Backend) -> Self:
        """Return what is worth remembering for a run on other rows, with no array on a device."""
        return replace(self, point=None)  # type: ignore[arg-type]

    def resumed(self, backend: Backend, point: Point) -> Self:
        """Undo `suspended`, given the point that the weights make on the other rows."""
        return replace(self, point=point)


S = TypeVar("S", bound=State)


@dataclass(frozen=True)
class Preset:
    """Under one of MATLAB's names, a trainer is a preset, and has MATLAB's defaults."""

    is_preset: bool = field(default=False, kw_only=True, repr=False)


class Trainer(Preset, ABC, Generic[S]):
    """A method of training: frozen settings, with all that changes in an explicit state.

    The training loop owns stopping, validation, the best weights, callbacks and progress.
    """

    epochs: ClassVar[int] = 1000
    patience: ClassVar[float] = 100
    min_gradient: ClassVar[float] = 1e-5
    regularises: ClassVar[bool] = False
    """Whether the method sets its own penalty. It then keeps its last weights, unvalidated."""
    uses_derivatives: ClassVar[bool] = True
    batch_size: int | None = None
    """How many rows a step sees; None for all."""

    @property
    def default_patience(self) -> float:
        """How many epochs the validation loss may stay above its best."""
        return 6 if self.is_preset and not self.regularises else self.patience

    @property
    @abstractmethod
    def name(self) -> str:
        """The name that `train` knows this method by."""

    @abstractmethod
    def init(self, objective: Objective, weights: Array) -> S:
        """Return the state before any step, or raise `ValueError` if the method cannot serve."""

    @abstractmethod
    def step(self, objective: Objective, state: S) -> S:
        """Return the state one epoch later."""

    def moved(self, objective: Objective, state: S, weights: NDArray[Any]) -> S:
        """Return the state at other weights, or on another objective, with all else remembered."""
        return replace(state, point=objective.evaluate(objective.backend.asarray(weights)))

    def report(self, state: S) -> dict[str, NDArray[Any]]:
        """Return what the record should keep of each epoch, as one number a member."""
        return {}
