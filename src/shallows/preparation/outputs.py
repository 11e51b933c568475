"""Taking a user's targets: values or class labels, with names and gaps."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, widest_float
from shallows.coding.targets import Label
from shallows.network import Model
from shallows.tables.cells import Cells, Series, category_name, declared_content, interpreted
from shallows.tables.column_kinds import ValueCounts
from shallows.tables.columns import ROWS_AT_ONCE, Column
from shallows.tables.partitions import is_partitioned
from shallows.tables.samples import table_or_array
from shallows.tables.table import Table, column_label

MOST_CLASSES = 1000
"""More distinct labels than this are taken for a mistake, unless the network has that many."""


def choose_outputs(
    y: Any, task: str, backend: Backend
) -> tuple[int, str, tuple[Label, ...] | None]:
    """Return the size and the function of the output layer that suits `y`, and any classes."""
    if isinstance(y, str):
        raise TypeError(
            f"y must be the targets themselves, but is the text {y!r:.60}. For a column of a "
            "table, pass table.drop(columns=name) and table[name]."
        )
    y = table_or_array(y, "y", backend, count_rows=False)
    require_one_kind(y)
    width = y.shape[1] if len(y.shape) > 1 else 1
    if task == "regression" or (task == "auto" and not _holds_labels(y, backend)):
        return width, "purelin", None
    if width == 1:
        classes = _classes_of(y, backend, MOST_CLASSES, may_be_numbers=task != "auto")
        return len(classes), "softmax", classes
    if isinstance(y, Table):
        y = np.asarray(y.numbers([Column()] * width, "y"))
    xp = np if isinstance(y, np.ndarray) or is_partitioned(y) else backend.xp
    totals = xp.sum(y if xp is np else xp.astype(y, widest_float(xp, y)), axis=1)
    return width, "logsig" if xp.any(abs(totals - 1) > 1e-3) else "softmax", None


def target_numbers(
    model: Model, backend: Backend, y: Any, rows: int, role: str
) -> tuple[Model, Array, int | None]:
    """Return the model with the targets' names and classes, and `y` as numbers, NaN if unknown.

    They are samples by outputs, or one column of indices if the last result, the number of
    classes, is not None. Under a logarithmic transform they are the logarithms.
    """
    name, coding = f"{role}y", model.output_scaling
    f, outputs = model.architecture.transfers[-1], coding.count
    if y is None:
        raise TypeError(f"{name} is None, but training needs targets.")
    is_flat = len(np.shape(y)) == 1
    y = table_or_array(y, name, backend)
    if isinstance(y, Table) and outputs > 1 and len(coding.names or ()) > 1:
        y = y.matched(coding.names, name)
    require_one_kind(y)
    shape = (y.shape[0],) if is_flat else tuple(y.shape)
    is_indices = f.fullderiv and outputs > 1 and shape in ((rows,), (rows, 1))
    if not is_indices and (*shape, *[1] * is_flat) != (rows, outputs):
        cure = f"It must be ({rows}, {outputs}), or class indices if the output layer is softmax."
        raise ValueError(
            f"{name} has shape {shape}, but {role}x has {rows} rows and the network has {outputs} "
            "outputs. "
            + (f"Samples are rows here: pass {name}.T." if shape == (outputs, rows) else cure)
        )
    if isinstance(y, Table):
        coding = replace(coding, names=coding.names or y.names)
    elif is_flat:
        y = y[:, None]

    is_binary = len(coding.gain) == 1 and f.output == (0, 1)
    if (
        not coding.classes
        and (is_indices or is_binary)
        and _holds_labels(y, backend, booleans=False)
    ):
        classes = _classes_of(y, backend, max(outputs, MOST_CLASSES), may_be_numbers=False)
        if len(classes) != max(outputs, 2):
            raise ValueError(
                f"{name} has the {len(classes)} classes {list(classes)!r:.200}, but the network "
                f"has {outputs} outputs. Give it one softmax output for each class."
            )
        coding = replace(coding, classes=classes)
    if coding.classes and (is_indices or outputs == 1):
        y = _class_indices(y, backend, coding.classes, name)
    elif isinstance(y, Table):
        y = np.asarray(y.numbers([Column()] * y.shape[1], name))
    if coding.log:  # What is not positive becomes -inf, which is refused, and not NaN.
        xp = np if isinstance(y, np.ndarray) or is_partitioned(y) else backend.xp
        y = xp.log(xp.maximum(y.astype(float) if xp is np else xp.astype(y, xp.float64), 0.0))
        y = y + (coding.excess if xp is np else backend.asarray(coding.excess))
    flat_output = model.flat_output if role else is_flat and not is_indices
    model = replace(model, output_scaling=coding, flat_output=flat_output)
    return model, y, outputs if is_indices else None


def require_one_kind(y: Table | Array) -> None:
    """Refuse a table that has labels beside other columns, unless all are a yes or a no."""
    if not (isinstance(y, Table) and y.shape[1] > 1):
        return
    for index, series in enumerate(y.series()):
        is_typed = declared_content(series) == "number"
        values = [] if is_typed else Cells.of(series[:ROWS_AT_ONCE]).values
        texts = [value for value in values if interpreted(value)[0] == "text"]
        if len(texts) > 1 and all(Column().number(text) is None for text in texts):
            raise ValueError(
                f"y's {column_label(y.names, index)} holds labels, such as {texts[0]!r:.60}, but y "
                "has other columns too. Fit one network to that column, and another to the rest."
            )


def _holds_labels(y: Table | Array, backend: Backend, *, booleans: bool = True) -> bool:
    """Say whether every column of `y` is of text, categories or, if they count, booleans."""
    if not isinstance(y, Table):
        return booleans and y.dtype == (
            np.bool_ if isinstance(y.dtype, np.dtype) else backend.xp.bool
        )

    def holds_labels(series: Series) -> bool:
        values = Cells.of(series[:ROWS_AT_ONCE] if declared_content(series) else series).values
        values = [value for value in values if interpreted(value)[0] != "gap"]
        is_text = any(interpreted(value)[0] == "text" for value in values)
        is_boolean = {*map(type, values)} in ({bool}, {np.bool_})
        return declared_content(series) == "category" or is_text or (booleans and is_boolean)

    return all(map(holds_labels, y.series()))


def _classes_of(y: Any, backend: Backend, most: int, *, may_be_numbers: bool) -> tuple[Label, ...]:
    """Return the distinct labels of one column, sorted."""
    if not isinstance(y, Table):
        y = Table(np.asarray(np.unique(y))[:, None]) if is_partitioned(y) else _on_host(y, backend)
    where = f"y's {column_label(y.names, 0)}" if y.names else "y"
    series = y.series()[0]
    values = ValueCounts(series, where)
    if "text" in values.contents and declared_content(series) is None:
        if not may_be_numbers:
            values.refuse_numbers_as_text()
        values.warn_of_spellings()
    labels = {_label(value) for value in values.counts}
    if any(isinstance(label, str) for label in labels):
        labels = set(map(category_name, labels))
    is_continuous = (
        any(isinstance(label, float) for label in labels) and values.is_nearly_all_distinct
    )
    if not 2 <= len(labels) <= most or is_continuous:
        count = f"over {most:,}" if len(labels) > most else f"{len(labels)}"
        raise ValueError(
            f"{where} has {count} distinct labels, {sorted(labels)[:3]!r:.80}, but classification "
            f"needs from 2 to {most:,} classes that recur. For values, use task='regression'."
        )
    return tuple(sorted(labels))


def _label(value: Any) -> Label:
    """Return a cell as a label. A whole number that a gap has made a float is whole again."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) else category_name(value)


def _class_indices(y: Any, backend: Backend, classes: tuple[Label, ...], name: str) -> Array:
    if not isinstance(y, Table) and classes == tuple(range(len(classes))):
        return y
    if is_partitioned(y):
        return y.map_blocks(
            partial(_indices, classes=classes, name=name), meta=np.empty((0, 1), np.float32)
        )
    series = (y if isinstance(y, Table) else _on_host(y, backend)).series()[0]
    return _indices(series, classes, name)


def _indices(series: Series, classes: tuple[Label, ...], name: str) -> NDArray[np.float32]:
    """Return a column of each label's index among the `classes`, with NaN for a gap."""
    series = series.ravel() if isinstance(series, np.ndarray) else series
    known: dict[Label, int] = {label: index for index, label in enumerate(classes)}
    indices = np.empty((len(series), 1), np.float32)
    for start in range(0, len(series), ROWS_AT_ONCE):
        cells = Cells.of(series[start : start + ROWS_AT_ONCE])
        each = [
            np.nan if interpreted(v)[0] == "gap" else known.get(v, known.get(category_name(v)))
            for v in cells.values
        ]
        if None in each:
            raise ValueError(
                f"{name} has the label {cells.values[each.index(None)]!r:.60}, but the network's "
                f"classes are {list(classes)!r:.200}. To add a class, fit a new network."
            )
        indices[start : start + ROWS_AT_ONCE, 0] = np.array(each)[cells.rows]
    return indices


def _on_host(y: Array, backend: Backend) -> Table:
    return Table((y if isinstance(y, np.ndarray) else backend.to_numpy(y)).reshape(-1, 1))
