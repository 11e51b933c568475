"""Training on equations in the outputs and their slopes."""

import numpy as np
import pytest
from cases import rmse

import shallows as sh
from shallows.trainers import Adam

TIMES = np.linspace(0, 3, 40)
DECAY = sh.Equation(lambda xp, x, y, slopes: slopes[:, :, 0] + y, at=TIMES)


@pytest.mark.parametrize(
    ("trainer", "epochs", "tolerance"),
    [("auto", 40, 2e-3), ("lm", 40, 2e-3), ("lbfgs", 200, 0.02), (Adam(0.02), 150, 0.1)],
    ids=["auto", "lm", "lbfgs", "adam"],
)
def test_an_initial_value_and_an_equation_are_enough(trainer, epochs, tolerance):
    net = sh.Network([1, 6, 1], seed=0)
    sh.train(net, [0.0], [5.0], equations=[DECAY], trainer=trainer, epochs=epochs)
    np.testing.assert_allclose(net(TIMES), 5 * np.exp(-TIMES), atol=5 * tolerance)


@pytest.mark.once
@pytest.mark.slow
def test_fit_solves_a_nonlinear_equation_in_large_units_to_five_digits():
    pd = pytest.importorskip("pandas")
    days = pd.DataFrame({"day": np.linspace(0, 200, 80)})
    logistic = sh.Equation(lambda xp, x, y, s: s[:, :, 0] - 0.05 * y * (1 - y / 1e4), at=days)
    net = sh.fit(days[:1], [500.0], equations=[logistic], seed=0)
    exact = 1e4 / (1 + 19 * np.exp(-0.05 * days["day"]))
    assert np.abs(net(days) - exact).max() < 1e-5 * 1e4


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.parametrize(
    ("rate", "solution", "end"),
    [
        (lambda xp, y: y, np.exp, 8),
        (lambda xp, y: -xp.sqrt(y) / 2, lambda t: (2 - t / 4) ** 2, 7),
    ],
    ids=["three thousandfold growth", "a root that must stay defined"],
)
def test_the_fit_follows_the_solution_through_the_initial_value(rate, solution, end):
    times = np.linspace(0, end, 80)
    equation = sh.Equation(lambda xp, x, y, slopes: slopes[:, :, 0] - rate(xp, y), at=times)
    net = sh.fit([0.0], [solution(0.0)], equations=[equation], seed=0)
    np.testing.assert_allclose(net(times), solution(times), atol=1e-4 * solution(times).max())


@pytest.mark.once
def test_a_system_may_return_its_equations_as_a_tuple():
    circle = sh.Equation(lambda xp, x, y, s: (s[:, 0, 0] - y[:, 1], s[:, 1, 0] + y[:, 0]), at=TIMES)
    net = sh.fit([0.0], [[0.0, 1.0]], equations=[circle], members=1, epochs=60, seed=0)
    np.testing.assert_allclose(net(TIMES), np.c_[np.sin(TIMES), np.cos(TIMES)], atol=1e-3)


@pytest.mark.once
@pytest.mark.slow
def test_an_equation_carries_noisy_rows_beyond_their_range(rng):
    x = rng.uniform(0, 1, 30)
    y = 5 * np.exp(-x) + rng.normal(0, 0.2, 30)
    net = sh.fit(x, y, equations=[DECAY], seed=0)
    assert rmse(net(TIMES), 5 * np.exp(-TIMES)) < 0.06
    np.testing.assert_allclose(net.jacobian(TIMES)[:, 0, 0], -net(TIMES), atol=0.01)
    assert net.predict(x, return_std=True)[1].mean() == pytest.approx(0.2, rel=0.35)


@pytest.mark.once
def test_an_equation_may_hold_an_array_that_matches_its_points(rng):
    forcing = np.cos(TIMES)
    forced = sh.Equation(lambda xp, x, y, slopes: slopes[:, 0, 0] - forcing, at=TIMES)
    net, x = sh.Network([1, 6, 1], seed=0), np.linspace(0, 0.5, 20)
    sh.train(net, x, np.sin(x), equations=[forced], trainer=Adam(0.02, batch_size=5), epochs=100)
    assert rmse(net(TIMES), np.sin(TIMES)) < 0.1


@pytest.mark.once
@pytest.mark.parametrize(
    ("f", "at", "message"),
    [
        (lambda xp, x, y, s: s[:, 0, 0] + y, TIMES, r"returns the shape \(40, 40\)"),
        (lambda xp, x, y, s: xp.sum(y), TIMES, r"returns the shape \(\)"),
        (lambda xp, x, y, s: y / x, TIMES, "not finite at its point 0"),
        (lambda xp, x, y, s: y, np.ones((4, 2)), r"equations\[0\].at has shape \(4, 2\)"),
        (lambda xp, x, y, s: y, [0, np.nan], "no gaps"),
    ],
)
def test_a_bad_equation_is_refused(f, at, message):
    with pytest.raises(ValueError, match=message):
        sh.fit([0.0], [1.0], equations=[sh.Equation(f, at=at)])


@pytest.mark.once
def test_an_equation_needs_its_four_arguments():
    with pytest.raises(TypeError, match=r"\(xp, x, y, slopes\)"):
        sh.Equation(lambda x, y: y, at=TIMES)
