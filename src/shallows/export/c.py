"""A network as one C99 file."""

from __future__ import annotations

import math
import os
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Formula
from shallows.backend.graph import Graph, Node
from shallows.export.c_names import check_name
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
    quoted,
)
from shallows.export.source import average_graph, model_of, scaling_graph, summary, transfer_graph
from shallows.files import write_file
from shallows.network import Network
from shallows.network.model import Model
from shallows.network.scaling import scale, unscale

_TYPES = {"bool": "int", "float32": "float", "float64": "double"}
_OPERATORS = OPERATORS | {
    "equal": ("==", Binding.COMPARISON),
    "not_equal": ("!=", Binding.COMPARISON),
}
_CONNECTIVES = {"logical_and": "&&", "logical_or": "||"}
_EXTREMES = {"maximum": ">", "minimum": "<"}
_FOLDS = {"sum": ("add", 0.0), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}


def to_c(
    net: Network, path: str | os.PathLike[str], *, name: str = "predict", dtype: Any = "float64"
) -> None:
    """Write a C99 file that defines ``void predict(const double *x, double *y)``.

    The function takes one sample and gives its outputs, both in the user's units. It needs only
    ``math.h``, allocates nothing and keeps no state.

    Parameters
    ----------
    net : Network or Ensemble
    path : str or path-like
        The file to write. If the export fails, a file that is there stays as it was.
    name : str
        The name of the function, which is the file's one external symbol.
    dtype : {"float64", "float32"}
        What the function takes, returns and works its layers in. Scaling is always in float64.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "strength.c")
    ...     to_c(Network([8, 10, 1]), path, name="strength")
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
        self.real = _TYPES[model.dtype]
        self.signature = f"void {name}(const {self.real} *x, {self.real} *y)"
        self.averages = model.members > 1
        self.helpers: dict[str, list[str]] = {}

    def text(self) -> str:
        layers = [self.layer(index) for index in range(len(self.model.architecture.transfers))]
        average = [self.average()] if self.averages else []
        parts = [self.heading(), *self.helpers.values(), *layers, *average, self.entry()]
        return "\n\n".join("\n".join(lines) for lines in parts) + "\n"

    def heading(self) -> list[str]:
        inputs, *_, outputs = self.model.architecture.sizes
        comment = [
            summary(self.model),
            f"It reads x[{inputs}], one sample, and writes y[{outputs}].",
            *(f"  x[{i}] is {quoted(name)}" for i, name in enumerate(self.model.columns or ())),
        ]
        comment = ["/*", *(f" * {line}" for line in comment), " */"]
        return [*comment, "", "#include <math.h>", "", f"{self.signature};"]

    def layer(self, index: int) -> list[str]:
        architecture, real = self.model.architecture, self.real
        f, (inputs, units) = architecture.transfers[index], architecture.sizes[index : index + 2]
        matrix, bias = architecture.split(np, self.model.weights)[2 * index : 2 * index + 2]
        members, at = (slice(None), "[member][i]") if self.averages else (0, "[i]")
        body = [
            *_table("weights", matrix.mT[members]),
            *_table("bias", bias[members, :, 0]),
            "",
            *_loop(
                units,
                f"{real} sum = 0;",
                *_loop(inputs, f"sum += weights{at}[j] * in[j];", index="j"),
                f"a[i] = sum + bias{at};",
            ),
            *self.transfer(transfer_graph(f, self.model.dtype), units),
        ]
        parameters = "int member, " * self.averages + f"const {real} *in, {real} *a"
        return [
            f"/* Layer {index + 1}: {quoted(f.name)} */",
            *_block(f"static void {self.name}_layer{index + 1}({parameters})", body),
        ]

    def transfer(self, graph: Graph, units: int) -> Iterator[str]:
        """Apply a transfer function to the array ``a``, in place."""
        steps, result = self.assignments(graph, "a[i]")
        yield from self.statements(steps, units)
        if result.text != "a[i]":
            yield from _loop(units, f"a[i] = {result.text};")

    def average(self) -> list[str]:
        steps, result = self.assignments(average_graph(self.model), "a[i]")
        body = [*self.statements(steps, self.model.members), f"return {result.text};"]
        return [
            "/* One output of the ensemble, from that output of each member */",
            *_block(f"static {self.real} {self.name}_average(const {self.real} *a)", body),
        ]

    def statements(self, steps: Iterable[Step], units: int) -> Iterator[str]:
        for step in steps:
            kind, dtype = _TYPES[step.node.dtype.name], step.node.dtype
            if step.reduction:
                op, start = _FOLDS[step.reduction]
                folded = self.spell(Node(op, (), dtype), Term(step.name), step.term)
                yield f"{kind} {step.name} = {_literal(dtype.type(start))};"
                yield from _loop(units, f"{step.name} = {folded.text};")
            elif step.per_unit:
                yield f"{kind} {step.name.replace('[i]', f'[{units}]')};"
                yield from _loop(units, f"{step.name} = {step.term.text};")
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
            keeping = _loop(sizes[-1], f"outputs[i][member] = {output};")
            layers = [
                f"{real} outputs[{sizes[-1]}][{model.members}];",
                *_loop(model.members, *layers, *keeping, index="member"),
            ]
            output = f"{self.name}_average(outputs[i])"
        body = [
            *_table("x_offset", model.input_scaling.offset),
            *_table("x_gain", model.input_scaling.gain),
            *_table("y_offset", model.output_scaling.offset),
            *_table("y_gain", model.output_scaling.gain),
            f"{real} {', '.join(f'a{k}[{size}]' for k, size in enumerate(sizes))};",
            "",
            *_loop(sizes[0], f"a0[i] = {self.scaling(scale, 'x[i]', 'x')};"),
            *layers,
            *_loop(sizes[-1], f"y[i] = {self.scaling(unscale, output, 'y')};"),
        ]
        return _block(self.signature, body)

    def scaling(self, formula: Formula, value: str, side: str) -> str:
        graph = scaling_graph(formula, self.model.dtype)
        return self.assignments(graph, value, f"{side}_offset[i]", f"{side}_gain[i]")[1].text

    def assignments(self, graph: Graph, *inputs: str) -> tuple[list[Step], Term]:
        return assignments(
            graph,
            [Term(each) for each in inputs],
            spell=self.spell,
            name=lambda count, per_unit: f"t{count}" + "[i]" * per_unit,
        )

    def spell(self, node: Node, *terms: Term) -> Term:
        op, kind = node.op, _TYPES[node.dtype.name]
        suffix = "f" * (kind == "float")
        if op == "constant":
            return number(_literal(node.dtype.type(node.value)))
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
            self.helpers[helper] = _block(
                f"static {kind} {helper}({kind} a, {kind} b)",
                [f"return a {_EXTREMES[op]} b || isnan(a) ? a : b;"],
            )
            return call(helper, *terms)
        return call(("fabs" if op == "abs" else op) + suffix, *terms)


def _literal(value: Any) -> str:
    """Return the fewest digits that read back as this NumPy scalar."""
    if isinstance(value, np.bool):
        return str(int(value))
    single = isinstance(value, np.float32)
    if math.isfinite(value):
        return repr(float(np.format_float_scientific(value))) + "f" * single
    macro = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}[str(value)]
    return macro if single else f"(double){macro}"


def _table(name: str, array: NDArray[Any]) -> list[str]:
    shape = "".join(f"[{size}]" for size in array.shape)
    first, *rest = _initialiser(array, end=";")
    return [f"static const {_TYPES[array.dtype.name]} {name}{shape} = {first}", *rest]


def _initialiser(array: NDArray[Any], end: str = ",") -> list[str]:
    if array.ndim > 1:
        lines = [line for row in array for line in _initialiser(row)]
    else:
        lines = textwrap.wrap(", ".join(map(_literal, array)), 84, break_on_hyphens=False)
    if len(lines) == 1 and len(lines[0]) < 64:
        return [f"{{{lines[0].removesuffix(',')}}}{end}"]
    return ["{", *_indented(lines), "}" + end]


def _loop(count: int, *body: str, index: str = "i") -> list[str]:
    return _block(f"for (int {index} = 0; {index} < {count}; {index}++)", body)


def _block(head: str, body: Iterable[str]) -> list[str]:
    return [head + " {", *_indented(body), "}"]


def _indented(lines: Iterable[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]
