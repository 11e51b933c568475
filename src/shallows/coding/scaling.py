"""The map between a user's units and the numbers that the layers work on."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Namespace


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps each column from the user's units to the layers': ``(value - offset) * gain``.

    Parameters
    ----------
    offset, gain : array_like
        One finite number for each column; no gain is zero. They are kept in float64.

    Examples
    --------
    >>> scaling = Scaling(offset=[5.0], gain=[0.2])
    >>> scaling.apply([[0.0], [7.5]])
    array([[-1. ],
           [ 0.5]])
    """

    offset: NDArray[np.float64]
    gain: NDArray[np.float64]

    def __post_init__(self) -> None:
        offset, gain = (np.array(each, dtype=np.float64) for each in (self.offset, self.gain))
        if offset.ndim != 1 or offset.shape != gain.shape:
            raise ValueError(
                f"offset and gain need one number for each column; got shapes {offset.shape} and "
                f"{gain.shape}."
            )
        if not (np.isfinite(offset).all() and np.isfinite(gain).all() and gain.all()):
            raise ValueError(f"offset and gain must be finite and no gain 0; got {offset}, {gain}.")
        offset.flags.writeable = gain.flags.writeable = False
        object.__setattr__(self, "offset", offset)
        object.__setattr__(self, "gain", gain)

    @classmethod
    def identity(cls, columns: int) -> Self:
        """Return the scaling that changes nothing."""
        return cls(np.zeros(columns), np.ones(columns))

    @property
    def is_identity(self) -> bool:
        """Whether this scaling changes nothing."""
        return not self.offset.any() and bool((self.gain == 1).all())

    def apply(self, values: Any) -> NDArray[np.float64]:
        """Map host data, samples by columns, from the user's units to the layers'."""
        return np.asarray(scale(np, np.asarray(values), self.offset, self.gain, dtype="float64"))

    def undo(self, values: Any) -> NDArray[np.float64]:
        """Map host data, samples by columns, from the layers' units to the user's."""
        return np.asarray(values, np.float64) / self.gain + self.offset

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Scaling):
            return NotImplemented
        return np.array_equal([self.offset, self.gain], [other.offset, other.gain])

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, so that a copy is read-only too.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        if self.is_identity:
            return f"Scaling.identity({len(self.gain)})"
        with np.printoptions(precision=4, threshold=8, linewidth=200):
            return f"Scaling(offset={self.offset}, gain={self.gain})"


def scale(xp: Namespace, values: Array, offset: Array, gain: Array, *, dtype: str) -> Array:
    """The formula of `Scaling.apply`, worked in the dtype of `offset`, then rounded to `dtype`."""
    return xp.astype((xp.astype(values, offset.dtype) - offset) * gain, getattr(xp, dtype))
