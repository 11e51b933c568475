"""The variance of a model's outputs, whether it has a posterior of its own or its core has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from shallows.backend import Array, Backend, Namespace, Numbers
from shallows.network.core import Core
from shallows.network.labels import has_several_labels
from shallows.network.model import Model
from shallows.network.passes import Pass
from shallows.network.posterior import Uncertainty


def uncertainty_of(model: Model, backend: Backend) -> Uncertainty | ThroughCore:
    """Put on a device what a model's error bars need, or say that it has none."""
    is_classifier = model.output_scaling.classes or has_several_labels(model)
    if is_classifier and not model.has_error_bars:
        raise ValueError("A classifier has no error bars: its probabilities are its uncertainty.")
    if model.core:
        return ThroughCore(model.core, backend)
    if (posterior := model.posterior) is None:
        raise ValueError(
            "This network has no error bars. They come from a finished run of train on two "
            "rows or more, by a gradient method on values; assigning discards them. "
            "To fit them to the present weights, call train(net, x, y, epochs=0). "
            "A large network with more weights than targets also needs validation rows. "
            "A classifier has none: its probabilities are its uncertainty."
        )
    layers, coding = model.architecture, model.input_scaling
    # A sine's errors are lopsided where its angle's are not.
    sines = [angle.target for angle in model.output_scaling.angles]
    skew = posterior.skew * ~np.isin(range(layers.sizes[-1]), sines)[:, None]
    unflagged = ~np.isin(coding.sources, coding.sources[coding.of_kind("gap")]) & coding.fills
    return Uncertainty(
        replace(posterior, skew=skew),
        backend,
        layers.weight_count,
        unflagged,
        bends=layers.has_hidden_layers or not model.is_linear,
        counts=model.is_for_counts,
    )


class ThroughCore:
    """Does as `Uncertainty` does, for the network around a core."""

    def __init__(self, core: Core, backend: Backend) -> None:
        model, (matrix, bias) = core.model, core.link
        self._inner, self._side, self.backend = uncertainty_of(model, backend), core.side, backend
        self._layers = model.architecture
        self._arrays = self._layers.split(backend.xp, backend.asarray(model.weights))
        self.numbers_per_row: int = self._inner.numbers_per_row
        self.is_whole: Numbers = self._inner.is_whole
        dtype = model.dtype if core.side == "input" else backend.widest
        if core.side == "output":
            matrix, bias = core.correction * matrix**2, core.remainder
        self._matrix, self._added = (
            backend.asarray(each.copy(), dtype) for each in (matrix.T, bias[:, None])
        )
        self._sizes = backend.asarray(np.abs(matrix.T), dtype) if core.side == "input" else None

    def scores(self, chances: Sequence[float]) -> Numbers:
        if self._side == "input":
            return self._inner.scores(chances)
        return np.tile([*map(NormalDist().inv_cdf, chances)], (self._added.shape[0], 1))

    def variance(self, forward: Pass, features: Array, *unsure: Array, noise: bool) -> Array:
        backend, x = self.backend, forward.inputs[0]
        if self._side == "input":
            # A gap is filled with the mean, which is about 1 from the truth, as are its neighbours.
            gaps = backend.fuse(_gaps)(features, x)
            unsure = (backend.matmul(self._sizes, gaps),)
            x = features = backend.fuse(_sum)(backend.matmul(self._matrix, x), self._added)
        inner = Pass(backend, self._layers, self._arrays, x)
        variance = self._inner.variance(inner, features, *unsure, noise=noise)
        if self._side == "input":
            return variance
        variance = backend.matmul(self._matrix, variance)
        return backend.fuse(_sum)(variance, self._added) if noise else variance


def _gaps(xp: Namespace, features: Array, x: Array) -> Array:
    return xp.astype(xp.isnan(features), x.dtype)


def _sum(xp: Namespace, a: Array, b: Array) -> Array:
    return a + b
