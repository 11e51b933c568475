"""The error of a simulation, as an objective that any full-batch trainer can minimise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shallows.backend import Array, Backend, Namespace, Numbers
from shallows.data.batches import add_up
from shallows.likelihoods import SquaredError
from shallows.likelihoods.whitening import WHITE, NoiseModel, Whitening
from shallows.network import Model
from shallows.objective import Objective, Prior
from shallows.objective.curvature import WeightSpace
from shallows.objective.summands import PROBE
from shallows.series.delays import Delays
from shallows.series.derivatives import Linearised, linear_recurrence
from shallows.series.loop import Loop, Segments, WithShortcut
from shallows.series.stretches import Stretches


@dataclass(frozen=True, eq=False)
class Coordinates:
    """What a trainer's weights stand for, chosen so that equal steps in them matter about equally.

    The network sees the features ``regressors @ basis``, and has the weights
    ``centre + scale * weights``. So weight decay pulls it towards `centre`.
    """

    architecture: WithShortcut
    delays: Delays
    basis: Numbers
    centre: Numbers
    scale: Numbers
    centre_is_prior: bool = True
    """Whether there is a reason to pull the weights towards `centre`."""
    integrates: bool = False
    """Whether the network's result is added to earlier outputs, by weights that are fixed."""

    @classmethod
    def plain(cls, architecture: WithShortcut, delays: Delays) -> Coordinates:
        """Return the coordinates that are just the network's weights."""
        count, basis = architecture.weight_count, np.eye(architecture.sizes[0])
        return cls(architecture, delays, basis, np.zeros(count), np.ones(count), False)

    def on_regressors(self, weights: Numbers) -> list[Numbers]:
        """Return the arrays of the networks that a trainer's weights stand for."""
        first, *others, shortcut = self.architecture.split(np, self.centre + self.scale * weights)
        return [self.basis @ first, *others, self.basis @ shortcut]


class _Block(NamedTuple):
    segments: Segments
    targets: Array
    """1 by outputs by steps by segments."""
    counts: Array
    """1 for a reading, and 0 for a gap or padding: outputs by steps by segments."""
    hints: Array
    """Hints by steps by segments."""
    runs: Array
    """0 for padding, and otherwise 1: steps by segments."""


class ClosedLoop(Objective):
    """The mean squared error of simulations that restart from the measured rows every `horizon`.

    With a horizon of 1 it is the usual error of one step ahead. What the `noise` model
    foretells of an error is taken from it first.
    """

    is_recordable = False
    _is_dual = False

    def __init__(
        self,
        backend: Backend,
        model: Model,
        coordinates: Coordinates,
        data: Stretches,
        horizon: int,
        limits: Numbers,
        noise: NoiseModel = WHITE,
    ) -> None:
        self.backend, self.model, self.coordinates = backend, model, coordinates
        self.loss, self.prior = SquaredError(model.architecture.transfers[-1]), Prior()
        self.architecture: WithShortcut = coordinates.architecture
        self._delays = coordinates.delays
        self._loop = Loop(backend, self.architecture, self._delays, limits)
        self._recurrence = linear_recurrence(backend)
        self._whitening = Whitening(backend, noise.taps)
        self._on_hints = backend.asarray(noise.on_hints.T.copy()) if noise.on_hints.any() else None
        self._basis, self._centre, self._scale = map(
            backend.asarray, (coordinates.basis, coordinates.centre, coordinates.scale)
        )
        fed_back = coordinates.basis[len(self._delays.inputs) * data.x.shape[1] :]
        self._by_window = backend.asarray(self._delays.spread(data.y.shape[1]) @ fed_back)
        numbers = 2 * data.y.shape[1] * sum(self.architecture.sizes)
        self._blocks, self.readings = [], np.zeros(data.y.shape[1], dtype=int)
        for rows, runs in data.blocks(horizon, backend.block_rows(numbers)):
            targets, known, hints = (
                np.moveaxis(a[rows], -1, 0) for a in (data.y, data.known, data.hints)
            )
            counts = np.logical_and(known, runs)
            # The first errors have too few before them to be whitened.
            counts[:, : min(len(noise.taps) - 1, len(rows) // 4)] = False
            self.readings += counts.sum(axis=(1, 2))
            arrays = (np.array(a, float, order="C") for a in (targets[None], counts, hints, runs))
            segments = Segments.of(backend, self._delays, data.x, data.y, rows)
            self._blocks.append(_Block(segments, *map(backend.asarray, arrays)))
        self.observations = self._residuals = max(int(self.readings.sum()), 1)

    def error_statistics(self, weights: Array) -> tuple[float, float]:
        """Return the mean squared error, and the correlation of each error with the one before."""
        xp, errors = self.backend.xp, [self._errors(*each) for each in self._simulations(weights)]
        squares = sum(float(xp.sum(e * e)) for e in errors)
        lagged = sum(float(xp.sum(e[:, :, 1:, :] * e[:, :, :-1, :])) for e in errors)
        correlation = lagged / squares if squares else 0.0
        return squares / (self.observations * weights.shape[0]), correlation

    def error_products(self, weights: Numbers, lags: range) -> Numbers:
        """Sum the products of each error, its hints and earlier errors: by members and outputs."""
        xp, total = self.backend.xp, 0.0
        for block, series in self._simulations(self.backend.asarray(weights)):
            errors = self._steps(series) - block.targets
            before = xp.tile(xp.zeros_like(errors[:, :, :1, :]), (1, 1, lags[-1], 1))
            whole, steps = xp.concat([before, errors], axis=2), errors.shape[2]
            table = [whole[:, :, i : i + steps, :] for i in reversed(lags)]
            table[1:1] = (block.hints[i, ...] + 0 * errors for i in range(block.hints.shape[0]))
            table = [block.counts * each for each in table]
            rows = xp.reshape(xp.stack(table, axis=2), (*errors.shape[:2], len(table), -1))
            total = total + self.backend.matmul(rows, rows.mT)
        return np.asarray(self.backend.to_numpy(total))

    def loss_terms(self, weights: Array) -> Array:
        return self._mean_squares([self._errors(*each) for each in self._simulations(weights)])

    def loss_and_gradient(self, weights: Array) -> tuple[Array, Array]:
        errors, gradient = [], 0.0
        for block, series in self._simulations(weights):
            errors.append(self._errors(block, series))
            pulled = self._whitening.transposed(errors[-1])
            gradient = gradient + self._linearised(weights, block, series).pull_back(pulled)
        return self._mean_squares(errors), 2 / self.observations * self._scale * gradient

    def second_derivative(self, weights: Array, direction: Array) -> Array:
        members, step, total = weights.shape[0], PROBE * direction, 0.0
        probes = self.backend.xp.concat([weights, weights - step, weights + step])
        for block, series in self._simulations(probes):
            here, behind, ahead = (
                series[:, :, i * members : (i + 1) * members, :] for i in range(3)
            )
            difference = self._whitening(self._steps((ahead - here) + (behind - here)))
            pulled = self._whitening.transposed(block.counts * difference)
            total = total + self._linearised(weights, block, here).pull_back(pulled)
        return 2 / (self.observations * PROBE**2) * self._scale * total

    def bears_float32(self, decay: Numbers, trace: Numbers) -> bool:
        return False  # A recurrence would amplify the rounding of its sensitivities.

    def curvature(self, weights: Array) -> WeightSpace:
        (total,) = add_up(
            (self.backend.gram(jacobian),)
            for block, series in self._simulations(weights)
            for jacobian in self._jacobians(block, self._linearised(weights, block, series))
        )
        scale = self._scale[:, None] * self._scale
        return WeightSpace(self.backend, 2 / self.observations * scale * total)

    def _arrays(self, weights: Array) -> tuple[Array, ...]:
        return self.architecture.split(self.backend.xp, self._centre + self._scale * weights)

    def _simulations(self, weights: Array) -> Iterator[tuple[_Block, Array]]:
        first, *others, shortcut = self._arrays(weights)
        matmul = self.backend.matmul
        arrays = matmul(self._basis, first), *others, matmul(self._basis, shortcut)
        return ((block, self._loop(arrays, block.segments)) for block in self._blocks)

    def _steps(self, series: Array) -> Array:
        """Drop a simulation's past, and return members by outputs by steps by segments."""
        return self.backend.xp.permute_dims(series[self._delays.depth :, ...], (2, 1, 0, 3))

    def _errors(self, block: _Block, series: Array) -> Array:
        errors = self._whitening(self._steps(series) - block.targets)
        if self._on_hints is not None:
            errors = errors + self.backend.xp.tensordot(self._on_hints, block.hints, axes=1)
        return block.counts * errors

    def _jacobians(self, block: _Block, linearised: Linearised) -> Iterator[Array]:
        """Yield the errors' derivatives, a few steps at a time: members by weights by errors."""
        xp, past = self.backend.xp, None
        counts = xp.permute_dims(block.counts, (1, 0, 2))[..., None, None]
        for now, of_outputs in linearised.jacobians():
            of_errors, past = self._whitening.further(of_outputs, past)
            rows = xp.reshape(of_errors * counts[now, ...], (-1, *of_errors.shape[-2:]))
            yield xp.permute_dims(rows, (1, 2, 0))

    def _mean_squares(self, errors: list[Array]) -> Array:
        return sum(self.backend.xp.sum(e * e, axis=(2, 3)) for e in errors) / self.observations

    def _linearised(self, weights: Array, block: _Block, series: Array) -> Linearised:
        backend, xp, depth = self.backend, self.backend.xp, self._delays.depth
        members, (steps, segments) = weights.shape[0], block.runs.shape
        drive = block.segments.drive[:-1, ...]
        outputs = xp.permute_dims(series, (2, 1, 0, 3))
        lagged = (outputs[:, :, depth - d : depth - d + steps, :] for d in self._delays.feedback)
        regressors = xp.concat([xp.broadcast_to(drive, (members, *drive.shape)), *lagged], axis=1)
        features = backend.matmul(
            self._basis.mT, xp.reshape(regressors, (members, -1, steps * segments))
        )
        low, high = self._loop.low, self._loop.high
        moves = backend.fuse(_moves)(self._steps(series), low, high, block.runs)
        return Linearised(
            backend,
            self.architecture,
            self._arrays(weights),
            features,
            self._by_window,
            moves,
            self._recurrence,
        )


def _moves(xp: Namespace, outputs: Array, low: Array, high: Array, runs: Array) -> Array:
    return xp.where((outputs > low) & (outputs < high), runs, 0.0)
