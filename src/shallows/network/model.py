"""Everything that decides a network's predictions, as one immutable value on the host."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.coding.inputs import Coding
from shallows.coding.scaling import Scaling
from shallows.coding.targets import TargetCoding
from shallows.network.architecture import Architecture
from shallows.network.core import Core
from shallows.network.monotone import require_monotone
from shallows.network.posterior import Posterior
from shallows.tables.columns import Name
from shallows.tables.table import is_numbering


@dataclass(frozen=True, eq=False)
class Model:
    """A network changes by swapping one `Model` for another, so a failed change leaves no trace.

    Attributes
    ----------
    architecture : Architecture
    weights : ndarray
        Members by weights, in float32 or float64, and read-only.
    input_scaling : Coding
    output_scaling : TargetCoding
        A plain `Scaling` may be given for either.
    seed : int
        What the start was drawn from, and what training draws from by default.
    awaits_scaling : tuple of str
        The sides, ``"input"`` and ``"output"``, whose scaling training is still to fit.
    flat_output : bool
        Whether predictions are 1-D, as the targets were.
    posterior : Posterior, optional
        What error bars come from, if training has fitted one to these very weights.
    trainer : str, optional
        The name of the method that last trained it.
    row_keys : tuple of int
        The hashes of a sample of its training rows, by which later training knows them again.
    extent : ndarray, optional
        The least and the greatest of each scaled input in training, if no `posterior` has them.
    first_rows : int
        How many rows its scaling was fitted to, or 0 if that or its weights came from elsewhere.
    choice : tuple, optional
        The `folds` and the `target_transform` with which `fit` chose its layers, if it did. Any
        `max_weights` follows, and then the `hidden` that came with it.
    monotone : tuple of int
        For each column, 1 if the outputs only rise with it, -1 if they only fall, and else 0. It is
        empty if all are 0.
    loss : str, optional
        ``"poisson"``, ``"mae"`` or ``"residual"``, if it was last trained on one of those.
    knows_more : bool
        Whether it has learnt from gradients, equations or cheap runs, as well as from its rows.
    core : Core, optional
        The smaller model that these very weights were made from, if its inputs or its outputs are
        reduced. That one has the posterior.
    """

    architecture: Architecture
    weights: NDArray[np.floating]
    input_scaling: Coding
    output_scaling: TargetCoding
    seed: int = 0
    awaits_scaling: tuple[str, ...] = ()
    flat_output: bool = False
    posterior: Posterior | None = None
    trainer: str | None = None
    row_keys: tuple[int, ...] = ()
    extent: NDArray[np.float64] | None = None
    first_rows: int = 0
    choice: tuple[Any, ...] | None = None
    monotone: tuple[int, ...] = ()
    loss: str | None = None
    knows_more: bool = False
    core: Core | None = None

    def __post_init__(self) -> None:
        sizes = self.architecture.sizes
        sides = ("input_scaling", Coding, sizes[0]), ("output_scaling", TargetCoding, sizes[-1])
        for name, kind, columns in sides:
            scaling = checked_scaling(getattr(self, name), name, columns)
            if not isinstance(scaling, kind):
                object.__setattr__(self, name, kind(scaling.offset, scaling.gain))
        if self.flat_output and (count := self.output_scaling.count) > 1:
            raise ValueError(f"flat_output needs one output, but there are {count}.")
        self.weights.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def members(self) -> int:
        """How many networks are averaged."""
        return len(self.weights)

    @cached_property
    def dtype(self) -> str:
        """The name of the dtype that the layers work in."""
        return self.weights.dtype.name

    @property
    def is_linear(self) -> bool:
        """Whether neither a hidden layer nor a step bends the inputs' effects."""
        return not (self.architecture.bends or self.input_scaling.of_kind("step").any())

    @property
    def innermost(self) -> Model:
        """The model that training changes: this one, or its core's."""
        return self.core.model.innermost if self.core else self

    @property
    def has_error_bars(self) -> bool:
        """Whether it has a posterior, or its core has."""
        return self.innermost.posterior is not None

    @property
    def training_extent(self) -> NDArray[np.float64] | None:
        """The least and the greatest of each scaled input in training, if they are known."""
        posterior = self.posterior
        return np.array([posterior.low, posterior.high]) if posterior else self.extent

    @property
    def max_weights(self) -> int | None:
        """The most weights that training may give it, if it was fitted with such a limit."""
        return self.choice[2] if self.choice and self.choice[2:] else None

    @property
    def is_for_counts(self) -> bool:
        """Whether the variance of a target is taken to be in proportion to its mean."""
        return self.loss == "poisson"

    @property
    def columns(self) -> tuple[Name, ...] | None:
        """The names of the user's columns, if it was trained on a table."""
        names = self.input_scaling.names
        return None if is_numbering(names) else names

    def settled(self, *sides: str) -> Model:
        """Return this model with the scaling of these sides no longer left to training."""
        return replace(self, awaits_scaling=tuple(s for s in self.awaits_scaling if s not in sides))

    def with_scaling(self, side: str, scaling: Scaling) -> Model:
        """Return this model with a user's scaling on one side. A plain one keeps the names."""
        name = f"{side}_scaling"
        present = getattr(self, name)
        if not isinstance(checked_scaling(scaling, name, len(present.gain)), type(present)):
            scaling = present.with_scaling(scaling)
        return require_monotone(self.settled(side).edited(**{name: scaling}))

    def with_parameters(self, values: NDArray[Any]) -> Model:
        """Return this model with a user's weights: one vector, or members by weights."""
        if values.shape not in ((self.weights.size,), self.weights.shape):
            raise ValueError(
                f"parameters must be a vector of {self.weights.size} numbers; "
                f"got shape {values.shape}."
            )
        with np.errstate(over="ignore"):
            weights = values.astype(self.dtype).reshape(self.weights.shape)
        if not np.isfinite(weights).all():
            raise ValueError(f"parameters must be finite in {self.dtype}.")
        return require_monotone(self.edited(weights=weights, awaits_scaling=()))

    def astype(self, dtype: str) -> Model:
        """Return this model with its layers working in `dtype`."""
        with np.errstate(over="ignore"):
            weights = self.weights.astype(dtype)
        if not np.isfinite(weights).all():
            raise ValueError(f"The network has weights that are not finite in {dtype}.")
        posterior = self.posterior and replace(
            self.posterior, root=self.posterior.root.astype(dtype)
        )
        core = self.core and replace(self.core, model=self.core.model.astype(dtype))
        return replace(self, weights=weights, posterior=posterior, core=core)

    def edited(self, **changes: Any) -> Model:
        """Return this model with other weights, functions or scaling, and so no posterior."""
        return replace(self, posterior=None, extent=None, first_rows=0, core=None, **changes)

    def member(self, index: int) -> Model:
        """Return one member on its own."""
        posterior = self.posterior and self.posterior.member(index)
        core = self.core and replace(self.core, model=self.core.model.member(index))
        weights = self.weights[index : index + 1]
        return replace(self, weights=weights, posterior=posterior, core=core)


def checked_scaling(scaling: object, name: str, columns: int) -> Scaling:
    """Return `scaling`, or say why it is not a `Scaling` of so many `columns`."""
    if not isinstance(scaling, Scaling):
        raise TypeError(f"{name} must be a Scaling; got {scaling!r}.")
    if len(scaling.gain) != columns:
        raise ValueError(f"{name} has {len(scaling.gain)} columns, but needs {columns}.")
    return scaling
