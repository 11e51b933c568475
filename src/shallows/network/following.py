"""Predicting where the user's array is: in its library, on its device and in its dtype."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from shallows.backend import Array, Backend, backend_of, with_float64
from shallows.backend.automatic import Work, is_automatic, quickest
from shallows.network.angle_predictor import predictor_of
from shallows.network.model import Model
from shallows.network.predictor import Predictor
from shallows.tables.partitions import is_partitioned, map_rows, worker_backend

Prediction: TypeAlias = Callable[[Predictor, Array], Array]

_FEWEST_ROWS = 1000
"""On fewer, moving the weights to a GPU would take about as long as the CPU's whole work."""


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
        if is_automatic(backend) and x.shape[0] >= _FEWEST_ROWS:
            backend, _ = quickest(_work(self.model, method, *x.shape))
        with backend.running():
            if owner and not owner.has_values(x):
                return method(predictor_of(self.model, backend), x)
            key = backend.name, str(backend.device), backend.widest
            if key not in self._kept:
                self._kept[key] = predictor_of(self.model, backend)
            return method(self._kept[key], x)


def _work(model: Model, method: Prediction, rows: int, columns: int) -> Work:
    """Return what a prediction asks for. The rows and the results cross a block at a time."""
    sizes, operations = model.architecture.sizes, 2 * model.weights.size
    results = sizes[-1]
    if method is Predictor.jacobian:
        operations, results = operations * (1 + results), results * columns
    elif method is not Predictor.outputs and (posterior := model.innermost.posterior):
        operations += posterior.noise.shape[1] * posterior.root.size
    kernels = 10 * len(sizes)
    return Work(rows * operations, model.dtype, kernels, 0, 8 * rows * (columns + results), kernels)


def _on_worker(method: Prediction, model: Model, name: str, partition: Array) -> Array:
    return Predictors(model).compute(method, worker_backend(partition, name), partition)
