"""What a trainer is, and what it may ask of the problem that it solves.

A trainer advances all members in lockstep. Arrays as long as the weights stay on the backend;
the few numbers a member that steer a method are NumPy arrays, so its logic reads as plain code.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula
from shallows.network import Architecture

Numbers: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True)
class Point:
    """Weights, and how good they are. Every array's first axis is members."""

    weights: Array
    losses: Numbers
    """Each output's part of the loss, on the scaled problem."""
    squared_norm: Numbers
    """The sum of the squared weights."""
    value: Numbers
    """What is minimised: the loss plus the weight penalty."""
    gradient: Array | None = None
    """The gradient of `value`; None where the trainer steps through mini-batches."""

    @property
    def loss(self) -> Numbers:
        return np.asarray(self.losses.sum(axis=1))


@dataclass(frozen=True)
class State:
    """Where a run stands. A trainer adds what it must remember; arrays are members first."""

    point: Point
    stalled: Mask
    """Which members the method can take no further."""


class Curvature(Protocol):
    """The loss's Gauss-Newton matrices H, one a member."""

    def solver(self, damping: Numbers) -> tuple[Callable[[Array], Array], Mask]:
        """Return ``b -> (H + damping I)⁻¹ b``, and where that exists. Elsewhere it gives zero."""

    def determined(self, damping: Numbers) -> Numbers:
        """Return the trace of ``H (H + damping I)⁻¹``, or NaN where it cannot be had."""


class Objective(Protocol):
    """The loss on the scaled rows, plus ``weight_decay`` times the squared weights."""

    backend: Backend
    architecture: Architecture
    weight_decay: float

    @property
    def rows(self) -> int:
        """How many rows there are."""

    @property
    def observations(self) -> float:
        """How many terms the loss is the mean of, those of no weight left out."""

    @property
    def has_noise(self) -> bool:
        """Whether the loss measures errors of unknown size, rather than being a likelihood."""

    def value(self, weights: Array) -> Point:
        """Return the objective over all rows, without its gradient."""

    def evaluate(self, weights: Array) -> Point:
        """Return the objective and its gradient over all rows."""

    def misfit(self, point: Point) -> Numbers:
        """Return the loss as a measure of noise: without what outliers add to Huber's loss."""

    def curvature(self, weights: Array) -> Curvature:
        """Return the Gauss-Newton matrices of the loss."""

    def bend(self, weights: Array, direction: Array) -> Array:
        """Return ``Jᵀ r″``, with r″ the residuals' second derivative along `direction`."""

    def require_solvable(self, members: int) -> None:
        """Raise `ValueError` if the matrices of `curvature` would be too large."""

    def sweep(
        self,
        update: Formula,
        arrays: Sequence[Array],
        coefficients: Callable[[NDArray[np.intp]], Sequence[Numbers]],
        batch_size: int,
        epoch: int | None,
    ) -> tuple[Point, tuple[Array, ...]]:
        """Take one step for each batch of rows, shuffled as for `epoch`, or in order if None.

        `arrays` are the weights and then the trainer's moments, all members by weights. A step is
        ``update(xp, gradient, *arrays, *coefficients)``, which returns the next `arrays`.
        ``coefficients(steps)`` gives arrays of steps by members (or 1), for steps counted from 0.
        Returns the last weights, with the rows' mean loss as each was met, and the last moments.
        """


S = TypeVar("S", bound=State)


class Trainer(ABC, Generic[S]):
    """A method of training: frozen settings, with all that changes in an explicit state.

    The training loop owns stopping, validation, the best weights, callbacks and progress.
    """

    epochs: ClassVar[int] = 1000
    patience: ClassVar[int | None] = 100
    min_gradient: ClassVar[float] = 1e-5
    regularises: ClassVar[bool] = False
    """Whether the method sets its own penalty: it needs no validation, and its last weights win."""
    uses_derivatives: ClassVar[bool] = True
    batch_size: int | None = None
    """How many rows a step sees; None for all."""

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

    def report(self, state: S) -> dict[str, NDArray[Any]]:
        """Return what the record should keep of each epoch, as one number a member."""
        return {}
