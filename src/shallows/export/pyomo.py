"""A network as a Pyomo block."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from shallows.backend import Array, Formula, Namespace
from shallows.export.lowering import lowered, network_of
from shallows.export.program import BOOL, Program, Value, ordered, substituted, uses
from shallows.export.scalars import for_plain_numbers, unrolled, with_sums_folded
from shallows.export.smooth import for_optimisers


def _count(xp: Namespace, *conditions: Array) -> Array:
    return sum(xp.astype(each, xp.float64) for each in conditions)


# Pyomo lacks these, or cannot write them for a solver.
_SUBSTITUTES: dict[str, Formula] = {
    "expm1": lambda xp, x: xp.exp(x) - 1,
    "log1p": lambda xp, x: xp.log(1 + x),
    "not_equal": lambda xp, x, y: _count(xp, x == y) <= 0,
    "logical_not": lambda xp, x: _count(xp, x) <= 0,
    "logical_or": lambda xp, x, y: _count(xp, x, y) >= 1,
    "logical_and": lambda xp, x, y: _count(xp, x, y) >= 2,
    "where": lambda xp, c, x, y: (
        xp.where(c, _count(xp, x), _count(xp, y)) >= 1 if x.dtype == BOOL else xp.where(c, x, y)
    ),
}
# Any other operation has the same name in Pyomo.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "negative": operator.neg,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "pow": operator.pow,
    "equal": operator.eq,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def to_pyomo(net: Any) -> Any:
    """Return a Pyomo block, whose ``outputs`` are the prediction for its ``inputs``.

    Both are indexed from 0, and are in the user's units. The inputs are variables with no bounds,
    which start amid the training data. The outputs are expressions of them, so the block adds no
    constraint and can be evaluated without a solver. The dictionaries ``named_inputs`` and
    ``named_outputs`` hold the same under the user's names, if the network has any.

    A category is an input that is fixed at its index, 0 at first, and a date is in days since 1970.
    No input may be a gap. A classifier gives probabilities. This needs the ``pyomo`` extra.

    Parameters
    ----------
    net : Network, Ensemble or fitted estimator

    Examples
    --------
    >>> import numpy as np, pyomo.environ as pyo, shallows as sh
    >>> net = sh.Network([2, 5, 1], seed=0)
    >>> m = pyo.ConcreteModel()
    >>> m.net = to_pyomo(net)
    >>> m.cost = pyo.Objective(expr=m.net.outputs[0])
    >>> m.net.inputs.set_values({0: 0.5, 1: -1})
    >>> np.allclose(pyo.value(m.cost), net([[0.5, -1]]))
    True
    """
    return pyomo_block(lowered(network_of(net).model))


def pyomo_block(program: Program) -> Any:
    """Return a block for a program from ``x`` to ``y``."""
    try:
        import pyomo.environ as pyo

        from shallows.export.pyomo_outputs import Outputs
    except ImportError as error:
        raise ImportError(
            'to_pyomo needs the pyomo package, from the extra of that name: pip install ".[pyomo]"'
        ) from error
    _refuse_caught_nan(program)
    program = for_optimisers(for_plain_numbers(unrolled(program)))
    program = with_sums_folded(substituted(program, _SUBSTITUTES))
    legend, results = program.legend, [*program.results.values()]
    block = pyo.Block(concrete=True, doc=legend.summary)
    block.inputs = pyo.Var(range(len(legend.typical)), initialize=dict(enumerate(legend.typical)))
    for variable, column in zip(block.inputs.values(), legend.columns, strict=True):
        if column.kind == "category":
            variable.fix(0)
    # A solver is given a named expression once, however often it is used.
    block.steps = pyo.Expression(pyo.NonNegativeIntegers)
    found, counts = (
        dict(zip(program.inputs.values(), block.inputs.values(), strict=True)),
        uses(results),
    )
    for value in ordered(results):
        if value.op != "input":
            found[value] = _operation(pyo, value, *(found[each] for each in value.operands))
        if value.operands and value.dtype != BOOL and counts[value] > 1:
            found[value] = block.steps.add(len(block.steps), found[value])
    outputs = {index: found[each] for index, each in enumerate(results)}
    block.outputs = Outputs(range(len(outputs)), initialize=outputs)
    block.named_inputs = dict(zip(legend.inputs, block.inputs.values(), strict=False))
    block.named_outputs = dict(zip(legend.outputs, block.outputs.values(), strict=False))
    return block


def _refuse_caught_nan(program: Program) -> None:
    for value in ordered(program.results.values()):
        is_test = value.op == "not_equal" and value.operands[0] is value.operands[1]
        if is_test and (op := value.operands[0].op) in ("sqrt", "log", "log1p", "pow"):
            raise ValueError(
                f"A transfer function tests whether {op} gave NaN, but Pyomo has no NaN. "
                f"Test the argument of {op} instead."
            )


def _operation(pyo: Any, value: Value, *operands: Any) -> Any:
    match value.op:
        case "constant":
            return value.data.item()
        case "dot":
            weights, bias = value.data
            return pyo.quicksum(map(operator.mul, weights.tolist(), operands), bias)
        case "where":
            return pyo.Expr_if(*operands)
        case "astype" if value.dtype == value.operands[0].dtype:
            return operands[0]
        case "astype":
            return abs(operands[0]) > 0 if value.dtype == BOOL else pyo.Expr_if(*operands, 1, 0)
    return (_OPERATORS.get(value.op) or getattr(pyo, value.op))(*operands)
