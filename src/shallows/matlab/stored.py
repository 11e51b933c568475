"""The values in a MAT file, as ``mat-io`` decodes them, and the networks among them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

try:
    # On import, mat-io sets an option that pandas has deprecated.
    with warnings.catch_warnings(action="ignore"):
        import matio
    from matio.utils.matclass import (
        MatlabCanonicalEmpty,
        MatlabFunction,
        MatlabOpaque,
        MatlabOpaqueArray,
    )

    from shallows.matlab.claims import unstored_elements
except ImportError as error:
    raise ImportError(
        "shallows.matlab needs mat-io. Install the extra 'matlab': pip install \".[matlab]\" in "
        "the source folder, or pip install mat-io."
    ) from error

_NETWORK_FIELDS = {"IW", "LW", "b", "layers", "layerConnect"}
"""What tells a network that was saved as a bare struct from any other struct."""

_MOST_UNSTORED = 100_000
"""A sound file has a few, in structs without fields. This many are searched in under a second."""


@dataclass(frozen=True)
class Stored:
    """A value, and the MATLAB expression that reaches it. Asking for what it lacks is an error."""

    value: Any
    name: str

    def __contains__(self, field: str) -> bool:
        return field in self.fields()

    def __getitem__(self, field: str) -> Stored:
        if field not in self:
            raise ValueError(f"{self.name}.{field} is missing, or could not be decoded.")
        return self.fields()[field]

    def fields(self) -> dict[str, Stored]:
        """Return the fields of one struct or object. Anything else has none."""
        return {
            key: Stored(each, f"{self.name}.{key}") for key, each in _fields(self.value).items()
        }

    def elements(self) -> list[Stored]:
        """Return the elements of a cell, struct or object array, in MATLAB's order."""
        array = self.value
        if not (isinstance(array, np.ndarray) and array.dtype.hasobject):
            return []
        is_cell = not (array.dtype.names or isinstance(array, MatlabOpaqueArray))
        before, after = "{}" if is_cell else "()"
        elements = []
        for position, value in enumerate(array.ravel(order="F")):
            is_vector = array.size in array.shape
            index = [position] if is_vector else np.unravel_index(position, array.shape, order="F")
            subscripts = ",".join(str(each + 1) for each in index)
            elements.append(Stored(value, f"{self.name}{before}{subscripts}{after}"))
        return elements

    def cells(self) -> list[Stored]:
        """Return `elements`, but raise an error if this is neither a cell array nor empty."""
        is_empty = isinstance(self.value, MatlabCanonicalEmpty) or np.size(self.value) == 0
        if not ((elements := self.elements()) or is_empty):
            raise ValueError(f"{self.name} should be a cell array, but is not.")
        return elements

    def element(self, position: int) -> Stored:
        """Return one of `elements`, counting from 0."""
        elements = self.elements()
        if position >= len(elements):
            raise ValueError(f"{self.name} has no element {position + 1}.")
        return elements[position]

    def matrix(self) -> NDArray[np.float64]:
        """Return the numbers in float64, since whole ones may be stored in types that wrap."""
        array = self.value.toarray() if sparse.issparse(self.value) else self.value
        if isinstance(array, MatlabCanonicalEmpty):
            return np.empty((0, 0))
        if not isinstance(array, np.ndarray) or (array.size and array.dtype.kind not in "biuf"):
            raise ValueError(f"{self.name} should hold real numbers, but does not.")
        return np.array(array, dtype=np.float64)

    def vector(self) -> NDArray[np.float64]:
        """Return the numbers in one dimension, in MATLAB's order."""
        return self.matrix().ravel(order="F")

    def number(self) -> float:
        """Return the one number that this is."""
        if (size := self.vector().size) != 1:
            raise ValueError(f"{self.name} should be one number, but has {size}.")
        return float(self.vector()[0])

    def text(self) -> str:
        """Return the characters."""
        if not (isinstance(self.value, np.ndarray) and self.value.dtype.kind == "U"):
            raise ValueError(f"{self.name} should be text, but is not.")
        return "".join(self.value.flat)


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, MatlabOpaque) and isinstance(value.properties, dict):
        if value.classname in ("nnetParam", "nnetSetting"):  # Version 7 wraps these structs.
            return _fields(value.properties.get("values"))
        # From version 9, `any` is the network, and the other properties are an empty one's.
        return _fields(value.properties.get("any")) or value.properties
    if isinstance(value, np.ndarray | np.void) and value.size == 1:
        return {name: np.ravel(value)[0][name] for name in value.dtype.names or ()}
    return {}


class Workspace:
    """The variables of a MAT file.

    Attributes
    ----------
    variables : dict
    caveat : str
        A sentence on what could not be decoded, if anything, for when a network is not found.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        Path(path).open("rb").close()  # mat-io raises the same OSError for a truncated file.
        # mat-io warns about figures, Java objects and the like, which do not affect a network.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                self.variables = _read(path)
            except Exception as error:
                raise ValueError(
                    f"{path} is not a MAT file, or is damaged or cut short ({error}). In MATLAB, "
                    "save('net.mat', 'net') writes one with the network alone."
                ) from error
        self.variables.pop("__globals__", None)
        self.caveat = f" Some could not be decoded: {caught[0].message}" if caught else ""

    def networks(self) -> dict[str, Stored]:
        """Return every network, by name."""
        seen: set[MatlabOpaque] = set()
        return {
            network.name: network
            for name, value in self.variables.items()
            for network in _networks(Stored(value, name), seen)
        }


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    if (count := unstored_elements(path)) > _MOST_UNSTORED:
        raise ValueError(f"its arrays claim {count:,} elements that it does not hold")
    try:
        return dict(matio.load_from_mat(path, raw_data=True))
    except Exception:  # Read the variables one by one, to keep those that can be decoded.
        variables: dict[str, Any] = {}
        for name, (_, kind) in matio.whosmat(path).items():
            try:
                variables |= matio.load_from_mat(path, variable_names=name, raw_data=True)
            except Exception as error:
                warnings.warn(f"{name}: {error}", stacklevel=1)
                variables[name] = MatlabOpaque(None, kind)  # If a network, it is still listed.
        return variables


def _networks(stored: Stored, seen: set[MatlabOpaque]) -> Iterator[Stored]:
    value, fields = stored.value, stored.fields()
    is_one = getattr(value, "size", 1) == 1
    if fields.keys() >= _NETWORK_FIELDS or (
        is_one and getattr(value, "classname", "") == "network"
    ):
        yield stored
        return
    # A handle such as @(x) net(x) holds only a copy, as does an app's training window.
    if isinstance(value, MatlabFunction) or stored.name.endswith(".showWindow"):
        return
    if isinstance(value, MatlabOpaque):  # Handle objects can hold each other.
        if value in seen:
            return
        seen.add(value)
    for part in fields.values() or stored.elements():
        yield from _networks(part, seen)
