"""Gauss-Newton steps for weights that have to keep their signs: an active-set method.

Merely cutting a step off at zero spoils it, since the other weights' steps counted on the part that
was cut. The damping would then stay high, and the fit would crawl.
"""

from __future__ import annotations

from collections.abc import Callable

from shallows.backend import Array, Backend, Namespace
from shallows.backend.formulas import or_zero
from shallows.objective.curvature import Curvature

_REVISIONS = 2
"""With none, fits to exact simulators had two to four times the error. More gain little."""


def is_free(xp: Namespace, weights: Array, gradient: Array) -> Array:
    """Say which weights are not held at a limit, given the `free_part` of the gradient."""
    return (weights != 0) | (gradient != 0)


def limited_step(
    backend: Backend,
    curvature: Curvature,
    damping: Array,
    weights: Array,
    gradient: Array,
    limits: tuple[Array, ...],
) -> tuple[Array, Callable[[Array], Array], Array]:
    """Return minus the step, and the solver for the weights that it leaves free, as `solver` does.

    A weight that would cross zero goes just that far, and the others' step is found again.
    """
    fuse, free = backend.fuse, backend.fuse(is_free)(weights, gradient)
    solve, solved = curvature.solver(damping)
    uphill = solve(gradient)
    for _ in range(_REVISIONS):
        free, forced = fuse(_still_free)(free, weights, uphill, *limits)
        solve, solved = curvature.among(free).solver(damping)
        uphill = solve(fuse(or_zero)(gradient - curvature.times(forced), free)) + forced
    return uphill, lambda b: solve(fuse(or_zero)(b, free)), solved


def _still_free(
    xp: Namespace, free: Array, weights: Array, uphill: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    free = free & (weights - uphill >= low) & (weights - uphill <= high)
    return free, xp.where(free, 0.0, weights)
