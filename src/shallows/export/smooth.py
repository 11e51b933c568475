"""A program of single numbers, rewritten so that differentiating it gives the network's slopes.

The network's formulas are written for their values. An optimiser differentiates them step by step,
so a step that overflows, or a tie that is settled in two ways, would spoil a smooth function.
"""

from __future__ import annotations

from functools import cache, reduce

import numpy as np

from shallows.backend import Array, Formula, Namespace
from shallows.coding.inputs import squash
from shallows.export.program import (
    ELEMENTWISE,
    Builder,
    Program,
    Value,
    ordered,
    rewritten,
    substituted,
)
from shallows.export.scalars import without_infinity

_UNDERFLOW = -750.0
"""Below this, exp is 0."""
_MAY_FAIL = dict.fromkeys(["exp", "expm1", "sinh", "cosh", "log", "log1p", "sqrt", "pow"], 0)
_MAY_FAIL["divide"] = 1
"""For each operation that can overflow or leave its domain, which operand makes it do so."""

# A tie goes to x, as it does where the slope of abs is 1 at 0.
_CHOICES: dict[str, Formula] = {
    "maximum": lambda xp, x, y: xp.where(x < y, y, x),
    "minimum": lambda xp, x, y: xp.where(x > y, y, x),
    "copysign": lambda xp, x, y: xp.where(y < 0, -abs(x), abs(x)),
}


def for_optimisers(program: Program) -> Program:
    """Return an unrolled program for finite numbers, with no choice but ``where`` and ``abs``.

    Its derivatives are right if the slope of ``abs`` at 0 is taken to be 1.
    """
    if any(each.dtype == np.float32 for each in ordered(program.results.values())):
        raise ValueError(
            "A transfer function rounds to float32, which an optimiser cannot do. "
            "Write it without that cast."
        )
    return rewritten(substituted(rewritten(program, _smoothed), _CHOICES), _guarded)


def _smoothed(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
    rules = without_infinity, _squashed, _logistic, _without_ties
    return next(filter(None, (rule(builder, value, operands) for rule in rules)), None)


def _positive_part(xp: Namespace, x: Array) -> Array:
    return (x + abs(x)) / 2


def _squashed(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
    """A rule that writes `squash` with one ``abs`` for each limit, and no ``where``."""
    if value.op != "add" or operands[1].op != "copysign":
        return None
    inside, (tail, beyond) = operands[0], operands[1].operands
    # After exp, a small result would lose its digits to the limit.
    if beyond.op != "subtract" or (u := beyond.operands[0]).op == "exp":
        return None
    limits = {"less": builder.constant(-np.inf), "greater": builder.constant(np.inf)}
    while inside is not u and inside.op == "where":
        condition, limit, inside = inside.operands
        limits[condition.op] = limit
    low, high = limits["less"], limits["greater"]
    softness = tail.operands[0] if tail.op == "multiply" else builder.constant(1.0)
    if builder.formula(squash, u, low, high, softness) is not builder.apply("add", operands, float):
        return None

    def formula(xp: Namespace, u: Array, bottom: Array, top: Array, s: Array) -> Array:
        tails: Array = 0.0
        if not high.equals(np.inf):
            d = u - top
            u, tails = top - (abs(d) - d) / 2, xp.log1p(_positive_part(xp, d) / s)
        if not low.equals(-np.inf):
            d = u - bottom
            u, tails = bottom + _positive_part(xp, d), tails - xp.log1p((abs(d) - d) / 2 / s)
        return u + s * tails

    return builder.formula(formula, u, low, high, softness)


def _logistic(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
    """A rule that writes ``a / (1 + exp(-n))`` with tanh, whose slopes never overflow."""
    if value.op != "divide" or operands[1].op != "add":
        return None
    a, (one, power) = operands[0], sorted(operands[1].operands, key=lambda each: each.op == "exp")
    if not one.equals(1) or power.op != "exp":
        return None
    exponent = power.operands[0]
    if a.op == "maximum" and exponent.op == "negative" and exponent.operands[0] is a.operands[0]:
        limit = a.operands[1]
        a = a.operands[0] if limit.op == "constant" and limit.data[0] < _UNDERFLOW else a
    return builder.formula(lambda xp, a, z: a * (0.5 - 0.5 * xp.tanh(0.5 * z)), a, exponent)


def _without_ties(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
    """A rule that takes the operands of an extreme in pairs, and keeps the slope at a tie."""
    if value.op in ("max", "min"):
        return reduce(lambda *pair: builder.apply(f"{value.op}imum", pair, value.dtype), operands)
    if value.op == "maximum" and operands[1].equals(0):
        return builder.formula(_positive_part, operands[0])
    if value.op == "where" and operands[0].op == "equal" and operands[1].equals(0):
        # Where x equals y, (x - y) * (x + y) is 0 already, but its slope is not.
        pair, product = set(operands[0].operands), operands[2]
        factors = [each.op for each in product.operands if set(each.operands) == pair]
        return product if product.op == "multiply" and factors == ["subtract", "add"] else None
    return None


def _guarded(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
    """A rule that gives 1 to whatever may fail in the branch that is not taken.

    Both branches are worked out, and a slope of 0 times infinity would be NaN.
    """
    if value.op != "where":
        return None
    condition, one = operands[0], builder.constant(1.0)

    @cache
    def safe(step: Value, is_taken_if: bool) -> Value:
        if step.name or step.op not in ELEMENTWISE:
            return step
        parts = [safe(each, is_taken_if) for each in step.operands]
        if (k := _MAY_FAIL.get(step.op)) is not None and parts[k].op != "constant":
            branches = (parts[k], one) if is_taken_if else (one, parts[k])
            parts[k] = builder.apply("where", [condition, *branches], step.dtype)
        return step if parts == [*step.operands] else builder.apply(step.op, parts, step.dtype)

    branches = safe(operands[1], True), safe(operands[2], False)
    return builder.apply("where", [condition, *branches], value.dtype)
