"""Checking a user's training data, and putting it on the network's backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from shallows.backend import Array, Backend, Mask, Namespace, Numbers, with_float64
from shallows.data.cluster import PartitionedDataset, evaluated_together
from shallows.data.dataset import Dataset
from shallows.network import Model
from shallows.preparation.first_layer import with_features
from shallows.preparation.month_days import with_month_days
from shallows.preparation.new_categories import with_new_categories
from shallows.preparation.outputs import target_numbers
from shallows.preparation.periods import lifted_targets, with_periods
from shallows.tables.column_kinds import SEPARATOR_HINT, infer_columns
from shallows.tables.columns import Column, Name
from shallows.tables.partitions import is_partitioned
from shallows.tables.samples import (
    column_names,
    input_numbers,
    input_samples,
    table_or_array,
    usable_array,
)
from shallows.tables.table import ColumnStack, Table, column_label, is_numbering


def checked_dataset(
    model: Model,
    backend: Backend,
    x: Any,
    y: Any,
    weight: Any = None,
    *,
    role: str = "",
    periods: Any = None,
) -> tuple[Model, Dataset]:
    """Return `x`, `y` and their weights as a `Dataset`, or say what is wrong with them.

    The model comes back with what it learns from them before training: names, classes, `periods`,
    and the first layer's inputs if it is new. Errors put `role` before the arrays' names.
    """
    if (home := with_float64(backend)) is not backend:
        _require_float32(model, backend)
        x, y, weight = (
            backend.to_numpy(each) if isinstance(each, backend.array_type) else each
            for each in (x, y, weight)
        )
    require_same_order(x, **{f"{role}y": y, "sample_weight": weight})
    if is_partitioned(x):
        x, y, weight = evaluated_together(x, y, weight)
    samples = input_samples(x, model.input_scaling.columns, backend, f"{role}x")
    count = samples.shape[0]
    if count == 0:
        raise ValueError(f"{role}x has no rows; training needs at least one.")
    if isinstance(samples, Table) and not role and "input" not in model.awaits_scaling:
        model = with_new_categories(model, samples)
    columns = model.input_scaling.columns if role else columns_for(model, samples)
    x = input_numbers(samples, columns, f"{role}x")
    model, y, classes = target_numbers(model, backend, y, count, role)
    if isinstance(samples, Table) and isinstance(y, np.ndarray) and not (role or model.trainer):
        _refuse_target_as_input(model, columns, x, y)
    model, columns = with_periods(model, columns, y, backend, periods)
    y = lifted_targets(y, backend, model.output_scaling.angles)

    if weight is not None:
        weight = usable_array(weight, "sample_weight", backend)
        if tuple(weight.shape) != (count,):
            raise ValueError(
                f"sample_weight has shape {tuple(weight.shape)}, but needs one number for each of "
                f"the {count} rows."
            )
        weight = weight[:, None]

    data = _placed(home, x, y, weight, classes)
    data = data if home is backend else replace(data, destination=backend)
    targets = model.output_scaling
    check = partial(
        _check_values,
        inputs=column_names(columns),
        targets=targets.names,
        log=targets.log,
        role=role,
    )
    has_gaps, is_known = (np.any(each, axis=0) for each in zip(*data.map(check), strict=True))
    if not is_known.any() or (model.awaits_scaling and not role and not is_known.all()):
        column = column_label(targets.names, int(is_known.argmin()))
        raise ValueError(f"{role}y's {column} is all NaN, so there is nothing to learn from it.")
    if not data.rows_with_weight:
        raise ValueError("sample_weight is zero on every row. Some must have weight.")
    if not role:
        model = with_features(model, columns, x, has_gaps, (classes or y.shape[1] + 1) - 1)
        model = with_month_days(model, data)
    if has_gaps.any():
        coding = replace(model.input_scaling, fills=True)
        coding = coding if role else coding.with_gaps_in(np.flatnonzero(has_gaps))
        model = replace(model, input_scaling=coding)
    return model, data


def columns_for(model: Model, samples: Table | Array) -> tuple[Column, ...]:
    """Return the model's columns, or what a table says of them if the model does not know yet."""
    columns = model.input_scaling.columns
    if not isinstance(samples, Table):
        return columns
    if "input" in model.awaits_scaling:
        return infer_columns(samples)
    if model.input_scaling.names or not samples.names:
        return columns
    return tuple(
        replace(each, name=name) for each, name in zip(columns, samples.names, strict=True)
    )


def count_columns(x: Any, backend: Backend) -> int:
    """Return how many inputs `x` has, or say that it has none."""
    shape = (
        x.shape
        if is_partitioned(x) and hasattr(x, "chunks")
        else table_or_array(x, "x", backend).shape
    )
    if len(shape) > 1 and not shape[1]:
        raise ValueError(f"x has no columns. {SEPARATOR_HINT}")
    return int(shape[1]) if len(shape) > 1 else 1


def require_same_order(x: Any, **others: Any) -> None:
    """Refuse pandas objects that have the same index labels as `x`, in another order."""
    for name, other in others.items():
        if not (_has_index(x) and _has_index(other)):
            continue
        ours, theirs = x.index, other.index
        differ = len(ours) == len(theirs) and not ours.equals(theirs)
        if differ and ours.isin(theirs).all() and theirs.isin(ours).all():
            raise ValueError(
                f"x and {name} have the same index labels in another order, as if only one had "
                f"been shuffled or sorted. To pair rows by label, pass {name}.loc[x.index]; by "
                f"position, {name}.to_numpy()."
            )


def require_probabilities(data: Dataset, model: Model, role: str = "") -> None:
    """Raise a `ValueError` that names the first target that cross-entropy cannot take."""
    is_exclusive = model.architecture.transfers[-1].fullderiv
    check = partial(_check_probabilities, names=model.output_scaling.names, name=f"{role}y")
    if not data.classes:
        data.map(partial(check, is_exclusive=is_exclusive))


def require_between(
    data: Dataset, name: str, names: Sequence[Name] | None, ends: Numbers, must: str
) -> None:
    """Raise a `ValueError` that names the first target outside its output's `ends`."""
    data.map(partial(_check_between, name, names, ends, must))


def placed_inputs(backend: Backend, x: Array) -> Array:
    """Put `x` on the device. A backend that works on the host reads a long table where it lies."""
    stays = isinstance(x, ColumnStack) and x.is_long and issubclass(np.ndarray, backend.array_type)
    return x if stays else backend.asarray(x)


def _has_index(data: Any) -> bool:
    kinds = nw.dependencies.is_pandas_like_dataframe, nw.dependencies.is_pandas_like_series
    return any(is_kind(data) for is_kind in kinds)


def _refuse_target_as_input(model: Model, columns: Sequence[Column], x: Array, y: Array) -> None:
    """Raise a `ValueError` if a column of `x` has both the name and the values of a target."""
    targets, inputs = model.output_scaling, [column.name for column in columns]
    names = () if is_numbering(targets.names) else targets.names or ()
    for name in filter(inputs.__contains__, names):
        index = inputs.index(name)
        ours = np.asarray(x.columns[index] if isinstance(x, ColumnStack) else x[:, index], float)
        theirs = y[:, [names.index(name)]] if len(names) > 1 else y
        known = ~np.isnan(ours + theirs.sum(axis=1))
        ours, theirs = ours[known, None], theirs[known]
        is_same = np.allclose(ours, np.exp(theirs) if targets.log else theirs, rtol=1e-12, atol=0)
        are_labels = model.architecture.transfers[-1].output == (0, 1) and not (theirs % 1).any()
        if are_labels or columns[index].categories:  # Each side has its own numbers for them.
            kinds = {len(np.unique(a, axis=0)) for a in (ours, theirs, np.hstack([ours, theirs]))}
            is_same = len(kinds) == 1
        if is_same and known.any():
            raise ValueError(
                f"The target {name!r} is also a column of x, so the network would only copy it. "
                f"Pass x.drop(columns={name!r}). If copying is meant, pass y.to_numpy()."
            )


def _require_float32(model: Model, backend: Backend) -> None:
    if model.dtype != "float32":
        raise ValueError(
            f"The network works in {model.dtype}, which {backend!r} lacks. Train a float32 copy, "
            f'net.to(net.backend, "float32"), or for float64 {backend.float64_cure}.'
        )


def _placed(backend: Backend, x: Array, y: Array, weight: Array, classes: int | None) -> Dataset:
    if is_partitioned(x):
        return PartitionedDataset.of(backend, x, y, weight, classes)
    if is_partitioned(y) or is_partitioned(weight):
        raise TypeError("y or sample_weight is a Dask array, so x must be one too.")
    weight = None if weight is None else backend.asarray(weight)
    return Dataset(backend, placed_inputs(backend, x), backend.asarray(y), weight, classes)


def _check_values(
    rows: Dataset,
    inputs: Sequence[Name] | None,
    targets: Sequence[Name] | None,
    log: bool,
    role: str,
) -> tuple[Mask, Mask]:
    """Return which columns of x have gaps in rows that count, and which of y have any value."""
    require = partial(_require, rows)
    finite = "be finite, or NaN if it is unknown"
    require(f"{role}x", inputs, rows.x, lambda xp, v: xp.isinf(v), finite)
    if log:
        must = f"be finite: {role}y must be above 0, as the network models its logarithm"
        require(f"log({role}y)", targets, rows.y, lambda xp, v: v == -xp.inf, must)
    require(f"{role}y", targets, rows.y, lambda xp, v: xp.isinf(v), finite)
    if rows.weight is not None:
        must = "be finite, and 0 or more"
        require("sample_weight", None, rows.weight, lambda xp, v: ~(v >= 0) | xp.isinf(v), must)
    if classes := rows.classes:
        require(
            f"{role}y",
            targets,
            rows.y,
            lambda xp, v: (v > xp.floor(v)) | (v < 0) | (v >= classes),
            f"be a class index from 0 to {classes - 1}, as the network has {classes} outputs",
        )

    backend, xp = rows.backend, rows.backend.xp
    has_gaps, is_known = np.zeros(rows.x.shape[1], bool), np.zeros(rows.y.shape[1], bool)
    for block in _slices(rows):
        known = ~xp.isnan(xp.astype(rows.y[block, :], xp.float64))
        is_known |= backend.to_numpy(xp.any(known, axis=0))
        if xp.isdtype(rows.x.dtype, "real floating"):
            counts = xp.any(known, axis=1, keepdims=True)
            if rows.weight is not None:
                counts = counts & xp.astype(rows.weight[block, :], xp.bool)
            has_gaps |= backend.to_numpy(xp.any(xp.isnan(rows.x[block, :]) & counts, axis=0))
    return has_gaps, is_known


def _check_probabilities(
    rows: Dataset, names: Sequence[Name] | None, name: str, is_exclusive: bool
) -> None:
    require = partial(_require, rows, name, names, rows.y)
    require(lambda xp, v: (v < 0) | (v > 1), "be a probability, from 0 to 1")
    if is_exclusive:
        require(
            lambda xp, v: xp.abs(xp.sum(v, axis=1, keepdims=True) - 1) >= 1e-3,
            "be in a row that sums to 1. For labels that can occur together, use logsig",
        )


def _check_between(
    name: str, names: Sequence[Name] | None, ends: Numbers, must: str, rows: Dataset
) -> None:
    # A target in float32, or its logarithm, may have been rounded past its bound.
    slack = np.nan_to_num(np.finfo(np.float32).eps * np.abs(ends), posinf=0)
    low, high = map(rows.backend.asarray, (ends[0] - slack[0], ends[1] + slack[1]))
    _require(rows, name, names, rows.y, lambda _, v: (v < low) | (v > high), must)


def _require(
    rows: Dataset,
    name: str,
    names: Sequence[Name] | None,
    array: Array,
    is_wrong: Callable[[Namespace, Array], Array],
    must: str,
) -> None:
    """Raise a `ValueError` that names the first value of `array` that `is_wrong`."""
    backend, xp = rows.backend, rows.backend.xp
    for block in _slices(rows):
        values = xp.astype(array[block, :], xp.float64, copy=False)
        wrong = is_wrong(xp, values)
        if xp.any(wrong):
            row, column = np.argwhere(backend.to_numpy(wrong))[0].tolist()
            raise ValueError(
                f"{name} has {float(values[row, column]):g} at row "
                f"{rows.first + block.start + row}, {column_label(names, column)}. It must {must}."
            )


def _slices(rows: Dataset) -> list[slice]:
    count, size = len(rows), rows.block_size
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
