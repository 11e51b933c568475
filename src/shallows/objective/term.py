"""A term of the objective: squares of something of the outputs and their slopes, at its own points.

Its residuals are members by quantities by directions by points, with 1 for the directions if each
residual draws on all of them. Each quantity and direction is a group, which has one precision.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from shallows.backend import Array, Backend, Namespace, Numbers
from shallows.coding.inputs import HOST, Encoder
from shallows.data.splits import RowNumbers
from shallows.network import Architecture, Model
from shallows.network.slope_pass import SlopePass, sum_along
from shallows.objective.summands import PROBE

_FEWEST_COLUMNS = 512
"""A part of J with fewer would spend longer adding its matrix to the total than computing it."""


@dataclass(frozen=True, eq=False)
class Piece(ABC):
    """Some of a term's points on the device. Its methods take weights as `Summands` does."""

    backend: Backend
    architecture: Architecture
    x: Array
    directions: Array
    root: Array
    """The square root of each residual's share in the objective."""

    @abstractmethod
    def residuals(self, forward: SlopePass) -> Array:
        """Return the residuals, before they are weighed."""

    @abstractmethod
    def seeds(self, forward: SlopePass) -> tuple[Array, Array]:
        """Return their derivatives, as `SlopePass.slope_jacobian` takes them."""

    def forward(self, arrays: Sequence[Array], points: slice = slice(None)) -> SlopePass:
        inputs = (self._like(arrays, each[..., points]) for each in (self.x, self.directions))
        return SlopePass(self.backend, self.architecture, arrays, *inputs)

    def losses(self, arrays: Sequence[Array]) -> Array:
        """Return each group's part of the loss, members by groups."""
        return self._losses(self.residuals(self.forward(arrays)))

    def gradient(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """Return `losses`, and then the gradient of their sum by each of the arrays."""
        residuals = self.residuals(forward := self.forward(arrays))
        return self._losses(residuals), *self._pulled_back(forward, residuals)

    def second_derivative(
        self, arrays: Sequence[Array], probes: Sequence[Array]
    ) -> tuple[Array, ...]:
        """Do as `Summands.second_derivative` does."""
        members, forward = arrays[0].shape[0], self.forward(arrays)
        probed = self.residuals(self.forward(probes))
        three = probed[:members, ...], self.residuals(forward), probed[members:, ...]
        return self._pulled_back(forward, self.backend.fuse(_second_difference)(*three))

    def jacobians(self, arrays: Sequence[Array]) -> Iterator[Array]:
        """Yield J for some points at a time: members by weights by (groups, then points)."""
        backend, xp, forward = self.backend, self.backend.xp, self.forward(arrays)
        seeds = [
            math.sqrt(2) * self._like(arrays, self.root) * each for each in self.seeds(forward)
        ]
        (quantities, kept, count), directions = self.root.shape, self.directions.shape[1]
        numbers = arrays[0].shape[0] * self.architecture.weight_count * quantities * directions
        size = max(backend.block_rows(numbers), math.ceil(_FEWEST_COLUMNS / (quantities * kept)))
        for points in (slice(start, min(start + size, count)) for start in range(0, count, size)):
            forward = self.forward(arrays, points) if size < count else forward
            parts = forward.slope_jacobian(*(each[..., points] for each in seeds))
            j = xp.concat(self.architecture.without_frozen(parts), axis=1)
            j = j if kept == directions else backend.fuse(sum_along)(j, axis=-2)
            yield xp.reshape(j, (*j.shape[:2], -1))

    def _like(self, arrays: Sequence[Array], array: Array) -> Array:
        return self.backend.xp.astype(array, arrays[0].dtype, copy=False)

    def _losses(self, residuals: Array) -> Array:
        squares = self.backend.fuse(_squares)(residuals, self.root)
        return self.backend.xp.reshape(squares, (squares.shape[0], -1))

    def _pulled_back(self, forward: SlopePass, residuals: Array) -> tuple[Array, ...]:
        pull = self.backend.fuse(_pull)
        seeds = (pull(each, residuals[:, None, ...], self.root) for each in self.seeds(forward))
        return self.architecture.without_frozen(forward.slope_gradient(*seeds))


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """What is known at some points, on the host.

    Attributes
    ----------
    x : ndarray
        Points by the user's columns.
    columns : ndarray
        Those along which slopes are taken.
    steps : ndarray
        Directions by points. See `steps_of`.
    weight : ndarray
        That of each residual, which is 0 if it is unknown.
    """

    x: Numbers
    columns: RowNumbers
    steps: Numbers
    weight: Numbers

    has_function: ClassVar[bool] = False
    """Whether it calls a function of the user's, which may do anything and so is never recorded."""

    @property
    def counts(self) -> Numbers:
        """How many residuals each group has."""
        return np.asarray(np.count_nonzero(self.weight, axis=-1), float).ravel()

    @abstractmethod
    def pieces(
        self, model: Model, backend: Backend, shares: Numbers, size: int
    ) -> tuple[Piece, ...]:
        """Return the points as a model sees them, at best `size` a piece, given groups' shares."""

    def _fields(self, model: Model, backend: Backend, shares: Numbers, points: Any) -> list[Any]:
        """Return those that every `Piece` has."""
        encoder, x = Encoder(coding := model.input_scaling, HOST), self.x[points]
        features, belongs = encoder.features(x), coding.sources[:, None] == self.columns
        slopes = np.nan_to_num(encoder.slopes(x, features)).T[:, None, :]
        arrays = (
            encoder.conditioned(features, "float64").T,
            belongs[..., None] * slopes * self.steps[:, points],
            np.sqrt(shares.reshape(*self.weight.shape[:2], 1) * self.weight[..., points]),
        )
        return [
            backend,
            model.architecture,
            *(backend.asarray(a.copy(), model.dtype) for a in arrays),
        ]


def steps_of(model: Model, x: Numbers, spreads: Numbers) -> Numbers:
    """Return how far each column moves for its input to move by its spread, columns by points.

    Slopes by such steps have no units, and are of about the size of the scaled targets. A step is 0
    where the model has no slope.
    """
    coding, encoder = model.input_scaling, Encoder(model.input_scaling, HOST)
    slopes, is_value = np.abs(encoder.slopes(x, encoder.features(x))), coding.of_kind("value")
    steps = np.zeros(x.shape[::-1])
    steps[coding.sources[is_value]] = (spreads / np.where(slopes > 0, slopes, np.inf)).T[is_value]
    return steps


def _squares(xp: Namespace, residuals: Array, root: Array) -> Array:
    return xp.sum((root * residuals) ** 2, axis=-1, keepdims=True)


def _pull(xp: Namespace, seeds: Array, residuals: Array, root: Array) -> Array:
    return xp.sum(2 * root**2 * residuals * seeds, axis=-3, keepdims=True)


def _second_difference(xp: Namespace, behind: Array, here: Array, ahead: Array) -> Array:
    return ((ahead - here) + (behind - here)) / PROBE**2
