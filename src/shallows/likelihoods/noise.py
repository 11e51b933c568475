"""What a fit's errors show of the noise: how its level varies, and whether it is correlated."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Numbers
from shallows.likelihoods import normal
from shallows.likelihoods.evidence import STRONG_EVIDENCE
from shallows.likelihoods.serial import rows_alike
from shallows.network.posterior import SCORES, ramps

KNOTS = 7
_LEVELS = 0.5 - 0.49 * np.cos(np.linspace(0, np.pi, KNOTS))
"""The quantiles that the knots are at. They are closer at the ends, where noise changes fastest."""
_MIXING = np.linalg.cholesky((1 + np.eye(KNOTS - 1)) / ((KNOTS - 1) * KNOTS))
"""The root of the prior covariance of a term's rises: a trend plus a random walk."""
_CANDIDATES = 8
"""How many of the sources that look best are tried, which bounds the cost on wide data."""
_LEAST_SCORE = 9.2
"""The 99th percentile of chi-squared with 2 degrees of freedom. Strong evidence needs more."""
_MOST_TERMS = 4
_TERM_VARIANCES = 0.1 * 5.0 ** np.arange(5)
"""The prior variances that are tried for the rise of a term: from a ripple to 1000-fold noise."""
_CHANCE_MISFIT = 1.0
"""Gaussian errors pass this value of Anderson and Darling's statistic once in a hundred times."""


class ProfileTerm(NamedTuple):
    """One term of the logarithm of the noise's profile, as `Posterior` describes them."""

    source: int
    knots: Numbers
    levels: Numbers

    def at(self, sources: Numbers) -> Numbers:
        risen = ramps(np, sources[self.source], self.knots[:, None])
        return np.asarray(self.levels[0] + np.diff(self.levels) @ risen)


def noise_profile(sources: Numbers, squares: Numbers) -> list[ProfileTerm]:
    """Fit the logarithm of the mean of `squares` as a sum of functions of a few `sources`.

    `sources` is candidates by rows. This is a gamma regression on ramps between each source's
    quantiles, which gains a term for as long as the evidence for one is strong.
    """
    if len(squares) < 2 * KNOTS or not (candidates := _promising(sources, squares)).size:
        return []
    ranks = np.arange(len(squares), dtype=np.float64)  # Sorting is quicker than `np.quantile`.
    knots = np.array(
        [np.interp(_LEVELS * ranks[-1], ranks, np.sort(sources[k])) for k in candidates]
    )
    centres = np.empty((len(candidates), KNOTS - 1, 1))
    bases = np.empty((len(candidates), KNOTS - 1, len(squares)))
    for k, source in enumerate(candidates):  # One at a time, they stay in the cache.
        risen = ramps(np, sources[source], knots[k, :, None])
        centres[k] = risen.mean(axis=1, keepdims=True)
        bases[k] = _MIXING.T @ (risen - centres[k])
    eigenvalues, eigenvectors = np.linalg.eigh(bases @ bases.mT)

    chosen: dict[int, float] = {}
    design, coefficients = np.ones((1, len(squares))), np.log([squares.mean()])
    while True:
        excess = squares / np.exp(coefficients @ design) - 1
        square, lagged = excess @ excess / len(excess), excess[1:] @ excess[:-1] / (len(excess) - 1)
        dispersion = max(2.0, float(square))  # It is 2 for Gaussian noise.
        dispersion *= float(rows_alike(min(lagged / (square + 1e-9), 0.9)))
        if chosen:  # The last term has explained some of the dispersion that held it back.
            coefficients = _gamma_regression(design, squares, dispersion, coefficients)
        scores = (eigenvectors.mT @ (bases @ excess)[..., None])[..., 0] ** 2 / dispersion
        ratios = _TERM_VARIANCES[:, None, None] / dispersion
        gains = 1 + ratios * eigenvalues
        evidence = np.sum(scores * ratios / gains - np.log(gains), axis=2) / 2
        evidence[:, list(chosen)] = -np.inf
        variance, best = np.unravel_index(evidence.argmax(), evidence.shape)
        is_weak = not evidence[variance, best] >= STRONG_EVIDENCE + math.log(len(sources))
        if is_weak or len(chosen) == _MOST_TERMS:
            break
        chosen[int(best)] = math.sqrt(_TERM_VARIANCES[variance])
        design = np.concatenate([design, chosen[int(best)] * bases[best]])
        start = np.concatenate([coefficients, np.zeros(KNOTS - 1)])
        coefficients = _gamma_regression(design, squares, dispersion, start)

    terms, intercept = [], coefficients[0]
    for (k, size), own in zip(chosen.items(), coefficients[1:].reshape(-1, KNOTS - 1), strict=True):
        rises = size * _MIXING @ own
        levels = np.cumsum([intercept / len(chosen) - rises @ centres[k, :, 0], *rises])
        terms.append(ProfileTerm(int(candidates[k]), knots[k], levels))
    return terms


def _promising(sources: Numbers, squares: Numbers) -> NDArray[np.intp]:
    """Return the sources that the errors' size is most correlated with, or with whose size."""
    size, scores = np.sqrt(squares) - np.sqrt(squares).mean(), np.zeros(len(sources))
    for _ in range(2):
        sources = sources - sources.mean(axis=1, keepdims=True)
        norms = np.einsum("ij,ij->i", sources, sources)
        scores += (sources @ size) ** 2 / np.where(norms > 0, norms, 1)
        sources = np.abs(sources)
    best = np.argsort(-scores)[:_CANDIDATES]
    return np.asarray(best[scores[best] > _LEAST_SCORE * size.var()])


def _gamma_regression(design: Numbers, squares: Numbers, dispersion: float, b: Numbers) -> Numbers:
    """Improve the coefficients `b` by Fisher scoring. All but the first have a unit prior."""
    penalty = np.diag([0.0, *[dispersion] * (len(b) - 1)])
    inverse = np.linalg.inv(design @ design.T + penalty)
    for _ in range(30):
        step = inverse @ (design @ (squares / np.exp(b @ design) - 1) - penalty @ b)
        change = np.abs(step @ design).max()
        b = b + step / max(change, 1)
        if change < 0.01:
            break
    return b


def skew_of(errors: Numbers, *, is_centred: bool = True) -> Numbers:
    """Return `Posterior.skew` for one output's standardised errors.

    It is shrunk toward a Gaussian's as far as it may be chance, by Anderson and Darling's measure.
    That Gaussian has the errors' own mean, unless the loss has `is_centred` them on zero.
    """
    count, ordered = len(errors), np.sort(errors)
    if count < 2 * KNOTS or not ordered.std() > 0:
        return np.zeros(len(SCORES))
    chances, z = (np.arange(count) + 0.5) / count, (ordered - ordered.mean()) / ordered.std()
    tails = np.log(normal.chances_below(np.r_[z, -z[::-1]].clip(-37)).reshape(2, -1)).sum(axis=0)
    share = max(1 - _CHANCE_MISFIT / (-count - 2 * chances @ tails), 0)
    # The few furthest errors say little of a quantile, so the tails go on from before them.
    reach = -normal.quantile(2 / count)
    scores = np.clip(SCORES, -reach, reach)
    found = np.interp(normal.chances_below(scores), chances, ordered) - scores
    gaussian = 0 if is_centred else ordered.mean() + (ordered.std() - 1) * scores
    return np.asarray(share * found + (1 - share) * gaussian)
