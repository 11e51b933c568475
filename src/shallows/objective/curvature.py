"""Solving damped Gauss-Newton systems, among the weights or among the residuals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from shallows.backend import Array, Backend, Namespace
from shallows.backend.formulas import or_zero
from shallows.objective.members import by_member


@dataclass(frozen=True)
class WeightSpace:
    """The Gauss-Newton matrices ``H = J Jᵀ``, members by weights by weights."""

    backend: Backend
    matrix: Array

    def solver(self, damping: Array) -> tuple[Callable[[Array], Array], Array]:
        """Return ``b -> (H + damping I)⁻¹ b``, and where that exists. Elsewhere it gives zero."""
        solve, solved = self.backend.spd_solver(self.damped(damping))
        cast = partial(self.backend.xp.astype, copy=False)
        return lambda b: cast(
            solve(cast(b, self.matrix.dtype)[:, :, None])[:, :, 0], b.dtype
        ), solved

    def trace(self) -> Array:
        """Return each matrix's trace, which bounds its eigenvalues, in the widest dtype."""
        members, order, _ = self.matrix.shape
        entries = self.backend.xp.reshape(self.matrix, (members, -1))
        return by_member(self.backend, _total, entries[:, :: order + 1], dtype=self.backend.widest)[
            0
        ]

    def effective_by_weight(self, damping: Array) -> Array:
        """Return the diagonal of ``H (H + damping I)⁻¹``, or NaN where it cannot be had."""
        backend = self.backend
        root, solved = backend.inverse_root(self.damped(damping))
        by_matrix = (each[:, None, None] for each in (solved, backend.asarray(damping)))
        return backend.fuse(_undamped_share)(root.mT, *by_matrix)[:, :, 0]

    def times(self, v: Array) -> Array:
        """Return ``H v`` for each member's vector."""
        cast = partial(self.backend.xp.astype, copy=False)
        product = self.backend.matmul(self.matrix, cast(v, self.matrix.dtype)[:, :, None])
        return cast(product[:, :, 0], v.dtype)

    def among(self, is_free: Array) -> WeightSpace:
        """Return the matrices with zeros for the weights that are not free."""
        kept = self.backend.fuse(_among)(self.matrix, is_free[:, :, None], is_free[:, None, :])
        return WeightSpace(self.backend, kept)

    def damped(self, damping: Array) -> Array:
        """Return the matrices with each member's `damping` added to the diagonal."""
        backend, dtype = self.backend, self.matrix.dtype
        index = backend.xp.arange(self.matrix.shape[1], dtype=dtype, device=backend.device)
        amount = backend.asarray(damping)[:, None, None]
        return backend.fuse(_add_diagonal)(self.matrix, amount, index[:, None], index)


@dataclass(frozen=True)
class ResidualSpace:
    """J itself and the smaller matrices ``Jᵀ J``, for when residuals are fewer than weights.

    Both are float64, because the solution is a small difference of large terms.
    """

    jacobian: Array
    dual: WeightSpace

    @classmethod
    def of(cls, backend: Backend, jacobian: Array) -> ResidualSpace:
        jacobian = backend.xp.astype(jacobian, backend.xp.float64, copy=False)
        return cls(jacobian, WeightSpace(backend, backend.gram(jacobian.mT)))

    def solver(self, damping: Array) -> tuple[Callable[[Array], Array], Array]:
        backend, xp = self.dual.backend, self.dual.backend.xp
        solve_dual, solved = self.dual.solver(damping)

        def solve(b: Array) -> Array:
            # Woodbury's identity: (J Jᵀ + dI)⁻¹ b = (b - J (Jᵀ J + dI)⁻¹ Jᵀ b) / d.
            wide = xp.astype(b, self.jacobian.dtype, copy=False)
            z = solve_dual(backend.matmul(self.jacobian.mT, wide[:, :, None])[:, :, 0])
            spanned = backend.matmul(self.jacobian, z[:, :, None])[:, :, 0]
            return by_member(backend, _remainder, b, spanned, damping, solved)[0]

        return solve, solved

    def times(self, v: Array) -> Array:
        matmul, cast = self.dual.backend.matmul, partial(self.dual.backend.xp.astype, copy=False)
        changes = matmul(self.jacobian.mT, cast(v, self.jacobian.dtype)[:, :, None])
        return cast(matmul(self.jacobian, changes)[:, :, 0], v.dtype)

    def among(self, is_free: Array) -> ResidualSpace:
        backend = self.dual.backend
        return self.of(backend, backend.fuse(or_zero)(self.jacobian, is_free[:, :, None]))

    def trace(self) -> Array:
        return self.dual.trace()  # Their nonzero eigenvalues are the same.

    def effective_by_weight(self, damping: Array) -> Array:
        backend = self.dual.backend
        root, solved = backend.inverse_root(self.dual.damped(damping))
        whitened = backend.matmul(self.jacobian, root.mT)
        return backend.fuse(_squared_length)(whitened, solved[:, None, None])[:, :, 0]


Curvature: TypeAlias = WeightSpace | ResidualSpace


def _add_diagonal(xp: Namespace, matrix: Array, amount: Array, row: Array, column: Array) -> Array:
    return xp.where(row == column, matrix + xp.astype(amount, matrix.dtype), matrix)


def _among(xp: Namespace, matrix: Array, row: Array, column: Array) -> Array:
    return xp.where(row & column, matrix, 0.0)


def _total(xp: Namespace, vectors: Array, *, dtype: str) -> tuple[Array]:
    return (xp.sum(xp.astype(vectors, getattr(xp, dtype)), axis=-1, keepdims=True),)


def _squared_length(xp: Namespace, rows: Array, solved: Array) -> Array:
    return xp.where(solved, xp.sum(rows * rows, axis=-1, keepdims=True), xp.nan)


def _undamped_share(xp: Namespace, root: Array, solved: Array, damping: Array) -> Array:
    return 1 - damping * _squared_length(xp, xp.astype(root, damping.dtype), solved)


def _remainder(
    xp: Namespace, b: Array, spanned: Array, damping: Array, solved: Array
) -> tuple[Array]:
    return (xp.astype(xp.where(solved, (b - spanned) / damping, 0.0), b.dtype),)
