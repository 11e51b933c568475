"""Dates get the day of the month where the rows show it, and only there."""

import numpy as np
import pandas as pd
import pytest

import shallows as sh

DATES = pd.date_range("2023-01-10", periods=520)
X, STEPS, PAST = pd.DataFrame({"date": DATES}), np.arange(520), slice(400)
RNG = np.random.default_rng(0)
NOISE = RNG.normal(0, 0.2, 520)


@pytest.mark.tour
@pytest.mark.parametrize(
    "effect",
    [5 * (DATES.day == 1), 3 * DATES.is_month_end - 2 * (DATES.day == 15), DATES.day.values / 10],
    ids=["first", "last and fifteenth", "slope"],
)
def test_what_recurs_each_month_is_forecast(effect):
    truth = STEPS / 200 + np.sin(2 * np.pi * STEPS / 7) + effect
    net = sh.fit(X[PAST], (truth + NOISE)[PAST], hidden=[], seed=0)
    assert not len(net.record.outliers)
    np.testing.assert_allclose(net(X), truth, atol=0.3)


@pytest.mark.once
@pytest.mark.parametrize(
    "y",
    [
        NOISE.cumsum(),
        RNG.standard_cauchy(520),
        1.0 * (RNG.random(520) < 0.05),
        np.sin(STEPS / 40),
        1.0 * STEPS,
        NOISE + 9 * (DATES.day_of_year == 121),
    ],
    ids=["drift", "heavy tails", "rare events", "exact curve", "exact line", "holiday"],
)
def test_a_table_without_such_an_effect_gets_no_input_for_it(y):
    sh.train(net := sh.Network([1, 1]), X, y, epochs=0, loss="mse")
    assert not net.input_scaling.of_kind("day").any()


@pytest.mark.once
def test_a_monotone_date_stays_so():
    y = STEPS / 100 + 5 * (DATES.day == 1) + NOISE
    assert (np.diff(sh.fit(X, y, hidden=[], loss="mse", monotone={"date": 1})(X)) > 0).all()
