"""Putting a user's `periods` in the model, and refusing what cannot hold of an angle."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from shallows.arguments import number_within
from shallows.backend import Array, Backend
from shallows.coding import Scaling, TargetCoding
from shallows.coding.angles import Angle, lifted
from shallows.network import Model
from shallows.network.initialisation import random_start
from shallows.tables.columns import Column, Name
from shallows.tables.partitions import is_partitioned, map_rows
from shallows.tables.samples import column_names
from shallows.tables.table import column_label, is_numbering


def with_periods(
    model: Model, columns: Sequence[Column], y: Array, backend: Backend, periods: Any
) -> tuple[Model, tuple[Column, ...]]:
    """Return the model with these periods for its targets `y`, and the columns with theirs.

    If `periods` is None, those that the model has are kept.
    """
    coding, names = model.output_scaling, column_names(columns)
    own = {
        "x": {i: c.period for i, c in enumerate(model.input_scaling.columns) if c.period},
        "y": {angle.target: angle.period for angle in coding.angles},
    }
    sides = {"x": (names, len(columns)), "y": (coding.names, coding.count)}
    asked = own if periods is None else _by_side(periods, sides)
    for side, scaled in ("x", "input"), ("y", "output"):
        if asked[side] != own[side] and scaled not in model.awaits_scaling:
            raise ValueError(
                f"periods gives {side}'s columns {asked[side]}, but the network has {own[side]}. "
                "They shape its layers, so only a new network with scale=True can take others."
            )
    for index in asked["x"]:
        if columns[index].kind == "category":
            raise ValueError(
                f"periods names {column_label(names, index)}, but that holds categories. Give it "
                "as numbers."
            )
    if asked["y"] != own["y"]:
        model = _with_angles(model, y, backend, asked["y"])
    wanted = ((each, asked["x"].get(index)) for index, each in enumerate(columns))
    return model, tuple(
        c if c.period == period else replace(c, period=period) for c, period in wanted
    )


def lifted_targets(y: Array, backend: Backend, angles: Sequence[Angle]) -> Array:
    """Return `y` as training has it, wherever it is."""
    if not angles:
        return y
    if is_partitioned(y):
        return map_rows(lambda rows: lifted(np, rows, angles), y)
    return lifted(np if isinstance(y, np.ndarray) else backend.xp, y, angles)


def require_no_order(model: Model, loss: str) -> None:
    """Refuse a constraint or a loss that takes what wraps round for an ordinary number."""
    coding, columns = model.output_scaling, model.input_scaling.columns
    for index, sign in enumerate(model.monotone):
        if sign and columns[index].period:
            raise ValueError(
                f"monotone and periods both name {column_label(model.columns, index)}, but what "
                "returns to its start cannot only rise or only fall. Leave it out of one."
            )
    for target, *_ in coding.angles:
        conflicts = {
            "monotone": bool(model.monotone),
            "bounds": np.isfinite([coding.low[target], coding.high[target]]).any(),
            f"loss={loss!r}": loss not in ("mse", "huber", "mae"),
        }
        for option in filter(conflicts.get, conflicts):
            raise ValueError(
                f"y's {column_label(coding.names, target)} has a period, so it is learnt as a sine "
                f"and a cosine, to which {option} cannot apply. Leave that out, or fit a separate "
                "network to the other targets."
            )


def _by_side(
    periods: Any, sides: Mapping[str, tuple[tuple[Name, ...] | None, int]]
) -> dict[str, dict[int, float]]:
    """Return the periods of x and of y by column, given each side's names and width."""
    if not isinstance(periods, Mapping):
        raise TypeError(
            "periods must be a dict from an input or a target to its period, such as "
            f"{{'heading': 360}}, or {{'y': 360}} for every target; got {periods!r:.60}."
        )
    found: dict[str, dict[int, float]] = {"x": {}, "y": {}}
    for key, period in periods.items():
        meant = {side: each for side in sides if (each := _columns(key, side, *sides[side]))}
        has_names = bool(sides["y"][0]) and not is_numbering(sides["y"][0])
        if key == "y" and not (meant and has_names):
            meant["y"] = list(range(sides["y"][1]))
        if len(meant) > 1:
            raise ValueError(
                f"periods names {key!r:.60}, which could be an input or a target. Write "
                f"('x', {meant['x'][0]}) for the input, or ('y', {meant['y'][0]}) for the target."
            )
        if not meant:
            known = [
                n for names, _ in sides.values() if not is_numbering(names) for n in names or ()
            ]
            raise ValueError(
                f"periods names {key!r:.60}, but a key must be "
                + f"one of {known!r:.200}, " * bool(known)
                + f"an input's number from 0 to {sides['x'][1] - 1}, 'y' for every target, or "
                f"('y', k) for target k, from 0 to {sides['y'][1] - 1}."
            )
        ((side, indices),) = meant.items()
        for index in indices:
            if index in found[side]:
                where = column_label(sides[side][0], index)
                raise ValueError(f"periods names {side}'s {where} twice.")
            found[side][index] = number_within(f"periods[{key!r:.60}]", period, ends="()")
    return found


def _columns(key: Any, side: str, names: tuple[Name, ...] | None, count: int) -> list[int]:
    """Return the column of one side that a key names, if any. A bare number is an input's."""
    is_explicit = isinstance(key, tuple) and len(key) == 2 and key[0] == side
    key = key[1] if is_explicit else key
    if names and not is_numbering(names) and key in names:
        return [names.index(key)]
    is_number = isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < count
    return [int(key)] if is_number and (is_explicit or side == "x") else []


def _angle(y: Array, backend: Backend, target: int, period: float) -> Angle:
    """Return the angle that runs from 0, unless more targets lie in the range about 0."""
    xp = np if isinstance(y, np.ndarray) or is_partitioned(y) else backend.xp
    v = y[:, target] if xp is np else xp.astype(y[:, target], xp.float64)
    is_signed = int(xp.count_nonzero(v < 0)) > int(xp.count_nonzero(v > period / 2))
    return Angle(target, period, -period / 2 if is_signed else 0.0)


def _with_angles(model: Model, y: Array, backend: Backend, periods: dict[int, float]) -> Model:
    """Return a new model whose last layer has one more unit for each angle."""
    old, coding = model.architecture, model.output_scaling
    if coding.classes or old.transfers[-1].fullderiv:
        raise ValueError(
            "periods names a target, but y holds classes, which do not wrap round. Pass it as "
            "numbers, for an output layer such as purelin."
        )
    if coding.log:
        raise ValueError(
            "periods names a target, whose sine and cosine have no logarithm. Leave out "
            "target_transform='log', or fit a separate network to the other targets."
        )
    angles = tuple(_angle(y, backend, *each) for each in sorted(periods.items()))
    new = replace(old, sizes=(*old.sizes[:-1], coding.count + len(angles)))
    kept = old.weight_count - (old.sizes[-2] + 1) * old.sizes[-1]
    last = random_start(new, model.members, model.seed)[:, kept:]
    weights = np.concat([model.weights[:, :kept], last], axis=1, dtype=model.dtype)
    plain = Scaling.identity(new.sizes[-1])
    low, high = (
        np.pad(ends[: coding.count], (0, len(angles)), constant_values=end)
        for ends, end in ((coding.low, -np.inf), (coding.high, np.inf))
    )
    coding = TargetCoding(plain.offset, plain.gain, coding.names, low=low, high=high, angles=angles)
    return model.edited(architecture=new, weights=weights, output_scaling=coding)
