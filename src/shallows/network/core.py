"""A network that reduces its inputs or its outputs: a smaller one, with a linear map folded in.

Predictions and exports see only the whole, whose first or last layer holds that map. The smaller
network is what training changes, and what the error bars are about.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from shallows.backend import Numbers

if TYPE_CHECKING:
    from shallows.network.model import Model

Side: TypeAlias = Literal["input", "output"]

_SHARED = "seed", "trainer", "row_keys", "first_rows", "choice", "loss", "knows_more"
"""What the whole and its core both say of their training."""


@dataclass(frozen=True, eq=False)
class Core:
    """A `model` whose inputs or targets are the scores of some components.

    Attributes
    ----------
    model : Model
    side : {"input", "output"}
    basis : ndarray
        Components by the whole network's scaled columns on that side. The scores of inputs are
        ``inputs @ basis.T``, and outputs are ``scores @ basis``.
    variances : ndarray
        What each component adds to the columns' total, and last what the next one would.
    remainder : ndarray
        The variance of each column that the components leave out.
    correction : ndarray
        For each, the factor on the variance that the scores would give it if their errors were
        independent.
    """

    model: Model
    side: Side
    basis: Numbers
    variances: Numbers
    remainder: Numbers
    correction: Numbers

    @property
    def link(self) -> tuple[Numbers, Numbers]:
        """The matrix and the bias into the `model`'s first layer, or out of its last."""
        if self.side == "input":
            inputs = self.model.input_scaling
            return self.basis[inputs.sources].T * inputs.gain, -inputs.offset * inputs.gain
        targets = self.model.output_scaling
        return self.basis / targets.gain[:, None], targets.offset @ self.basis


def around(whole: Model, inner: Model) -> Model:
    """Return the `whole` model with `inner` for its core's, and with the layers that follow."""
    assert whole.core is not None
    core, layers = replace(whole.core, model=inner), inner.architecture
    (matrix, bias), own = core.link, [*layers.split(np, inner.weights)]
    if core.side == "input":
        layers = replace(layers, sizes=(len(matrix), *layers.sizes[1:]))
        own[:2] = matrix @ own[0], own[1] + own[0].mT @ bias[:, None]
        whole = replace(whole, output_scaling=inner.output_scaling)
    else:
        layers = replace(layers, sizes=(*layers.sizes[:-1], len(bias)))
        own[-2:] = own[-2] @ matrix, matrix.T @ own[-1] + bias[:, None]
    parts = [array.reshape(inner.members, -1) for array in own]
    return replace(
        whole,
        architecture=layers,
        weights=np.concatenate(parts, axis=1, dtype=inner.dtype),
        input_scaling=(whole if core.side == "input" else inner).input_scaling,
        awaits_scaling=(),
        core=core,
        **{name: getattr(inner, name) for name in _SHARED},
    )


def inside(whole: Model) -> Model:
    """Return the core's model, with what has since been set on the whole, such as bounds."""
    assert whole.core is not None
    inner = whole.core.model
    coding = "output_scaling" if whole.core.side == "input" else "input_scaling"
    return replace(
        inner,
        architecture=replace(inner.architecture, frozen=whole.architecture.frozen),
        **{name: getattr(whole, name) for name in (*_SHARED, coding)},
    )
