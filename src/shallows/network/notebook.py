"""What a notebook shows for a network."""

from __future__ import annotations

from collections.abc import Sequence

from shallows import display
from shallows.network.model import Model


def network_html(model: Model, kind: str, backend: str) -> str:
    """Return a table of the layers, a line on the outputs, and a folded table of the inputs."""
    architecture, targets = model.architecture, model.output_scaling
    members = f" of {model.members} networks" if model.members > 1 else ""
    title = f"{kind}{members}: {model.weights.size:,} weights in {model.dtype}, on {backend}"
    sizes = architecture.sizes
    layers = [
        (f"{index}{' (frozen)' * (index in architecture.frozen)}", *sizes[index : index + 2], f)
        for index, f in enumerate(architecture.transfers)
    ]
    outputs = _listed(targets.names) if targets.names else str(targets.count)
    if targets.classes:
        outputs = f"the probability of {_listed(targets.classes[-sizes[-1] :])}"
    notes = f"Outputs: {outputs}{', modelled by the logarithm' * targets.log}."
    notes += " It has error bars." if model.has_error_bars else ""
    notes += "" if model.trainer else " It has not been trained here."
    inputs = [
        (index if column.name is None else column.name, column.kind, _listed(column.categories))
        for index, column in enumerate(model.input_scaling.columns)
    ]
    return display.panel(
        title,
        display.table(["layer", "inputs", "units", "transfer function"], layers),
        display.paragraph(notes),
        display.folded(
            f"Input columns ({len(inputs):,})",
            display.table(["column", "kind", "categories"], inputs),
        ),
    )


def _listed(names: Sequence[object], most: int = 8) -> str:
    others = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + others
