"""Fitting the posterior that error bars come from, to the errors on rows that were left out.

The linearisation says how the variance differs from row to row. Errors over their predicted
deviation then give its level, how the noise varies, and the shape of its distribution.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shallows.backend import Array, Numbers
from shallows.data.repeats import Repeats
from shallows.data.sample import Sample
from shallows.data.splits import RowNumbers
from shallows.inference.linearisation import Errors, Linearisation
from shallows.likelihoods import noise as noises
from shallows.likelihoods.normal import student_factor
from shallows.likelihoods.serial import correlation_factors, is_ordered
from shallows.network import Model
from shallows.network.passes import Pass
from shallows.network.posterior import LEAST_COUNT, Posterior, covered_slopes, without_corrections
from shallows.network.spread import gamma_scores

_FURTHEST = 5.0
"""No error counts as more deviations than this in the level. The shape has the tails."""
_ADAPTATION = 3.0
"""Leaving a row out of the linearisation does not undo what unchecked hidden units have learnt from
it. Their leverage grows by this times the ratio of the targets used up to the rest, which gave the
best test likelihood over thirty problems of 9 to 1,500 rows."""


class LeftOut(NamedTuple):
    """Rows, and what networks that had not seen them predicted, both in the user's units."""

    rows: Sample
    predictions: Numbers


class _Standardised(NamedTuple):
    """Errors over their predicted deviation, outputs by rows, and the inputs and predictions."""

    z: Numbers
    x: Numbers
    predictions: Numbers
    furthest: float
    deviations: Numbers
    """What the errors were divided by, in the targets' units."""

    @classmethod
    def of(cls, rows: Errors, errors: Numbers, variances: Numbers) -> _Standardised:
        z = np.where(rows.is_known, errors / np.sqrt(variances), np.nan)
        # A step levels off, so the noise is better told from its column's value.
        is_step = rows.model.input_scaling.of_kind("step")
        furthest = np.inf if rows.model.is_for_counts else _FURTHEST  # Rare events are all tail.
        return cls(
            z,
            rows.x * ~is_step[:, None],
            rows.outputs.mean(axis=0),
            furthest,
            np.sqrt(variances) * rows.scale,
        )

    @property
    def level(self) -> Numbers:
        """Each output's mean square."""
        levels = np.ones(len(self.z))
        for output, z in enumerate(self.z):
            if (squares := np.sort(z[np.isfinite(z)] ** 2)).any():
                usual = squares[9 * len(squares) // 10] / 2.7  # A Gaussian's is 2.7.
                levels[output] = np.minimum(squares, self.furthest**2 * (usual or np.inf)).mean()
        return levels

    @property
    def normalised(self) -> _Standardised:
        size = np.sqrt(self.level[:, None])
        return self._replace(z=self.z / size, deviations=self.deviations * size)


def fit_posterior(
    fit: Linearisation,
    extent: Numbers,
    *,
    held: Errors | None = None,
    folds: LeftOut | None = None,
    repeats: Repeats | None = None,
    groups: RowNumbers | None = None,
    is_unchecked: bool = False,
) -> Posterior:
    """Return the posterior about a trained model's weights.

    Parameters
    ----------
    fit : Linearisation
    extent : ndarray
        The least and the greatest of each input.
    held : Errors, optional
        Those on the validation rows.
    folds : LeftOut, optional
        What the contest predicted for the fitted rows.
    repeats : Repeats, optional
        The readings that the fitted rows are the means of.
    groups : ndarray, optional
        Each row's group. They share their errors, so only leaving out whole groups can tell.
    is_unchecked : bool
        Whether neither a prior nor validation kept the hidden units from turning to the noise.
    """
    model, weight = fit.model, fit.typical_weight
    is_linear, is_grouped = not model.architecture.has_hidden_layers, groups is not None
    # The linearisation cannot allow for inputs that the rows chose, or weights that it leaves out.
    used = sum(column.kind != "unused" for column in model.input_scaling.columns)
    is_partial = len(set(model.input_scaling.sources)) < used
    is_partial |= fit.root.shape[-1] < model.architecture.weight_count
    shrinkage = fit.unpulled * (fit.unpulled * (1 + fit.uncovered) + fit.leverage * weight[:, None])
    noise = fit.squares / np.maximum(fit.mean(shrinkage), 0.5 / fit.cells)
    together = fit.mean(fit.errors.mean(axis=0) ** 2) / fit.squares.mean(axis=0)
    retained = 1 - (1 - (together := np.clip(together, 1 / model.members, 1))) * fit.free

    def variances(rows: Errors, leverage: Numbers) -> Numbers:
        own = noise[..., None] * (1 + fit.uncovered + weight[:, None] * leverage)
        return np.asarray(
            retained[:, None] * (own.mean(axis=0) + (rows.outputs / rows.scale).var(axis=0))
        )

    errors, expected = fit.left_out.mean(axis=0), variances(fit, fit.left_out_leverage)
    side, level = _Standardised.of(fit, errors, expected), np.ones(len(errors))
    if not (is_linear or is_unchecked or held):  # A linear model is its own linearisation.
        level = side.level
    if folds and (is_grouped or is_partial or is_linear):
        in_folds = _Standardised.of(fit, theirs := _errors_in(folds, fit), expected)
        if (is_grouped or is_partial) and np.isfinite(theirs).any(axis=0).all():
            errors, side, level = theirs, in_folds, in_folds.level
        elif not held and (is_grouped or is_linear):
            level = np.maximum(level, in_folds.level)
    sides, scatter = [side.normalised], np.zeros(len(level))
    if held:
        # They correct each member's noise, and then the average's, as far as they are more precise.
        imprecision, leverage = 3 / fit.cells + (2 * (1 - fit.free)) ** 2, held.leverages(fit.root)
        trust = 1 if is_grouped else imprecision / (imprecision + 3 / held.cells)
        found = held.mean(held.errors**2 / (1 + fit.uncovered + weight[:, None] * leverage))
        least = noise if is_grouped else held.least_square  # A few groups may have been lucky.
        noise *= (np.maximum(found, least) * student_factor(held.cells / 2) / noise) ** trust
        side = _Standardised.of(held, held.errors.mean(axis=0), variances(held, leverage))
        retained = np.clip(retained * side.level**trust, together, 1)
        sides.append(side.normalised)
    if repeats:
        scatter, sides = _readings(fit, sides[0], repeats, errors, level[:, None] * expected)

    variance = fit.mean((fit.y - fit.mean(fit.y)[:, None]) ** 2)
    if not (held or is_unchecked):
        # With less than one target left over, an exact fit cannot show that there is no noise.
        unmeasured = np.clip(2 * (1 - fit.spare), 0, 1)
        scatter = np.maximum(scatter, unmeasured * variance / fit.cells**2)

    freedom = np.inf if is_linear else fit.cells * max(fit.free, 0.5)
    if groups is not None:  # So few draws say little of the level, and nothing of the shape.
        freedom = len(np.unique(groups[(held or fit).sample.numbers])) * np.ones(len(level))
    level = level * student_factor(freedom)
    on_noise, on_leverage = _correlation(fit)
    if is_unchecked and not is_linear:
        on_leverage *= 1 + _ADAPTATION * (1 - fit.free) / max(fit.free, 1 / _FURTHEST)
    posterior = Posterior(
        noise * level * on_noise,
        fit.root.astype(model.dtype, order="C"),
        low=extent[0],
        high=extent[1],
        target_variance=variance,
        retained=retained,
        **without_corrections(len(fit.x), len(fit.y)),
    )
    posterior = replace(
        posterior,
        inflation=weight * on_leverage,
        uncovered=fit.uncovered * on_leverage,
        scatter=scatter,
        relevance=_relevance(fit, extent),
    )
    if model.is_for_counts:
        posterior = replace(
            posterior, is_whole=np.where((fit.sample.y % 1 > 0).any(axis=0), 0.0, 1.0)
        )
    if is_grouped:
        return posterior
    z, x, predictions, _, deviations = zip(*sides, strict=True)
    arrays = map(np.hstack, (z, x, predictions, deviations))
    return replace(posterior, **_distribution(model, posterior.is_whole, *arrays))


def with_filled_range(posterior: Posterior, x: Numbers) -> Posterior:
    """Return the posterior whose doubt beyond the range grows by the width that the rows `x` fill.

    A few rows in a new range may double it, but do not show the function to be twice as smooth.
    """
    filled = np.maximum(12 * x.var(axis=1), np.finfo(float).eps)  # The square of an even spread's.
    factors = np.maximum((posterior.high - posterior.low) ** 2 / filled, 1)
    return replace(posterior, relevance=posterior.relevance * factors)


def _errors_in(folds: LeftOut, fit: Linearisation) -> Numbers:
    """Return the folds' errors on the rows of `fit`, in its units, or NaN where there are none."""
    coding, numbers = fit.model.output_scaling, folds.rows.numbers
    places = np.searchsorted(numbers[:-1], fit.sample.numbers)
    predictions = coding.apply(folds.predictions[places]).T
    errors = (
        np.where(numbers[places] == fit.sample.numbers, fit.y - predictions, np.nan) / fit.scale
    )
    # They are of the mean, which lies above the mean of a logarithm.
    means = np.ma.masked_invalid(errors).mean(axis=1).filled(0)
    return np.asarray(errors - (coding.log and not fit.model.loss) * means[:, None])


def _readings(
    fit: Linearisation, fitted: _Standardised, repeats: Repeats, errors: Numbers, variances: Numbers
) -> tuple[Numbers, list[_Standardised]]:
    """Return how far single readings scatter about the fitted means, and their errors."""
    readings = repeats.distinct()
    readings = readings[np.isin(repeats.sets[readings], fit.sample.numbers)]
    rows = np.searchsorted(fit.sample.numbers, repeats.sets[readings])
    about_means = repeats.readings.take(readings).targets(fit.model).T - fit.y[:, rows]
    scatter = np.ma.masked_invalid(about_means**2).mean(axis=1).filled(0)
    sizes = np.sqrt(variances[:, rows] + scatter[:, None])
    z = np.where(fit.is_known[:, rows], (errors[:, rows] + about_means) / sizes, np.nan)
    sizes *= np.broadcast_to(fit.scale, errors.shape)[:, rows]
    side = _Standardised(z, fitted.x[:, rows], fitted.predictions[:, rows], fitted.furthest, sizes)
    return scatter, [side.normalised]


def _distribution(
    model: Model, is_whole: Numbers, errors: Numbers, x: Numbers, *others: Numbers
) -> dict[str, Any]:
    """Return the fields of a `Posterior` that say how the noise varies, and what its shape is."""
    profiles, skews = [], []
    for whole, z, prediction, size in zip(is_whole, errors, *others, strict=True):
        known = np.isfinite(z)
        sources, z, size = np.vstack([x, prediction])[:, known], z[known], size[known]
        terms = noises.noise_profile(sources, np.minimum(z**2, 4 * _FURTHEST**2)) if z.any() else []
        logs = sum(term.at(sources) for term in terms)
        profiles.append(terms)
        z, size = z * np.exp(-logs / 2), size * np.exp(logs / 2)
        if model.is_for_counts:  # Rates over unequal exposures are no one gamma, but a mixture.
            z = gamma_scores(z, size / (sources[-1] + LEAST_COUNT))
        # The shape of whole counts follows from their variance.
        skews.append(noises.skew_of(z, is_centred=not model.loss) * (1 - whole))
    shape = len(profiles), max(1, *map(len, profiles)), noises.KNOTS
    arrays = np.zeros(shape[:2], np.int64), np.zeros(shape), np.zeros(shape)
    for output, terms in enumerate(profiles):
        for index, term in enumerate(terms):
            for array, value in zip(arrays, term, strict=True):
                array[output, index] = value
    return dict(zip(("sources", "knots", "levels"), arrays, strict=True), skew=np.array(skews))


def _relevance(fit: Linearisation, extent: Numbers) -> Numbers:
    """Return each input's mean squared effect over its range, as a share of the largest."""
    # A sum of the outputs with random signs has, on average, the sum of their squared slopes.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(fit.y), 1, 1))

    def slopes(forward: Pass) -> Array:
        seeds = fit.backend.asarray(signs) + 0 * forward.products[-1][:, :, None, :]
        by_member = forward.to_inputs(0, forward.sensitivities(seeds)[0])
        return fit.backend.xp.mean(by_member, axis=(0, 2))

    effects = np.mean(fit.each(slopes) ** 2, axis=-1) * (extent[1] - extent[0]) ** 2
    coding = fit.model.input_scaling
    is_step = coding.of_kind("step")
    # Steps level off, so what they do counts for their column's value, which goes on.
    steps = np.bincount(coding.sources, np.sqrt(effects) * is_step)[coding.sources]
    effects = ~is_step * (np.sqrt(effects) + steps) ** 2
    # Nothing is known of an input that was constant.
    return np.where((extent[1] > extent[0]) & (effects.max() > 0), effects / effects.max(), 1.0)


def _correlation(fit: Linearisation) -> Numbers:
    """Return each output's factors on the noise and on the leverage, for rows that are in order."""
    errors, factors, order = fit.errors.mean(axis=0), np.ones((2, len(fit.y))), fit.root.shape[-1]
    ordered = np.flatnonzero(is_ordered(errors) | is_ordered(fit.outputs.mean(axis=0)))
    if ordered.size:  # The outputs share their hidden units, so one's slopes stand for all.
        first = fit.backend.asarray(fit.root[0])

        def slopes(forward: Pass) -> Array:
            covered = covered_slopes(forward, order)
            own = covered[0, :, min(int(ordered[0]), covered.shape[2] - 1), :]
            return fit.backend.matmul(first, own)

        whitened = fit.each(slopes, order) * np.sqrt(fit.weight[ordered[0]])
        found = [correlation_factors(each, whitened) for each in errors[ordered]]
        factors[:, ordered] = np.transpose(found)
    return factors
