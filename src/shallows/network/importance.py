"""How much each of the user's columns matters to a model's predictions."""

from __future__ import annotations

import numpy as np

from shallows.backend import Array, Backend, Numbers, backend_of, with_float64
from shallows.network.model import Model
from shallows.network.predictor import Predictor
from shallows.tables.partitions import is_partitioned
from shallows.tables.table import ColumnStack

_CELLS, _OUTPUT_CELLS = 1 << 16, 1 << 22
_PAIRS = 256, 4096
"""The fewest and the most pairs of rows. The most give a share to within about 3% of itself."""


def sampled_rows(x: Array) -> Numbers:
    """Return as many random rows of `Coding.numbers` as `importance` can use, on the host."""
    count = x.shape[0]
    rng = np.random.default_rng(0)
    rows = np.sort(rng.choice(count, min(count, _pair_count(x.shape[1])), replace=False))
    if is_partitioned(x):
        x, rows = x[rows].compute(), np.arange(len(rows))
    if isinstance(x, np.ndarray | ColumnStack) or not (backend := backend_of(x)):
        return np.asarray(x[rows], np.float64)
    with backend.running():
        return backend.to_numpy(backend.take_rows(x, rows)).astype(np.float64)


def importance(model: Model, backend: Backend, x: Numbers, *, by_output: bool = False) -> Numbers:
    """Return each column's total effect over the rows `x`, as a share of the sum or of an output's.

    The effect is the mean squared change in the outputs when a row takes that one cell from
    another row, which is Jansen's (1999) estimate of Sobol's total index.
    """
    backend = with_float64(backend)
    with backend.running():
        effects = _total_effects(Predictor(model, backend), x)
    coding = model.output_scaling
    for cosine, (sine, *_) in enumerate(coding.angles, coding.count):  # As one point in the plane.
        pair = [sine, cosine]
        effects[sine] = np.average(effects[pair], axis=0, weights=coding.gain[pair] ** -2)
    effects = effects[: coding.count]
    effects = effects if by_output else effects.sum(axis=0)
    effects = np.where(effects.any(axis=-1, keepdims=True), effects, 1.0)
    return np.asarray(effects / effects.sum(axis=-1, keepdims=True))


def _total_effects(predictor: Predictor, x: Numbers) -> Numbers:
    outputs = predictor.model.architecture.sizes[-1]

    def in_parts(rows: Numbers) -> list[Numbers]:
        return np.array_split(rows, 1 + len(rows) * outputs // _OUTPUT_CELLS)

    x = x[np.concat([np.isfinite(predictor.layer_outputs(a)).all(axis=1) for a in in_parts(x)])]
    if len(x) < 2:
        raise ValueError(
            "Importance compares the predictions for different rows, so x needs at least two "
            f"that the network can predict; it has {len(x)}."
        )
    pairs = np.arange(_pair_count(x.shape[1]))
    others = (pairs + np.random.default_rng(0).integers(1, len(x), len(pairs))) % len(x)
    effects = np.zeros((outputs, x.shape[1]))
    for rows, partners in zip(in_parts(x[pairs % len(x)]), in_parts(x[others]), strict=True):
        before = predictor.layer_outputs(rows)
        for column in np.unique(predictor.model.input_scaling.sources):
            own, rows[:, column] = rows[:, column].copy(), partners[:, column]
            effects[:, column] += np.sum((predictor.layer_outputs(rows) - before) ** 2, axis=0)
            rows[:, column] = own
    return effects / len(pairs)


def _pair_count(columns: int) -> int:
    return int(np.clip(_CELLS // columns, *_PAIRS))
