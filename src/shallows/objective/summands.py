"""What one batch of rows adds to the loss, to its gradient and to its curvature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from shallows.backend import Array, Backend, Namespace
from shallows.data import Batch
from shallows.likelihoods import Likelihood
from shallows.network import Architecture, Model
from shallows.network.passes import UNITS, Pass, with_row_sums
from shallows.transfer import TransferFunction

PROBE = 0.1
"""How far along a step its second derivative is sampled."""
Constants: TypeAlias = tuple[tuple[float, ...], ...]
"""Each has a number for each output. They reach a formula as arrays, so that fits share kernels."""


@dataclass(frozen=True)
class Summands:
    """An architecture and its loss. The methods take weights as `Architecture.split` gives them."""

    architecture: Architecture
    loss: Likelihood
    bounds: Constants = ()
    """`TargetCoding.scaled_bounds`, if there are any."""
    constants: Constants = ()
    """The loss's."""

    @classmethod
    def of(cls, model: Model, loss: Likelihood) -> Summands:
        """Return those of a model whose targets are scaled."""
        coding = model.output_scaling
        parts = coding.scaled_bounds if coding.is_bounded else (), loss.constants(coding)
        bounds, constants = (tuple(tuple(each.tolist()) for each in part) for part in parts)
        return cls(model.architecture, loss, bounds, constants)

    @property
    def terms(self) -> int:
        """How many terms a row's loss is the mean of."""
        return self.architecture.sizes[-1] if self.loss.averages_outputs else 1

    def losses(self, backend: Backend, batch: Batch, *arrays: Array) -> tuple[Array, ...]:
        """Return each output's part of the loss, members by outputs by 1."""
        return (self.output(backend, batch, arrays)[-1],)

    def gradient(self, backend: Backend, batch: Batch, *arrays: Array) -> tuple[Array, ...]:
        """Return `losses`, and then the gradient by each of the arrays."""
        forward, delta, delta_sum, losses = self.output(backend, batch, arrays)
        return losses, *self.architecture.without_frozen(forward.gradient(delta, delta_sum))

    def second_derivative(
        self, backend: Backend, batch: Batch, *arrays: Array
    ) -> tuple[Array, ...]:
        """Return ``Jᵀ r″`` by each array, given the weights and then the probes.

        The probes are twice as many members: a `PROBE` of the step behind, and then as far ahead.
        """
        weights, probes = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
        members = weights[0].shape[0]
        twice = backend.xp.concat([batch.x, batch.x]) if batch.x.ndim > 2 else batch.x
        probed = Pass(backend, self.architecture, probes, twice).products[-1]
        forward = Pass(backend, self.architecture, weights, batch.x)
        products = probed[:members, ...], forward.products[-1], probed[members:, ...]
        delta, delta_sum = with_row_sums(
            backend,
            _second_difference,
            *products,
            weights[-1],
            *batch[1:],
            *self._columns(backend, weights[-1]),
            **self._settings,
        )
        return self.architecture.without_frozen(forward.gradient(delta, delta_sum))

    def sensitivities(
        self, backend: Backend, batch: Batch, arrays: Sequence[Array]
    ) -> tuple[Pass, list[Array]]:
        """Return a pass and its sensitivities, whose Jacobian J makes the Gauss-Newton ``J Jᵀ``.

        They have the dtype of the `arrays`.
        """
        batch = Batch(*(backend.xp.astype(each, arrays[0].dtype, copy=False) for each in batch))
        forward = Pass(backend, self.architecture, arrays, batch.x)
        seeds = backend.fuse(_root)(
            forward.products[-1][:, :, None, :],
            forward.unit_vectors(),
            *(each[..., None, :] for each in (arrays[-1], *batch[1:])),
            *(each[..., None] for each in self._columns(backend, arrays[-1])),
            **self._settings,
        )
        return forward, list(self.architecture.without_frozen(forward.sensitivities(seeds)))

    def output(self, backend: Backend, batch: Batch, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """Return a pass, the gradient by its last net input, its sum over rows, and `losses`."""
        forward = Pass(backend, self.architecture, arrays, batch.x)
        operands = arrays[-1], batch.y, batch.share, *self._columns(backend, arrays[-1])
        found = with_row_sums(backend, _score, forward.products[-1], *operands, **self._settings)
        return forward, *found

    @property
    def _settings(self) -> dict[str, Any]:
        return {"f": self.loss.f, "loss": self.loss, "is_bounded": bool(self.bounds)}

    def _columns(self, backend: Backend, like: Array) -> list[Array]:
        """Return the bounds and the constants, each outputs by 1. A recording can upload none."""
        xp, kind = backend.xp, {"dtype": like.dtype, "device": backend.device}
        return [
            xp.concat([xp.full((1, 1), value, **kind) for value in values])
            for values in self.bounds + self.constants
        ]


def _operands(
    xp: Namespace,
    z: Array,
    bias: Array,
    y: Array,
    share: Array,
    *constants: Array,
    f: TransferFunction,
    loss: Likelihood,
    is_bounded: bool,
) -> tuple[Likelihood, Array, Array, Array]:
    """Return the loss with its constants, the net input, the targets, and their shares."""
    n = z + bias
    if is_bounded:  # An output beyond the bound that its target lies on is clipped to that target.
        (low, high), constants, a = constants[:2], constants[2:], f.value(xp, n, UNITS)
        share = xp.where(((y <= low) & (a < y)) | ((y >= high) & (a > y)), 0.0, share)
    return loss.given(*constants), n, y, share


def _score(xp: Namespace, *arrays: Array, **settings: Any) -> tuple[Array, Array]:
    loss, n, y, share = _operands(xp, *arrays, **settings)
    return share * loss.gradient(xp, n, y, UNITS), share * loss.terms(xp, n, y, UNITS)


def _root(xp: Namespace, z: Array, e: Array, *arrays: Array, **settings: Any) -> Array:
    loss, n, y, share = _operands(xp, z, *arrays, **settings)
    return xp.sqrt(share) * loss.root(xp, n, y, e, UNITS - 1)


def _second_difference(
    xp: Namespace, behind: Array, z: Array, ahead: Array, *arrays: Array, **settings: Any
) -> tuple[Array]:
    # The second difference of the net input, passed through the loss's own curvature.
    loss, n, y, share = _operands(xp, z, *arrays, **settings)
    moved = n + ((ahead - z) + (behind - z))
    change = loss.gradient(xp, moved, y, UNITS) - loss.gradient(xp, n, y, UNITS)
    return (share * change / PROBE**2,)
