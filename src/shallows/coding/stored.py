"""How the codings of the inputs and the targets are described in a saved file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.coding.features import Feature
from shallows.coding.inputs import Coding
from shallows.coding.targets import TargetCoding
from shallows.tables.columns import Column

_LIMITS = "low", "high", "softness"
_LARGEST = np.finfo(np.float64).max
"""Stands in the file for a limit that is infinite, so that every stored number is finite."""

FieldReader = Callable[[str, Any], Any]
"""Returns the field of the description with a name, having checked its type."""
ArrayReader = Callable[[str, tuple[int]], NDArray[Any]]
"""Returns the array with a name, having checked its shape."""


def coding_fields(inputs: Coding, outputs: TargetCoding) -> dict[str, Any]:
    """Return the fields of the description that belong to the codings."""
    return {
        "columns": [[column.name, column.kind, column.categories] for column in inputs.columns],
        "features": [[each.column, each.kind, each.values] for each in inputs.features],
        "fills": inputs.fills,
        "targets": outputs.names,
        "classes": outputs.classes,
        "log": outputs.log,
    }


def coding_arrays(inputs: Coding, outputs: TargetCoding) -> dict[str, NDArray[np.float64]]:
    """Return the arrays that belong to the codings, by name."""
    return {
        "input_offset": inputs.offset,
        "input_gain": inputs.gain,
        **{f"input_{name}": np.nan_to_num(getattr(inputs, name)) for name in _LIMITS},
        "output_offset": outputs.offset,
        "output_gain": outputs.gain,
        "output_excess": outputs.excess,
        "output_ceiling": np.nan_to_num(outputs.ceiling),
    }


def read_inputs(field: FieldReader, array: ArrayReader, width: int, version: int) -> Coding:
    """Return the coding of a first layer with `width` inputs."""
    offset, gain = array("input_offset", (width,)), array("input_gain", (width,))
    if version == 1:  # It had names at most.
        names = field("columns", list | None)
        if names is not None and (len(names), {*map(type, names)}) != (width, {str}):
            raise ValueError(f"its columns are not {width} names.")
        return Coding(offset, gain, columns=tuple(map(Column, names or ())))
    low, high, softness = (array(f"input_{name}", (width,)) for name in _LIMITS)
    return Coding(
        offset,
        gain,
        np.where(low == -_LARGEST, -np.inf, low),
        np.where(high == _LARGEST, np.inf, high),
        softness,
        tuple(Column(name, kind, tuple(rest)) for name, kind, rest in field("columns", list)),
        tuple(Feature(column, kind, tuple(rest)) for column, kind, rest in field("features", list)),
        field("fills", bool),
    )


def read_outputs(field: FieldReader, array: ArrayReader, width: int, version: int) -> TargetCoding:
    """Return the coding of a last layer with `width` units."""
    offset, gain = array("output_offset", (width,)), array("output_gain", (width,))
    if version == 1:
        return TargetCoding(offset, gain)
    names, classes = (field(name, list | None) for name in ("targets", "classes"))
    coding = TargetCoding(
        offset, gain, names and tuple(names), classes and tuple(classes), field("log", bool)
    )
    if version == 2:
        return coding
    excess, ceiling = array("output_excess", (width,)), array("output_ceiling", (width,))
    if (ceiling <= 0).any():
        raise ValueError("its output_ceiling is not above 0.")
    return replace(coding, excess=excess, ceiling=np.where(ceiling == _LARGEST, np.inf, ceiling))
