"""A network as one C99 file."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend.graph import Graph, Node
from shallows.export.c_interface import Interface
from shallows.export.c_names import check_name
from shallows.export.c_syntax import TYPES, block, literal, loop, table
from shallows.export.infix import (
    OPERATORS,
    Binding,
    Step,
    Term,
    assignments,
    call,
    infix,
    number,
    prefix,
)
from shallows.export.legend import quoted
from shallows.export.source import (
    average_graph,
    category_graph,
    feature_graph,
    input_graph,
    model_of,
    output_graph,
    transfer_graph,
)
from shallows.files import write_file
from shallows.network.model import Model

_OPERATORS = OPERATORS | {
    "equal": ("==", Binding.COMPARISON),
    "not_equal": ("!=", Binding.COMPARISON),
}
_CONNECTIVES = {"logical_and": "&&", "logical_or": "||"}
_EXTREMES = {"maximum": ">", "minimum": "<"}
_FOLDS = {"sum": ("add", 0.0), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}


def to_c(
    net: Any, path: str | os.PathLike[str], *, name: str = "predict", dtype: Any = "float64"
) -> None:
    """Write a C99 file that defines ``void predict(const double *x, double *y)``.

    The function takes one sample and gives its outputs, both in the user's units. It needs only
    ``math.h``, allocates nothing and keeps no state. Inputs, categories and outputs have named
    indices. ``predict_category`` finds a category from its text, if there are any, and
    ``predict_label`` gives the most probable class of a network that has labels.

    Parameters
    ----------
    net : Network, Ensemble or fitted estimator
    path : str or path-like
        The file to write. If the export fails, a file that is there stays as it was.
    name : str
        The name of the function, with which all the file's other names begin.
    dtype : {"float64", "float32"}
        What the function takes, returns and works its layers in. Scaling is always in float64.

    Examples
    --------
    >>> import pathlib, tempfile, shallows as sh
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "strength.c")
    ...     to_c(sh.Network([8, 10, 1]), path, name="strength")
    ...     "void strength(const double *x, double *y)" in path.read_text()
    True
    """
    check_name(name)
    write_file(path, _File(model_of(net, dtype), name).text().encode())


class _File:
    """The parts of the file, as lines. Tables are local, so only functions need the prefix."""

    def __init__(self, model: Model, name: str) -> None:
        self.model = model
        self.name = name
        self.real = TYPES[model.dtype]
        self.interface = Interface(model, name)
        self.averages = model.members > 1
        self.helpers: dict[str, list[str]] = {}

    def text(self) -> str:
        layers = [self.layer(index) for index in range(len(self.model.architecture.transfers))]
        average = [self.average()] if self.averages else []
        functions = [self.inputs(), *layers, *average, self.entry()]
        interface = self.interface
        parts = [*interface.heading(), *self.helpers.values(), *functions, *interface.functions()]
        return "\n\n".join("\n".join(lines) for lines in parts) + "\n"

    def inputs(self) -> list[str]:
        """Return the function from the user's columns to the first layer's inputs."""
        coding, real = self.model.input_scaling, self.real
        graph, arrays = input_graph(self.model, squashes=bool(coding.squashes.any()))
        features = [] if coding.is_columnwise else list(self.features())
        source = "f[i]" if features else self.as_double("x[i]")
        body = [*features, *self.scaling(graph, arrays, source, "a[i]")]
        return [
            "/* The first layer's inputs */",
            *block(f"static void {self.name}_inputs(const {real} *x, {real} *a)", body),
        ]

    def features(self) -> Iterator[str]:
        coding = self.model.input_scaling
        for i in sorted(set(coding.sources)):
            v, count = self.as_double(f"x[{i}]"), len(coding.columns[i].categories)
            v = self.assignments(category_graph(), v, str(count))[1].text if count else v
            yield f"const double v{i} = {v};"
        yield f"double f[{len(coding.features)}];"
        for i, feature in enumerate(coding.features):
            v, values = f"v{feature.column}", np.array(feature.values, float)
            operands = list(map(literal, values))
            if feature.kind == "lookup":
                yield from table(f"lookup{i}", values)
                operands = [f"lookup{i}[(int){v}]"]
            yield f"f[{i}] = {self.assignments(feature_graph(feature), v, *operands)[1].text};"

    def as_double(self, value: str) -> str:
        return value if self.real == "double" else f"(double){value}"

    def layer(self, index: int) -> list[str]:
        architecture, real = self.model.architecture, self.real
        f, (inputs, units) = architecture.transfers[index], architecture.sizes[index : index + 2]
        matrix, bias = architecture.split(np, self.model.weights)[2 * index : 2 * index + 2]
        members, at = (slice(None), "[member][i]") if self.averages else (0, "[i]")
        body = [
            *table("weights", matrix.mT[members]),
            *table("bias", bias[members, :, 0]),
            "",
            *loop(
                units,
                f"{real} sum = 0;",
                *loop(inputs, f"sum += weights{at}[j] * in[j];", index="j"),
                f"a[i] = sum + bias{at};",
            ),
            *self.transfer(transfer_graph(f, self.model.dtype), units),
        ]
        parameters = "int member, " * self.averages + f"const {real} *in, {real} *a"
        return [
            f"/* Layer {index + 1}: {quoted(f.name)} */",
            *block(f"static void {self.name}_layer{index + 1}({parameters})", body),
        ]

    def transfer(self, graph: Graph, units: int) -> Iterator[str]:
        """Apply a transfer function to the array ``a``, in place."""
        steps, result = self.assignments(graph, "a[i]")
        yield from self.statements(steps, units)
        if result.text != "a[i]":
            yield from loop(units, f"a[i] = {result.text};")

    def average(self) -> list[str]:
        steps, result = self.assignments(average_graph(self.model), "a[i]")
        body = [*self.statements(steps, self.model.members), f"return {result.text};"]
        return [
            "/* One output of the ensemble, from that output of each member */",
            *block(f"static {self.real} {self.name}_average(const {self.real} *a)", body),
        ]

    def statements(self, steps: Iterable[Step], units: int) -> Iterator[str]:
        for step in steps:
            kind, dtype = TYPES[step.node.dtype.name], step.node.dtype
            if step.reduction:
                op, start = _FOLDS[step.reduction]
                folded = self.spell(Node(op, (), dtype), Term(step.name), step.term)
                yield f"{kind} {step.name} = {literal(dtype.type(start))};"
                yield from loop(units, f"{step.name} = {folded.text};")
            elif step.per_unit:
                yield f"{kind} {step.name.replace('[i]', f'[{units}]')};"
                yield from loop(units, f"{step.name} = {step.term.text};")
            else:
                yield f"const {kind} {step.name} = {step.term.text};"

    def entry(self) -> list[str]:
        model, real = self.model, self.real
        sizes, last = model.architecture.sizes, len(model.architecture.transfers)
        layers = [
            f"{self.name}_layer{k}({'member, ' * self.averages}a{k - 1}, a{k});"
            for k in range(1, last + 1)
        ]
        output = f"a{last}[i]"
        if self.averages:
            keeping = loop(sizes[-1], f"outputs[i][member] = {output};")
            layers = [
                f"{real} outputs[{sizes[-1]}][{model.members}];",
                *loop(model.members, *layers, *keeping, index="member"),
            ]
            output = f"{self.name}_average(outputs[i])"
        body = [
            f"{real} {', '.join(f'a{k}[{size}]' for k, size in enumerate(sizes))};",
            f"{self.name}_inputs(x, a0);",
            *layers,
            "",
            *self.scaling(*output_graph(model), output, "y[i]"),
        ]
        return block(self.interface.signature, body)

    def scaling(
        self, graph: Graph, arrays: dict[str, NDArray[Any]], source: str, target: str
    ) -> Iterator[str]:
        """Set each ``target`` to the graph of its ``source`` and its item in each of `arrays`."""
        inputs = [Term(source), *(Term(f"{name}[i]") for name in arrays)]
        steps, result = assignments(graph, inputs, self.spell)
        for name, array in arrays.items():
            yield from table(name, array)
        body = (f"const {TYPES[s.node.dtype.name]} {s.name} = {s.term.text};" for s in steps)
        yield from loop(len(arrays["gain"]), *body, f"{target} = {result.text};")

    def assignments(self, graph: Graph, *inputs: str) -> tuple[list[Step], Term]:
        return assignments(
            graph,
            [Term(each) for each in inputs],
            spell=self.spell,
            name=lambda count, per_unit: f"t{count}" + "[i]" * per_unit,
        )

    def spell(self, node: Node, *terms: Term) -> Term:
        op, kind = node.op, TYPES[node.dtype.name]
        suffix = "f" * (kind == "float")
        if op == "constant":
            return number(literal(node.dtype.type(node.value)))
        if op == "position":
            return prefix(f"({kind})", Term("(i + 1)"))
        if op == "astype" and kind == "int":
            return infix(terms[0], "!=", Binding.COMPARISON, Term("0"))
        if op == "astype":
            return prefix(f"({kind})", terms[0])
        if op == "negative":
            return prefix("-", terms[0])
        if op == "logical_not":
            return prefix("!", terms[0])
        if op in _OPERATORS:
            symbol, binding = _OPERATORS[op]
            return infix(terms[0], symbol, binding, terms[1])
        inner = [term.within(Binding.COMPARISON) for term in terms]
        if op in _CONNECTIVES:
            return Term(f" {_CONNECTIVES[op]} ".join(inner), Binding.LOGIC)
        if op == "where":
            return Term("{} ? {} : {}".format(*inner), Binding.LOGIC)
        if op in _EXTREMES:  # Not fmax and fmin, which would turn NaN into a number.
            helper = f"{self.name}_{op}{suffix}"
            self.helpers[helper] = block(
                f"static {kind} {helper}({kind} a, {kind} b)",
                [f"return a {_EXTREMES[op]} b || isnan(a) ? a : b;"],
            )
            return call(helper, *terms)
        return call(("fabs" if op == "abs" else op) + suffix, *terms)
