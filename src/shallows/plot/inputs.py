"""How a network's predictions depend on its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from shallows.arguments import whole_number
from shallows.backend import Numbers
from shallows.network import Network
from shallows.plot.panels import (
    Panels,
    escaped,
    finished,
    is_shared,
    legend_entry,
    one_panel,
    panels,
    spread_out,
    use_short_dates,
)
from shallows.plot.reading import class_name, network_of, on_host, output_names, paired, with_band
from shallows.tables.columns import Column, Name
from shallows.tables.table import ColumnStack

_POINTS = 200
_DAYS_BY_THE_HOUR = 20
"""Over more days than this, the points could not follow a daily cycle, so they step by days."""
_MARKERS = "ox+^"
"""Points for one category may coincide, so they differ in shape too."""
_MOST_CATEGORIES = 20
"""The labels of more categories than this would overlap, so only the commonest are drawn."""


def importance(net: Network, x: Any, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """Draw a bar for each column's share in `Network.importance`, the largest first.

    If there are more than `top` columns, the rest are summed in one last bar.

    Examples
    --------
    >>> net = Network([2, 1])
    >>> net.parameters = [1, 3, 0]
    >>> [text.get_text() for text in importance(net, [[0, 0], [1, 1]]).texts]
    ['90.0%', '10.0%']
    """
    net, top = network_of(net), whole_number("top", top)
    shares = net.importance(x)
    order = np.argsort(-shares, kind="stable")
    names, widths = [_name(net, index) for index in order[:top]], list(shares[order[:top]])
    if len(order) > top:
        names.append(f"the other {len(order) - top}")
        widths.append(shares[order[top:]].sum())
    ax = one_panel(ax)
    ax.bar_label(ax.barh(range(len(names)), widths), fmt="{:.1%}", padding=3, size="small")
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="share of importance", xlim=(0, 1.2 * max(widths)))
    ax.yaxis.set_inverted(True)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def response(
    net: Network,
    x: Any,
    column: Name | None = None,
    *,
    y: Any = None,
    at: Mapping[Name, Any] | None = None,
    output: Name | Sequence[Name] | None = None,
    level: float = 0.95,
    label: str | None = None,
    ax: Panels | None = None,
) -> Any:
    """Draw the prediction along one input, with its band, while the other inputs are held still.

    They are held at their medians in `x`, or at their commonest categories. Each output has a
    panel; a classifier has one, with each class's probability. Ticks along the bottom show where
    `x` has rows. With one input and `y`, this is MATLAB's ``plotfit``.

    Parameters
    ----------
    net : Network
    x : array_like or table
        Rows that give the range of the input, and the usual values of the others.
    column : str or int, optional
        The input's name, or its number from 0. By default it is the most important one.
    y : array_like or table, optional
        Measured values, to draw as points. They scatter with the other inputs too.
    at : dict, optional
        Where to hold other inputs, as in ``{"site": "Leeds", "speed": 1500}``.
    output : str, int or a sequence of them, optional
        The names or numbers of the outputs to draw. By default they all are, except that of more
        than twelve predicted values six are, evenly spaced from the first to the last.
    level : float
        The band is `Network.interval` at this level, if the network has error bars.
    label : str, optional
        The curve's name, to compare curves on the same `ax`.

    Examples
    --------
    >>> net = Network([2, 1])
    >>> net.parameters = [1, 3, 0]
    >>> response(net, [[0, 0], [1, 1], [2, 5]], 0, at={1: 10}).lines[0].get_xydata()[[0, -1]]
    array([[ 0., 30.],
           [ 2., 32.]])
    """
    net = network_of(net)
    index = int(net.importance(x).argmax()) if column is None else _index(net, column)
    described, numbers = net.input_scaling.columns, on_host(net.input_scaling.numbers(x))
    numbers = numbers.astype(np.float64)
    along, own = described[index], numbers[:, index]
    grid, ticks = _grid(along, own[~np.isnan(own)], _name(net, index))
    rows = [
        np.full(len(grid), _usual(each, cells))
        for each, cells in zip(described, numbers.T, strict=True)
    ]
    for held, value in (at or {}).items():
        rows[_index(net, held)][:] = _number(described[_index(net, held)], value, held)
    rows[index] = grid
    sweep = ColumnStack(tuple(rows))
    means, band = with_band(net, sweep, level)
    for target, period, _ in () if ticks else net.output_scaling.angles:
        jumps = np.flatnonzero(np.abs(np.diff(means[:, target])) > period / 2)
        for curve in means, *band:  # It breaks off where it wraps round.
            curve[jumps, target] = np.nan
    count = means.shape[1]
    if y is not None and net.classes:
        raise ValueError(
            "y is for measured values, but this network predicts classes. Leave y out."
        )
    targets = None if y is None else paired(y, np.zeros((len(own), count)), net.targets)[0]

    is_classifier = bool(net.classes) or net.layers[-1].transfer.fullderiv
    names = output_names([*map(class_name, net.classes or ())][-count:] or net.targets, count)
    chosen = [*range(count)] if is_classifier else spread_out(count, ax)
    if output is not None:
        wanted, known = np.array(output, dtype=object).flat, net.classes or net.targets or ()
        chosen = [_place(each, known[-count:], count, "output") for each in wanted]
    axes = [one_panel(ax)] * len(chosen) if is_classifier else panels(ax, len(chosen))
    places, measured_at = (_positions(along, each, grid, ticks) for each in (grid, own))
    for drawn, panel in zip(chosen, axes, strict=True):
        name, is_in_legend = names[drawn], is_classifier or is_shared(axes)
        entry = legend_entry(label, name if is_in_legend else None) or None
        marks = _MARKERS[len(panel.lines) % len(_MARKERS)] if ticks else "-"
        (line,) = panel.plot(places, means[:, drawn], marks, label=entry)
        if band:
            low, high = (end[:, drawn] for end in band)
            shade = panel.vlines if ticks else panel.fill_between
            shade(places, low, high, color=line.get_color(), alpha=0.25, lw=8 if ticks else 0)
        if targets is not None:
            panel.scatter(measured_at, targets[:, drawn], 8, "gray", alpha=0.5, lw=0)
        of_classes = "probability" if net.classes and means.min() >= 0 else "output"
        panel.set_ylabel(
            of_classes if is_in_legend else escaped("prediction" if name is None else name)
        )
    for panel in dict.fromkeys(axes):
        _label_input(panel, along, ticks, measured_at)
        panel.set_xlabel(_name(net, index))
    return finished(axes)


def _name(net: Network, index: int) -> str:
    return escaped(net.columns[index]) if net.columns else f"input {index}"


def _index(net: Network, column: Name) -> int:
    return _place(column, net.columns or (), net.sizes[0], "column")


def _place(key: Name, names: Sequence[object], count: int, kind: str) -> int:
    """Return the place of the column or output that has this name, or else this number."""
    if key in names:
        return names.index(key)
    if isinstance(key, int | np.integer) and 0 <= key < count:
        return int(key)
    named = f"one of {list(names)!r:.200}, or " if names else ""
    raise ValueError(
        f"The network has no {kind} {key!r}. Give {named}a number from 0 to {count - 1}."
    )


def _number(column: Column, value: Any, name: Name) -> float:
    """Return the number that stands for a value at which the user holds a column."""
    number = float(column.numbers(np.array([value], dtype=object), f"at[{name!r}]")[0])
    if column.categories and isinstance(value, str) and np.isnan(number):
        raise ValueError(
            f"{name!r} has no category {value!r}. Choose from {list(column.categories)!r:.200}."
        )
    return number


def _usual(column: Column, numbers: Numbers) -> float:
    """Return the commonest category, or a median that is one of the values; NaN if all are gaps."""
    if not len(known := numbers[~np.isnan(numbers)]):
        return np.nan
    if column.kind == "category":
        return float(np.bincount(known.astype(int)).argmax())
    return float(np.quantile(known, 0.5, method="lower"))


def _grid(column: Column, known: Numbers, name: str) -> tuple[Numbers, list[str]]:
    """Return the values to predict at, and a text for each if nothing lies between them."""
    if column.kind == "unused":
        raise ValueError(f"The network does not read {name}, which training left out.")
    if column.kind == "category":
        counts = np.bincount(known.astype(int), minlength=len(column.categories))
        commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
        return commonest.astype(float), [escaped(column.categories[each]) for each in commonest]
    if not len(known) or not np.ptp(known):
        raise ValueError(f"{name} does not vary in x, so it has no range. Pass more rows.")
    if column.kind == "number" and np.isin(known, (0, 1)).all():
        return np.array([0.0, 1.0]), ["0", "1"]
    if column.kind == "date" and (days := int(np.ptp(known))) > _DAYS_BY_THE_HOUR:
        return known.min() + np.arange(0, days + 1, 1 + days // (10 * _POINTS)), []
    return np.linspace(known.min(), known.max(), _POINTS), []


def _positions(column: Column, numbers: Numbers, grid: Numbers, ticks: list[str]) -> Any:
    """Return where these values of the input lie along the horizontal axis."""
    if ticks:
        return np.where(np.isin(numbers, grid), np.searchsorted(grid, numbers), np.nan)
    if column.kind == "date":
        return np.datetime64(0, "us") + numbers * np.timedelta64(86_400_000_000, "us")
    return numbers


def _label_input(ax: Axes, column: Column, ticks: list[str], measured_at: Any) -> None:
    if ticks:
        crowded = len(ticks) * max(map(len, ticks)) > 30
        ax.set_xticks(range(len(ticks)), ticks, rotation=90 if crowded else 0)
        ax.set_xlim(-0.5, len(ticks) - 0.5)
        return
    rug = np.sort(measured_at)[:: 1 + len(measured_at) // 500]
    bottom = ax.get_xaxis_transform()
    ax.plot(rug, np.zeros(len(rug)), "|", color="gray", alpha=0.5, ms=10, transform=bottom)
    if column.kind == "date":
        use_short_dates(ax)
