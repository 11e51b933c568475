"""The whole way between the user's targets and the last layer's outputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Namespace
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
        One for each output, or one alone for a column of classes.
    classes : tuple, optional
        The labels, sorted: one for each output, or two for a single probability of the second.
    log : bool
        Whether it is the targets' logarithm that is scaled.
    excess : ndarray
        How far above the mean of the logarithm each output lies, so that it gives the mean target.
    ceiling : ndarray
        A prediction above this is squashed. The exponential would otherwise turn a few inputs that
        are all unusually large into a prediction that is ten times any target.
    """

    names: tuple[Name, ...] | None = None
    classes: tuple[Label, ...] | None = None
    log: bool = False
    excess: NDArray[np.float64] = 0.0  # type: ignore[assignment]
    ceiling: NDArray[np.float64] = np.inf  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        outputs = len(self.gain)
        for name in "excess", "ceiling":
            object.__setattr__(self, name, np.zeros(outputs) + getattr(self, name))
        for name, counts in ("names", (1, outputs)), ("classes", (max(outputs, 2),)):
            items = getattr(self, name)
            if items is not None and not (
                len(items) in counts and all(isinstance(item, Label) for item in items)
            ):
                raise ValueError(f"The {name} {items!r:.60} do not suit {outputs} outputs.")

    @property
    def is_identity(self) -> bool:
        return not self.log and super().is_identity

    @property
    def arrays(self) -> dict[str, NDArray[np.float64]]:
        """The arrays that `decode` takes, in its order."""
        names = "offset", "gain", *["ceiling"] * bool(np.isfinite(self.ceiling).all())
        return {name: getattr(self, name) for name in names}

    def apply(self, values: Any) -> NDArray[np.float64]:
        return super().apply(np.log(np.asarray(values, np.float64)) if self.log else values)

    def undo(self, values: Any) -> NDArray[np.float64]:
        arrays = np.asarray(values), *self.arrays.values()
        return np.asarray(decode(np, *arrays, log=self.log, dtype="float64"))

    def without_log(self) -> TargetCoding:
        """Return the coding that takes no logarithm, and undoes none."""
        return TargetCoding(self.offset, self.gain, self.names, self.classes)

    def with_scaling(self, scaling: Scaling) -> TargetCoding:
        """Return the coding of the same targets that scales them so."""
        return replace(self, offset=scaling.offset, gain=scaling.gain)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TargetCoding):
            return not self.log and super().__eq__(other)
        same = (self.names, self.classes, self.log) == (other.names, other.classes, other.log)
        shifts = [self.excess, self.ceiling], [other.excess, other.ceiling]
        return same and super().__eq__(other) and np.array_equal(*shifts)

    def __repr__(self) -> str:
        if self.classes:
            return f"<probabilities of {list(self.classes)!r:.200}>"
        return super().__repr__() + " of the logarithm" * self.log


def decode(
    xp: Namespace, a: Array, offset: Array, gain: Array, *ceiling: Array, log: bool, dtype: str
) -> Array:
    """The formula of `TargetCoding.undo`, in the dtype of `offset`, then rounded to `dtype`."""
    return xp.astype(unscale(xp, a, offset, gain, *ceiling, log=log), getattr(xp, dtype))


def unscale(
    xp: Namespace, a: Array, offset: Array, gain: Array, *ceiling: Array, log: bool
) -> Array:
    """`decode` before it is rounded."""
    values = xp.astype(a, offset.dtype) / gain + offset
    values = xp.exp(values) if log else values
    for high in ceiling:
        values = squash(xp, values, 0 * high, high, SOFTNESS * high)
    return values


def decode_slope(
    xp: Namespace, a: Array, offset: Array, gain: Array, *ceiling: Array, log: bool
) -> Array:
    """The derivative of `decode` by `a`."""
    if not log:
        return 1 / gain
    slope = unscale(xp, a, offset, gain, log=True)
    for high in ceiling:
        slope = slope / (1 + xp.maximum(slope / high - 1, 0.0) / SOFTNESS)
    return slope / gain
