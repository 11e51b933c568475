"""A program of single numbers, in a notation that reads the same in Python and in a spreadsheet."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce

from shallows.backend import Formula
from shallows.export import identities
from shallows.export.infix import OPERATORS, Binding, Printer, Term, call, infix, number, prefix
from shallows.export.program import ELEMENTWISE, Program, Value, rewritten, substituted
from shallows.export.scalars import without_infinity

# Spreadsheets lack these functions.
_SUBSTITUTES: dict[str, Formula] = {
    "expm1": identities.expm1,
    "log1p": identities.finite_log1p,
    "copysign": lambda xp, x, y: xp.where(y < 0, -abs(x), abs(x)),
}
# In a spreadsheet, log is to base 10, floor takes two arguments, and -x^2 is positive.
NAMES = {
    "log": "ln",
    "floor": "INT",
    "pow": "power",
    "maximum": "max",
    "minimum": "min",
    "where": "IF",
    "logical_and": "AND",
    "logical_or": "OR",
    "logical_not": "NOT",
}
_HUGE = "1e+307"  # For infinity: the largest power of ten that a spreadsheet takes.
_FALSE, _TRUE = Term("1 < 0", Binding.COMPARISON), Term("0 < 1", Binding.COMPARISON)


def for_spreadsheets(program: Program) -> Program:
    """Return an unrolled program with only the operations that `FormulaPrinter` spells."""
    return substituted(rewritten(program, without_infinity), _SUBSTITUTES)


class FormulaPrinter(Printer):
    """Prints lines of ``name = expression``, and a comment where a value has a new note."""

    inlined = ELEMENTWISE | {"dot", "max", "min"}

    def __init__(self) -> None:
        super().__init__()
        self._note = ""

    def assign(self, name: str, value: Value) -> Iterator[str]:
        if value.note not in ("", self._note):
            self._note = value.note
            yield f"# {value.note}"
        yield f"{name} = {self.term(value).text}"

    def number(self, value: float) -> Term:
        """Return a number in full precision."""
        if math.isnan(value):
            return call("NA")
        return number(repr(float(value)).removesuffix(".0").replace("inf", _HUGE))

    def spell(self, value: Value, *terms: Term) -> Term:
        if value.op == "constant" and value.dtype == bool:
            return _TRUE if value.data[0] else _FALSE
        if value.op == "constant":
            return self.number(value.data[0])
        if value.op == "dot":
            weights, bias = value.data
            parts = [*map(self._times, weights, terms), *[self.number(bias)] * bool(bias)]
            return reduce(lambda total, term: _operation("add", total, term), parts)
        if value.op == "astype" and value.dtype == bool:
            return _operation("not_equal", terms[0], Term("0"))
        if value.op == "astype" and value.operands[0].dtype == bool:
            return _operation("where", terms[0], Term("1"), Term("0"))
        return terms[0] if value.op == "astype" else _operation(value.op, *terms)

    def _times(self, weight: float, term: Term) -> Term:
        if weight == -1:
            return prefix("-", term)
        return term if weight == 1 else _operation("multiply", self.number(weight), term)


def _operation(op: str, *terms: Term) -> Term:
    first, last = terms[0], terms[-1]
    if op in ("add", "subtract") and last.text[0] == "-" and last.binding >= Binding.PRODUCT:
        return infix(first, "-" if op == "add" else "+", Binding.SUM, Term(last.text[1:]))
    if op in OPERATORS:
        return infix(first, *OPERATORS[op], last)
    if op == "negative":
        return prefix("-", first)
    if op == "equal":  # Python and spreadsheets share no sign for it.
        return call("AND", _operation("less_equal", *terms), _operation("greater_equal", *terms))
    if op == "not_equal":
        return call("ISERROR", first) if first == last else call("NOT", _operation("equal", *terms))
    return call(NAMES.get(op, op), *terms)
