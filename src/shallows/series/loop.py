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
from shallows.network.passes import activate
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
    transfers : sequence of TransferFunction
    delays : Delays
    limits : ndarray
        The least and the greatest scaled value of each output. Others are clipped, so that a
        network that is unstable still has a finite error.
    """

    def __init__(
        self,
        backend: Backend,
        transfers: Sequence[TransferFunction],
        delays: Delays,
        limits: Numbers,
    ) -> None:
        self.backend = backend
        self.low, self.high = (backend.asarray(each[:, None, None]) for each in limits)
        self.spread = backend.asarray(delays.spread(limits.shape[1]))
        self._run = backend.recur(partial(_step, backend, tuple(transfers)))

    def __call__(self, arrays: Sequence[Array], segments: Segments) -> Array:
        """Return the past and then each step's outputs: time by outputs by members by segments.

        `arrays` are the weights on the regressors, as `WithShortcut.split` gives them.
        """
        backend, xp = self.backend, self.backend.xp
        matrix, bias, *later, shortcut = arrays
        (regressors, steps, count), members = segments.drive.shape, matrix.shape[0]
        # One product serves the first layer and the shortcut. The inputs' part of it does not
        # wait for the loop, so it is worked out for all steps at once.
        both = xp.concat([matrix, shortcut], axis=2)
        biases = xp.concat([bias.mT, xp.zeros_like(shortcut[:, :1, :])], axis=2)
        on_drive = xp.concat([both[:, : regressors - 1, :], biases], axis=1)
        on_window = backend.matmul(self.spread, both[:, regressors - 1 :, :])
        driven = backend.matmul(on_drive.mT, xp.reshape(segments.drive, (regressors, -1)))
        driven = xp.permute_dims(xp.reshape(driven, (members, -1, steps, count)), (2, 0, 1, 3))
        past = xp.broadcast_to(segments.past, (*segments.past.shape[:2], members, count))
        return self._run(past, (self.low, self.high, on_window, *later), (driven,))


def _step(
    backend: Backend,
    transfers: tuple[TransferFunction, ...],
    window: Array,
    constants: tuple[Array, ...],
    items: tuple[Array, ...],
) -> Array:
    xp, (low, high, on_window, *later), (driven,) = backend.xp, constants, items

    def swapped(array: Array) -> Array:  # Between members first, and units first.
        return xp.permute_dims(array, (1, 0, 2))

    fed = backend.matmul(on_window.mT, swapped(xp.reshape(window, (-1, *window.shape[2:]))))
    units = fed.shape[1] - window.shape[1]
    z, bias = fed[:, :units, :], driven[:, :units, :]
    for f, matrix, next_bias in zip(transfers, later[::2], later[1::2], strict=False):
        z, bias = backend.matmul(matrix.mT, backend.fuse(activate)(z, bias, f=f)), next_bias
    terms = z, bias, fed[:, units:, :], driven[:, units:, :]
    return backend.fuse(_output)(*map(swapped, terms), low, high, f=transfers[-1])[None, ...]


def _output(
    xp: Namespace,
    z: Array,
    bias: Array,
    fed: Array,
    driven: Array,
    low: Array,
    high: Array,
    *,
    f: TransferFunction,
) -> Array:
    return xp.minimum(xp.maximum(f.value(xp, (z + bias) + (fed + driven), -3), low), high)
