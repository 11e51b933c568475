"""A program in single numbers, for targets that have no vectors, and ways to simplify one.

Each of its values has one element. Beside the elementwise operations it has ``input`` and
``constant``; ``max`` and ``min`` of any number of operands; and ``dot``, whose `data` is a weight
for each operand and a bias.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.export.program import (
    BOOL,
    ELEMENTWISE,
    STEP,
    Builder,
    Program,
    Value,
    named,
    ordered,
    rewritten,
    uses,
)

_MOST_OPERANDS = 100
"""They take about 4,500 characters. A spreadsheet's formula may have 8,192, and a call 255."""
_FAR = -1000.0
"""`silu` clips its net input here only to keep an infinite one from giving NaN."""


def unrolled(program: Program) -> Program:
    """Return the same in single numbers. Element i of an input or result ``v`` is ``v_{i + 1}``."""
    builder, elements = Builder(), dict[Value, list[Value]]()
    for name, value in program.inputs.items():
        names = (f"{name}_{i + 1}" for i in range(value.size))
        elements[value] = [Value("input", (), value.dtype, 1, name=each) for each in names]
    for value in ordered(program.results.values()):
        if value.op != "input":
            elements[value] = found = _elements(
                builder, value, [elements[a] for a in value.operands]
            )
            units = value.size // value.members
            for i, each in enumerate(found if value.name else ()):
                member = f"m{i // units + 1}_" * (value.members > 1)
                named(each, f"{member}{value.name}_{i % units + 1}", value.note)

    def by_name(values: Iterable[tuple[str, Value]]) -> dict[str, Value]:
        return {f"{n}_{i}": each for n, a in values for i, each in enumerate(elements[a], 1)}

    return Program(
        by_name(program.inputs.items()), by_name(program.results.items()), program.legend
    )


def dot(builder: Builder, operands: Sequence[Value], weights: Any, bias: float = 0.0) -> Value:
    """Return a weighted sum, in parts if it is long."""
    terms: dict[Value, float] = {}
    for operand, weight in zip(operands, map(float, weights), strict=True):
        if operand.op == "constant":
            bias += weight * float(operand.data[0])
        elif weight:
            terms[operand] = terms.get(operand, 0.0) + weight
    values, factors = [*terms], np.array([*terms.values()])
    if len(terms) > _MOST_OPERANDS:
        parts = [dot(builder, values[k], factors[k]) for k in _parts(len(terms))]
        return dot(builder, [named(each, STEP) for each in parts], [1] * len(parts), bias)
    if not terms:
        return builder.constant(float(bias))
    return builder.made("dot", values, values[0].dtype, 1, (factors, float(bias)))


def without_infinity(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
    """A rule that drops what only serves infinite numbers."""
    if value.op not in ELEMENTWISE:
        return None
    first, last = operands[0], operands[-1]
    if value.op == "equal" and (last.equals(np.inf) or last.equals(-np.inf)):
        return builder.constant(False)
    if value.op == "subtract" and first is last:
        return builder.constant(0, value.dtype)
    return first if value.op == "copysign" and first.equals(0) else None


def for_plain_numbers(program: Program, gaps: Collection[str] = ()) -> Program:
    """Return an unrolled program for numbers of ordinary size, and for valid categories.

    Only the inputs that are named in `gaps` may be NaN.
    """
    may_lack = {program.inputs[name] for name in gaps}
    for value in ordered(program.results.values()):
        if may_lack.intersection(value.operands) and not _is_gap_test(value):
            may_lack.add(value)

    def rule(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
        last = operands[-1] if value.op in ELEMENTWISE else value
        number = float(last.data[0]) if last.op == "constant" else 0.0
        if _is_gap_test(value) and value.operands[0] not in may_lack:
            return builder.constant(False)
        if value.op == "where" and np.isnan(number) and value not in may_lack:
            return operands[1]
        if value.op == "maximum" and number == _FAR:
            return operands[0]
        return without_infinity(builder, value, operands)

    return rewritten(program, rule)


def _is_gap_test(value: Value) -> bool:
    return value.op == "not_equal" and value.operands[0] is value.operands[1]


def with_sums_folded(program: Program) -> Program:
    """Make one weighted sum of each chain of scalings and sums. That changes how it rounds."""
    counts = uses(program.results.values())

    def rule(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
        is_scaled = operands and operands[-1].op == "constant"
        if value.op == "dot":
            weights, bias = value.data
        elif value.op in ("add", "subtract") and is_scaled:
            weights, bias = [1, 1 if value.op == "add" else -1], 0.0
        elif value.op in ("multiply", "divide") and is_scaled:
            factor = float(operands[1].data[0])
            weights, bias = [factor if value.op == "multiply" else 1 / factor, 0], 0.0
        else:
            return None
        terms, factors = list[Value](), list[float]()
        for old, new, weight in zip(value.operands, operands, weights, strict=True):
            opens = new.op == "dot" and (counts[old] == 1 or len(new.operands) == 1)
            terms += new.operands if opens else [new]
            factors += [weight * each for each in (new.data[0] if opens else [1])]
            bias += weight * new.data[1] if opens else 0
        return dot(builder, terms, factors, bias)

    return rewritten(program, rule)


def _elements(builder: Builder, value: Value, operands: list[list[Value]]) -> list[Value]:
    match value.op:
        case "constant":
            return [*map(builder.constant, value.data)]
        case "take":
            return [operands[0][i] for i in value.data]
        case "concat":
            return [each for part in operands for each in part]
        case "lookup":
            return [
                _looked_up(builder, *each) for each in zip(operands[0], value.data, strict=True)
            ]
        case "product":
            (blocks, inputs, _), bias = value.data[0].shape, iter(value.data[1])
            return [
                dot(builder, operands[0][block * inputs :][:inputs], weights, next(bias))
                for block in range(blocks)
                for weights in value.data[0][block].T
            ]
        case "sum" | "max" | "min":
            groups = np.arange(len(operands[0])).reshape(value.data).mT.reshape(value.size, -1)
            return [_reduced(builder, value.op, [operands[0][i] for i in row]) for row in groups]
    return [
        builder.apply(value.op, [each[i % len(each)] for each in operands], value.dtype)
        for i in range(value.size)
    ]


def _reduced(builder: Builder, op: str, operands: list[Value]) -> Value:
    if op == "sum":
        return dot(builder, operands, [1] * len(operands))
    if len(operands) > _MOST_OPERANDS:
        parts = (_reduced(builder, op, operands[k]) for k in _parts(len(operands)))
        return _reduced(builder, op, [named(each, STEP) for each in parts])
    return builder.made(op, operands, operands[0].dtype, 1)


def _looked_up(builder: Builder, index: Value, table: NDArray[Any], start: int = 0) -> Value:
    """Return ``table[index - start]`` by a binary search, since IF nests only 64 deep."""
    if len(table) == 1:
        return builder.constant(table)
    half = len(table) // 2
    low = _looked_up(builder, index, table[:half], start)
    high = _looked_up(builder, index, table[half:], start + half)
    halves = [named(each, STEP * (len(table) > _MOST_OPERANDS)) for each in (low, high)]
    is_low = builder.apply("less", [index, builder.constant(start + half, index.dtype)], BOOL)
    return builder.apply("where", [is_low, *halves], table.dtype)


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _MOST_OPERANDS) for start in range(0, count, _MOST_OPERANDS)]
