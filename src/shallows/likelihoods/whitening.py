"""A filter that takes from a simulation's errors what the errors before them foretell."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from shallows.backend import Array, Backend, Numbers
from shallows.likelihoods.serial import autoregression


class NoiseModel(NamedTuple):
    """The taps of a `Whitening`, and the weights, hints by outputs, that go with them."""

    taps: Numbers
    on_hints: Numbers

    @classmethod
    def fitted(cls, products: Numbers, rows: Numbers, lags: range) -> tuple[NoiseModel, Numbers]:
        """Return the members' mean noise model, and the mean square that each one's own leaves.

        `products` are those of an error, its hints and the errors at the later `lags`: a matrix for
        each member and output, summed over that output's `rows`.
        """
        fit = partial(autoregression, hints=products.shape[-1] - len(lags))
        found = np.array([[*map(fit, member, rows)] for member in products])
        taps = np.zeros((lags[-1] + 1, len(rows)))
        on_hints, taps[lags[1:]] = np.split(found[:, :, 2:].mean(axis=0).T, [1 - len(lags)])
        return cls(taps, on_hints), found[:, :, 0] @ rows / rows.sum()


WHITE = NoiseModel(np.ones((1, 1)), np.zeros((0, 1)))


class Whitening:
    """Weighs each error and the few before it by `taps`, which are lags by outputs.

    The first tap is taken for 1, so alone it changes nothing. Errors before a simulation's
    first step count as 0, since it starts from measurements.
    """

    def __init__(self, backend: Backend, taps: Numbers) -> None:
        self._taps = {
            k: backend.asarray(tap.copy()) for k, tap in enumerate(taps) if k and tap.any()
        }
        self._xp, self._lags = backend.xp, max(self._taps, default=0)

    def __call__(self, errors: Array) -> Array:
        """Filter errors that are members by outputs by steps by segments."""
        if not self._taps:
            return errors
        by_step = self._xp.permute_dims(errors, (2, 1, 0, 3))
        return self._xp.permute_dims(self.further(by_step, None)[0], (2, 1, 0, 3))

    def transposed(self, errors: Array) -> Array:
        """Apply the filter's transpose, which is the filter run backwards."""
        flip = self._xp.flip
        return flip(self(flip(errors, axis=2)), axis=2) if self._taps else errors

    def further(self, values: Array, past: Array | None) -> tuple[Array, Array | None]:
        """Filter the next values, which start with steps by outputs. Return their past too."""
        xp, lags = self._xp, self._lags
        if not lags:
            return values, None
        if past is None:
            past = xp.broadcast_to(xp.zeros_like(values[:1, ...]), (lags, *values.shape[1:]))
        whole, shape = xp.concat([past, values]), (-1, *[1] * (values.ndim - 2))
        for lag, tap in self._taps.items():
            values = values + xp.reshape(tap, shape) * whole[lags - lag : -lag, ...]
        return values, whole[-lags:, ...]
