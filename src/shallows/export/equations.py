"""A network as equations, in a notation that reads the same in Python and in a spreadsheet."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from shallows.backend import Formula
from shallows.backend.graph import Graph, Node
from shallows.export import identities
from shallows.export.infix import (
    OPERATORS,
    Binding,
    Term,
    assignments,
    call,
    infix,
    number,
    prefix,
)
from shallows.export.legend import legend, quoted, summary
from shallows.export.source import (
    average_graph,
    category_graph,
    feature_graph,
    input_graph,
    model_of,
    output_graph,
    rewritten,
    transfer_graph,
)
from shallows.network.model import Model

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
    return "\n".join(_lines(model_of(net)))


def _lines(model: Model) -> Iterator[str]:
    sizes, transfers = model.architecture.sizes, model.architecture.transfers
    graphs = [rewritten(transfer_graph(f, "float64"), _SUBSTITUTES) for f in transfers]
    arrays = model.architecture.split(np, model.weights)
    tags = [f"m{m}_" for m in range(1, model.members + 1)] if model.members > 1 else [""]

    yield f"# {summary(model)}"
    yield from (f"# {line}" for line in legend(model, "{}_{}", 1, "NA()"))
    yield from _inputs(model)

    for member, tag in enumerate(tags):
        a = _vector("a0", sizes[0])
        for k, (f, graph) in enumerate(zip(transfers, graphs, strict=True), 1):
            matrix, bias = arrays[2 * k - 2][member], arrays[2 * k - 1][member, :, 0]
            yield f"# Layer {k}{f' of member {member + 1}' if tag else ''}: {quoted(f.name)}"
            for unit in range(sizes[k]):
                products = map(_product, matrix[:, unit], a)
                yield f"{tag}n{k}_{unit + 1} = {_sum([*products, _number(bias[unit])]).text}"
            names = f"{tag}n{k}_{{unit}}", f"{tag}a{k}_{{unit}}", f"{tag}t{k}"
            yield from _formula(graph, *names, sizes[k])
            a = _vector(f"{tag}a{k}", sizes[k])

    yield "# Outputs"
    outputs = _vector(f"a{len(transfers)}", sizes[-1])
    if model.members > 1:
        graph = average_graph(model)
        for output in outputs:
            by_member, name = f"m{{unit}}_{output.text}", output.text
            yield from _formula(graph, by_member, name, f"t_{name}", model.members)
    graph, settings = output_graph(model)
    for i, output in enumerate(outputs):
        yield from _scalar(f"y_{i + 1}", graph, output, *(_number(a[i]) for a in settings.values()))


def _inputs(model: Model) -> Iterator[str]:
    coding = model.input_scaling
    columns = _vector("x", len(coding.columns))
    for i, column in enumerate(coding.columns):
        if count := len(column.categories):
            yield from _scalar(f"c_{i + 1}", category_graph(), columns[i], _number(count))
            columns[i] = Term(f"c_{i + 1}")
    graphs = {squashes: input_graph(model, squashes=squashes) for squashes in (False, True)}
    for i, (feature, squashes) in enumerate(zip(coding.features, coding.squashes, strict=True)):
        v, name = columns[feature.column], f"f_{i + 1}"
        if feature.kind != "value":
            values = list(map(_number, feature.values))
            if feature.kind == "lookup":
                yield from _lookup(f"t_{name}", v, values)
                values = [Term(f"t_{name}")]
            yield from _scalar(name, feature_graph(feature), v, *values)
            v = Term(name)
        graph, settings = graphs[squashes]
        yield from _scalar(f"a0_{i + 1}", graph, v, *(_number(a[i]) for a in settings.values()))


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


def _scalar(name: str, graph: Graph, *inputs: Term) -> Iterator[str]:
    """Print ``name = graph(*inputs)``, for a graph without reductions."""
    graph = rewritten(graph, _SUBSTITUTES)
    spell = partial(_spell, graph)
    steps, result = assignments(graph, inputs, spell, lambda count, _: f"t_{name}_{count}")
    yield from (f"{step.name} = {step.term.text}" for step in steps)
    yield f"{name} = {result.text}"


def _formula(graph: Graph, source: str, target: str, temporary: str, units: int) -> Iterator[str]:
    """Print ``target = graph(source)``. In a name, ``{unit}`` stands for each unit's number."""

    def for_each_unit(text: str) -> list[str]:
        return [text.format(unit=unit) for unit in range(1, units + 1)]

    steps, result = assignments(
        graph,
        [Term(source)],
        partial(_spell, graph),
        lambda count, per_unit: f"{temporary}_{count}" + "_{unit}" * per_unit,
    )
    for step in steps:
        if step.reduction:
            terms = [Term(text, step.term.binding) for text in for_each_unit(step.term.text)]
            is_sum = step.reduction == "sum" or units == 1
            yield f"{step.name} = {(_sum(terms) if is_sum else call(step.reduction, *terms)).text}"
        else:
            line = f"{step.name} = {step.term.text}"
            yield from for_each_unit(line) if step.per_unit else [line]
    line = f"{target} = {result.text}"
    yield from for_each_unit(line) if "{unit}" in target else [line]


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
