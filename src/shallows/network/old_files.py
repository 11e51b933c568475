"""Bringing the contents of a file of an older format up to date."""

from __future__ import annotations

from typing import Any

import numpy as np

from shallows.network.posterior import without_corrections

NO_LIMIT = np.finfo(np.float64).max
"""Stands in a file for a limit that is infinite, so that every stored number is finite."""


def upgrade(description: dict[str, Any], arrays: dict[str, Any], inputs: int, outputs: int) -> None:
    """Add the fields and arrays that the file's version lacks, with values that change nothing."""
    if description["version"] == 1:
        names = description["columns"]
        if names is not None and (type(names), *map(type, names)) != (list, *[str] * inputs):
            raise ValueError(f"its columns are not {inputs} names.")
        description["columns"] = [[name, "number", []] for name in names or ()]
        if isinstance(awaits := description["awaits_scaling"], bool):
            description["awaits_scaling"] = ["input", "output"] if awaits else []
        description.update(features=[], fills=False, targets=None, classes=None, log=False)
        description.update(row_keys=[], frozen=[])
        high = np.full(inputs, NO_LIMIT)
        arrays.update(input_low=-high, input_high=high, input_softness=np.ones(inputs))
        for name, array in without_corrections(inputs, outputs).items():
            arrays[f"posterior_{name}"] = array
    if description["version"] <= 2:
        description.update(first_rows=0, choice=None, monotone=[], loss=None, knows_more=False)
        high = np.full(outputs, NO_LIMIT)
        arrays.update(
            output_excess=0 * high, output_ceiling=high, output_low=-high, output_high=high
        )
        arrays["posterior_retained"] = arrays.get("posterior_uncancelled")
        for name in "skew", "is_whole":
            arrays[f"posterior_{name}"] = without_corrections(inputs, outputs)[name]
