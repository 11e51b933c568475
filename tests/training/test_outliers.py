"""Which targets are set aside, which are kept, and which are only named."""

import numpy as np
import pytest
from cases import NOISE, measured, rmse, surface

from shallows.inference.outliers import find_outliers

pytestmark = pytest.mark.once


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def found(x, y):
    """Return the rows that are set aside, and the doubtful ones."""
    masks = find_outliers(x, np.asarray(y, dtype=float).reshape(len(y), -1))
    return tuple(np.flatnonzero(mask.any(axis=1)).tolist() for mask in masks)


@pytest.mark.parametrize("has_inputs", [True, False])
@pytest.mark.parametrize(
    "codes",
    [
        {},
        {17: -999},
        dict.fromkeys([5, 150, 299], -999),
        {3: 1e12, 40: -999},
        {3: 999, 4: -999, 5: 65535, 6: 1e30, 7: 1e30},
        dict.fromkeys(range(100, 130), 9999),
    ],
)
def test_codes_are_set_aside_even_in_neighbouring_rows(rng, codes, has_inputs):
    x, y = measured(rng)
    x, y = x[np.argsort(x[:, 2])], y[np.argsort(x[:, 2])]
    y[list(codes)] = list(codes.values())
    assert found(x if has_inputs else None, y) == (list(codes), [])


def test_a_code_is_found_among_three_rows():
    assert found(None, [1.2, -999, 0.4]) == ([1], [])
    assert found(None, [1.0, 1.001, 2.0]) == ([], [])


def test_the_response_to_an_impulse_is_no_code(rng):
    y = np.convolve(np.arange(200) % 50 == 10, [0, 2, 1])[:200] + rng.normal(0, 0.001, 200)
    assert found(None, y) == ([], [])


@pytest.mark.parametrize("rows", [60, 300, 2000])
@pytest.mark.parametrize("slips", [[1.5], [8], [3, -2.5]])
def test_slips_are_set_aside_and_no_other_rows(rng, rows, slips):
    x, y = measured(rng, rows)
    y[: len(slips)] += slips
    assert found(x, y) == (list(range(len(slips))), [])


def test_so_is_a_slip_on_the_highest_row(rng):
    x, y = measured(rng)
    y[y.argmax()] += 1.5
    assert found(x, y) == ([y.argmax()], [])


def test_so_are_slips_of_many_sizes(rng):
    x, y = measured(rng)
    y[:5] += [-60, -28, 10, 25, 4]
    assert found(x, y) == ([0, 1, 2, 3, 4], [])


def test_any_one_value_in_scattered_rows_is_a_code(rng):
    x, y = measured(rng)
    y[::10] = -50
    assert found(x, y) == (list(range(0, 300, 10)), [])


def test_cauchy_noise_is_trimmed_enough_for_least_squares(rng):
    x = rng.uniform(size=(300, 3))
    y = surface(x) + NOISE * rng.standard_cauchy(300)
    kept = np.delete(np.arange(300), found(x, y)[0])
    powers = np.column_stack([np.ones(300), *(x**power for power in range(1, 6))])
    assert len(kept) > 250
    assert rmse(powers @ np.linalg.lstsq(powers[kept], y[kept])[0], surface(x)) < 0.05


def test_a_narrow_peak_is_kept_beside_a_code(rng):
    x, y = measured(rng)
    y += 10 * np.exp(-(((x[:, 0] - 0.5) / 0.02) ** 2))
    y[7] = -999
    assert found(x, y) == ([7], [])


@pytest.mark.parametrize("value", [-999, 7])
def test_replicates_contradict_one_of_their_number(rng, value):
    x = np.tile(rng.uniform(size=(60, 3)), (3, 1))
    y = surface(x) + rng.normal(0, NOISE, 180)
    y[70] = value
    assert found(x, y) == ([70], [])


def test_copies_of_a_slip_do_not_support_it(rng):
    x, y = measured(rng, 60)
    y[4] += 8
    order = rng.permutation(2400) % 60
    assert found(x[order], y[order]) == (np.flatnonzero(order == 4).tolist(), [])


@pytest.mark.parametrize("seed", [4, 14, 44, 55])
def test_the_steep_and_lonely_end_of_a_few_exact_runs_is_kept(seed):
    x = np.random.default_rng(seed).uniform(size=(20, 1))
    assert found(x, np.exp(-4 * x) * np.cos(15 * x))[0] == []


def test_each_output_is_judged_on_its_known_cells(rng):
    x, y = measured(rng)
    y = np.c_[y, 2 - surface(x) + rng.normal(0, NOISE, 300), np.full(300, np.nan), np.ones(300)]
    y[::3, 1] = np.nan
    y[4, 1] += 3
    assert np.argwhere(find_outliers(x, y)[0]).tolist() == [[4, 1]]


def test_units_and_a_jitter_change_nothing(rng):
    x, y = measured(rng)
    y[4] += 1.5
    assert found(x + rng.normal(0, 1e-9, x.shape), 1e-6 * y + 1) == ([4], [])


def test_spectral_lines_are_kept(rng):
    y = rng.normal(0, 0.02, 400)
    for start, height in (60, 5), (210, 3), (333, 8):
        y[start : start + 5] += height * np.array([0.15, 0.6, 1, 0.6, 0.15])
    assert found(np.linspace(0, 1, 400)[:, None], y) == ([], [])


@pytest.mark.parametrize("scatter", [0, 1])
def test_a_failure_corner_is_kept(rng, scatter):
    x, y = measured(rng)
    y[np.argsort(x[:, 0] + x[:, 1])[-4:]] = rng.normal(50, scatter, 4)
    assert found(x, y) == ([], [])


@pytest.mark.parametrize("columns", [[0, 1], [1, 2], [0, 1, 2]])
def test_a_corner_of_two_rows_is_nearly_always_kept_and_two_like_slips_seldom_are(columns):
    corners = slips = 0
    for seed in range(10):
        x, y = measured(np.random.default_rng(seed), 150)
        order = np.argsort(np.argsort(x[:, columns].sum(axis=1)))
        corners += found(x, y + 5 * (order < 2))[0] == []
        slips += found(x, y + 5 * (np.arange(150) < 2))[0] == [0, 1]
    assert min(corners, slips) >= 9


@pytest.mark.parametrize("rows", [1, 2])
def test_a_rare_category_is_kept(rng, rows):
    (x, y), category = measured(rng), rng.integers(4, size=300)
    category[:rows] = 4
    y[:rows] += 100
    sources = np.array([0, 1, 2, 3, 3, 3, 3, 3])
    assert not np.any(find_outliers(np.c_[x, np.eye(5)[category]], y[:, None], sources))


def test_a_monthly_spike_is_kept_and_is_doubtful_only_if_no_input_explains_it(rng):
    day = np.arange(730.0)
    y = np.sin(day / 58) + rng.normal(0, 0.1, 730) + 10 * (day % 30 == 0)
    assert found(np.c_[day, day % 30, day % 7], y) == ([], [])
    set_aside, doubtful = found(day[:, None], y)
    assert not set_aside
    assert len(doubtful) > 20
    assert {*doubtful} <= {*range(0, 730, 30)}


DRAWS = {
    "densities": lambda rng, x, f: 100 - rng.lognormal(2 * x - 1, 1.3).clip(0, 60),
    "skewed noise": lambda rng, x, f: rng.lognormal(f / 2),
    "skewed signal": lambda rng, x, f: rng.lognormal(1.5 * f, 0.3),
    "counts": lambda rng, x, f: rng.poisson(np.exp(1.5 * f - 2)),
    "claims": lambda rng, x, f: rng.binomial(1, 0.2 * x) * rng.gamma(2, 500, len(x)),
    "a rare flag": lambda rng, x, f: rng.binomial(1, 0.03, len(x)),
    "ratings": lambda rng, x, f: np.round(rng.normal(f, 0.3) + 2).clip(1, 5),
    "noise that grows with an input": lambda rng, x, f: rng.normal(f, x**2),
    "noise that grows with the target": lambda rng, x, f: np.exp(f) * rng.normal(1, 0.2, len(x)),
    "a step": lambda rng, x, f: f + 3 * (x > 0.5),
    "a pole": lambda rng, x, f: f / (x + 0.001),
    "an exact peak": lambda rng, x, f: np.exp(-2000 * (x - 0.5) ** 2),
}


@pytest.mark.parametrize("rows", [40, 300])
@pytest.mark.parametrize("name", DRAWS)
def test_real_tails_are_kept(rng, name, rows):
    x = rng.uniform(size=(rows, 3))
    y = DRAWS[name](rng, x[:, 0], surface(x))
    assert found(x, y) == found(None, y) == ([], [])


def test_an_exact_signal_with_heavy_tails_on_both_sides_is_kept(rng):
    x = rng.normal(size=(120, 3))
    assert found(x, x.prod(axis=1) * x[:, 1]) == ([], [])


def test_exact_curves_are_kept(rng):
    x, time = rng.uniform(size=(120, 3)), np.linspace(0, 10, 100)
    y = (1 + x[:, :1]) * np.exp(-x[:, 1:2] * time) * np.cos((1 + 3 * x[:, 2:]) * time)
    assert found(x, y) == ([], [])
