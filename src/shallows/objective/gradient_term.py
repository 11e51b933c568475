"""The term for gradients: how far the outputs' slopes are from those that the user knows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shallows.backend import Array, Backend, Numbers
from shallows.network import Model
from shallows.network.slope_pass import SlopePass
from shallows.objective.term import Piece, Term, steps_of
from shallows.preparation.slopes import KnownSlopes


@dataclass(frozen=True, eq=False)
class GradientTerm(Term):
    """Its `targets` are the scaled slopes, outputs by directions by points."""

    targets: Numbers

    @classmethod
    def of(cls, known: KnownSlopes, model: Model, spreads: Numbers) -> GradientTerm:
        """Scale the slopes for a model whose inputs have these `spreads`."""
        columns = np.flatnonzero(~np.isnan(known.slopes).all(axis=(0, 1)))
        steps, coding = steps_of(model, known.x, spreads)[columns], model.output_scaling
        gains = coding.gain / (known.y if coding.log else np.ones_like(known.y))
        targets = np.moveaxis(known.slopes[:, :, columns] * gains[..., None], 0, -1) * steps
        weight = np.isfinite(targets) * (steps > 0) * known.weight / known.weight.mean()
        return cls(known.x, columns, steps, weight, np.where(weight > 0, targets, 0))

    @property
    def sizes(self) -> Numbers:
        """The root mean square of the scaled slopes by each of the user's columns, or NaN."""
        sizes, total = np.full(self.x.shape[1], np.nan), self.weight.sum(axis=(0, 2))
        sizes[self.columns] = np.sqrt(np.sum(self.weight * self.targets**2, axis=(0, 2)) / total)
        return sizes

    def pieces(
        self, model: Model, backend: Backend, shares: Numbers, size: int
    ) -> tuple[Piece, ...]:
        count = -(-len(self.x) // size)  # Each piece is spread over all rows, as a mini-batch is.
        return tuple(
            _Differences(
                *self._fields(model, backend, shares, points),
                targets=backend.asarray(self.targets[..., points].copy(), model.dtype),
            )
            for points in (slice(first, None, count) for first in range(count))
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Differences(Piece):
    targets: Array

    def residuals(self, forward: SlopePass) -> Array:
        return forward.slopes - self.targets

    def seeds(self, forward: SlopePass) -> tuple[Array, Array]:
        each_output = forward.unit_vectors()[None, ..., None]
        return 0 * each_output, each_output
