"""What a network knows of each of the user's columns, and how it turns their cells into numbers."""

from __future__ import annotations

import datetime
import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import warn
from shallows.backend.intake import SPLIT_COMPLEX
from shallows.tables.cells import (
    Cells,
    Series,
    category_name,
    declared_content,
    folded,
    has_zone,
    interpreted,
    is_zoned,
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
    has_zone : bool or None
        Whether its dates have a time zone, if that is known.
    period : float or None
        After how much its number wraps round, if the user has said that it does.
    """

    name: Name | None = None
    kind: ColumnKind = "number"
    categories: tuple[str, ...] = ()
    has_zone: bool | None = field(default=None, compare=False)
    period: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, Name | None) or self.kind not in get_args(ColumnKind):
            raise ValueError(f"A column cannot have the name {self.name!r} and kind {self.kind!r}.")
        if self.period is not None and not 0 < self.period < math.inf:
            raise ValueError(f"Column {self.name!r} cannot have the period {self.period!r}.")
        if {*map(type, self.categories)} != ({str} if self.kind == "category" else set()):
            raise ValueError(
                f"Column {self.name!r} must have categories of text, or be no category."
            )

    def numbers(self, series: Series, where: str) -> NDArray[Any]:
        """Return one number for each cell, with NaN for a gap. Errors call the column `where`."""
        if self.kind == "unused":
            return np.broadcast_to(np.nan, len(series))
        if declared_content(series) == self.kind and (found := typed_numbers(series)) is not None:
            is_unlike = self.has_zone is not None and self.has_zone != has_zone(series)
            if is_unlike and not np.isnan(found).all():
                raise ValueError(f"{where} is not as in training: {self._expectation()}")
            return found
        # The smallest float that holds every index exactly.
        index_type = np.float16 if len(self.categories) <= 2048 else np.float32
        numbers = np.empty(len(series), index_type if self.categories else np.float64)
        for start in range(0, len(series), ROWS_AT_ONCE):
            cells = Cells.of(series[start : start + ROWS_AT_ONCE])
            each = [self.number(value) for value in cells.values]
            if None in each:
                place = each.index(None)
                cure = f" {SPLIT_COMPLEX}" * isinstance(cells.values[place], complex)
                raise ValueError(
                    f"{where} has {cells.values[place]!r:.60} at row "
                    f"{start + np.argmax(cells.rows == place)}, but {self._expectation()}{cure}"
                )
            numbers[start : start + ROWS_AT_ONCE] = np.array(each)[cells.rows]
        return numbers

    def read(self, series: Series, where: str) -> NDArray[Any]:
        """Return `numbers`, with a warning if several rows have categories and none is known."""
        numbers = self.numbers(series, where)
        if self.categories and np.isnan(numbers).all():
            cells = Cells.of(series[:ROWS_AT_ONCE])
            is_value = np.array([interpreted(value)[0] != "gap" for value in cells.values])
            if is_value.any() and is_value[cells.rows].sum() > 1:
                warn(
                    f"{where} has none of the categories that the network knows, so all of it is "
                    f"gaps. It has {cells.values[is_value.argmax()]!r:.60}, and the network "
                    f"knows such as {self.categories[0]!r:.60}."
                )
        return numbers

    def number(self, value: Any) -> float | None:
        """Return a cell's number, or None if it does not belong in this column."""
        content, number = interpreted(value)
        if content == self.kind == "date" and self.has_zone not in (None, is_zoned(value)):
            return None
        if content in ("gap", self.kind):
            return number
        if self.kind == "category":
            if content == "number" and not self._takes_numbers:
                return None
            name = category_name(value)
            return self._indices.get(name, self._folded_indices.get(folded(name), math.nan))
        with suppress(ValueError):
            if content == "text" and self.kind == "date":
                return self.number(datetime.datetime.fromisoformat(category_name(value)))
            if content == "text":
                return float(value)
        return None

    @cached_property
    def _indices(self) -> dict[str, float]:
        return {name: float(index) for index, name in enumerate(self.categories)}

    @cached_property
    def _folded_indices(self) -> dict[str, float]:
        """The index of each category by its `folded` name, unless that is ambiguous."""
        counts = Counter(names := [*map(folded, self.categories)])
        return {name: float(index) for index, name in enumerate(names) if counts[name] == 1}

    @cached_property
    def _takes_numbers(self) -> bool:
        """Whether any category could be given as a number. If not, a number is a mistake."""
        names = (name.casefold().lstrip("-").replace(".", "") for name in self.categories)
        return any(name.isdigit() or name in ("true", "false") for name in names)

    def _expectation(self) -> str:
        if self.kind == "category":
            return f"it takes categories by name, such as {self.categories[0]!r}."
        if self.has_zone:
            return "it takes dates with a time zone. Parse them, and give them theirs: tz_localize."
        if self.has_zone is not None:
            return (
                "it takes dates without a time zone. Parse them first, as pandas.to_datetime does, "
                "or keep their clock times with tz_localize(None)."
            )
        if self.kind == "date":
            return "it takes dates. Parse them first, as pandas.to_datetime does."
        return "it takes real numbers. Correct that cell, or make it a gap: NaN or None."
