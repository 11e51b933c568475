"""The random weights that training starts from."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.network.architecture import Architecture
from shallows.transfer import purelin


def random_start(architecture: Architecture, members: int, seed: int) -> NDArray[np.float64]:
    """Draw weights, members by weights. A member's do not depend on how many others there are."""
    seeds = np.random.SeedSequence(seed).spawn(members)
    return np.stack([_member(architecture, np.random.default_rng(each)) for each in seeds])


def with_last_layer_times(
    factor: float, architecture: Architecture, weights: NDArray[Any]
) -> NDArray[Any]:
    """Return the weights with the last layer's multiplied by a factor."""
    architecture.split(np, weights := weights.copy())[-2][...] *= factor
    return weights


def _member(architecture: Architecture, rng: np.random.Generator) -> NDArray[np.float64]:
    arrays = []
    incoming = (-1.0, 1.0)
    for index, (inputs, units) in enumerate(pairwise(architecture.sizes)):
        f = architecture.transfers[index]
        is_output = index == len(architecture.transfers) - 1
        if 0 < f.active[1] - f.active[0] < math.inf:
            matrix, bias = _nguyen_widrow(rng, inputs, units, f.active, incoming)
        else:
            # He et al. (2015) double the variance to make up for the half that a rectifier drops.
            variance = (1 if is_output or f == purelin else 2) / inputs
            matrix = rng.normal(0, math.sqrt(variance), (inputs, units))
            # A rectified output that starts below zero on every row would never learn.
            rectified = is_output and math.isfinite(f.output[0]) and math.isinf(f.output[1])
            bias = np.full(units, float(rectified))
            if index == 0 and not is_output:
                # Each unit's net input is zero at its own random point in the inputs' range.
                bias = -np.sum(matrix * rng.uniform(-1, 1, matrix.shape), axis=0)
        arrays += [matrix.ravel(), bias]
        incoming = f.output if math.isfinite(f.output[1] - f.output[0]) else (-1.0, 1.0)
    return np.concatenate(arrays)


def _nguyen_widrow(
    rng: np.random.Generator,
    inputs: int,
    units: int,
    active: tuple[float, float],
    incoming: tuple[float, float],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Tile the `incoming` range with the units' `active` ranges (Nguyen and Widrow, 1990)."""
    norm = 0.7 * units ** (1 / inputs) * (active[1] - active[0]) / 2
    matrix = rng.normal(size=(inputs, units))
    matrix *= norm / np.linalg.norm(matrix, axis=0)
    bias = np.linspace(-norm, norm, units) if units > 1 else np.zeros(1)
    matrix *= 2 / (incoming[1] - incoming[0])
    return matrix, bias + np.mean(active) - np.mean(incoming) * matrix.sum(axis=0)
