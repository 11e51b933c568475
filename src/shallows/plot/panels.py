"""The axes that a plot is drawn on, and the text that goes on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from numpy.typing import NDArray

Panels: TypeAlias = Axes | Sequence[Axes] | NDArray[Any]

MOST_PANELS = 12
"""More outputs than this share one panel, since their own would be too small to read."""
_SPREAD = 6
"""Two lines of panels, which fit on a screen."""
_COLOURS = 10
"""Matplotlib's colours repeat after so many, so a longer legend would tell nothing."""


def one_panel(ax: Any) -> Axes:
    """Return `ax`, or else the axes of a new figure."""
    if ax is None:
        return plt.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib axes; got a {type(ax).__name__}.")
    return ax


def panels(ax: Any, count: int, each: str = "output", *, across: int = 3) -> list[Axes]:
    """Return the axes for each of `count` outputs. If `ax` is one axes, they all share it."""
    if ax is None and 1 < count <= MOST_PANELS:
        rows = math.ceil(count / across)
        columns = math.ceil(count / rows)
        size = (3.6 * columns, 3.4 * rows) if across > 1 else (8, 2.6 * rows)
        figure = plt.figure(figsize=size, layout="constrained")
        return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    if not isinstance(ax, list | tuple | np.ndarray):
        return [one_panel(ax)] * count
    if np.size(ax) != count:
        raise ValueError(f"ax has {np.size(ax)} axes, but {count} are needed: one for each {each}.")
    return [one_panel(panel) for panel in np.asarray(ax, dtype=object).flat]


def spread_out(count: int, ax: Any) -> list[int]:
    """Return the numbers below `count`, or a few evenly spaced ones if each cannot have a panel."""
    drawn = count if count <= MOST_PANELS or np.size(ax) == count else _SPREAD
    return [round(place) for place in np.linspace(0, count - 1, drawn)]


def is_shared(axes: Sequence[Axes]) -> bool:
    """Say whether several outputs are drawn on one panel, so that the legend must name them."""
    return len(axes) > 1 and axes[0] is axes[1]


def finished(axes: Sequence[Axes], legend: Any = "best") -> Any:
    """Give each panel its grid and legend. Return the panel, or an array if there are several."""
    distinct = list(dict.fromkeys(axes))
    for ax in distinct:
        ax.grid(alpha=0.3)
        if ax.get_legend_handles_labels()[0] and len(axes) <= _COLOURS * len(distinct):
            ax.legend(loc=legend, fontsize="small")
    return distinct[0] if len(distinct) == 1 else np.array(distinct)


def escaped(name: object) -> str:
    """Return a user's text so that Matplotlib neither reads it as mathematics nor hides it."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def legend_entry(*names: object, detail: str = "") -> str:
    """Return ``"name, name: detail"``, without the names that are None."""
    known = ", ".join(escaped(name) for name in names if name is not None)
    return ": ".join(part for part in (known, detail) if part)


def use_short_dates(ax: Axes) -> None:
    """Label a horizontal axis of dates briefly, as whole dates would overlap."""
    locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
