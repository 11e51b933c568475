"""Training on Dask arrays: the same sums over rows, each taken where its rows are.

Dask does all the scheduling and the transport. Only jobs, weights and partial sums travel.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from shallows.backend import Array, Backend, backend_of
from shallows.network import Model
from shallows.network.partitions import worker_backend
from shallows.training.order import Split
from shallows.training.rows import Block, Rows
from shallows.training.scaled import Measure, ScaledRows, add_up

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Partitions:
    """Stands in for `Rows` when they are spread over workers.

    Attributes
    ----------
    backend : Backend
        The client's, which keeps the weights and solves the systems.
    parts : tuple of dask.delayed.Delayed
        Each partition's arrays, held by a worker.
    edges : tuple of int
        The number of each partition's first row, and then the number of rows.
    classes, split
        As for `Rows`.
    """

    backend: Backend
    parts: tuple[Any, ...]
    edges: tuple[int, ...]
    classes: int | None
    split: Split | None = None

    @classmethod
    def of(cls, backend: Backend, data: Block, classes: int | None) -> Partitions:
        """Line y and the weights up with the partitions of x, and have the workers hold them."""
        import dask
        import dask.array

        lengths = tuple(length for length in data.x.chunks[0] if length)
        arrays = (dask.array.asarray(array) for array in data if array is not None)
        columns = [array.rechunk((lengths, -1)).to_delayed().ravel() for array in arrays]
        upload = dask.delayed(partial(_upload, backend.name), name="shallows-rows")
        parts = dask.persist(*(upload(*part) for part in zip(*columns, strict=True)))
        return cls(backend, parts, (0, *np.cumsum(lengths).tolist()), classes)

    def __len__(self) -> int:
        return self.edges[-1]

    def survey(self, job: Callable[[Rows], T]) -> list[T]:
        """Return what `job` finds in each partition. It must return host data."""
        return [each for found in self.by_thread(partial(_each, job)) for each in found]

    def by_thread(self, job: Callable[[list[Rows]], T]) -> list[T]:
        """Run `job` once for each thread of each worker, on partitions that the worker holds."""
        import dask

        blank = replace(self, backend=None, parts=())  # type: ignore[arg-type]
        tasks = [
            dask.delayed(partial(_run, job, blank, group), name="shallows-sum")(
                *(self.parts[index] for index in group)
            )
            for group in self._groups()
        ]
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


class ScaledPartitions:
    """Stands in for `ScaledRows` when the rows are spread over workers."""

    def __init__(
        self, rows: Partitions, model: Model, count: int, weight: float, terms: int
    ) -> None:
        self.backend = rows.backend
        self.count = count
        self._rows = rows
        unweighted = model.edited(weights=model.weights[:0])  # Only its scaling need travel.
        self._scale = partial(ScaledRows, model=unweighted, count=count, weight=weight, terms=terms)

    def total(self, measure: Measure, size: int, *arrays: Array) -> tuple[Array, ...]:
        """Add up `measure` over batches of at most `size` rows."""
        on_host = [self.backend.to_numpy(array) for array in arrays]
        sums = self._rows.by_thread(partial(_total, self._scale, measure, size, on_host))
        return tuple(map(self.backend.asarray, add_up(sums)))


def _upload(name: str, *arrays: Array) -> tuple[Array, ...]:
    backend = worker_backend(arrays[0], name)
    with backend.running():
        return tuple(map(backend.asarray, arrays))


def _run(
    job: Callable[[list[Rows]], T], whole: Partitions, group: Iterable[int], *parts: Sequence[Array]
) -> T:
    backend = backend_of(parts[0][0])
    assert backend is not None
    rows = [
        Rows(backend, Block(*part), whole.classes, whole.split, first=whole.edges[index])
        for index, part in zip(group, parts, strict=True)
    ]
    with backend.running():
        return job(rows)


def _each(job: Callable[[Rows], T], parts: list[Rows]) -> list[T]:
    return [job(part) for part in parts]


def _total(
    scale: Callable[[Rows], ScaledRows],
    measure: Measure,
    size: int,
    arrays: Sequence[Array],
    parts: list[Rows],
) -> tuple[Array, ...]:
    backend = parts[0].backend
    arrays = [backend.asarray(array) for array in arrays]
    sums = add_up(scale(part).total(measure, size, *arrays) for part in parts)
    return tuple(map(backend.to_numpy, sums))
