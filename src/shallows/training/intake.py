"""Checking a user's training data, and putting it on the network's backend."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shallows.backend import Array, Backend, Namespace
from shallows.network import Model
from shallows.network.partitions import is_partitioned
from shallows.network.samples import input_rows, usable_array
from shallows.training.cluster import Partitions
from shallows.training.losses import CrossEntropy, Loss
from shallows.training.rows import Block, Rows


def checked_rows(
    model: Model,
    backend: Backend,
    loss: Loss,
    x: Any,
    y: Any,
    weight: Any = None,
    *,
    role: str = "",
) -> Rows | Partitions:
    """Return `x`, `y` and their weights as `Rows`. Errors put `role` before the arrays' names."""
    x = input_rows(x, model, backend, f"{role}x")
    count, outputs = x.shape[0], model.architecture.sizes[-1]
    if count == 0:
        raise ValueError(f"{role}x has no rows; training needs at least one.")

    y = usable_array(y, f"{role}y", backend)
    shape = tuple(y.shape)
    y = y[:, None] if y.ndim == 1 else y
    is_classes = loss.f.fullderiv and outputs > 1 and tuple(y.shape) == (count, 1)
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

    rows = _placed(backend, Block(x, y, weight), classes=outputs if is_classes else None)
    rows.survey(partial(_check_values, loss=loss, role=role))
    return rows


def _placed(backend: Backend, data: Block, classes: int | None) -> Rows | Partitions:
    if is_partitioned(data.x):
        return Partitions.of(backend, data, classes)
    if any(map(is_partitioned, data)):
        raise TypeError("y or sample_weight is a Dask array, so x must be one too.")
    arrays = (backend.asarray(array) for array in data if array is not None)
    return Rows(backend, Block(*arrays), classes)


def _check_values(rows: Rows, loss: Loss, role: str) -> None:
    x, y, weight = rows.data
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
    elif loss.name == "crossentropy":
        require(f"{role}y", y, lambda xp, v: (v >= 0) & (v <= 1), "be a probability, from 0 to 1")
        if isinstance(loss, CrossEntropy):
            require(
                f"{role}y",
                y,
                lambda xp, v: xp.abs(xp.sum(v, axis=1, keepdims=True) - 1) < 1e-3,
                "be in a row that sums to 1. For labels that can occur together, use logsig",
            )


def _require(
    rows: Rows, name: str, array: Array, holds: Callable[[Namespace, Array], Array], must: str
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
