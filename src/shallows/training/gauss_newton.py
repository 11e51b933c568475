"""Building the Gauss-Newton matrix ``J Jᵀ``, by whichever of two ways takes less arithmetic.

J is weights by residuals. A weight's row of it is the product of an input a and a sensitivity δ,
so the block of ``J Jᵀ`` for two layers is the sum over rows of ``(a aᵀ) ⊗ (Σ δ δᵀ)``, the inner
sum being over outputs. That is one matrix product whose cost does not grow with the outputs, and
within one layer both factors are symmetric, so only their triangles are multiplied.
"""

from __future__ import annotations

from functools import cache, partial
from itertools import combinations_with_replacement, pairwise

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Namespace
from shallows.network import Architecture
from shallows.network.passes import product
from shallows.training.cluster import ScaledPartitions
from shallows.training.measures import Measures
from shallows.training.scaled import Batch, ScaledRows

_WRITE_COST = 60
"""About how many operations of a matrix product it takes to write one number and read it back."""


def gauss_newton(
    measures: Measures, rows: ScaledRows | ScaledPartitions, arrays: tuple[Array, ...]
) -> Array:
    """Return the loss's Gauss-Newton matrices, members by weights by weights."""
    backend, architecture = rows.backend, measures.architecture
    by_layers, numbers = _plan(architecture)
    # A short batch would spend longer adding its matrix to the total than computing it.
    least = min(2 * architecture.weight_count, 2048)
    size = max(backend.block_rows(numbers * arrays[0].shape[0]), least)
    if not by_layers:
        return rows.total(partial(_gram, measures), size, *arrays)[0]
    blocks = rows.total(partial(_layer_products, measures), size, *arrays)
    return _assemble(backend, architecture, blocks)


def jacobian(measures: Measures, backend: Backend, batch: Batch, *arrays: Array) -> Array:
    """Return J for one batch, members by weights by residuals."""
    forward, deltas = measures.sensitivities(backend, batch, arrays)
    return forward.jacobian(deltas)


@cache
def _plan(architecture: Architecture) -> tuple[bool, int]:
    """Say whether to work by layers, and how many numbers a row then needs at once."""
    outputs, weights = architecture.sizes[-1], architecture.weight_count
    layers = [(inputs + 1, units) for inputs, units in pairwise(architecture.sizes)]
    cost, widest = 0.0, 0
    for first, second in _pairs(architecture):
        (a, delta), (other_a, other_delta) = layers[first], layers[second]
        inputs, units = a * other_a, delta * other_delta
        cost += inputs * units * (0.5 if first == second else 2)
        cost += _WRITE_COST * (inputs + units * (1 + outputs / 4)) * (1.5 if first == second else 1)
        widest = max(widest, 2 * (inputs + units))
    if cost < outputs * weights * (weights + 2 * _WRITE_COST):
        return True, widest + outputs * sum(architecture.sizes)
    return False, 2 * outputs * weights


def _gram(measures: Measures, backend: Backend, batch: Batch, *arrays: Array) -> tuple[Array]:
    return (backend.gram(jacobian(measures, backend, batch, *arrays)),)


def _layer_products(
    measures: Measures, backend: Backend, batch: Batch, *arrays: Array
) -> tuple[Array, ...]:
    """Return, for each pair of layers, members by pairs of inputs by pairs of units."""
    xp = backend.xp
    forward, deltas = measures.sensitivities(backend, batch, arrays)
    inputs = forward.inputs_with_ones()

    def flat(pairs: Array, *, symmetric: bool) -> Array:
        members, height, width = pairs.shape[:3]
        pairs = xp.reshape(pairs, (members, height * width, -1))
        return xp.take(pairs, backend.asarray(_triangle(width)[0]), axis=1) if symmetric else pairs

    blocks = []
    for first, second in _pairs(measures.architecture):
        a = backend.fuse(product)(inputs[first][:, :, None, :], inputs[second][:, None, :, :])
        d = backend.fuse(_over_outputs)(
            deltas[first][:, :, None, ...], deltas[second][:, None, ...]
        )
        a, d = (flat(each, symmetric=first == second) for each in (a, d))
        blocks.append(backend.matmul(a, d.mT))
    return tuple(blocks)


def _over_outputs(xp: Namespace, delta: Array, other: Array) -> Array:
    return xp.sum(delta * other, axis=-2, keepdims=True)


def _assemble(backend: Backend, architecture: Architecture, blocks: tuple[Array, ...]) -> Array:
    xp, sizes = backend.xp, architecture.sizes
    grid = {}
    for (first, second), block in zip(_pairs(architecture), blocks, strict=True):
        a, other_a = sizes[first] + 1, sizes[second] + 1
        units, other_units = sizes[first + 1], sizes[second + 1]
        if first == second:
            block = xp.take(block, backend.asarray(_triangle(units)[1]), axis=2)
            block = xp.take(block, backend.asarray(_triangle(a)[1]), axis=1)
        block = xp.permute_dims(
            xp.reshape(block, (-1, a, other_a, units, other_units)), (0, 1, 3, 2, 4)
        )
        block = xp.reshape(block, (-1, a * units, other_a * other_units))
        grid[second, first], grid[first, second] = block.mT, block
    layers = range(len(sizes) - 1)
    bands = [xp.concat([grid[row, column] for column in layers], axis=2) for row in layers]
    return xp.concat(bands, axis=1)


def _pairs(architecture: Architecture) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(len(architecture.transfers)), 2))


@cache
def _triangle(order: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the flat indices that pack a symmetric matrix, and those that unpack it."""
    rows, columns = np.triu_indices(order)
    unpack = np.empty((order, order), dtype=np.intp)
    unpack[rows, columns] = unpack[columns, rows] = np.arange(len(rows))
    return rows * order + columns, unpack.ravel()
