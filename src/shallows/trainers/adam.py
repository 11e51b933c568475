"""Adam."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shallows.arguments import number_within
from shallows.backend import Array, Namespace, Numbers
from shallows.trainers.first_order import FirstOrder, Schedule

_EPSILON = 1e-8
_NEGLIGIBLE = 1e-33


def _update(
    xp: Namespace,
    gradient: Array,
    weights: Array,
    m: Array,
    v: Array,
    rate: Array,
    epsilon: Array,
    forget_m: Array,
    forget_v: Array,
) -> tuple[Array, Array, Array]:
    m = m + forget_m * (gradient - m)
    v = v + forget_v * (gradient * gradient - v)
    # A dead unit's moments would decay into subnormal numbers, which many processors are slow at.
    m, v = xp.where(xp.abs(m) < _NEGLIGIBLE, 0.0, m), xp.where(v < _NEGLIGIBLE, 0.0, v)
    return weights - rate * m / (xp.sqrt(v) + epsilon), m, v


@dataclass(frozen=True)
class Adam(FirstOrder):
    """Adam (Kingma and Ba, 2015), for networks or data too large for the full-batch methods.

    With m and v the bias-corrected running means of the gradient and of its square,
    ``step = -learning_rate * m / (sqrt(v) + 1e-8)``.

    Parameters
    ----------
    learning_rate : float or schedule
    batch_size : int or None
        Rows a step; None for all of them.
    betas : pair of float
        How much of m and of v a step keeps.

    Examples
    --------
    >>> Adam(learning_rate=lambda epoch: 0.01 * 0.95**epoch, batch_size=256).name
    'adam'
    """

    learning_rate: float | Schedule = 1e-3
    batch_size: int | None = 64
    betas: tuple[float, float] = (0.9, 0.999)

    name = "adam"
    patience = 20
    moments = 2
    update = _update

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas must be a pair, like (0.9, 0.999); got {self.betas!r}.")
        for beta in self.betas:
            number_within("Each of betas", beta, 0, 1, ends="[)")

    def coefficients(self, rate: Numbers, steps: NDArray[np.intp]) -> Sequence[Numbers]:
        # Both corrections for the moments' start at zero move into the rate and epsilon.
        beta_m, beta_v = np.array(self.betas, dtype=np.float64)
        filled_m, filled_v = 1 - beta_m ** (steps + 1), np.sqrt(1 - beta_v ** (steps + 1))
        return rate * filled_v / filled_m, _EPSILON * filled_v, 1 - beta_m, 1 - beta_v
