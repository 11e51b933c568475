"""The small program that every export is printed from: operations on vectors, for one sample."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Formula
from shallows.backend.graph import BINARY, COMPARISONS, LOGICAL, UNARY
from shallows.backend.tracer import trace
from shallows.export.legend import Legend

ELEMENTWISE = frozenset([*UNARY, *BINARY, *COMPARISONS, *LOGICAL, "astype", "where"])
BOOL = np.dtype(bool)
STEP = "t"
"""The name of any value that means nothing alone, but is too long to be written within another."""


@dataclass(eq=False)
class Value:
    """A vector of `size` numbers or booleans, and the operation that gives it.

    An `ELEMENTWISE` operation has its array API name and meaning. Each of its operands has its
    `size`, or one element. The others are:

    =============  ==============  =============================================================
    `op`           `data`          The value
    =============  ==============  =============================================================
    input                          what the caller gives, under `name`
    constant       its elements
    take           indices         those elements of the operand
    concat                         the operands, end to end
    product        matrices, bias  ``bias`` plus each block of the operand times its own matrix.
                                   The matrices are blocks by inputs by outputs
    sum, max, min  a shape         the operand in that shape of three axes, reduced along the middle
    lookup         some tables     for each element, that item of its own table, from 0
    =============  ==============  =============================================================

    Attributes
    ----------
    name, note : str
        An identifier, if the value has a meaning of its own, and a heading for the steps up to it.
    members : int
        How many equal parts it has, one for each member of an ensemble.
    """

    op: str
    operands: tuple[Value, ...] = field(repr=False)
    dtype: np.dtype[Any]
    size: int
    data: Any = field(default=None, repr=False)
    name: str = ""
    note: str = ""
    members: int = 1

    def equals(self, number: float) -> bool:
        """Say whether this is a constant of that one number."""
        return self.op == "constant" and self.size == 1 and bool(self.data[0] == number)


@dataclass(frozen=True)
class Program:
    """Named `results`, which follow from the `inputs`, and what those mean to the user."""

    inputs: Mapping[str, Value]
    results: Mapping[str, Value]
    legend: Legend


def ordered(results: Iterable[Value]) -> list[Value]:
    """Return all that the results need, each after its operands."""
    done: dict[Value, None] = {}
    waiting = [(each, False) for each in reversed([*results])]
    while waiting:
        value, is_ready = waiting.pop()
        if is_ready:
            done[value] = None
        elif value not in done:
            waiting += [(value, True), *((each, False) for each in reversed(value.operands))]
    return [*done]


def uses(results: Iterable[Value]) -> Counter[Value]:
    """Count how often each value is an operand."""
    return Counter(each for value in ordered(results) for each in value.operands)


class Builder:
    """Makes values. It makes none twice, and works out whatever is constant or changes nothing."""

    def __init__(self) -> None:
        self._made: dict[object, Value] = {}

    def made(
        self, op: str, operands: Sequence[Value], dtype: Any, size: int, data: Any = None
    ) -> Value:
        """Return the value with these fields."""
        parts = data if isinstance(data, tuple) else (data,)
        spelt = [(a.shape, a.tobytes()) if isinstance(a, np.ndarray) else a for a in parts]
        value = Value(op, tuple(operands), np.dtype(dtype), size, data)
        return self._made.setdefault((op, *operands, value.dtype, size, *spelt), value)

    def constant(self, array: Any, dtype: Any = None) -> Value:
        """Return a constant, which has one element if all of those in the `array` are the same."""
        data = np.ravel(np.asarray(array, dtype))
        is_uniform = data.tobytes() == data[:1].tobytes() * data.size
        return self.table(data[:1] if is_uniform else data)

    def table(self, data: NDArray[Any]) -> Value:
        return self.made("constant", (), data.dtype, data.size, data)

    def sized(self, value: Value, size: int) -> Value:
        """Return a value that may have one element as so many."""
        return value if value.size == size else self.take(value, np.zeros(size, np.intp))

    def take(self, value: Value, indices: NDArray[np.intp]) -> Value:
        if value.op == "constant":
            return self.table(value.data[indices])
        if value.op == "take":
            value, indices = value.operands[0], value.data[indices]
        if np.array_equal(indices, np.arange(value.size)):
            return value
        return self.made("take", [value], value.dtype, len(indices), indices)

    def concat(self, parts: Sequence[Value]) -> Value:
        size = sum(each.size for each in parts)
        return self.made("concat", parts, parts[0].dtype, size) if parts[1:] else parts[0]

    def apply(self, op: str, operands: Sequence[Value], dtype: Any) -> Value:
        """Return an elementwise operation. It may have one element for all."""
        if all(each.op == "constant" for each in operands):
            arrays = [each.data for each in operands]
            with np.errstate(all="ignore"):
                result = arrays[0] if op == "astype" else getattr(np, op)(*arrays)
                return self.constant(result.astype(dtype))
        first, last = operands[0], operands[-1]
        if op == "add" and first.op == "product" and last.op == "constant":
            matrices, bias = first.data
            if not bias.any():
                data = matrices, bias + last.data
                return self.made("product", first.operands, dtype, first.size, data)
        if found := self._simpler(op, operands):
            return found
        return self.made(op, operands, dtype, max(each.size for each in operands))

    def formula(self, formula: Formula, *operands: Value) -> Value:
        """Return ``formula(xp, *operands)``, which is elementwise."""
        graph, values = trace(formula, [each.dtype for each in operands], 1), [*operands]
        for node in graph.nodes[len(operands) :]:
            if node.op == "constant":
                values.append(self.constant(node.value, node.dtype))
            else:
                values.append(self.apply(node.op, [values[k] for k in node.operands], node.dtype))
        return values[graph.outputs[0]]

    def _simpler(self, op: str, operands: Sequence[Value]) -> Value | None:
        first, last = operands[0], operands[-1]
        neutral = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "logical_and": 1}
        neutral |= {"logical_or": 0}
        if op in neutral and last.equals(neutral[op]):
            return first
        if op in neutral and op not in ("subtract", "divide") and first.equals(neutral[op]):
            return last
        if op == "logical_and" and last.equals(False):
            return last
        if last.equals({"less": -np.inf, "greater": np.inf}.get(op, np.nan)):
            return self.constant(False)
        if op == "where" and first.op == "constant" and first.size == 1:
            return operands[1 if first.data[0] else 2]
        if op == "where" and last.op == "where" and last.operands[0] is first:
            return self.apply(op, [*operands[:2], last.operands[2]], last.dtype)
        return last if op == "where" and operands[1] is last else None


Rule: TypeAlias = Callable[[Builder, Value, list[Value]], Value | None]
"""Given a value and its new operands, it returns what stands for it, or None to keep it."""


def rewritten(program: Program, rule: Rule) -> Program:
    """Return the program with a rule applied to each of its values in turn."""
    builder, new = Builder(), {each: each for each in program.inputs.values()}
    for value in ordered(program.results.values()):
        if value.op == "input":
            continue
        operands = [new[each] for each in value.operands]
        with np.errstate(all="ignore"):
            found = rule(builder, value, operands)
        if not found and value.op in ELEMENTWISE:
            found = builder.apply(value.op, operands, value.dtype)
        elif not found:
            operands = [builder.sized(new[each], each.size) for each in value.operands]
            found = builder.made(value.op, operands, value.dtype, value.size, value.data)
        new[value] = named(found, value.name, value.note, value.members)
    results = {name: builder.sized(new[each], each.size) for name, each in program.results.items()}
    return replace(program, results=results)


def substituted(program: Program, formulas: Mapping[str, Formula]) -> Program:
    """Return the program with some elementwise operations spelt out, each by a formula."""

    def rule(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
        formula = formulas.get(value.op)
        return builder.formula(formula, *operands) if formula else None

    return rewritten(program, rule)


def without_doubles(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
    """A rule that works in float32 alone. An offset is taken off in two parts, so it is exact."""
    if value.dtype != np.float64:
        return operands[0] if value.op == "astype" and operands[0].dtype == value.dtype else None
    if value.op == "astype" and operands[0].dtype == np.float32:
        return operands[0]
    if value.op in ELEMENTWISE:
        found, offset = builder.apply(value.op, operands, "float32"), value.operands[-1]
        if value.op != "subtract" or offset.op != "constant":
            return found
        rest = builder.constant(np.nan_to_num(offset.data - operands[1].data), "float32")
        return builder.apply("subtract", [found, rest], "float32")

    def narrowed(data: Any) -> Any:
        if isinstance(data, tuple):
            return tuple(map(narrowed, data))
        return data.astype(np.float32) if getattr(data, "dtype", None) == np.float64 else data

    operands = [*map(builder.sized, operands, (each.size for each in value.operands))]
    return builder.made(value.op, operands, "float32", value.size, narrowed(value.data))


def named(value: Value, name: str, note: str = "", members: int = 1) -> Value:
    """Give a value a name, unless it has one or is a constant."""
    if value.name in ("", STEP) and name and value.op != "constant" and value.size % members == 0:
        value.name, value.note, value.members = name, note, members
    return value
