"""A network as equations, in a notation that reads the same in Python and in a spreadsheet."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from shallows.backend import Formula
from shallows.backend.graph import Graph, Node
from shallows.export import identities
from shallows.export.infix import OPERATORS, Binding, Term, assignments, call, infix, number, prefix
from shallows.export.legend import legend, quoted, summary
from shallows.export.source import TracedModel, network_of, rewritten

# Spreadsheets lack these functions.
_SUBSTITUTES: dict[str, Formula] = {
    "expm1": identities.expm1,
    "log1p": identities.finite_log1p,
    "copysign": lambda xp, x, y: xp.where(y < 0, -abs(x), abs(x)),
}
# In a spreadsheet, log is to base 10, floor takes two arguments, and -x^2 is positive.
_NAMES = {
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
_NEUTRAL = {"add": "0", "subtract": "0", "multiply": "1", "divide": "1"}
_CHOICES_PER_LINE = 100
"""About 4,500 characters. A spreadsheet's formula may have 8,192."""


def to_equations(net: Any) -> str:
    """Return the network as lines of ``name = expression``, for a paper or a spreadsheet.

    They lead from the inputs ``x_1``, ``x_2`` ... to the outputs ``y_1``, ``y_2`` ..., both in the
    user's units. Numbers are in full precision, and a line that starts with ``#`` is a comment.

    Parameters
    ----------
    net : Network, Ensemble or fitted estimator

    Examples
    --------
    >>> import shallows as sh
    >>> net = sh.Network([2, 1], ["tansig"])
    >>> net.layers[0].weights, net.layers[0].bias = [[0.5], [-2]], [0.25]
    >>> net.output_scaling = sh.Scaling(offset=[20], gain=[0.1])
    >>> print(to_equations(net))
    # A network of shape 2-1, exported by shallows with the scaling inside.
    a0_1 = x_1
    a0_2 = x_2
    # Layer 1: "tansig"
    n1_1 = 0.5 * a0_1 - 2 * a0_2 + 0.25
    a1_1 = tanh(n1_1)
    # Outputs
    y_1 = a1_1 / 0.1 + 20
    """
    return "\n".join(_lines(TracedModel(network_of(net).model)))


def _lines(traced: TracedModel) -> Iterator[str]:
    model = traced.model
    yield f"# {summary(model)}"
    yield from (f"# {line}" for line in legend(model, "{}_{}", 1, "NA()"))
    yield from _inputs(traced)
    for member in range(model.members) if model.members > 1 else [None]:
        yield from _layers(traced, member)

    yield "# Outputs"
    outputs = _vector(f"a{len(traced.layers)}", model.architecture.sizes[-1])
    if model.members > 1:
        for output in outputs:
            by_member = Term(f"m{{unit}}_{output.text}")
            yield from _formula(output.text, traced.average, by_member, units=model.members)
    graph, arrays = traced.outputs()
    names, angles = [f"y_{i + 1}" for i in model.output_scaling.owners], model.output_scaling.angles
    for cosine, (sine, *_) in enumerate(angles, model.output_scaling.count):
        names[sine], names[cosine] = f"sine_{sine + 1}", f"cosine_{sine + 1}"
    for i, (name, output) in enumerate(zip(names, outputs, strict=True)):
        yield from _formula(name, graph, output, *(_number(a[i]) for a in arrays.values()))
    for i, period, start in angles:
        point = Term(f"sine_{i + 1}"), Term(f"cosine_{i + 1}")
        yield from _formula(f"y_{i + 1}", traced.angle(), *point, _number(period), _number(start))


def _inputs(traced: TracedModel) -> Iterator[str]:
    coding = traced.model.input_scaling
    columns = _vector("x", len(coding.columns))
    for i, column in enumerate(coding.columns):
        if count := len(column.categories):
            yield from _formula(f"c_{i + 1}", traced.category, columns[i], _number(count))
            columns[i] = Term(f"c_{i + 1}")
    graphs = {squashes: traced.inputs(squashes=squashes) for squashes in (False, True)}
    for i, (feature, squashes) in enumerate(zip(coding.features, coding.squashes, strict=True)):
        v, name = columns[feature.column], f"f_{i + 1}"
        if feature.kind != "value":
            values = list(map(_number, feature.values))
            if feature.kind == "lookup":
                yield from _lookup(f"t_{name}", v, values)
                values = [Term(f"t_{name}")]
            yield from _formula(name, traced.feature(feature), v, *values)
            v = Term(name)
        graph, arrays = graphs[squashes]
        yield from _formula(f"a0_{i + 1}", graph, v, *(_number(a[i]) for a in arrays.values()))


def _layers(traced: TracedModel, member: int | None) -> Iterator[str]:
    """Print the layers of one member of an ensemble, or those of a lone network."""
    tag, whose = ("", "") if member is None else (f"m{member + 1}_", f" of member {member + 1}")
    a = _vector("a0", traced.model.architecture.sizes[0])
    for k, (transfer, graph, matrix, bias) in enumerate(traced.layers, 1):
        if member is not None:
            matrix, bias = matrix[member], bias[member]
        yield f"# Layer {k}{whose}: {quoted(transfer)}"
        for unit, weights in enumerate(matrix.T):
            total = _sum([*map(_product, weights, a), _number(bias[unit])])
            yield f"{tag}n{k}_{unit + 1} = {total.text}"
        n, units = Term(f"{tag}n{k}_{{unit}}"), len(bias)
        yield from _formula(f"{tag}a{k}_{{unit}}", graph, n, units=units, step=f"{tag}t{k}")
        a = _vector(f"{tag}a{k}", units)


def _lookup(name: str, index: Term, values: Sequence[Term]) -> Iterator[str]:
    """Print ``name = values[index]`` as a binary search, since IF nests only 64 deep."""
    lines: list[str] = []

    def choose(start: int, stop: int) -> Term:
        if stop - start == 1:
            return values[start]
        middle = (start + stop) // 2
        halves = [choose(start, middle), choose(middle, stop)]
        if stop - start > _CHOICES_PER_LINE:
            names = f"{name}_{start}_{middle}", f"{name}_{middle}_{stop}"
            lines.extend(f"{each} = {half.text}" for each, half in zip(names, halves, strict=True))
            halves = list(map(Term, names))
        return _operation("where", _operation("less", index, _number(middle)), *halves)

    last = f"{name} = {choose(0, len(values)).text}"
    yield from [*lines, last]


def _formula(
    target: str, graph: Graph, *inputs: Term, units: int = 0, step: str = ""
) -> Iterator[str]:
    """Print ``target = graph(*inputs)``, after its steps, whose names begin with `step`.

    If there are `units`, ``{unit}`` in a name stands for the number of each.
    """

    def for_each_unit(text: str) -> list[str]:
        return [text.format(unit=unit) for unit in range(1, units + 1)]

    def name(count: int, per_unit: bool) -> str:
        return f"{step or f't_{target}'}_{count}" + ("_{unit}" if units and per_unit else "")

    def assign(name: str, term: Term) -> list[str]:
        line = f"{name} = {term.text}"
        return for_each_unit(line) if "{unit}" in name else [line]

    graph = rewritten(graph, _SUBSTITUTES)
    steps, result = assignments(graph, inputs, partial(_spell, graph), name)
    for each in steps:
        term = each.term
        if each.reduction:
            terms = [Term(text, term.binding) for text in for_each_unit(term.text)]
            is_sum = each.reduction == "sum" or units == 1
            term = _sum(terms) if is_sum else call(each.reduction, *terms)
        yield from assign(each.name, term)
    yield from assign(target, result)


def _spell(graph: Graph, node: Node, *terms: Term) -> Term:
    if node.op == "constant" and node.dtype == bool:
        return _TRUE if node.value else _FALSE
    if node.op == "constant":
        return _number(node.value)
    if node.op == "position":
        return Term("{unit}")
    if node.op == "astype" and node.dtype == bool:
        return _operation("not_equal", terms[0], Term("0"))
    if node.op == "astype" and graph.nodes[node.operands[0]].dtype == bool:
        return _operation("where", terms[0], Term("1"), Term("0"))
    if node.op == "astype":
        return terms[0]
    return _operation(node.op, *terms)


def _operation(op: str, *terms: Term) -> Term:
    first, last = terms[0], terms[-1]
    if _NEUTRAL.get(op) == last.text:
        return first
    if op in ("add", "subtract") and last.text[0] == "-" and last.binding >= Binding.PRODUCT:
        return infix(first, "-" if op == "add" else "+", Binding.SUM, Term(last.text[1:]))
    if op in OPERATORS:
        return infix(first, *OPERATORS[op], last)
    if op == "negative":
        return prefix("-", first)
    if op == "equal" and _HUGE in (first.text.lstrip("-"), last.text.lstrip("-")):
        return _FALSE
    if op == "equal":  # Python and spreadsheets share no sign for it.
        return call("AND", _operation("less_equal", *terms), _operation("greater_equal", *terms))
    if op == "not_equal":
        return call("ISERROR", first) if first == last else call("NOT", _operation("equal", *terms))
    if op == "where" and first == _FALSE:
        return last
    return call(_NAMES.get(op, op), *terms)


def _number(value: float) -> Term:
    if math.isnan(value):
        return call("NA")
    return number(repr(float(value)).removesuffix(".0").replace("inf", _HUGE))


def _vector(name: str, size: int) -> list[Term]:
    return [Term(f"{name}_{i}") for i in range(1, size + 1)]


def _product(weight: float, term: Term) -> Term:
    return _operation("multiply", _number(weight), term)


def _sum(terms: Iterable[Term]) -> Term:
    return reduce(lambda total, term: _operation("add", total, term), terms)
