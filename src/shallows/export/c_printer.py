"""A program, as the bodies of C functions and the tables that they share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.export.c_syntax import TYPES, block, literal, loop, table
from shallows.export.infix import OPERATORS, Binding, Printer, Term, call, infix, number, prefix
from shallows.export.program import Value

_OPERATORS = OPERATORS | {
    "equal": ("==", Binding.COMPARISON),
    "not_equal": ("!=", Binding.COMPARISON),
}
_CONNECTIVES = {"logical_and": "&&", "logical_or": "||"}
_EXTREMES = {"maximum": ">", "minimum": "<"}
_FOLDS = {"sum": ("add", 0.0), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}


class CPrinter(Printer):
    """Each value is a local array, and an expression is that of its element ``i``.

    Attributes
    ----------
    shared : dict
        The lines of each table and helper that a `body` has needed. All names begin with `prefix`.
    """

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix, self.shared = prefix, dict[str, list[str]]()
        self._tables: dict[object, str] = {}

    def body(self, results: Mapping[str, Value]) -> list[str]:
        """Return the lines that write each result to the array of its name, once all are known."""
        self.names = {}
        lines = [*self.statements(results.values())]
        for name, value in results.items():
            if self._reads_inputs(value):  # The caller's arrays may overlap.
                lines += self.assign(f"{name}_new", value)
                self.names[value] = f"{name}_new"
        for name, value in results.items():
            lines += _each(value.size, f"{name}[i] = {self.term(value).text};")
        return lines

    def _reads_inputs(self, value: Value) -> bool:
        is_inlined = value not in self.names and any(map(self._reads_inputs, value.operands))
        return value.op == "input" or is_inlined

    def refer(self, value: Value) -> Term:
        return Term(f"{self.array(value)}[{'i' if value.size > 1 else 0}]")

    def array(self, value: Value) -> str:
        """Return the name of an array that holds the value."""
        return self.names.get(value) or self.table("table", value.data)

    def table(self, kind: str, data: NDArray[Any]) -> str:
        key = data.dtype, data.shape, data.tobytes()
        name = self._tables.setdefault(key, f"{self.prefix}_{kind}{len(self._tables) + 1}")
        if name not in self.shared:
            self.shared[name] = table(name, data)
        return name

    def assign(self, name: str, value: Value) -> Iterator[str]:
        yield from ["", f"/* {value.note} */"] * bool(value.note)
        yield f"{TYPES[value.dtype.name]} {name}[{value.size}];"
        if value.op in self.inlined or not value.operands:
            yield from _each(value.size, f"{name}[i] = {self.term(value).text};")
            return
        source = self.array(value.operands[0])
        match value.op:
            case "take":
                is_run = (np.diff(value.data) == 1).all()
                index = (
                    f"i + {value.data[0]}" if is_run else f"{self.table('index', value.data)}[i]"
                )
                yield from _each(value.size, f"{name}[i] = {source}[{index}];")
            case "concat":
                start = 0
                for part in value.operands:
                    yield from _each(part.size, f"{name}[i + {start}] = {self.term(part).text};")
                    start += part.size
            case "lookup":
                for i, items in enumerate(value.data):
                    yield f"{name}[{i}] = {self.table('lookup', items)}[(int){source}[{i}]];"
            case "product":
                yield from self._product(name, source, *value.data)
            case _:
                yield from self._reduction(name, source, value)

    def spell(self, value: Value, *terms: Term) -> Term:
        op, kind = value.op, TYPES[value.dtype.name]
        suffix = "f" * (kind == "float")
        if op == "constant":
            return number(literal(value.data[0])) if value.size == 1 else self.refer(value)
        if op == "astype" and kind == "int":
            return infix(terms[0], "!=", Binding.COMPARISON, Term("0"))
        if op in ("astype", "negative", "logical_not"):
            return prefix({"negative": "-", "logical_not": "!"}.get(op, f"({kind})"), terms[0])
        if op in _OPERATORS:
            symbol, binding = _OPERATORS[op]
            return infix(terms[0], symbol, binding, terms[1])
        inner = [term.within(Binding.COMPARISON) for term in terms]
        if op in _CONNECTIVES:
            return Term(f" {_CONNECTIVES[op]} ".join(inner), Binding.LOGIC)
        if op == "where":
            return Term("{} ? {} : {}".format(*inner), Binding.LOGIC)
        if op in _EXTREMES:  # Not fmax and fmin, which would turn NaN into a number.
            helper = f"{self.prefix}_{op}{suffix}"
            self.shared[helper] = block(
                f"static {kind} {helper}({kind} a, {kind} b)",
                [f"return a {_EXTREMES[op]} b || isnan(a) ? a : b;"],
            )
            return call(helper, *terms)
        return call(("fabs" if op == "abs" else op) + suffix, *terms)

    def _product(
        self, name: str, source: str, matrices: NDArray[Any], bias: NDArray[Any]
    ) -> list[str]:
        """The innermost loop runs over the outputs, so that compilers can vectorise it."""
        blocks, inputs, outputs = matrices.shape
        weights = self.table("weights", matrices if blocks > 1 else matrices[0])
        line = f"{name}[i] += {weights}[j][i] * {source}[j];"
        if blocks > 1:
            line = f"{name}[{outputs} * k + i] += {weights}[k][j][i] * {source}[{inputs} * k + j];"
        sums = loop(inputs, *_each(outputs, line), index="j")
        first = f"{self.table('bias', bias)}[i]" if bias.any() else "0"
        return [
            *_each(len(bias), f"{name}[i] = {first};"),
            *(loop(blocks, *sums, index="k") if blocks > 1 else sums),
        ]

    def _reduction(self, name: str, source: str, value: Value) -> list[str]:
        (op, start), (_, count, inner) = _FOLDS[value.op], value.data
        place = f"i / {inner} * {count * inner} + j * {inner} + i % {inner}"
        place = place if inner > 1 else f"i * {count} + j"
        terms = Term(f"{name}[i]"), Term(f"{source}[{place}]")
        folded = self.spell(Value(op, (), value.dtype, 1), *terms)
        steps = loop(count, f"{name}[i] = {folded.text};", index="j")
        return loop(value.size, f"{name}[i] = {literal(value.dtype.type(start))};", *steps)


def _each(count: int, line: str) -> list[str]:
    if count == 1:
        return [line.replace("[i]", "[0]").replace("[i + ", "[").replace(" + i]", "]")]
    return [f"for (int i = 0; i < {count}; i++) {line}"]
