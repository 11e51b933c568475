"""Everything that decides a network's predictions, as one immutable value on the host."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.network.architecture import Architecture
from shallows.network.posterior import Posterior
from shallows.network.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Model:
    """A network changes by swapping one `Model` for another, so a failed change leaves no trace.

    Attributes
    ----------
    architecture : Architecture
    weights : ndarray
        Members by weights, in float32 or float64, and read-only.
    input_scaling, output_scaling : Scaling
    seed : int
        What the start was drawn from, and what training draws from by default.
    awaits_scaling : bool
        Whether training is to fit the scaling: true while the weights are the random start.
    columns : tuple of str, optional
        The names of the inputs, if it was trained on a data frame.
    flat_output : bool
        Whether predictions are 1-D, as the targets were.
    posterior : Posterior, optional
        What error bars come from, if training has fitted one to these very weights.
    trainer : str, optional
        The name of the method that last trained it.
    """

    architecture: Architecture
    weights: NDArray[np.floating]
    input_scaling: Scaling
    output_scaling: Scaling
    seed: int = 0
    awaits_scaling: bool = False
    columns: tuple[str, ...] | None = None
    flat_output: bool = False
    posterior: Posterior | None = None
    trainer: str | None = None

    def __post_init__(self) -> None:
        sizes = self.architecture.sizes
        for name, columns in ("input_scaling", sizes[0]), ("output_scaling", sizes[-1]):
            scaling = getattr(self, name)
            if not isinstance(scaling, Scaling):
                raise TypeError(f"{name} must be a Scaling; got {scaling!r}.")
            if len(scaling.gain) != columns:
                raise ValueError(f"{name} has {len(scaling.gain)} columns, but needs {columns}.")
        if self.flat_output and sizes[-1] > 1:
            raise ValueError(f"flat_output needs one output, but there are {sizes[-1]}.")
        self.weights.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def members(self) -> int:
        """How many networks are averaged."""
        return len(self.weights)

    @property
    def dtype(self) -> str:
        """The name of the dtype that the layers work in."""
        return self.weights.dtype.name

    def edited(self, **changes: Any) -> Model:
        """Return this model with other weights, functions or scaling, and so no posterior."""
        return replace(self, posterior=None, **changes)

    def member(self, index: int) -> Model:
        """Return one member on its own."""
        posterior = self.posterior and self.posterior.member(index)
        return replace(self, weights=self.weights[index : index + 1], posterior=posterior)
