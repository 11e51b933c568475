"""A network as an ONNX model."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Formula
from shallows.export import identities
from shallows.export.legend import Legend
from shallows.export.program import ELEMENTWISE, Program, Value, ordered, substituted
from shallows.export.step_lowering import program_of
from shallows.files import write_file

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
}


def to_onnx(net: Any, path: str | os.PathLike[str], *, dtype: Any = "float64") -> None:
    """Write an ONNX model from ``x``, samples by inputs, to ``y``, shaped as ``net(x)`` is.

    Both are in the user's units. A category is given by its index, a date in days since 1970, and
    a gap as NaN; the model's metadata lists the columns and their categories. A network with class
    labels, or with a yes or no for each output, has a second output, ``label``, which is
    ``net.classify(x)``. This needs the ``onnx`` extra.

    A `NARX` gives one step in float64, from ``state`` and ``x`` to ``next_state`` and ``y``, with a
    row for each schedule. The first state is ``model.start(x_past, y_past).vector``.

    Parameters
    ----------
    net : Network, Ensemble, NARX or fitted estimator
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
    write_file(path, _Graph(program_of(net, dtype=dtype)).serialized())


def _metadata(legend: Legend) -> dict[str, str]:
    columns, kinds = legend.columns, [column.kind for column in legend.columns]
    entries = {
        "columns": legend.inputs,
        "kinds": kinds if set(kinds) - {"number"} else None,
        "categories": [column.categories for column in columns] if "category" in kinds else None,
        "targets": legend.targets,
        "classes": legend.classes,
        "notes": legend.notes,
    }
    return {key: json.dumps(value) for key, value in entries.items() if value}


class _Graph:
    """Collects nodes and constants. A value is a tensor of samples by its elements."""

    def __init__(self, program: Program) -> None:
        try:
            import onnx
        except ImportError as error:
            raise ImportError(
                'to_onnx needs the onnx package, from the extra of that name: pip install ".[onnx]"'
            ) from error
        self.onnx = onnx
        self.program = substituted(program, _SUBSTITUTES)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def serialized(self) -> bytes:
        program, legend, helper = self.program, self.program.legend, self.onnx.helper
        tensors: dict[Value, str] = {}
        for value in ordered(program.results.values()):
            operands = [tensors[each] for each in value.operands]
            tensors[value] = self.operation(value, *operands)
        inputs = [self.declared(name, a.dtype, a.size) for name, a in program.inputs.items()]
        results = []
        for name, value in program.results.items():
            tensor = tensors[value] = self.by_samples(value, tensors[value])
            if legend.is_flat and name == "y":
                tensor = self.node("Squeeze", tensor, self.indices(1))
            shape = [] if legend.is_flat and name == "y" else [value.size]
            results.append(self.result(name, tensor, value.dtype, *shape))
        y = program.results["y"]
        if legend.classes:
            results.append(self.label(y, tensors[y], legend.classes))
        if legend.threshold is not None:
            middle = self.constant(np.array(legend.threshold, y.dtype))
            results.append(
                self.result("label", self.node("Greater", tensors[y], middle), bool, y.size)
            )
        proto = helper.make_model(
            helper.make_graph(self.nodes, "network", inputs, results, self.constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="shallows",
            doc_string=legend.summary,
        )
        helper.set_model_props(proto, _metadata(legend))
        content: bytes = proto.SerializeToString()
        return content

    def label(self, value: Value, y: str, classes: Sequence[object]) -> Any:
        """Add the result that is the most probable class."""
        labels = np.array(classes)
        if any(isinstance(label, str) for label in classes):
            labels = np.array([str(label).encode(errors="replace") for label in classes], object)
        if value.size == 1:
            one = self.constant(np.ones((), value.dtype))
            y = self.node("Concat", self.node("Sub", one, y), y, axis=1)
        best = self.node("ArgMax", y, axis=1, keepdims=0)
        return self.result("label", self.node("Gather", self.constant(labels), best), labels.dtype)

    def operation(self, value: Value, *operands: str) -> str:
        if value.op not in ELEMENTWISE:
            operands = tuple(map(self.by_samples, value.operands, operands))
        match value.op:
            case "input":
                return value.name
            case "constant":
                return self.operand(value.data)
            case "take":
                return self.node("Gather", *operands, self.indices(*value.data), axis=1)
            case "concat":
                return self.node("Concat", *operands, axis=1)
            case "lookup":
                index = self.node("Cast", *operands, to=self.onnx.TensorProto.INT64)
                starts = self.indices(*np.cumsum([0, *map(len, value.data[:-1])]))
                table = self.constant(np.concatenate(value.data))
                return self.node("Gather", table, self.node("Add", index, starts))
            case "product":
                return self.product(operands[0], *value.data)
            case "sum" | "max" | "min":
                return self.reduction(value, *operands)
            case "astype":
                to = self.onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
                return self.node("Cast", *operands, to=to)
            case "not_equal":
                return self.node("Not", self.node("Equal", *operands))
        return self.node(_OPERATORS.get(value.op, value.op.title()), *operands)

    def product(self, x: str, matrices: NDArray[Any], bias: NDArray[Any]) -> str:
        if len(matrices) == 1:
            return self.node(
                "Add", self.node("MatMul", x, self.constant(matrices[0])), self.operand(bias)
            )
        x = self.node("Transpose", self.shaped(x, *matrices.shape[:2]), perm=[1, 0, 2])
        x = self.node("Transpose", self.node("MatMul", x, self.constant(matrices)), perm=[1, 0, 2])
        return self.node("Add", self.shaped(x, len(bias)), self.operand(bias))

    def reduction(self, value: Value, x: str) -> str:
        def total(x: str) -> str:
            return self.node("ReduceSum", x, self.indices(2))

        x = self.shaped(x, *value.data)
        if value.op == "sum":
            return self.shaped(total(x), value.size)
        # onnxruntime's releases differ on whether these pass NaN on.
        zero = self.constant(np.zeros((), value.dtype))
        nan_or_zero = total(self.node("Where", self.node("Equal", x, x), zero, x))
        extreme = self.node(f"Reduce{value.op.title()}", x, axes=[2])
        return self.shaped(self.node("Add", extreme, nan_or_zero), value.size)

    def shaped(self, x: str, *shape: int) -> str:
        """Return a tensor with this shape after its axis of samples."""
        return self.node("Reshape", x, self.indices(0, *shape))

    def by_samples(self, value: Value, tensor: str) -> str:
        """Return a tensor with a row for each sample, as a constant has not."""
        return self.node("Expand", tensor, self.column_shape) if value.op == "constant" else tensor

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
        return self.node(
            "Shape", self.node("Gather", next(iter(self.program.inputs)), self.indices(0), axis=1)
        )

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
