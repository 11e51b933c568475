"""The module that `to_torch` makes. It runs the library's own formulas on its parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from shallows.backend import Array, Backend, backend_of, call_on, get_backend
from shallows.coding.features import index_or_gap
from shallows.network import Ensemble, Model, Network
from shallows.network.angle_predictor import predictor_of
from shallows.network.architecture import join


class LayerModule(torch.nn.Module):
    """A layer's `weights`, inputs by units, and `bias`. An ensemble's have members first."""

    def __init__(self, weights: Array, bias: Array) -> None:
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor(weights))
        self.bias = torch.nn.Parameter(torch.tensor(bias))

    def extra_repr(self) -> str:
        return " by ".join(map(str, self.weights.shape))


class NetworkModule(torch.nn.Module):
    """A network with its coding inside, and its weights as the parameters of `layers`.

    The coding is not among its tensors, so it stays in float64 whatever the layers are cast to.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self._model, self._is_ensemble = network.model, network.is_ensemble
        self.layers = torch.nn.ModuleList(
            LayerModule(layer.weights, layer.bias) for layer in network.layers
        )

    def forward(self, x: Array) -> Array:
        """Return the outputs for a tensor of samples by inputs, in its floating dtype."""
        if not isinstance(x, torch.Tensor):
            raise TypeError(f"x must be a tensor; got {type(x).__name__}. Pass module.numbers(x).")
        return call_on(_predict, (self._model,), x, *self._parameters_in_order())

    def numbers(self, x: Any) -> Array:
        """Return a table or other host data as the tensor that the module takes."""
        numbers = self._model.input_scaling.numbers(x, get_backend("numpy"))[:, :]
        backend = _backend(self.layers[0].bias)
        return backend.asarray(np.array(numbers), backend.widest)

    def to_network(self, backend: str | Backend | None = None) -> Network:
        """Return a network with this module's present weights. It has no error bars."""
        arrays = _split(self._model, self._parameters_in_order())
        source = _backend(arrays[0])
        model = self._model.with_parameters(source.to_numpy(join(source.xp, arrays)))
        return (Ensemble if self._is_ensemble else Network).from_model(model, backend)

    def get_extra_state(self) -> Array:
        """Return the scaling, so that weights are never loaded beside another one."""
        inputs, outputs = self._model.input_scaling, self._model.output_scaling
        return torch.from_numpy(np.concat([*inputs.arrays, outputs.offset, outputs.gain]))

    def set_extra_state(self, state: Array) -> None:
        if not torch.equal(state.cpu(), self.get_extra_state()):
            raise ValueError(
                "These weights belong to a network with another scaling. Load them into a module "
                "that to_torch made from the same network."
            )

    def extra_repr(self) -> str:
        return f"transfer={list(self._model.architecture.transfers)}"

    def _parameters_in_order(self) -> list[Array]:
        return [array for layer in self.layers for array in (layer.weights, layer.bias)]


def _predict(model: Model, x: Array, *parameters: Array) -> Array:
    backend, columns = _backend(x), model.input_scaling.columns
    if x.ndim < 2:
        x = x.reshape((-1, 1) if len(columns) == 1 else (1, -1))
    if x.shape[-1] != len(columns):
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but the network takes {len(columns)} inputs. They run "
            "along the last axis."
        )
    rows = x.flatten(end_dim=-2)
    if any(counts := [len(column.categories) for column in columns]):
        count = backend.asarray(counts)
        rows = torch.where(count > 0, index_or_gap(backend.xp, rows, count), rows)
    y = predictor_of(model, backend, _split(model, parameters)).outputs(rows)
    y = y.unflatten(0, x.shape[:-1])
    return y[..., 0] if model.flat_output else y


def _split(model: Model, parameters: Any) -> list[Array]:
    """Give the parameters the shapes of `Architecture.split`."""
    shapes = (array.shape for array in model.architecture.split(np, model.weights))
    return [array.reshape(shape) for array, shape in zip(parameters, shapes, strict=True)]


def _backend(tensor: Array) -> Backend:
    return get_backend(backend_of(tensor))
