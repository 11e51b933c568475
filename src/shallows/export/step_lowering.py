"""From a time-series network to the `Program` of one step, and from any model to its program."""

from __future__ import annotations

from typing import Any

from shallows.arguments import float_dtype
from shallows.export.legend import Legend
from shallows.export.lowering import exportable, lowered, network_of
from shallows.export.program import Program
from shallows.export.symbolic import Symbolic
from shallows.series import NARX, SeriesModel
from shallows.series.step import Step
from shallows.tables.columns import Column


def program_of(net: Any, *results: str, dtype: Any = "float64") -> Program:
    """Return one step of a `NARX`, or else a network's prediction with these other `results`."""
    if not isinstance(net, NARX):
        return lowered(network_of(net).model, *results, dtype=dtype)
    if float_dtype(dtype) != "float64":
        raise ValueError(
            "A NARX's step is exported in float64 alone, since a free run sums the rounding of its "
            "state. Leave out dtype, or use to_c, which checks whether float32 is enough."
        )
    return lowered_step(net.model)


def lowered_step(model: SeriesModel) -> Program:
    """Return the program from ``state`` and ``x`` to ``next_state`` and ``y``.

    A model without inputs has no ``x``.
    """
    exportable(model.network, "float64")
    step = Step(model, backend := Symbolic())
    sizes = {"state": step.size, "x": model.inputs}
    given = {name: backend.input(name, (n, 1), "float64") for name, n in sizes.items() if n}
    state, y = map(backend.flat, step.advance(given["state"], given.get("x"))[:2])
    inputs = {name: each.value for name, each in given.items()}
    return Program(inputs, {"next_state": state, "y": y}, legend_of(model))


def legend_of(model: SeriesModel) -> Legend:
    """Return what the arguments of a step mean."""
    labels, x_rows, y_rows = model.labels, model.delays.input_depth, model.delays.depth
    members = model.network.members
    what = f"{members} time-series networks" if members > 1 else "a time-series network"
    xs = f"the last {x_rows} rows of x, and then " * bool(x_rows)
    return Legend(
        f"One step of {what}, exported by shallows with the scaling inside.",
        tuple(Column(name, "number") for name in labels.inputs or [None] * model.inputs),
        labels.inputs or (),
        labels.outputs or (),
        labels.outputs or (),
        is_flat=model.network.flat_output,
        typical=tuple(model.input_scaling.offset.tolist()),
        notes=(
            f"state holds {xs}the last {y_rows} rows of y, in your units.",
            "Rows are oldest first"
            + (f", and each row of y is there {members} times over." if members > 1 else "."),
            "Give next_state as the state of the next step.",
        ),
    )
