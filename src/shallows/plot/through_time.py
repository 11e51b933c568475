"""Curves through time: the loss over the epochs, and a time series' simulation and errors."""

from __future__ import annotations

from itertools import product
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
from shallows.series.records import Signal, measured
from shallows.series.requests import values_for
from shallows.series.residuals import residuals_of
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
    inputs, outputs, chosen = _one_experiment(model, x, y, output)
    x, y = values_for(model.model, inputs, outputs)
    has_band = model.model.variances is not None
    if steps is None:
        # The run starts as soon as each output has had a reading.
        given = max(model.warmup, np.argmax(~np.isnan(y), axis=0).max() + 1)
        given = given if model.feedback_delays else model.warmup
        result = model.simulate(x, y[:given], return_std=has_band)
    else:
        result = model.predict(x, y, steps, return_std=has_band)
    means, stds = result if has_band else (result, 0 * result)

    times = next((each.times.values for each in (outputs, inputs) if each.times), None)
    at = times if times is not None and times.dtype.kind != "m" else np.arange(len(y))
    names = output_names(model.model.labels.outputs, y.shape[1])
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


def residuals(
    model: NARX, x: Any, y: Any, *, output: int | None = None, ax: Panels | None = None
) -> Any:
    """Draw whether a `NARX`'s one-step errors are white, and independent of its inputs.

    Each output has a panel with its errors' autocorrelation, and one with their correlation with
    each input. Chance leaves 95% of the points in the band. A p-value below 0.05 says that the
    model misses something: in the first panel, what earlier errors tell; in the others, an effect
    of that input. A correlation with later inputs, at negative lags, shows feedback and is not
    tested. These are MATLAB's ``ploterrcorr`` and ``plotinerrcorr``.

    Parameters
    ----------
    model : NARX
    x, y : array_like or table
        One experiment, at best one that the model was not trained on. Rows just after a gap in `y`
        are left out, as they are estimated from further back than one step.
    output : int, optional
        Draw this output alone.

    Examples
    --------
    >>> import shallows as sh
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 200))
    >>> record = sh.train(model := sh.NARX([0], [1], hidden=[]), x, x + noise)
    >>> [ax.get_ylabel() for ax in residuals(model, x, x + noise)]
    ['autocorrelation', 'correlation with x']
    """
    inputs, outputs, chosen = _one_experiment(model, x, y, output)
    x, y = values_for(model.model, inputs, outputs)
    errors, is_gap = y - model.predict(x, y), np.isnan(y).any(axis=1)
    for delay in model.model.delays.feedback:
        errors[delay:][is_gap[:-delay]] = np.nan
    if np.isnan(errors[:, chosen]).all():
        raise ValueError(
            f"y has no reading whose rows {model.feedback_delays} before were read too, so there "
            "are no one-step errors. Judge the model with plot.simulation."
        )
    found, labels = residuals_of(errors, x), model.model.labels
    names, width = output_names(labels.outputs, y.shape[1]), x.shape[1]
    sources = labels.inputs or (["x"] if width == 1 else [f"input {j}" for j in range(width)])
    count = len(chosen) * (width + 1)
    axes = panels(ax, count, "output, and pair of output and input", across=min(width + 1, 3))
    for (i, j), panel in zip(product(chosen, range(-1, width)), axes, strict=True):
        if j < 0:
            shown, kind, test = found.lags > 0, "autocorrelation", "whiteness"
            values, band = found.autocorrelation[i], found.autocorrelation_band[i]
            p = found.whiteness_each[i]
        else:
            shown, kind = np.isfinite(found.lags), f"correlation with {sources[j]}"
            values, band = found.cross_correlation[i, j], found.cross_correlation_band[i, j]
            test, p = "independence", found.independence_each[i, j]
        verdict = f"p = {p:.2g} for {test}" if p >= 0 else "not tested"
        entry = legend_entry(names[i], kind if is_shared(axes) else None, detail=verdict)
        lags, band = found.lags[shown], np.broadcast_to(band, shown.shape)[shown]
        (line,) = panel.plot(lags, values[shown], ".-", linewidth=1, label=entry)
        panel.fill_between(lags, -band, band, color=line.get_color(), alpha=0.25, lw=0)
        panel.set_xlabel("rows before the error")
        panel.set_ylabel("correlation" if is_shared(axes) else escaped(kind))
    return finished(axes)


def _one_experiment(
    model: NARX, x: Any, y: Any, output: int | None
) -> tuple[Signal, Signal, list[int]]:
    """Return the inputs and outputs, and which of the outputs to draw."""
    if not isinstance(model, NARX):
        raise TypeError(f"model must be a NARX; got a {type(model).__name__}.")
    (inputs, outputs), *others = measured(x, y)
    if others:
        raise ValueError("x and y hold several experiments. Draw them one at a time.")
    count = model.model.outputs
    if output is not None and whole_number("output", output, least=0) >= count:
        raise ValueError(f"output must be below {count}; got {output}.")
    return inputs, outputs, list(range(count)) if output is None else [output]
