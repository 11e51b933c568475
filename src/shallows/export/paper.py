"""Short equations that predict as a network does over its training range."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from shallows.backend import Numbers
from shallows.coding.inputs import HOST
from shallows.export.formulas import NAMES, FormulaPrinter, for_spreadsheets
from shallows.export.infix import Binding, Term, infix, number
from shallows.export.legend import identifiers, quoted
from shallows.export.lowering import lowered
from shallows.export.program import (
    ELEMENTWISE,
    STEP,
    Builder,
    Program,
    Value,
    ordered,
    rewritten,
    substituted,
    uses,
)
from shallows.export.scalars import dot, for_plain_numbers, unrolled, with_sums_folded
from shallows.network import Model
from shallows.network.predictor import Predictor
from shallows.preparation.rehearsal import points_within

_DIGITS = range(4, 17)
_TOLERANCE = 1e-4
"""Rounding moves no output by more than this share of its range, at so many `_POINTS`."""
_POINTS = 1000
_SAFE_EXPONENT = 100
"""A net input that stays below this at the `_POINTS` is far from 709, where exp overflows."""


def for_a_paper(model: Model) -> Iterator[str]:
    """Yield the lines, after a comment on each name that does not speak for itself."""
    coding, ends = model.input_scaling, model.training_extent
    if ends is not None:  # Limits that no training row reached only serve rows far outside.
        low = np.where(ends[0] < coding.low, coding.low, -np.inf)
        high = np.where(ends[1] > coding.high, coding.high, np.inf)
        x = points_within(model, _POINTS, np.random.default_rng(0))
        model = _without_idle_ceiling(model, x)
        model = replace(model, input_scaling=replace(coding, low=low, high=high))
    gaps = [f"x_{column + 1}" for column in coding.gap_columns]
    program = for_plain_numbers(unrolled(lowered(model)), gaps)
    program = with_sums_folded(rewritten(program, _without_idle_limits))
    if ends is not None:
        program = rewritten(program, partial(_plain_softplus, _evaluated(program, x)))
        program = _shortest(program, x)
    program = for_spreadsheets(substituted(program, {"log1p": lambda xp, t: xp.log(1 + t)}))
    counts, legend = uses(program.results.values()), program.legend
    for value in (values := ordered(program.results.values())):
        is_unit = re.fullmatch(r"(m\d+_)?a[1-9]\d*_\d+", value.name) and counts[value]
        is_kept = is_unit or counts[value] > 1 or value.op == "input" or value.name == STEP
        value.name, value.note = value.name if is_kept else "", ""

    taken = {*keyword.kwlist, *ELEMENTWISE, *NAMES.values(), "ISERROR", "NA", "max", "min"}
    taken |= {*program.inputs, *program.results, *(each.name for each in values)}
    taken |= {f"t_{k}" for k in range(len(values) + 1)}
    inputs = [*identifiers("", legend.inputs, taken)] or [*program.inputs]
    outputs = [*identifiers("P" * bool(legend.classes), legend.outputs, taken)] or [
        *program.results
    ]
    printer = _WithCategories(program)
    printer.names = dict(zip(program.inputs.values(), inputs, strict=True))
    shown = dict(zip([*program.inputs, *program.results], [*inputs, *outputs], strict=True))
    for line in replace(legend, fills=bool(gaps)).lines("{}_{}", 1, "NA()"):
        first, _, rest = line.partition(" ")
        says_nothing = rest == f"is {quoted(shown.get(first))}" or (not first and printer.spells)
        if not (says_nothing or rest.endswith("not used")):
            rest = rest.removesuffix(" by its index") if printer.spells else rest
            yield f"# {shown.get(first, first)} {rest}"
    yield from printer.statements(program.results.values())
    for name, value in zip(outputs, program.results.values(), strict=True):
        yield f"{name} = {printer.term(value).text}"


class _WithCategories(FormulaPrinter):
    """It `spells` categories out, unless a formula needs their indices."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        pairs = zip(program.inputs.values(), program.legend.columns, strict=True)
        self._categories = {value: each.categories for value, each in pairs if each.categories}
        self.spells = all(
            value.op == "equal" or not self._categories.keys() & set(value.operands)
            for value in ordered(program.results.values())
        )

    def spell(self, value: Value, *terms: Term) -> Term:
        if value.op == "equal":
            names = self._categories.get(value.operands[0]) if self.spells else None
            other = number(quoted(names[int(value.operands[1].data[0])])) if names else terms[1]
            return infix(terms[0], "==", Binding.COMPARISON, other)
        return terms[0] if value.op == "astype" else super().spell(value, *terms)


def _without_idle_ceiling(model: Model, x: Numbers) -> Model:
    """Drop a ceiling that is reached neither at the rows `x` nor at the corners nearest them."""
    targets = model.output_scaling
    if np.isinf(targets.ceiling).all():
        return model
    low, high = np.fmin.reduce(x), np.fmax.reduce(x)
    rows = np.concat([x, np.where(x - low < high - x, low, high)])
    bare = replace(model, output_scaling=replace(targets, ceiling=np.full(1, np.inf)))
    return model if (Predictor(bare, HOST).outputs(rows) > targets.ceiling).any() else bare


def _without_idle_limits(builder: Builder, value: Value, operands: list[Value]) -> Value | None:
    """A rule that drops a floor of 0 under an exponential, and a clip between equal limits."""
    if value.op == "less" and operands[1].equals(0) and _is_positive(operands[0]):
        return builder.constant(False)
    if value.op != "where" or (operands[0].op, operands[2].op) != ("less", "where"):
        return None
    (u, limit), (test, *choices) = operands[0].operands, operands[2].operands
    is_clip = test.op == "greater" and [*test.operands, *choices] == [u, limit, limit, u]
    return limit if is_clip and operands[1] is limit else None


def _is_positive(value: Value) -> bool:
    if value.op == "constant":
        return bool(value.data[0] >= 0)
    keeps_sign = value.op in ("add", "multiply", "divide", "astype")
    keeps_sign |= value.op == "dot" and min(np.r_[value.data]) >= 0
    return value.op == "exp" or (keeps_sign and all(map(_is_positive, value.operands)))


def _plain_softplus(
    at: Mapping[Value, Numbers], builder: Builder, value: Value, operands: list[Value]
) -> Value | None:
    """A rule that writes softplus as a textbook does, where that cannot overflow."""
    if value.op != "add" or [each.op for each in operands] != ["maximum", "log1p"]:
        return None
    n = operands[0].operands[0]
    is_softplus = operands == [
        builder.formula(lambda xp, n: xp.maximum(n, 0.0), n),
        builder.formula(lambda xp, n: xp.log1p(xp.exp(-xp.abs(n))), n),
    ]
    if is_softplus and at[value].max() < _SAFE_EXPONENT:
        return builder.formula(lambda xp, n: xp.log1p(xp.exp(n)), n)
    return None


def _shortest(program: Program, x: Numbers) -> Program:
    """Return the program with the fewest digits that keep to the `_TOLERANCE` at the rows `x`."""
    values = _evaluated(program, x)
    exact = np.array([values[each] for each in program.results.values()])
    allowed = _TOLERANCE * np.ptp(exact, axis=1, keepdims=True) + 1e-9 * np.abs(exact)
    for digits in _DIGITS:
        short = rewritten(program, partial(_rounded, digits, values))
        found = _evaluated(short, x)
        if (np.abs([found[each] for each in short.results.values()] - exact) <= allowed).all():
            return short
    return program


def _rounded(
    digits: int, at: Mapping[Value, Numbers], builder: Builder, value: Value, operands: list[Value]
) -> Value | None:
    """A rule that rounds numbers, and takes a term that is lost in that rounding for its mean."""
    if value.op == "constant" and value.dtype != bool:
        # One that is short already, such as a period or a category's index, is meant exactly.
        is_long = float(f"{value.data[0]:.12g}") != value.data[0]
        return builder.constant(float(f"{value.data[0]:.{digits}g}")) if is_long else None
    if value.op != "dot":
        return None
    terms = value.data[0][:, None] * np.array([at[each] for each in value.operands])
    is_lost = np.ptp(terms, axis=1) < 10.0**-digits * np.ptp(at[value])
    is_lost &= np.ptp(terms, axis=1) > 0  # The rows may have missed a rare category.
    whole = dot(
        builder, operands, value.data[0] * ~is_lost, value.data[1] + terms[is_lost].mean(1).sum()
    )
    if whole.op != "dot":
        return builder.constant(float(f"{whole.data[0]:.{digits}g}"))
    *weights, bias = (float(f"{each:.{digits}g}") for each in np.r_[whole.data])
    return dot(builder, whole.operands, weights, bias)


def _evaluated(program: Program, x: Numbers) -> dict[Value, Numbers]:
    found = dict(zip(program.inputs.values(), x.T, strict=True))
    for value in ordered(program.results.values()):
        arrays = [found[each] for each in value.operands]
        with np.errstate(all="ignore"):
            if value.op == "dot":
                found[value] = value.data[0] @ arrays + value.data[1]
            elif value.op in ("max", "min"):
                found[value] = getattr(np, value.op)(arrays, axis=0)
            elif value.op == "constant":
                found[value] = np.repeat(value.data, len(x))
            elif value.op != "input":
                result = arrays[0] if value.op == "astype" else getattr(np, value.op)(*arrays)
                found[value] = result.astype(value.dtype)
    return found
