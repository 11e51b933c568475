"""Checking what a user says of the targets, and putting it in the model: signs, bounds, counts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from shallows.data import Dataset
from shallows.network import Model
from shallows.network.monotone import require_rising
from shallows.preparation.first_layer import with_first_layer
from shallows.preparation.intake import require_between
from shallows.tables.columns import Name
from shallows.tables.table import column_label
from shallows.transfer import purelin
from shallows.transfer.links import exp_link


def monotone_signs(model: Model, monotone: Any) -> tuple[int, ...]:
    """Return `Model.monotone` for a user's dict of signs by column."""
    if not isinstance(monotone, Mapping):
        raise TypeError(
            "monotone must be a dict from a column's name or number to 1 or -1, such as "
            f"{{'dose': 1}}; got {monotone!r:.60}."
        )
    columns = model.input_scaling.columns
    signs = [0] * len(columns)
    for index, sign in _by_column(monotone, model.columns, len(columns), "monotone").items():
        where = column_label(model.columns, index)
        if isinstance(sign, bool) or not isinstance(sign, Real) or sign not in (1, -1, 0):
            raise ValueError(f"monotone has {sign!r:.60} for {where}. It must be 1, -1 or 0.")
        if sign and columns[index].kind == "category":
            raise ValueError(
                f"monotone names {where}, but that holds categories, which have no order. Give "
                "it as numbers."
            )
        signs[index] = int(float(sign))
    return tuple(signs) if any(signs) else ()


def with_monotone(model: Model, monotone: Any) -> Model:
    """Return the model that is to keep to these signs."""
    if not (signs := monotone_signs(model, monotone)) or signs == model.monotone:
        return replace(model, monotone=signs)
    require_rising(model.architecture)
    if model.architecture.frozen:
        raise ValueError("monotone sets the signs of every layer's weights, so none can be frozen.")
    coding = model.input_scaling  # A date that the outputs follow can have no cycles.
    is_date = [column.kind == "date" and not column.period for column in coding.columns]
    is_cycle = coding.of_kind("wave") | coding.of_kind("day")
    is_cycle &= (np.array(signs, bool) & is_date)[coding.sources]
    model = with_first_layer(model, coding.narrowed(~is_cycle)) if is_cycle.any() else model
    return replace(model, monotone=signs)


def with_bounds(model: Model, bounds: Any) -> Model:
    """Return the model whose predictions keep within a pair, or within pairs by target."""
    coding = model.output_scaling
    if coding.classes or model.architecture.transfers[-1].fullderiv:
        raise ValueError("bounds is for values, but y holds classes.")
    ends = np.tile([-np.inf, np.inf], (len(coding.gain), 1))
    if isinstance(bounds, Mapping):
        for index, pair in _by_column(bounds, coding.names, coding.count, "bounds").items():
            ends[index] = _pair(pair)
    else:
        ends[:] = _pair(bounds)
    return replace(model, output_scaling=replace(coding, low=ends[:, 0], high=ends[:, 1]))


def for_counts(model: Model) -> Model:
    """Return the model with the output function that Poisson's loss needs."""
    *hidden, last = model.architecture.transfers
    if model.output_scaling.log:
        raise ValueError(
            "loss='poisson' has a logarithm of its own, which allows zeros. Leave out "
            "target_transform='log', or fit a new network."
        )
    if model.output_scaling.classes:
        raise ValueError("loss='poisson' is for values, but y holds classes. Pass it as numbers.")
    if last == exp_link and not model.output_scaling.offset.any():
        return model
    if last != purelin or model.trainer or not model.output_scaling.is_identity:
        raise ValueError(
            "loss='poisson' is for values, and needs a new network with a purelin output layer, "
            f"which it makes exponential. This one has {last.name}, or is trained on another loss."
        )
    return replace(model, architecture=replace(model.architecture, transfers=(*hidden, exp_link)))


def require_possible(data: Dataset, model: Model, role: str = "") -> None:
    """Raise a `ValueError` that names the first target that the model could never predict."""
    coding = model.output_scaling
    if coding.is_bounded:
        must = "be within bounds, or NaN if it is unknown"
        name = f"log({role}y)" if coding.log else f"{role}y"
        require_between(data, name, coding.names, coding.bounds_before_scaling, must)
    if model.loss == "poisson":
        must = "be 0 or more, as loss='poisson' is for counts"
        require_between(data, f"{role}y", coding.names, np.array([[0.0], [np.inf]]), must)


def _by_column(
    items: Mapping[Any, Any], names: Sequence[Name] | None, count: int, option: str
) -> dict[int, Any]:
    """Return a dict whose keys are names or numbers, with each key as its column's number."""
    found = {}
    for key, value in items.items():
        is_number = (
            isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < count
        )
        if not (is_number or key in (names or ())):
            known = f"one of {list(names)!r:.200}, or " if names else ""
            raise ValueError(
                f"{option} names {key!r:.60}, but a key must be {known}a column's number from 0 to "
                f"{count - 1}."
            )
        index = names.index(key) if names and key in names else int(key)
        if index in found:
            raise ValueError(f"{option} names {column_label(names, index)} twice.")
        found[index] = value
    return found


def _pair(pair: Any) -> tuple[float, float]:
    match list(pair) if isinstance(pair, tuple | list | np.ndarray) else None:
        case [Real() | None as low, Real() | None as high]:
            ends = -np.inf if low is None else float(low), np.inf if high is None else float(high)
            if ends[0] < ends[1]:
                return ends
    raise ValueError(
        "bounds must be a pair with the lower first, such as (0, 100) or (0, None), or a dict of "
        f"such pairs by target; got {pair!r:.60}."
    )
