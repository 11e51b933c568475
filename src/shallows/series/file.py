"""A time-series network in a network's file: its layers as usual, and a section for the rest."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from shallows.arguments import whole_number
from shallows.coding import Scaling
from shallows.network import Model, file
from shallows.series.delays import Delays, checked_delays
from shallows.series.labels import Labels
from shallows.series.model import SeriesModel, unbounded


def write(path: str | os.PathLike[str], model: SeriesModel, horizon: int | None) -> None:
    """Save a model, and the horizon that further training is to aim at."""
    is_bounded = bool(np.isfinite(model.bounds).all())
    fields = {
        "inputs": model.inputs,
        "input_delays": model.delays.inputs,
        "feedback_delays": model.delays.feedback,
        "horizon": horizon,
        "bounded": is_bounded,
        "clips": model.clips,
        "softness": model.softness,
        "error_bars": model.variances is not None,
        "ranged": model.input_range is not None and model.inputs > 0,
        "labels": asdict(model.labels),
    }
    arrays = {"series_shortcut": model.shortcut}
    if model.inputs:
        arrays["series_scaling"] = np.array([model.input_scaling.offset, model.input_scaling.gain])
    if model.input_range is not None and model.inputs:
        arrays["series_range"] = model.input_range
    if is_bounded:
        arrays["series_bounds"] = model.bounds
    if model.variances is not None:
        arrays["series_variances"] = model.variances
    file.write(path, model.network, is_ensemble=True, series=(fields, arrays))


def parse(
    network: Model, fields: dict[str, Any], array: Callable[..., Any]
) -> tuple[SeriesModel, int | None]:
    """Return the model and horizon of a file's section. ``array(name, shape)`` reads an array."""
    regressors, outputs = network.architecture.sizes[0], network.architecture.sizes[-1]
    inputs = whole_number("its inputs", fields["inputs"], least=0)
    delays = Delays(
        checked_delays(list(fields["input_delays"]), "its input_delays", least=0) or (),
        checked_delays(list(fields["feedback_delays"]), "its feedback_delays", least=1) or (),
    )
    variances = array("series_variances", (None, outputs)) if fields["error_bars"] else None
    if variances is not None and (variances < 0).any():
        raise ValueError("its series_variances are negative.")
    horizon, softness = fields["horizon"], fields.get("softness")
    if softness is not None and not (isinstance(softness, float) and 1e-12 <= softness <= 1e12):
        raise ValueError(f"its softness is not a number from 1e-12 to 1e12; got {softness!r}.")
    model = SeriesModel(
        network,
        array("series_shortcut", (network.members, regressors, outputs)),
        delays,
        Scaling(*array("series_scaling", (2, inputs))) if inputs else Scaling.identity(0),
        array("series_bounds", (2, outputs)) if fields["bounded"] else unbounded(outputs),
        bool(fields["clips"]),
        variances,
        Labels.parse(fields["labels"], inputs, outputs),
        softness,
        array("series_range", (2, inputs)) if fields.get("ranged") else None,
    )
    return model, None if horizon is None else whole_number("its horizon", horizon)
