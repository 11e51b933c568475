"""A program, as the bodies of Fortran procedures and the tables that they share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Formula
from shallows.export import identities
from shallows.export.infix import OPERATORS, Binding, Printer, Term, call, infix, run_of
from shallows.export.program import Program, Value, substituted

_KINDS = {"float32": "real32", "float64": "real64"}
_CONNECTIVES = {"logical_and": ".and.", "logical_or": ".or."}
_EQUIVALENCES = {"equal": ".eqv.", "not_equal": ".neqv."}
_PER_STATEMENT = 600
"""The numbers in one DATA statement. At three or more to a line, they fit in its 256 lines."""

# The standard leaves it open what its own max and min make of NaN.
_FORMULAS: dict[str, Formula] = {
    name: getattr(identities, name) for name in ("maximum", "minimum", "expm1", "log1p")
}


class FortranPrinter(Printer):
    """Each value is a local array, and an expression is a whole array, or a scalar for all of one.

    Statements may be of any length, and can be broken at any space.

    Attributes
    ----------
    shared : list of str
        The module's statements for each constant that a `body` has needed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.shared: list[str] = []
        self._tables: dict[object, str] = {}
        self._locals: dict[str, None] = {}

    def body(self, program: Program) -> list[str]:
        """Return the declarations of the inputs and of local arrays, and then the statements.

        Those give each result to the array of its name, which the caller declares.
        """
        program = substituted(program, _FORMULAS)
        self.names, self._locals = {}, {}
        lines = [*self.statements(program.results.values())]
        lines += [f"{name} = {self.term(each).text}" for name, each in program.results.items()]
        unused = [name for name, each in program.inputs.items() if each not in self.names]
        mentions = [f"if (size({name}) < 0) continue" for name in unused]  # Or compilers warn.
        return [*declared(program.inputs, ", intent(in)"), *self._locals, "", *mentions, *lines]

    def refer(self, value: Value) -> Term:
        return Term(self.array(value) + "(1)" * (value.size == 1))

    def array(self, value: Value) -> str:
        """Return the name of an array that holds the value."""
        return self.names.get(value) or self.table("table", value.data)

    def table(self, kind: str, data: NDArray[Any]) -> str:
        """Return the name of a vector. A named constant could not be given in many statements."""
        data = data.ravel()
        if (key := (data.dtype, data.tobytes())) not in self._tables:
            name = self._tables[key] = f"{kind}{len(self._tables) + 1}"
            items = [*map(self.literal, data)]
            self.shared.append(f"{_type(data.dtype)}, save :: {name}({data.size})")
            for start in range(0, data.size, _PER_STATEMENT):
                part = items[start : start + _PER_STATEMENT]
                section = f"{name}({start + 1}:{start + len(part)})"
                self.shared.append(f"data {section} / {', '.join(part)} /")
        return self._tables[key]

    def literal(self, value: Any) -> str:
        """Return a NumPy scalar's digits, or a name for it if compilers would refuse those."""
        if value.dtype.kind != "f":
            return f".{value}.".lower() if value.dtype == bool else str(value)
        kind, digits = _KINDS[value.dtype.name], repr(float(np.format_float_scientific(value)))
        if np.isfinite(value) and not 0 < abs(value) < np.finfo(value.dtype).tiny:
            return f"{digits}_{kind}"
        name = f"{kind}_{digits}".replace("-", "minus_").replace(".", "_")
        bits = int(value.dtype.type(digits).view(f"i{value.itemsize}"))
        number = f"transfer({bits}_int{8 * value.itemsize}, 1.0_{kind})"
        if (line := f"real({kind}), parameter :: {name} = {number}") not in self.shared:
            self.shared.append(line)
        return name

    def assign(self, name: str, value: Value) -> Iterator[str]:
        yield from ["", f"! {value.note}"] * bool(value.note)
        self._locals |= dict.fromkeys(declared({name: value}))
        if value.op in self.inlined:
            yield f"{name} = {self.term(value).text}"
            return
        if value.op == "concat":
            start = 0
            for part in value.operands:
                yield f"{name}({start + 1}:{start + part.size}) = {self.term(part).text}"
                start += part.size
            return
        source = self.array(value.operands[0])
        match value.op:
            case "take":
                index = run_of(value.data) or self.table("index", value.data + 1)
                yield f"{name} = {source}({index})"
            case "lookup":
                for i, items in enumerate(value.data, 1):
                    yield f"{name}({i}) = {self.table('lookup', items)}(int({source}({i})) + 1)"
            case "product":
                yield from self._product(name, source, *value.data)
            case _:
                yield from self._reduction(name, source, value)

    def _product(
        self, name: str, source: str, matrices: NDArray[Any], bias: NDArray[Any]
    ) -> list[str]:
        blocks, inputs, outputs = matrices.shape
        part = f"{name}(k + 1:k + {outputs})" if blocks > 1 else name
        weights = f"{self.table('weights', matrices)}({outputs} * j + 1:{outputs} * (j + 1))"
        step = f"{part} = {part} + {weights} * {source}(j + 1)"
        start = f"j / {inputs} * {outputs}" * (blocks > 1)
        return [f"{name} = {self.table('bias', bias)}", *self._loop(blocks * inputs, start, step)]

    def _reduction(self, name: str, source: str, value: Value) -> list[str]:
        _, count, inner = value.data
        part = f"{source}(k + 1:k + {(count - 1) * inner + 1}:{inner})"
        steps = [f"{name}(j + 1) = {value.op}{'val' * (value.op != 'sum')}({part})"]
        if value.op != "sum":
            nan = self.literal(value.dtype.type("nan"))
            steps.append(f"if (any(ieee_is_nan({part}))) {name}(j + 1) = {nan}")
        start = f"j / {inner} * {count * inner} + mod(j, {inner})" if inner > 1 else f"j * {count}"
        return self._loop(value.size, start, *steps)

    def _loop(self, count: int, start: str, *steps: str) -> list[str]:
        """Return a loop over ``j`` from 0, in which ``k`` is the `start` if there is one."""
        self._locals |= dict.fromkeys(["integer :: j", *["integer :: k"] * bool(start)])
        inner = (f"  {line}" for line in [*[f"k = {start}"] * bool(start), *steps])
        return [f"do j = 0, {count - 1}", *inner, "end do"]

    def spell(self, value: Value, *terms: Term) -> Term:
        # A sign cannot follow an operator, so what has one binds as loosely as a sum.
        op, kind = value.op, _KINDS.get(value.dtype.name)
        if op == "constant":
            text = self.literal(value.data[0]) if value.size == 1 else self.array(value)
            return Term(text, Binding.SUM if text.startswith("-") else Binding.ATOM)
        first, last, given = terms[0], terms[-1], value.operands[0].dtype
        atom, inner = first.within(Binding.ATOM), [t.within(Binding.COMPARISON) for t in terms]
        match op:
            case "negative":
                return Term(f"-{atom}", Binding.SUM)
            case "logical_not":
                return Term(f".not. {atom}", Binding.COMPARISON)
            case "logical_and" | "logical_or":
                return Term(f" {_CONNECTIVES[op]} ".join(inner), Binding.LOGIC)
            case "equal" | "not_equal" if given.kind == "b":
                return Term(f" {_EQUIVALENCES[op]} ".join(inner), Binding.LOGIC)
            case "not_equal" if first == last:
                return call("ieee_is_nan", first)
            case "equal" | "not_equal":  # Compilers warn of == between reals.
                same = "({0} <= {1} .and. {0} >= {1})".format(*inner)
                return Term(".not. " * (op != "equal") + same, Binding.COMPARISON)
            case "astype" if given.kind == "b":
                return Term(f"merge(1.0_{kind}, 0.0_{kind}, {first.text})") if kind else first
            case "astype" if kind:
                return call("real", first, Term(kind))
            case "astype":
                return Term(f".not. (abs({first.text}) <= 0)", Binding.COMPARISON)
            case "where":
                return call("merge", terms[1], last, first)
            case "floor":  # The intrinsic gives an integer, which may overflow.
                whole = f"aint({first.text})"
                return Term(f"{whole} - merge(1, 0, {whole} > {inner[0]})", Binding.SUM)
            case "pow":  # A negative number may be raised only to an integer.
                power = value.operands[1]
                whole = next((str(k) for k in range(-64, 65) if power.equals(k)), "")
                return Term(f"{atom} ** ({whole or last.text})", Binding.PREFIX)
        if op in OPERATORS:
            symbol, binding = OPERATORS[op]
            return infix(first, symbol, binding, last)
        return call("sign" if op == "copysign" else op, *terms)


def declared(values: Mapping[str, Value], attributes: str = "") -> list[str]:
    """Return the declaration of an array for each value."""
    return [f"{_type(v.dtype)}{attributes} :: {name}({v.size})" for name, v in values.items()]


def _type(dtype: np.dtype[Any]) -> str:
    return {"b": "logical", "i": "integer"}.get(dtype.kind) or f"real({_KINDS[dtype.name]})"
