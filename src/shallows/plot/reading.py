"""Reading what is to be drawn, from any backend or table, into NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Mask, Numbers, backend_of
from shallows.network import Network
from shallows.tables.cells import category_name, interpreted
from shallows.tables.columns import Column, Name
from shallows.tables.samples import table_or_array
from shallows.tables.table import Table


def on_host(data: Any) -> NDArray[Any]:
    """Return an array of any backend, a list or a table as a NumPy array."""
    backend = backend_of(data)
    return np.asarray(backend.to_numpy(data) if backend and backend.name != "numpy" else data)


def network_of(net: Any) -> Network:
    """Return a network as it is, or the one inside a fitted estimator."""
    network = getattr(net, "network_", net)
    if not isinstance(network, Network):
        raise TypeError(
            f"net must be a Network, an Ensemble or a fitted estimator; got a {type(net).__name__}."
        )
    return network


def regressor_of(net: Any) -> Network:
    """Return `network_of`, unless it predicts classes."""
    network = network_of(net)
    if network.classes:
        raise ValueError("This network predicts classes. Use confusion, roc or calibration.")
    return network


def with_band(net: Network, x: Any, level: float) -> tuple[Numbers, list[Numbers]]:
    """Return the predictions, and the two ends of their interval if the network has error bars."""
    means = columns(net(x), "the prediction")
    ends = net.interval(x, level) if net.model.has_error_bars else ()
    return means, [columns(end, "the band") for end in ends]


def columns(
    data: Any, name: str, *, gaps: bool = False, order: tuple[Name, ...] | None = None
) -> Numbers:
    """Return numbers as a matrix, in which a vector is one column. NaN passes if `gaps` is true.

    The columns of a table are put in the `order` of these names, if there are several.
    """
    if isinstance(data, Network):
        raise TypeError(f"{name} is a network, but this plot takes numbers. Pass y and net(x).")
    data = table_or_array(data, name, None)
    if isinstance(data, Table) and len(data.shape) == 2 and data.shape[1]:
        data = data.matched(order, name) if len(order or ()) > 1 else data
        data = data.numbers([Column()] * data.shape[1], name)
    if len(data.shape) not in (1, 2) or 0 in data.shape:
        raise ValueError(f"{name} must be a vector or matrix with values; got shape {data.shape}.")
    array = on_host(data).astype(np.float64)
    if (is_wrong := np.isinf(array) if gaps else ~np.isfinite(array)).any():
        what = "infinity" if gaps else "NaN or infinity"
        row = np.argwhere(is_wrong)[0, 0]
        raise ValueError(f"{name} has {what} in row {row}. Leave that row out.")
    return array.reshape(len(array), -1)


def paired(y: Any, predicted: Any, order: tuple[Name, ...] | None = None) -> tuple[Numbers, ...]:
    """Return targets, which may have gaps, and their predictions as matrices of one shape."""
    targets = columns(y, "y", gaps=True, order=order)
    predictions = columns(predicted, "predicted", gaps=True, order=order or names_in(y))
    if targets.shape != predictions.shape:
        raise ValueError(
            f"y has shape {targets.shape} and predicted {predictions.shape}, but they must match, "
            "with a row for each sample."
        )
    if np.isnan(targets).all():
        raise ValueError("y is all NaN, so there is nothing to draw.")
    if (is_missing := np.isnan(predictions) & ~np.isnan(targets)).any():
        row = np.argwhere(is_missing)[0, 0]
        raise ValueError(f"predicted has NaN in row {row}. Leave that row out.")
    return targets, predictions


def names_in(y: Any) -> tuple[Name, ...] | None:
    """Return the names of a table's columns, or None."""
    table = Table.of(y)
    return table.names if table else None


def output_names(names: Sequence[Name] | None, count: int) -> Sequence[Name | None]:
    """Return a name for each output. A lone output needs none."""
    if names and len(names) == count:
        return names
    return [f"output {index}" for index in range(count)] if count > 1 else [None]


def class_name(label: object) -> str:
    """Return what a legend calls a class. A bare number would not read as one."""
    return label if isinstance(label, str) else f"class {label}"


def labels(data: Any, name: str) -> tuple[NDArray[Any], Mask]:
    """Return a vector of labels or a matrix of scores for the classes, and which rows are known.

    The rows that are not known hold a copy of one that is.
    """
    array = on_host(data)
    is_vector = array.ndim > 0 and array.size == len(array)
    if is_vector and array.dtype.kind in "OSUT":
        cells = array.ravel().tolist()
        contents = np.array([interpreted(cell)[0] for cell in cells])
        if "text" in contents:
            return _filled(np.array([*map(category_name, cells)]), contents != "gap", name)
    values = columns(data, name, gaps=True)
    values, is_known = _filled(values, np.isfinite(values.sum(axis=1)), name)
    if not is_vector:
        return values, is_known
    if (values == values.round()).all():
        is_boolean = isinstance(array.ravel()[is_known.argmax()], bool | np.bool_)
        return values.ravel().astype(bool if is_boolean else int), is_known
    if values.min() < 0 or values.max() > 1:
        raise ValueError(
            f"{name} runs from {values.min():g} to {values.max():g}, so it holds neither labels "
            "nor probabilities. Round it to labels; for values, use regression or coverage."
        )
    return np.hstack([1 - values, values]), is_known


def _filled(array: NDArray[Any], is_known: Mask, name: str) -> tuple[NDArray[Any], Mask]:
    if not is_known.any():
        raise ValueError(f"{name} is all NaN, so there is nothing to draw.")
    return array[np.where(is_known, np.arange(len(array)), is_known.argmax())], is_known
