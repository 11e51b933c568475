"""Turning a stored NARX, NAR or time-delay ``network``, open or closed, into a `SeriesModel`."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shallows.coding import Scaling
from shallows.matlab.conversion import (
    StoredLayer,
    connections,
    layer_order,
    read_layer,
    require_dot_products,
    to_layers_model,
)
from shallows.matlab.processing import Numbers, Processing
from shallows.matlab.stored import Stored
from shallows.series import Delays, SeriesModel
from shallows.series.delays import LONGEST_DELAY
from shallows.series.model import bounds_around, unbounded

_KINDS = "Only NARX, NAR and time-delay networks, whose delays all feed the first layer, are read."


class _Line(NamedTuple):
    """A delay line into the first layer, with one block of weights for each delay."""

    delays: list[int]
    blocks: list[Numbers]
    processing: Processing


def is_dynamic(net: Stored) -> bool:
    """Say whether any connection has a delay."""
    return any(each["delays"].vector().tolist() != [0] for each in connections(net))


@np.errstate(all="ignore")
def to_series_model(net: Stored) -> SeriesModel:
    """Return the model of a stored network, or raise a `ValueError` that says what it is."""
    require_dot_products(net)
    order, is_closed = _chain(net)
    first, last, count = order[0], order[-1], len(net["layers"].elements())
    output = net["outputs"].element(last)
    # After removedelay, the output at t is y(t + 1). Here row t always estimates y(t).
    ahead = int(_optional(output, "feedbackDelay"))
    fed_input = int(_optional(output, "feedbackInput")) - 1

    inputs: list[_Line] = []
    fed_back: list[_Line] = []
    for i in (
        np.flatnonzero(net["inputConnect"].matrix()[first]).tolist()
        if net["inputs"].elements()
        else ()
    ):
        line = _line(net, "input", first + count * i, net["inputs"].element(i), ahead)
        (fed_back if i == fed_input else inputs).append(line)
    if is_closed:
        fed_back.append(_line(net, "layer", first + count * last, output, 0))
    delays = Delays(
        *(tuple(sorted({d for line in side for d in line.delays})) for side in (inputs, fed_back))
    )
    if 0 in delays.feedback:
        raise ValueError("its output is fed back with a delay of 0, so it depends on itself.")

    stored = np.hstack([block for line in inputs + fed_back for block in line.blocks])
    layers = [read_layer(net, first, None, stored)]
    layers += [read_layer(net, i, source) for source, i in pairwise(order)]
    # The outputs' scaling decides the weights on what is fed back, so it is found first.
    scaling = to_layers_model(layers, output, Scaling.identity(stored.shape[1])).output_scaling
    scalings = [line.processing.scaling for line in inputs]
    input_scaling = Scaling(
        *(np.concat([[], *(getattr(s, part) for s in scalings)]) for part in ("offset", "gain"))
    )

    weights, bias, f = layers[0]
    on_x = np.zeros((len(bias), len(delays.inputs), len(input_scaling.gain)))
    on_y = np.zeros((len(bias), len(delays.feedback), len(scaling.gain)))
    start = 0
    for line, own in zip(inputs, scalings, strict=True):
        bias = bias + _add(
            on_x[:, :, start : (start := start + len(own.gain))], delays.inputs, line, own
        )
    for line in fed_back:
        bias = bias + _add(on_y, delays.feedback, line, scaling)
    weights = np.hstack([each.reshape(len(bias), -1) for each in (on_x, on_y)])
    layers[0] = StoredLayer(weights, bias, f)
    network = to_layers_model(layers, output, Scaling.identity(weights.shape[1]))
    shortcut = np.zeros((1, weights.shape[1], len(scaling.gain)))
    bounds = _bounds(output, scaling)
    return SeriesModel(network, shortcut, delays, input_scaling, bounds, softness=None)


def _chain(net: Stored) -> tuple[list[int], bool]:
    """Return the layers in order, and whether the last one feeds the first."""
    from_input, from_layer = net["inputConnect"].matrix(), net["layerConnect"].matrix()
    outputs, count = np.flatnonzero(net["outputConnect"].vector()), len(from_layer)
    is_fed = np.abs(from_input).sum(axis=1) if from_input.size else np.zeros(count)
    loops = []
    for target, source in np.argwhere(from_layer).tolist():
        connection = net["layerWeights"].element(target + count * source)
        if (delays := connection["delays"].vector()).tolist() == [0]:
            continue
        is_first = from_layer[target].sum() == 1
        if source not in outputs or not is_first:
            kind = "a distributed-delay network (distdelaynet)"
            if source >= target:
                kind = "a layer-recurrent network (layrecnet or elmannet)"
            raise ValueError(
                f"it is {kind}: {connection.name} has the delays {delays.astype(int).tolist()}. "
                + _KINDS
            )
        loops.append((target, source))
    for target, source in loops:
        from_layer[target, source], is_fed[target] = 0, 1
    return layer_order(net, is_fed[:, None], from_layer), bool(loops)


def _line(net: Stored, kind: str, position: int, port: Stored, ahead: int) -> _Line:
    stored = net["IW" if kind == "input" else "LW"].element(position)
    connection = net[f"{kind}Weights"].element(position)
    weights, delays = stored.matrix(), connection["delays"].vector() + ahead
    if not weights.size:
        raise ValueError(f"it is untrained: {stored.name} is empty. Train it, and save it again.")
    is_whole = (delays == delays.round()) & (delays >= 0) & (delays <= LONGEST_DELAY)
    if not (len(delays) and is_whole.all()) or weights.shape[1] % len(delays):
        raise ValueError(
            f"{connection.name} has the delays {delays.tolist()!s:.80}, which are not whole "
            f"numbers up to {LONGEST_DELAY:,} that fit its {weights.shape[1]} columns of weights."
        )
    processing = Processing.of(port, weights.shape[1] // len(delays))
    return _Line(delays.astype(int).tolist(), np.hsplit(weights, len(delays)), processing)


def _add(weights: Numbers, delays: tuple[int, ...], line: _Line, ours: Scaling) -> Numbers:
    """Add a line's weights on values that are scaled by `ours`, and return what the bias gains."""
    processing, theirs = line.processing, line.processing.scaling
    if len(theirs.gain) != len(ours.gain):
        raise ValueError("the input that its output is fed back to is of another size.")
    at_zero = processing.matrix @ theirs.apply(ours.offset) + processing.residue
    for delay, block in zip(line.delays, line.blocks, strict=True):
        weights[:, delays.index(delay)] += (block @ processing.matrix) * (theirs.gain / ours.gain)
    return np.asarray(sum(line.blocks) @ at_zero)


def _bounds(output: Stored, scaling: Scaling) -> Numbers:
    """Return `SeriesModel.bounds` from the range of the targets that MATLAB trained on."""
    ends = output["range"].matrix() if "range" in output else np.empty(0)
    if ends.shape != (len(scaling.gain), 2) or not np.isfinite(ends).all():
        return unbounded(len(scaling.gain))
    return bounds_around(*np.sort(scaling.apply(ends.T), axis=0))


def _optional(port: Stored, field: str) -> float:
    """Return a number that older versions lack, and that others leave empty for none."""
    return port[field].number() if field in port and port[field].vector().size else 0
