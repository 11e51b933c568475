"""Running a model on a backend, one block of rows at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from shallows.backend import Array, Backend, Formula, Namespace
from shallows.network.averaging import average, average_slopes
from shallows.network.model import Model
from shallows.network.passes import Pass
from shallows.network.posterior import Uncertainty
from shallows.network.scaling import scale, unscale
from shallows.transfer import TransferFunction


class Predictor:
    """A model's arrays on a backend's device, and what can be computed from them."""

    def __init__(self, model: Model, backend: Backend) -> None:
        self.model = model
        self.backend = backend
        self._dtype = model.dtype
        self._arrays = model.architecture.split(backend.xp, backend.asarray(model.weights))
        self._last_bias = self._arrays[-1][0, :, 0]
        self._input, self._output = (
            (backend.asarray(scaling.offset), backend.asarray(scaling.gain))
            for scaling in (model.input_scaling, model.output_scaling)
        )
        self._numbers_per_row = 3 * model.members * sum(model.architecture.sizes)

    def outputs(self, x: Array) -> Array:
        """Return the members' mean output, samples by outputs."""
        return self.in_blocks(self._outputs, x, self._numbers_per_row)

    def deviations(self, x: Array) -> Array:
        """Return the standard deviation of new targets about `outputs`, in the same shape."""
        numbers = self._numbers_per_row + self._uncertainty.numbers_per_row
        return self.in_blocks(self._deviations, x, numbers)

    def jacobian(self, x: Array) -> Array:
        """Return the derivatives of `outputs`, samples by outputs by inputs."""
        outputs = self.model.architecture.sizes[-1]
        return self.in_blocks(self._jacobian, x, self._numbers_per_row * outputs)

    def forward(self, x: Array) -> Pass:
        """Run the layers on one block of samples, in the user's units and on the device."""
        scaled = self.backend.fuse(scale)(x, *self._input, dtype=self._dtype)
        return Pass(self.backend, self.model.architecture, self._arrays, scaled.mT)

    def in_blocks(self, compute: Callable[[Array, str], Array], x: Array, numbers: int) -> Array:
        """Call ``compute(block, dtype)`` on each block of rows, and concatenate the results.

        `numbers` is the working memory of one row, which sets the size of a block. The result is
        the kind of array that `x` is. It is float32 only if `x` and the model are.
        """
        backend = self.backend
        on_host = isinstance(x, np.ndarray)
        xp: Namespace = np if on_host else backend.xp
        dtype = self._dtype if x.dtype == xp.float32 else "float64"

        def block(rows: Array) -> Array:
            result = compute(backend.asarray(rows), dtype)
            return backend.to_numpy(result) if on_host else result

        count, size = x.shape[0], backend.block_rows(numbers)
        if count <= size:
            return block(x)
        first = block(x[:size, :])
        results = xp.empty((count, *first.shape[1:]), dtype=first.dtype, device=first.device)
        results[:size, ...] = first
        for start in range(size, count, size):
            rows = slice(start, min(start + size, count))
            results[rows, ...] = block(x[rows, :])
        return results

    def _outputs(self, x: Array, dtype: str) -> Array:
        fuse, forward = self.backend.fuse, self.forward(x)
        if self.model.members > 1:
            mean = self._over_members(average, forward)[0, ...]
            return fuse(unscale)(mean.mT, *self._output, dtype=dtype)
        z, bias, f = forward.products[-1][0, ...].mT, self._last_bias, forward.transfers[-1]
        return fuse(_unscaled_output)(z, bias, *self._output, f=f, dtype=dtype)

    def _deviations(self, x: Array, dtype: str) -> Array:
        xp = self.backend.xp
        variance = self._uncertainty.variance(self.forward(x))
        return xp.astype(xp.sqrt(variance).mT / xp.abs(self._output[1]), getattr(xp, dtype))

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        model = self.model
        if model.posterior is None:
            raise ValueError(
                "This network has no error bars. They come from a finished run of train on two "
                "rows or more, by a gradient method on 'mse' or 'huber'; assigning discards them. "
                "To fit them to the present weights, call train(net, x, y, epochs=0). "
                "A classifier has none: its probabilities are its uncertainty."
            )
        return Uncertainty(model.posterior, self.backend, model.architecture.weight_count)

    def _jacobian(self, x: Array, dtype: str) -> Array:
        xp = self.backend.xp
        forward = self.forward(x)
        by_member = forward.to_inputs(0, forward.sensitivities()[0])
        if self.model.members > 1:
            by_member = by_member * self._over_members(average_slopes, forward)[:, None, :, :]
        slopes = xp.sum(by_member, axis=0)
        gains = self._input[1] / self._output[1][:, None]
        return xp.astype(xp.permute_dims(slopes, (2, 1, 0)) * gains, getattr(xp, dtype))

    def _over_members(self, formula: Formula, forward: Pass) -> Array:
        f, members = forward.transfers[-1], self.model.members
        return formula(self.backend.xp, forward.output(), f=f, members=members)


def _unscaled_output(
    xp: Namespace,
    z: Array,
    bias: Array,
    offset: Array,
    gain: Array,
    *,
    f: TransferFunction,
    dtype: str,
) -> Array:
    """Apply a single network's last function and undo its scaling, samples by outputs."""
    return unscale(xp, f.value(xp, z + bias, -1), offset, gain, dtype=dtype)
