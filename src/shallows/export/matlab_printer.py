"""A program, as the body of a function for MATLAB and Octave, with samples in columns."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Formula, Namespace
from shallows.export import identities
from shallows.export.infix import (
    OPERATORS,
    Binding,
    Printer,
    Term,
    call,
    infix,
    number,
    prefix,
    run_of,
)
from shallows.export.program import Program, Value, substituted

_OPERATORS = OPERATORS | {
    "multiply": (".*", Binding.PRODUCT),
    "divide": ("./", Binding.PRODUCT),
    "equal": ("==", Binding.COMPARISON),
    "not_equal": ("~=", Binding.COMPARISON),
}
_CONNECTIVES = {"logical_and": " & ", "logical_or": " | "}
_CHOOSE = """\
function v = choose(condition, a, b)
    % This is a where the condition holds, and else b. Each is expanded to the size of all.
    is_a = condition & true(size(a)) & true(size(b));
    a = a .* ones(size(is_a));
    v = b .* ones(size(is_a));
    v(is_a) = a(is_a);
end"""


def _real_power(xp: Namespace, a: Array, b: Array) -> Array:
    size, is_odd = abs(a) ** b, b - 2 * xp.floor(b / 2) == 1
    is_complex = (a < 0) & (a > -math.inf) & (xp.floor(b) < b)
    return xp.where(is_complex, math.nan, xp.where(is_odd, identities.copysign(xp, size, a), size))


# MATLAB's own max and min skip NaN, and its roots, logarithms and powers turn complex.
_FORMULAS: dict[str, Formula] = {
    "maximum": identities.maximum,
    "minimum": identities.minimum,
    "copysign": identities.copysign,
    "pow": _real_power,
    "sqrt": lambda xp, a: xp.sqrt(xp.where(a < 0, math.nan, a)),
    "log": lambda xp, a: xp.log(xp.where(a < 0, math.nan, a)),
    "log1p": lambda xp, a: xp.log1p(xp.where(a < -1, math.nan, a)),
}


class MatlabPrinter(Printer):
    """Each value is a matrix with a column for each sample, or one column for them all.

    Attributes
    ----------
    helpers : list of str
        The lines of the local functions that a `body` calls.
    """

    def __init__(self) -> None:
        super().__init__()
        self.helpers: list[str] = []
        self._tables: list[str] = []
        self._varying: set[Value] = set()

    def body(self, program: Program) -> list[str]:
        """Return the lines that give each result to the variable of its name."""
        program = substituted(program, _FORMULAS)
        self.names = {value: name for name, value in program.inputs.items()}
        self._tables, self._varying = [], {*self.names}
        lines = [f"samples = size({next(iter(program.inputs))}, 2);"]
        lines += self.statements(program.results.values())
        # One call assigns them all, since a result may have the name of an input.
        names, results = ", ".join(program.results), map(self._full, program.results.values())
        last = f"[{names}] = deal({{}});" if len(program.results) > 1 else f"{names} = {{}};"
        lines.append(last.format(", ".join(results)))
        return [*"\n".join(self._tables).splitlines(), "", *lines]

    def table(self, kind: str, data: NDArray[Any]) -> str:
        """Return the name of a new constant. A vector becomes a column."""
        name = f"{kind}{len(self._tables) + 1}"
        rows = [", ".join(map(literal, row)) for row in data] if data.ndim > 1 else []
        rows = rows or ["; ".join(map(literal, data))]
        text = ";\n".join(
            " ...\n".join(textwrap.wrap(row, 84, break_on_hyphens=False)) for row in rows
        )
        text = "\n" + textwrap.indent(text, "    ") if "\n" in text else text
        self._tables.append(f"{name} = [{text}];")
        return name

    def _varies(self, value: Value) -> bool:
        is_inlined = value not in self.names and any(map(self._varies, value.operands))
        return value in self._varying or is_inlined

    def _full(self, value: Value) -> str:
        """Return the expression of a value with a column for each sample."""
        text = self.term(value).text
        return text if self._varies(value) else f"repmat({text}, 1, samples)"

    def assign(self, name: str, value: Value) -> Iterator[str]:
        yield from ["", f"% {value.note}"] * bool(value.note)
        if value.op not in self.inlined or self._varies(value):
            self._varying.add(value)
        if value.op in self.inlined:
            yield f"{name} = {self.term(value).text};"
            return
        if value.op == "concat":
            yield f"{name} = [{'; '.join(map(self._full, value.operands))}];"
            return
        source = self._full(value.operands[0])
        if not source.isidentifier():  # Only a variable can be indexed.
            yield f"operand = {source};"
            source = "operand"
        match value.op:
            case "take":
                index = run_of(value.data) or self.table("index", value.data + 1)
                yield f"{name} = {source}({index}, :);"
            case "lookup":
                yield f"{name} = zeros({value.size}, samples);"
                for i, items in enumerate(value.data, 1):
                    yield f"{name}({i}, :) = {self.table('lookup', items)}({source}({i}, :) + 1);"
            case "product":
                yield from self._product(name, source, *value.data)
            case _:
                outer, count, inner = value.data
                yield f"parts = reshape({source}, {inner}, {count}, {outer} * samples);"
                yield f"{name} = {value.op}(parts, {'[], ' * (value.op != 'sum')}2);"
                yield from [f"{name}(any(isnan(parts), 2)) = NaN;"] * (value.op != "sum")
                yield f"{name} = reshape({name}, {value.size}, samples);"

    def _product(
        self, name: str, source: str, matrices: NDArray[Any], bias: NDArray[Any]
    ) -> list[str]:
        blocks, inputs, outputs = matrices.shape
        weights = self.table("weights", np.concat(matrices.mT))
        offset = self.table("bias", bias)
        if blocks == 1:
            return [f"{name} = {weights} * {source} + {offset};"]
        part = f"{source}({inputs} * k + (1:{inputs}), :)"
        return [
            f"{name} = zeros({len(bias)}, samples);",
            f"for k = 0:{blocks - 1}",
            f"    units = {outputs} * k + (1:{outputs});",
            f"    {name}(units, :) = {weights}(units, :) * {part} + {offset}(units);",
            "end",
        ]

    def spell(self, value: Value, *terms: Term) -> Term:
        op = value.op
        if op == "constant" and value.size == 1:
            return number(literal(value.data[0]))
        if op == "constant":
            self.names[value] = self.table("table", value.data)
            return self.refer(value)
        if op == "astype" and value.dtype == bool:
            return infix(terms[0], "~=", Binding.COMPARISON, Term("0"))
        if op in ("negative", "logical_not"):
            return prefix("-" if op == "negative" else "~", terms[0])
        if op == "not_equal" and terms[0] == terms[1]:
            return call("isnan", terms[0])
        if op in _OPERATORS:
            symbol, binding = _OPERATORS[op]
            return infix(terms[0], symbol, binding, terms[1])
        if op in _CONNECTIVES:
            inner = (term.within(Binding.COMPARISON) for term in terms)
            return Term(_CONNECTIVES[op].join(inner), Binding.LOGIC)
        if op == "where":
            self.helpers = _CHOOSE.splitlines()
        cast = "single" if value.dtype == np.float32 else "double"
        functions = {"where": "choose", "pow": "power", "astype": cast}
        return call(functions.get(op, op), *terms)


def literal(value: Any) -> str:
    """Return the fewest digits that read back as this number."""
    if isinstance(value, bool | np.bool):
        return str(value).lower()
    digits = repr(float(value)).removesuffix(".0").replace("inf", "Inf").replace("nan", "NaN")
    return f"single({digits})" if isinstance(value, np.float32) else digits


def string(text: object) -> str:
    """Return an expression for the text. Any but the plainest is given by its bytes in UTF-8."""
    if re.fullmatch(r"[\w .,:<>=()/+-]*", str(text), re.ASCII):
        return f"'{text}'"
    return f"native2unicode(uint8({[*str(text).encode(errors='replace')]}), 'UTF-8')"
