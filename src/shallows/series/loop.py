"""The closed loop: a network that is fed its own outputs, over many segments in lockstep."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Namespace, Numbers
from shallows.network import Architecture
from shallows.network.passes import Pass
from shallows.series.delays import Delays
from shallows.transfer import TransferFunction


@dataclass(frozen=True)
class WithShortcut(Architecture):
    """Layers, and a matrix from the inputs straight to the last layer's net input.

    It holds the linear part of the dynamics, and leaves the layers what is not linear. Its weights
    come after theirs, as inputs by outputs.
    """

    @classmethod
    def around(cls, layers: Architecture) -> WithShortcut:
        """Add a shortcut to some layers."""
        return cls(layers.sizes, layers.transfers)

    @cached_property
    def weight_count(self) -> int:
        return self.layers.weight_count + self.sizes[0] * self.sizes[-1]

    @cached_property
    def layers(self) -> Architecture:
        """The layers alone."""
        return Architecture(self.sizes, self.transfers)

    def split(self, xp: Namespace, weights: Array) -> tuple[Array, ...]:
        """Return the layers' arrays, and then the shortcut's matrix."""
        shape = weights.shape[0], self.sizes[0], self.sizes[-1]
        shortcut = xp.reshape(weights[:, self.layers.weight_count :], shape)
        return *self.layers.split(xp, weights), shortcut


class Segments(NamedTuple):
    """Stretches of a record that are simulated side by side, each from its own measured past."""

    past: Array
    """The outputs before the first step: delays (oldest first) by outputs by 1 by segments."""
    drive: Array
    """The delayed inputs, and then a row of ones: regressors by steps by segments."""

    @classmethod
    def of(
        cls, backend: Backend, delays: Delays, x: Numbers, y: Numbers, rows: NDArray[np.intp]
    ) -> Segments:
        """Gather scaled host data. `rows` are those to estimate, as steps by segments."""
        drive = np.ones((len(delays.inputs) * x.shape[1] + 1, *rows.shape))
        for place, delay in enumerate(delays.inputs):
            lagged = np.moveaxis(x[rows - delay], -1, 0)
            drive[place * x.shape[1] : (place + 1) * x.shape[1]] = lagged
        past = np.zeros((delays.depth, y.shape[1], 1, rows.shape[1]))
        if delays.feedback:
            past[:, :, 0] = y[rows[0] + np.arange(-delays.depth, 0)[:, None]].mT
        return cls(backend.asarray(past), backend.asarray(drive))


class Loop:
    """Simulates networks of one shape.

    Parameters
    ----------
    backend : Backend
    layers : Architecture
    delays : Delays
    limits : ndarray
        The least and the greatest scaled value of each output. Others are clipped, so that a
        network that is unstable still has a finite error.
    """

    def __init__(
        self, backend: Backend, layers: Architecture, delays: Delays, limits: Numbers
    ) -> None:
        self.backend = backend
        self.low, self.high = (backend.asarray(each[:, None, None]) for each in limits)
        self.spread = backend.asarray(delays.spread(limits.shape[1]))
        self._run = backend.recur(partial(_step, backend, layers))

    def __call__(self, arrays: Sequence[Array], segments: Segments) -> Array:
        """Return the past and then each step's outputs: time by outputs by members by segments.

        `arrays` are the weights on the regressors, as `WithShortcut.split` gives them.
        """
        backend, xp = self.backend, self.backend.xp
        both, bias, *later = side_by_side(xp, arrays)
        (regressors, steps, count), members = segments.drive.shape, both.shape[0]
        # The inputs' part of the first product does not wait for the loop, so it is worked out for
        # all steps at once. Each step then takes it as the bias of a network of the window alone.
        on_drive = xp.concat([both[:, : regressors - 1, :], bias.mT], axis=1)
        on_window = backend.matmul(self.spread, both[:, regressors - 1 :, :])
        driven = backend.matmul(on_drive.mT, xp.reshape(segments.drive, (regressors, -1)))
        driven = xp.permute_dims(xp.reshape(driven, (members, -1, steps, count)), (2, 0, 1, 3))
        past = xp.broadcast_to(segments.past, (*segments.past.shape[:2], members, count))
        return self._run(past, (self.low, self.high, on_window, *later), (driven,))


def side_by_side(xp: Namespace, arrays: Sequence[Array]) -> tuple[Array, ...]:
    """Make the shortcut further units of the first layer, so that one product serves both."""
    matrix, bias, *later, shortcut = arrays
    bias = xp.concat([bias, xp.zeros_like(shortcut[:, :1, :]).mT], axis=1)
    return xp.concat([matrix, shortcut], axis=2), bias, *later


def outputs_of(
    backend: Backend, layers: Architecture, arrays: Sequence[Array], x: Array, *limits: Array
) -> Array:
    """Return outputs by members by rows, within any `limits`. `arrays` are `side_by_side`."""
    (both, bias, *later), units = arrays, layers.sizes[1]
    z = backend.matmul(both.mT, x)
    own = both[:, :, :units], bias[:, :units, :], *later
    forward = Pass(backend, layers, own, x, first=z[:, :units, :])
    terms = forward.products[-1], forward.biases[-1], z[:, units:, :], bias[:, units:, :]
    swapped = (backend.xp.permute_dims(each, (1, 0, 2)) for each in terms)
    return backend.fuse(_output)(*swapped, *limits, f=layers.transfers[-1])


def _step(
    backend: Backend,
    layers: Architecture,
    window: Array,
    constants: tuple[Array, ...],
    items: tuple[Array, ...],
) -> Array:
    xp, (low, high, on_window, *later) = backend.xp, constants
    x = xp.permute_dims(xp.reshape(window, (-1, *window.shape[2:])), (1, 0, 2))
    return outputs_of(backend, layers, (on_window, *items, *later), x, low, high)[None, ...]


def _output(xp: Namespace, *arrays: Array, f: TransferFunction) -> Array:
    z, bias, direct, driven, *limits = arrays
    y = f.value(xp, (z + bias) + (direct + driven), -3)
    return xp.minimum(xp.maximum(y, limits[0]), limits[1]) if limits else y
