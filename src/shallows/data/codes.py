"""Finding the values that cannot be readings: loggers' fault codes, and grossly large ones."""

from __future__ import annotations

import math
import re
from itertools import pairwise

import numpy as np

from shallows.backend import Mask, Numbers

_CODE = re.compile(r"99+(\.9+|\.25)?|3276[78]|65535")
"""What loggers write for a lost reading: nines, or the limits of 16 bits."""
GAP = 3.0
"""A code or a slip is so many times as far out as the next. Clean errors seldom leave even 2."""
_GROSS = 100.0
"""Any other value has to leave two orders of magnitude, which lognormal ones rarely do."""
FEW = 12
"""Fewer distinct values are labels, such as ratings from 0 to 10, or too few to show a spread."""


def gross_values(y: Numbers) -> Mask:
    """Mark the cells that are codes or out of all proportion, each in its own column."""
    is_gross = np.zeros(y.shape, dtype=bool)
    for column in np.flatnonzero(_may_be_gross(y)):
        is_gross[:, column] = _gross(y[:, column])
    return is_gross


def fault_codes(signals: Numbers) -> Mask:
    """Mark the gross cells of a time series, where a signal has only codes or one such value.

    Others that differ from each other are kept, since they may be the response to an impulse.
    """
    is_gross = gross_values(signals)
    values = (np.unique(signals[far, k]) for k, far in enumerate(is_gross.T))
    return is_gross & [len(each) == 1 or all(map(_is_code, each)) for each in values]


def _is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{abs(value):.7g}"))


def _may_be_gross(y: Numbers) -> Mask:
    """Say which columns `_gross` could find anything in. That takes long on very many."""
    ordered, columns = np.sort(y, axis=0), np.arange(y.shape[1])
    middle = ordered[np.sum(~np.isnan(y), axis=0) // 2, columns]
    sizes = np.nan_to_num(abs(y - middle))
    far, largest = abs(y[sizes.argmax(axis=0), columns]), sizes.max(axis=0)
    following = np.where(sizes < largest, sizes, 0).max(axis=0)
    is_code = [each >= 99 and _is_code(each) for each in far.tolist()]
    return np.asarray((largest > _GROSS * following) | is_code)


def _gross(y: Numbers) -> Mask:
    """Mark the farthest values, if they are codes or out of all proportion to the rest."""
    if not len(known := np.sort(y[~np.isnan(y)])):
        return np.zeros(len(y), dtype=bool)
    middle, (values, counts) = known[len(known) // 2], np.unique(known, return_counts=True)
    sizes, limit, allowed = abs(values - middle), math.inf, math.inf
    order = np.argsort(-sizes)
    for this, following in pairwise(order):
        if is_code := _is_code(values[this]):
            allowed = min(allowed, sizes[this] / GAP)
        elif len(values) >= FEW and (counts[this] == 1 or abs(values[this]) > _GROSS**3):
            # If the rest span orders of magnitude, as beside a narrow peak, the gap must span more.
            halfway = math.sqrt(sizes[this]) * math.sqrt(sizes[order[len(order) // 2]])
            allowed = min(allowed, sizes[this] / _GROSS, halfway)
        else:
            break
        if sizes[following] < allowed:
            limit = sizes[this]
        elif not is_code:
            break
    return np.asarray(abs(y - middle) >= limit)
