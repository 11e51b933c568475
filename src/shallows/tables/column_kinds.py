"""Deciding what each column of a training table holds, and saying where it was misread."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import numpy as np

from shallows.arguments import warn
from shallows.tables.cells import (
    Cells,
    Series,
    category_name,
    declared_content,
    has_zone,
    interpreted,
    is_zoned,
    typed_numbers,
)
from shallows.tables.columns import ROWS_AT_ONCE, Column, Name
from shallows.tables.table import Table, column_label

MOST_CATEGORIES = 50_000
"""Counting a column's values stops here, which bounds the memory that it takes."""
_FEW_LEVELS = 12
"""So few numbers lose little by being read as categories, which text of them is likely to mean."""

_NUMBER = re.compile(
    r"[(<>~]?\s*[-+\u2212]?\s*[$€£¥]?\s*[-+\u2212]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?\s*[-%$€£¥)]?"
)
_GAP_MARK = re.compile(
    r"\W*|#.*|n\W?[ad]\W?|nan|nil|none|null|missing|unknown|err(or)?", re.IGNORECASE
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\w+,? )?(\d{{1,4}}([-/.]) ?\d{{1,2}}\3 ?\d{{2,4}}|\d{{4}}([-/.])\d{{1,2}}\4\d"
    rf"|\d{{1,2}}\w*\.?[- ]{_MONTH},?[- ]\d{{2,4}}|{_MONTH} \d{{1,2}}\w*,? \d{{4}})([T ,].*)?",
    re.IGNORECASE,
)


def infer_columns(table: Table, role: str = "x") -> tuple[Column, ...]:
    """Return what each column holds. One that cannot be learnt from is left out, with a warning."""
    names = table.names or (None,) * table.shape[1]
    columns = tuple(
        _infer(series, name, f"{role}'s {column_label(table.names, index)}")
        for index, (series, name) in enumerate(zip(table.series(), names, strict=True))
    )
    if all(column.kind == "unused" for column in columns):
        raise ValueError(f"{role} has no column to learn from. {SEPARATOR_HINT}")
    return columns


SEPARATOR_HINT = "If it was read from a file, check the separator: pandas.read_csv(path, sep=...)."


class ValueCounts:
    """How often each value occurs in a column, gaps aside, and where it first does.

    Attributes
    ----------
    counts : collections.Counter
        It is incomplete if it has over `MOST_CATEGORIES` values.
    """

    def __init__(self, series: Series, where: str) -> None:
        self.where = where
        self.counts: Counter[Any] = Counter()
        self._rows: dict[Any, int] = {}
        self.contents: dict[str, Any] = {}
        for start in range(0, len(series), ROWS_AT_ONCE):
            cells = Cells.of(series[start : start + ROWS_AT_ONCE])
            _, firsts, counts = np.unique(cells.rows, return_index=True, return_counts=True)
            for value, first, count in zip(cells.values, firsts, counts.tolist(), strict=True):
                content = interpreted(value)[0]
                if content == "other" and declared_content(series) != "category":
                    raise TypeError(
                        f"{where} has {value!r:.60} at row {start + first}, but each cell of the "
                        "argument must be a string, a real number, a date or a gap."
                    )
                if content != "gap":
                    self.counts[value] += count
                    self._rows.setdefault(value, start + int(first))
                    self.contents.setdefault(content, value)
            if len(self.counts) > MOST_CATEGORIES:
                break

    @property
    def is_nearly_all_distinct(self) -> bool:
        """Whether a new row's value is likelier to be unseen than seen (Good, 1953)."""
        singles = sum(count == 1 for count in self.counts.values())
        return len(self.counts) > MOST_CATEGORIES or singles > max(self.counts.total() / 2, 4)

    def is_mostly(self, pattern: re.Pattern[str]) -> bool:
        """Say whether half or more of the distinct values are spelt so."""
        return 2 * len(self._unlike(pattern)) <= len(self.counts)

    def refuse_numbers_as_text(self) -> None:
        """Raise a `ValueError` if the column is numbers, which a few cells have made text."""
        others = self._unlike(_NUMBER)
        numbers = len(self.counts) - len(others)
        # Many kinds of other text among numbers that seldom recur, as on tickets, make an ID.
        is_id = len(others) > max(5, numbers / 10) and self.is_nearly_all_distinct
        if len(others) > numbers or is_id:
            return
        text = [value for value in self.counts if isinstance(value, str | bytes)]
        odd = others + [value for value in text if not _is_float(value)]
        if numbers <= _FEW_LEVELS and all(map(self._is_level, others or odd)):
            return
        cell = (odd or text)[0]
        cure = "Convert it with pandas.to_numeric"
        if others:
            cure = f"If that marks a gap, read the file with na_values=[{cell!r:.40}]"
            if self._rows[cell] < 5:
                cure += "; if it is a heading, skip the rows above the data with skiprows"
        elif not _is_float(cell):
            cure = "Read the file with the right decimal= and thousands=, and remove any symbols"
        raise ValueError(
            f"{self.where} looks like numbers, but is text: it has {cell!r:.60} at row "
            f"{self._rows[cell]}. {cure}. If these are categories, use astype('category')."
        )

    def warn_of_spellings(self) -> None:
        """Warn of values that differ only in case. They may be "m" and "M", so they stay apart."""
        seen: dict[str, str] = {}
        for name in map(category_name, self.counts):
            if (other := seen.setdefault(name.casefold(), name)) != name:
                warn(
                    f"{self.where} has both {other!r} and {name!r}, which differ only in letter "
                    "case, and are kept apart. If they are the same, apply str.lower() first."
                )
                return

    def _is_level(self, value: Any) -> bool:
        """Say whether a value among a few numbers is a category like them, as in 2, 4, "more"."""
        name = category_name(value)[:60]
        return self.counts[value] > 1 and not (_NUMBER.fullmatch(name) or _GAP_MARK.fullmatch(name))

    def _unlike(self, pattern: re.Pattern[str]) -> list[Any]:
        # No number or date is long, and a short text cannot keep a pattern busy.
        return [value for value in self.counts if not pattern.fullmatch(category_name(value)[:60])]


def _infer(series: Series, name: Name | None, where: str) -> Column:
    declared = declared_content(series)
    if declared in ("number", "date") and _is_empty(series):
        return Column(name, "unused")
    if declared == "number":
        return Column(name)
    if declared == "date":
        return Column(name, "date", has_zone=has_zone(series))
    values = ValueCounts(series, where)
    if not values.counts:
        return Column(name, "unused")
    if declared is None:
        if "text" not in values.contents and "date" in values.contents:
            return Column(name, "date", has_zone=is_zoned(values.contents["date"]))
        if "text" not in values.contents:
            return Column(name)
        if values.is_mostly(_DATE):
            warn(
                f"{where} is left out: it has dates as text, such as {values.contents['text']!r}. "
                "To use it, parse it first, as pandas.to_datetime does."
            )
            return Column(name, "unused")
        values.refuse_numbers_as_text()
    if len(values.counts) > MOST_CATEGORIES:
        warn(
            f"{where} is left out: it has over {MOST_CATEGORIES:,} distinct values, which is the "
            "most for categories. Merge the rare ones, or if they are numbers or dates, parse them."
        )
        return Column(name, "unused")
    if values.is_nearly_all_distinct:
        warn(
            f"{where} is left out: its values, such as {next(iter(values.counts))!r:.60}, are "
            "nearly all distinct, as names and IDs are. If they are numbers or dates, parse them."
        )
        return Column(name, "unused")
    values.warn_of_spellings()
    categories = sorted({*map(category_name, values.counts)}, key=lambda c: (c.casefold(), c))
    return Column(name, "category", tuple(categories))


def _is_empty(series: Series) -> bool:
    """Say whether a column of numbers or dates is all gaps, as one after a last separator is."""
    starts = range(0, len(series), ROWS_AT_ONCE)
    parts = (typed_numbers(series[start : start + ROWS_AT_ONCE]) for start in starts)
    return all(part is not None and np.isnan(part).all() for part in parts)


def _is_float(text: str | bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
