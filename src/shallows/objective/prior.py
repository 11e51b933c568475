"""What is believed of the weights before any row is seen."""

from __future__ import annotations

from dataclasses import dataclass

from shallows.backend import Array, Namespace


@dataclass(frozen=True)
class Prior:
    """A Gaussian about zero, which adds `weight_decay` times the squared weights to the loss."""

    weight_decay: float = 0.0

    def added_to(self, gradient: Array, weights: Array) -> Array:
        """Return the loss's `gradient` plus the prior's."""
        return gradient + 2 * self.weight_decay * weights if self.weight_decay else gradient


def penalised(
    xp: Namespace, weights: Array, decay: Array, value: Array, *gradient: Array
) -> tuple[Array, ...]:
    """Return the squared weights, and a value and any gradient with `decay` times them added."""
    squared_norm = xp.sum(xp.astype(weights, decay.dtype) ** 2, axis=-1, keepdims=True)
    slope = xp.astype(2 * decay, weights.dtype) * weights
    return squared_norm, value + decay * squared_norm, *(each + slope for each in gradient)
