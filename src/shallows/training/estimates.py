"""Estimating the targets at other inputs, by a network or by kriging, and judging the estimates."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shallows.backend import Mask, Numbers
from shallows.coding.inputs import HOST
from shallows.data.sample import Sample
from shallows.data.splits import RowNumbers
from shallows.inference.cokriging import MOST_READINGS, Estimate, Points, Readings, cokriged
from shallows.inference.screening import SetAside
from shallows.network import Network
from shallows.network.predictor import Predictor
from shallows.training.judge import Judge
from shallows.training.observations import Observations
from shallows.training.options import Design
from shallows.training.problem import Problem
from shallows.training.solving import solve

_FURTHEST = 5.0
"""No error counts as more deviations than this in the level of the error bars."""
_STEP = 3e-3
"""A slope is read as a target so many deviations away. Rounding would spoil a much shorter step."""


class Kriging(NamedTuple):
    """The rows of a contest as readings, whose inputs `x` are the points from the `first` on.

    The judge's sample comes first, and then a reading a `step` from its `row` for each slope.
    """

    judge: Judge
    x: Numbers
    y: Numbers
    row: RowNumbers
    step: Numbers
    groups: Numbers
    first: int
    seed: int

    @classmethod
    def of(cls, rows: Observations, first: int = 0) -> Kriging:
        design, groups = Design(folds=rows.design.folds or "auto"), rows.options.groups
        judge = Judge(replace(rows, options=replace(rows.options, design=design)))
        numbers, x, y, _ = judge.sample
        labels = np.full(len(y), np.nan) if groups is None else groups[numbers].astype(float)
        row, step = np.arange(len(y)), np.zeros(len(y))
        if known := rows.slopes and rows.of_sample(judge.sample).slopes:
            is_known = ~np.isnan(known.slopes).all(axis=1) & (known.numbers >= 0)[:, None]
            index, column = (each[:MOST_READINGS] for each in np.nonzero(is_known))
            own, slopes = known.numbers[index], known.slopes[index, :, column]
            slopes = slopes / known.y[index] if rows.model.output_scaling.log else slopes
            moves = _STEP * standard_scores(x)[1][column, None]
            x = np.vstack([x, x[own] + moves * (column[:, None] == np.arange(x.shape[1]))])
            y = np.vstack([y, y[own] + moves * slopes])
            row, step = np.r_[row, own], np.r_[step, np.full(len(own), _STEP)]
        return cls(judge, x, y, row, step, labels, first, rows.seed)

    @property
    def sample(self) -> Sample:
        return self.judge.sample

    def estimate(
        self, points: Points, output: int, wanted: RowNumbers | slice, seen: Mask | None = None
    ) -> tuple[Estimate, float]:
        """Return an output's estimate at the `wanted` points, and the log evidence of its rows."""
        y, weight = self.y[:, output], self.sample.weight / self.sample.weight.mean()
        order = np.lexsort([np.random.default_rng(self.seed).random(len(y)), self.step])
        is_read = ~np.isnan(y) & (True if seen is None else seen[self.row])
        centre, unit, row = np.nanmean(y), np.nanstd(y) or 1.0, self.row
        own = (y - centre) / unit, weight[row], self.groups[row], row, self.step
        readings = Readings(self.first + np.arange(len(y)), *own).take(order[is_read[order]])
        (mean, variance, noise), evidence = cokriged(
            points, readings, points.take(wanted), self.seed
        )
        return Estimate(centre + unit * mean, unit**2 * variance, unit**2 * noise), evidence

    def left_out(self, points: Points, output: int, folds: int | None) -> tuple[Numbers, float]:
        """Return what is predicted in so many folds, and how far its variance was too small."""
        found = np.full((3, len(self.sample.y)), np.nan)
        for seen in self.judge.seen[:folds]:
            wanted = self.first + np.flatnonzero(~seen)
            found[:, ~seen] = self.estimate(points, output, wanted, seen)[0]
        squares = (self.sample.y[:, output] - found[0]) ** 2 / (found[1] + found[2])
        return found[0], max(1.0, float(np.nanmean(np.minimum(squares, _FURTHEST**2))))

    def beats(self, rival: Problem, predictions: Numbers, output: int) -> bool:
        """Say whether these errors are less than those of a contest's winner, if there is one."""
        if rival.left_out is None:
            return True
        both = np.array([predictions, rival.left_out.predictions[:, output]])
        errors = np.abs(both - self.sample.y[:, output])
        weight = self.sample.weight * np.isfinite(errors).all(axis=0)
        # As before the judge, the mean absolute error counts as much as the root mean square.
        ours, theirs = (errors := np.nan_to_num(errors)) @ weight * np.sqrt(errors**2 @ weight)
        return bool(ours < theirs)


def by_network(problem: Problem, x: Numbers) -> tuple[Numbers, Numbers]:
    """Solve a problem. Return the fields of an `Estimate` at `x`, stacked, and the slopes there."""
    backend, rows = problem.fitted.batch_backend, problem.observations
    with backend.running():
        quiet = replace(problem, observations=replace(rows, outliers=SetAside()))
        solve(net := Network.from_model(problem.model, backend), quiet)
    predictor = Predictor(net.model.astype("float64"), HOST)
    mean = predictor.outputs(x)
    own, whole = (
        predictor.deviations(x, noise=noise) ** 2 if net.model.posterior else 0 * mean
        for noise in (False, True)
    )
    return np.array([mean, own, np.maximum(whole - own, 0)]), predictor.jacobian(x)


def points_of(inputs: Numbers, x: Numbers, cheap: Numbers, slopes: Numbers) -> Points:
    """Return coded `inputs` with one output's `cheap` estimate and its slopes by each of `x`."""

    def rms(values: Numbers) -> float:
        return float(np.sqrt(np.sum(values**2) / len(values))) or np.inf

    (mean, variance, _), (columns, deviations) = cheap, standard_scores(x)
    unit, slopes = rms(mean - mean.mean()), np.nan_to_num(slopes) * deviations
    slopes = np.hstack([slopes, slopes * columns])
    own = (mean - mean.mean()) / unit, mean / rms(mean), variance / unit**2, slopes / rms(slopes)
    return Points(inputs, *own)


def standard_scores(x: Numbers) -> tuple[Numbers, Numbers]:
    """Return columns of mean 0 and deviation 1, with 0 for a gap, and the deviations they had."""
    counts = np.maximum(np.isfinite(x).sum(axis=0), 1)
    x = x - np.fmin.reduce(x)  # A constant is then exactly 0.
    x = np.nan_to_num(x - np.nansum(x, axis=0) / counts)
    deviations = np.sqrt(np.sum(x**2, axis=0) / counts)
    return x / np.where(deviations > 0, deviations, 1), deviations
