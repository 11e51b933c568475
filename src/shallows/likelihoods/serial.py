"""Noise that persists from one row to the next, in a time series or in a table's ordered rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shallows.backend import Mask, Numbers
from shallows.likelihoods.evidence import STRONG_EVIDENCE, ridged, schwarz

_DECAYS = 0, 0.4, 0.6, 0.75, 0.85, 0.92
"""Each mean of the past is about half again as long as the one before."""
ROWS_A_LAG = 5
"""No more lags are tried than leave so many rows for each."""


def rows_alike(correlation: Any) -> Any:
    """Return how many errors in a row say no more than one, from their lag-1 correlation."""
    return np.maximum((1 + correlation) / np.maximum(1 - correlation, 1e-9), 1)


def autoregression(products: Numbers, rows: int, hints: int = 0) -> Numbers:
    """Return the mean square that whitening leaves of a signal, and then the filter's taps.

    `products` are those of the signal, any `hints`, and its lags of 1, 2 and so on, summed over so
    many rows. Schwarz's criterion says how many lags there are, and adds their cost to the mean
    square. The first may be a mean of all lags whose weights decay, as drift in white noise needs.
    """
    count = min(len(products), rows // ROWS_A_LAG)
    best, taps = math.inf, np.eye(len(products))[0]
    for decay in _DECAYS if count > hints + 1 else _DECAYS[:1]:
        basis = np.eye(len(products))
        if decay:
            basis[hints + 1 :, hints + 1 :] = np.roll(basis[hints + 1 :, hints + 1 :], 1, axis=1)
            basis[hints + 1 :, hints + 1] = decay ** np.arange(len(products) - hints - 1)
        gram, lags = basis.T @ products @ basis, np.arange(1, count)
        scores = schwarz(gram, lags, np.array([0]), rows, 1)[0]
        scores += 2 * math.log(len(_DECAYS)) * bool(decay)  # It is one of several tried.
        if scores.min() < best:
            best, used = scores.min(), lags[: scores.argmin()]
            weights = np.linalg.solve(ridged(gram, rows)[np.ix_(used, used)], gram[used, 0])
            taps = basis[:, 0] - basis[:, used] @ weights
    return np.append(np.exp(best / rows) / rows, taps)


def correlation_factors(errors: Numbers, slopes: Numbers) -> tuple[float, float]:
    """Return by how much correlation between neighbouring rows raises the noise, and the leverage.

    A fit absorbs slowly varying noise, so its errors understate that noise, and it is less sure
    than its leverage says. The noise is taken for a first-order autoregression plus white noise,
    and judged by Whittle's likelihood at the frequencies that the fit leaves alone. The whitened
    `slopes`, k by rows, tell which those are.
    """
    rows = len(errors)
    power = np.abs(np.fft.fft(errors)) ** 2 / rows
    absorbed = np.sum(np.abs(np.fft.fft(slopes)) ** 2, axis=0) / rows
    free = np.clip(1 - absorbed, 1e-3, 1)
    # A network absorbs more than its slopes say, so only frequencies that are nearly free count.
    # Beside those it was measured to leave about the cube of the share that a linear fit would.
    counts = free**8
    if not (counts.sum() > 1 and power.any()):
        return 1.0, 1.0
    restored = counts * power / (free * np.minimum(free / np.quantile(free, 0.75), 1) ** 2)

    # Noise that stays alike for more than a tenth of the rows is no different from the signal.
    rho = np.exp(-1 / np.geomspace(0.5, max(rows / 10, 0.5), 12))[:, None]
    cosines = np.cos(2 * np.pi * np.arange(rows) / rows)
    autoregressive = (1 - rho**2) / (1 + rho**2 - 2 * rho * cosines)
    white = np.array([0, 0.1, 0.5])[:, None, None]
    spectra = np.vstack([np.ones(rows), *(white + (1 - white) * autoregressive)])
    variances = (restored / spectra).sum(axis=1) / counts.sum()
    likelihoods = -(np.log(spectra) @ counts + counts.sum() * np.log(variances)) / 2
    evidence = np.logaddexp.reduce(likelihoods[1:]) - math.log(len(spectra)) - likelihoods[0]
    if evidence < STRONG_EVIDENCE:
        return 1.0, 1.0
    chances = np.exp(likelihoods - np.logaddexp.reduce(likelihoods))
    noise = chances @ variances
    leverage = (chances * variances) @ spectra @ absorbed / (noise * absorbed.sum())
    return max(1.0, float(noise * free.sum() / power.sum())), max(1.0, float(leverage))


def is_ordered(values: Numbers) -> Mask:
    """Say for each series whether neighbours are more alike than chance allows: by three sigma."""
    centred = values - values.mean(axis=-1, keepdims=True)
    products = np.sum(centred[..., 1:] * centred[..., :-1], axis=-1)
    return np.asarray(products * math.sqrt(values.shape[-1]) > 3 * np.sum(centred**2, axis=-1))
