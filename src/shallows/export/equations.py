"""A network as equations, for a spreadsheet or for a paper."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from shallows.export.formulas import FormulaPrinter, for_spreadsheets
from shallows.export.lowering import lowered, network_of
from shallows.export.paper import for_a_paper
from shallows.export.program import Program
from shallows.export.scalars import unrolled


def to_equations(net: Any, *, for_print: bool = False) -> str:
    """Return the network as lines of ``name = expression``.

    They lead from the inputs ``x_1``, ``x_2`` ... to the outputs ``y_1``, ``y_2`` ..., both in the
    user's units. Numbers are in full precision, and a line that starts with ``#`` is a comment.

    Parameters
    ----------
    net : Network, Ensemble or fitted estimator
    for_print : bool
        Whether to give a short form that holds over the training range, as for a paper. It
        has the user's own names, the scaling folded into the weights, as few digits as will do,
        and no handling of gaps in columns that had none.

    Examples
    --------
    >>> import shallows as sh
    >>> net = sh.Network([2, 1], ["tansig"])
    >>> net.layers[0].weights, net.layers[0].bias = [[0.5], [-2]], [0.25]
    >>> net.output_scaling = sh.Scaling(offset=[20], gain=[0.1])
    >>> print(to_equations(net))
    # A network of shape 2-1, exported by shallows with the scaling inside.
    # Layer 1: "tansig"
    n1_1 = 0.5 * x_1 - 2 * x_2 + 0.25
    a1_1 = tanh(n1_1)
    # Outputs
    y_1 = a1_1 / 0.1 + 20
    >>> print(to_equations(net, for_print=True))
    a1_1 = tanh(0.5 * x_1 - 2 * x_2 + 0.25)
    y_1 = 10 * a1_1 + 20
    """
    model = network_of(net).model
    lines = for_a_paper(model) if for_print else _lines(for_spreadsheets(unrolled(lowered(model))))
    return "\n".join(lines)


def _lines(program: Program) -> Iterator[str]:
    legend, printer = program.legend, FormulaPrinter()
    yield from (f"# {line}" for line in [legend.summary, *legend.lines("{}_{}", 1, "NA()")])
    yield from printer.statements(program.results.values())
    yield "# Outputs"
    yield from (f"{name} = {printer.term(each).text}" for name, each in program.results.items())
