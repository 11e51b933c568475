"""Costly values as a Gaussian process over the inputs and a cheap model's value g.

Kennedy and O'Hagan (2000) take them for ``rho * g + delta(x)``. Here the kernel also allows a rho
that varies, a curve in g (Perdikaris et al., 2017), and a cheap model that is shifted or stretched
along its inputs. A few rows cannot settle which of these holds, so predictions are averaged over
kernels that are drawn from their posterior, by sequential Monte Carlo (Chopin, 2002).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from shallows.backend import Numbers

MOST_READINGS = 768
"""The kernels see no more than this, which take about a second."""
_KERNELS, _MOVES, _FIRST_READINGS = 32, 30, 24
"""So many kernels make so many moves at each stage. Both fall as the readings double from there."""
_POWERS = np.geomspace(0.01, 1, 16)
"""The stages by which the likelihood of the first readings comes in."""
_LAST_POWERS = np.geomspace(1, 2, 5)[1:]
"""These favour the likeliest kernels, which halved the error on two pairs, and added 10% on one."""
_OPTIONAL = {
    **dict.fromkeys(["shift", "line", "parabola", "delta", "varying rho", "curve"], (-5, 5)),
    **dict.fromkeys(["noise", "group", "slope noise"], (-10, 7)),
}
"""The mean and the deviation of the logarithm of each term's variance. All the priors were chosen
on the first nine pairs of ``benchmarks/cheap_runs.py``."""
_ABSENT = -0.5
"""Such a term is absent if its draw is below this, as three in ten are."""
_PRIOR = _OPTIONAL | {"rho": (0, 2), "error": (0, 1), "curve scale": (-1, 1), "scale": (-1.8, 1)}
_INPUT_PRIOR = 0, 1.5
"""The same for each input's own factor on the inverse length scale."""
_JITTER = 1e-13
_BLOCK = 2048


class Points(NamedTuple):
    """Coded inputs, and what the cheap model says there, all of about unit size.

    Attributes
    ----------
    x : ndarray
    cheap, ratio, error : ndarray
        The cheap value about its mean, the same about zero, and the variance of the first.
    slopes : ndarray
        How it changes if each input is shifted, and if each is stretched.
    """

    x: Numbers
    cheap: Numbers
    ratio: Numbers
    error: Numbers
    slopes: Numbers

    def take(self, rows: Any) -> Points:
        return Points(*(array[rows] for array in self))

    def without_cheap(self) -> Points:
        return Points(self.x, *map(np.zeros_like, self[1:]))


class Readings(NamedTuple):
    """Standardised costly values.

    Attributes
    ----------
    places : ndarray
        Each one's index among the `Points`.
    y, weight : ndarray
    group : ndarray
        Those of one group share an error. It is NaN if there are no groups.
    row : ndarray
        The row that it comes from, whose noise it shares.
    step : ndarray
        How far from that row it lies, if it stands for a slope there, and else 0.
    """

    places: NDArray[np.intp]
    y: Numbers
    weight: Numbers
    group: Numbers
    row: NDArray[np.intp]
    step: Numbers

    def take(self, rows: Any) -> Readings:
        return Readings(*(array[rows] for array in self))


class Kernels:
    """A kernel for each row of standard normal `draws`."""

    def __init__(self, draws: Numbers) -> None:
        priors = [*_PRIOR.values(), *[_INPUT_PRIOR] * (draws.shape[1] - len(_PRIOR))]
        mean, deviation = np.transpose(priors)
        values = np.exp(mean + deviation * draws)
        values[:, : len(_OPTIONAL)] *= draws[:, : len(_OPTIONAL)] > _ABSENT
        self.size = dict(zip(_PRIOR, values.T[..., None, None], strict=False))
        self.scales = self.size["scale"] * values[:, None, len(_PRIOR) :]

    def between(self, a: Points, b: Points) -> Numbers:
        """Return the function's covariances, kernels by `a` by `b`."""
        left, right = a.x * self.scales, b.x * self.scales
        norms = np.vecdot(left, left)[..., None] + np.vecdot(right, right)[:, None]
        near, size = np.exp(left @ right.mT - norms / 2), self.size
        alike = np.exp(-((size["curve scale"] * (a.cheap[:, None] - b.cheap)) ** 2) / 2)
        ratios = np.outer(a.ratio, b.ratio)
        bends = size["delta"] + size["varying rho"] * ratios + size["curve"] * alike
        return np.asarray(self._trend(a) @ self._trend(b).mT + near * bends)

    def variances(self, a: Points) -> Numbers:
        """Return the diagonal of ``between(a, a)``, with the cheap value's own error."""
        size, trend = self.size, self._trend(a)
        bends = size["delta"] + size["varying rho"] * a.ratio**2 + size["curve"]
        error = size["rho"] * size["error"] * a.error
        return np.asarray(np.vecdot(trend, trend) + (bends + error)[:, 0])

    def factors(self, points: Points, rows: Readings) -> tuple[Numbers, Numbers]:
        """Return the Cholesky factors of the readings' covariance, and the whitened readings."""
        size, own, count = self.size, points.take(rows.places), len(rows.y)
        noise = np.sqrt(size["noise"] / rows.weight + size["rho"] * size["error"] * own.error)
        bordered = np.full((len(self.scales), count + 1, count + 1), 1e100)
        bordered[:, -1, :-1] = rows.y  # Its factor's last row is then the whitened readings.
        bordered[:, :-1, :-1] = (
            self.between(own, own)
            + noise * noise.mT * (rows.row[:, None] == rows.row)
            + size["group"] * (rows.group[:, None] == rows.group)
        )
        diagonal = np.einsum("kii->ki", bordered)[:, :-1]
        diagonal += _JITTER * count * diagonal + size["slope noise"][:, 0] * rows.step**2
        factors = np.linalg.cholesky(bordered)
        return factors[:, :-1, :-1], factors[:, -1, :-1]

    def _trend(self, a: Points) -> Numbers:
        x = a.x / np.sqrt(a.x.shape[1])
        terms = {"rho": a.cheap[:, None], "shift": a.slopes, "line": x}
        terms["parabola"] = np.hstack([x, x * a.x])
        parts = [np.sqrt(self.size[name]) * each for name, each in terms.items()]
        return np.concatenate([np.full_like(parts[0], 3.0), *parts], axis=2)


class Estimate(NamedTuple):
    """The mean and the variance of the function at some points, and the variance of the noise."""

    mean: Numbers
    variance: Numbers
    noise: Numbers


def cokriged(points: Points, rows: Readings, wanted: Points, seed: int) -> tuple[Estimate, float]:
    """Return what readings in a random order say of the `wanted` points, and the log evidence."""
    rows, found = rows.take(slice(MOST_READINGS)), []
    draws, evidence = _drawn(points, rows, np.random.default_rng(seed))
    for draw in draws:
        kernel = Kernels(draw[None])
        (factor,), (whitened,) = kernel.factors(points, rows)
        prior, (mean, known) = kernel.variances(wanted)[0], np.empty((2, len(wanted.x)))
        for block in (slice(start, start + _BLOCK) for start in range(0, len(mean), _BLOCK)):
            shared = kernel.between(points.take(rows.places), wanted.take(block))[0]
            pulls = scipy.linalg.solve_triangular(factor, shared, lower=True)
            mean[block], known[block] = whitened @ pulls, np.sum(pulls**2, axis=0)
        noise = kernel.size["noise"] + kernel.size["group"] * np.isfinite(rows.group).any()
        variance = np.maximum(prior - known, _JITTER * prior)
        found.append((mean, variance, np.full_like(mean, noise.item())))
    means, variances, noises = np.swapaxes(found, 0, 1)
    # A few stray kernels would decide a mean of variances, but hardly move a 95% interval.
    mean = means[(half := len(draws) // 2) :].mean(axis=0)
    spreads = np.sqrt([variances + (means - mean) ** 2, noises])[:, :half]
    return Estimate(mean, *spreads.mean(axis=1) ** 2), evidence


def _drawn(points: Points, rows: Readings, rng: np.random.Generator) -> tuple[Numbers, float]:
    """Return draws from the posterior, as many that lean to the likeliest, and the log evidence.

    The first give the variance and the rest the mean. Each stage adds weight, or else readings.
    """

    def likelihoods(draws: Numbers, count: int) -> Numbers:
        factors, whitened = Kernels(draws).factors(points, rows.take(slice(count)))
        return np.asarray(-np.sum(np.log(factors.diagonal(0, 1, 2)) + whitened**2 / 2, axis=1))

    stages = [(power, 1) for power in _POWERS]
    while stages[-1][1] * _FIRST_READINGS < len(rows.y):
        stages += [(1.0, 2 * stages[-1][1])] * 2
    stages += [(power, stages[-1][1]) for power in _LAST_POWERS]
    draws = rng.normal(size=(8 * _KERNELS, len(_PRIOR) + points.x.shape[1]))
    logs, evidence = np.zeros(len(draws)), 0.0
    for power, growth in stages:
        count, kept = growth * _FIRST_READINGS, max(2 * _KERNELS // max(growth, 2), 2)
        earlier, logs = logs, power * likelihoods(draws, count)
        total = np.logaddexp.reduce(logs - earlier)
        gain = total - np.log(len(draws))
        chosen = np.searchsorted(
            np.cumsum(np.exp(logs - earlier - total)), (np.arange(kept) + 0.5) / kept
        )
        draws, logs = draws[chosen], logs[chosen]
        for _ in range(4 * _MOVES // max(growth, 4)):
            # About three numbers move, in a way that leaves their prior as it is.
            stride = np.exp(rng.uniform(-2.5, 0, (kept, 1)))
            stride = stride * (rng.random(draws.shape) < 3 / draws.shape[1])
            moved = np.sqrt(1 - stride**2) * draws + stride * rng.normal(size=draws.shape)
            theirs = power * likelihoods(moved, count)
            accepted = np.log(rng.random(kept)) < theirs - logs
            draws[accepted], logs[accepted] = moved[accepted], theirs[accepted]
        if power <= 1:
            fair, evidence = draws, evidence + gain
    return np.vstack([fair, draws]), evidence
