"""Layers and traced formulas, as lines of C."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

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
from shallows.export.source import TracedLayer, TracedModel

_OPERATORS = OPERATORS | {
    "equal": ("==", Binding.COMPARISON),
    "not_equal": ("!=", Binding.COMPARISON),
}
_CONNECTIVES = {"logical_and": "&&", "logical_or": "||"}
_EXTREMES = {"maximum": ">", "minimum": "<"}
_FOLDS = {"sum": ("add", 0.0), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}


class Printer:
    """What every C file is printed with. Tables are local, so only functions need the prefix."""

    def __init__(self, traced: TracedModel, name: str) -> None:
        self.traced, self.model = traced, traced.model
        self.name = name
        self.real = TYPES[self.model.dtype]
        self.averages = self.model.members > 1
        self.helpers: dict[str, list[str]] = {}

    def layer(self, k: int, layer: TracedLayer) -> list[str]:
        """Return the function of layer number `k`, from 1."""
        (inputs, units), real = layer.matrix.shape[-2:], self.real
        at = "[member][i]" if self.averages else "[i]"
        steps, result = self.assignments(layer.graph, "a[i]")
        body = [
            *table("weights", layer.matrix.mT),
            *table("bias", layer.bias),
            "",
            *loop(
                units,
                f"{real} sum = 0;",
                *loop(inputs, f"sum += weights{at}[j] * in[j];", index="j"),
                f"a[i] = sum + bias{at};",
            ),
            *self.statements(steps, units),
        ]
        if result.text != "a[i]":
            body += loop(units, f"a[i] = {result.text};")
        parameters = "int member, " * self.averages + f"const {real} *in, {real} *a"
        return [
            f"/* Layer {k}: {quoted(layer.transfer)} */",
            *block(f"static void {self.name}_layer{k}({parameters})", body),
        ]

    def layer_calls(self, arrays: Sequence[str]) -> list[str]:
        """Return the calls by which each layer reads one of `arrays` and writes the next."""
        return [
            f"{self.name}_layer{k}({'member, ' * self.averages}{source}, {target});"
            for k, (source, target) in enumerate(pairwise(arrays), 1)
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
