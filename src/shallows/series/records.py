"""Checking a user's records: their experiments, numbers, columns, gaps and time index."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from shallows.backend import Backend, Numbers
from shallows.backend.intake import real_array
from shallows.series.labels import Labels
from shallows.tables.cells import is_zoned
from shallows.tables.table import Table, as_frame_or_series

_JITTER = 0.05
"""Steps may differ by this share, as those of rounded times do. A lost row makes it 1."""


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
    times : ndarray, optional
        A table's index, or its column of dates.
    seconds : float, optional
        From one row to the next, if `times` are dates or durations that keep to the clock.
    backend : Backend, optional
        Whose array it was, unless it was on the host.
    has_zone : bool
        Whether `times` were given with a time zone.
    """

    name: str
    values: Numbers
    is_flat: bool = False
    columns: tuple[str, ...] | None = None
    times: NDArray[Any] | None = None
    seconds: float | None = None
    backend: Backend | None = None
    has_zone: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of(cls, data: Any, name: str) -> Signal:
        """Check an array, a list of rows, a series or a table."""
        data, columns, times = as_frame_or_series(data), None, None
        if (table := Table.of(data)) and not nw.dependencies.is_into_series(data):
            data, columns, times = _from_table(table, name)
        elif table:
            if (dtype := table.series()[0].dtype) in (nw.String, nw.Categorical, nw.Enum):
                raise _not_numbers(name, "it", dtype)
            data = table.series()[0].cast(nw.Float64).to_numpy() if dtype.is_integer() else data
            times, columns = nw.maybe_get_index(table.frame), _names(table.names or ())
        has_zone = times is not None and len(times) > 0 and is_zoned(times[0])
        if times is not None:
            times = _as_array(times)
        seconds = None if times is None else _step(times, name)

        array, backend = real_array(data, name)
        if backend is None or isinstance(array, np.ndarray):
            backend = None
        else:
            array = backend.to_numpy(array)
        if array.ndim not in (1, 2):
            raise ValueError(
                f"{name} has shape {array.shape}, but must have a row for each time step and a "
                "column for each signal. Give several experiments as a list of arrays."
            )
        values = np.asarray(array[:, None] if array.ndim == 1 else array, dtype=np.float64)
        for row in np.flatnonzero(np.isinf(values).any(axis=1))[:1]:
            raise ValueError(f"{name} is infinite in row {row}. Mark a bad reading with NaN.")
        return cls(name, values, array.ndim == 1, columns, times, seconds, backend, has_zone)

    @classmethod
    def none(cls, rows: int) -> Signal:
        """Return the inputs of a system that has none."""
        return cls("x", np.empty((rows, 0)))

    def matching(
        self, width: int, columns: tuple[str, ...] | None, seconds: float | None
    ) -> Numbers:
        """Return the values, if these are the columns and the time step that a model has."""
        values = self.values
        if columns and self.columns and not self.is_flat:
            if missing := [each for each in columns if each not in self.columns]:
                raise ValueError(
                    f"{self.name} has the columns {list(self.columns)}, but the model needs "
                    f"{list(columns)}. Add {missing}."
                )
            values = values[:, [self.columns.index(each) for each in columns]]
        if values.shape[1] != width:
            cure = f"pass {self.name}.T" if len(values) == width else f"give it {width}"
            raise ValueError(
                f"{self.name} has {values.shape[1]} columns, but the model has {width}. "
                + (f"Rows are time steps: {cure}." if width else f"Pass {self.name}=None.")
            )
        if seconds and self.seconds and abs(self.seconds - seconds) > _JITTER * seconds:
            raise ValueError(
                f"{self.name} has a row every {self.seconds:g} s, but the model's step is "
                f"{seconds:g} s. Resample it to that."
            )
        return values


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
    return Labels(x.columns, y.columns, x.seconds or y.seconds)


def matched(
    x: Signal, y: Signal, inputs: int, outputs: int, labels: Labels
) -> tuple[Numbers, Numbers]:
    """Return an experiment's values in a model's order of columns, if they are the model's."""
    return (
        x.matching(inputs, labels.inputs, labels.seconds),
        y.matching(outputs, labels.outputs, labels.seconds),
    )


def require_same_start(x: Signal, y: Signal) -> None:
    """Refuse tables whose dates show that their rows do not line up."""
    if x.times is None or y.times is None or not {x.times.dtype.kind, y.times.dtype.kind} <= {"M"}:
        return
    if len(x) and len(y) and x.has_zone != y.has_zone:
        zoned, other = (x, y) if x.has_zone else (y, x)
        raise ValueError(
            f"{zoned.name} has times with a time zone, but {other.name} has times without, so "
            f"their rows cannot be lined up. Give {other.name} its zone: tz_localize."
        )
    if len(x) and len(y) and x.times[0] != y.times[0]:
        raise ValueError(
            f"{x.name} starts at {x.times[0]}, but {y.name} at {y.times[0]}. They need to start "
            "at the same time."
        )


def _from_table(table: Table, name: str) -> tuple[Numbers, tuple[str, ...] | None, Any]:
    """Return a table's numbers, their names, and its column of dates or else its index."""
    times, columns, signals = nw.maybe_get_index(table.frame), [], []
    for column, series in zip(table.names or (), table.frame.iter_columns(), strict=True):
        if series.dtype.is_temporal():
            times = series
        elif series.dtype.is_numeric() or series.dtype == nw.Boolean:
            columns.append(column)
            signals.append(series.cast(nw.Float64).to_numpy())
        else:
            raise _not_numbers(name, f"its column {column!r}", series.dtype)
    values = np.array(signals, dtype=np.float64).reshape(len(signals), table.shape[0])
    return values.T, _names(columns), times


def _not_numbers(name: str, part: str, dtype: object) -> TypeError:
    return TypeError(
        f"{name} must hold numbers, but {part} is {type(dtype).__name__}. Drop it, code it as "
        "numbers, or if it holds the times, parse them as dates."
    )


def _names(columns: Sequence[Any]) -> tuple[str, ...] | None:
    """Return names that columns can be matched by, or None."""
    is_usable = all(isinstance(c, str) for c in columns) and 0 < len({*columns}) == len(columns)
    return tuple(columns) if is_usable else None


def _as_array(times: Any) -> NDArray[Any] | None:
    """Return dates, durations or numbers, or None for an index of anything else."""
    pd = nw.dependencies.get_pandas()
    if pd and isinstance(times, pd.PeriodIndex):  # Periods are counted.
        return np.asarray(times.asi8)
    if pd and isinstance(times, pd.DatetimeIndex) and times.tz:
        # Whole days keep to the local clock, and hours to UTC.
        is_daily = (times == times.normalize()).all()
        times = times.tz_localize(None) if is_daily else times.tz_convert(None)
    array = times.to_numpy() if isinstance(times, nw.Series) else np.asarray(times)
    return array if array.dtype.kind in "Mmiuf" else None


def _step(times: NDArray[Any], name: str) -> float | None:
    """Refuse uneven steps, and return their length in seconds if they have one."""
    if len(times) < 2:
        return None
    is_timed = times.dtype.kind in "Mm"
    steps = np.diff(times) / np.timedelta64(1, "s") if is_timed else np.diff(times.astype(float))
    usual = float(np.median(np.nan_to_num(steps)))
    uneven = np.flatnonzero(~(np.abs(steps - usual) <= _JITTER * usual) | (steps <= 0))
    if not len(uneven):
        return usual if is_timed else None
    if usual > 0 and times.dtype.kind == "M" and _keeps_to_the_calendar(times):
        return None
    row = uneven[0]
    raise ValueError(
        f"{name} needs even time steps that run forwards, but its index goes from {times[row]} to "
        f"{times[row + 1]} at row {row + 1}, where the usual step is {usual:g}{' s' * is_timed}. "
        "Sort and resample it, with NaN for rows that are missing, or give separate experiments "
        "as a list."
    )


def _keeps_to_the_calendar(times: NDArray[Any]) -> bool:
    """Say whether dates are a fixed number of months apart, or are each working day."""
    months, days = times.astype("datetime64[M]"), times.astype("datetime64[D]")
    if np.isnat(times).any():
        return False
    steps = np.unique(np.diff(months).astype(int))
    is_working = np.is_busday(days).all() and (np.busday_count(days[:-1], days[1:]) == 1).all()
    return bool(is_working or (len(steps) == 1 and steps[0] > 0))
