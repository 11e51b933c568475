"""Dask arrays: recognising them, and running a network on each partition where it lies."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from shallows.backend import Array, Backend, backend_of, get_backend


def is_partitioned(data: object) -> bool:
    """Say whether `data` is a Dask collection, without importing Dask."""
    return type(data) is not np.ndarray and hasattr(type(data), "__dask_graph__")


def in_whole_rows(data: Any, name: str, *, count_rows: bool = True) -> Array:
    """Return a Dask array of real numbers whose partitions are whole rows.

    If Dask does not know the number of rows, `count_rows` says whether to compute it.
    """
    if not hasattr(data, "chunks") or not hasattr(data, "rechunk"):
        raise TypeError(
            f"{name} is a {type(data).__name__} backed by Dask, but must be a Dask array. "
            f"For a data frame, pass {name}.to_dask_array(lengths=True)."
        )
    if data.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but its dtype is {data.dtype}.")
    if isinstance(data._meta, np.ma.MaskedArray):
        data = data.map_blocks(_with_gaps, meta=np.empty(data._meta.shape))
    if any(map(math.isnan, data.shape if count_rows else data.shape[1:])):
        data = data.copy().compute_chunk_sizes()
    return data.rechunk({1: -1}) if data.ndim == 2 and data.numblocks[1] > 1 else data


def _with_gaps(partition: Array) -> Array:
    return np.ma.filled(partition.astype(np.float64), np.nan)


def worker_backend(partition: Array, name: str) -> Backend:
    """Return the backend that a worker runs a partition on, for a network that is on `name`.

    A partition on a device stays there. One on the host goes to the worker's own
    ``SHALLOWS_BACKEND``, or else to the network's.
    """
    owner = None if isinstance(partition, np.ndarray) else backend_of(partition)
    return owner or get_backend(os.environ.get("SHALLOWS_BACKEND") or name)


def map_rows(compute: Callable[[Array], Array], x: Array) -> Array:
    """Return the Dask array of ``compute(partition)``, which has one item for each row."""
    no_rows = compute(np.empty((0, x.shape[1]), dtype=x.dtype))
    rest = no_rows.shape[1:]
    return x.map_blocks(
        compute,
        drop_axis=1,
        new_axis=list(range(1, no_rows.ndim)),
        chunks=(x.chunks[0], *((size,) for size in rest)),
        meta=np.empty_like(x._meta, shape=(0,) * no_rows.ndim, dtype=no_rows.dtype),
    )
