"""The passes for the outputs' slopes along some directions, and their derivatives by the weights.

A dot, written ``_dot``, is the derivative along a direction. Its arrays have an axis of directions
just before that of the rows.
"""

from __future__ import annotations

from collections.abc import Sequence

from shallows.backend import Array, Backend, Namespace
from shallows.backend.differences import slope_of
from shallows.network.architecture import Architecture
from shallows.network.passes import Pass
from shallows.transfer import TransferFunction


class SlopePass(Pass):
    """A `Pass` through elementwise layers that carries `directions`, inputs by directions by rows.

    Attributes
    ----------
    values, slopes : array
        The outputs and their slopes, members by outputs by 1 or by directions, by rows.
    """

    def __init__(
        self,
        backend: Backend,
        architecture: Architecture,
        arrays: Sequence[Array],
        x: Array,
        directions: Array,
    ) -> None:
        super().__init__(backend, architecture, arrays, x)
        self._inputs_dot, self._products_dot = [directions[None, ...]], []
        for layer, matrix in enumerate(self.matrices):
            self._products_dot.append(self._times(matrix.mT, self._inputs_dot[-1]))
            self._inputs_dot.append(self._through_transfer(layer, self._products_dot[-1]))
        self.values, self.slopes = self.output()[:, :, None, :], self._inputs_dot.pop()

    def slope_gradient(self, g: Array, g_dot: Array) -> list[Array]:
        """Return the gradient of one sum, split by layer, given the seeds of its terms."""
        backend, xp, arrays = self.backend, self.backend.xp, []
        layers = zip(self.inputs, self._inputs_dot, self._deltas(g, g_dot), strict=True)
        for a, a_dot, (delta, delta_dot) in layers:
            summed = backend.fuse(sum_along)(delta[:, :, 0, ...], axis=-2)[:, :, 0, :]
            by_slopes = backend.matmul(_flat(xp, a_dot), _flat(xp, delta_dot).mT)
            by_matrix = backend.matmul(a, summed.mT) + by_slopes
            arrays += [by_matrix, backend.fuse(sum_along)(summed, axis=-1)]
        return arrays

    def slope_jacobian(self, g: Array, g_dot: Array) -> list[Array]:
        """Return each layer's derivatives: members by weights by quantities by directions by rows.

        The seeds are the quantities' derivatives by the `values` and by the `slopes`, members by
        outputs by quantities by directions by rows. Each direction has a quantity of its own.
        """
        xp, found = self.backend.xp, []
        layers = zip(self.inputs_with_ones(), self._inputs_dot, self._deltas(g, g_dot), strict=True)
        for a, a_dot, deltas in layers:
            a_dot = xp.concat([a_dot, xp.zeros_like(a_dot[:, :1, ...])], axis=1)
            outer = self.backend.fuse(_product_rule)(
                a[:, :, None, None, None, :],
                a_dot[:, :, None, None, ...],
                *(each[:, None, ...] for each in deltas),
            )
            found.append(xp.reshape(outer, (outer.shape[0], -1, *outer.shape[3:])))
        return found

    def _deltas(self, g: Array, g_dot: Array) -> list[tuple[Array, Array]]:
        """Backpropagate the seeds to each layer's net input and its slopes."""
        fuse, deltas = self.backend.fuse, []
        for layer in reversed(range(len(self.matrices))):
            slopes = fuse(_two_slopes)(
                self.products[layer], self.biases[layer], f=self.transfers[layer]
            )
            first, second = (each[:, :, None, None, :] for each in slopes)
            n_dot = self._products_dot[layer][:, :, None, ...]
            deltas.append(fuse(_pull_back_both)(first, second, n_dot, g, g_dot))
            if layer:
                g, g_dot = (self._times(self.matrices[layer], each) for each in deltas[-1])
        return deltas[::-1]

    def _times(self, matrix: Array, a: Array) -> Array:
        product = self.backend.matmul(matrix, _flat(self.backend.xp, a))
        return self.backend.xp.reshape(product, (*product.shape[:2], *a.shape[2:]))


def sum_along(xp: Namespace, a: Array, *, axis: int) -> Array:
    return xp.sum(a, axis=axis, keepdims=True)


def _flat(xp: Namespace, a: Array) -> Array:
    return xp.reshape(a, (*a.shape[:2], -1))


def _two_slopes(xp: Namespace, z: Array, bias: Array, *, f: TransferFunction) -> tuple[Array, ...]:
    def first(n: Array) -> Array:
        return f.pullback(xp, n, xp.ones_like(n), 0)

    return first(n := z + bias), slope_of(xp, first, n, 1 + xp.abs(n))


def _pull_back_both(xp: Namespace, *arrays: Array) -> tuple[Array, Array]:
    first, second, n_dot, g, g_dot = arrays
    delta = first * g + second * n_dot * g_dot
    return delta, xp.zeros_like(delta) + first * g_dot


def _product_rule(xp: Namespace, a: Array, a_dot: Array, delta: Array, delta_dot: Array) -> Array:
    return a * delta + a_dot * delta_dot
