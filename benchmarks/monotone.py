"""Scarce, noisy rows of functions that only rise or only fall with some inputs, beside CatBoost.

    python benchmarks/monotone.py
    python benchmarks/monotone.py --fresh --methods plain monotone

An error is the RMSE from the noise-free function, over that function's standard deviation. A test
row goes the wrong way if its prediction does, when some constrained input grows by a hundredth of
its range. Functions with no source beside them were made up for this benchmark. CatBoost's
settings are the best of a few that were tried on the first set of problems.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from claims import Scores, compare, parser_for, print_ratios, timed
from real_data import Split
from scipy.special import expit
from simulators import SIMULATORS, TEST_RUNS, UNIT, Numbers, friedman

import shallows as sh


class Problem(NamedTuple):
    """A function of some inputs' columns, and the sign of its slope in those that have one."""

    function: Callable[..., Numbers]
    ranges: Sequence[tuple[float, float]]
    monotone: dict[int, int]
    rows: int
    noise: float
    """Its standard deviation, over the function's."""

    def split(self, seed: int) -> Split:
        """Return uniform rows with noise to train on, and rows without it to test on."""
        rng, (low, high) = np.random.default_rng(seed), np.transpose(self.ranges)
        x, test_x = (rng.uniform(low, high, (rows, len(low))) for rows in (self.rows, TEST_RUNS))
        y, test_y = self.function(*x.T), self.function(*test_x.T)
        return Split(x, y + self.noise * test_y.std() * rng.normal(size=len(y)), test_x, test_y)


def dose_response(dose, age):
    """Hill's (1910) curve, with a half-way dose that grows with age."""
    return dose**3 / (dose**3 + (1 + age / 40) ** 3)


def staircase(a):
    return expit(60 * (a - 0.25)) + 2 * expit(60 * (a - 0.7))


def limiting_factor(a, b, c):
    """Liebig's law of the minimum."""
    return np.minimum(np.minimum(a, 1.5 * b), 0.2 + c)


def seasonal_demand(price, season, promotion):
    return np.exp(-1.5 * price) * (2 + np.sin(2 * np.pi * season)) + 0.5 * np.sqrt(promotion)


def threshold(a, b, *_):
    return 1.0 * (a - b > 0.1) + 0.3 * a


def inhibited_enzyme(substrate, inhibitor, acidity):
    """Michaelis and Menten's (1913) rate with a competitive inhibitor, and a best pH."""
    return substrate / (1 + inhibitor + substrate) * np.exp(-((acidity - 7) ** 2) / 4)


def production(labour, capital, land):
    """Cobb and Douglas's (1928) function, with a third factor."""
    return labour**0.5 * capital**0.3 * land**0.2


def turbine(wind, density):
    """A power curve: nothing, then cubic, then the rated power."""
    return np.clip(density * (wind**3 - 27) / 1700, 0, 1)


def terraces(a, b, c):
    return np.floor(3 * a) - np.floor(2 * b) + np.cos(2 * np.pi * c) / 2


def published(name: str, monotone: dict[int, int], rows: int, noise: float) -> Problem:
    return Problem(SIMULATORS[name].function, SIMULATORS[name].ranges, monotone, rows, noise)


PROBLEMS = {
    "saturation": Problem(lambda a: 1 - np.exp(-8 * a), [UNIT], {0: 1}, 30, 0.4),
    "dose": Problem(dose_response, [(0, 10), (20, 80)], {0: 1, 1: -1}, 40, 0.3),
    "staircase": Problem(staircase, [UNIT], {0: 1}, 60, 0.3),
    "minimum": Problem(limiting_factor, [UNIT] * 3, {0: 1, 1: 1, 2: 1}, 60, 0.3),
    "demand": Problem(seasonal_demand, [UNIT] * 3, {0: -1, 2: 1}, 80, 0.3),
    "threshold": Problem(threshold, [UNIT] * 4, {0: 1, 1: -1}, 100, 0.3),
    "friedman": Problem(friedman, [UNIT] * 5, {3: 1, 4: 1}, 120, 0.3),  # Friedman et al. (1983)
    # Harper and Gupta (1983)
    "borehole": published("borehole", dict(enumerate([1, -1, 1, 1, 1, -1, -1, 1])), 40, 0.3),
}
FRESH = {
    "hinge": Problem(lambda a: -(np.maximum(a - 0.6, 0) ** 2), [UNIT], {0: -1}, 40, 0.3),
    "enzyme": Problem(inhibited_enzyme, [(0, 10), (0, 5), (4, 10)], {0: 1, 1: -1}, 80, 0.25),
    "production": Problem(production, [UNIT] * 3, {0: 1, 1: 1, 2: 1}, 30, 0.4),
    "turbine": Problem(turbine, [(0, 20), (0.9, 1.3)], {0: 1, 1: 1}, 50, 0.2),
    "terraces": Problem(terraces, [UNIT] * 3, {0: 1, 1: -1}, 120, 0.3),
    # Forrester et al. (2008). The sweep is free.
    "wing": published("wing", dict.fromkeys([0, 1, 2, 4, 5, 7, 8, 9], 1) | {6: -1}, 50, 0.3),
}


def catboost(x: Numbers, y: Numbers, monotone: dict[int, int], seed: int) -> Any:
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(
        monotone_constraints=monotone,
        depth=4,
        iterations=300,
        learning_rate=0.05,
        random_seed=seed,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    ).fit(x, y)
    return lambda x: model.predict(x, thread_count=1)


METHODS: dict[str, Callable[..., Any]] = {
    "plain": lambda x, y, monotone, seed: sh.fit(x, y, seed=seed),
    "monotone": lambda x, y, monotone, seed: sh.fit(x, y, monotone=monotone, seed=seed),
    "CatBoost": catboost,
}


def measure(method: str, name: str, seed: int) -> Scores:
    problem = (PROBLEMS | FRESH)[name]
    x, y, test_x, truth = problem.split(seed)
    model, seconds = timed(METHODS[method], x, y, problem.monotone, seed)
    predicted, steps = model(test_x), np.diag(np.ptp(problem.ranges, axis=1) / 100)
    rises = [sign * (model(test_x + steps[i]) - predicted) for i, sign in problem.monotone.items()]
    return {
        "error": np.sqrt(np.mean((predicted - truth) ** 2)) / truth.std(),
        "wrong way": np.mean(np.min(rises, axis=0) < -1e-9 * truth.std()),  # More than rounding.
        "seconds": seconds,
    }


def main() -> None:
    arguments = parser_for(__doc__, METHODS, PROBLEMS, FRESH).parse_args()
    print_ratios(compare(arguments, measure), "monotone")


if __name__ == "__main__":
    main()
