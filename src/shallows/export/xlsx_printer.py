"""A program of single numbers, as formulas for the cells of one row of a sheet."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from shallows.backend import Array, Namespace
from shallows.backend.graph import COMPARISONS
from shallows.export.formulas import FormulaPrinter
from shallows.export.infix import Term, call
from shallows.export.program import STEP, Builder, Value

# A formula may have 8,192 characters, and calls 64 deep. An operation has at most 100 operands, to
# each of which it adds under 30 characters, or a few operands that it may write twice.
_CHARACTERS, _CALLS = 3000, 50
_LARGEST = 1e307
_LARGEST_EXPONENT = 700.0
"""Its exponential is 1e304, which is as good as infinite and leaves room to scale it."""


class CellPrinter(FormulaPrinter):
    """Gives each step a cell, by ``add(heading, formula)``, which returns that cell's address.

    It has one more operation, ``item``. Its operands are an index from 0, and which of the `ranges`
    that is an index of.
    """

    inlined = FormulaPrinter.inlined | {"item"}

    def __init__(self, add: Callable[[str, str], str], ranges: Sequence[str]) -> None:
        super().__init__()
        self._add, self._ranges, self._cells = add, ranges, dict[Value, str]()

    def assign(self, name: str, value: Value) -> Iterator[str]:
        self._cells[value] = self._add(name, self.formula(value))
        return iter(())

    def refer(self, value: Value) -> Term:
        return Term(self._cells.get(value, self.names[value]))

    def formula(self, value: Value) -> str:
        """Return a value's expression, as a file holds it."""
        return _stored(self.term(value))

    def number(self, value: float) -> Term:
        is_tiny = abs(value) < sys.float_info.min
        return super().number(0 if is_tiny else float(np.clip(value, -_LARGEST, _LARGEST)))

    def spell(self, value: Value, *terms: Term) -> Term:
        terms = tuple(self._short(each, len(terms)) for each in terms)
        if value.op == "item":
            return Term(f"INDEX({self._ranges[value.operands[1].data[0]]},({terms[0].text})+1)")
        term = super().spell(value, *terms)
        if value.op in COMPARISONS:
            # #N/A stands for NaN, which is unequal to everything.
            is_test = value.op == "not_equal" and terms[0] == terms[1]
            return term if is_test else call("IFNA", term, Term(str(value.op == "not_equal")))
        return term

    def _short(self, term: Term, among: int) -> Term:
        """Return the term, or a new cell that holds it if a formula could grow too large."""
        if len(term.text) * among <= _CHARACTERS and term.text.count("(") <= _CALLS:
            return term
        return Term(self._add(STEP, _stored(term)))


def _stored(term: Term) -> str:
    return term.text.upper().replace(" ", "").replace("IFNA(", "_xlfn.IFNA(")


def without_overflow(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
    """A rule that caps an exponential wherever infinity would lead to a number.

    Anywhere else it overflows to an error, which is better than a wrong number.
    """

    def capped(a: Value) -> Value:
        if a.op in ("exp", "sinh", "cosh"):
            inner = [builder.formula(_below_limit if a.op == "exp" else _within_limit, *a.operands)]
        elif a.op in ("add", "subtract", "multiply", "negative", "abs"):
            inner = [*map(capped, a.operands)]
        elif a.op == "divide" and a.operands[1].op == "constant":
            inner = [capped(a.operands[0]), a.operands[1]]
        else:
            return a
        return a if inner == [*a.operands] else builder.apply(a.op, inner, a.dtype)

    if value.op == "divide":
        return builder.apply("divide", [operands[0], capped(operands[1])], value.dtype)
    if value.op in ("tanh", "atan", "minimum", *COMPARISONS):
        return builder.apply(value.op, [*map(capped, operands)], value.dtype)
    return None


def _below_limit(xp: Namespace, z: Array) -> Array:
    return xp.minimum(z, _LARGEST_EXPONENT)


def _within_limit(xp: Namespace, z: Array) -> Array:
    return xp.maximum(_below_limit(xp, z), -_LARGEST_EXPONENT)
