"""Layers and traced formulas, as lines of C."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from shallows.backend.graph import Graph, Node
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
    transfer_graph,
)
from shallows.network.model import Model

_OPERATORS = OPERATORS | {
    "equal": ("==", Binding.COMPARISON),
    "not_equal": ("!=", Binding.COMPARISON),
}
_CONNECTIVES = {"logical_and": "&&", "logical_or": "||"}
_EXTREMES = {"maximum": ">", "minimum": "<"}
_FOLDS = {"sum": ("add", 0.0), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}


class Printer:
    """What every C file is printed with. Tables are local, so only functions need the prefix."""

    def __init__(self, model: Model, name: str) -> None:
        self.model = model
        self.name = name
        self.real = TYPES[model.dtype]
        self.averages = model.members > 1
        self.helpers: dict[str, list[str]] = {}

    def layer(self, index: int, matrix: NDArray[Any], bias: NDArray[Any]) -> list[str]:
        """Return one layer's function, given its arrays as `Architecture.split` does."""
        f, (inputs, units), real = (
            self.model.architecture.transfers[index],
            matrix.shape[1:],
            self.real,
        )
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
