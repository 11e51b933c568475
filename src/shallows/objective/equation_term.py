"""The term for an equation: a user's function of the inputs, the outputs and their slopes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from shallows.backend import Array, Backend, Formula, Mask, Numbers
from shallows.backend.differences import relative_step
from shallows.coding.targets import decode_slope, unscale
from shallows.network import Model
from shallows.network.slope_pass import SlopePass
from shallows.objective.term import Piece, Term, steps_of
from shallows.preparation.slopes import Equation


@dataclass(frozen=True, eq=False)
class EquationTerm(Term):
    """Its `f` always gets all of its points in order, so it may hold arrays that match them."""

    f: Formula
    name: str

    has_function = True

    @classmethod
    def of(
        cls,
        equation: Equation,
        name: str,
        model: Model,
        spreads: Numbers,
        backend: Backend,
        counts: Mask,
    ) -> EquationTerm:
        """Try an equation on a scaled model, and free it of units by how it follows the outputs.

        `counts` says which of its points do.
        """
        steps, ones = steps_of(model, equation.at, spreads), np.ones((1, 1, len(equation.at)))
        term = cls(equation.at, np.arange(len(steps)), steps, ones, equation.f, name)
        (piece,) = term.pieces(model, backend, np.ones(1), len(equation.at))
        both = backend.asarray(np.concat([model.weights[:1], 0 * model.weights[:1]]))
        forward = piece.forward(model.architecture.split(backend.xp, both))
        found = backend.to_numpy(piece.called(forward.values, forward.slopes))
        if len(singular := np.argwhere(~np.isfinite(found).any(axis=0))):
            raise ValueError(
                f"{name} is not finite at its point {singular[0, -1]}, even for outputs that are "
                "constant at the mean of y. Multiply out its fractions, or leave out a point where "
                "it is singular."
            )
        seeds = (backend.to_numpy(each)[0].astype(float) for each in piece.seeds(forward))
        sizes = np.add(*(np.sum(each**2, axis=(0, 2)) for each in seeds))
        size = (sizes @ counts / max(counts.sum(), 1))[:, None, None]
        return replace(term, weight=counts / np.where(size > 0, size, 1) * np.ones_like(found[0]))

    def pieces(self, model: Model, backend: Backend, shares: Numbers, size: int) -> tuple[_Values]:
        coding = model.output_scaling.without_bounds()
        by_step = 1 / np.where(self.steps > 0, self.steps, np.inf)
        size = 1 / np.sqrt(np.fmax(self.weight.max(axis=-1, keepdims=True), np.finfo("f").tiny))
        units = self.x, by_step, *(each[:, None, None] for each in coding.arrays.values())
        piece = _Values(
            *self._fields(model, backend, shares, slice(None)),
            term=self,
            units=tuple(backend.asarray(each.copy(), model.dtype) for each in units),
            log=coding.log,
            undefined=backend.asarray(size, model.dtype),
        )
        return (piece,)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Values(Piece):
    term: EquationTerm
    units: tuple[Array, ...]
    """The user's points, one over the steps, and the arrays of the targets' coding."""
    log: bool
    undefined: Array
    """The residual where the outputs have left the function's domain, as under a square root. It
    is as bad as an error of the targets' size, so that the other points draw them back."""

    def residuals(self, forward: SlopePass) -> Array:
        xp, found = self.backend.xp, self.called(forward.values, forward.slopes)
        return xp.where(xp.isfinite(found), found, self.undefined)

    def seeds(self, forward: SlopePass) -> tuple[Array, Array]:
        # The points are independent, so one central difference serves all of them.
        xp = self.backend.xp
        both = xp.concat([forward.values, forward.slopes], axis=2)
        members, outputs, count, points = both.shape
        units = xp.eye(outputs * count, dtype=both.dtype, device=self.backend.device)
        sizes = relative_step(xp, both) * (1 + xp.abs(both))
        steps = sizes[:, None, ...] * xp.reshape(units, (-1, outputs, count, 1))
        moved = xp.concat([both[:, None, ...] + steps, both[:, None, ...] - steps])
        moved = xp.reshape(moved, (-1, outputs, count, points))
        found = self.called(moved[:, :, :1, :], moved[:, :, 1:, :])
        ahead, behind = xp.unstack(xp.reshape(found, (2, members, outputs, count, -1, points)))
        seeds = xp.permute_dims((ahead - behind) / (2 * sizes[..., None, :]), (0, 1, 3, 2, 4))
        seeds = xp.where(xp.isfinite(seeds), seeds, 0.0)
        return seeds[..., :1, :] / (count - 1), seeds[..., 1:, :]  # The directions share the first.

    def called(self, values: Array, slopes: Array) -> Array:
        xp, (x, by_step, *coding) = self.backend.xp, self.units
        y = unscale(xp, values, *coding, log=self.log)[:, :, 0, :].mT
        slopes = slopes * by_step * decode_slope(xp, values, *coding, log=self.log)
        by_member = zip(
            xp.unstack(y), xp.unstack(xp.permute_dims(slopes, (0, 3, 1, 2))), strict=True
        )
        found = xp.stack([self._checked(x, *each) for each in by_member])
        return xp.astype(found, values.dtype, copy=False).mT[:, :, None, :]

    def _checked(self, x: Array, y: Array, slopes: Array) -> Array:
        xp, points = self.backend.xp, x.shape[0]
        result = self.term.f(xp, x, y, slopes)
        result = xp.stack(result, axis=1) if isinstance(result, list | tuple) else result
        shape = tuple(getattr(result, "shape", ()))
        # Adding a column to a vector makes a square, which is never what was meant.
        if shape[:1] != (points,) or (points in shape[1:] and points > max(slopes.shape[1:])):
            raise ValueError(
                f"{self.term.name} returns the shape {shape}, but must give one number or a few "
                f"for each of its {points} points. It is given x of shape {tuple(x.shape)}, y of "
                f"{tuple(y.shape)} and slopes of {tuple(slopes.shape)}."
            )
        return xp.reshape(result, (points, -1))
