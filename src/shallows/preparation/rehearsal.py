"""Made-up rows that remind a network of what it knows, while it learns a new range of inputs.

A Gaussian about the present weights holds only for small changes, and a new range takes large ones.
So the network's own answers over the old range stand in for the rows that it was trained on
(pseudorehearsal: Robins, 1995).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from shallows.backend import Numbers
from shallows.coding.inputs import HOST
from shallows.data.dataset import Dataset
from shallows.data.sample import Sample
from shallows.network import Model
from shallows.network.predictor import Predictor
from shallows.preparation.class_weights import ClassWeights
from shallows.preparation.new_categories import unlearnt_categories
from shallows.transfer import log_softmax

_BEYOND = 0.05
"""How far rows must lie outside the range on average, in widths of it. Rows that are drawn as the
earlier ones were seldom do, and up to about twice this an update forgets little."""
_POINTS = 100, 2000
"""Two points are made up for each weight, or one for two of the first rows, within these limits."""
_GAPS = 0.3
"""The gaps in a point on average, among the columns that had any. Most points are left whole."""
_SHAKE = 0.3
"""About how far `loosened` moves a unit's net input. Half or twice that does about as well."""


def extent_of(data: Dataset, earlier: Numbers | None) -> Numbers:
    """Return `Model.extent` after training on these coded rows."""
    ends = np.array([*data.extent(), *([] if earlier is None else earlier)])
    return np.array([ends.min(axis=0), ends.max(axis=0)])


def leaves_range(model: Model, data: Dataset) -> bool:
    """Say whether the rows lie well outside the range of the inputs that matter to the model."""
    if (extent := model.training_extent) is None:
        return False
    if model.architecture.has_hidden_layers and unlearnt_categories(model.input_scaling, extent[1]):
        return True  # With no hidden layer, a new category's weight touches no other row.
    x, (low, high) = Sample.of(data, 100).inputs(model), extent
    beyond = np.maximum(np.maximum(x - high, low - x), 0)
    beyond[:, np.flatnonzero(model.input_scaling.of_kind("is"))] = 0
    if model.posterior:
        beyond *= np.sqrt(model.posterior.relevance)
    # An input that was constant is scaled by its own size, which then stands in for a width.
    distances = np.max(beyond / np.where(high - low > 1e-4, high - low, 1.0), axis=1)
    return bool(distances.sum() > _BEYOND * len(distances))


def with_room(model: Model, data: Dataset) -> Model:
    """Return a model that answers alike in its range, and whose coding lets it learn these rows.

    Limits beyond that range guard against faulty cells, and move out by the width of the new range.
    A column's steps level off, so out there its value must bend the units, as in a new network.
    """
    coding, extent = model.input_scaling, model.training_extent
    assert extent is not None
    unlimited = np.full(len(coding.gain), np.inf)
    bare = replace(model, input_scaling=replace(coding, low=-unlimited, high=unlimited))
    middle = np.median(Sample.of(data, 100).inputs(bare), axis=0)  # No one cell moves it far.
    below, above = np.maximum([extent[0] - middle, middle - extent[1]], 0)
    low = coding.low - 2 * below * (coding.low < extent[0])
    high = coding.high + 2 * above * (coding.high > extent[1])
    has_steps = np.isin(coding.sources, coding.sources[coding.of_kind("step")])
    is_left = has_steps & coding.of_kind("value") & (below + above > 0)
    is_left &= (extent[1] > extent[0]) & (0 not in model.architecture.frozen)
    factors = 2 / np.where(is_left, extent[1] - extent[0], 2)
    model.architecture.split(np, weights := model.weights.copy())[0][...] /= factors[:, None]
    return replace(
        model,
        weights=weights,
        input_scaling=replace(coding, low=low, high=high).rescaled(factors),
        extent=None if model.extent is None else model.extent * factors,
    )


def loosened(model: Model, seed: int) -> Model:
    """Return the model with its free weights moved a little at random.

    A weight decay makes spare units into copies of each other. They get the same steps, and so are
    slow to part when a new range has work for them.
    """
    layers = pairwise(model.architecture.sizes)
    sizes = np.concat([np.full((inputs + 1) * units, inputs**-0.5) for inputs, units in layers])
    shake = np.random.default_rng(seed).normal(0, _SHAKE * sizes, model.weights.shape)
    weights = model.weights + shake * model.architecture.is_free
    return replace(model, weights=weights.astype(model.dtype))


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """An edit that adds to each block its share of some made-up rows.

    Attributes
    ----------
    x, y : ndarray
    weight : float
        That of each, which is the real rows' mean.
    length : int
        How many real rows there are.
    """

    x: Numbers
    y: Numbers
    weight: float = 1.0
    length: int = 1

    @classmethod
    def of(cls, model: Model, seed: int, least: int = 0) -> Rehearsal:
        """Make up rows, at `least` so many points, over the range of a model that knows it."""
        rng = np.random.default_rng(seed)
        count = max(2 * model.architecture.weight_count, model.first_rows // 2, least)
        x = points_within(model, int(np.clip(count, *_POINTS)), rng)
        bare = model.output_scaling.without_log().without_bounds()
        predictor = Predictor(replace(model, output_scaling=bare), HOST)
        mean, deviation = predictor.outputs(x), predictor.deviations(x) if model.posterior else 0
        if model.architecture.transfers[-1] == log_softmax:
            mean = np.exp(mean)
        # A pair of targets about each answer shows how far it can be trusted, and does not move it.
        deviation = deviation * rng.normal(size=mean.shape)
        deviation = np.clip(deviation, -mean, mean) if model.is_for_counts else deviation
        y, order = np.concat([mean - deviation, mean + deviation]), rng.permutation(2 * len(x))
        return cls(x[order % len(x)], y[order])

    def beside(self, data: Dataset) -> Rehearsal:
        """Return the edit for these real rows."""
        y = self.y
        for edit in data.edits:
            y = edit.multiplied(y, -1) if isinstance(edit, ClassWeights) else y
        return Rehearsal(self.x, y, data.total_weight / data.rows_with_weight, len(data))

    def __call__(self, block: Dataset) -> Dataset:
        backend, xp = block.backend, block.backend.xp
        ends = np.array([block.numbers[0], block.numbers[-1] + 1]) * len(self.x) // self.length
        x, y = self.x[slice(*ends)], self.y[slice(*ends)]
        extra = {"x": x, "y": y, "weight": np.full((len(x), 1), self.weight)}
        joined = {
            name: xp.concat([xp.astype(real, xp.float64), backend.asarray(made_up)])
            for name, made_up in extra.items()
            if (real := getattr(block, name)) is not None
        }
        return replace(
            block, numbers=np.r_[block.numbers, self.length + np.arange(*ends)], **joined
        )


def points_within(model: Model, count: int, rng: np.random.Generator) -> Numbers:
    """Draw rows of the user's columns, as numbers, evenly over what training covered."""
    extent, coding = model.training_extent, model.input_scaling
    assert extent is not None
    inputs = rng.uniform(extent[0], extent[1], (count, extent.shape[1]))
    values = replace(coding, columns=(), features=()).undo(inputs)
    x = np.full((count, len(coding.columns)), np.nan)
    directions = np.zeros(x.shape, complex)
    for index, feature in enumerate(coding.features):
        source = feature.column
        if feature.kind == "value":
            x[:, source] = values[:, index]
        if period := feature.kind == "wave" and coding.columns[source].period:
            directions[:, source] += 1j * values[:, index] / np.exp(2j * np.pi * feature.values[1])
            x[:, source] = period * np.angle(directions[:, source]) / (2 * np.pi)
    unlearnt = unlearnt_categories(coding, extent[1])
    for index, column in enumerate(coding.columns):
        if known := [k for k in range(len(column.categories)) if (index, k) not in unlearnt]:
            x[:, index] = rng.choice(known, count)
    gapped = coding.gap_columns
    for index in gapped:
        x[rng.random(count) < _GAPS / len(gapped), index] = np.nan
    return x
