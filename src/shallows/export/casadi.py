"""A network as a CasADi function."""

from __future__ import annotations

import math
from itertools import islice
from typing import Any

from shallows.export.program import BOOL, Program, Value, ordered
from shallows.export.scalars import unrolled
from shallows.export.smooth import for_optimisers
from shallows.export.step_lowering import program_of

# Any other operation has the same name in CasADi.
_NAMES = {
    "add": "plus",
    "subtract": "minus",
    "multiply": "times",
    "divide": "rdivide",
    "pow": "power",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "logical_and": "logic_and",
    "logical_or": "logic_or",
    "logical_not": "logic_not",
    "where": "if_else",
}


def to_casadi(net: Any) -> Any:
    """Return a ``casadi.Function`` from ``x``, one sample as a column, to ``y``, its prediction.

    Both are in the user's units. A category is given by its index, a date in days since 1970, and
    a gap as NaN. A classifier gives probabilities. The function takes numbers, ``SX`` or ``MX``,
    and has two derivatives wherever the network has. This needs the ``casadi`` extra.

    A `NARX` gives one step, from ``state`` and ``x`` to ``next_state`` and ``y``. The first state
    is ``model.start(x_past, y_past).vector``.

    Parameters
    ----------
    net : Network, Ensemble, NARX or fitted estimator

    Examples
    --------
    >>> import casadi, numpy as np, shallows as sh
    >>> net = sh.Network([3, 5, 2], seed=0)
    >>> f = to_casadi(net)
    >>> print(f)
    net:(x[3])->(y[2]) SXFunction
    >>> x = casadi.MX.sym("x", 3)
    >>> slopes = casadi.Function("slopes", [x], [casadi.jacobian(f(x), x)])
    >>> np.allclose(slopes([1, 2, 3]).full(), net.jacobian([[1, 2, 3]])[0])
    True
    """
    return casadi_function(program_of(net), "net")


def casadi_function(program: Program, name: str) -> Any:
    """Return a function with a column for each of the program's inputs and results, in order."""
    try:
        import casadi
    except ImportError as error:
        raise ImportError(
            "to_casadi needs the casadi package, from the extra of that name: "
            'pip install ".[casadi]"'
        ) from error
    scalars = for_optimisers(unrolled(program))
    inputs = [casadi.SX.sym(key, each.size) for key, each in program.inputs.items()]
    elements = casadi.vertsplit(casadi.vertcat(*inputs))
    found = dict(zip(scalars.inputs.values(), elements, strict=True))
    for value in ordered(scalars.results.values()):
        if value.op != "input":
            found[value] = _operation(casadi, value, *(found[each] for each in value.operands))
    numbers = (found[each] for each in scalars.results.values())
    results = [casadi.vertcat(*islice(numbers, each.size)) for each in program.results.values()]
    return casadi.Function(name, inputs, results, [*program.inputs], [*program.results])


def _operation(casadi: Any, value: Value, *operands: Any) -> Any:
    match value.op:
        case "constant":
            return casadi.SX(float(value.data[0]))
        case "dot":
            return casadi.dot(casadi.SX(value.data[0]), casadi.vertcat(*operands)) + value.data[1]
        case "astype":
            return operands[0] != 0 if value.dtype == BOOL else operands[0]
        case "negative":
            return -operands[0]
        case "abs":  # The slope of fabs is 0 at 0.
            return casadi.if_else(operands[0] < 0, -operands[0], operands[0])
        case "equal" | "not_equal" if value.operands[0] is value.operands[1]:
            is_number = operands[0] <= math.inf  # CasADi takes x == x to be true, even of NaN.
            return is_number if value.op == "equal" else casadi.logic_not(is_number)
    return getattr(casadi, _NAMES.get(value.op, value.op))(*operands)
