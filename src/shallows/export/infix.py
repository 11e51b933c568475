"""Printing a program as a few assignments of infix expressions, in any language that has those."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shallows.export.program import ELEMENTWISE, STEP, Value, ordered, uses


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


def run_of(indices: NDArray[np.intp]) -> str | None:
    """Return rising neighbours as ``first:last``, counted from 1. Other indices give None."""
    return f"{indices[0] + 1}:{indices[-1] + 1}" if (np.diff(indices) == 1).all() else None


class Printer(ABC):
    """Prints a program as a few assignments, each of an expression that may hold several values.

    Attributes
    ----------
    names : dict
        The name of each input, and of each value that has been assigned.
    """

    inlined = ELEMENTWISE
    """The operations that `spell` writes within an expression, and whose operands may be so too."""

    def __init__(self) -> None:
        self.names: dict[Value, str] = {}

    @abstractmethod
    def spell(self, value: Value, *operands: Term) -> Term:
        """Return the expression of a constant, or of an operation that is `inlined`."""

    @abstractmethod
    def assign(self, name: str, value: Value) -> Iterable[str]:
        """Return the lines that give a value this name. `term` and `names` have its operands."""

    def refer(self, value: Value) -> Term:
        """Return the expression of a value that has a name."""
        return Term(self.names[value])

    def term(self, value: Value) -> Term:
        """Return a value's expression, which is its name if it has been assigned."""
        if value in self.names:
            return self.refer(value)
        return self.spell(value, *map(self.term, value.operands))

    def statements(self, results: Collection[Value]) -> Iterator[str]:
        """Yield the lines after which each of the `results` has a `term`."""
        values, counts = ordered(results), uses(results) + Counter(results)
        needed = {each for a in values if a.op not in self.inlined for each in a.operands}
        steps = (f"{STEP}_{number}" for number in itertools.count(1))
        for value in values:
            is_shared = value.name or counts[value] > 1 or value in needed
            if value.op == "input":
                self.names.setdefault(value, value.name)
            elif value.op != "constant" and (is_shared or value.op not in self.inlined):
                name = value.name if value.name not in ("", STEP) else next(steps)
                yield from self.assign(name, value)
                self.names[value] = name
