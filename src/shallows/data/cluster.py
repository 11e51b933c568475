"""Training on Dask arrays: the same sums over rows, each taken where its rows are.

Dask does all the scheduling and the transport. Only jobs, weights and partial sums travel.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from shallows.backend import Array, Backend, backend_of, with_float64
from shallows.backend.intake import moved
from shallows.data.batches import Summand, add_up
from shallows.data.dataset import Dataset
from shallows.tables.partitions import is_partitioned, worker_backend

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedDataset(Dataset):
    """Rows that are spread over workers. Its `backend` is the client's, which keeps the weights.

    Attributes
    ----------
    parts : tuple of dask.delayed.Delayed
        Each partition's arrays, held by a worker.
    starts : tuple of int
        The number of each partition's first row.
    """

    parts: tuple[Any, ...]
    starts: tuple[int, ...]

    is_partitioned = True

    @classmethod
    def of(
        cls, backend: Backend, x: Array, y: Array, weight: Array | None, classes: int | None
    ) -> PartitionedDataset:
        """Line y and the weights up with the partitions of x, and have the workers hold them."""
        import dask
        import dask.array

        lengths = tuple(length for length in x.chunks[0] if length)
        arrays = (dask.array.asarray(array) for array in (x, y, weight) if array is not None)
        # Optimised apart, x and y would each get their own copy of a source that they share.
        columns = [
            a.rechunk((lengths, -1)).to_delayed(optimize_graph=False).ravel() for a in arrays
        ]
        upload = dask.delayed(partial(_upload, backend.name), name="shallows-rows")
        parts = dask.persist(*(upload(*part) for part in zip(*columns, strict=True)))
        starts = (0, *np.cumsum(lengths[:-1]).tolist())
        return cls(backend, x, y, weight, classes, parts=parts, starts=starts)

    def map(self, job: Callable[[Dataset], T]) -> list[T]:
        """Return what `job` finds in each partition, in order. It must return host data."""
        found = dict(each for thread in self._by_thread(partial(_each, job)) for each in thread)
        return [found[start] for start in self.starts]

    def total(self, summand: Summand, size: int, *arrays: Array) -> tuple[Array, ...]:
        on_host = [self.batch_backend.to_numpy(array) for array in arrays]
        sums = self._by_thread(partial(_total, summand, size, on_host))
        return tuple(map(self.batch_backend.asarray, add_up(sums)))

    def _by_thread(self, job: Callable[[list[Dataset]], T]) -> list[T]:
        """Run `job` once for each thread of each worker, on partitions that the worker holds."""
        import dask

        # Of the model, only the scaling need travel.
        model = self.model and self.model.edited(weights=self.model.weights[:0])
        names = "classes", "scores", "edits", "precisions", "unit_share", "has_gaps"
        shared = {name: getattr(self, name) for name in names}
        edges = list(pairwise((*self.starts, len(self))))
        tasks = []
        for group in self._groups():
            own = [
                {"first": start, "split": self.split and self.split.section(start, stop)}
                for start, stop in (edges[index] for index in group)
            ]
            run = partial(_run, job, [shared | each | {"model": model} for each in own])
            tasks.append(dask.delayed(run, name="shallows-sum")(*(self.parts[i] for i in group)))
        return list(dask.compute(*tasks, optimize_graph=False))

    def _groups(self) -> list[list[int]]:
        # With one task a thread, no worker looks overloaded, so Dask moves no partition to an
        # idle one. Asking each time picks up the new homes of a lost worker's partitions.
        from distributed import futures_of

        futures = [future for part in self.parts for future in futures_of(part)]
        if not futures:  # One of Dask's local schedulers.
            return [[index] for index in range(len(self.parts))]
        client = futures[0].client
        holders, threads = client.who_has(futures), client.nthreads()
        held = defaultdict(list)
        for index, future in enumerate(futures):
            held[min(holders.get(future.key) or [f"not yet placed: {index}"])].append(index)
        return [
            indices[thread :: threads.get(worker, 1)]
            for worker, indices in held.items()
            for thread in range(min(threads.get(worker, 1), len(indices)))
        ]


def evaluated_together(*arrays: Any) -> tuple[Any, ...]:
    """Return the arrays, persisted together if Dask has to compute them to count their rows."""
    import dask

    if any(is_partitioned(a) and math.isnan(sum(getattr(a, "chunks", [()])[0])) for a in arrays):
        return tuple(dask.persist(*arrays, optimize_graph=False, traverse=False))
    return arrays


def _upload(name: str, *arrays: Array) -> tuple[Array, ...]:
    backend = with_float64(worker_backend(arrays[0], name))
    with backend.running():
        return tuple(moved(array, backend) for array in arrays)


def _run(
    job: Callable[[list[Dataset]], T],
    fields: Sequence[dict[str, Any]],
    *parts: Sequence[Array],
) -> T:
    backend = backend_of(parts[0][0])
    assert backend is not None
    with backend.running():
        return job([Dataset(backend, *a, **rest) for rest, a in zip(fields, parts, strict=True)])


def _each(job: Callable[[Dataset], T], parts: list[Dataset]) -> list[tuple[int, T]]:
    return [(part.first, job(part)) for part in parts]


def _total(
    summand: Summand, size: int, arrays: Sequence[Array], parts: list[Dataset]
) -> tuple[Array, ...]:
    backend = parts[0].backend
    arrays = [backend.asarray(array) for array in arrays]
    sums = add_up(part.total(summand, size, *arrays) for part in parts)
    return tuple(map(backend.to_numpy, sums))
