"""Whether float32 can hold a network's inputs and outputs in the user's units."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from shallows.network.model import Model

_COARSEST_STEP = 2e-3
"""In the layers' units, where a column spans about 2: a float must resolve 1,000 steps of it."""


def require_float32_resolution(model: Model, cure: str) -> None:
    """Raise a `ValueError` that ends with the `cure`, if float32 would blur a column."""
    info = np.finfo(np.float32)
    for what, size, gain in _magnitudes(model):
        if (spacing := abs(size) * float(info.eps)) * abs(gain) > _COARSEST_STEP:
            raise ValueError(
                f"float32 is too coarse for {what}: its values are near {size:.9g} and matter "
                f"on a scale of {1 / abs(gain):.2g}, but floats there are up to {spacing:.2g} "
                f"apart. {cure}"
            )
        if not float(info.tiny) < abs(gain) < 1 / float(info.tiny):
            raise ValueError(
                f"float32 cannot hold {what}, whose scale is {1 / abs(gain):.2g}. {cure}"
            )


def _magnitudes(model: Model) -> Iterator[tuple[str, float, float]]:
    """Yield the name, typical size and gain of each number that matters to a prediction."""
    coding, targets = model.input_scaling, model.output_scaling
    is_read = model.architecture.split(np, model.weights)[0].any(axis=(0, 2))
    for index in np.flatnonzero(is_read):  # A column that was constant has no weights.
        feature, gain = coding.features[index], coding.gain[index]
        what = f"input {coding.names[feature.column] if coding.names else feature.column!r}"
        is_date = coding.columns[feature.column].kind == "date"
        if feature.kind == "value":
            yield what, coding.offset[index], gain
        elif feature.kind == "wave" and is_date and feature.values[0] <= 1:  # Whole days are exact.
            yield what, 2e4, 2 * np.pi * gain / feature.values[0]  # Day 20,000 was in 2024.
    for i, (offset, gain) in enumerate(zip(targets.offset, targets.gain, strict=True)):
        yield f"output {i}", 1 if targets.log else offset, gain
