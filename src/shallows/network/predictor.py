"""Running a model on a backend, one block of rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from shallows.backend import Array, Backend, Formula, Namespace
from shallows.backend.intake import float_name
from shallows.backend.plans import remembered
from shallows.coding.inputs import Encoder
from shallows.coding.targets import decode, decode_slope
from shallows.network import spread
from shallows.network.averaging import average, average_slopes
from shallows.network.model import Model
from shallows.network.passes import Pass
from shallows.network.posterior import Uncertainty
from shallows.network.resolution import require_float32_resolution
from shallows.network.slope_pass import SlopePass
from shallows.network.uncertainty import ThroughCore, uncertainty_of
from shallows.tables.samples import refuse_infinity
from shallows.tables.table import ColumnStack
from shallows.transfer import TransferFunction

Compute: TypeAlias = Callable[..., Array]
"""``compute(rows, dtype)``, on the device."""

_TILE = 32
"""The rows that a recording works on at once. Their arrays then stay in one core's cache."""
_CACHE = 4 << 20
"""A backend whose blocks are larger than this is not one that gains by keeping to a cache."""
_LEAST_BLOCKS = 16
"""About so many blocks of rows repay the making of a recording."""
_MOST_RECORDINGS = 32
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_INFINITIES = frozenset([-math.inf, math.inf])


class Predictor:
    """A model's arrays on a backend's device, and what can be computed from them.

    `arrays` stand in for its weights, in the form of `Architecture.split`.
    """

    def __init__(self, model: Model, backend: Backend, arrays: Sequence[Array] = ()) -> None:
        if backend.widest != "float64":
            cure = f"Pass a NumPy array, or for float64 {backend.float64_cure}."
            require_float32_resolution(model, cure)
        self.model = model
        self.backend = backend
        self._arrays = arrays or model.architecture.split(
            backend.xp, backend.asarray(model.weights)
        )
        self._dtype = float_name(backend.xp, self._arrays[0].dtype) or model.dtype
        self._last_bias = self._arrays[-1][0, :, 0]
        self._encoder = Encoder(model.input_scaling, backend)
        targets = model.output_scaling
        self._output, self._log = [*map(backend.asarray, targets.arrays.values())], targets.log
        self._numbers_per_row = 3 * model.members * sum(model.architecture.sizes)
        self._recordings: dict[object, Callable[[Array], Array]] = {}

    def outputs(self, x: Array) -> Array:
        """Return the members' mean output, samples by outputs."""
        return self._predict("outputs", self._outputs, x, self._numbers_per_row)

    def layer_outputs(self, x: Array) -> Array:
        """Return `outputs` in the layers' units."""
        return self.in_blocks(
            lambda rows, _: self._mean(self.forward(rows)), x, self._numbers_per_row
        )

    def deviations(self, x: Array, *, noise: bool = True) -> Array:
        """Return the standard deviation about `outputs` of new targets, or of the function."""
        numbers = self._numbers_per_row + self._uncertainty.numbers_per_row
        compute = partial(self._deviations, bool(noise))
        return self._predict(("deviations", bool(noise)), compute, x, numbers)

    def quantiles(self, x: Array, *, chances: Sequence[float]) -> Array:
        """Return these quantiles of new targets, along a last axis."""
        numbers = self._numbers_per_row + self._uncertainty.numbers_per_row
        scores = self._uncertainty.scores(chances)
        if _is_one_row(x):  # The scores go with the row, so one recording serves all chances.
            row = np.concat([self._encoder.with_lookups(x), scores.reshape(1, -1)], axis=1)
            found = self._recorded(
                ("row", len(chances)), partial(self._quantiles_of_row, len(chances)), row
            )
            return found.astype(self._host_dtype(x), copy=False)
        compute = partial(self._quantiles, self.backend.asarray(scores))
        return self._predict(("quantiles", *chances), compute, x, numbers)

    def noise_profile(self, x: Array) -> Array:
        """Return the factor on the noise variance at one block of rows, samples by outputs."""
        assert isinstance(self._uncertainty, Uncertainty)
        return self._uncertainty.profile(self.forward(x)).mT

    def jacobian(self, x: Array) -> Array:
        """Return the derivatives of `outputs`, samples by outputs by the user's columns."""
        _ = self._belongs  # A recording can neither make nor keep arrays from the host.
        sizes = self.model.architecture.sizes
        numbers = self._numbers_per_row * sizes[0 if self._goes_forward else -1]
        return self._predict("jacobian", self._jacobian, x, numbers)

    def forward(self, x: Array) -> Pass:
        """Run the layers on one block of `Coding.numbers`, on the device."""
        return self._forward(self._encoder.features(x))

    def in_blocks(self, compute: Compute, x: Array, numbers: int, name: object = None) -> Array:
        """Call ``compute(block, dtype)`` on each block of rows, and concatenate the results.

        `numbers` is the working memory of one row, which sets the size of a block. The result is
        the kind of array that `x` is, with the dtype that `Network.predict` describes. Given a
        `name`, `compute` is pure, and a recording of it may be kept under that name.
        """
        backend = self.backend  # Each block reads all of the weights, so none is much smaller.
        size = max(backend.block_rows(numbers), self.model.weights.size // numbers)
        on_host = isinstance(x, np.ndarray | ColumnStack)
        if not (on_host or backend.has_values(x)):
            return compute(x, self._device_dtype(x))
        refuse_infinity(x, self.model.input_scaling.columns, backend)
        if not on_host:
            return self._on_device(compute, size, x, self._device_dtype(x))

        def block(rows: Array) -> Array:
            return backend.to_numpy(compute(backend.asarray(rows), self._host_dtype(x)))

        def tiles(rows: Array) -> Array:
            work = partial(self._by_tiles, compute, size)
            found = self._recorded((name, size), work, rows.reshape(-1, _TILE, x.shape[1]))
            return found.reshape(-1, *found.shape[2:])

        if (count := len(x)) <= size:
            return block(x)
        fits_cache = 16 * self.model.weights.nbytes <= backend.block_bytes <= _CACHE
        tiled = (
            count // _TILE * _TILE if name and fits_cache and count > _LEAST_BLOCKS * size else 0
        )
        at_once = _TILE * math.ceil(size / _TILE)
        for start, stop in pairwise([*range(0, tiled, at_once), *range(tiled, count, size), count]):
            result = (tiles if start < tiled else block)(x[start:stop, :])
            if not start:
                results = np.empty((count, *result.shape[1:]), result.dtype)
            results[start:stop] = result
        return results

    def _predict(self, name: object, compute: Compute, x: Array, numbers: int) -> Array:
        # For one row, the Python around the kernels would take many times as long as they do.
        if _is_one_row(x):
            return self._recorded(name, compute, self._encoder.with_lookups(x))
        return self.in_blocks(compute, x, numbers, name)

    def _recorded(self, name: object, compute: Compute, x: Array) -> Array:
        if (run := self._recordings.get(key := (name, x.dtype))) is None:
            record = partial(self.backend.record, partial(compute, dtype=self._host_dtype(x)))
            run = remembered(self._recordings, key, record, _MOST_RECORDINGS)
        return run(x)

    def _by_tiles(self, compute: Compute, size: int, tiles: Array, dtype: str) -> Array:
        """Work on tiles by rows by columns. A backend that records takes a tile for a member."""
        xp = self.backend.xp
        found = self._on_device(compute, size, xp.reshape(tiles, (-1, tiles.shape[2])), dtype)
        return xp.reshape(found, (*tiles.shape[:2], *found.shape[1:]))

    def _on_device(self, compute: Compute, size: int, x: Array, dtype: str) -> Array:
        if (count := x.shape[0]) <= size:
            return compute(x, dtype)
        blocks = (x[start : min(start + size, count), :] for start in range(0, count, size))
        return self.backend.xp.concat([compute(block, dtype) for block in blocks])

    def _host_dtype(self, x: Array) -> str:
        return self._dtype if x.dtype == np.float32 else "float64"

    def _device_dtype(self, x: Array) -> str:
        return float_name(self.backend.xp, x.dtype) or self.backend.widest

    def _forward(self, features: Array) -> Pass:
        inputs = self._encoder.conditioned(features, self._dtype)
        return Pass(self.backend, self.model.architecture, self._arrays, inputs.mT)

    def _outputs(self, x: Array, dtype: str) -> Array:
        fuse, forward = self.backend.fuse, self.forward(x)
        if self.model.members > 1:
            return fuse(decode)(self._mean(forward), *self._output, log=self._log, dtype=dtype)
        z, bias, f = forward.products[-1][0, ...].mT, self._last_bias, forward.transfers[-1]
        return fuse(_unscaled_output)(z, bias, *self._output, f=f, log=self._log, dtype=dtype)

    def _mean(self, forward: Pass) -> Array:
        return self._over_members(average, forward)[0, ...].mT

    def _deviations(self, noise: bool, x: Array, dtype: str) -> Array:
        fuse, (forward, variance) = self.backend.fuse, self._variance(x, noise=noise)
        if self.model.output_scaling.is_bounded:
            arrays = variance, self._mean(forward), self._excess, *self._output
            return fuse(spread.bounded_deviation)(*arrays, log=self._log, noise=noise, dtype=dtype)
        if not self._log:
            return fuse(spread.deviation)(variance, self._output[1], dtype=dtype)
        arrays = variance, self._mean(forward), self._excess, *self._output
        return fuse(spread.lognormal_deviation)(*arrays, noise=noise, dtype=dtype)

    def _quantiles(self, scores: Array, x: Array, dtype: str) -> Array:
        forward, variance = self._variance(x, noise=True)
        counts = self.model.is_for_counts
        formula, shape = (
            (spread.count_quantile, self._is_whole) if counts else (spread.quantile, self._excess)
        )
        arrays = variance, self._mean(forward), shape, *self._output
        by_chance = (array[..., None] for array in arrays)
        return self.backend.fuse(formula)(scores, *by_chance, log=self._log, dtype=dtype)

    def _quantiles_of_row(self, chances: int, row: Array, dtype: str) -> Array:
        count = chances * self.model.architecture.sizes[-1]
        scores = self.backend.xp.reshape(row[:, -count:], (-1, chances))
        return self._quantiles(scores, row[:, :-count], dtype)

    def _variance(self, x: Array, *, noise: bool) -> tuple[Pass, Array]:
        forward = self._forward(features := self._encoder.features(x))
        return forward, self._uncertainty.variance(forward, features.mT, noise=noise).mT

    @cached_property
    def _uncertainty(self) -> Uncertainty | ThroughCore:
        found = uncertainty_of(self.model, self.backend)
        self._excess = self.backend.asarray(self.model.output_scaling.excess)
        self._is_whole = self.backend.asarray(found.is_whole)
        return found

    def _jacobian(self, x: Array, dtype: str) -> Array:
        backend, xp = self.backend, self.backend.xp
        forward = self._forward(features := self._encoder.features(x))
        by_member = self._slopes(forward)
        shares = self._over_members(average_slopes, forward)[:, None, :, :]
        slopes = backend.fuse(_weighted_sum)(by_member, shares)[0, ...]
        targets = self._mean(forward), *self._output
        slopes = backend.fuse(_chained)(
            xp.permute_dims(slopes, (2, 1, 0)),
            self._encoder.slopes(x, features)[:, None, :],
            *(array[..., None] for array in targets),
            log=self._log,
        )
        if self._belongs is not None:
            rows, outputs, inputs = slopes.shape
            slopes = backend.matmul(xp.reshape(slopes, (rows * outputs, inputs)), self._belongs)
            slopes = xp.reshape(slopes, (rows, outputs, self._belongs.shape[1]))
        return xp.astype(slopes, getattr(xp, dtype), copy=False)

    def _slopes(self, forward: Pass) -> Array:
        """Return the layers' derivatives, members by inputs by outputs by rows."""
        if not self._goes_forward:
            return forward.to_inputs(0, forward.sensitivities()[0])
        backend, xp, x = self.backend, self.backend.xp, forward.inputs[0]
        each = xp.eye(x.shape[0], dtype=x.dtype, device=backend.device)[:, :, None]
        slopes = SlopePass(backend, self.model.architecture, self._arrays, x, each).slopes
        return xp.permute_dims(slopes, (0, 2, 1, 3))

    @property
    def _goes_forward(self) -> bool:
        """Whether slopes are carried from each input, as the outputs outnumber all other units."""
        layers = self.model.architecture
        is_elementwise = not any(f.fullderiv for f in layers.transfers)
        return is_elementwise and 2 * layers.sizes[-1] > sum(layers.sizes)

    @cached_property
    def _belongs(self) -> Array | None:
        """The matrix that sums the first layer's inputs by their columns, unless they are those."""
        coding = self.model.input_scaling
        if coding.is_columnwise:
            return None
        belongs = coding.sources[:, None] == np.arange(len(coding.columns))
        return self.backend.asarray(belongs, self.backend.widest)

    def _over_members(self, formula: Formula, forward: Pass) -> Array:
        f, members = forward.transfers[-1], self.model.members
        return self.backend.fuse(formula)(forward.output(), f=f, members=members)


def _is_one_row(x: Array) -> bool:
    """Say whether `x` is one row of floats on the host, with no infinity to refuse."""
    return (
        x.__class__ is np.ndarray
        and len(x) == 1
        and x.dtype in _FLOATS
        and _INFINITIES.isdisjoint(x.tolist()[0])
    )


def _unscaled_output(
    xp: Namespace,
    z: Array,
    bias: Array,
    *arrays: Array,
    f: TransferFunction,
    log: bool,
    dtype: str,
) -> Array:
    """Apply a single network's last function and undo its scaling, samples by outputs."""
    return decode(xp, f.value(xp, z + bias, -1), *arrays, log=log, dtype=dtype)


def _weighted_sum(xp: Namespace, by_member: Array, shares: Array) -> Array:
    return xp.sum(by_member * shares, axis=0, keepdims=True)


def _chained(xp: Namespace, layers: Array, encoder: Array, *targets: Array, log: bool) -> Array:
    """Multiply the derivatives of the layers, of their inputs and of `decode`."""
    return layers * decode_slope(xp, *targets, log=log) * encoder
