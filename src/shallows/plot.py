"""Pictures of transfer functions, training runs and predictions. Needs the extra ``plot``.

Each function draws on `ax`, or in a new figure, and returns its Matplotlib axes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import whole_number
from shallows.backend import backend_of
from shallows.backend.intake import real_array
from shallows.series import NARX
from shallows.series.records import measured
from shallows.series.requests import values_for
from shallows.transfer import TransferFunction, transfer_function

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError(
        "shallows.plot needs Matplotlib. Install the extra 'plot': pip install \".[plot]\" in the "
        "source folder, or pip install matplotlib."
    ) from error

if TYPE_CHECKING:
    from shallows.training.record import TrainingRecord

__all__ = ["bars", "confusion", "regression", "simulation", "training", "transfer"]

_MOST_CLASSES = 1000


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

    ax = _axes(ax)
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
    f, columns = transfer_function(f), _columns(n, "n")
    if 1 not in columns.shape:
        raise ValueError(f"n must be one vector, but has shape {columns.shape}: pass n[:, 0].")
    n = columns.ravel()
    upper, lower = _two_axes(ax)
    panels = (upper, n, "net input n", "gray"), (lower, f(n), "output a", "blue")
    for each, heights, label, color in panels:
        each.bar(range(len(n)), heights, color=color)
        each.axhline(0, color="black", linewidth=0.8)
        each.set_ylabel(label)
        each.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    upper.set_title(f.long_name)
    lower.set_xlabel("unit")
    return upper, lower


def training(record: TrainingRecord, *, ax: Axes | None = None) -> Axes:
    """Draw the training and validation loss of each epoch, and mark the one that was kept.

    Examples
    --------
    >>> import shallows as sh
    >>> x = np.linspace(-1, 1, 50)
    >>> training(sh.train(sh.Network([1, 3, 1], seed=0), x, x**2, epochs=5)).get_ylabel()
    'mse'
    """
    if not hasattr(record, "validation_loss"):
        raise TypeError(f"record must be what train returns; got a {type(record).__name__}.")
    ax = _axes(ax)
    for label, losses in ("training", record.loss), ("validation", record.validation_loss):
        if len(losses):
            ax.plot(losses, label=label, marker="o" if len(losses) == 1 else "")
    ax.axvline(record.best_epoch, color="gray", ls=":", label=f"best: epoch {record.best_epoch}")
    if all(loss != 0 for loss in record.loss):  # A perceptron ends at zero, which a log would hide.
        ax.set_yscale("log")
    stopped = f" (stop reason: {record.stop_reason})" if record.stop_reason else ""
    ax.set(title=f"{record.trainer}{stopped}", xlabel="epoch", ylabel=record.loss_name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


def regression(y: Any, predicted: Any, *, ax: Axes | None = None) -> Axes:
    """Draw predictions against targets, with R² for each output. Samples are rows.

    Examples
    --------
    >>> regression([1, 2, 3], [1, 2, 4]).collections[0].get_label()
    'R² = 0.5000'
    """
    targets, predictions = _columns(y, "y"), _columns(predicted, "predicted")
    if targets.shape != predictions.shape:
        raise ValueError(
            f"y has shape {targets.shape} and predicted {predictions.shape}, but they must match, "
            "with a row for each sample."
        )
    samples, outputs = targets.shape
    if outputs > max(samples, 10):
        raise ValueError(f"y has shape {targets.shape}. Samples are rows here: pass y.T.")
    names = getattr(y, "columns", [f"output {k}" for k in range(outputs)])
    ax = _axes(ax)
    for name, target, prediction in zip(names, targets.T, predictions.T, strict=True):
        score = "constant target"
        if np.ptp(target):
            score = f"R² = {1 - np.mean((prediction - target) ** 2) / np.var(target):.4f}"
        label = f"{_escaped(name)}: {score}" if outputs > 1 else score
        size = 16 if samples < 1000 else 4
        ax.scatter(target, prediction, size, alpha=0.6, lw=0, label=label, rasterized=size == 4)
    ends = [min(targets.min(), predictions.min()), max(targets.max(), predictions.max())]
    ax.plot(ends, ends, color="black", linewidth=0.8)
    ax.set(xlabel="target", ylabel="predicted", aspect="equal")
    ax.grid(alpha=0.3)
    if outputs <= 10:  # Beyond that the colours repeat.
        ax.legend(loc="upper left")
    return ax


def confusion(y: Any, predicted: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how often each true class (a row) was predicted as each class (a column).

    Each argument is labels, one-hot rows, rows of probabilities, or, for two classes, the
    probability of the second. Columns stand for classes 0, 1, 2 ... or, beside other labels, for
    those in sorted order.

    Examples
    --------
    >>> confusion(["cat", "dog", "dog"], [[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]]).get_title()
    '66.7% correct'
    """
    classes, true, guessed = _class_indices(_labels(y, "y"), _labels(predicted, "predicted"))
    size = len(classes)
    if size > _MOST_CLASSES:
        raise ValueError(
            f"There are {size} classes, but at most {_MOST_CLASSES} can be drawn. Samples are rows "
            "here; for target values rather than classes, use regression."
        )
    counts = np.bincount(true * size + guessed, minlength=size**2).reshape(size, size)

    ax = _axes(ax)
    image = ax.imshow(counts, cmap="Blues", vmin=0)
    if size <= 12:
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if count > counts.max() / 2 else "black"
            font = "medium" if size <= 8 else "x-small"
            ax.text(column, row, str(count), ha="center", va="center", color=color, size=font)
    else:
        ax.figure.colorbar(image, ax=ax, label="samples")
    ticks = range(0, size, math.ceil(size / 20))
    names = [_escaped(classes[tick]) for tick in ticks]
    crowded = len(names) * max(map(len, names)) > 30
    ax.set_xticks(ticks, names, rotation=90 if crowded else 0)
    ax.set_yticks(ticks, names)
    correct = f"{np.mean(true == guessed):.1%} correct"
    ax.set(title=correct, xlabel="predicted class", ylabel="true class")
    return ax


def simulation(
    model: NARX,
    x: Any,
    y: Any,
    *,
    steps: int | None = None,
    output: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw one measured output, and a `NARX`'s free run from its first rows, with a 95% band.

    With `steps`, it draws the predictions from so many rows before in place of the free run.

    Examples
    --------
    >>> import shallows as sh
    >>> y = np.sin(np.arange(60) / 3)
    >>> record = sh.train(model := sh.NARX(feedback_delays=[1, 2]), None, y)
    >>> simulation(model, None, y).get_xlabel()
    'row'
    """
    if not isinstance(model, NARX):
        raise TypeError(f"model must be a NARX; got a {type(model).__name__}.")
    (inputs, outputs), *others = measured(x, y)
    if others:
        raise ValueError("x and y hold several experiments. Draw them one at a time.")
    x, y = values_for(model.model, inputs, outputs)
    if whole_number("output", output, least=0) >= y.shape[1]:
        raise ValueError(f"output must be below {y.shape[1]}; got {output}.")
    has_band = model.model.variances is not None
    if steps is None:
        result = model.simulate(x, y[: model.warmup], return_std=has_band)
    else:
        result = model.predict(x, y, steps, return_std=has_band)
    mean, std = (each[:, output] for each in (result if has_band else (result, 0 * result)))

    ax, times = _axes(ax), next((s.times for s in (outputs, inputs) if s.times is not None), None)
    at = times if times is not None and times.dtype.kind != "m" else np.arange(len(y))
    ax.plot(at, y[:, output], color="black", linewidth=1, label="measured")
    ax.plot(at, mean, color="red", label="simulated" if steps is None else f"{steps} ahead")
    if has_band:
        ax.fill_between(
            at, mean - 1.96 * std, mean + 1.96 * std, color="red", alpha=0.2, label="95%"
        )
    rmse = np.sqrt(np.nanmean((mean - y[:, output])[model.warmup :] ** 2))
    names = model.model.labels.outputs
    ax.set(title=f"RMSE {rmse:.3g}", xlabel="time" if at is times else "row")
    ax.set_ylabel(_escaped(names[output]) if names else "y")
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        return plt.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib axes; got a {type(ax).__name__}.")
    return ax


def _two_axes(ax: Any) -> tuple[Axes, Axes]:
    if np.size(ax) == 2:
        return _axes(ax[0]), _axes(ax[1])
    upper = _axes(ax)
    place = upper.get_subplotspec()
    if place is None:
        raise ValueError("Only a subplot can be split in two. Pass a pair of axes as ax.")
    halves = place.subgridspec(2, 1)
    upper.set_subplotspec(halves[0])
    upper.tick_params(labelbottom=False)
    return upper, upper.figure.add_subplot(halves[1], sharex=upper)


def _escaped(name: object) -> str:
    """Return a user's label as text that Matplotlib will not read as mathematics."""
    return str(name).replace("$", r"\$")


def _on_host(data: Any) -> Any:
    backend = backend_of(data)
    return backend.to_numpy(data) if backend and backend.name != "numpy" else data


def _columns(data: Any, name: str) -> NDArray[np.float64]:
    """Return finite numbers as a matrix on the host; a vector becomes one column."""
    array = np.asarray(_on_host(real_array(data, name)[0]), np.float64)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{name} must be a vector or matrix with values; got shape {array.shape}.")
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise ValueError(f"{name} has NaN or infinity in row {row}. Leave that row out.")
    return array.reshape(len(array), -1)


def _labels(data: Any, name: str) -> NDArray[Any]:
    """Return a vector of labels, or a matrix with a column of scores for each class."""
    array = np.asarray(_on_host(data))
    is_vector = array.ndim > 0 and array.size == len(array)
    if is_vector and array.dtype.kind in "OSUT" and all(isinstance(x, str) for x in array.flat):
        return np.array(array.ravel().tolist())
    columns = _columns(data, name)
    if not is_vector:
        return columns
    if (columns == columns.round()).all():
        return array.ravel() if array.dtype.kind in "biu" else columns.ravel().astype(int)
    if columns.min() < 0 or columns.max() > 1:
        raise ValueError(
            f"{name} runs from {columns.min():g} to {columns.max():g}, so it holds neither labels "
            "nor probabilities. Round it to labels, or use regression."
        )
    return np.hstack([1 - columns, columns])


def _class_indices(y: NDArray[Any], predicted: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Return the classes, and each sample's true and predicted place among them."""
    both = y, predicted
    labels = [each for each in both if each.ndim == 1]
    widths = {each.shape[1] for each in both if each.ndim == 2}
    if len(y) != len(predicted) or len(widths) > 1:
        raise ValueError(
            f"y has shape {y.shape} and predicted {predicted.shape}, but they must have the same "
            "samples, as rows, and the same classes."
        )
    if len({each.dtype.kind == "U" for each in labels}) > 1:
        raise TypeError("One of y and predicted is text and the other numbers. Label them alike.")
    classes = np.unique(np.concatenate(labels)) if labels else np.arange(0)
    if widths and len(classes) != (width := widths.pop()):
        if not set(classes.tolist()) <= set(range(width)):
            raise ValueError(
                f"There are scores for {width} classes but {len(classes)} distinct labels, so they "
                "cannot be matched. Pass labels for both y and predicted."
            )
        classes = np.arange(width)
    return classes, *(
        each.argmax(axis=1) if each.ndim == 2 else np.searchsorted(classes, each) for each in both
    )
