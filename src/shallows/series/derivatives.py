"""How a simulation's outputs change with the weights, through the loop as well as directly.

Let D(t) be the derivative of the network's output by its weights at step t, and A(t, k) that by
the output of k steps before. The simulation's derivative is ``S(t) = D(t) + Σ A(t, k) S(t - k)``.
The Gauss-Newton matrix needs all of S. A product ``Sᵀ e`` is cheaper: it is ``Dᵀ λ``, where
``λ(t) = e(t) + Σ A(t + k, k)ᵀ λ(t + k)`` runs backwards in time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from shallows.backend import Array, Backend, Namespace, Recurrence
from shallows.network.architecture import join
from shallows.network.passes import Pass, product
from shallows.objective.gauss_newton import over_outputs
from shallows.series.loop import WithShortcut


def linear_recurrence(backend: Backend) -> Recurrence:
    """Return the recurrence of S and of λ, for `Linearised`."""
    return backend.recur(partial(_linear_step, backend))


class Linearised:
    """A network's derivatives along one simulation.

    Parameters
    ----------
    backend : Backend
    architecture : WithShortcut
    arrays : sequence of array
        The weights, as `architecture` splits them.
    features : array
        What the network was given: members by features by steps by segments.
    by_window : array
        The features' derivatives by the loop's window: the window's values by features.
    moves : array
        0 where an output is padding or was clipped, else 1: members by outputs by steps by
        segments.
    recurrence : callable
        From `linear_recurrence`.
    """

    def __init__(
        self,
        backend: Backend,
        architecture: WithShortcut,
        arrays: Sequence[Array],
        features: Array,
        by_window: Array,
        moves: Array,
        recurrence: Recurrence,
    ) -> None:
        self.backend, self._recur, xp = backend, recurrence, backend.xp
        self._shape = members, outputs, steps, segments = moves.shape
        *layers, shortcut = arrays
        features = xp.reshape(features, (members, -1, steps * segments))
        forward = Pass(backend, architecture.layers, layers, features)
        forward.products[-1] = forward.products[-1] + backend.matmul(shortcut.mT, features)
        moves = xp.reshape(moves, (members, 1, outputs, -1))
        seeds = backend.fuse(product)(forward.output_seeds(), moves)
        deltas = forward.sensitivities(seeds)
        # Each matrix of weights, with its biases as a last row, has inputs and sensitivities.
        self._factors = [*zip(forward.inputs_with_ones(), deltas, strict=True), (features, seeds)]
        on_window = backend.matmul(by_window, xp.concat([layers[0], shortcut], axis=2))
        both = xp.reshape(xp.concat([deltas[0], seeds], axis=1), (members, on_window.shape[2], -1))
        # A: members by the window's delays by the outputs that are fed back, then as `moves`.
        self._feedback = xp.reshape(
            backend.matmul(on_window, both), (members, -1, outputs, outputs, steps, segments)
        )

    def pull_back(self, errors: Array) -> Array:
        """Return ``Sᵀ e``, members by weights, for `errors` in the shape of `moves`."""
        backend, xp = self.backend, self.backend.xp
        members, outputs, steps, segments = self._shape
        depth = self._feedback.shape[1]
        # Backwards in time, place i of the window lies depth - i steps later than now.
        backwards = xp.flip(xp.permute_dims(self._feedback, (4, 1, 3, 2, 0, 5)), axis=0)
        padded = xp.concat([self._zeros(depth, *backwards.shape[1:]), backwards])
        later = xp.stack([padded[i : i + steps, i, ...] for i in range(depth)], axis=1)
        adjoint = self._recur(
            self._zeros(depth, outputs, members, segments),
            (),
            (
                xp.reshape(later, (steps, -1, outputs, members, segments)),
                xp.flip(xp.permute_dims(errors, (2, 1, 0, 3)), axis=0),
            ),
        )
        adjoint = xp.permute_dims(xp.flip(adjoint[depth:, ...], axis=0), (2, 1, 0, 3))
        adjoint = xp.reshape(adjoint, (members, 1, outputs, -1))
        weighted = backend.fuse(over_outputs)
        sums = [backend.matmul(a, weighted(d, adjoint)[:, :, 0, :].mT) for a, d in self._factors]
        return join(xp, sums)

    def jacobians(self) -> Iterator[tuple[slice, Array]]:
        """Yield a few steps at a time, and their S: by outputs, segments, members and weights."""
        backend, xp = self.backend, self.backend.xp
        members, outputs, steps, segments = self._shape
        depth = self._feedback.shape[1]
        # Here the weights run along the last axis, which is long however few the segments are.
        feedback = xp.reshape(self._feedback, (members, -1, outputs, steps, segments, 1))
        feedback = xp.permute_dims(feedback, (3, 1, 2, 4, 0, 5))
        factors = [
            (
                xp.permute_dims(xp.reshape(a, (members, -1, 1, steps, segments, 1)), _TIME_FIRST),
                xp.permute_dims(xp.reshape(d, (members, -1, *self._shape[1:], 1)), _UNITS_LAST),
            )
            for a, d in self._factors
        ]
        weights = sum(a.shape[-2] * d.shape[-1] for a, d in factors)
        series = self._zeros(depth, outputs, segments, members, weights)
        at_once = max(backend.block_rows(4 * outputs * segments * members * weights), depth)
        for start in range(0, steps, at_once):
            now = slice(start, min(start + at_once, steps))
            outer = [backend.fuse(product)(a[now, ...], d[now, ...]) for a, d in factors]
            direct = xp.concat([xp.reshape(each, (*each.shape[:4], -1)) for each in outer], axis=4)
            series = self._recur(series[-depth:, ...], (), (feedback[now, ...], direct))
            yield now, series[depth:, ...]

    def _zeros(self, *shape: int) -> Array:
        return self.backend.xp.zeros(shape, dtype=self._feedback.dtype, device=self.backend.device)


_TIME_FIRST = (3, 2, 4, 0, 1, 5)
_UNITS_LAST = (3, 2, 4, 0, 5, 1)


def _linear_step(
    backend: Backend, window: Array, constants: tuple[Array, ...], items: tuple[Array, ...]
) -> Array:
    coefficients, forcing = items
    earlier = backend.xp.reshape(window, (-1, 1, *window.shape[2:]))
    return backend.fuse(_combined)(coefficients, earlier, forcing[None, ...])


def _combined(xp: Namespace, coefficients: Array, earlier: Array, forcing: Array) -> Array:
    return xp.sum(coefficients * earlier, axis=0, keepdims=True) + forcing
