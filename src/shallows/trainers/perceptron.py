"""The perceptron rule."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import number_within
from shallows.backend import Array, Namespace, Numbers
from shallows.objective import Objective
from shallows.trainers.base import State, Trainer


def _update(xp: Namespace, gradient: Array, weights: Array, rate: Array) -> tuple[Array]:
    return (weights - rate * gradient,)


@dataclass(frozen=True)
class Perceptron(Trainer[State]):
    """Rosenblatt's rule (1958), for one layer of ``hardlim``, ``hardlims`` or ``compet`` units.

    For each row in turn, ``weights += learning_rate * outer(x, target - output)``. It ends with
    no errors if a plane separates the classes; otherwise the epoch with the fewest is kept.

    Examples
    --------
    >>> import shallows as sh
    >>> net = sh.Network([2, 1], ["hardlim"], seed=0)
    >>> x = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> record = sh.train(net, x, [0, 0, 0, 1], trainer=Perceptron())
    >>> net(x)
    array([0., 0., 0., 1.])
    """

    learning_rate: float = 1.0

    name = "perceptron"
    batch_size = 1
    min_gradient = 0.0
    uses_derivatives = False

    def __post_init__(self) -> None:
        number_within("learning_rate", self.learning_rate)

    def init(self, objective: Objective, weights: Array) -> State:
        transfers = objective.architecture.transfers
        if len(transfers) > 1 or transfers[0].differentiable:
            raise ValueError(
                "The perceptron rule trains a single layer of hardlim, hardlims or compet; got "
                f"{[f.name for f in transfers]}. Train tansig or logsig layers with 'lm' or 'gd'."
            )
        return State(objective.value(weights), stalled=np.zeros(weights.shape[0], dtype=bool))

    def step(self, objective: Objective, state: State) -> State:
        # The objective passes the error straight through a threshold, as a mean over outputs.
        rate = self.learning_rate * objective.architecture.sizes[-1]

        def coefficients(steps: NDArray[np.intp]) -> tuple[Numbers]:
            return (np.full((len(steps), 1), rate, dtype=np.float64),)

        last, _ = objective.mini_batch_epoch(
            _update, [state.point.weights], coefficients, 1, epoch=None
        )
        return replace(state, point=objective.value(last.weights))
