"""Curves through time: the loss over the epochs, and a time series beside its simulation."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from shallows.arguments import whole_number
from shallows.plot.panels import (
    Panels,
    escaped,
    finished,
    is_shared,
    legend_entry,
    one_panel,
    panels,
    use_short_dates,
)
from shallows.plot.reading import output_names
from shallows.series import NARX
from shallows.series.records import measured
from shallows.series.requests import values_for
from shallows.training.record import TrainingRecord

# MATLAB's colours for a run that is drawn alone, and dashes for runs that have a colour each.
_STYLES = {"training": ("C0", "-"), "validation": ("C2", "--"), "test": ("C3", "-.")}


def training(record: TrainingRecord, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the training, validation and test loss of each epoch, and mark the one that was kept.

    The scale is logarithmic unless the loss reaches zero. This is MATLAB's ``plotperform``.

    Parameters
    ----------
    record : TrainingRecord
        What `train` returned, or ``net.record``.
    label : str, optional
        The run's name. Its curves then share a colour, so that runs can be compared on one `ax`.

    Examples
    --------
    >>> import shallows as sh
    >>> x = np.linspace(-1, 1, 50)
    >>> training(sh.train(sh.Network([1, 3, 1], seed=0), x, x**2, epochs=5)).get_ylabel()
    'mse'
    """
    if not isinstance(record, TrainingRecord):
        raise TypeError(
            f"record must be what train returns, or net.record; got {type(record).__name__}."
        )
    ax, own_colour = one_panel(ax), None
    for name, losses in record.curves.items():
        colour, dashes = _STYLES[name]
        style: Any = {"color": colour} if label is None else {"color": own_colour, "ls": dashes}
        marker = "o" if len(losses) == 1 else ""
        (line,) = ax.plot(losses, label=legend_entry(label, name), marker=marker, **style)
        own_colour = line.get_color()
    best = record.best_epoch
    if label is None:
        ax.axvline(best, color="gray", ls=":", label=f"best: epoch {best}")
        stopped = f" (stop reason: {record.stop_reason})" if record.stop_reason else ""
        ax.set_title(f"{record.trainer}{stopped}")
    else:
        ax.plot(best, (record.validation_loss or record.loss)[best], "o", color=own_colour)
    if all(loss != 0 for loss in record.loss):  # A perceptron ends at zero, which a log would hide.
        ax.set_yscale("log")
    ax.set(xlabel="epoch", ylabel=record.loss_name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    finished([ax])
    return ax


def simulation(
    model: NARX,
    x: Any,
    y: Any,
    *,
    steps: int | None = None,
    output: int | None = None,
    label: str | None = None,
    ax: Panels | None = None,
) -> Any:
    """Draw each measured output and a `NARX`'s free run from its first rows, with a 95% band.

    Parameters
    ----------
    model : NARX
    x, y : array_like or table
        One experiment, with a row for each time step.
    steps : int, optional
        Draw the predictions from so many rows before, in place of the free run.
    output : int, optional
        Draw this output alone.
    label : str, optional
        The model's name, to compare models on one `ax`.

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
    if output is not None and whole_number("output", output, least=0) >= y.shape[1]:
        raise ValueError(f"output must be below {y.shape[1]}; got {output}.")
    has_band = model.model.variances is not None
    if steps is None:
        result = model.simulate(x, y[: model.warmup], return_std=has_band)
    else:
        result = model.predict(x, y, steps, return_std=has_band)
    means, stds = result if has_band else (result, 0 * result)

    times = next((each.times.values for each in (outputs, inputs) if each.times), None)
    at = times if times is not None and times.dtype.kind != "m" else np.arange(len(y))
    names = output_names(model.model.labels.outputs, y.shape[1])
    chosen = range(y.shape[1]) if output is None else [output]
    axes = panels(ax, len(chosen), across=1)
    for index, panel in zip(chosen, axes, strict=True):
        mean, reach, name = means[:, index], 1.96 * stds[:, index], names[index]
        rmse = np.sqrt(np.nanmean((mean - y[:, index])[model.warmup :] ** 2))
        kind = "simulated" if steps is None else f"{steps} ahead"
        entry = legend_entry(
            label or kind, name if is_shared(axes) else None, detail=f"RMSE {rmse:.3g}"
        )
        first = None if panel.lines else "measured"
        panel.plot(at, y[:, index], color="black", linewidth=1, label=first)
        (line,) = panel.plot(at, mean, label=entry)
        if has_band:
            colour = line.get_color()
            panel.fill_between(at, mean - reach, mean + reach, color=colour, alpha=0.25, lw=0)
        panel.set_xlabel("time" if at is times and at.dtype.kind not in "iu" else "row")
        panel.set_ylabel("y" if name is None or is_shared(axes) else escaped(name))
        if at.dtype.kind == "M":
            use_short_dates(panel)
    return finished(axes)
