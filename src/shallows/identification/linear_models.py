"""Finding the best linear model. Its few weights let all of the rows choose its delays."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy

from shallows.identification.search import Search, total_error
from shallows.identification.stages import Aim, Fitted, Stages
from shallows.identification.structures import Structure, blended, coordinates, neighbours
from shallows.likelihoods.serial import autoregression
from shallows.network import Architecture
from shallows.series import Delays
from shallows.series.loop import WithShortcut
from shallows.series.objective import Coordinates
from shallows.series.stretches import Stretches

_MOST_TRIED = 50
"""So many linear structures take about as long as a few networks."""
_FREE_STARTS = 4
"""Each costs a few weights, and the starts of many runs are noise that averages out."""
_TEMPER = 0.25
"""A blend's weights are likelihoods of this times the root of the rows. On real seasonal series,
sharper weights forecast worse, and the likeliest structure alone was the worst."""


class Linear(NamedTuple):
    """A linear model's main structure and the likeliest, how it is fitted, and each fold's fit."""

    structure: Structure
    likeliest: Structure
    fit: Callable[[Stretches], Fitted]
    folds: list[Fitted]


def best_linear(search: Search) -> Linear:
    """Return the best linear model, with its noise model folded in if held-out rows favour that."""
    bare, design = _bare(search), search.design
    is_open = {design.input_delays, design.feedback_delays, design.horizon} == {None}
    if not (is_open and search.structures[0].inputs):
        return bare
    pairs = [*zip(bare.folds, search.samples, strict=True)]
    folds = [_observing(fit, fold.fitted, search.warmup) for fit, fold in pairs]
    longer = bare._replace(fit=lambda d: _observing(bare.fit(d), d, search.warmup), folds=folds)

    def error(each: Linear) -> float:
        fits = zip(each.folds, search.samples, strict=True)
        return total_error([search.stages.judged(fit, fold.held, search.aim) for fit, fold in fits])

    return min(bare, longer, key=error)


def _bare(search: Search) -> Linear:
    """Return the model that is right if the errors are noise, unless a plain fit outdoes it."""
    stages, aims, design = search.stages, search.aims, search.design

    def in_folds(structure: Structure, fit: Callable[[Stretches], Fitted]) -> Linear:
        return Linear(structure, structure, fit, [fit(fold.fitted) for fold in search.samples])

    if search.structures[0].delays.inputs or design.horizon or len(search.structures) == 1:
        best = _likeliest(search, aims[0], None)
        first = in_folds(best, partial(_trained, stages, best, aims[0]))
        if len(aims) == 1:
            return first
        best = _likeliest(search, aims[1], best)
    else:
        shares = _shares(search)
        best = max(shares, key=shares.__getitem__)
        first = in_folds(best, lambda data: stages.settle(blended(shares, data), data, search.aim))
    second = in_folds(best, partial(_trained, stages, best, search.aim))
    both = ([[fit] for fit in each.folds] for each in (second, first))
    return second._replace(likeliest=first.structure) if search.outdoes(*both) else first


def _trained(stages: Stages, structure: Structure, aim: Aim, data: Stretches) -> Fitted:
    """Fit a linear model. If it is fitted by the likelihood, so are its longest runs' first states.

    Noise in two readings looks like speed, and a slow plant's run would take long to forget it. So
    each run gets a further input, which is an impulse at its start, and is dropped afterwards.
    """
    starts, stops = data.segments(aim.horizons[-1]).T
    starts = starts[np.argsort(starts - stops)][: _FREE_STARTS * aim.whitens]
    impulses = np.equal.outer(np.arange(len(data.x)), starts)
    data, delays = replace(data, x=np.hstack([data.x, impulses])), structure.delays
    lines = *structure.inputs, *[tuple(range(delays.depth))] * len(starts)
    fit = stages.settle(coordinates(replace(structure, inputs=lines), data), data, aim)
    own = Structure((delays.inputs,) * len(structure.inputs) + ((),) * len(starts), delays.feedback)
    basis = fit.coordinates.basis[own.reads(fit.coordinates.delays, data.y.shape[1])]
    return replace(fit, coordinates=replace(fit.coordinates, delays=delays, basis=basis))


def least_squares(search: Search) -> list[Fitted]:
    """Return each fold's ARX model, of the structure that is best over all of them."""
    fits = [[_arx(search, each, *fold) for fold in search.samples] for each in search.structures]
    return min(fits, key=total_error)


def _arx(search: Search, structure: Structure, fitted: Stretches, held: Stretches) -> Fitted:
    return search.stages.judged(Fitted.at(coordinates(structure, fitted)), held, search.aim)


def _observing(fit: Fitted, data: Stretches, warmup: int) -> Fitted:
    """Multiply a model's equation by the filter that whitens its errors, within some `warmup`.

    Its response to the inputs stays. But it starts from many readings, and so averages their noise.
    """
    space, inputs, outputs = fit.coordinates, data.x.shape[1], data.y.shape[1]
    matrix, bias, shortcut = (each[0] for each in space.on_regressors(fit.weights))
    own, errors = space.delays, np.zeros(data.y.shape)
    is_whole = np.all([np.roll(data.known, k, axis=0) for k in (0, *own.feedback)], axis=(0, 2))
    rows, lags = np.flatnonzero(data.counts & is_whole), np.arange(warmup - own.warmup + 1)
    errors[rows] = data.y[rows] - data.regressors(own, rows) @ (matrix + shortcut) - bias.T
    # A Toeplitz matrix gives a stable filter, and the floor leaves an exact model alone.
    sums = [
        np.sum(errors * np.roll(errors, k, axis=0), axis=0) + 1e-12 * len(rows) * (not k)
        for k in lags
    ]
    found = [
        autoregression(scipy.linalg.toeplitz(each), max(len(rows), 1))
        for each in np.transpose(sums)
    ]
    taps = np.transpose(found)[1:]
    if not (order := np.flatnonzero(taps.any(axis=1))[-1]):
        return fit
    on_x, on_y = np.zeros((warmup + 1, inputs, outputs)), np.zeros((warmup + 1, outputs, outputs))
    by_x, by_y = np.split(matrix + shortcut, [len(own.inputs) * inputs])
    for k, tap in enumerate(taps):
        on_x[np.add(own.inputs, k)] += tap * by_x.reshape(-1, inputs, outputs)
        on_y[[k + d for d in own.feedback]] += tap * by_y.reshape(-1, outputs, outputs)
        on_y[k] -= np.diag(tap)
    lines = own.inputs, (0, *own.feedback)
    xs, ys = (sorted({d + k for d in line for k in range(order + 1)}) for line in lines)
    both = np.vstack([*on_x[xs], *on_y[ys[1:]]])
    centre = np.r_[0 * both.ravel(), bias[:, 0] * taps.sum(axis=0), both.ravel()]
    layers = WithShortcut.around(Architecture.of(both.shape))
    delays = Delays(tuple(xs), tuple(ys[1:]))
    space = replace(Coordinates.plain(layers, delays), centre=centre, integrates=space.integrates)
    return replace(Fitted.at(space), records=fit.records)


def _schwarz(structure: Structure, fit: Fitted, data: Stretches, levels: int = 0) -> float:
    """Return Schwarz's criterion, for each reading, of a fit that was judged on its own rows.

    An integrator never forgets its start, so if that was fitted it has so many `levels` too.
    """
    rows, outputs = max(data.readings, 1), data.y.shape[1]
    # A delay counts twice, since its place was chosen as well as its weight.
    count = (2 * structure.width(outputs) + structure.has_constant + levels) * outputs
    return float(math.log(fit.error + 1e-16) + count * math.log(rows) / rows)


def _likeliest(search: Search, aim: Aim, known: Structure | None) -> Structure:
    """Return the best of the listed structures and `known`, or else the ends of two walks.

    Each starts from one pole and one delay of each input, and goes to the best neighbour. The first
    starts at the dead times. A periodic input leaves those in doubt, so the second has none,
    if that is a better start.
    """
    sample = (aim.whitens and search.sample.paired) or search.sample

    @cache
    def score(structure: Structure) -> float:
        fit = _trained(search.stages, structure, aim, sample)
        return _schwarz(structure, fit, sample, len(structure.differences) * aim.whitens)

    def walked(here: Structure) -> Structure:
        if score.cache_info().currsize >= _MOST_TRIED or search.stages.stopped:
            return here
        near = neighbours(here, search.design, search.controlled)
        near = [each for each in near if each.delays.warmup <= search.warmup and each.fits(sample)]
        best = min([here, *near], key=score)
        return here if best == here else walked(best)

    first = search.structures[0]
    starts = [Structure(first.inputs, (1,)) if first.differences else first]
    if search.design.input_delays is None and not known:
        at_once = tuple((int(i in search.controlled),) for i in range(len(first.inputs)))
        starts.append(min(starts[0], replace(starts[0], inputs=at_once), key=score))
    return min([*([known] if known else map(walked, starts)), *search.structures], key=score)


def _shares(search: Search) -> dict[Structure, float]:
    """Return the weight of each structure that counts in a blend of their ARX models."""
    data, structures = search.sample, search.structures
    scores = np.array([_schwarz(each, _arx(search, each, data, data), data) for each in structures])
    weights = np.exp(_TEMPER * math.sqrt(data.readings) * (scores.min() - scores))
    return {each: w for each, w in zip(structures, weights, strict=True) if not w < 0.05}
