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
    """Return the label of each row's largest output; for one output, of the nearer bound."""
    f, count = model.architecture.transfers[-1], model.architecture.sizes[-1]
    classes = model.output_scaling.classes
    is_bounded = f.fullderiv or all(map(math.isfinite, f.output))
    if not (classes or (is_bounded and model.output_scaling.is_identity)):
        raise ValueError(
            "This network predicts values, not classes: call net(x). For a classifier, pass "
            'task="classification" to fit, or train a softmax output on class indices.'
        )
    labels = np.array(classes or range(max(count, 2)))
    choose = partial(_choose, labels, sum(f.output) / 2 if count == 1 else None)
    return map_rows(choose, outputs) if is_partitioned(outputs) else choose(outputs)


def _choose(labels: NDArray[Any], threshold: float | None, outputs: Array) -> NDArray[Any]:
    if not isinstance(outputs, np.ndarray) and (backend := backend_of(outputs)):
        outputs = backend.to_numpy(outputs)
    if np.count_nonzero(is_unknown := np.isnan(outputs)):
        raise ValueError(
            f"Row {np.argwhere(is_unknown)[0, 0]} of x has a gap, which this network does not "
            "fill, so it has no class. Fill in or drop that row."
        )
    indices = outputs.argmax(axis=1) if threshold is None else outputs[:, 0] > threshold
    return np.asarray(labels.take(indices))
