"""Training on one batch at a time."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler

from shallows.network import Network, Scaling
from shallows.sklearn.data import Samples, on_host
from shallows.trainers.first_order import FirstOrder
from shallows.training.problem import pose


@dataclass(frozen=True)
class Stream:
    """What `partial_fit` carries from call to call, all of it on the host.

    A first batch may be one row, or unlike the rest. So a network that began on a stream is scaled
    by all the rows so far, while one that `fit` made keeps its scaling.
    """

    scalers: tuple[StandardScaler, ...] = ()
    """The running statistics of the inputs and, if they are scaled, of the targets."""
    trainer: str | None = None
    moments: tuple[NDArray[Any], ...] = ()
    counters: dict[str, Any] = field(default_factory=dict)
    """The rest of that trainer's state that does not belong to one batch."""

    @classmethod
    def starting(cls, net: Network) -> Stream:
        """Begin a stream for a new network."""
        scales_targets = net.layers[-1].transfer.name == "purelin"
        return cls(tuple(StandardScaler() for _ in range(1 + scales_targets)))

    def advanced(
        self, net: Network, samples: Samples, trainer: FirstOrder, loss: str, weight_decay: float
    ) -> tuple[Stream, float]:
        """Train `net` for one epoch on `samples`. Return the stream after it, and the loss."""
        backend, scalers = net.backend, copy.deepcopy(self.scalers)
        if scalers:
            # As in `train`, evenly spread inputs land in [-1, 1].
            net.input_scaling = _rescale(scalers[0], on_host(samples.x), samples, math.sqrt(3))
        if scalers[1:]:
            net.output_scaling = _rescale(scalers[1], samples.y, samples, 1.0)

        with backend.running():
            problem = pose(
                net.model,
                backend,
                samples.x,
                samples.y,
                trainer=trainer,
                loss=loss,
                validation=None,
                weight_decay=weight_decay,
                sample_weight=samples.weight,
                seed=net.model.seed,
            )
            state = trainer.init(problem.objective, backend.asarray(net.model.weights))
            if trainer.name == self.trainer:
                moments = tuple(map(backend.asarray, self.moments))
                state = replace(state, moments=moments, **self.counters)
            state = trainer.step(problem.objective, state)
            weights = backend.to_numpy(state.point.weights).copy()
            moments = tuple(backend.to_numpy(moment).copy() for moment in state.moments)

        if not (np.isfinite(weights).all() and np.isfinite(state.point.value).all()):
            raise ValueError("Training diverged on this batch. Lower learning_rate_init.")
        net.model = problem.model.edited(weights=weights)
        counters = {"steps": state.steps, "boost": state.boost, "epoch": state.epoch}
        losses = state.point.losses @ net.output_scaling.gain**-2
        return Stream(scalers, trainer.name, moments, counters), float(losses.mean())


def _rescale(scaler: StandardScaler, values: Any, samples: Samples, deviations: float) -> Scaling:
    """Add a batch to `scaler`, and return the scaling that makes so many `deviations` one unit."""
    scaler.partial_fit(values.reshape(len(values), -1), sample_weight=samples.weight)
    return Scaling(scaler.mean_, 1 / (deviations * scaler.scale_))
