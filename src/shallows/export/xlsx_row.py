"""The formulas of one row of a workbook, from what the user types to the prediction.

In an address, ``#`` stands for the row's number. No formula holds any of the user's text: that is
in the headings, and in lists on a sheet of their own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from string import ascii_uppercase

import numpy as np

from shallows.export.formulas import for_spreadsheets
from shallows.export.headings import Headings
from shallows.export.program import Builder, Program, Value, ordered, rewritten
from shallows.export.scalars import unrolled
from shallows.export.xlsx_printer import CellPrinter, without_overflow
from shallows.tables.cells import folded
from shallows.tables.columns import Column

LISTS = "LISTS"
_MOST_COLUMNS = 16_384


class Row:
    """The columns of the first sheet: the inputs, the results, and then the steps between them.

    Attributes
    ----------
    headings : list of str
    shown : int
        How many columns come before the steps.
    formulas : dict
        The formula of each column but the inputs, by its index.
    lists : list of lists
        The columns of the sheet `LISTS`, each with its heading.
    choices : dict
        The range that lists the categories of an input, by its index.
    """

    def __init__(self, program: Program) -> None:
        # Unrolling is slow for a network that is far too large. Each unit needs a column at least.
        _require_room(sum(a.size for a in ordered(program.results.values()) if a.op == "product"))
        self._legend, (inputs, outputs, labels) = program.legend, Headings.of(program)
        self.headings = [*inputs, *outputs, *labels, "in_range", "check"]
        self.shown, self.formulas = len(self.headings), dict[int, str]()
        self.lists, self.choices = list[list[object]](), dict[int, str]()
        self._tables: list[str] = []
        program = unrolled(rewritten(program, self._with_tables_listed))
        program = rewritten(for_spreadsheets(program), without_overflow)

        check, printer = _cell(self.shown - 1), CellPrinter(self._step, self._tables)
        printer.names = dict(zip(program.inputs.values(), self._inputs(), strict=True))
        for _ in printer.statements(program.results.values()):
            pass
        *results, in_range = map(printer.formula, program.results.values())
        results += self._labels([_cell(len(inputs) + i) for i in range(len(outputs))])
        for i, formula in enumerate([*results, f"({in_range})>0"], len(inputs)):
            self.formulas[i] = f'IF({check}="OK",{formula},IF({check}="","",NA()))'

    def _add(self, heading: str, formula: str) -> str:
        _require_room(len(self.headings) + 1)
        self.formulas[len(self.headings)] = formula
        self.headings.append(heading)
        return _cell(len(self.headings) - 1)

    def _step(self, heading: str, formula: str) -> str:
        return self._add(heading, f'IF({_cell(self.shown - 1)}="OK",{formula},"")')

    def _list(self, heading: str, items: Sequence[object]) -> str:
        _require_room(len(self.lists) + 1)
        self.lists.append([heading, *items])
        letters = _letters(len(self.lists) - 1)
        return f"{LISTS}!${letters}$2:${letters}${len(items) + 1}"

    def _with_tables_listed(
        self, builder: Builder, value: Value, operands: list[Value]
    ) -> Value | None:
        """A rule that lists each lookup's tables once, so that no row has to spell them out."""
        if value.op != "lookup":
            return None
        places = builder.table(len(self._tables) + np.arange(value.size))
        self._tables += [self._list("values", each.tolist()) for each in value.data]
        return builder.made("item", [operands[0], places], value.dtype, value.size)

    def _inputs(self) -> list[str]:
        """Add a cell for each input: its number, #N/A for a gap, or a complaint, which is text."""
        count = len(columns := self._legend.columns)
        used = self._add("used", f'IF(COUNTBLANK(A#:{_cell(count - 1)})={count},"","yes")')
        readings = [self._reading(i, column) for i, column in enumerate(columns)]
        cells = [self._add(f"x_{i}", f'IF({used}="","",{a})') for i, a in enumerate(readings, 1)]
        row = f"{cells[0]}:{cells[-1]}"
        first = f'IF(SUMPRODUCT(--ISTEXT({row}))>0,HLOOKUP("Cannot*",{row},1,FALSE),"OK")'
        self.formulas[self.shown - 1] = f'IF({used}="","",{first})'
        return cells

    def _reading(self, index: int, column: Column) -> str:
        cell, complaint = _cell(index), f'"Cannot read "&{_letters(index)}$1'
        if column.kind == "unused":
            return "NA()"
        if column.categories:
            found = self._category(index, column, complaint)
        else:
            # Text is never read as a number or a date, since locales differ on what 1,500 means.
            number = f"{cell}-DATE(1970,1,1)" if column.kind == "date" else f"{cell}*1"
            other = f'IF(TRIM({cell})="",NA(),{complaint})'
            found = f"IF(OR(ISNUMBER({cell}),ISLOGICAL({cell})),{number},{other})"
        return f"IF(ISERROR({cell}),IF(ISNA({cell}),NA(),{complaint}),{found})"

    def _category(self, index: int, column: Column, complaint: str) -> str:
        """Return the index of a category, found as `Column.number` finds it, or else -2."""
        cell, heading, name = _cell(index), self.headings[index], f"x_{index + 1}"
        counts = Counter(map(folded, column.categories))
        loose = [_loose(each) if counts[folded(each)] == 1 else None for each in column.categories]
        exact = self.choices[index] = self._list(heading, column.categories)
        others = self._list(f"{heading}, in any case", loose)

        text = f'IF(ISNUMBER({cell}),SUBSTITUTE({cell}&"",",","."),{cell}&"")'
        text = f'IFERROR(IF(ISLOGICAL({cell}),IF({cell},"True","False"),{text}),"")'
        text = self._add(f"{name}_text", text)
        # TRIM also joins spaces within the text, so it serves only to find the ends.
        trim = self._add(f"{name}_trim", f'TRIM(CLEAN(SUBSTITUTE({text},"\xa0"," ")))')
        repeats = f'LEN({text})-LEN(SUBSTITUTE({text},RIGHT({trim}),""))'
        end = f"FIND(CHAR(1),SUBSTITUTE({text},RIGHT({trim}),CHAR(1),{repeats}))"
        key = f"MID(LEFT({text},{end}),FIND(LEFT({trim}),{text}),LEN({text}))"
        key = self._add(f"{name}_key", f"IFERROR({key},{trim})")
        is_digits = f'IFERROR(TEXT(VALUE({key}),REPT("0",LEN({key})))={key},FALSE)'

        def row_of(names: str, key: str) -> str:  # MATCH would ignore case, and obey * and ?.
            return f"SUMPRODUCT(EXACT({names},{key})*ROW({names}))"

        similar = self._add(f"{name}_loose", f'IF({is_digits},VALUE({key})&"",LOWER({key}))')
        found = f"IF({row_of(exact, key)}>0,{row_of(exact, key)},{row_of(others, similar)})-2"
        found = f'IF({key}="",NA(),{found})'
        takes_numbers = column.number(0) is not None
        return found if takes_numbers else f"IF(ISNUMBER({cell}),{complaint},{found})"

    def _labels(self, y: list[str]) -> list[str]:
        if self._legend.threshold is not None:
            return [f"{each}>{self._legend.threshold!r}" for each in y]
        if not self._legend.classes:
            return []
        row = f"{y[0]}:{y[-1]}"
        best = f"MATCH(MAX({row}),{row},0)" if y[1:] else f"IF({y[0]}>0.5,2,1)"
        return [f"INDEX({self._list('classes', self._legend.classes)},{best})"]


def _loose(name: str) -> str:
    return name.lstrip("0") or "0" if name.isdecimal() else name.lower()


def _require_room(columns: int) -> None:
    if columns > _MOST_COLUMNS:
        raise ValueError(
            f"This network needs more than the {_MOST_COLUMNS:,} columns of a sheet, since each "
            "input and each unit takes two or more. Fit a smaller one, with fewer members or units."
        )


def _cell(column: int) -> str:
    return f"{_letters(column)}#"


def _letters(column: int) -> str:
    return "" if column < 0 else _letters(column // 26 - 1) + ascii_uppercase[column % 26]
