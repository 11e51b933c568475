"""A network as a workbook of live formulas."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from shallows.arguments import whole_number
from shallows.backend import backend_of
from shallows.export.lowering import lowered, network_of
from shallows.export.xlsx_row import LISTS, Row
from shallows.files import write_file
from shallows.tables.cells import Cells, category_name, interpreted
from shallows.tables.columns import Column
from shallows.tables.samples import column_names, input_samples
from shallows.tables.table import Table, column_label

_MOST_ROWS = 1_048_575  # Below the headings.
_EPOCH = 25_569  # The number that spreadsheets have for 1970-01-01.
_FORMATS = {"date": "yyyy-mm-dd", "category": "@"}  # Text stays as it is typed, even "1-2".


def to_xlsx(net: Any, path: str | os.PathLike[str], *, x: Any = None, rows: int = 100) -> None:
    """Write a workbook in which each row of inputs gets its prediction by live formulas.

    Type a category as its text and a date as a date, and leave a gap empty. Beside the inputs are
    the outputs, a classifier's label, ``in_range``, and ``check``, which names any cell that cannot
    be read. To get more rows, select the whole of the last one and fill down. This needs the
    ``xlsx`` extra.

    Parameters
    ----------
    net : Network, Ensemble or fitted estimator
    path : str or path-like
        The file to write. If the export fails, a file that is there stays as it was.
    x : array-like or table, optional
        Inputs for the first rows, as ``net(x)`` takes them.
    rows : int
        How many rows have formulas, unless `x` has more.

    Examples
    --------
    >>> import pathlib, tempfile, zipfile, shallows as sh
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "density.xlsx")
    ...     to_xlsx(sh.Network([2, 3, 1]), path, x=[[350, 2.5]], rows=10)
    ...     zipfile.is_zipfile(path)
    True
    """
    program = lowered(network_of(net).model, "in_range")
    try:
        import xlsxwriter
    except ImportError as error:
        raise ImportError(
            'to_xlsx needs XlsxWriter, from the extra xlsx: pip install ".[xlsx]"'
        ) from error
    columns = program.legend.columns
    given = [] if x is None else _cells(x, columns)
    if (rows := max([whole_number("rows", rows), *map(len, given)])) > _MOST_ROWS:
        raise ValueError(f"A sheet has room for {_MOST_ROWS:,} rows, but {rows:,} were asked for.")
    row = Row(program)
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        book.set_properties({"comments": program.legend.summary})
        sheet = _laid_out(book, row, columns)
        for i, cells in enumerate(given):
            _write_column(sheet, i, cells, 1)
        for r in range(1, rows + 1):
            for i, formula in row.formulas.items():
                # With no stored result, LibreOffice computes it on opening. Excel always does.
                sheet.write_formula(r, i, formula.replace("#", str(r + 1)), None, "")
        if row.lists:
            (lists := book.add_worksheet(LISTS)).protect()  # Their order is part of the network.
            for i, items in enumerate(row.lists):
                _write_column(lists, i, items, 0)
    write_file(path, content.getvalue())


def _laid_out(book: Any, row: Row, columns: Sequence[Column]) -> Any:
    """Return the first sheet, with its headings and formats."""
    sheet = book.add_worksheet("Predictions")
    sheet.freeze_panes(1, 0)
    sheet.set_row(0, None, book.add_format({"bold": True, "bottom": 1}))
    for i, heading in enumerate(row.headings):
        _write_column(sheet, i, [heading], 0)
    for i, heading in enumerate(row.headings[: row.shown]):
        style = {"bg_color": "#EAF1FB"}
        if i < len(columns):
            style = {"num_format": _FORMATS.get(columns[i].kind, "General")}
        width = 30 if i == row.shown - 1 else min(max(len(heading) + 2, 12), 40)
        sheet.set_column(i, i, width, book.add_format(style))
    sheet.set_column(row.shown, len(row.headings) - 1, 12, book.add_format({"font_color": "gray"}))
    for i, source in row.choices.items():
        choice = {"validate": "list", "source": f"={source}", "show_error": False}
        sheet.data_validation(1, i, _MOST_ROWS, i, choice)
    return sheet


def _write_column(sheet: Any, column: int, items: Sequence[object], first: int) -> None:
    """Write numbers and booleans as they are, None as nothing, and all else as inert text."""
    for r, item in enumerate(items, first):
        if isinstance(item, bool | int | float):
            sheet.write(r, column, item)
        elif item is not None:
            text = str(item).encode(errors="replace").decode()
            if text.startswith("<r>"):  # XlsxWriter would take it for its own markup.
                sheet.write_rich_string(r, column, text[0], text[1], text[2:])
            else:
                sheet.write_string(r, column, text)


def _cells(x: Any, columns: Sequence[Column]) -> list[list[object]]:
    """Return each column of `x` as a user would type it."""
    table = input_samples(x, columns, None, "x")
    if not isinstance(table, Table):
        backend = None if isinstance(table, np.ndarray) else backend_of(table)
        table = Table(backend.to_numpy(table) if backend else np.asanyarray(table))
    found, names = list[list[object]](), column_names(columns)
    for i, (column, series) in enumerate(zip(columns, table.series(), strict=True)):
        where = f"x's {column_label(names, i)}"
        numbers = column.numbers(series, where).astype(float) + _EPOCH * (column.kind == "date")
        if np.isinf(numbers).any():
            raise ValueError(f"{where} has an infinite number, which a sheet cannot hold.")
        if column.kind in ("number", "date"):
            found.append([None if math.isnan(each) else each for each in numbers.tolist()])
        else:
            cells = Cells.of(series)
            texts = [None if interpreted(a)[0] == "gap" else category_name(a) for a in cells.values]
            found.append([texts[k] for k in cells.rows])
    return found
