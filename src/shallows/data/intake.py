"""Checking a user's training data, and putting it on the network's backend."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shallows.backend import Array, Backend, Namespace
from shallows.data.cluster import PartitionedDataset, evaluated_together
from shallows.data.dataset import Dataset
from shallows.network import Model
from shallows.network.partitions import is_partitioned
from shallows.network.samples import input_rows, usable_array


def checked_dataset(
    model: Model,
    backend: Backend,
    x: Any,
    y: Any,
    weight: Any = None,
    *,
    probabilities: bool = False,
    role: str = "",
) -> Dataset:
    """Return `x`, `y` and their weights as a `Dataset`, or say what is wrong with them.

    The targets may have to be `probabilities`. Errors put `role` before the arrays' names.
    """
    f = model.architecture.transfers[-1]
    if is_partitioned(x):
        x, y, weight = evaluated_together(x, y, weight)
    x = input_rows(x, model, backend, f"{role}x")
    count, outputs = x.shape[0], model.architecture.sizes[-1]
    if count == 0:
        raise ValueError(f"{role}x has no rows; training needs at least one.")

    y = usable_array(y, f"{role}y", backend)
    shape = tuple(y.shape)
    y = y[:, None] if y.ndim == 1 else y
    is_classes = f.fullderiv and outputs > 1 and tuple(y.shape) == (count, 1)
    if not is_classes and tuple(y.shape) != (count, outputs):
        cure = (
            f"Samples are rows here: pass {role}y.T."
            if shape == (outputs, count)
            else (
                f"It must be ({count}, {outputs}), or class indices if the output layer is softmax."
            )
        )
        raise ValueError(
            f"{role}y has shape {shape}, but {role}x has {count} rows and the network has "
            f"{outputs} outputs. {cure}"
        )

    if weight is not None:
        weight = usable_array(weight, "sample_weight", backend)
        if tuple(weight.shape) != (count,):
            raise ValueError(
                f"sample_weight has shape {tuple(weight.shape)}, but needs one number for each of "
                f"the {count} rows."
            )
        weight = weight[:, None]

    data = _placed(backend, x, y, weight, classes=outputs if is_classes else None)
    data.survey(
        partial(_check_values, probabilities=probabilities, exclusive=f.fullderiv, role=role)
    )
    if not data.total_weight:
        raise ValueError("sample_weight is zero on every row. Some rows must have weight.")
    return data


def _placed(backend: Backend, x: Array, y: Array, weight: Array, classes: int | None) -> Dataset:
    if is_partitioned(x):
        return PartitionedDataset.of(backend, x, y, weight, classes)
    if is_partitioned(y) or is_partitioned(weight):
        raise TypeError("y or sample_weight is a Dask array, so x must be one too.")
    weight = None if weight is None else backend.asarray(weight)
    return Dataset(backend, backend.asarray(x), backend.asarray(y), weight, classes)


def _check_values(rows: Dataset, probabilities: bool, exclusive: bool, role: str) -> None:
    x, y, weight = rows.x, rows.y, rows.weight
    require = partial(_require, rows)
    for name, array in (f"{role}x", x), (f"{role}y", y):
        require(name, array, lambda xp, v: xp.isfinite(v), "be finite: drop or fill in that row")
    if weight is not None:
        require(
            "sample_weight",
            weight,
            lambda xp, v: xp.isfinite(v) & (v >= 0),
            "be finite, and 0 or more",
        )
    if classes := rows.classes:
        require(
            f"{role}y",
            y,
            lambda xp, v: (v == xp.floor(v)) & (v >= 0) & (v < classes),
            f"be a class index from 0 to {classes - 1}, as the network has {classes} outputs",
        )
    elif probabilities:
        require(f"{role}y", y, lambda xp, v: (v >= 0) & (v <= 1), "be a probability, from 0 to 1")
        if exclusive:
            require(
                f"{role}y",
                y,
                lambda xp, v: xp.abs(xp.sum(v, axis=1, keepdims=True) - 1) < 1e-3,
                "be in a row that sums to 1. For labels that can occur together, use logsig",
            )


def _require(
    rows: Dataset, name: str, array: Array, holds: Callable[[Namespace, Array], Array], must: str
) -> None:
    """Raise a `ValueError` that names the first value of `array` for which `holds` is false."""
    backend, xp = rows.backend, rows.backend.xp
    for start in range(0, len(rows), rows.block_size):
        values = xp.astype(array[start : min(start + rows.block_size, len(rows)), :], xp.float64)
        fine = holds(xp, values)
        if not xp.all(fine):
            row, column = np.argwhere(~backend.to_numpy(fine))[0].tolist()
            raise ValueError(
                f"{name} has {float(values[row, column]):g} at row {rows.first + start + row}, "
                f"column {column}. It must {must}."
            )
