"""Predicting where the user's array is: in its library, on its device and in its dtype."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from shallows.backend import Array, Backend, backend_of, with_float64
from shallows.network.model import Model
from shallows.network.predictor import Predictor
from shallows.tables.partitions import is_partitioned, map_rows, worker_backend

Prediction: TypeAlias = Callable[[Predictor, Array], Array]


class Predictors:
    """A model, and its `Predictor` on each device that it has predicted on."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._kept: dict[object, Predictor] = {}

    def compute(self, method: Prediction, home: Backend, x: object) -> Array:
        """Return ``method(predictor, x)``. Host data is worked on by `home`, if it has float64."""
        x = self.model.input_scaling.numbers(x, count_rows=False)
        if is_partitioned(x):
            return map_rows(partial(_on_worker, method, self.model, home.name), x)
        owner = None if isinstance(x, np.ndarray) else backend_of(x)
        backend = owner or with_float64(home)
        with backend.running():
            if owner and not owner.has_values(x):
                return method(Predictor(self.model, backend), x)
            key = backend.name, str(backend.device), backend.widest
            if key not in self._kept:
                self._kept[key] = Predictor(self.model, backend)
            return method(self._kept[key], x)


def _on_worker(method: Prediction, model: Model, name: str, partition: Array) -> Array:
    return Predictors(model).compute(method, worker_backend(partition, name), partition)
