"""The forward and backward passes over one block of rows.

Inside a pass, samples run along the last axis: activations are members by units by rows. Layers
are narrow and blocks are long, so that is the axis worth vectorising along.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shallows.backend import Array, Backend, Formula, Namespace
from shallows.network.architecture import Architecture
from shallows.transfer import TransferFunction

UNITS = -2
"""The axis of a layer's units."""


class Pass:
    """A forward pass, as far as the last layer's net input, kept for backpropagation.

    Parameters
    ----------
    backend : Backend
    architecture : Architecture
    arrays : sequence of array
        The weights, as `Architecture.split` gives them.
    x : array
        Scaled inputs by rows.
    first : array, optional
        The first of the `products`, if the caller has it already.

    Attributes
    ----------
    inputs : list of array
        What each layer was given.
    products : list of array
        Each layer's net input, less its bias; the kernel that needs the sum adds the two.
    """

    def __init__(
        self,
        backend: Backend,
        architecture: Architecture,
        arrays: Sequence[Array],
        x: Array,
        first: Array = None,
    ) -> None:
        self.backend = backend
        self.transfers = architecture.transfers
        self.matrices, self.biases = arrays[::2], arrays[1::2]
        self.inputs = [x]
        self.products = [backend.matmul(self.matrices[0].mT, x) if first is None else first]
        for layer, matrix in enumerate(self.matrices[1:]):
            self.inputs.append(self.output(layer))
            self.products.append(backend.matmul(matrix.mT, self.inputs[-1]))

    def output(self, layer: int = -1) -> Array:
        """Return a layer's output, by default the last one's."""
        z, bias, f = self.products[layer], self.biases[layer], self.transfers[layer]
        return self.backend.fuse(activate)(z, bias, f=f)

    def gradient(self, delta: Array, delta_sum: Array) -> tuple[Array, ...]:
        """Backpropagate, and return the gradient in the form of `Architecture.split`.

        `delta` is the gradient for the last layer's net input, and `delta_sum` its sum over rows.
        """
        backend = self.backend
        arrays = (backend.matmul(self.inputs[-1], delta.mT), delta_sum)
        for layer in reversed(range(len(self.matrices) - 1)):
            z, bias, f = self.products[layer], self.biases[layer], self.transfers[layer]
            g = backend.matmul(self.matrices[layer + 1], delta)
            delta, delta_sum = with_row_sums(backend, _pull_back, z, bias, g, f=f)
            arrays = (backend.matmul(self.inputs[layer], delta.mT), delta_sum, *arrays)  # type: ignore[assignment]
        return arrays

    def sensitivities(self, seeds: Array | None = None) -> list[Array]:
        """Backpropagate several quantities for each row at once, without summing over rows.

        `seeds` are their derivatives by the last layer's net input, members by units by
        quantities by rows; by default the quantities are the outputs. Returns the same for each
        layer.
        """
        deltas = [self.output_seeds() if seeds is None else seeds]
        for layer in reversed(range(len(self.matrices) - 1)):
            deltas.insert(0, self._through_transfer(layer, self.to_inputs(layer + 1, deltas[0])))
        return deltas

    def output_seeds(self) -> Array:
        """Return the outputs' derivatives by the last layer's net input, as `seeds`."""
        return self._through_transfer(-1, self.unit_vectors())

    def to_inputs(self, layer: int, delta: Array) -> Array:
        """Carry a layer's sensitivities back through its weights."""
        xp = self.backend.xp
        members, units, quantities, rows = delta.shape
        flat = xp.reshape(delta, (members, units, quantities * rows))
        carried = self.backend.matmul(self.matrices[layer], flat)
        return xp.reshape(carried, (members, carried.shape[1], quantities, rows))

    def unit_vectors(self) -> Array:
        """Return the seeds that pick each output in turn: units by quantities by 1."""
        z = self.products[-1]
        identity = self.backend.xp.eye(z.shape[1], dtype=z.dtype, device=self.backend.device)
        return identity[:, :, None]

    def inputs_with_ones(self) -> list[Array]:
        """Return each layer's inputs, members by inputs by rows, and a last row for the bias."""
        xp = self.backend.xp
        ones = xp.ones_like(self.products[0][:, :1, :])
        members, _, rows = ones.shape
        return [
            xp.concat([xp.broadcast_to(a, (members, a.shape[-2], rows)), ones], axis=1)
            for a in self.inputs
        ]

    def jacobian(self, deltas: Sequence[Array]) -> Array:
        """Return derivatives by the weights: members by weights by (quantities, then rows)."""
        layers = zip(self.inputs_with_ones(), deltas, strict=True)
        return self.backend.xp.concat([layer_jacobian(self.backend, *x) for x in layers], axis=1)

    def _through_transfer(self, layer: int, g: Array) -> Array:
        z, bias, f = self.products[layer], self.biases[layer], self.transfers[layer]
        pull_back = self.backend.fuse(_pull_back)
        return pull_back(z[:, :, None, :], bias[..., None], g, f=f, axis=UNITS - 1)[0]


def layer_jacobian(backend: Backend, inputs: Array, delta: Array) -> Array:
    """Return one layer's rows of `Pass.jacobian`, from its inputs with ones and sensitivities."""
    members, units, quantities, rows = delta.shape
    outer = backend.fuse(product)(inputs[:, :, None, None, :], delta[:, None, ...])
    return backend.xp.reshape(outer, (members, inputs.shape[1] * units, quantities * rows))


def with_row_sums(
    backend: Backend, formula: Formula, *arrays: Array, f: TransferFunction, **settings: Any
) -> tuple[Array, ...]:
    """Return a formula's first result, and then the sum over rows of each of its results."""
    if f.fullderiv:  # It reduces along the units, and a kernel has only one axis to reduce along.
        results = backend.fuse(formula)(*arrays, f=f, **settings)
        return results[0], *backend.fuse(_row_sums)(*results)
    return tuple(backend.fuse(_first_and_sums)(*arrays, of=formula, f=f, **settings))


def activate(xp: Namespace, z: Array, bias: Array, *, f: TransferFunction) -> Array:
    return f.value(xp, z + bias, UNITS)


def product(xp: Namespace, a: Array, b: Array) -> Array:
    return a * b


def _pull_back(
    xp: Namespace, z: Array, bias: Array, g: Array, *, f: TransferFunction, axis: int = UNITS
) -> tuple[Array]:
    return (f.pullback(xp, z + bias, g, axis),)


def _row_sums(xp: Namespace, *arrays: Array) -> tuple[Array, ...]:
    return tuple(xp.sum(array, axis=-1, keepdims=True) for array in arrays)


def _first_and_sums(
    xp: Namespace, *arrays: Array, of: Formula, **settings: Any
) -> tuple[Array, ...]:
    results = of(xp, *arrays, **settings)
    return results[0], *_row_sums(xp, *results)
