"""Whether one-step errors are white, and independent of the inputs before them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from shallows.backend import Numbers

_ROWS_PER_LAG = 5
"""A short record is tested at fewer lags, so that the tests' distributions still hold."""
_ROWS_AT_ONCE = 1 << 14


@dataclass(frozen=True, eq=False)
class Residuals:
    """Correlations of errors, and tests of them. What cannot be worked out is NaN.

    Attributes
    ----------
    lags : ndarray
        From the most negative to the most positive. At k, an error is paired with k rows before.
    autocorrelation, autocorrelation_band : ndarray
        Outputs by lags. White errors lie within plus and minus the band at 95% of the lags.
    cross_correlation : ndarray
        Outputs by inputs by lags.
    cross_correlation_band : ndarray
        Outputs by inputs. It allows for the autocorrelation of both, by Bartlett's formula.
    whiteness_each : ndarray
        For each output, the p-value of Ljung and Box's test.
    independence_each : ndarray
        Outputs by inputs: the p-value of Granger's F-test of whether earlier inputs tell more of an
        error than earlier errors do. Later inputs are left out, as feedback ties them to it.
    """

    lags: Numbers
    autocorrelation: Numbers
    autocorrelation_band: Numbers
    cross_correlation: Numbers
    cross_correlation_band: Numbers
    whiteness_each: Numbers
    independence_each: Numbers

    @property
    def whiteness(self) -> float:
        """One p-value for all outputs. A small one says that earlier errors predict later ones."""
        return _bonferroni(self.whiteness_each)

    @property
    def independence(self) -> float:
        """One p-value for all pairs. A small one says that some effect of an input is missed."""
        return _bonferroni(self.independence_each)


def residuals_of(errors: Numbers, inputs: Numbers, lags: int = 25) -> Residuals:
    """Correlate and test errors and inputs, each rows by columns, with NaN for what does not count.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 300, 1))
    >>> residuals_of(noise, x).independence > 0.05
    True
    >>> residuals_of(noise + np.roll(x, 3), x).independence < 0.001
    True
    """
    outputs, width, span = errors.shape[1], inputs.shape[1], 2 * lags + 1
    auto, auto_band = np.full((2, outputs, span), np.nan)
    cross, whiteness = np.full((outputs, width, span), np.nan), np.full(outputs, np.nan)
    cross_band, independence = np.full((2, outputs, width), np.nan)
    # Bartlett's sum is tapered over more lags in a longer record, so that it converges.
    reach = max(lags, int(3 * np.sqrt(len(errors))))
    taper = np.bartlett(2 * reach + 1)
    for i, (e, counts) in enumerate(map(_standardised, errors.T)):
        if not e.any():
            continue
        n, pairs = counts.sum(), np.abs(np.round(_lagged_sums(counts, counts, lags)))
        auto[i], variance = _lagged_sums(e, e, lags) / n, pairs / (n * (n + 2.0))
        auto_band[i] = 1.96 * np.sqrt(variance)
        tested = lags + 1 + np.flatnonzero(pairs[lags + 1 :])[: n // _ROWS_PER_LAG]
        if len(tested):
            ljung_box = np.sum(auto[i, tested] ** 2 / variance[tested])
            whiteness[i] = scipy.special.chdtrc(len(tested), ljung_box)
        for j, (u, is_known) in enumerate(map(_standardised, inputs.T)):
            if u.any():
                cross[i, j] = _lagged_sums(e, u, lags) / n
                products = _lagged_sums(e, e, reach) * _lagged_sums(u, u, reach) / is_known.sum()
                cross_band[i, j] = 1.96 * np.sqrt(taper @ products) / n
                independence[i, j] = _granger(e, u, counts, min(lags, n // _ROWS_PER_LAG))
    shifts = np.arange(-lags, lags + 1.0)
    return Residuals(shifts, auto, auto_band, cross, cross_band, whiteness, independence)


def _standardised(column: Numbers) -> tuple[Numbers, Numbers]:
    """Return a column with a mean of 0 and a variance of 1, and 0 in its gaps; and what counts."""
    counts, values = np.isfinite(column), np.zeros(len(column))
    if len(known := column[counts]) and np.ptp(known):
        known = known / np.abs(known).max()
        values[counts] = (known - known.mean()) / known.std()
    return values, counts.astype(np.int64)


def _lagged_sums(a: Numbers, b: Numbers, lags: int) -> Numbers:
    """Return the sum of ``a[t] * b[t - k]`` for each k from `-lags` to `lags`."""
    size = scipy.fft.next_fast_len(len(a) + lags, real=True)
    sums = scipy.fft.irfft(scipy.fft.rfft(a, size) * scipy.fft.rfft(b, size).conj(), size)
    return np.asarray(sums[np.arange(-lags, lags + 1)])


def _granger(e: Numbers, u: Numbers, counts: Numbers, lags: int) -> float:
    if not lags or not len(rows := np.flatnonzero(counts[lags:])):
        return np.nan
    own, other = (sliding_window_view(each, lags + 1) for each in (e, u))
    gram = np.zeros((2 * lags + 2, 2 * lags + 2))
    for these in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
        block = np.c_[np.ones(len(these)), own[these, :-1], other[these, :-1], own[these, -1]]
        gram += block.T @ block

    def left_over(columns: int) -> tuple[float, int]:
        weights, _, rank, _ = np.linalg.lstsq(gram[:columns, :columns], gram[:columns, -1], 1e-11)
        # Less than this share is rounding, as where the errors are a pure sine.
        return max(gram[-1, -1] - weights @ gram[:columns, -1], 1e-9 * gram[-1, -1]), int(rank)

    (without, few), (both, many) = left_over(lags + 1), left_over(2 * lags + 1)
    if not (few < many < len(rows) and both):
        return np.nan
    ratio = max(without - both, 0) / (many - few) / (both / (len(rows) - many))
    return float(scipy.special.fdtrc(many - few, len(rows) - many, ratio))


def _bonferroni(p_values: Numbers) -> float:
    known = p_values[~np.isnan(p_values)]
    return min(1.0, float(len(known) * known.min())) if len(known) else np.nan
