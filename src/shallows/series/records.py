"""Checking a user's records: their experiments, numbers, columns and gaps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from shallows.backend import Backend, Numbers
from shallows.backend.intake import real_array
from shallows.series.labels import Labels
from shallows.tables.columns import Column
from shallows.tables.one_row import owner_of
from shallows.tables.samples import table_or_array
from shallows.tables.table import Table, as_frame_or_series
from shallows.tables.times import Times


@dataclass(frozen=True, eq=False)
class Signal:
    """The inputs or the outputs of one experiment, on the host.

    Attributes
    ----------
    name : str
        What errors call it.
    values : ndarray
        Rows by columns, with NaN for a gap.
    is_flat : bool
        Whether it was given in one dimension.
    columns : tuple of str, optional
    times : Times, optional
        A table's column of dates, or else its index.
    backend : Backend, optional
        Whose array it was, unless it was on the host.
    table : Table, optional
        What it was read from.
    """

    name: str
    values: Numbers
    is_flat: bool = False
    columns: tuple[str, ...] | None = None
    times: Times | None = None
    backend: Backend | None = None
    table: Table | None = None

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of(cls, data: Any, name: str) -> Signal:
        """Check an array, a list of rows, a series or a table."""
        data, columns, times, table = as_frame_or_series(data), None, None, None
        array = table_or_array(data, name, owner := owner_of(data), count_rows=False)
        if len(array.shape) not in (1, 2):
            raise ValueError(
                f"{name} has shape {tuple(array.shape)}, but must have a row for each time step "
                "and a column for each signal. Give several experiments as a list of arrays."
            )
        if isinstance(array, Table):
            is_array = isinstance(array.frame, np.ndarray)
            is_flat = np.ndim(data) < 2 if is_array else nw.dependencies.is_into_series(data)
            table, (array, columns, times) = array, _from_table(array, name, not is_flat)
            array = array[:, 0] if is_flat else array
        array = owner.to_numpy(array) if owner else real_array(array, name)[0]
        values = np.asarray(array[:, None] if array.ndim == 1 else array, dtype=np.float64)
        for row in np.flatnonzero(np.isinf(values).any(axis=1))[:1]:
            raise ValueError(f"{name} is infinite in row {row}. Mark a bad reading with NaN.")
        return cls(name, values, array.ndim == 1, columns, times, owner, table)

    @classmethod
    def none(cls, rows: int) -> Signal:
        """Return the inputs of a system that has none."""
        return cls("x", np.empty((rows, 0)))

    def matching(self, width: int, columns: tuple[str, ...] | None, labels: Labels) -> Numbers:
        """Return the values, if these are the columns and the time step that a model has."""
        values = self.values
        if not self.is_flat:
            values = Table(values, self.columns).matched(columns, self.name).frame
        if values.shape[1] != width:
            cure = f"pass {self.name}.T" if len(values) == width else f"give it {width}"
            raise ValueError(
                f"{self.name} has {values.shape[1]} columns, but the model has {width}. "
                + (f"Rows are time steps: {cure}." if width else f"Pass {self.name}=None.")
            )
        if self.times:
            self.times.require_step(labels.seconds, labels.working_days, self.name)
        return values

    def like(self, values: Numbers, later: Any, columns: tuple[str, ...] | None) -> Any:
        """Return a model's outputs, which it calls `columns`, as this table at `later` times."""
        assert self.table
        frame, names = self.table.frame, self.table.names
        if self.is_flat:
            return type(frame.to_native()["values"])(values, later, name=names and names[0])
        schema = frame.schema
        dates = [name for name, dtype in schema.items() if dtype.is_temporal()][-1:]
        if not (columns and self.columns):
            columns = tuple(name for name, dtype in schema.items() if not dtype.is_temporal())
        found = dict(zip(columns, values.T, strict=True)) | dict.fromkeys(dates, later)
        found = {name: found[name] for name in schema if name in found}
        if not frame.implementation.is_pandas():
            return nw.from_dict(found, backend=frame.implementation).to_native()
        index = range(len(self), len(self) + len(later)) if dates else later
        return type(frame.to_native())(found, index)


def is_several(data: Any) -> bool:
    """Say whether `data` is a list of experiments, rather than one experiment's list of rows."""
    if not isinstance(data, list | tuple) or not data:
        return False
    if all(isinstance(each, list | tuple) for each in data):
        return len({len(each) for each in data}) > 1 or _is_nested(data[0])
    return all(isinstance(each, list | tuple) or np.shape(each) for each in data)


def _is_nested(rows: Any) -> bool:
    return bool(rows) and isinstance(rows[0], list | tuple)


def experiments(x: Any, y: Any, y_name: str = "y") -> list[tuple[Signal | None, Signal | None]]:
    """Pair each experiment's inputs with its outputs. Either may be None throughout."""

    def signals(data: Any, name: str) -> list[Signal | None]:
        if is_several(data):
            return [Signal.of(each, f"{name}[{i}]") for i, each in enumerate(data)]
        return [] if data is None else [Signal.of(data, name)]

    xs, ys = signals(x, "x"), signals(y, y_name)
    if xs and ys and len(xs) != len(ys):
        raise ValueError(
            f"x has {len(xs)} experiments, but {y_name} has {len(ys)}. Give each as one array, or "
            "each as a list with an array for every experiment."
        )
    count = max(len(xs), len(ys), 1)
    return list(zip(xs or [None] * count, ys or [None] * count, strict=True))


def measured(x: Any, y: Any) -> list[tuple[Signal, Signal]]:
    """Return experiments whose inputs and outputs were both measured, row for row."""
    pairs = []
    for inputs, outputs in experiments(x, y):
        if outputs is None:
            raise ValueError(
                "y is None, but the measured outputs are needed here. To run the model without "
                "them, call simulate(x, y_start)."
            )
        inputs = Signal.none(len(outputs)) if inputs is None else inputs
        if len(inputs) != len(outputs):
            raise ValueError(
                f"{inputs.name} has {len(inputs)} rows, but {outputs.name} has {len(outputs)}. "
                "Rows are time steps, so they need the same number."
            )
        require_same_start(inputs, outputs)
        pairs.append((inputs, outputs))
    return pairs


def labels_of(x: Signal, y: Signal) -> Labels:
    """Return what a model is to remember of an experiment's tables."""
    times = next((each for each in (x.times, y.times) if each and each.seconds), None)
    return Labels(x.columns, y.columns, *((times.seconds, times.working_days) if times else ()))


def matched(
    x: Signal, y: Signal, inputs: int, outputs: int, labels: Labels
) -> tuple[Numbers, Numbers]:
    """Return an experiment's values in a model's order of columns, if they are the model's."""
    sides = (
        (x, labels.inputs, labels.outputs, "output"),
        (y, labels.outputs, labels.inputs, "input"),
    )
    for signal, own, others, role in sides:
        for column in {*(signal.columns or ())} & {*(others or ())} - {*(own or ())}:
            if signal.values.shape[1] == 1:
                raise ValueError(
                    f"{signal.name} is named {column!r}, which is the model's {role}. Check the "
                    "order of the arguments, or if they are right, rename it."
                )
    return x.matching(inputs, labels.inputs, labels), y.matching(outputs, labels.outputs, labels)


def require_same_start(x: Signal, y: Signal) -> None:
    """Refuse tables whose times show that their rows do not line up."""
    if x.times and y.times:
        x.times.require_same_start(y.times, x.name, y.name)


def _from_table(
    table: Table, name: str, is_frame: bool
) -> tuple[Numbers, tuple[str, ...] | None, Times | None]:
    """Return a table's numbers, any names to match them by, and its dates or else its index."""
    if isinstance(table.frame, np.ndarray):
        return np.asarray(table.numbers([Column()] * table.shape[1], name)), None, None
    times, names, signals = nw.maybe_get_index(table.frame), [], []
    for label, series in zip(table.names or [None] * table.shape[1], table.series(), strict=True):
        if series.dtype.is_temporal() and is_frame:
            times = series
        elif series.dtype.is_numeric() or series.dtype in (nw.Boolean, nw.Object, nw.Unknown):
            signals.append(
                Column().numbers(series, f"{name}'s column {label!r}" if is_frame else name)
            )
            names.append(label)
        else:
            part = f"its column {label!r}" if is_frame else "it"
            raise TypeError(
                f"{name} must hold numbers, but {part} is {type(series.dtype).__name__}. Drop it, "
                "code it as numbers, or if it holds the times, parse them as dates."
            )
    is_named = {*map(type, names)} == {str} and len({*names}) == len(names)
    values = np.array(signals, dtype=np.float64).reshape(len(signals), table.shape[0]).T
    return values, tuple(map(str, names)) if is_named else None, Times.of(times, name)
