"""The shape of a network, and where each layer's weights lie in the one array of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import whole_number
from shallows.backend import Array, Namespace
from shallows.transfer import (
    TransferFunction,
    log_softmax,
    purelin,
    radbasn,
    softmax,
    transfer_function,
)


@dataclass(frozen=True)
class Architecture:
    """The sizes from inputs to outputs, and a transfer function for each layer.

    A network's weights are one array, members by weights. Along it lie each layer's matrix
    (inputs by units, in C order) and then that layer's biases.
    """

    sizes: tuple[int, ...]
    transfers: tuple[TransferFunction, ...]
    frozen: tuple[int, ...] = ()
    """The layers whose weights training leaves as they are."""

    @classmethod
    def of(
        cls, sizes: Iterable[int], transfer: Iterable[str | TransferFunction] | None = None
    ) -> Architecture:
        """Build one from a user's arguments."""
        if not isinstance(sizes, Iterable):
            raise TypeError(f"sizes must run from inputs to outputs, like [8, 10, 1]; got {sizes}.")
        sizes = tuple(whole_number("Each size", size) for size in sizes)
        if transfer is None:
            transfer = ["tansig"] * (len(sizes) - 2) + ["purelin"]
        elif isinstance(transfer, str) or not isinstance(transfer, Iterable):
            transfer = [transfer]
        return cls(sizes, tuple(map(transfer_function, transfer)))

    def __post_init__(self) -> None:
        if len(self.sizes) < 2:
            raise ValueError(
                f"sizes must run from inputs to outputs, like [8, 10, 1]; got {list(self.sizes)}."
            )
        if len(self.transfers) != len(self.sizes) - 1:
            raise ValueError(
                f"sizes {list(self.sizes)} make {len(self.sizes) - 1} layers, but transfer has "
                f"{len(self.transfers)} functions. Give one for each layer, the output's included."
            )
        if not set(self.frozen) <= set(range(len(self.transfers))):
            raise ValueError(f"Not all of the frozen layers {list(self.frozen)} exist.")
        for units, f in zip(self.sizes[1:], self.transfers, strict=True):
            if units == 1 and f in (softmax, log_softmax, radbasn):
                raise ValueError(
                    f"A {f.name} layer of one unit is constant. Give it one unit for each class, "
                    "or use logsig for a single probability."
                )

    def __str__(self) -> str:
        return "-".join(map(str, self.sizes))

    @property
    def has_hidden_layers(self) -> bool:
        """Whether any layer comes before the output layer."""
        return len(self.transfers) > 1

    @property
    def bends(self) -> bool:
        """Whether any hidden layer is nonlinear."""
        return any(f != purelin for f in self.transfers[:-1])

    @cached_property
    def weight_count(self) -> int:
        """How many weights one member has, biases included."""
        return sum((inputs + 1) * units for inputs, units in pairwise(self.sizes))

    @property
    def is_free(self) -> NDArray[np.bool_]:
        """For each of a member's weights, whether training may change it."""
        counts = [(inputs + 1) * units for inputs, units in pairwise(self.sizes)]
        return np.repeat([layer not in self.frozen for layer in range(len(counts))], counts)

    def without_frozen(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """Return one or two arrays for each layer as they are, but zeros for the frozen layers."""
        each = len(arrays) // len(self.transfers)
        return tuple(0 * a if index // each in self.frozen else a for index, a in enumerate(arrays))

    def split(self, xp: Namespace, weights: Array) -> tuple[Array, ...]:
        """Return each layer's matrix and bias in turn, as views where `xp` has them.

        A matrix is members by inputs by units; a bias is members by units by 1.
        """
        arrays, start = [], 0
        for inputs, units in pairwise(self.sizes):
            for rows, columns in (inputs, units), (units, 1):
                part = weights[:, start : start + rows * columns]
                arrays.append(xp.reshape(part, (weights.shape[0], rows, columns)))
                start += rows * columns
        return tuple(arrays)


def join(xp: Namespace, arrays: Sequence[Array]) -> Array:
    """Undo `Architecture.split`."""
    return xp.concat([xp.reshape(array, (array.shape[0], -1)) for array in arrays], axis=1)
