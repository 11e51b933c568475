"""A table's time index: its step, whether two of them line up, and how it goes on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from shallows.tables.cells import has_zone

_JITTER = 0.05
"""Steps may differ by this share, as those of rounded times do. A lost row makes it 1."""
_SECOND, _DAY = np.timedelta64(1, "s"), 86_400.0
_MONTH = 2_629_746.0
"""A twelfth of the Gregorian year."""


@dataclass(frozen=True, eq=False)
class Times:
    """When each row of a table was measured.

    Attributes
    ----------
    source : pandas.Index or narwhals.Series
    values : ndarray
        Dates, durations or numbers. A period is its start. With a time zone, rows that are whole
        days apart keep to the local clock, and others to UTC.
    utc : ndarray, optional
        The same in UTC, if they have a time zone.
    seconds : float, optional
        From one row to the next. A month counts as a mean month, and a working day as a day.
    working_days : bool, optional
        Whether daily rows leave out weekends. It is None if they reach no weekend.
    """

    source: Any
    values: NDArray[Any]
    utc: NDArray[Any] | None = None
    seconds: float | None = None
    working_days: bool | None = None

    @classmethod
    def of(cls, source: Any, name: str) -> Times | None:
        """Check an index or a column. One of text or other things gives None."""
        if isinstance(source, nw.Series) and source.implementation.is_pandas():
            source = nw.dependencies.get_pandas().Index(source.to_native())
        if getattr(source, "nlevels", 1) > 1:
            source = _time_level(source, name)
        if source is None or not len(source):
            return None
        values, utc = _clocks(source)
        if values.dtype.kind not in "Mmiuf":
            return None
        if utc is not None and np.ptp(values - values.astype("M8[D]")):
            values = utc
        return cls(source, values, utc, *_step(values, source, name))

    @property
    def is_timed(self) -> bool:
        """Whether these are dates, periods or durations, rather than numbers."""
        return self.values.dtype.kind in "Mm"

    def require_step(self, seconds: float | None, working_days: bool | None, name: str) -> None:
        """Refuse rows that are not as far apart as those that a model was trained on."""
        if not (self.seconds and seconds):
            return
        # Two rows can be both a month and four weeks apart.
        steps = [self.seconds, *(np.diff(self.values) / _SECOND if len(self.values) == 2 else ())]
        is_off = all(abs(step - seconds) > _JITTER * seconds for step in steps)
        if is_off or {self.working_days, working_days} == {True, False}:
            raise ValueError(
                f"{name} has a row every {_in_words(self.seconds, self.working_days)}, but the "
                f"model's step is {_in_words(seconds, working_days)}. Resample it to that."
            )

    def require_same_start(self, other: Times, name: str, other_name: str) -> None:
        """Refuse times which show that the rows of two tables do not line up."""
        kinds = {each.values.dtype.kind if each.is_timed else "f" for each in (self, other)}
        if len(kinds) > 1 or self._is_numbering() or other._is_numbering():
            return
        if not self._is_at(other) and not other._is_at(self):
            if (self.utc is None) != (other.utc is None):
                zoned, plain = (other_name, name) if self.utc is None else (name, other_name)
                raise ValueError(
                    f"{zoned} has times with a time zone, but {plain} has times without, so "
                    f"their rows cannot be lined up. Give {plain} its zone: tz_localize."
                )
            raise ValueError(
                f"{name} starts at {self.source[0]}, but {other_name} at {other.source[0]}. They "
                "need to start at the same time. If the index is not the time, drop it."
            )

    def following(
        self, count: int, seconds: float | None, working_days: bool | None, name: str
    ) -> Any:
        """Return the next `count` times, as `source` has them.

        Where there are too few rows to show the step, it is the one given.
        """
        source, pd = self.source, nw.dependencies.get_pandas()
        if (freq := getattr(source, "freq", None)) is not None:
            extend = pd.date_range if self.values.dtype.kind == "M" else pd.timedelta_range
            extend = pd.period_range if isinstance(source, pd.PeriodIndex) else extend
            later = extend(source[-1], periods=count + 1, freq=freq, name=source.name)
            return later[1:].astype(source.dtype)
        seconds = (seconds if len(self.values) < 3 else None) or self.seconds
        if not seconds:
            raise ValueError(f"{name} has one row, which does not show its time step. Give it two.")
        times = self
        if self.utc is not None and seconds < _DAY:
            times = replace(self, values=self.utc)
        working_days = working_days if self.working_days is None else self.working_days
        return times._as_source(_continued(times.values, count, seconds, bool(working_days)))

    def _as_source(self, values: NDArray[Any]) -> Any:
        """Return times on the clock of `self.values` with the library and dtype of `source`."""
        source, is_utc = self.source, self.values is self.utc
        if isinstance(source, nw.Series):
            column = nw.new_series(source.name, values, backend=source.implementation)
            if zone := getattr(source.dtype, "time_zone", None):
                column = column.dt.replace_time_zone("UTC" if is_utc else zone)
                column = column.dt.convert_time_zone(zone)
            return column.cast(source.dtype)
        index = nw.dependencies.get_pandas().Index(values, name=source.name)
        if source.inferred_type == "date":
            return type(source)(index.date, name=source.name)
        if self.utc is not None:
            zone, first = source[0].tz, np.ones(len(index), dtype=bool)
            index = index.tz_localize("UTC" if is_utc else zone, first, "shift_forward")
            index = index.tz_convert(zone)
        return index.astype(source.dtype)

    def _is_numbering(self) -> bool:
        """Say whether these are the numbers that pandas gives to rows without an index."""
        return self.values.dtype.kind in "iu" and np.array_equal(
            self.values, np.arange(len(self.values))
        )

    def _is_at(self, other: Times) -> bool:
        """Say whether the first of `other` is the first of these times, or lies in that period."""
        start, first = self.values[0], other.values[0]
        if not self.is_timed:
            step = np.ptp(self.values) / max(len(self.values) - 1, 1)
            return bool(abs(float(first) - float(start)) <= _JITTER * step)
        if hasattr(self.source, "end_time"):
            return bool(start <= first <= self.source[0].end_time.to_datetime64())
        if self.utc is None or other.utc is None:
            return bool(self.utc is other.utc and start == first)
        is_local = self.values is not self.utc and other.values is not other.utc
        return bool(self.utc[0] == other.utc[0] or (is_local and start == first))


def _time_level(index: Any, name: str) -> Any:
    """Return the one level of a MultiIndex that varies."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    varying = [level for level in levels if level.nunique() > 1]
    if len(varying) < 2:
        return varying[0] if varying else next((e for e in levels if e.dtype.kind in "Mm"), None)
    # The experiments' level is one that does not hold dates, and else the outermost.
    outer = min(varying, key=lambda level: hasattr(level, "freq"))
    number = next(i for i, level in enumerate(levels) if level is outer)
    raise ValueError(
        f"{name} has a MultiIndex, so its rows may be of several experiments. Give those as a "
        f"list: [each for _, each in {name}.groupby(level={number})]. If it is one experiment, "
        "give it one index of times, or none: reset_index(drop=True)."
    )


def _clocks(source: Any) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return times by the local clock, and in UTC if they have a zone."""
    if isinstance(source, nw.Series):
        local = source.dt.replace_time_zone(None) if has_zone(source) else source
        return local.to_numpy(), source.to_numpy() if has_zone(source) else None
    if hasattr(source, "to_timestamp"):
        source = source.to_timestamp()
    elif source.dtype.kind == "M" or source.inferred_type == "date":
        source = nw.dependencies.get_pandas().DatetimeIndex(source)
    if getattr(source, "tz", None) is None:
        return np.asarray(source), None
    return np.asarray(source.tz_localize(None)), np.asarray(source.tz_convert(None))


def _step(times: NDArray[Any], source: Any, name: str) -> tuple[float | None, bool | None]:
    """Refuse uneven steps. Return their seconds, and whether they leave out weekends."""
    if len(times) < 2:
        return None, None
    is_timed = times.dtype.kind in "Mm"
    steps = np.diff(times) / _SECOND if is_timed else np.diff(times.astype(float))
    usual = float(np.median(np.nan_to_num(steps)))
    uneven = np.flatnonzero(~(np.abs(steps - usual) <= _JITTER * usual) | (steps <= 0))
    if times.dtype.kind == "M" and (steps > _DAY / 2).all():
        months, days = np.unique(np.diff(times.astype("M8[M]")).astype(int)), times.astype("M8[D]")
        is_monthly = len(months) == 1 and abs(usual - months[0] * _MONTH) < 5 * _DAY
        # Rows that are four weeks or 30 days apart fall in one month after another for a while.
        if (
            is_monthly
            and months[0]
            and (np.ptp(steps) or np.equal(_monthly_rules(days), days).all(1).any())
        ):
            return float(months[0] * _MONTH), None
        if np.is_busday(days).all() and (np.busday_count(days[:-1], days[1:]) == 1).all():
            if steps.max() > 2 * _DAY:
                return _DAY, True
        elif not len(uneven) and abs(usual - _DAY) <= _JITTER * _DAY:
            return usual, False
    for row in uneven[:1].tolist():
        raise ValueError(
            f"{name} needs even time steps that run forwards, but its index goes from "
            f"{source[row]} to {source[row + 1]} at row {row + 1}, where the usual step is "
            f"{usual:g}{' s' * is_timed}. Sort and resample it, with NaN for rows that are "
            "missing, or give separate experiments as a list."
        )
    return usual if is_timed else None, None


def _continued(times: NDArray[Any], count: int, seconds: float, working_days: bool) -> Any:
    ahead, last = np.arange(1, count + 1), times[-1]
    if times.dtype.kind == "m" or not (working_days or seconds % _MONTH == 0):
        # The mean step, as that of rounded times is nearer the truth than any one of them.
        span = last - times[0] if len(times) > 1 else np.timedelta64(round(seconds * 1e6), "us")
        whole, rest = divmod(span.astype(np.int64), intervals := max(len(times) - 1, 1))
        later = last + (ahead * whole + ahead * rest // intervals).astype(span.dtype)
        return later.astype(times.dtype)
    days = times.astype("M8[D]")
    if working_days:
        return np.busday_offset(days[-1], ahead, "backward") + (last - days[-1])
    rules = _monthly_rules(days, last.astype("M8[M]") + ahead * round(seconds / _MONTH))
    rule = next((each for each in rules if (each[:-count] == days).all()), rules[1])
    return rule[-count:] + (last - days[-1])


def _monthly_rules(days: NDArray[Any], later_months: Any = ()) -> list[NDArray[Any]]:
    """Return each month's last day, one fixed day, and its last and first working days."""
    months = days.astype("M8[M]")
    day, months = (days - months).max(), np.append(months, np.asarray(later_months, "M8[M]"))
    starts, ends = months.astype("M8[D]"), (months + 1).astype("M8[D]") - 1
    working = np.busday_offset(ends, 0, "backward"), np.busday_offset(starts, 0, "forward")
    return [ends, np.minimum(starts + day, ends), *working]


def _in_words(seconds: float, working_days: bool | None) -> str:
    if working_days:
        return "1 working day"
    for unit, length in ("month", _MONTH), ("day", _DAY):
        if seconds % length == 0:
            return f"{seconds / length:g} {unit}{'s' * (seconds > length)}"
    return f"{seconds:g} s"
