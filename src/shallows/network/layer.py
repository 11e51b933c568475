"""One layer of a network, to read and to assign."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend.intake import real_array
from shallows.coding.scaling import Scaling
from shallows.network.monotone import require_monotone
from shallows.transfer import TransferFunction, transfer_function

if TYPE_CHECKING:
    from shallows.network.network import Network


class Layer:
    """A layer computes ``transfer(a @ weights + bias)``, on scaled inputs if it is the first.

    `weights` and `bias` are read as read-only NumPy arrays, on every backend. To change one,
    assign the whole of it. In an `Ensemble` both have a first axis of members.

    Examples
    --------
    >>> import shallows as sh
    >>> layer = sh.Network([2, 1]).layers[0]
    >>> layer.weights, layer.bias, layer.transfer = [[1], [1]], [-1.5], "hardlim"
    >>> layer
    <layer of 2 inputs and 1 hardlim units>
    """

    __slots__ = ("_index", "_network")

    def __init__(self, network: Network, index: int) -> None:
        self._network = network
        self._index = index

    def __repr__(self) -> str:
        inputs, units = self.weights.shape[-2:]
        return f"<layer of {inputs} inputs and {units} {self.transfer.name} units>"

    @property
    def weights(self) -> NDArray[Any]:
        """The matrix of inputs by units, which is the transpose of MATLAB's."""
        return self._views(self._network.model.weights)["weights"]

    @weights.setter
    def weights(self, values: Any) -> None:
        self._assign("weights", values)

    @property
    def bias(self) -> NDArray[Any]:
        """One number for each unit."""
        return self._views(self._network.model.weights)["bias"]

    @bias.setter
    def bias(self, values: Any) -> None:
        self._assign("bias", values)

    @property
    def transfer(self) -> TransferFunction:
        """The transfer function. Assign a name or a function; the weights stay as they are."""
        return self._network.model.architecture.transfers[self._index]

    @transfer.setter
    def transfer(self, f: str | TransferFunction) -> None:
        model = self._network.model
        transfers = list(model.architecture.transfers)
        transfers[self._index] = transfer_function(f)
        architecture = replace(model.architecture, transfers=tuple(transfers))
        if self._index == len(transfers) - 1 and transfers[-1].fullderiv:
            # Probabilities have no units, so the scaling of earlier targets no longer applies.
            identity = model.output_scaling.with_scaling(Scaling.identity(architecture.sizes[-1]))
            model = model.edited(output_scaling=replace(identity, log=False))
        self._network.model = require_monotone(model.edited(architecture=architecture))

    @property
    def frozen(self) -> bool:
        """Whether training leaves this layer's weights and biases as they are."""
        return self._index in self._network.model.architecture.frozen

    @frozen.setter
    def frozen(self, is_frozen: bool) -> None:
        if is_frozen not in (True, False):
            raise TypeError(f"frozen must be True or False; got {is_frozen!r}.")
        model = self._network.model
        others = set(model.architecture.frozen) - {self._index}
        frozen = tuple(sorted(others | {self._index} if is_frozen else others))
        self._network.model = replace(
            model, architecture=replace(model.architecture, frozen=frozen)
        )

    def _views(self, weights: NDArray[Any]) -> dict[str, NDArray[Any]]:
        arrays = self._network.model.architecture.split(np, weights)
        matrix, bias = arrays[2 * self._index : 2 * self._index + 2]
        members = slice(None) if self._network.is_ensemble else 0
        return {"weights": matrix[members], "bias": bias[members, :, 0]}

    def _assign(self, name: str, values: Any) -> None:
        values = host_array(values, name)
        model = self._network.model
        weights = model.weights.copy()
        view = self._views(weights)[name]
        if values.shape != view.shape:
            transposed = values.shape == view.shape[::-1]
            raise ValueError(
                f"Layer {self._index} needs {name} of shape {view.shape}; got {values.shape}."
                + " Weights are inputs by units here: pass the transpose." * transposed
            )
        with np.errstate(over="ignore"):
            view[...] = values
        if not np.isfinite(view).all():
            raise ValueError(f"Layer {self._index}'s {name} must be finite in {model.dtype}.")
        if name == "weights":  # Those of the first and last layers are in the user's units.
            last = len(model.architecture.transfers) - 1
            model = model.settled(
                *["input"] * (self._index == 0), *["output"] * (self._index == last)
            )
        self._network.model = require_monotone(model.edited(weights=weights))


def host_array(values: Any, name: str) -> NDArray[Any]:
    """Return numbers that a user assigns as a NumPy array, wherever they are."""
    array, backend = real_array(values, name)
    return backend.to_numpy(array) if backend else np.asarray(array)
