"""A network as an ONNX model."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Formula, Namespace
from shallows.backend.graph import Graph, Node
from shallows.coding import Feature
from shallows.coding.angles import places
from shallows.export import identities
from shallows.export.legend import summary
from shallows.export.source import TracedModel, network_of, rewritten
from shallows.files import write_file
from shallows.network.labels import has_several_labels
from shallows.network.model import Model

_OPSET, _IR_VERSION = 13, 7  # Those of ONNX 1.8.

# Any other operation has the same name in ONNX, with a capital letter.
_OPERATORS = {
    "negative": "Neg",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
}


def _in_float64(identity: Formula) -> Formula:
    """Use `identity` in float64 alone, and the operation of the same name in float32."""
    op = identity.__name__
    return lambda xp, x: identity(xp, x) if x.dtype == xp.float64 else getattr(xp, op)(x)


def _nan_or_zero(xp: Namespace, x: Array) -> Array:
    return xp.sum(xp.where(xp.isnan(x), x, 0.0), axis=-1, keepdims=True)


_SUBSTITUTES: dict[str, Formula] = {
    # ONNX lacks these.
    "expm1": identities.expm1,
    "log1p": identities.log1p,
    "copysign": identities.copysign,
    # onnxruntime lacks these, or their full accuracy, for some dtypes.
    "sin": _in_float64(identities.sin),
    "cos": _in_float64(identities.cos),
    "tan": _in_float64(identities.tan),
    "atan": _in_float64(identities.atan),
    "sinh": _in_float64(identities.sinh),
    "cosh": _in_float64(identities.cosh),
    "asinh": _in_float64(identities.asinh),
    "where": lambda xp, c, x, y: c & x | ~c & y if x.dtype == bool else xp.where(c, x, y),
    # Its releases differ on whether these pass NaN on.
    "maximum": lambda xp, x, y: xp.where((x > y) | xp.isnan(x), x, y),
    "minimum": lambda xp, x, y: xp.where((x < y) | xp.isnan(x), x, y),
    "max": lambda xp, x: xp.max(x, axis=-1, keepdims=True) + _nan_or_zero(xp, x),
    "min": lambda xp, x: xp.min(x, axis=-1, keepdims=True) + _nan_or_zero(xp, x),
}


def to_onnx(net: Any, path: str | os.PathLike[str], *, dtype: Any = "float64") -> None:
    """Write an ONNX model from ``x``, samples by inputs, to ``y``, shaped as ``net(x)`` is.

    Both are in the user's units. A category is given by its index, a date in days since 1970, and
    a gap as NaN; the model's metadata lists the columns and their categories. A network with class
    labels, or with a yes or no for each output, has a second output, ``label``, which is
    ``net.classify(x)``. This needs the ``onnx`` extra.

    Parameters
    ----------
    net : Network, Ensemble or fitted estimator
    path : str or path-like
        The file to write. If the export fails, a file that is there stays as it was.
    dtype : {"float64", "float32"}
        What the model takes, returns and works its layers in. Scaling is always in float64.

    Examples
    --------
    >>> import onnx, pathlib, tempfile, shallows as sh
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "strength.onnx")
    ...     to_onnx(sh.Network([8, 10, 1]), path)
    ...     print(onnx.helper.printable_value_info(onnx.load(path).graph.input[0]))
    %x[DOUBLE, samplesx8]
    """
    write_file(path, _Builder(TracedModel(network_of(net).model, dtype)).serialized())


def _metadata(model: Model) -> dict[str, str]:
    columns, targets = model.input_scaling.columns, model.output_scaling
    kinds = [column.kind for column in columns]
    entries = {
        "columns": model.columns,
        "kinds": kinds if set(kinds) != {"number"} else None,
        "categories": [column.categories for column in columns] if "category" in kinds else None,
        "targets": targets.names,
        "classes": targets.classes,
    }
    return {key: json.dumps(value) for key, value in entries.items() if value}


class _Builder:
    """Collects nodes and constants. Tensors are members (if several) by samples by units."""

    def __init__(self, traced: TracedModel) -> None:
        try:
            import onnx
        except ImportError as error:
            raise ImportError(
                'to_onnx needs the onnx package, from the extra of that name: pip install ".[onnx]"'
            ) from error
        self.onnx = onnx
        self.traced, self.model = traced, traced.model
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def serialized(self) -> bytes:
        model, helper = self.model, self.onnx.helper
        x = self.declared("x", model.dtype, len(model.input_scaling.columns))
        y = self.network()
        if model.flat_output:
            results = [self.result("y", self.node("Squeeze", y, self.indices(1)), model.dtype)]
        else:
            results = [self.result("y", y, model.dtype, model.output_scaling.count)]
        if classes := model.output_scaling.classes:
            results.append(self.label(y, classes))
        if has_several_labels(model):
            middle = self.constant(
                np.mean(model.architecture.transfers[-1].output, dtype=model.dtype)
            )
            labels = self.node("Greater", y, middle)
            results.append(self.result("label", labels, bool, model.output_scaling.count))
        proto = helper.make_model(
            helper.make_graph(self.nodes, "network", [x], results, self.constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="shallows",
            doc_string=summary(model),
        )
        helper.set_model_props(proto, _metadata(model))
        content: bytes = proto.SerializeToString()
        return content

    def network(self) -> str:
        """Return the outputs, in the user's units."""
        traced = self.traced
        graph, arrays = traced.inputs(squashes=bool(self.model.input_scaling.squashes.any()))
        a = self.formula(graph, self.features(), *map(self.operand, arrays.values()))
        for layer in traced.layers:
            product = self.node("MatMul", a, self.constant(layer.matrix))
            n = self.node("Add", product, self.operand(layer.bias[..., None, :]))
            a = self.formula(layer.graph, n)
        if self.model.members > 1:
            a = self.node("Squeeze", self.formula(traced.average, a, axis=0), self.indices(0))
        graph, arrays = traced.outputs()
        y = self.formula(graph, a, *map(self.operand, arrays.values()))
        return self.with_angles(y) if self.model.output_scaling.angles else y

    def with_angles(self, y: str) -> str:
        """Return the targets, given outputs that have a sine and a cosine for each angle."""
        coding = self.model.output_scaling
        sines, *settings = zip(*coding.angles, strict=True)
        plain, *point = (
            self.node("Gather", y, self.indices(*each), axis=1)
            for each in (range(coding.count), sines, range(coding.count, len(coding.gain)))
        )
        operands = (self.operand(np.array(each, float)) for each in settings)
        both = self.node(
            "Concat", plain, self.formula(self.traced.angle(), *point, *operands), axis=1
        )
        return self.node("Gather", both, self.indices(*places(coding.angles, coding.count)), axis=1)

    def label(self, y: str, classes: Sequence[object]) -> Any:
        """Add the result that is the most probable class."""
        labels = np.array(classes)
        if any(isinstance(label, str) for label in classes):
            labels = np.array([str(label).encode(errors="replace") for label in classes], object)
        if self.model.architecture.sizes[-1] == 1:
            one = self.constant(np.ones((), self.model.dtype))
            y = self.node("Concat", self.node("Sub", one, y), y, axis=1)
        best = self.node("ArgMax", y, axis=1, keepdims=0)
        return self.result("label", self.node("Gather", self.constant(labels), best), labels.dtype)

    def features(self) -> str:
        """Return the first layer's inputs before they are scaled, in float64."""
        coding, x = self.model.input_scaling, "x"
        if self.model.dtype != "float64":
            x = self.node("Cast", x, to=self.onnx.TensorProto.DOUBLE)
        if coding.is_columnwise:
            return x
        counts = np.array([len(column.categories) for column in coding.columns], float)
        if counts.any():
            indices = self.formula(self.traced.category, x, self.constant(counts))
            x = self.node("Where", self.constant(counts > 0), indices, x)
        runs = groupby(coding.features, key=lambda feature: feature.kind)
        return self.node("Concat", *(self.run_of(list(run), x) for _, run in runs), axis=1)

    def run_of(self, features: Sequence[Feature], x: str) -> str:
        """Return features of one kind, which are computed together."""
        v = self.node("Gather", x, self.indices(*(each.column for each in features)), axis=1)
        tables = [np.array(each.values, float) for each in features]
        if features[0].kind != "lookup":
            values = list(map(self.operand, np.transpose(tables)))
        else:
            known = self.node("Where", self.node("Equal", v, v), v, self.constant(np.zeros(())))
            index = self.node("Cast", known, to=self.onnx.TensorProto.INT64)
            starts = np.cumsum([0, *map(len, tables[:-1])])
            cells = self.node("Add", index, self.indices(*starts))
            values = [self.node("Gather", self.constant(np.concatenate(tables)), cells)]
        return self.formula(self.traced.feature(features[0]), v, *values)

    def formula(self, graph: Graph, *inputs: str, axis: int = -1) -> str:
        graph, tensors = rewritten(graph, _SUBSTITUTES), list(inputs)
        for node in graph.nodes[len(inputs) :]:
            operands = [tensors[each] for each in node.operands]
            tensors.append(self.operation(node, *operands, axis=axis))
        return tensors[graph.outputs[0]]

    def operation(self, node: Node, *operands: str, axis: int) -> str:
        match node.op:
            case "constant" if operands:
                value = self.constant(np.array(node.value, node.dtype))
                return self.node("Expand", value, self.node("Shape", *operands))
            case "constant":
                return self.operand(np.array(node.value, node.dtype))
            case "position":
                return self.node("CumSum", *operands, self.constant(np.array(axis, np.int64)))
            case "astype":
                to = self.onnx.helper.np_dtype_to_tensor_dtype(node.dtype)
                return self.node("Cast", *operands, to=to)
            case "not_equal":
                return self.node("Not", self.node("Equal", *operands))
            case "sum":
                return self.node("ReduceSum", *operands, self.indices(axis))
            case "max" | "min":
                return self.node(f"Reduce{node.op.title()}", *operands, axes=[axis])
        return self.node(_OPERATORS.get(node.op, node.op.title()), *operands)

    def operand(self, array: NDArray[Any]) -> str:
        """Return a constant for arithmetic, which keeps its digits through optimisation.

        onnxruntime's optimiser reads a lone number as a float32, and so drops a factor of 1 + 1e-9.
        It leaves alone a column of that number whose length it cannot know.
        """
        constant = self.constant(array)
        if array.size > 1 or array.dtype != np.float64 or array.item() in (0, 1):
            return constant
        return self.node("Expand", constant, self.column_shape)

    @cached_property
    def column_shape(self) -> str:
        return self.node("Shape", self.node("Gather", "x", self.indices(0), axis=1))

    def result(self, name: str, tensor: str, dtype: Any, *shape: int) -> Any:
        self.nodes.append(self.onnx.helper.make_node("Identity", [tensor], [name], name))
        return self.declared(name, dtype, *shape)

    def declared(self, name: str, dtype: Any, *shape: int) -> Any:
        element = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.onnx.helper.make_tensor_value_info(name, element, ["samples", *shape])

    def indices(self, *indices: int) -> str:
        return self.constant(np.array(indices, np.int64))

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name
