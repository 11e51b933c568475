"""What every export is printed from: a network's model, and its formulas as graphs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shallows.arguments import float_dtype
from shallows.backend import Array, Formula, Namespace
from shallows.backend.graph import REDUCTIONS, Graph, UntraceableError
from shallows.backend.tracer import trace
from shallows.network import Network
from shallows.network.averaging import average
from shallows.network.model import Model
from shallows.network.passes import UNITS
from shallows.transfer import TransferFunction

_COARSEST_STEP = 2e-3
"""In the layers' units, where a column spans about 2: a float must resolve 1,000 steps of it."""


def model_of(net: Network, dtype: Any = "float64") -> Model:
    """Return the model of `net` with its weights in `dtype`, checking both as a user gave them."""
    if not isinstance(net, Network):
        raise TypeError(
            f"net must be a Network or an Ensemble; got {type(net).__name__}. "
            "Of a fitted estimator, pass its network_."
        )
    with np.errstate(over="ignore"):
        weights = net.model.weights.astype(float_dtype(dtype))
    if not np.isfinite(weights).all():
        raise ValueError(f"The network has weights that are not finite in {weights.dtype}.")
    if weights.dtype == np.float32:
        _require_float32_resolution(net.model)
    return replace(net.model, weights=weights)


def _require_float32_resolution(model: Model) -> None:
    sides = ("input", model.input_scaling, model.columns), ("output", model.output_scaling, None)
    for side, scaling, names in sides:
        spacing = np.abs(scaling.offset) * np.finfo(np.float32).eps
        for i in np.flatnonzero(spacing * np.abs(scaling.gain) > _COARSEST_STEP)[:1]:
            raise ValueError(
                f"float32 is too coarse for {side} {repr(names[i]) if names else i}: its values "
                f"are near {scaling.offset[i]:.9g} and vary by about "
                f"{1 / abs(scaling.gain[i]):.2g}, but floats there are up to {spacing[i]:.2g} "
                "apart. Export with dtype='float64', or subtract a constant before training."
            )


def transfer_graph(f: TransferFunction, dtype: str) -> Graph:
    """Trace `f` as a layer calls it, or say why it cannot be exported."""
    try:
        graph = trace(lambda xp, n: xp.astype(f.value(xp, n, UNITS), n.dtype), [dtype], ndim=3)
        if graph.axis not in (None, UNITS):
            raise UntraceableError("it works along another axis than the one that it is given")
        if not per_unit(graph)[graph.outputs[0]]:
            raise UntraceableError("it does not return one value for each unit")
        for node in graph.nodes:
            if node.dtype.name not in ("bool", "float32", "float64"):
                raise UntraceableError(f"it works in {node.dtype}")
    except UntraceableError as error:
        raise ValueError(
            f"The transfer function {f.name!r} cannot be exported, because its formula cannot be "
            f"traced: {error}. Write it with arithmetic and the functions of xp, such as xp.where."
        ) from error
    return graph


def scaling_graph(formula: Formula, dtype: str) -> Graph:
    """Trace `scale` or `unscale`, whose inputs are values of `dtype`, an offset and a gain."""
    return trace(formula, [dtype, "float64", "float64"], ndim=2, settings={"dtype": dtype})


def average_graph(model: Model) -> Graph:
    """Trace the mean of an ensemble's outputs, whose reductions run over the members."""
    settings = {"f": model.architecture.transfers[-1], "members": model.members}
    return trace(average, [model.dtype], ndim=3, settings=settings)


def per_unit(graph: Graph) -> list[bool]:
    """For each node, whether it has a value for each unit, rather than one for the layer."""
    flags: list[bool] = []
    for node in graph.nodes:
        inherited = node.op not in REDUCTIONS and any(flags[each] for each in node.operands)
        flags.append(node.op == "input" or inherited)
    return flags


def rewritten(graph: Graph, substitutes: Mapping[str, Formula]) -> Graph:
    """Return `graph` with some of its operations spelt out, each by a formula of its operands."""

    def replay(xp: Namespace, *inputs: Array) -> Array:
        values = list(inputs)
        for node in graph.nodes[len(inputs) :]:
            operands = [values[each] for each in node.operands]
            if node.op in substitutes:
                values.append(substitutes[node.op](xp, *operands))
            else:
                values.append(xp.record(node.op, operands, node.dtype, node.value))
        return values[graph.outputs[0]]

    dtypes = [node.dtype for node in graph.nodes if node.op == "input"]
    return replace(trace(replay, dtypes, ndim=3), axis=graph.axis)


def summary(model: Model) -> str:
    """Say in a sentence what was exported."""
    shape = model.architecture
    what = f"The mean of {model.members} networks" if model.members > 1 else "A network"
    return f"{what} of shape {shape}, exported by shallows with the scaling inside."
