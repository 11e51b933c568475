"""What is believed of the weights before any row is seen."""

from __future__ import annotations

from dataclasses import dataclass

from shallows.backend import Array


@dataclass(frozen=True)
class Prior:
    """A Gaussian about zero, which adds `weight_decay` times the squared weights to the loss."""

    weight_decay: float = 0.0

    def added_to(self, gradient: Array, weights: Array) -> Array:
        """Return the loss's `gradient` plus the prior's."""
        return gradient + 2 * self.weight_decay * weights if self.weight_decay else gradient
