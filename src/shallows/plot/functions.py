"""Pictures of transfer functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from shallows.plot.panels import one_panel
from shallows.plot.reading import columns
from shallows.transfer import TransferFunction, transfer_function


def transfer(f: str | TransferFunction, *, ax: Axes | None = None) -> Axes:
    """Draw a transfer function in blue and its derivative in red, around its active range.

    A function of vectors is shown by its first output for the vector ``[n, 0]``.

    Examples
    --------
    >>> transfer("tansig").get_title()
    'Symmetric Tan Sigmoid'
    """
    f = transfer_function(f)
    low, high = f.active
    half = (high - low) / 2
    middle, half_width = (low + half, 2 * half) if 0 < half < math.inf else (0, 4)
    n = middle + half_width * np.arange(-500, 501) / 500
    if f.fullderiv:
        pairs = np.stack([n, np.zeros_like(n)])
        curves = np.stack([f(pairs)[0], f.derivative(pairs)[0, 0]])
    else:
        curves = np.stack([f(n), f.derivative(n)])

    ax = one_panel(ax)
    finite = np.abs(curves[np.isfinite(curves)])
    usual = np.percentile(finite, 95) if finite.size else 0
    if usual > 0 and finite.max() > 1000 * usual:  # A pole would flatten all the rest.
        curves[np.abs(curves) > 10 * usual] = np.nan
        ax.set_ylim(-usual, usual)
    ax.plot(n, curves[0], color="blue", label=repr(f))
    ax.plot(n, curves[1], color="red", label="derivative", zorder=1.9)
    xlabel = "net input n, beside a second of 0" if f.fullderiv else "net input n"
    ax.set(title=f.long_name, xlabel=xlabel, xlim=(n[0], n[-1]))
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


def bars(
    f: str | TransferFunction, n: Any, *, ax: Axes | Sequence[Axes] | None = None
) -> tuple[Axes, Axes]:
    """Draw bars of the net input `n`, one vector, over bars of the output ``f(n)``.

    `ax` is a pair of axes, or one subplot to split in two. Returns the upper and the lower.

    Examples
    --------
    >>> upper, lower = bars("softmax", [0, 1, -0.5, 0.5])
    >>> [round(float(bar.get_height()), 2) for bar in lower.patches]
    [0.17, 0.46, 0.1, 0.28]
    """
    f, n = transfer_function(f), columns(n, "n")
    if 1 not in n.shape:
        raise ValueError(f"n must be one vector, but has shape {n.shape}: pass n[:, 0].")
    n = n.ravel()
    upper, lower = _two_panels(ax)
    panels = (upper, n, "net input n", "gray"), (lower, f(n), "output a", "blue")
    for each, heights, label, color in panels:
        each.bar(range(len(n)), heights, color=color)
        each.axhline(0, color="black", linewidth=0.8)
        each.set_ylabel(label)
        each.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    upper.set_title(f.long_name)
    lower.set_xlabel("unit")
    return upper, lower


def _two_panels(ax: Any) -> tuple[Axes, Axes]:
    if np.size(ax) == 2:
        return one_panel(ax[0]), one_panel(ax[1])
    upper = one_panel(ax)
    place = upper.get_subplotspec()
    if place is None:
        raise ValueError("Only a subplot can be split in two. Pass a pair of axes as ax.")
    halves = place.subgridspec(2, 1)
    upper.set_subplotspec(halves[0])
    upper.tick_params(labelbottom=False)
    return upper, upper.figure.add_subplot(halves[1], sharex=upper)
