"""The curves that a network predicts, where its outputs are the points of one."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Numbers
from shallows.coding.angles import nearest
from shallows.network import Network
from shallows.plot.panels import (
    Panels,
    escaped,
    finished,
    is_shared,
    legend_entry,
    panels,
    spread_out,
    use_short_dates,
)
from shallows.plot.reading import columns, names_in, on_host, regressor_of, with_band
from shallows.tables.samples import table_or_array
from shallows.tables.table import ColumnStack


def curves(
    net: Network,
    x: Any,
    y: Any = None,
    *,
    at: Any = None,
    level: float = 0.95,
    label: str | None = None,
    ax: Panels | None = None,
) -> Any:
    """Draw the outputs as one curve with its band, in a panel for each row of `x`.

    Of more than twelve rows it draws six, evenly spaced from the first to the last.

    Parameters
    ----------
    net : Network
        Its outputs are the points of a curve, such as a step response or a spectrum.
    x : array_like or table
        One row or several.
    y : array_like or table, optional
        The measured curve of each row, to draw as points. It may have gaps.
    at : array_like, optional
        The number or date at which each output lies along the horizontal axis. By default these
        are the names of the targets if they all read as numbers, and else 0, 1, 2 and so on.
    level : float
        The band is `Network.interval` at this level, if the network has error bars. It holds for
        each point alone, not for the whole curve at once.
    label : str, optional
        The model's name, to compare models on the same `ax`.
    ax : Axes or array of Axes, optional
        One for each row, or one for them all to share.

    Examples
    --------
    >>> net = Network([1, 3])
    >>> net.parameters = [1, 4, 9, 0, 0, 0]
    >>> curves(net, [2], at=[10, 20, 30]).lines[0].get_xydata()
    array([[10.,  2.],
           [20.,  8.],
           [30., 18.]])
    """
    net = regressor_of(net)
    if net.sizes[-1] == 1:
        raise ValueError("This network has one output, which makes no curve. Use response.")
    places, place_name = _places(net, at)
    numbers = on_host(net.input_scaling.numbers(x))
    if not len(numbers):
        raise ValueError("x has no rows, so there is nothing to draw.")
    rows, order = spread_out(len(numbers), ax), np.argsort(places, kind="stable")
    means, band = with_band(net, ColumnStack(tuple(numbers[rows].T)), level)
    measured = np.full_like(means, np.nan) if y is None else _measured(net, y, len(numbers))[rows]
    measured = nearest(measured, means, net.output_scaling.angles)

    axes, places = panels(ax, len(rows), "row"), places[order]
    dot, alpha = np.clip(600 / len(places), [2, 0.1], [12, 0.6])  # Or many would hide the band.
    for index, (panel, row) in enumerate(zip(axes, rows, strict=True)):
        mean, points = means[index, order], measured[index, order]
        error = (points - mean)[~np.isnan(points)]
        detail = f"RMSE {np.sqrt(np.mean(error**2)):.3g}" if len(error) else ""
        entry = legend_entry(label, f"row {row}" if is_shared(axes) else None, detail=detail)
        (line,) = panel.plot(places, mean, label=entry or None)
        if band:
            low, high = (end[index, order] for end in band)
            panel.fill_between(places, low, high, color=line.get_color(), alpha=0.25, lw=0)
        if len(error):
            colour = line.get_color() if is_shared(axes) else "black"
            panel.scatter(places, points, dot, color=colour, alpha=alpha, lw=0)
        if len(rows) > 1 and not is_shared(axes):
            panel.set_title(f"row {row}" + f" of {len(numbers):,}" * (len(rows) < len(numbers)))
        panel.set(xlabel=place_name, ylabel="prediction")
        if places.dtype.kind == "M":
            use_short_dates(panel)
    return finished(axes)


def _places(net: Network, at: Any) -> tuple[NDArray[Any], str]:
    """Return where each output lies along the horizontal axis, and the name of that axis."""
    count = net.sizes[-1]
    if at is None:
        with suppress(ValueError):
            if net.targets and np.isfinite(named := np.array(net.targets, dtype=float)).all():
                return named, ""
        return np.arange(count), "output"
    if (places := on_host(at)).shape != (count,):
        raise ValueError(
            f"at has shape {places.shape}, but needs one number for each of the {count} outputs."
        )
    name = escaped(*names_in(at) or [""])
    return places if places.dtype.kind == "M" else columns(at, "at")[:, 0], name


def _measured(net: Network, y: Any, rows: int) -> Numbers:
    """Return the measured curves as rows. If there is one row, a vector is that row."""
    y = table_or_array(y, "y", None, is_row=rows == 1)
    measured = columns(y, "y", gaps=True, order=net.targets)
    measured = measured.T if rows == 1 and len(y.shape) == 1 else measured
    if measured.shape != (shape := (rows, net.sizes[-1])):
        raise ValueError(
            f"y has shape {tuple(y.shape)}, but needs {shape}: a curve for each row of x."
        )
    return measured
