"""Surrogates of simulators from a few runs and their gradients, beside SMT's GEKPLS and JENN.

    python benchmarks/gradients.py
    python benchmarks/gradients.py --fresh --methods plain gradients --noise 0.05

An error is the test RMSE over the simulator's standard deviation. The claims, in geometric mean:
with gradients it is at most a tenth of that on values alone, and at most half the better peer's.
The peers' settings are the best of a few that were tried on the first set, without noise.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from claims import Scores, compare, parser_for, print_ratios, timed
from scipy.stats import qmc
from simulators import SIMULATORS, TEST_RUNS, UNIT, Numbers, Simulator, friedman

import shallows as sh


def from_uqtestfuns(name: str, inputs: int, runs: int) -> Simulator:
    """Return one of that package's functions on the unit cube."""

    def function(*columns: Numbers) -> Numbers:
        import uqtestfuns

        return getattr(uqtestfuns, name)()(np.column_stack(columns))

    return Simulator(function, [UNIT] * inputs, runs)


PROBLEMS = {
    "borehole": SIMULATORS["borehole"]._replace(runs=30),  # Harper and Gupta (1983)
    "ishigami": SIMULATORS["ishigami"]._replace(runs=60),  # Ishigami and Homma (1991)
    "friedman": Simulator(friedman, [UNIT] * 8, 40),  # Friedman et al. (1983); three idle inputs
    "piston": SIMULATORS["piston"]._replace(runs=40),  # Ben-Ari and Steinberg (2007)
    "circuit": SIMULATORS["circuit"]._replace(runs=25),  # Ben-Ari and Steinberg (2007)
    "wing": SIMULATORS["wing"]._replace(runs=40),  # Forrester et al. (2008)
    "branin": SIMULATORS["branin"]._replace(runs=20),  # Branin (1972); two idle inputs
    "franke": SIMULATORS["franke"]._replace(runs=30),  # Franke (1979)
}
FRESH = {
    "dette_exp": from_uqtestfuns("DetteExp", 3, 40),  # Dette and Pepelyshev (2010), all three
    "dette_curved": from_uqtestfuns("DetteCurved", 3, 30),
    "dette_8d": from_uqtestfuns("Dette8D", 8, 50),
    "lim": from_uqtestfuns("LimNonPoly", 2, 20),  # Lim et al. (2002)
    "cheng": from_uqtestfuns("Cheng2D", 2, 20),  # Cheng and Sandu (2010)
    "oscillator": SIMULATORS["oscillator"]._replace(runs=30),  # Bucher and Bourgund (1990)
}


class Runs(NamedTuple):
    """A Latin hypercube with its values and gradients, and uniform rows to test on."""

    x: Numbers
    y: Numbers
    gradients: Numbers
    test_x: Numbers
    test_y: Numbers


def slopes(simulator: Simulator, x: Numbers) -> Numbers:
    """Differentiate to about nine digits, by differences of fourth order within the ranges.

    The complex step would not pass through `abs`, `radians` or the checks of uqtestfuns.
    """
    low, high = np.transpose(simulator.ranges)
    steps = np.minimum(1e-5 * (high - low), np.minimum(x - low, high - x) / 3)

    def rise(step: Numbers) -> Numbers:
        return simulator.function(*(x + step).T) - simulator.function(*(x - step).T)

    rises = [8 * rise(steps * axis) - rise(2 * steps * axis) for axis in np.eye(len(low))]
    return np.column_stack(rises) / (12 * steps)


def runs_of(simulator: Simulator, seed: int, noise: float = 0.0) -> Runs:
    """`noise` is added to each input's slopes, as a share of their root mean square."""
    rng, (low, high) = np.random.default_rng(seed), np.transpose(simulator.ranges)
    x = qmc.scale(qmc.LatinHypercube(len(low), seed=seed).random(simulator.runs), low, high)
    test_x = rng.uniform(low, high, (TEST_RUNS, len(low)))
    gradients = slopes(simulator, x)
    gradients += noise * np.sqrt(np.mean(gradients**2, axis=0)) * rng.normal(size=x.shape)
    return Runs(x, simulator.function(*x.T), gradients, test_x, simulator.function(*test_x.T))


def gekpls(runs: Runs, seed: int) -> Callable[[Numbers], Numbers]:
    """Kriging with extra points from the gradients. SMT has no kriging that takes them directly."""
    from smt.surrogate_models import GEKPLS, DesignSpace

    inputs = runs.x.shape[1]
    model = GEKPLS(
        design_space=DesignSpace(np.column_stack([runs.x.min(axis=0), runs.x.max(axis=0)])),
        n_comp=min(3, inputs),
        extra_points=inputs,
        n_start=5,
        seed=seed,
        print_global=False,
    )
    model.set_training_values(runs.x, runs.y)
    for column in range(inputs):
        model.set_training_derivatives(runs.x, runs.gradients[:, [column]], column)
    with warnings.catch_warnings(action="ignore"):  # Its PLS, of exactly linear data, warns.
        model.train()
    return lambda x: model.predict_values(x)[:, 0]


def jenn_network(runs: Runs, seed: int) -> Callable[[Numbers], Numbers]:
    import jenn

    model = jenn.NeuralNet([runs.x.shape[1], 24, 1]).fit(
        runs.x.T,
        runs.y[None],
        runs.gradients.T[None],
        is_normalize=True,
        alpha=0.01,
        lambd=0.01,
        max_iter=3000,
        random_state=seed,
    )
    return lambda x: model.predict(x.T)[0]


METHODS: dict[str, Callable[[Runs, int], Any]] = {
    "plain": lambda runs, seed: sh.fit(runs.x, runs.y, seed=seed),
    "gradients": lambda runs, seed: sh.fit(runs.x, runs.y, gradients=runs.gradients, seed=seed),
    "GEKPLS": gekpls,
    "JENN": jenn_network,
}


def measure(method: str, problem: str, seed: int, noise: float = 0.0) -> Scores:
    runs = runs_of((PROBLEMS | FRESH)[problem], seed, noise)
    model, seconds = timed(METHODS[method], runs, seed)
    x, y = runs.test_x, runs.test_y
    scores = {"error": np.sqrt(np.mean((model(x) - y) ** 2)) / y.std()}
    if hasattr(model, "interval"):
        low, high = model.interval(x)
        scores["95% covers"] = np.mean((low <= y) & (y <= high))
    return scores | {"seconds": seconds}


def main() -> None:
    parser = parser_for(__doc__, METHODS, PROBLEMS, FRESH)
    parser.add_argument(
        "--noise", type=float, default=0.0, help="in each input's slopes, over their RMS"
    )
    arguments = parser.parse_args()
    print_ratios(compare(arguments, lambda *fit: measure(*fit, arguments.noise)), "gradients")


if __name__ == "__main__":
    main()
