"""The share of new measurements below `net.quantile`, when the noise is skewed.

    python benchmarks/quantiles.py
    python benchmarks/quantiles.py --methods mae --problems gamma_growing --seeds 10

The claim: averaged over the seeds, each share is within 3 points of the chance that was asked for.
The curve and the noise were made up for this benchmark.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from claims import Scores, compare, parser_for, timed
from real_data import Split
from scipy import stats

import shallows as sh

ROWS, TEST_ROWS = 1000, 20_000
CHANCES = {f"below {chance:.0%}": chance for chance in (0.05, 0.5, 0.95)}


class Problem(NamedTuple):
    """A curve in two inputs, plus noise of mean zero."""

    noise: Any
    """A distribution of scipy.stats, for its shape alone."""
    growing: bool
    """Whether the noise's deviation grows from 0.2 to 1 along the first input, or stays at 0.6."""

    def split(self, seed: int) -> Split:
        rng, rows = np.random.default_rng(seed), ROWS + TEST_ROWS
        x = rng.random((rows, 2))
        noise = (self.noise.rvs(rows, random_state=rng) - self.noise.mean()) / self.noise.std()
        level = 0.2 + 0.8 * x[:, 0] if self.growing else 0.6
        y = 3 * x[:, 0] + np.sin(2 * np.pi * x[:, 1]) + level * noise
        return Split(x[:ROWS], y[:ROWS], x[ROWS:], y[ROWS:])


NOISES = {"lognormal": stats.lognorm(0.75), "gamma": stats.gamma(2), "exponential": stats.expon()}
PROBLEMS = {
    f"{name}_{level}": Problem(noise, level == "growing")
    for name, noise in NOISES.items()
    for level in ("constant", "growing")
}
OPTIONS: dict[str, dict[str, Any]] = {"plain": {}, "mae": {"loss": "mae"}}


def measure(method: str, problem: str, seed: int) -> Scores:
    x, y, test_x, test_y = PROBLEMS[problem].split(seed)
    net, seconds = timed(sh.fit, x, y, seed=seed, **OPTIONS[method])
    shares = {score: np.mean(test_y < net.quantile(test_x, p)) for score, p in CHANCES.items()}
    return shares | {"seconds": seconds}


def main() -> None:
    arguments = parser_for(__doc__, OPTIONS, PROBLEMS, ()).parse_args()
    for method, problems in compare(arguments, measure).items():
        miss = max(
            abs(each[score] - p) for each in problems.values() for score, p in CHANCES.items()
        )
        print(f"Largest miss of {method}: {100 * miss:.1f} points.")


if __name__ == "__main__":
    main()
