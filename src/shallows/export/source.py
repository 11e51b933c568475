"""What every export is printed from: a network's model, and its formulas as graphs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import float_dtype
from shallows.backend import Array, Formula, Namespace
from shallows.backend.graph import REDUCTIONS, Graph, UntraceableError
from shallows.backend.tracer import trace
from shallows.coding.angles import angle_of
from shallows.coding.features import Feature, feature_value, index_or_gap
from shallows.coding.inputs import condition, scale_and_fill
from shallows.coding.scaling import scale
from shallows.coding.targets import decode
from shallows.network import Network
from shallows.network.averaging import average
from shallows.network.model import Model
from shallows.network.passes import UNITS
from shallows.network.resolution import require_float32_resolution
from shallows.series import NARX
from shallows.transfer import TransferFunction


def network_of(net: Any) -> Network:
    """Return a network as it is, or the one inside a fitted estimator."""
    if isinstance(net, NARX):
        raise TypeError("A NARX keeps a state from row to row, which only to_c can export.")
    if not isinstance(network := getattr(net, "network_", net), Network):
        raise TypeError(
            f"net must be a Network, an Ensemble, or an MLPRegressor or MLPClassifier that has "
            f"been fitted; got {type(net).__name__}."
        )
    return network


class TracedLayer(NamedTuple):
    """`matrix` is inputs by units, and `bias` is by units. Several members come first in both."""

    transfer: str
    graph: Graph
    matrix: NDArray[Any]
    bias: NDArray[Any]


class TracedModel:
    """The way from the user's columns to the outputs, with the layers working in `dtype`.

    Attributes
    ----------
    category : Graph
        The check of a category's index, whose inputs are the index and how many there are.
    members : slice or int
        The index that keeps an array's first axis, that of the members, only if there are several.
    layers : list of TracedLayer
    average : Graph
        The mean of an ensemble's outputs, whose reductions run over the members.
    """

    def __init__(self, model: Model, dtype: Any = "float64") -> None:
        self.model = model = model.astype(float_dtype(dtype))
        if model.dtype == "float32":
            cure = "Export with dtype='float64', or subtract a constant before training."
            require_float32_resolution(model, cure)
        self.category = trace(index_or_gap, ["float64"] * 2, ndim=2)
        transfers = model.architecture.transfers
        arrays = model.architecture.split(np, model.weights)
        self.members = members = slice(None) if model.members > 1 else 0
        self.layers = [
            TracedLayer(f.name, _transfer(f, model.dtype), matrix[members], bias[members, :, 0])
            for f, matrix, bias in zip(transfers, arrays[::2], arrays[1::2], strict=True)
        ]
        settings = {"f": transfers[-1], "members": model.members}
        self.average = trace(average, [model.dtype], ndim=3, settings=settings)

    def feature(self, feature: Feature) -> Graph:
        """Trace a feature, whose inputs are its column and its values, or the one looked up."""
        count = 1 if feature.kind == "lookup" else len(feature.values)
        return trace(feature_value, ["float64"] * (1 + count), 2, {"kind": feature.kind})

    def inputs(self, *, squashes: bool) -> tuple[Graph, dict[str, NDArray[np.float64]]]:
        """Trace the way from features to the first layer. Its other inputs are the arrays."""
        coding = self.model.input_scaling
        names = "offset", "gain", "low", "high", "softness"
        formula: Formula = scale_and_fill if coding.fills else scale
        if squashes:
            formula = partial(condition, fills=coding.fills)
        arrays = {name: getattr(coding, name) for name in (names if squashes else names[:2])}
        dtypes = ["float64"] * (1 + len(arrays))
        return trace(formula, dtypes, ndim=2, settings={"dtype": self.model.dtype}), arrays

    def outputs(self) -> tuple[Graph, dict[str, NDArray[np.float64]]]:
        """Trace the way from the last layer to the user's units, as `inputs` does the way in."""
        targets, dtype = self.model.output_scaling, self.model.dtype
        dtypes = [dtype, *["float64"] * len(targets.arrays)]
        graph = trace(decode, dtypes, ndim=2, settings={"log": targets.log, "dtype": dtype})
        return graph, targets.arrays

    def angle(self) -> Graph:
        """Trace an angle, from two of the `outputs`, its sine and cosine, its period and start."""
        dtype = self.model.dtype
        return trace(
            lambda xp, *a: xp.astype(angle_of(xp, *a), dtype),
            [dtype, dtype, "float64", "float64"],
            ndim=2,
        )


def _transfer(f: TransferFunction, dtype: str) -> Graph:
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
