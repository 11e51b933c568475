"""Surrogates from 15 costly runs and 50 to 200 cheap ones, beside SMT's multi-fidelity kriging.

    python benchmarks/cheap_runs.py
    python benchmarks/cheap_runs.py --fresh --first-seed 20
    python benchmarks/cheap_runs.py --useless

An error is the test RMSE over the costly model's standard deviation. The claims, in geometric mean:
with cheap runs it is at most a fifth of that on the costly runs alone, and no more than MFK's; and
useless cheap runs leave it as it was. Designs are Latin hypercubes, nested for odd seeds.

The pairs are as the documentation of the package mf2 gives them, and it credits these sources:

- Currin, both of Park's and the borehole: Xiong, Qian and Wu (2013), Technometrics 55, 37-46.
- Branin, the six-hump camel, Bohachevsky, Booth and Himmelblau: Dong, Song, Wang and others (2015),
  Structural and Multidisciplinary Optimization 51, 1267-1280.
- Hartmann: Park, Haftka and Kim (2016), Remarks on multi-fidelity surrogates.

Forrester's is from Forrester, Sóbester and Keane (2007). The sines are as Emukit gives them, from
Perdikaris and others (2017), Proceedings of the Royal Society A 473, 20160751.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from claims import Scores, compare, parser_for, print_ratios, timed
from numpy import cos, exp, pi, sin
from scipy.stats import qmc

import shallows as sh

Numbers = np.typing.NDArray[np.float64]
Runs = tuple[Numbers, Numbers]


class Pair(NamedTuple):
    """Two functions of the columns of x, between these ends."""

    costly: Callable[..., Numbers]
    cheap: Callable[..., Numbers]
    low: Sequence[float]
    high: Sequence[float]


def forrester(x: Numbers) -> Numbers:
    return (6 * x - 2) ** 2 * sin(12 * x - 4)


def currin(a: Numbers, b: Numbers) -> Numbers:
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return (1 - exp(-0.5 / np.maximum(b, 1e-8))) * ratio


def blurred_currin(a: Numbers, b: Numbers) -> Numbers:
    return sum(currin(a + i, b + j) for i in (-0.05, 0.05) for j in (-0.05, 0.05)) / 4


def park_1(a: Numbers, b: Numbers, c: Numbers, d: Numbers) -> Numbers:
    return (np.sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * exp(1 + sin(c))


def rough_park_1(a: Numbers, b: Numbers, c: Numbers, d: Numbers) -> Numbers:
    return (1 + sin(a) / 10) * park_1(a, b, c, d) - 2 * a + b**2 + c**2 + 0.5


def park_2(a: Numbers, b: Numbers, c: Numbers, d: Numbers) -> Numbers:
    return 2 / 3 * exp(a + b) - d * sin(c) + c


def borehole(factor: float, term: float, *columns: Numbers) -> Numbers:
    rw, r, tu, hu, tl, hl, length, kw = columns
    log = np.log(r / rw)
    return factor * tu * (hu - hl) / (log * (term + 2 * length * tu / (log * rw**2 * kw) + tu / tl))


def branin(a: Numbers, b: Numbers) -> Numbers:
    bowl = (b - 5.1 * a**2 / (4 * pi**2) + 5 * a / pi - 6) ** 2
    return bowl + 10 * (1 - 1 / (8 * pi)) * cos(a) + 10 - 22.5 * b


def camel(a: Numbers, b: Numbers) -> Numbers:
    return 4 * a**2 - 2.1 * a**4 + a**6 / 3 + a * b - 4 * b**2 + 4 * b**4


def hartmann(depths: list[float], decay: Callable[..., Numbers], *columns: Numbers) -> Numbers:
    widths = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    distances = np.sum(widths * (np.transpose(columns)[:, None] - np.divide(centres, 1e4)) ** 2, 2)
    return -(2.58 + decay(-distances) @ depths) / 1.94


def bohachevsky(a: Numbers, b: Numbers) -> Numbers:
    return a**2 + 2 * b**2 - 0.3 * cos(3 * pi * a) - 0.4 * cos(4 * pi * b) + 0.7


def booth(a: Numbers, b: Numbers) -> Numbers:
    return (a + 2 * b - 7) ** 2 + (2 * a + b - 5) ** 2


def himmelblau(a: Numbers, b: Numbers) -> Numbers:
    return (a**2 + b - 11) ** 2 + (b**2 + a - 7) ** 2


PROBLEMS = {
    "Forrester": Pair(forrester, lambda x: forrester(x) / 2 + 10 * x - 10, [0], [1]),
    "sines": Pair(
        lambda x: (x - 2**0.5) * sin(8 * pi * x) ** 2, lambda x: sin(8 * pi * x), [0], [1]
    ),
    "Currin": Pair(currin, blurred_currin, [0] * 2, [1] * 2),
    "Branin": Pair(
        branin, lambda a, b: branin(0.7 * a, 0.7 * b) + 20 * (0.9 + a) ** 2 - 50, [-5, 0], [10, 15]
    ),
    "camel": Pair(camel, lambda a, b: camel(0.7 * a, 0.7 * b) + a * b - 15, [-2] * 2, [2] * 2),
    "Park 1": Pair(park_1, rough_park_1, [0] * 4, [1] * 4),
    "Park 2": Pair(park_2, lambda *x: 1.2 * park_2(*x) - 1, [0] * 4, [1] * 4),
    "Hartmann": Pair(
        partial(hartmann, [1, 1.2, 3, 3.2], exp),
        partial(hartmann, [0.5, 0.5, 2, 4], lambda v: (exp(-4 / 9) * (1 + (v + 4) / 9)) ** 9),
        [0.1] * 6,
        [1] * 6,
    ),
    "borehole": Pair(
        partial(borehole, 2 * pi, 1),
        partial(borehole, 5, 1.5),
        [0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045],
    ),
}
FRESH = {
    "Bohachevsky": Pair(
        bohachevsky, lambda a, b: bohachevsky(0.7 * a, b) + a * b - 12, [-5] * 2, [5] * 2
    ),
    "Booth": Pair(
        booth, lambda a, b: booth(0.4 * a, b) + 1.7 * a * b - a + 2 * b, [-10] * 2, [10] * 2
    ),
    "Himmelblau": Pair(
        himmelblau,
        lambda a, b: himmelblau(0.5 * a, 0.8 * b) + b**3 - (a + 1) ** 2,
        [-4] * 2,
        [4] * 2,
    ),
}


def runs_of(pair: Pair, seed: int, *, useless: bool) -> tuple[Runs, Runs, Runs]:
    """Return the costly runs, the cheap ones and the test runs."""
    rng, inputs = np.random.default_rng(seed), len(pair.low)
    counts = 15, 50 * min(inputs, 4), 1000
    units = [qmc.LatinHypercube(inputs, rng=rng).random(count) for count in counts]
    if seed % 2:
        units[1][: counts[0]] = units[0]
    x, cheap_x, test_x = (qmc.scale(each, pair.low, pair.high) for each in units)
    waves = sin(units[1] @ rng.normal(0, 5 / inputs**0.5, (inputs, 2))).sum(axis=1)
    cheap_y = waves if useless else pair.cheap(*cheap_x.T)
    return (x, pair.costly(*x.T)), (cheap_x, cheap_y), (test_x, pair.costly(*test_x.T))


def kriging(costly: Runs, cheap: Runs, seed: int) -> Callable[[Numbers], Numbers]:
    from smt.applications import MFK

    model = MFK(theta0=[1.0] * costly[0].shape[1], seed=seed, print_global=False)
    model.set_training_values(*cheap, name=0)
    model.set_training_values(*costly)
    with warnings.catch_warnings(action="ignore"):
        model.train()
    return lambda x: model.predict_values(x)[:, 0]


METHODS: dict[str, Callable[[Runs, Runs, int], Any]] = {
    "alone": lambda costly, _, seed: sh.fit(*costly, seed=seed),
    "low_fidelity": lambda costly, cheap, seed: sh.fit(*costly, low_fidelity=cheap, seed=seed),
    "MFK": kriging,
}


def measure(method: str, problem: str, seed: int, *, first: int, useless: bool) -> Scores:
    costly, cheap, (x, y) = runs_of((PROBLEMS | FRESH)[problem], first + seed, useless=useless)
    model, seconds = timed(METHODS[method], costly, cheap, first + seed)
    scores = {"error": np.sqrt(np.mean((model(x) - y) ** 2)) / y.std()}
    if method == "low_fidelity":
        low, high = model.interval(x)
        scores["95% covers"] = np.mean((low <= y) & (y <= high))
        scores["used"] = "was not used" not in str(model.record.plan)
    return scores | {"seconds": seconds}


def main() -> None:
    parser = parser_for(__doc__, METHODS, PROBLEMS, FRESH)
    parser.add_argument("--first-seed", type=int, default=0, help="the defaults saw 0 to 13")
    parser.add_argument("--useless", action="store_true", help="unrelated waves for cheap values")
    arguments = parser.parse_args()
    run = partial(measure, first=arguments.first_seed, useless=arguments.useless)
    print_ratios(compare(arguments, run), "low_fidelity")


if __name__ == "__main__":
    main()
