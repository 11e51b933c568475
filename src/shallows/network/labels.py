"""From a classifier's outputs to its labels."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, backend_of
from shallows.network.model import Model
from shallows.tables.partitions import is_partitioned, map_rows


def labels_of(outputs: Array, model: Model) -> Array:
    """Return the label of each row's largest output; for one output, of the nearer bound.

    If the model `has_several_labels`, it is whether each output is nearer its upper bound.
    """
    f, count = model.architecture.transfers[-1], model.architecture.sizes[-1]
    classes = model.output_scaling.classes
    is_bounded = f.fullderiv or all(map(math.isfinite, f.output))
    if not (classes or (is_bounded and model.output_scaling.is_identity)):
        raise ValueError(
            "This network predicts values, not classes: call net(x). For a classifier, pass "
            'task="classification" to fit, or train a softmax output on class indices.'
        )
    is_several = has_several_labels(model)
    labels = np.array([False, True] if is_several else classes or range(max(count, 2)))
    choose = partial(_choose, labels, sum(f.output) / 2 if count == 1 or is_several else None)
    return map_rows(choose, outputs) if is_partitioned(outputs) else choose(outputs)


def has_several_labels(model: Model) -> bool:
    """Say whether there are several outputs, each of which is a yes or a no of its own."""
    f, coding = model.architecture.transfers[-1], model.output_scaling
    is_each_bounded = not f.fullderiv and all(map(math.isfinite, f.output))
    return is_each_bounded and coding.count > 1 and coding.is_identity and not coding.classes


def _choose(labels: NDArray[Any], threshold: float | None, outputs: Array) -> NDArray[Any]:
    if not isinstance(outputs, np.ndarray) and (backend := backend_of(outputs)):
        outputs = backend.to_numpy(outputs)
    if np.count_nonzero(is_unknown := np.isnan(outputs)):
        raise ValueError(
            f"Row {np.argwhere(is_unknown)[0, 0]} of x has a gap, which this network does not "
            "fill, so it has no class. Fill in or drop that row."
        )
    outputs = outputs[:, 0] if outputs.shape[1] == 1 and threshold is not None else outputs
    indices = outputs.argmax(axis=1) if threshold is None else outputs > threshold
    return np.asarray(labels.take(indices))
