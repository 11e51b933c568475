"""Building the Gauss-Newton matrix ``J Jᵀ`` with the least arithmetic.

J is weights by residuals. A weight's row of it is the product of an input a and a sensitivity δ,
so the block of ``J Jᵀ`` for two layers is also the sum over rows of ``(a aᵀ) ⊗ (Σ δ δᵀ)``, the
inner sum being over outputs. In that factored form the cost does not grow with the outputs, and
within one layer both factors are symmetric, so only their triangles are multiplied. Each pair of
layers takes whichever form is cheaper.
"""

from __future__ import annotations

import math
from functools import cache, partial
from itertools import combinations_with_replacement
from typing import NamedTuple

from shallows.backend import Array, Backend, Namespace
from shallows.data import Batch, Dataset
from shallows.network import Architecture
from shallows.network.passes import layer_jacobian
from shallows.objective.summands import Summands

_WRITE_COST = 75
"""About how many operations of a matrix product it takes to write one number and read it back."""


class _Pair(NamedTuple):
    """Two layers, the first no later than the second, and their inputs (with the 1) and units."""

    first: int
    second: int
    inputs: tuple[int, int]
    units: tuple[int, int]
    is_factored: bool


def gauss_newton(summands: Summands, data: Dataset, arrays: tuple[Array, ...]) -> Array:
    """Return the loss's Gauss-Newton matrices, members by weights by weights."""
    backend, architecture = data.batch_backend, summands.architecture
    pairs = _pairs(architecture)
    # A short batch would spend longer adding its matrix to the total than computing it.
    least = min(3 * architecture.weight_count // 2, 2048)
    size = max(backend.block_rows(arrays[0].shape[0] * _numbers_a_row(architecture)), least)
    if not any(pair.is_factored for pair in pairs):
        return data.total(partial(_gram, summands), size, *arrays)[0]
    return _assemble(backend, pairs, data.total(partial(_blocks, summands), size, *arrays))


def gauss_newton_cost(architecture: Architecture, rows: int) -> float:
    """Return about how many operations one member's epoch of Levenberg-Marquardt takes."""
    weights, residuals = architecture.weight_count, rows * architecture.sizes[-1]
    order = min(weights, residuals)
    columns = min(residuals, max(weights, 2 * rows))  # Many outputs are summed layer by layer.
    # The Jacobian also has to be written, which is what counts when the system is small.
    return (order + 200) * weights * columns + order**3


def jacobian(summands: Summands, backend: Backend, batch: Batch, *arrays: Array) -> Array:
    """Return J for one batch, members by weights by residuals."""
    forward, deltas = summands.sensitivities(backend, batch, arrays)
    return forward.jacobian(deltas)


@cache
def _pairs(architecture: Architecture) -> tuple[_Pair, ...]:
    sizes, outputs = architecture.sizes, architecture.sizes[-1]
    pairs = []
    for first, second in combinations_with_replacement(range(len(sizes) - 1), 2):
        inputs, units = (sizes[first] + 1, sizes[second] + 1), (sizes[first + 1], sizes[second + 1])
        a, delta = math.prod(inputs), math.prod(units)
        half = 0.5 if first == second else 1.0
        writing = _WRITE_COST * (a + delta * (1 + outputs / 4)) * (2 - half)
        is_factored = 2 * a * delta * half**2 + writing < 2 * a * delta * half * outputs
        pairs.append(_Pair(first, second, inputs, units, is_factored))
    # Those that share rows of J come together, while the rows are still in the cache.
    return tuple(sorted(pairs, key=lambda pair: pair.is_factored))


@cache
def _numbers_a_row(architecture: Architecture) -> int:
    """Return about how many numbers one member needs at once for each row."""
    pairs, outputs = _pairs(architecture), architecture.sizes[-1]
    factors = [math.prod(p.inputs) + math.prod(p.units) for p in pairs if p.is_factored]
    rows_of_j = {
        layer: inputs * units
        for pair in pairs
        if not pair.is_factored
        for layer, inputs, units in zip(pair[:2], pair.inputs, pair.units, strict=True)
    }
    copies = 1 if factors else 2
    return 2 * max(factors, default=0) + outputs * (
        copies * sum(rows_of_j.values()) + sum(architecture.sizes)
    )


def _gram(summands: Summands, backend: Backend, batch: Batch, *arrays: Array) -> tuple[Array]:
    return (backend.gram(jacobian(summands, backend, batch, *arrays)),)


def _blocks(
    summands: Summands, backend: Backend, batch: Batch, *arrays: Array
) -> tuple[Array, ...]:
    """Return each pair's block; a factored one as members by pairs of inputs by pairs of units."""
    xp = backend.xp
    forward, deltas = summands.sensitivities(backend, batch, arrays)
    inputs = forward.inputs_with_ones()
    rows_of_j = cache(lambda layer: layer_jacobian(backend, inputs[layer], deltas[layer]))

    def block(pair: _Pair) -> Array:
        first, second = pair.first, pair.second
        if not pair.is_factored and first == second:
            return backend.gram(rows_of_j(first))
        if not pair.is_factored:
            return backend.matmul(rows_of_j(first), rows_of_j(second).mT)
        a, delta = (
            _triangle(backend, each[first])
            if first == second
            else backend.fuse(over_outputs)(
                each[first][:, :, None, ...], each[second][:, None, ...]
            )
            for each in ([a[:, :, None, :] for a in inputs], deltas)
        )
        a, delta = (xp.reshape(each, (each.shape[0], -1, each.shape[-1])) for each in (a, delta))
        return backend.matmul(a, delta.mT)

    return tuple(map(block, _pairs(summands.architecture)))


def over_outputs(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.sum(a * b, axis=-2, keepdims=True)


def _triangle(backend: Backend, a: Array) -> Array:
    """Return `over_outputs` for each pair along axis 1, in a rectangle of half the square.

    The lower triangle's later columns are turned round to fill the space above its earlier ones.
    """
    xp, order = backend.xp, a.shape[1]
    width, turned = order // 2 + 1, xp.flip(a, axis=1)
    later = xp.concat([a[:, :1, ...], turned[:, : width - 1, ...]], axis=1)
    index = xp.arange(order, dtype=a.dtype, device=backend.device)[None, :, None, None]
    down = (each[:, :, None, ...] for each in (index, a, turned))
    across = (each[:, None, :width, ...] for each in (index, a, later))
    return backend.fuse(_folded)(*down, *across)


def _folded(
    xp: Namespace, i: Array, a: Array, turned: Array, j: Array, b: Array, later: Array
) -> Array:
    return over_outputs(xp, xp.where(i >= j, a, turned), xp.where(i >= j, b, later))


def _assemble(backend: Backend, pairs: tuple[_Pair, ...], blocks: tuple[Array, ...]) -> Array:
    xp = backend.xp
    grid = {}
    for pair, block in zip(pairs, blocks, strict=True):
        block = _unfactored(backend, pair, block) if pair.is_factored else block
        grid[pair.second, pair.first], grid[pair.first, pair.second] = block.mT, block
    layers = range(max(pair.second for pair in pairs) + 1)
    bands = [xp.concat([grid[row, column] for column in layers], axis=2) for row in layers]
    return xp.concat(bands, axis=1)


def _unfactored(backend: Backend, pair: _Pair, block: Array) -> Array:
    """Rearrange a factored block as one layer's weights by the other's."""
    xp = backend.xp
    if pair.first == pair.second:
        block = xp.take(block, _unfolding(backend, pair.units[0]), axis=2)
        block = xp.take(block, _unfolding(backend, pair.inputs[0]), axis=1)
    block = xp.permute_dims(xp.reshape(block, (-1, *pair.inputs, *pair.units)), (0, 1, 3, 2, 4))
    return xp.reshape(block, (block.shape[0], pair.inputs[0] * pair.units[0], -1))


def _unfolding(backend: Backend, order: int) -> Array:
    """Return the place in a flattened `_triangle` of each entry of the symmetric matrix."""
    xp, width = backend.xp, order // 2 + 1
    index = xp.arange(order, device=backend.device)
    column, row = xp.minimum(index[:, None], index), xp.maximum(index[:, None], index)
    turned = (order - 1 - row) * width + order - column
    return xp.reshape(xp.where(column < width, row * width + column, turned), (-1,))
