"""Running a model on a backend, one block of rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from shallows.backend import Array, Backend, Formula, Namespace
from shallows.backend.intake import float_name
from shallows.coding.inputs import Encoder
from shallows.coding.targets import SOFTNESS, decode
from shallows.network.averaging import average, average_slopes
from shallows.network.model import Model
from shallows.network.passes import Pass
from shallows.network.posterior import Uncertainty
from shallows.network.resolution import require_float32_resolution
from shallows.tables.samples import refuse_infinity
from shallows.tables.table import ColumnStack
from shallows.transfer import TransferFunction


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

    def outputs(self, x: Array) -> Array:
        """Return the members' mean output, samples by outputs."""
        # For one row, the Python around the kernels would take many times as long as they do.
        is_one_row = x.__class__ is np.ndarray and len(x) == 1 and x.dtype == np.float64
        if (
            is_one_row
            and self.model.input_scaling.is_columnwise
            and math.isfinite(sum(x.tolist()[0]))
        ):
            return self._one_row(x)
        return self.in_blocks(self._outputs, x, self._numbers_per_row)

    def layer_outputs(self, x: Array) -> Array:
        """Return `outputs` in the layers' units."""
        return self.in_blocks(
            lambda rows, _: self._mean(self.forward(rows)), x, self._numbers_per_row
        )

    def deviations(self, x: Array, *, noise: bool = True) -> Array:
        """Return the standard deviation about `outputs` of new targets, or of the function."""
        numbers = self._numbers_per_row + self._uncertainty.numbers_per_row
        return self.in_blocks(partial(self._deviations, noise), x, numbers)

    def quantiles(self, x: Array, *, chances: Sequence[float]) -> Array:
        """Return these quantiles of new targets, along a last axis."""
        numbers = self._numbers_per_row + self._uncertainty.numbers_per_row
        return self.in_blocks(partial(self._quantiles, chances), x, numbers)

    def noise_profile(self, x: Array) -> Array:
        """Return the factor on the noise variance at one block of rows, samples by outputs."""
        return self._uncertainty.profile(self.forward(x)).mT

    def jacobian(self, x: Array) -> Array:
        """Return the derivatives of `outputs`, samples by outputs by the user's columns."""
        outputs = self.model.architecture.sizes[-1]
        return self.in_blocks(self._jacobian, x, self._numbers_per_row * outputs)

    def forward(self, x: Array) -> Pass:
        """Run the layers on one block of `Coding.numbers`, on the device."""
        inputs = self._encoder(x, self._dtype)
        return Pass(self.backend, self.model.architecture, self._arrays, inputs.mT)

    def in_blocks(self, compute: Callable[[Array, str], Array], x: Array, numbers: int) -> Array:
        """Call ``compute(block, dtype)`` on each block of rows, and concatenate the results.

        `numbers` is the working memory of one row, which sets the size of a block. The result is
        the kind of array that `x` is, with the dtype that `Network.predict` describes.
        """
        backend, size = self.backend, self.backend.block_rows(numbers)
        on_host = isinstance(x, np.ndarray | ColumnStack)
        if on_host:
            dtype = self._dtype if x.dtype == np.float32 else "float64"
        else:
            dtype = float_name(backend.xp, x.dtype) or backend.widest
            if not backend.has_values(x):
                return compute(x, dtype)
        refuse_infinity(x, self.model.input_scaling.columns, backend)

        def block(rows: Array) -> Array:
            if on_host:
                return backend.to_numpy(compute(backend.asarray(rows), dtype))
            return compute(rows, dtype)

        if (count := x.shape[0]) <= size:
            return block(x)
        starts = range(0, count, size)
        blocks = (block(x[start : min(start + size, count), :]) for start in starts)
        if not on_host:  # Not every library's arrays can be assigned to.
            return backend.xp.concat(list(blocks))
        for start, result in zip(starts, blocks, strict=True):
            if not start:
                results = np.empty((count, *result.shape[1:]), result.dtype)
            results[start : start + size] = result
        return results

    def _outputs(self, x: Array, dtype: str) -> Array:
        fuse, forward = self.backend.fuse, self.forward(x)
        if self.model.members > 1:
            return fuse(decode)(self._mean(forward), *self._output, log=self._log, dtype=dtype)
        z, bias, f = forward.products[-1][0, ...].mT, self._last_bias, forward.transfers[-1]
        return fuse(_unscaled_output)(z, bias, *self._output, f=f, log=self._log, dtype=dtype)

    @cached_property
    def _one_row(self) -> Callable[[Array], Array]:
        return self.backend.record(partial(self._outputs, dtype="float64"))

    def _mean(self, forward: Pass) -> Array:
        return self._over_members(average, forward)[0, ...].mT

    def _deviations(self, noise: bool, x: Array, dtype: str) -> Array:
        xp = self.backend.xp
        variance = self._variance(x, self.forward(x), noise=noise)
        deviations = xp.sqrt(variance).mT / xp.abs(self._output[1])
        if self._log:  # That of a lognormal distribution, about the prediction.
            excess = self.backend.asarray(self.model.output_scaling.excess * noise)
            growth = xp.expm1(2 * (deviations**2 - excess)) - 2 * xp.expm1(
                deviations**2 / 2 - excess
            )
            deviations = self._outputs(x, self.backend.widest) * xp.sqrt(growth)
        return xp.astype(deviations, getattr(xp, dtype))

    def _quantiles(self, chances: Sequence[float], x: Array, dtype: str) -> Array:
        backend, xp, forward = self.backend, self.backend.xp, self.forward(x)
        assert self.model.posterior is not None
        deviation = xp.sqrt(self._variance(x, forward, noise=True)).mT
        (offset, gain, *_), mean = self._output, self._mean(forward)
        offset = offset - backend.asarray(self.model.output_scaling.excess)
        scores = map(backend.asarray, map(self.model.posterior.scores, chances))
        ends = (mean + score * xp.copysign(deviation, gain) for score in scores)
        in_units = partial(backend.fuse(decode), log=self._log, dtype=dtype)
        return xp.stack([in_units(end, offset, gain) for end in ends], axis=-1)

    def _variance(self, x: Array, forward: Pass, *, noise: bool) -> Array:
        coding, unknown = self.model.input_scaling, None
        if coding.fills:
            flagged = [feature.column for feature in coding.features if feature.kind == "gap"]
            is_unflagged = self.backend.asarray(~np.isin(coding.sources, flagged))
            unknown = (self.backend.xp.isnan(self._encoder.features(x)) & is_unflagged).mT
        return self._uncertainty.variance(forward, unknown, noise=noise)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        model = self.model
        if model.posterior is None:
            raise ValueError(
                "This network has no error bars. They come from a finished run of train on two "
                "rows or more, by a gradient method on 'mse' or 'huber'; assigning discards them. "
                "To fit them to the present weights, call train(net, x, y, epochs=0). "
                "A large network with more weights than targets also needs validation rows. "
                "A classifier has none: its probabilities are its uncertainty."
            )
        layers = model.architecture
        bends = layers.has_hidden_layers or not model.is_linear
        return Uncertainty(model.posterior, self.backend, layers.weight_count, bends=bends)

    def _jacobian(self, x: Array, dtype: str) -> Array:
        xp = self.backend.xp
        forward = self.forward(x)
        by_member = forward.to_inputs(0, forward.sensitivities()[0])
        if self.model.members > 1:
            by_member = by_member * self._over_members(average_slopes, forward)[:, None, :, :]
        slopes = xp.permute_dims(xp.sum(by_member, axis=0), (2, 1, 0)) / self._output[1][:, None]
        if self._log:
            arrays = self._mean(forward), *self._output[:2]
            own = decode(xp, *arrays, log=True, dtype=self.backend.widest)
            for high in self._output[2:]:
                own = own / (1 + xp.maximum(own / high - 1, 0.0) / SOFTNESS)
            slopes = slopes * own[:, :, None]
        return xp.astype(self._encoder.pull_back(x, slopes), getattr(xp, dtype))

    def _over_members(self, formula: Formula, forward: Pass) -> Array:
        f, members = forward.transfers[-1], self.model.members
        return self.backend.fuse(formula)(forward.output(), f=f, members=members)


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
