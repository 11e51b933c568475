"""The judge: errors on rows that a fit did not see."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shallows.backend import Mask, Numbers
from shallows.coding.angles import lowered, nearest
from shallows.data.holdout import drawn_folds
from shallows.data.sample import Sample
from shallows.data.statistics import ColumnStatistics
from shallows.inference.components import kinship
from shallows.inference.error_bars import LeftOut
from shallows.likelihoods.evidence import STRONG_EVIDENCE
from shallows.training.candidates import MEMBERS, Candidate
from shallows.training.observations import Observations
from shallows.training.options import is_auto
from shallows.training.projection import Projection
from shallows.training.record import CrossValidation, Score
from shallows.training.trials import Trial

_MOST_ROWS = 10_000
"""A contest has a sample of so many rows. The winner is then sized for all, and trained on all."""
ROWS_FOR_EVERY_FOLD = 2500
"""With more, one fold has enough rows to judge by."""
_FEWEST_FOR_ONE_FOLD = 120
"""Gradients make rows dear, and lower both of those limits. But a fold needs thirty rows or so."""
_NEAR_TIE = 1.5
"""Reduced inputs win unless their error is worse by this share over the root of the rows. On
spectra whose folds were tied, their final network had about two thirds of the plain one's error."""


class Entry(NamedTuple):
    """What remains of a trial, which holds a copy of the rows and is let go once it has lost."""

    candidate: Candidate
    judged: Mask
    predictions: Numbers
    """In the user's units, for each row while it is left out, or else NaN."""
    kept_inputs: Mask | None


class Judge:
    """Divides a `sample` of the rows into folds, and scores what is predicted for them.

    The folds are `like` another judge's, if that has the same rows in another form.

    Attributes
    ----------
    seen : ndarray
        For each fold, which rows of the sample its network is trained on.
    is_positive : bool
        Whether the targets are values that are all above zero, and may be taken for ratios.
    """

    def __init__(self, rows: Observations, like: Judge | None = None) -> None:
        folds, data, groups = rows.design.folds, rows.distinct, rows.options.groups
        self._rows, self._classifies = rows, rows.loss.name == "crossentropy"
        summary = rows.summary
        most = max(_MOST_ROWS * summary.rows // summary.size, _FEWEST_FOR_ONE_FOLD)
        most = most if is_auto(folds) else summary.rows
        self.sample = Sample.of(data, min(most, data.sample_limit // 4))
        groups = self.sample.numbers if groups is None else groups[self.sample.numbers]
        count = min(MEMBERS, len(np.unique(groups))) if is_auto(folds) else folds
        enough = max(ROWS_FOR_EVERY_FOLD * summary.rows / summary.size, _FEWEST_FOR_ONE_FOLD)
        trained = 1 if is_auto(folds) and len(groups) > enough else count
        self.seen = drawn_folds(self.sample.y, groups, count, rows.seed) != np.c_[:trained]
        if like and np.array_equal(like.sample.numbers, self.sample.numbers):
            self.seen = like.seen
        is_open = is_auto(rows.design.transform) and not self._classifies
        is_open &= not (rows.model.is_for_counts or (rows.slopes and rows.slopes.lacks_targets))
        is_open &= not rows.model.output_scaling.angles
        is_open &= not rows.equations  # They reach where no row can judge a logarithm.
        self.is_positive = is_open and bool(ColumnStatistics.of(rows.given, "y").low.min() > 0)

    def entry(self, trial: Trial) -> Entry:
        """Return what a trial has to show so far."""
        predictions, rows = trial.predictions(), self.sample
        if trial.candidate.log and self._rows.loss.is_gaussian:  # It is to predict the mean.
            known = rows.weight[:, None] * np.isfinite(rows.y + predictions)
            predictions *= np.nansum(known * rows.y, 0) / np.nansum(known * predictions, 0)
        if weights := trial.problem.class_weights:
            predictions = weights.multiplied(predictions, 1)
        return Entry(trial.candidate, trial.judged, predictions, trial.kept_inputs())

    def adopted(self, entry: Entry, other: Judge) -> Entry:
        """Return the entry of a judge of these rows' scores, as one for the rows themselves."""
        places = np.searchsorted(other.sample.numbers[:-1], self.sample.numbers)
        judged = entry.judged[places] & (other.sample.numbers[places] == self.sample.numbers)
        predictions = entry.predictions[places]
        if other._rows.rank("output"):
            predictions = Projection(other._rows.outer[-1].model).targets(predictions)
        return entry._replace(judged=judged, predictions=predictions)

    def overall(self, entry: Entry) -> float:
        """Return a `score` in which outputs count by their size too, as far as they are akin."""
        rows = self._targets(self.sample).take(entry.judged)
        if not self._rows.loss.is_gaussian:
            return self.score(entry, entry.judged)
        error = self._error(rows, entry.predictions[entry.judged]) + np.finfo(float).tiny
        pooled = kinship(_deviations(rows.y)) * np.log(error)
        pooled -= 2 * _NEAR_TIE / len(rows.y) ** 0.5 * bool(entry.candidate.ranks[0])
        return self.score(entry, entry.judged) + float(np.nan_to_num(pooled, nan=np.inf))

    def score(self, entry: Entry, judged: Mask) -> float:
        """Return the log loss on the `judged` rows, or for values the logarithm of the error.

        A few rows would decide the root mean square alone, so the mean absolute error counts as
        much. Positive targets tend to be noisier as they grow, so their square roots are compared.
        """
        predictions, rows = entry.predictions[judged], self._targets(self.sample).take(judged)
        if self._classifies:
            score = _mean(self._losses(rows, predictions), rows)[0]
        elif not self._rows.loss.is_gaussian:
            error = self._error(rows, predictions) + np.finfo(float).tiny
            score = np.log(error) / (1 + self._rows.model.is_for_counts)  # A deviance is a square.
        else:
            both = np.array([rows.y, predictions])
            y, predicted = np.sqrt(np.maximum(both, 0)) if self.is_positive else both
            spread = _deviations(y)  # An output that never varies has no say.
            sizes = np.abs(predicted - y) / np.where(spread > 0, spread, np.inf)
            if self._rows.rank("output"):  # Together, scores make one curve.
                sizes = np.linalg.norm(predicted - y, axis=1, keepdims=True)
                sizes /= np.linalg.norm(spread)
            errors = np.array([np.sqrt(_mean(sizes**2, rows)), _mean(sizes, rows)])
            score = np.log(errors + np.finfo(np.float32).eps).mean()
        # A monotone network is about as safe as a line. A prediction below 0 is a fault too.
        may_stray = entry.candidate.shape != "linear" and not self._rows.model.monotone
        faults = may_stray + self.is_positive * np.sum(predictions < 0) / predictions.shape[1]
        return standing(score, len(rows.y), faults / (STRONG_EVIDENCE if self._classifies else 1))

    def account(self, ranked: Iterable[Entry]) -> CrossValidation:
        """Report the errors on the rows as they were given, each repeated reading among them."""
        rows, places = self.sample, np.arange(len(self.sample.y))
        if repeats := self._rows.repeats:
            rows = repeats.readings.take(is_sampled := np.isin(repeats.sets, rows.numbers))
            places = np.searchsorted(self.sample.numbers, repeats.sets[is_sampled])
        rows, left_out, scores = self._targets(rows), None, []
        angles = self._rows.model.output_scaling.angles
        rows = rows._replace(y=lowered(rows.y, angles))
        for entry in ranked:
            judged = entry.judged[places]
            own, predictions = rows.take(judged), lowered(entry.predictions[places[judged]], angles)
            left_out = left_out or LeftOut(own, predictions)
            error = self._error(own, nearest(predictions, own.y, angles))
            scores.append(Score(str(entry.candidate), error))
        shape = len(self._rows.given), rows.y.shape[1]
        assert left_out is not None
        return CrossValidation(tuple(scores), left_out, shape[: 2 - self._rows.model.flat_output])

    def _targets(self, rows: Sample) -> Sample:
        """Return the rows in the user's units, and without their inputs, which take much memory."""
        y = np.exp(rows.y) if self._rows.model.output_scaling.log else rows.y
        return rows._replace(x=np.empty((len(y), 0)), y=y)

    def _error(self, rows: Sample, predictions: Numbers) -> float:
        """Return the mean loss, or its root if the loss is a square."""
        mean = float(_mean(self._losses(rows, predictions), rows).mean())
        return mean if self._classifies or self._rows.loss.power == 1 else mean**0.5

    def _losses(self, rows: Sample, predictions: Numbers) -> Numbers:
        """Return the losses of values, or a column of log losses."""
        if not self._classifies:
            return self._rows.loss.of_predictions(predictions, rows.y)
        p, y = np.clip(predictions, 1e-12, 1 - 1e-12), rows.y
        if self._rows.loss.f.fullderiv:
            return np.asarray(-np.sum(y * np.log(p), axis=1, keepdims=True))
        return np.asarray(-np.nanmean(y * np.log(p) + (1 - y) * np.log1p(-p), 1, keepdims=True))


def standing(loss: float, rows: float, faults: float = 0) -> float:
    """Return what a candidate is ranked by, from minus its log likelihood for each of some rows.

    Each fault takes strong evidence to outweigh. Giving up a line, which extrapolates, is one.
    """
    return float(np.nan_to_num(loss, nan=np.inf) + STRONG_EVIDENCE * faults / max(rows, 1))


def _deviations(y: Numbers) -> Numbers:
    """Return each column's, or 0 if none of it is known."""
    return np.asarray(np.nanstd(np.where(np.isnan(y).all(axis=0), 0, y), axis=0))


def _mean(losses: Numbers, rows: Sample) -> Numbers:
    """Average each column over the targets that are known. A prediction of NaN stays NaN."""
    weight = rows.weight[:, None] * ~np.isnan(rows.y[:, : losses.shape[1]])
    total = np.sum(np.where(weight > 0, weight * losses, 0), axis=0)
    return np.asarray(total / np.maximum(weight.sum(axis=0), np.finfo(float).tiny))
