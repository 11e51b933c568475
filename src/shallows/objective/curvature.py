"""Solving damped Gauss-Newton systems, among the weights or among the residuals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from shallows.backend import Array, Backend, Mask, Namespace, Numbers
from shallows.objective.members import dot, times


@dataclass(frozen=True)
class WeightSpace:
    """The Gauss-Newton matrices ``H = J Jᵀ``, members by weights by weights."""

    backend: Backend
    matrix: Array

    def solver(self, damping: Numbers) -> tuple[Callable[[Array], Array], Mask]:
        """Return ``b -> (H + damping I)⁻¹ b``, and where that exists. Elsewhere it gives zero."""
        solve, solved = self.backend.spd_solver(self.damped(damping))
        return lambda b: solve(b[:, :, None])[:, :, 0], self.backend.to_numpy(solved)

    def effective_parameters(self, damping: Numbers) -> Numbers:
        """Return the trace of ``H (H + damping I)⁻¹``, or NaN where it cannot be had."""
        backend = self.backend
        root, solved = backend.inverse_root(self.damped(damping))
        flat = backend.xp.reshape(root, (root.shape[0], -1))
        trace = self.matrix.shape[1] - damping * dot(backend, flat, flat)
        return np.where(backend.to_numpy(solved), trace, np.nan)

    def damped(self, damping: Numbers) -> Array:
        """Return the matrices with each member's `damping` added to the diagonal."""
        backend, xp, dtype = self.backend, self.backend.xp, self.matrix.dtype
        index = xp.arange(self.matrix.shape[1], dtype=dtype, device=backend.device)
        amount = xp.astype(backend.asarray(damping[:, None, None]), dtype)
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

    def solver(self, damping: Numbers) -> tuple[Callable[[Array], Array], Mask]:
        backend, xp = self.dual.backend, self.dual.backend.xp
        solve_dual, solved = self.dual.solver(damping)

        def solve(b: Array) -> Array:
            # Woodbury's identity: (J Jᵀ + dI)⁻¹ b = (b - J (Jᵀ J + dI)⁻¹ Jᵀ b) / d.
            wide = xp.astype(b, xp.float64)
            z = solve_dual(backend.matmul(self.jacobian.mT, wide[:, :, None])[:, :, 0])
            rest = wide - backend.matmul(self.jacobian, z[:, :, None])[:, :, 0]
            return xp.astype(times(backend, solved / damping, rest), b.dtype)

        return solve, solved

    def effective_parameters(self, damping: Numbers) -> Numbers:
        return self.dual.effective_parameters(damping)  # Their nonzero eigenvalues are the same.


Curvature: TypeAlias = WeightSpace | ResidualSpace


def _add_diagonal(xp: Namespace, matrix: Array, amount: Array, row: Array, column: Array) -> Array:
    return xp.where(row == column, matrix + amount, matrix)
