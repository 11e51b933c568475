"""Checking what a user knows of the outputs' slopes: gradients at the rows, and equations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shallows.arguments import require_function
from shallows.backend import Backend, Formula, Numbers
from shallows.data import Dataset
from shallows.data.splits import RowNumbers
from shallows.network import Model
from shallows.tables.columns import Column, Name
from shallows.tables.partitions import is_partitioned
from shallows.tables.samples import refuse_infinity, table_or_array
from shallows.tables.table import Table, column_label, is_numbering


@dataclass(frozen=True, eq=False)
class Equation:
    """Something that should be zero at some inputs, such as a differential equation.

    Parameters
    ----------
    f : callable
        ``f(xp, x, y, slopes)`` gets the points, the outputs there and their Jacobians, all in the
        user's units: rows by inputs, rows by outputs, and rows by outputs by inputs. It returns one
        number for each row, or several, each from that row alone. It uses the functions of the
        array namespace `xp`, and its derivatives are found for it.
    at : array_like or table
        The points, given as `x` is. They need no targets.

    Examples
    --------
    >>> import numpy as np, shallows as sh
    >>> decay = Equation(lambda xp, x, y, slopes: slopes[:, :, 0] + y, at=np.linspace(0, 2, 40))
    >>> sh.fit([0.0], [1.0], equations=[decay], seed=0)(1).round(4)
    array([0.3679])
    """

    f: Formula
    at: Any

    def __post_init__(self) -> None:
        require_function("Equation's f", self.f, "xp, x, y, slopes")


class KnownSlopes(NamedTuple):
    """The rows that have any gradient, on the host and in the user's units."""

    numbers: RowNumbers
    """Each row's number, or -1 if it is never to be held out."""
    x: Numbers
    y: Numbers
    weight: Numbers
    slopes: Numbers
    """Rows by outputs by columns, with NaN where unknown."""

    def take(self, rows: Any) -> KnownSlopes | None:
        """Return those of these `rows` that have any slope, unless none has."""
        is_useful = (self.weight > 0) & ~np.isnan(self.slopes).all(axis=(1, 2))
        places = np.arange(len(self.x))[rows][is_useful[rows]]
        arrays: list[Any] = [array[places] for array in self]
        return KnownSlopes(*arrays) if len(places) else None

    def without(self, is_dropped: Any) -> KnownSlopes | None:
        """Return these with some slopes made unknown."""
        return self._replace(slopes=np.where(is_dropped, np.nan, self.slopes)).take(slice(None))

    @property
    def lacks_targets(self) -> bool:
        """Whether any slope is known where its target is not."""
        return bool((np.isnan(self.y)[..., None] & ~np.isnan(self.slopes)).any())


def checked_slopes(model: Model, data: Dataset, gradients: Any) -> KnownSlopes | None:
    """Return the `gradients` of these rows, or say what is wrong with them."""
    _require_slopes(model, "gradients")
    if data.is_partitioned or is_partitioned(gradients):
        raise ValueError("gradients are held in memory, so neither they nor x can be a Dask array.")
    backend, columns, coding = data.backend, model.input_scaling.columns, model.output_scaling
    slopes = _shaped(model, gradients, data.batch_backend, (len(data), coding.count, len(columns)))
    if len(infinite := np.argwhere(np.isinf(slopes))):
        row, _, column = infinite[0]
        raise ValueError(
            f"gradients has an infinity at row {row}, {column_label(model.columns, column)}. "
            "It must be finite, or NaN if it is unknown."
        )
    parts = ((block.x[:, :], block.y) for block in data.blocks())
    x, y = (
        np.concat([*map(backend.to_numpy, each)], dtype=float) for each in zip(*parts, strict=True)
    )
    y = np.exp(y - coding.excess) if coding.log else y
    slopes = np.pad(slopes, [(0, 0), (0, len(coding.angles)), (0, 0)])
    for cosine, (sine, period, _) in enumerate(coding.angles, coding.count):
        turning = slopes[:, sine] * (2 * np.pi / period)
        slopes[:, sine], slopes[:, cosine] = y[:, [cosine]] * turning, -y[:, [sine]] * turning
    weight = np.ones(len(y)) if data.weight is None else backend.to_numpy(data.weight)[:, 0]
    # A category has no slope, nor has a gap, and a target on a bound may have been clipped to it.
    has_none = np.isnan(x) | [column.kind not in ("number", "date") for column in columns]
    is_clipped = ((y <= coding.low) | (y >= coding.high))[..., None] & (slopes == 0)
    rows = KnownSlopes(np.arange(len(y)), x, y, weight.astype(float), slopes)
    known = rows.without(has_none[:, None, :] | is_clipped)
    if known and known.lacks_targets and coding.log:
        raise ValueError(
            "gradients are known where y is not, but this network models the logarithm of y, whose "
            "slope needs y. Make those gradients NaN, or fit with target_transform=None."
        )
    return known


def checked_equations(model: Model, backend: Backend, equations: Any) -> tuple[Equation, ...]:
    """Return the equations with their points as numbers on the host, or say what is wrong."""
    equations = [equations] if isinstance(equations, Equation) else equations
    if not (isinstance(equations, Sequence) and all(isinstance(e, Equation) for e in equations)):
        raise TypeError(f"equations must be a list of Equation(f, at); got {equations!r:.60}.")
    found, coding = [], model.input_scaling
    for index, equation in enumerate(equations):
        _require_slopes(model, "equations")
        if model.output_scaling.angles:
            raise ValueError(
                "equations cannot speak of a target that has a period. Give y as its sine and its "
                "cosine, and write the equations for those."
            )
        at = coding.numbers(equation.at, backend, name := f"equations[{index}].at")
        at = np.asarray(backend.to_numpy(at) if isinstance(at, backend.array_type) else at, float)
        refuse_infinity(at, coding.columns, backend, name)
        if not len(at) or np.isnan(at[:, np.unique(coding.sources)]).any():
            raise ValueError(f"{name} must have at least one point, and no gaps or new categories.")
        found.append(Equation(equation.f, at))
    return tuple(found)


def _shaped(model: Model, gradients: Any, backend: Backend, shape: tuple[int, ...]) -> Numbers:
    given = table_or_array(gradients, "gradients", backend)
    if isinstance(given, Table):
        given = _by_name(given, None if shape[1] > 1 else model.columns)
    slopes = np.asarray(backend.to_numpy(given) if isinstance(given, backend.array_type) else given)
    if [size for size in slopes.shape[1:] if size > 1] != [
        size for size in shape[1:] if size > 1
    ] or (slopes.shape[:1] != shape[:1]):
        raise ValueError(
            f"gradients has shape {slopes.shape}, but must be rows by outputs by inputs, {shape}"
            + (f", or {shape[::2]}." if shape[1] == 1 else ".")
            + " Use NaN for a slope that is unknown."
        )
    return slopes.astype(float).reshape(shape)


def _by_name(table: Table, names: tuple[Name, ...] | None) -> Numbers:
    """Return a table of slopes in the order of the inputs' `names`, with NaN for those it lacks."""
    numbers = np.asarray(table.numbers([Column()] * table.shape[1], "gradients"))
    if not (names and table.names) or is_numbering(table.names):
        return numbers
    if unknown := [name for name in table.names if name not in names]:
        raise ValueError(
            f"gradients has the column {unknown[0]!r}, but a table of them is matched by name with "
            f"those of x, {list(names)!r:.200}. To match by position, pass gradients.to_numpy()."
        )
    found = np.full((len(numbers), len(names)), np.nan)
    found[:, [names.index(name) for name in table.names]] = numbers
    return found


def _require_slopes(model: Model, option: str) -> None:
    if model.output_scaling.classes or model.architecture.transfers[-1].fullderiv:
        raise ValueError(f"{option} are for values, but y holds classes, which have no slopes.")
    for index, f in enumerate(model.architecture.transfers):
        if f.fullderiv or not f.differentiable:
            raise ValueError(
                f"{option} need the second derivative of each unit by its own net input, which "
                f"layer {index}'s {f.name} lacks. Use a smooth function such as tansig."
            )
