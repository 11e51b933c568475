"""Limited-memory BFGS."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shallows.arguments import whole_number
from shallows.backend import Array, Backend, Namespace, Numbers
from shallows.objective import Objective
from shallows.objective.members import dot, times
from shallows.trainers.base import State, Trainer
from shallows.trainers.line_search import line_search


@dataclass(frozen=True)
class LBFGSState(State):
    pairs: tuple[tuple[Array, Array], ...]
    """The latest steps s and the changes y that they made in the gradient, newest first."""
    rho: Numbers
    """``1 / (s·y)``, members by pairs. It is 0 for a pair that a member does not use."""
    gamma: Numbers
    """The inverse curvature that is assumed where the pairs say nothing."""


@dataclass(frozen=True)
class LBFGS(Trainer[LBFGSState]):
    """Limited-memory BFGS (Liu and Nocedal, 1989), for close fits with too many weights for ``lm``.

    An epoch estimates the Newton step from the latest steps and gradients, and searches along it
    for a point that meets the strong Wolfe conditions. Most epochs take one pass over the rows.

    Parameters
    ----------
    memory : int
        How many steps are remembered. Each costs two arrays as large as the weights.

    Examples
    --------
    >>> import numpy as np, shallows as sh
    >>> x = np.linspace(-1, 1, 50)
    >>> net = sh.Network([1, 5, 1], seed=0)
    >>> record = sh.train(net, x, np.sin(3 * x), trainer=LBFGS(memory=30), goal=1e-4)
    >>> print(record.stop_reason)
    goal
    """

    memory: int = 10

    name = "lbfgs"
    min_gradient = 1e-6

    def __post_init__(self) -> None:
        whole_number("memory", self.memory)

    def init(self, objective: Objective, weights: Array) -> LBFGSState:
        point, members = objective.evaluate(weights), weights.shape[0]
        steepness = np.sqrt(dot(objective.backend, point.gradient, point.gradient))
        return LBFGSState(
            point,
            stalled=np.zeros(members, dtype=bool),
            pairs=(),
            rho=np.zeros((members, 0)),
            gamma=1 / np.maximum(steepness, 1),
        )

    def step(self, objective: Objective, state: LBFGSState) -> LBFGSState:
        backend, start = objective.backend, state.point
        point = line_search(objective, start, _direction(backend, state))
        assert point.gradient is not None
        s, y = point.weights - start.weights, point.gradient - start.gradient
        curvature = dot(backend, s, y)
        convex = curvature > 0
        rho = np.column_stack([np.where(convex, 1 / curvature, 0), state.rho])[:, : self.memory]
        # A member that found nothing lower forgets its pairs and tries straight downhill.
        stuck = point.value == start.value
        rho[stuck] = 0
        return LBFGSState(
            point,
            stalled=stuck & ~state.rho.any(axis=1),
            pairs=((s, y), *state.pairs)[: self.memory],
            rho=rho,
            gamma=np.where(convex, curvature / dot(backend, y, y), state.gamma),
        )


def _direction(backend: Backend, state: LBFGSState) -> Array:
    """Return the estimate of the Newton step, by the two-loop recursion, with no wait."""
    xp, q = backend.xp, state.point.gradient
    assert q is not None
    rhos = xp.unstack(xp.astype(backend.asarray(state.rho.T[:, :, None]), q.dtype))
    remove, restore, removed = backend.fuse(_remove), backend.fuse(_restore), []
    for (s, y), rho in zip(state.pairs, rhos, strict=True):
        q, alpha = remove(q, s, y, rho)
        removed.append((s, y, rho, alpha))
    r = times(backend, state.gamma, q)
    for pair in reversed(removed):
        r = restore(r, *pair)
    return -r


def _remove(xp: Namespace, q: Array, s: Array, y: Array, rho: Array) -> tuple[Array, Array]:
    alpha = rho * xp.sum(s * q, axis=1, keepdims=True)
    return q - alpha * y, alpha


def _restore(xp: Namespace, r: Array, s: Array, y: Array, rho: Array, alpha: Array) -> Array:
    beta = rho * xp.sum(y * r, axis=1, keepdims=True)
    return r + (alpha - beta) * s
