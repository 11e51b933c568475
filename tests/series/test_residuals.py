"""The tests of errors raise false alarms as often as they say, and find what is there."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from shallows.series.residuals import residuals_of

pytestmark = pytest.mark.once


def coloured(noise, pole):
    return signal.lfilter([1], [1, -pole], noise, axis=0)


def test_correlations_and_ljung_box_follow_their_definitions(rng):
    e, u = (each - each.mean() for each in rng.normal(size=(2, 200)))
    found, middle = residuals_of(3 * e[:, None] + 1, u[:, None]), slice(174, 225)
    auto = np.correlate(e, e, "full")[middle] / (e @ e)
    assert_allclose(found.autocorrelation[0], auto)
    cross = np.correlate(e, u, "full")[middle] / np.sqrt((e @ e) * (u @ u))
    assert_allclose(found.cross_correlation[0, 0], cross)
    q = 200 * 202 * np.sum(auto[26:] ** 2 / (200 - np.arange(1, 26)))
    assert_allclose(found.whiteness, stats.chi2.sf(q, 25))


@pytest.mark.parametrize("case", ["steps", "coloured", "feedback", "gaps"])
def test_false_alarms_come_one_time_in_twenty(case):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(300):
        e, u = rng.normal(size=(2, 400, 1))
        u = np.repeat(u[:40], 10, axis=0) if case == "steps" else coloured(u, 0.9)
        e = coloured(e, 0.8) if case == "coloured" else e
        u = u - coloured(e, 0.9) if case == "feedback" else u
        e[rng.random(400) < 0.2 * (case == "gaps")] = np.nan
        found = residuals_of(e, u)
        auto = np.abs(found.autocorrelation[0, 26:]) > found.autocorrelation_band[0, 26:]
        cross = np.abs(found.cross_correlation[0, 0, 26:]) > found.cross_correlation_band[0, 0]
        alarms.append(
            [found.whiteness < 0.05, auto.mean(), found.independence < 0.05, cross.mean()]
        )
    rates = np.mean(alarms, axis=0)
    if case == "coloured":
        assert rates[0] == 1
        rates = rates[2:]
    assert_allclose(rates, 0.05, atol=0.035)  # That is 2.8 standard errors of a rate.


def test_a_missed_input_is_found_at_its_lag(rng):
    e, u = rng.normal(size=(2, 400, 2))
    e[7:, 1] += 0.5 * u[:-7, 0]
    found = residuals_of(e, u)
    assert found.lags[found.cross_correlation[1, 0].argmax()] == 7
    assert (found.independence_each < 1e-4).tolist() == [[False, False], [True, False]]
    assert found.independence == 4 * found.independence_each[1, 0]


@pytest.mark.parametrize("errors", [np.zeros(50), np.full(50, np.nan), np.arange(4.0), np.empty(0)])
def test_errors_that_say_nothing_give_nan(errors, rng):
    found = residuals_of(errors[:, None], rng.normal(size=(len(errors), 1)))
    assert np.isnan([found.whiteness, found.independence]).all()


@pytest.mark.parametrize("inputs", [0, 1])
def test_inputs_that_are_absent_or_constant_give_nan(inputs, rng):
    found = residuals_of(rng.normal(size=(50, 1)), np.ones((50, inputs)))
    assert np.isnan(found.independence)
    assert 0 < found.whiteness < 1
