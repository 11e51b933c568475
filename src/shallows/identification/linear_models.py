"""Finding the best linear model. Its few weights let all of the rows choose its delays."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from shallows.identification.search import Search, total_error
from shallows.identification.stages import Aim, Fitted
from shallows.identification.structures import Structure, blended, coordinates, neighbours
from shallows.series.stretches import Stretches

_MOST_TRIED = 50
"""So many linear structures take about as long as a few networks."""
_TEMPER = 0.25
"""A blend's weights are likelihoods of this times the root of the rows. On real seasonal series,
sharper weights forecast worse, and the likeliest structure alone was the worst."""


class Linear(NamedTuple):
    """A linear model's main structure, how it is fitted to rows, and each fold's fit."""

    structure: Structure
    fit: Callable[[Stretches], Fitted]
    folds: list[Fitted]


def best_linear(search: Search) -> Linear:
    """Return the model that is right if the errors are noise, unless a plain fit outdoes it."""
    stages, aims, design = search.stages, search.aims, search.design

    def trained(structure: Structure, aim: Aim, data: Stretches) -> Fitted:
        return stages.settle(coordinates(structure, data), data, aim)

    def linear(structure: Structure, fit: Callable[[Stretches], Fitted]) -> Linear:
        return Linear(structure, fit, [fit(fold.fitted) for fold in search.samples])

    if search.structures[0].delays.inputs or design.horizon or len(search.structures) == 1:
        best = _likeliest(search, aims[0], None)
        first = linear(best, partial(trained, best, aims[0]))
        if len(aims) == 1:
            return first
        best = _likeliest(search, aims[1], best)
    else:
        shares = _shares(search)
        best = max(shares, key=shares.__getitem__)
        first = linear(best, lambda data: stages.settle(blended(shares, data), data, search.aim))
    second = linear(best, partial(trained, best, search.aim))
    return second if search.outdoes([[fit] for fit in second.folds], first.folds) else first


def least_squares(search: Search) -> list[Fitted]:
    """Return each fold's ARX model, of the structure that is best over all of them."""
    fits = [[_arx(search, each, *fold) for fold in search.samples] for each in search.structures]
    return min(fits, key=total_error)


def _arx(search: Search, structure: Structure, fitted: Stretches, held: Stretches) -> Fitted:
    return search.stages.judged(Fitted.at(coordinates(structure, fitted)), held, search.aim)


def _schwarz(fit: Fitted, data: Stretches) -> float:
    """Return Schwarz's criterion, for each reading, of a fit that was judged on its own rows."""
    rows, count = max(data.readings, 1), np.count_nonzero(fit.coordinates.scale)
    return float(math.log(fit.error + 1e-16) + count * math.log(rows) / rows)


def _likeliest(search: Search, aim: Aim, known: Structure | None) -> Structure:
    """Return the best of the listed structures and one more: `known`, or else the end of a walk.

    The walk starts from one pole and one delay of each input, and goes to the best neighbour.
    """
    sample = (aim.whitens and search.sample.paired) or search.sample
    warmup = max(each.delays.warmup for each in search.structures)

    @cache
    def score(structure: Structure) -> float:
        return _schwarz(search.stages.settle(coordinates(structure, sample), sample, aim), sample)

    first = search.structures[0]
    here, before = known or (Structure(first.inputs, (1,)) if first.differences else first), known
    while (
        here != before and score.cache_info().currsize < _MOST_TRIED and not search.stages.stopped
    ):
        near = neighbours(here, search.design, search.controlled)
        near = [each for each in near if each.delays.warmup <= warmup and each.fits(sample)]
        before, here = here, min([here, *near], key=score)
    return min([here, *search.structures], key=score)


def _shares(search: Search) -> dict[Structure, float]:
    """Return the weight of each structure that counts in a blend of their ARX models."""
    data, structures = search.sample, search.structures
    scores = np.array([_schwarz(_arx(search, each, data, data), data) for each in structures])
    weights = np.exp(_TEMPER * math.sqrt(data.readings) * (scores.min() - scores))
    return {each: w for each, w in zip(structures, weights, strict=True) if not w < 0.05}
