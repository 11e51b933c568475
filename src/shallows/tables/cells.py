"""The cells of one column of a table, in one form whichever library the table comes from."""

from __future__ import annotations

import datetime
import math
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

Series: TypeAlias = Any
"""One column of a table: a narwhals series, or a 1-D NumPy array, which may be masked."""
Content: TypeAlias = Literal["gap", "number", "date", "text", "other"]

_EPOCH, _DAY = np.datetime64(0, "D"), np.timedelta64(1, "D")
_TOO_WIDE = nw.Int128, nw.UInt128
"""NumPy has no such integers."""
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?")


@dataclass(frozen=True)
class Cells:
    """A column's distinct values and, for each row, which of them it has."""

    values: list[Any]
    rows: NDArray[np.intp]

    @classmethod
    def of(cls, series: Series) -> Cells:
        """Read a column. Nulls and masked cells become None."""
        if isinstance(series, np.ndarray):
            is_null = np.ma.getmaskarray(series)
            array = np.ma.getdata(series)[~is_null]
        else:
            # Beside a null, large integers would be rounded to make room for a NaN.
            is_null, known = series.is_null().to_numpy(), series.drop_nulls()
            is_wide = series.dtype in _TOO_WIDE
            array = np.array(known.to_list(), dtype=object) if is_wide else known.to_numpy()
        items = list(array) if array.dtype.kind in "Mm" else array.tolist()
        if is_null.any():
            values = iter(items)
            items = [None if each else next(values) for each in is_null.tolist()]
        try:
            places = {value: place for place, value in enumerate(dict.fromkeys(items))}
        except TypeError:  # Lists and the like, which the caller refuses with their row.
            return cls(items, np.arange(len(items)))
        return cls(list(places), np.fromiter(map(places.__getitem__, items), np.intp, len(items)))


def declared_content(series: Series) -> Literal["number", "date", "category"] | None:
    """Say what a column's dtype promises, or None if its cells must be looked at."""
    dtype = series.dtype
    if isinstance(series, np.ndarray):
        return "date" if dtype.kind == "M" else "number" if dtype.kind in "biufm" else None
    if dtype in (nw.Categorical, nw.Enum):
        return "category"
    if dtype in (nw.Datetime, nw.Date):
        return "date"
    return "number" if dtype.is_numeric() or dtype in (nw.Boolean, nw.Duration) else None


def typed_numbers(series: Series) -> NDArray[Any] | None:
    """Return a column of numbers or dates as real numbers, uncopied if it can be, else None."""
    if declared_content(series) not in ("number", "date"):
        return None
    if not isinstance(series, np.ndarray) and series.dtype in _TOO_WIDE:
        series = series.cast(nw.Float64)
    array = series if isinstance(series, np.ndarray) else series.to_numpy()
    if array.dtype.kind not in "biufMm":
        return None
    numbers = _from_time(array) if array.dtype.kind in "Mm" else array
    return np.where(array.mask, np.nan, numbers) if np.ma.is_masked(array) else np.asarray(numbers)  # type: ignore[union-attr]


def interpreted(value: Any) -> tuple[Content, float]:
    """Return what a cell holds, and its number: days since 1970, or seconds for a duration."""
    if isinstance(value, str | bytes):
        return "text" if value.strip() else "gap", math.nan
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return "gap", math.nan
    if hasattr(value, "to_timestamp"):  # A period of pandas, such as a month.
        value = value.to_timestamp()
    if is_zoned(value):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    content: Content = "number"
    if isinstance(value, datetime.date | np.datetime64):
        content, number = "date", float(_from_time(np.datetime64(value)))
    elif isinstance(value, datetime.timedelta | np.timedelta64):
        number = float(_from_time(np.timedelta64(value)))
    elif isinstance(value, datetime.time):
        number = 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    elif isinstance(value, Real | Decimal | np.bool_):
        number = float(value)
    else:
        return "other", math.nan
    return "gap" if math.isnan(number) else content, number


def category_name(value: Any) -> str:
    """Return the text that a category is known by, which is the same for 4, 4.0 and " 4"."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    return unicodedata.normalize("NFC", str(value).strip())


def folded(name: str) -> str:
    """Return a category's name without what formats differ in: case, and zeros that say nothing."""
    if name.isdecimal():
        return name.lstrip("0")
    if moment := _MOMENT.fullmatch(name):
        return re.sub(r"\D", "", moment[0]).rstrip("0").ljust(8, "0") + " as a time"
    return name.casefold()


def has_zone(series: Series) -> bool:
    """Say whether a column's dtype is one of dates with a time zone."""
    return getattr(series.dtype, "time_zone", None) is not None


def is_zoned(value: Any) -> bool:
    """Say whether a cell is a date with a time zone."""
    return isinstance(value, datetime.datetime) and value.tzinfo is not None


def _from_time(times: Any) -> Any:
    return (times - _EPOCH) / _DAY if times.dtype.kind == "M" else times / np.timedelta64(1, "s")
