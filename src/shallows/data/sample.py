"""Some of a dataset's rows on the host, for statistics that need them one by one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shallows.backend import Mask, Numbers
from shallows.coding.inputs import HOST, Encoder
from shallows.data.dataset import Dataset
from shallows.data.hashing import hashed
from shallows.data.splits import RowNumbers
from shallows.network import Model

ROWS = 4096
"""Enough to find the noise's standard deviation to about 1%."""


class Sample(NamedTuple):
    """Rows that have weight, in their order, as a block of a `Dataset` has them."""

    numbers: RowNumbers
    x: Numbers
    y: Numbers
    weight: Numbers

    @classmethod
    def of(cls, data: Dataset, rows: int = ROWS) -> Sample:
        """Take about so many `rows`. Which ones does not depend on how they are partitioned."""
        return cls.where(data, partial(_is_drawn, rows / data.rows_with_weight))

    @classmethod
    def where(cls, data: Dataset, wanted: Callable[[RowNumbers, Numbers], Mask]) -> Sample:
        """Take the rows that are `wanted`, which is told their numbers and their targets."""
        return cls.joined(*(each for part in data.map(partial(_pieces, wanted)) for each in part))

    @classmethod
    def beyond(cls, data: Dataset, low: Numbers, high: Numbers) -> Sample:
        """Take the rows that have a target outside these limits."""
        return cls.where(data, lambda _, y: np.asarray(((y < low) | (y > high)).any(axis=1)))

    @classmethod
    def joined(cls, *samples: Sample) -> Sample:
        return cls(*map(np.concatenate, zip(*samples, strict=True)))

    def take(self, rows: Any) -> Sample:
        return Sample(*(array[rows] for array in self))

    def thinned(self, rows: int) -> Sample:
        """Return about so many of these rows."""
        return self.take(_is_drawn(rows / max(len(self.y), 1), np.arange(len(self.y))))

    def like(self, data: Dataset) -> Dataset:
        """Return these rows as a dataset of their own, on the backend of `data`."""
        x, y, weight = map(data.backend.asarray, (self.x, self.y, self.weight[:, None]))
        own = Dataset(data.backend, x, y, weight, destination=data.destination)
        return replace(own, trials_a_row=data.trials_a_row)

    def inputs(self, model: Model) -> Numbers:
        """Return what the model's first layer sees, rows by inputs."""
        encode = partial(Encoder(model.input_scaling, HOST), dtype="float64")
        blocks = np.array_split(self.x, 1 + len(self.x) // HOST.block_rows(self.x.shape[1]))
        return np.concatenate([*map(encode, blocks)])

    def targets(self, model: Model) -> Numbers:
        """Return the targets in the units of the model's last layer."""
        return (self.y - model.output_scaling.offset) * model.output_scaling.gain


def _is_drawn(share: float, numbers: RowNumbers, y: Numbers | None = None) -> Mask:
    return np.asarray(hashed(numbers) <= share * 2.0**64)


def _pieces(wanted: Callable[[RowNumbers, Numbers], Mask], part: Dataset) -> list[Sample]:
    to_numpy, pieces = part.backend.to_numpy, []
    for block in part.blocks():
        y = to_numpy(block.y).astype(np.float64)
        weight = np.ones(len(y)) if block.weight is None else to_numpy(block.weight)[:, 0]
        rows = np.flatnonzero(wanted(block.numbers, y) & (weight > 0) & ~np.isnan(y).all(axis=1))
        x = to_numpy(part.backend.take_rows(block.x, rows)).astype(np.float64, copy=False)
        pieces.append(Sample(block.numbers[rows], x, y[rows], weight[rows]))
    return pieces
