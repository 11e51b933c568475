"""The whole way between the user's targets and the last layer's outputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Namespace
from shallows.coding.angles import Angle
from shallows.coding.inputs import squash
from shallows.coding.scaling import Scaling
from shallows.tables.columns import Name

Label: TypeAlias = str | int | float | bool

SOFTNESS = 0.125
"""That of the squashing above a ceiling, as a share of it. It is part of the file format."""


@dataclass(frozen=True, eq=False, repr=False)
class TargetCoding(Scaling):
    """A `Scaling` that also knows the targets' names, class labels and transform.

    Attributes
    ----------
    offset, gain : ndarray
        One number for each output.
    names : tuple, optional
        One for each target, or one alone for a column of classes.
    classes : tuple, optional
        The labels, sorted: one for each output, or two for a single probability of the second.
    log : bool
        Whether it is the targets' logarithm that is scaled.
    excess : ndarray
        How far above the mean of the logarithm each output lies, so that it gives the mean target.
    ceiling : ndarray
        A prediction above this is squashed. The exponential would otherwise turn a few inputs that
        are all unusually large into a prediction that is ten times any target.
    low, high : ndarray
        The user's bounds on each output, at which predictions are clipped.
    angles : tuple of Angle
        The targets that wrap round. Each has two outputs, which are all that `apply` and `undo`
        know of it: its sine in its own place, and its cosine after the last target.
    """

    names: tuple[Name, ...] | None = None
    classes: tuple[Label, ...] | None = None
    log: bool = False
    excess: NDArray[np.float64] = 0.0  # type: ignore[assignment]
    ceiling: NDArray[np.float64] = np.inf  # type: ignore[assignment]
    low: NDArray[np.float64] = -np.inf  # type: ignore[assignment]
    high: NDArray[np.float64] = np.inf  # type: ignore[assignment]
    angles: tuple[Angle, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        outputs = len(self.gain)
        for name in "excess", "ceiling", "low", "high":
            object.__setattr__(self, name, np.zeros(outputs) + getattr(self, name))
        for name, counts in ("names", (1, self.count)), ("classes", (max(outputs, 2),)):
            items = getattr(self, name)
            if items is not None and not (
                len(items) in counts and all(isinstance(item, Label) for item in items)
            ):
                raise ValueError(f"The {name} {items!r:.60} do not suit {outputs} outputs.")
        targets = [angle.target for angle in self.angles]
        if targets != sorted({*targets} & {*range(self.count if targets else 0)}) or not all(
            type(target) is int and 0 < period < np.inf > abs(start)
            for target, period, start in self.angles
        ):
            raise ValueError(f"The angles {self.angles!r:.100} do not suit {outputs} outputs.")

    @property
    def count(self) -> int:
        """How many numbers a prediction has."""
        return len(self.gain) - len(self.angles)

    @property
    def owners(self) -> NDArray[np.intp]:
        """For each output, the target that it belongs to."""
        return np.array([*range(self.count), *(angle.target for angle in self.angles)])

    @property
    def is_identity(self) -> bool:
        return not self.log and super().is_identity

    @cached_property
    def is_bounded(self) -> bool:
        """Whether any output has a bound."""
        return bool(np.isfinite([self.low, self.high]).any())

    @property
    def bounds_before_scaling(self) -> NDArray[np.float64]:
        """`low` and `high` as training has the targets: in logarithms, if it takes them."""
        ends = np.array([self.low, self.high])
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(ends, 0)) + self.excess if self.log else ends

    @property
    def scaled_bounds(self) -> NDArray[np.float64]:
        """The scaled targets up to which, and from which, a target is on a bound."""
        ends = np.sort((self.bounds_before_scaling - self.offset) * self.gain, axis=0)
        # They allow for rounding to float32.
        return np.asarray(
            ends + np.nan_to_num([[1e-7], [-1e-7]] * np.abs(ends), posinf=0, neginf=0)
        )

    @property
    def arrays(self) -> dict[str, NDArray[np.float64]]:
        """The arrays that `decode` takes, in its order."""
        names = "offset", "gain", *["ceiling"] * bool(np.isfinite(self.ceiling).all())
        names += ("low", "high") * self.is_bounded
        return {name: getattr(self, name) for name in names}

    def apply(self, values: Any) -> NDArray[np.float64]:
        return super().apply(np.log(np.asarray(values, np.float64)) if self.log else values)

    def undo(self, values: Any) -> NDArray[np.float64]:
        arrays = np.asarray(values), *self.arrays.values()
        return np.asarray(decode(np, *arrays, log=self.log, dtype="float64"))

    def without_log(self) -> TargetCoding:
        """Return the coding that takes no logarithm, and undoes none."""
        return replace(self, log=False, excess=np.zeros(1), ceiling=np.full(1, np.inf))

    def without_bounds(self) -> TargetCoding:
        """Return the coding that clips nothing."""
        return replace(self, low=np.full(1, -np.inf), high=np.full(1, np.inf))

    def with_scaling(self, scaling: Scaling) -> TargetCoding:
        """Return the coding of the same targets that scales them so."""
        return replace(self, offset=scaling.offset, gain=scaling.gain)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TargetCoding):
            return not (self.log or self.angles) and super().__eq__(other)
        same = all(
            getattr(self, n) == getattr(other, n) for n in ("names", "classes", "log", "angles")
        )
        mine, theirs = ([each.excess, each.ceiling, each.low, each.high] for each in (self, other))
        return same and super().__eq__(other) and np.array_equal(mine, theirs)

    def __repr__(self) -> str:
        if self.classes:
            return f"<probabilities of {list(self.classes)!r:.200}>"
        bounds = f", kept from {self.low} to {self.high}" * self.is_bounded
        periods = {angle.target: angle.period for angle in self.angles}
        angles = f", with the periods {periods}" * bool(periods)
        return super().__repr__() + " of the logarithm" * self.log + bounds + angles


def decode(
    xp: Namespace, a: Array, offset: Array, gain: Array, *limits: Array, log: bool, dtype: str
) -> Array:
    """The formula of `TargetCoding.undo`, in the dtype of `offset`, then rounded to `dtype`."""
    return xp.astype(unscale(xp, a, offset, gain, *limits, log=log), getattr(xp, dtype))


def unscale(
    xp: Namespace, a: Array, offset: Array, gain: Array, *limits: Array, log: bool
) -> Array:
    """`decode` before it is rounded. The `limits` are any ceiling, and then any pair of bounds."""
    values = xp.astype(a, offset.dtype) / gain + offset
    values = xp.exp(values) if log else values
    for high in limits[: len(limits) % 2]:
        values = squash(xp, values, 0 * high, high, SOFTNESS * high)
    return within(xp, values, *limits)


def within(xp: Namespace, values: Array, *limits: Array) -> Array:
    """Clip values to the bounds among the `limits` of `unscale`, if there are any."""
    if len(limits) < 2:
        return values
    *_, low, high = limits
    return xp.where(values < low, low, xp.where(values > high, high, values))


def decode_slope(
    xp: Namespace, a: Array, offset: Array, gain: Array, *limits: Array, log: bool
) -> Array:
    """The derivative of `decode` by `a`."""
    values, ceiling = unscale(xp, a, offset, gain, log=log), limits[: len(limits) % 2]
    slope = values / gain if log else 1 / gain
    for high in ceiling:
        slope = slope / (1 + xp.maximum(values / high - 1, 0.0) / SOFTNESS)
    if len(limits) < 2:
        return slope
    values = unscale(xp, a, offset, gain, *ceiling, log=log)
    return xp.where((values < limits[-2]) | (values > limits[-1]), 0.0, slope)
