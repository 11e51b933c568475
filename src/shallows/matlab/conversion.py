"""Turning a stored ``network`` into a `Model` that computes the same, or saying why not."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from shallows import transfer
from shallows.coding import Coding, Scaling, TargetCoding
from shallows.matlab.processing import Numbers, Processing
from shallows.matlab.stored import Stored
from shallows.network import Architecture, Model
from shallows.network.architecture import join
from shallows.transfer import TransferFunction, compet, purelin, radbasn, softmax

_NOT_IN_MATLAB = ("elu", "leaky_relu", "log_softmax", "silu", "softplus")
_BY_WEIGHT_FUNCTION = {
    "negdist": "a self-organising, competitive or LVQ network",
    "dist": "a radial basis network",
}
_TRAIN_IT = "Train it, and save it again."
_NEGLIGIBLE_LOGIT = 40.0
"""A unit this far below another gets 4e-18 of its softmax output, which is lost in rounding."""


class StoredLayer(NamedTuple):
    """As in MATLAB, `weights` is units by inputs."""

    weights: Numbers
    bias: Numbers
    f: TransferFunction


# Constant rows divide by zero on the way, and whatever is not finite at the end is refused.
@np.errstate(all="ignore")
def to_model(net: Stored) -> Model:
    """Return the model of a stored network, or raise a `ValueError` that says what it is."""
    require_dot_products(net)
    order = layer_order(net, net["inputConnect"].matrix(), net["layerConnect"].matrix())
    layers = [read_layer(net, i, source) for i, source in zip(order, [None, *order], strict=False)]
    weights, bias, f = layers[0]
    inputs = Processing.of(net["inputs"].element(0), weights.shape[1])
    layers[0] = StoredLayer(weights @ inputs.matrix, bias + weights @ inputs.residue, f)
    return to_layers_model(layers, net["outputs"].element(order[-1]), inputs.scaling)


def to_layers_model(layers: list[StoredLayer], output: Stored, scaling: Scaling) -> Model:
    """Return the model of layers that take inputs with this `scaling`, and end in `output`."""
    if not any(layer.weights.any() or layer.bias.any() for layer in layers):
        raise ValueError("it is untrained: all of its weights and biases are 0.")
    outputs = Processing.of(output, len(layers[-1].bias))
    last_layers, added_values = _with_removed_outputs(layers[-1], outputs)
    layers = layers[:-1] + last_layers

    arrays = [array[None] for layer in layers for array in (layer.weights.T, layer.bias)]
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("its weights or its processing hold NaN or infinity.")
    sizes = [layers[0].weights.shape[1], *(len(layer.bias) for layer in layers)]
    offset, gain = outputs.scaling.offset, outputs.scaling.gain
    return Model(
        Architecture.of(sizes, [layer.f for layer in layers]),
        join(np, arrays),
        Coding(scaling.offset, scaling.gain),
        TargetCoding(offset - added_values / gain, gain),
    )


def connections(net: Stored) -> list[Stored]:
    """Return the settings of each matrix of weights that is connected."""
    return [
        net[f"{kind}Weights"].element(position)
        for kind in ("input", "layer")
        for position in np.flatnonzero(net[f"{kind}Connect"].vector()).tolist()
    ]


def require_dot_products(net: Stored) -> None:
    """Refuse any way of combining weights and inputs but the matrix product."""
    for connection in connections(net):
        if (name := connection["weightFcn"].text()) != "dotprod":
            raise ValueError(
                f"it is {_BY_WEIGHT_FUNCTION.get(name, 'not a multilayer perceptron')}: "
                f"{connection.name}.weightFcn is {name!r}, where 'dotprod' is needed."
            )


def layer_order(net: Stored, from_input: Numbers, from_layer: Numbers) -> list[int]:
    """Return the layers that the output depends on, from 0, if they are one chain."""
    count = len(net["layers"].elements())
    order = np.flatnonzero(net["outputConnect"].vector()).tolist()
    if not (order and from_input.any()):
        raise ValueError("it is untrained: it has no input or no output connected.")
    if len(from_input) != count or from_layer.shape != (count, count) or order[-1] >= count:
        raise ValueError(f"its connections do not fit its {count} layers.")
    for index in [*order, *np.flatnonzero(from_layer.any(axis=0))]:
        if not (layer := net["layers"].element(index))["size"].number():
            raise ValueError(f"it is untrained: {layer.name} has size 0. {_TRAIN_IT}")
    if from_input.shape[1] > 1 or len(order) > 1:
        raise ValueError(
            f"it has {from_input.shape[1]} separate inputs and {len(order)} output layers, where a "
            "multilayer perceptron has one of each."
        )
    while True:
        sources = np.flatnonzero(from_layer[order[0]]).tolist()
        if not (feeds := len(sources) + bool(from_input[order[0], 0])):
            raise ValueError(f"it is untrained: nothing is connected to layer {order[0] + 1}.")
        if feeds > 1:
            raise ValueError(
                f"it is a cascade or custom network: layer {order[0] + 1} is fed from {feeds} "
                "places, where in a multilayer perceptron each layer feeds only the next."
            )
        if not sources:
            return order
        if sources[0] in order:
            raise ValueError(f"it is a recurrent network: layer {sources[0] + 1} feeds itself.")
        order = sources + order


def read_layer(
    net: Stored, index: int, source: int | None, weights: Numbers | None = None
) -> StoredLayer:
    """Read one layer, which is fed by the layer `source`, or by the input if that is None.

    `weights` take the place of the stored matrix, where several delay lines feed the layer.
    """
    layer, count = net["layers"].element(index), len(net["layers"].elements())
    units = layer["size"].number()
    if weights is None:
        stored = net["IW" if source is None else "LW"].element(index + count * (source or 0))
        if not (weights := stored.matrix()).size:
            raise ValueError(f"it is untrained: {stored.name} is empty. {_TRAIN_IT}")
    if (name := layer["netInputFcn"].text()) != "netsum":
        raise ValueError(f"{layer.name}.netInputFcn is {name!r}, where 'netsum' is needed.")

    has_bias = index in np.flatnonzero(net["biasConnect"].vector())
    bias = net["b"].element(index).vector() if has_bias else np.zeros(len(weights))
    fed = weights.shape[1] if source is None else net["layers"].element(source)["size"].number()
    if weights.shape != (units, fed) or len(bias) != units:
        raise ValueError(
            f"{layer.name} has {units:g} units and {fed:g} inputs, but weights of shape "
            f"{weights.shape} and {len(bias)} biases."
        )
    f = _transfer(layer)
    if units == 1 and f in (softmax, radbasn):
        raise ValueError(
            f"{layer.name} is {f.name} with one unit, which MATLAB makes 1 for every input. "
            "One probability needs logsig."
        )
    return StoredLayer(weights, bias, f)


def _transfer(layer: Stored) -> TransferFunction:
    name = layer["transferFcn"].text()
    unknown = f"{layer.name}.transferFcn is {name!r}, an unknown function: it is not MATLAB's."
    try:
        f = transfer.transfer_function(name)
    except ValueError:
        raise ValueError(
            f"{unknown} Write it as a TransferFunction, and pass that to register_transfer first."
        ) from None
    if f.name != name or name in _NOT_IN_MATLAB:
        raise ValueError(
            f"{unknown} The {f.name} of shallows may differ from it. Save the layer as purelin, "
            "and assign its transfer after loading."
        )
    stored = layer["transferParam"].fields() if "transferParam" in layer else {}
    if extra := [key for key in stored if key not in f.info("fpnames")]:
        raise ValueError(f"{layer.name}.transferParam has {extra}, which {name} does not take.")
    return f.with_params(**{key: each.number() for key, each in stored.items()}) if stored else f


def _with_removed_outputs(
    last: StoredLayer, outputs: Processing
) -> tuple[list[StoredLayer], Numbers]:
    """Put back the outputs that MATLAB's processing removed.

    Returns the layers that replace `last`, and the constant that each added unit gives.
    """
    if outputs.unknown.any():
        raise ValueError("its output processing removes rows, which MATLAB puts back as NaN.")
    weights, bias, f = last
    if outputs.only_picks:
        wide = StoredLayer(outputs.matrix.T @ weights, outputs.matrix.T @ bias, f)
        is_added = outputs.matrix.sum(axis=0) == 0
        if f in (softmax, compet) or not is_added.any():
            # An added unit's net input stays far below the first unit's, whatever the input.
            wide.weights[is_added] = weights[0]
            wide.bias[is_added] = bias[0] - _NEGLIGIBLE_LOGIT
            return [wide], np.zeros(len(is_added))
        if not f.fullderiv and abs(at_zero := f(np.zeros(1))[0]) <= 1:  # netinv is 1e30 at 0.
            return [wide], at_zero * is_added
    zeros = np.zeros(outputs.inverse.shape[0])
    if f == purelin:
        return [StoredLayer(outputs.inverse @ weights, outputs.inverse @ bias, f)], zeros
    return [last, StoredLayer(outputs.inverse.toarray(), zeros, purelin)], zeros
