"""The sum of the loss on the rows and of terms in the outputs' slopes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, cycle
from typing import Any

import numpy as np

from shallows.arguments import given
from shallows.backend import Array, Backend, Formula, Numbers
from shallows.data import Batch, Dataset
from shallows.data.batches import add_up
from shallows.likelihoods import Likelihood
from shallows.network import Model
from shallows.network.architecture import join
from shallows.network.slope_pass import sum_along
from shallows.objective.curvature import Curvature, ResidualSpace, WeightSpace
from shallows.objective.gauss_newton import gauss_newton
from shallows.objective.mini_batches import MiniBatchEpoch
from shallows.objective.objective import KeptObjective, Objective
from shallows.objective.prior import Prior
from shallows.objective.summands import PROBE
from shallows.objective.term import Piece, Term

_SLOPE_PRECISION = 0.3
"""A network misses slopes by about twice as much as it does values, both in the layers' units."""


class WithTerms(Objective):
    """The mean over the targets and the residuals of some `terms`, each times its precision.

    `precisions` has one for each output, and then one for each group of each term. The terms' part
    of the loss is spread evenly over the outputs.
    """

    def __init__(
        self,
        model: Model,
        loss: Likelihood,
        prior: Prior,
        data: Dataset,
        seed: int,
        terms: Sequence[Term],
        precisions: Numbers | None = None,
    ) -> None:
        self.terms, self.term_counts = terms, np.concat([term.counts for term in terms])
        # However many points a group has, at first it does not outweigh an output's targets.
        first = _SLOPE_PRECISION * np.minimum(
            data.rows_with_weight / np.fmax(self.term_counts, 1), 1
        )
        self.first_precisions = np.r_[np.ones(data.outputs), first]
        self.precisions = precisions = given(precisions, self.first_precisions)
        self.count = data.known_targets + int(self.term_counts.sum())
        ends = np.cumsum([data.outputs, *(len(term.counts) for term in terms)])
        on_rows, *self._shares, _ = np.split(precisions / self.count, ends)
        data = replace(data, precisions=on_rows * data.known_targets)
        super().__init__(model, loss, prior, data, seed)
        self.merged_loss, self.observations = 0.0, self.observations + self.term_counts.sum()
        self.least_noise = loss.least_noise * float(precisions[: data.outputs].mean())
        numbers = (
            4 * model.members * max(len(t.columns) for t in terms) * sum(model.architecture.sizes)
        )
        self.pieces = self._cut(max(128, self.backend.block_rows(numbers)))

    def revised(self, model: Model | None = None, **changes: Any) -> WithTerms:
        precisions = changes.pop("precisions", self.precisions)
        data = replace(self.data, **changes)
        return WithTerms(
            model or self.model, self.loss, self.prior, data, self.seed, self.terms, precisions
        )

    def extent(self) -> Numbers:
        points = (self.backend.to_numpy(piece.x).T for piece in chain(*self.pieces))
        x = np.concat([super().extent(), *points])
        return np.array([x.min(axis=0), x.max(axis=0)])

    def group_losses(self, weights: Array) -> Numbers:
        """Return each output's and each group's part of the loss, members by `precisions`."""
        arrays, on_rows = self._split(weights), super().loss_terms(weights)
        parts = [sum(piece.losses(arrays) for piece in own) for own in self.pieces]
        return self.backend.to_numpy(self.backend.xp.concat([on_rows, *parts], axis=1)).astype(
            float
        )

    def effective_by_group(self, weights: Array, decay: Numbers) -> Numbers:
        """Return how many parameters each of the terms' groups determines, members by groups."""
        backend, xp, arrays, found = self.backend, self.backend.xp, self._split(weights), []
        root, _ = backend.inverse_root(
            WeightSpace(backend, self._matrix(weights)).damped(2 * decay)
        )
        for term, own in zip(self.terms, self.pieces, strict=True):
            whitened = (backend.matmul(root, j) for piece in own for j in piece.jacobians(arrays))
            by_group = (xp.reshape(w, (*w.shape[:2], len(term.counts), -1)) for w in whitened)
            found.append(backend.to_numpy(sum(xp.sum(w * w, axis=(1, 3)) for w in by_group)))
        return np.concat(found, axis=1, dtype=float)

    def terms_matrix(self, weights: Array) -> Array:
        """Return the terms' part of the Gauss-Newton matrices."""
        return add_up((self.backend.gram(j),) for j in self._jacobians(weights))[0]

    def loss_terms(self, weights: Array) -> Array:
        parts = (self._spread(piece.losses(self._split(weights))) for piece in chain(*self.pieces))
        return sum(parts, super().loss_terms(weights))

    def loss_and_gradient(self, weights: Array) -> tuple[Array, Array]:
        losses, gradient = super().loss_and_gradient(weights)
        more, *arrays = add_up(
            map(partial(self._gradient, self._split(weights)), chain(*self.pieces))
        )
        return losses + more[:, :, 0], gradient + join(self.backend.xp, arrays)

    def second_derivative(self, weights: Array, direction: Array) -> Array:
        xp, step = self.backend.xp, PROBE * direction
        both = self._split(weights), self._split(xp.concat([weights - step, weights + step]))
        arrays = add_up(piece.second_derivative(*both) for piece in chain(*self.pieces))
        return super().second_derivative(weights, direction) + join(xp, arrays)

    def bears_float32(self, decay: Numbers, trace: Numbers) -> bool:
        is_exact = any(term.has_function for term in self.terms)  # Its differences need float64.
        return not is_exact and super().bears_float32(decay, trace)

    def curvature(self, weights: Array) -> Curvature:
        if not self._is_dual:
            return WeightSpace(self.backend, self._matrix(weights))
        parts = [self._jacobian(weights), *self._jacobians(weights)]
        return ResidualSpace.of(self.backend, self.backend.xp.concat(parts, axis=2))

    def _mini_batches(self, update: Formula, size: int) -> MiniBatchEpoch:
        """Give each step one piece of each term, in turn, which stands for all of that term's."""
        turns = [(len(own), cycle(own)) for own in self._cut(size)]

        def gradient(backend: Backend, batch: Batch, *arrays: Array) -> tuple[Array, ...]:
            parts = (tuple(n * a for a in self._gradient(arrays, next(own))) for n, own in turns)
            return add_up([self.summands.gradient(backend, batch, *arrays), *parts])

        parts = self.summands, update, self.prior, self.data, self.seed, self.limits
        return MiniBatchEpoch(self.backend, *parts, gradient)

    @cached_property
    def _residuals(self) -> int:
        own = sum(int(np.prod(piece.root.shape)) for piece in chain(*self.pieces))
        return self.data.rows * self.architecture.sizes[-1] + own

    def _kept(self) -> KeptObjective | None:
        kept = not any(term.has_function for term in self.terms) and super()._kept()
        return _KeptWithTerms(**vars(kept), pieces=self.pieces) if kept else None

    def _cut(self, size: int) -> tuple[tuple[Piece, ...], ...]:
        pairs = zip(self.terms, self._shares, strict=True)
        return tuple(term.pieces(self.model, self.backend, shares, size) for term, shares in pairs)

    def _jacobians(self, weights: Array) -> Iterator[Array]:
        return (j for piece in chain(*self.pieces) for j in piece.jacobians(self._split(weights)))

    def _matrix(self, weights: Array) -> Array:
        on_rows = gauss_newton(self.summands, self.data, self._split(weights))
        return on_rows + self.terms_matrix(weights)

    def _spread(self, losses: Array) -> Array:
        return self.backend.fuse(sum_along)(losses, axis=-1) / self.architecture.sizes[-1]

    def _gradient(self, arrays: Sequence[Array], piece: Piece) -> tuple[Array, ...]:
        """Return a piece's part of what `Summands.gradient` does."""
        losses, *gradient = piece.gradient(arrays)
        return self._spread(losses)[..., None], *gradient


@dataclass(eq=False)
class _KeptWithTerms(KeptObjective, WithTerms):
    pieces: tuple[tuple[Piece, ...], ...] = ()
