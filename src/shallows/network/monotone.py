"""The signs of weights that make a network monotone in some inputs, wherever it is evaluated.

Each unit rises with those inputs, falls with them, or does not depend on them. If transfer
functions never fall, a weight between two units keeps that so as long as it has the product of
their signs. Weights out of an independent unit or input are free, and those into one from any other
are zero.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Namespace, Numbers
from shallows.network.architecture import Architecture

if TYPE_CHECKING:
    from shallows.network.model import Model

_UNITS = 1, -1, 0
"""The hidden units' signs, in turn. Rectifiers need both: they bend one way or the other."""
_PROBES = np.sinh(np.linspace(-12, 12, 2401))


def input_signs(model: Model) -> Numbers:
    """Return 1 or -1 for each of the first layer's inputs that the outputs must follow, else 0."""
    coding = model.input_scaling
    signs = np.array(model.monotone or [0] * len(coding.columns))[coding.sources]
    return np.asarray(signs * np.sign(coding.gain) * ~coding.of_kind("gap"))


def weight_limits(model: Model, inputs: Any = slice(None)) -> tuple[Numbers, ...]:
    """Return the least and the greatest of each weight, if the first layer has these `inputs`.

    They are 0 or infinite, and 1 by weights. There are none if the model is not monotone.
    """
    if not model.monotone:
        return ()
    layers, outputs = model.architecture, np.sign(model.output_scaling.gain)
    outputs = outputs * ([-1, 1] if layers.transfers[-1].fullderiv else 1)
    hidden = (np.resize(_UNITS, units) for units in layers.sizes[1:-1])
    low, high = [], []
    for before, after in pairwise([input_signs(model)[inputs], *hidden, outputs]):
        signs, is_free = np.outer(np.r_[before, 0], after), np.r_[before, 0][:, None] == 0
        low.append(np.where(is_free | (signs < 0), -np.inf, 0).ravel())
        high.append(np.where(is_free | (signs > 0), np.inf, 0).ravel())
    return np.concat(low)[None], np.concat(high)[None]


def reflected(weights: NDArray[Any], limits: tuple[Numbers, ...]) -> NDArray[Any]:
    """Return the weights with the signs that the limits allow. Projection would zero half."""
    if not limits:
        return weights
    kept, turned = (projected(np, each, *limits) for each in (weights, -weights))
    return np.asarray(np.where(kept == 0, turned, kept))


def projected(xp: Namespace, weights: Array, low: Array, high: Array) -> Array:
    """Return the nearest weights within the limits."""
    return xp.where((weights < low) | (weights > high), 0.0, weights)


def free_part(xp: Namespace, gradient: Array, weights: Array, low: Array, high: Array) -> Array:
    """Return the gradient, but 0 for a weight that it presses against a limit."""
    is_held = ((weights <= low) & (gradient > 0)) | ((weights >= high) & (gradient < 0))
    return xp.where(is_held, 0.0, gradient)


def require_rising(layers: Architecture) -> None:
    """Raise `ValueError` unless signs on the weights of these layers would make them monotone."""
    *hidden, last = layers.transfers
    if last.name in ("softmax", "log_softmax") and layers.sizes[-1] > 2:
        raise ValueError(
            f"monotone is for values or for two classes, but there are {layers.sizes[-1]} classes, "
            "and their probabilities cannot all rise."
        )
    for index, f in enumerate(hidden if last.name.endswith("softmax") else layers.transfers):
        with np.errstate(all="ignore"):
            if f.fullderiv or (np.diff(f.value(np, _PROBES, 0)) < -1e-12).any():
                raise ValueError(
                    f"Layer {index} is {f.name}, which falls in places, so the network could not "
                    "be kept monotone. Use a function that never falls, such as tansig or softplus."
                )


def require_monotone(model: Model) -> Model:
    """Return a model that a user has changed, or refuse it if that has broken its guarantee."""
    if limits := weight_limits(model):
        require_rising(model.architecture)
        if not np.array_equal(projected(np, model.weights, *limits), model.weights):
            raise ValueError(
                "This network is monotone by the signs of its weights, and the change would break "
                "those. To lift the constraint first, call train with monotone={} and epochs=0."
            )
    return model
