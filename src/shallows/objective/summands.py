"""What one batch of rows adds to the loss, to its gradient and to its curvature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from shallows.backend import Array, Backend, Namespace
from shallows.data import Batch
from shallows.likelihoods import Likelihood
from shallows.network import Architecture
from shallows.network.passes import UNITS, Pass, with_row_sums
from shallows.transfer import TransferFunction

PROBE = 0.1
"""How far along a step its second derivative is sampled."""


@dataclass(frozen=True)
class Summands:
    """An architecture and its loss. The methods take weights as `Architecture.split` gives them."""

    architecture: Architecture
    loss: Likelihood

    @property
    def terms(self) -> int:
        """How many terms a row's loss is the mean of."""
        return self.architecture.sizes[-1] if self.loss.averages_outputs else 1

    def losses(self, backend: Backend, batch: Batch, *arrays: Array) -> tuple[Array, ...]:
        """Return each output's part of the loss, members by outputs by 1."""
        return (self._output(backend, batch, arrays)[-1],)

    def gradient(self, backend: Backend, batch: Batch, *arrays: Array) -> tuple[Array, ...]:
        """Return `losses`, and then the gradient by each of the arrays."""
        forward, delta, delta_sum, losses = self._output(backend, batch, arrays)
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
            f=self.loss.f,
            loss=self.loss,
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
            arrays[-1][..., None],
            batch.y[..., None, :],
            batch.share[..., None, :],
            forward.unit_vectors(),
            loss=self.loss,
        )
        return forward, list(self.architecture.without_frozen(forward.sensitivities(seeds)))

    def _output(self, backend: Backend, batch: Batch, arrays: Sequence[Array]) -> tuple[Array, ...]:
        forward = Pass(backend, self.architecture, arrays, batch.x)
        operands = forward.products[-1], arrays[-1], batch.y, batch.share
        return forward, *with_row_sums(backend, _score, *operands, f=self.loss.f, loss=self.loss)


def _score(
    xp: Namespace,
    z: Array,
    bias: Array,
    y: Array,
    share: Array,
    *,
    f: TransferFunction,
    loss: Likelihood,
) -> tuple[Array, Array]:
    n = z + bias
    return share * loss.gradient(xp, n, y, UNITS), share * loss.terms(xp, n, y, UNITS)


def _root(
    xp: Namespace, z: Array, bias: Array, y: Array, share: Array, e: Array, *, loss: Likelihood
) -> Array:
    return xp.sqrt(share) * loss.root(xp, z + bias, y, e, UNITS - 1)


def _second_difference(
    xp: Namespace,
    behind: Array,
    z: Array,
    ahead: Array,
    bias: Array,
    y: Array,
    share: Array,
    *,
    f: TransferFunction,
    loss: Likelihood,
) -> tuple[Array]:
    # The second difference of the net input, passed through the loss's own curvature.
    n = z + bias
    moved = n + ((ahead - z) + (behind - z))
    change = loss.gradient(xp, moved, y, UNITS) - loss.gradient(xp, n, y, UNITS)
    return (share * change / PROBE**2,)
