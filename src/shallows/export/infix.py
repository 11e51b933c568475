"""Printing a graph as a few assignments of infix expressions, for C and for equations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

from shallows.backend.graph import REDUCTIONS, Graph, Node
from shallows.export.source import per_unit


class Binding(IntEnum):
    """How tightly an expression holds together, from the loosest to the tightest."""

    LOGIC = 0
    COMPARISON = 1
    SUM = 2
    PRODUCT = 3
    PREFIX = 4
    ATOM = 5


class Term(NamedTuple):
    """An expression, and when it needs brackets."""

    text: str
    binding: Binding = Binding.ATOM

    def within(self, binding: int) -> str:
        """Return the text, in brackets unless it binds at least as tightly as `binding`."""
        return self.text if self.binding >= binding else f"({self.text})"


class Step(NamedTuple):
    """Give `name` the value of `term` or, if there is a `reduction`, that of it over the units."""

    name: str
    term: Term
    node: Node
    per_unit: bool
    reduction: str | None = None


OPERATORS = {
    "add": ("+", Binding.SUM),
    "subtract": ("-", Binding.SUM),
    "multiply": ("*", Binding.PRODUCT),
    "divide": ("/", Binding.PRODUCT),
    "less": ("<", Binding.COMPARISON),
    "less_equal": ("<=", Binding.COMPARISON),
    "greater": (">", Binding.COMPARISON),
    "greater_equal": (">=", Binding.COMPARISON),
}


def infix(left: Term, symbol: str, binding: Binding, right: Term) -> Term:
    """Join two terms. Floating-point sums and products do not associate, so order is kept."""
    return Term(f"{left.within(binding)} {symbol} {right.within(binding + 1)}", binding)


def prefix(symbol: str, term: Term) -> Term:
    return Term(symbol + term.within(Binding.ATOM), Binding.PREFIX)


def call(function: str, *terms: Term) -> Term:
    return Term(f"{function}({', '.join(term.text for term in terms)})")


def number(digits: str) -> Term:
    return Term(digits, Binding.PREFIX if digits.startswith("-") else Binding.ATOM)


def assignments(
    graph: Graph,
    inputs: Sequence[Term],
    spell: Callable[..., Term],
    name: Callable[[int, bool], str] = lambda count, per_unit: f"t{count}",
) -> tuple[list[Step], Term]:
    """Return steps for the reductions and for what is used twice, and then the graph's result.

    ``spell(node, *operands)`` writes one operation, and ``name(count, per_unit)`` names a step.
    """
    uses = Counter(graph.outputs)
    for index, node in reversed(list(enumerate(graph.nodes))):
        if uses[index] and node.op != "constant":  # A constant uses only its operand's shape.
            uses.update(node.operands)

    varies = per_unit(graph)
    terms = list(inputs)
    steps: list[Step] = []
    for index, node in list(enumerate(graph.nodes))[len(inputs) :]:
        operands = [terms[each] for each in node.operands]
        reduction = None
        if not uses[index]:
            term = Term("")
        elif node.op in (*REDUCTIONS, "position") and not varies[node.operands[0]]:
            term = operands[0]  # Along an axis of length one, these change nothing.
        elif node.op in REDUCTIONS:
            term, reduction = operands[0], node.op
        else:
            term = spell(node, *operands)
        if reduction or (uses[index] > 1 and node.op not in ("constant", "position")):
            step = Step(name(len(steps) + 1, varies[index]), term, node, varies[index], reduction)
            steps.append(step)
            term = Term(step.name)
        terms.append(term)
    return steps, terms[graph.outputs[0]]
