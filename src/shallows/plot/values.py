"""How well predicted values agree with their targets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from shallows.arguments import number_within
from shallows.backend import Numbers
from shallows.coding.angles import Angle, nearest
from shallows.network import Network
from shallows.plot.panels import (
    MOST_PANELS,
    Panels,
    escaped,
    finished,
    is_shared,
    legend_entry,
    one_panel,
    panels,
)
from shallows.plot.reading import columns, names_in, output_names, paired, regressor_of
from shallows.tables.columns import Name

_SET_COLOURS = {"training": "C0", "validation": "C2", "test": "C3", "all": "C7"}
_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MOST_POINTS, _WORST = 100_000, 100
"""More pooled points than this only darken the picture, and a million take seconds to draw."""


def regression(
    y: Any,
    predicted: Any,
    *,
    period: float | None = None,
    label: str | None = None,
    ax: Panels | None = None,
) -> Any:
    """Draw predictions against targets, with R², in a panel for each output.

    MATLAB's ``plotregression`` gives the correlation R. R² also counts a bias against the fit.
    More than twelve outputs are pooled in one panel, with R² about each output's own mean.

    Parameters
    ----------
    y, predicted : array_like or table
        Samples are rows. A NaN in `y` is left out.
    period : float, optional
        That of targets which wrap round. Each prediction is drawn in the turn nearest its target.
    label : str, optional
        The name of these points, to compare models or sets of rows on the same `ax`.
    ax : Axes or array of Axes, optional
        One for each output, or one for them all to share.

    Examples
    --------
    >>> regression([1, 2, 3], [1, 2, 4]).collections[0].get_label()
    'R² = 0.5000'
    """
    targets, predictions = _within_a_turn(y, predicted, period)
    axes = panels(ax, targets.shape[1])
    return _scatter(axes, targets, predictions, output_names(names_in(y), len(axes)), label)


def regressions(
    net: Network, x: Any, y: Any, *, validation: Any = None, test: Any = None
) -> NDArray[Any]:
    """Draw `regression` for the training, validation and test rows, and for all of them together.

    It is the figure of MATLAB's ``nftool``, with a row of panels for each output.

    Parameters
    ----------
    net : Network
        Its record says which rows were held out for validation. Rows that training set aside as
        outliers are left out, and the title counts them.
    x, y : array_like or table
        The rows that it was trained on, in the same order.
    validation, test : (x, y), optional
        The pairs that `train` was given, if any. The record does not keep them.

    Returns
    -------
    ndarray of Axes
        Outputs by sets of rows.

    Examples
    --------
    >>> import shallows as sh
    >>> x = np.linspace(-1, 1, 50)
    >>> record = sh.train(net := sh.Network([1, 3, 1], seed=0), x, x**2, trainer="lm", epochs=5)
    >>> [ax.get_title() for ax in regressions(net, x, x**2, test=(x / 2, x**2 / 4))[0]]
    ['training: 43 rows', 'validation: 7 rows', 'test: 50 rows', 'all: 100 rows']
    """
    net = regressor_of(net)
    given = _predicted(net, x, y)
    held, outliers = (
        getattr(net.record, name, np.zeros(0, int)) for name in ("validation_rows", "outliers")
    )
    if net.record and net.record.rows != given.shape[1]:
        raise ValueError(
            f"x has {given.shape[1]} rows, but the network was trained on {net.record.rows}. Pass "
            "the rows that it was trained on, and any others as test=(x, y)."
        )
    sets = {
        "training": np.delete(given, np.union1d(held, outliers), axis=1),
        "validation": given[:, np.setdiff1d(held, outliers)],
    }
    for name, pair in ("validation", validation), ("test", test):
        if pair is not None:
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise TypeError(f"{name} must be a pair (x, y); got {pair!r:.60}.")
            sets[name] = _predicted(net, *pair)
    sets = {name: both for name, both in sets.items() if both.size}
    if len(sets) > 1:
        sets["all"] = np.concatenate(list(sets.values()), axis=1)

    outputs = given.shape[2]
    rows, names = outputs if outputs <= MOST_PANELS else 1, output_names(net.targets, outputs)
    size = 3 * len(sets) + 0.4, 3.1 * rows + 0.2
    figure = plt.figure(figsize=size, layout="compressed")
    grid = figure.subplots(rows, len(sets), sharex="row", sharey="row", squeeze=False)
    for (name, (targets, predictions)), column in zip(sets.items(), grid.T, strict=True):
        axes = list(np.resize(column, outputs))
        _scatter(axes, targets, predictions, names, color=_SET_COLOURS[name])
        column[0].set_title(f"{name}: {len(targets):,} rows")
    if len(outliers):
        figure.suptitle(
            f"Not drawn: {len(outliers):,} of the rows, set aside as outliers", size="medium"
        )
    return np.asarray(grid)


def cross_validation(net: Network, *, ax: Panels | None = None) -> Any:
    """Draw `regression` for the predictions that `fit` made of rows while they were left out.

    This is the parity plot to publish: no point is a prediction by a network that had seen it.

    Examples
    --------
    >>> import shallows as sh
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 50))
    >>> cross_validation(sh.fit(x, x + noise / 4, seed=0)).get_title()
    '50 rows, each predicted while left out'
    """
    net = regressor_of(net)
    if not (found := getattr(net.record, "cross_validation", None)):
        raise ValueError(
            "This network has no record of a contest: it was loaded, trained further, or fitted "
            "without one. Fit it with folds=5, or draw test rows with regression(y, net(x))."
        )
    rows, predictions = found.left_out
    axes = panels(ax, rows.y.shape[1])
    predictions = nearest(predictions, rows.y, net.output_scaling.angles)
    axes[0].set_title(f"{len(rows.y):,} rows, each predicted while left out")
    return _scatter(axes, rows.y, predictions, output_names(net.targets, len(axes)))


def errors(
    y: Any,
    predicted: Any,
    *,
    period: float | None = None,
    label: str | None = None,
    ax: Panels | None = None,
) -> Any:
    """Draw a histogram of the errors, target minus prediction, in a panel for each output.

    This is MATLAB's ``ploterrhist``. The arguments are those of `regression`. With a `label` the
    bars show density in place of counts, so that sets of different sizes can be compared.

    Examples
    --------
    >>> errors([1, 2, 3, 4], [2, 1, 4, 3]).get_legend().texts[0].get_text()
    'RMSE 1, mean 0'
    """
    targets, predictions = _within_a_turn(y, predicted, period)
    axes = panels(ax, targets.shape[1])
    groups = _pooled(axes, output_names(names_in(y), len(axes)))
    for panel, name, outputs in groups:
        error = targets[:, outputs] - predictions[:, outputs]
        if not len(error := error[~np.isnan(error)]):
            continue
        detail = f"RMSE {np.sqrt(np.mean(error**2)):.3g}, mean {error.mean():.3g}"
        entry = legend_entry(label, name if is_shared(axes) else None, detail=detail)
        reach = np.abs(error).max() or 1.0
        bins = 2 * min(int(len(error) ** (1 / 3)) + 3, 30) + 1  # Odd, so that one is about zero.
        edges = np.linspace(-reach, reach, bins + 1).tolist()
        panel.hist(error, edges, density=label is not None, alpha=0.6, label=entry)
        panel.axvline(0, color="black", linewidth=0.8)
        error_of = "error" if name is None or is_shared(axes) else f"error in {escaped(name)}"
        panel.set_xlabel(f"{error_of} (target − predicted)")
        counted = "rows" if len(groups) == len(axes) else "values"
        panel.set_ylabel(counted if label is None else "density")
        panel.margins(y=0.2)  # Room for the legend.
    return finished(axes[: len(groups)], "upper left")


def coverage(
    net: Network, x: Any, y: Any, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the share of `y` that falls inside `Network.interval`, against the interval's level.

    Give it rows that the network was not trained on. A curve below the diagonal means that the
    error bars are too narrow. For a classifier, use `calibration`.

    Examples
    --------
    >>> import shallows as sh
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 400))
    >>> net = sh.fit(x[:200], (x + noise)[:200], hidden=[], seed=0)
    >>> coverage(net, x[200:], (x + noise)[200:]).get_xlabel()
    "interval's level"
    """
    net = regressor_of(net)
    pair = paired(y, net(x), net.targets)
    targets = np.ma.masked_invalid(nearest(pair[0], pair[1], net.output_scaling.angles))
    inside = {}
    for level in _LEVELS:
        low, high = (columns(end, "the interval", gaps=True) for end in net.interval(x, level))
        inside[level] = (low <= targets) & (targets <= high)
    ax, count = one_panel(ax), targets.shape[1]
    groups = _pooled([ax] * count, output_names(net.targets, count))
    for _, name, outputs in groups:
        shares = [np.ma.filled(inside[level][:, outputs].mean(), np.nan) for level in _LEVELS]
        entry = legend_entry(label, name, detail=f"{shares[_LEVELS.index(0.95)]:.1%} at 95%")
        ax.plot(_LEVELS, shares, "o-", ms=4, label=entry)
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    ax.set(xlabel="interval's level", ylabel="targets inside it", aspect="equal")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    finished([ax] * len(groups), "lower right")
    return ax


def _predicted(net: Network, x: Any, y: Any) -> Numbers:
    """Return the targets stacked on their predictions, which for angles are in the nearest turn."""
    targets, predictions = paired(y, net(x), net.targets)
    return np.stack([targets, nearest(predictions, targets, net.output_scaling.angles)])


def _within_a_turn(y: Any, predicted: Any, period: float | None) -> tuple[Numbers, Numbers]:
    targets, predictions = paired(y, predicted)
    if len(targets) <= 2 and targets.shape[1] > MOST_PANELS:  # As MATLAB lays out its samples.
        raise ValueError(
            f"y has shape {targets.shape}. Samples are rows here: pass y.T. If each row is a "
            "curve, draw so few with curves(net, x, y)."
        )
    if period is None:
        return targets, predictions
    period = number_within("period", period, ends="()")
    angles = [Angle(index, period) for index in range(targets.shape[1])]
    return targets, nearest(predictions, targets, angles)


def _pooled(
    axes: Sequence[Axes], names: Sequence[Name | None]
) -> list[tuple[Axes, Name | None, slice]]:
    """Return the panel, name and columns of each output, or of all as one if they are too many."""
    if is_shared(axes) and len(axes) > MOST_PANELS:
        return [(axes[0], f"{len(axes):,} outputs", slice(None))]
    return [(ax, names[index], slice(index, index + 1)) for index, ax in enumerate(axes)]


def _r_squared(targets: Numbers, predictions: Numbers) -> str:
    """Return R² as text. Each output varies about its own mean, so a mean curve scores 0."""
    known = np.ma.masked_invalid(targets)
    if not known.ptp(axis=0).any():
        return "constant target"
    unexplained = np.sum((known - predictions) ** 2) / np.sum((known - known.mean(axis=0)) ** 2)
    return f"R² = {1 - unexplained:.4f}"


def _thinned(target: Numbers, prediction: Numbers) -> tuple[Numbers, Numbers]:
    """Return at most `_MOST_POINTS`: those with the largest errors, and the rest at random."""
    if len(target) <= _MOST_POINTS:
        return target, prediction
    kept = np.random.default_rng(0).choice(len(target), _MOST_POINTS - _WORST, replace=False)
    kept = np.union1d(kept, np.argpartition(np.abs(prediction - target), -_WORST)[-_WORST:])
    return target[kept], prediction[kept]


def _scatter(
    axes: Sequence[Axes],
    targets: Numbers,
    predictions: Numbers,
    names: Sequence[Name | None],
    label: str | None = None,
    color: str | None = None,
) -> Any:
    groups = _pooled(axes, names)
    for ax, name, outputs in groups:
        target, prediction = targets[:, outputs], predictions[:, outputs]
        is_known = ~np.isnan(target)
        if not is_known.any():
            continue
        score = _r_squared(target, prediction)
        target, prediction = target[is_known], prediction[is_known]
        ends = [min(target.min(), prediction.min()), max(target.max(), prediction.max())]
        if len(groups) < len(axes):
            target, prediction = _thinned(target, prediction)
        entry = legend_entry(label, name if is_shared(axes) else None, detail=score)
        is_dense = len(target) >= 1000
        style: Any = {"color": color, "alpha": 0.6, "lw": 0, "rasterized": is_dense}
        ax.scatter(target, prediction, 4 if is_dense else 16, label=entry, **style)
        ax.plot(ends, ends, color="black", linewidth=0.8)
        of = "" if name is None or is_shared(axes) else f" {escaped(name)}"
        ax.set(xlabel=f"target{of}", ylabel=f"predicted{of}", box_aspect=1)
    return finished(axes[: len(groups)], "upper left")
