"""What a network knows of each of the user's columns, and how it turns their cells into numbers."""

from __future__ import annotations

import datetime
import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from shallows.tables.cells import (
    Cells,
    Series,
    category_name,
    declared_content,
    interpreted,
    typed_numbers,
)

Name: TypeAlias = str | int | float
ColumnKind: TypeAlias = Literal["number", "date", "category", "unused"]

ROWS_AT_ONCE = 1 << 14
"""How many cells of text are held as Python objects at a time."""


@dataclass(frozen=True)
class Column:
    """One of the user's columns.

    Attributes
    ----------
    name : str, int, float or None
    kind : {"number", "date", "category", "unused"}
        A date's number is its days since 1970, in UTC, and a category's is its index.
    categories : tuple of str
    """

    name: Name | None = None
    kind: ColumnKind = "number"
    categories: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, Name | None) or self.kind not in get_args(ColumnKind):
            raise ValueError(f"A column cannot have the name {self.name!r} and kind {self.kind!r}.")
        if {*map(type, self.categories)} != ({str} if self.kind == "category" else set()):
            raise ValueError(
                f"Column {self.name!r} must have categories of text, or be no category."
            )

    def numbers(self, series: Series, where: str) -> NDArray[Any]:
        """Return one number for each cell, with NaN for a gap. Errors call the column `where`."""
        if self.kind == "unused":
            return np.broadcast_to(np.nan, len(series))
        if declared_content(series) == self.kind and (found := typed_numbers(series)) is not None:
            return found
        # The smallest float that holds every index exactly.
        index_type = np.float16 if len(self.categories) <= 2048 else np.float32
        numbers = np.empty(len(series), index_type if self.categories else np.float64)
        for start in range(0, len(series), ROWS_AT_ONCE):
            cells = Cells.of(series[start : start + ROWS_AT_ONCE])
            each = [self.number(value) for value in cells.values]
            if None in each:
                place = each.index(None)
                raise ValueError(
                    f"{where} has {cells.values[place]!r:.60} at row "
                    f"{start + np.argmax(cells.rows == place)}, but {self._expectation()}"
                )
            numbers[start : start + ROWS_AT_ONCE] = np.array(each)[cells.rows]
        return numbers

    def number(self, value: Any) -> float | None:
        """Return a cell's number, or None if it does not belong in this column."""
        content, number = interpreted(value)
        if content in ("gap", self.kind):
            return number
        if self.kind == "category":
            if content == "number" and not self._takes_numbers:
                return None
            name = category_name(value)
            return self._indices.get(name, self._folded_indices.get(name.casefold(), math.nan))
        with suppress(ValueError):
            if content == "text" and self.kind == "date":
                return interpreted(datetime.datetime.fromisoformat(category_name(value)))[1]
            if content == "text":
                return float(value)
        return None

    @cached_property
    def _indices(self) -> dict[str, float]:
        return {name: float(index) for index, name in enumerate(self.categories)}

    @cached_property
    def _folded_indices(self) -> dict[str, float]:
        """The index of each category by its name in lower case, unless that is ambiguous."""
        folded = [name.casefold() for name in self.categories]
        counts = Counter(folded)
        return {name: float(index) for index, name in enumerate(folded) if counts[name] == 1}

    @cached_property
    def _takes_numbers(self) -> bool:
        """Whether any category could be given as a number. If not, a number is a mistake."""
        names = (name.casefold().lstrip("-").replace(".", "") for name in self.categories)
        return any(name.isdigit() or name in ("true", "false") for name in names)

    def _expectation(self) -> str:
        if self.kind == "category":
            return f"it takes categories by name, such as {self.categories[0]!r}."
        if self.kind == "date":
            return "it takes dates. Parse them first, as pandas.to_datetime does."
        return "it takes real numbers. Correct that cell, or make it a gap: NaN or None."
