"""First-order differential equations, solved by `sh.fit` from one initial value.

    python benchmarks/equations.py
    python benchmarks/equations.py --methods equations --problems riccati --seeds 1

An error is the largest difference from the closed form, on a fine grid and over all seeds. The
claim is 1e-5, in seconds. The equations are textbook ones. SciPy's integrator is no rival: it
checks that each closed form solves its equation.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from claims import Scores, compare, overall, parser_for, timed
from scipy.integrate import solve_ivp
from simulators import Numbers

import shallows as sh

POINTS, GRID = 100, 2001


class Problem(NamedTuple):
    """The equation ``y' = rate(xp, x, y)`` from zero to `end`. Arrays have a row for each `x`."""

    rate: Callable[[Any, Any, Any], Any]
    solution: Callable[[Numbers], Numbers]
    end: float

    def grid(self, points: int) -> Numbers:
        return np.linspace(0, self.end, points)[:, None]

    def residual(self, xp: Any, x: Any, y: Any, slopes: Any) -> Any:
        return slopes[:, :, 0] - self.rate(xp, x, y)


PROBLEMS = {
    "decay": Problem(lambda xp, x, y: -y, lambda x: np.exp(-x), 5),
    # Verhulst (1838)
    "logistic": Problem(lambda xp, x, y: y * (1 - y), lambda x: 1 / (1 + 9 * np.exp(-x)), 8),
    # Problem 2 of Lagaris, Likas and Fotiadis (1998), over a longer span.
    "forced": Problem(
        lambda xp, x, y: xp.exp(-x / 5) * xp.cos(x) - y / 5,
        lambda x: np.exp(-x / 5) * np.sin(x),
        10,
    ),
    "growth": Problem(lambda xp, x, y: y, np.exp, 2),
    "riccati": Problem(lambda xp, x, y: -2 * x * y**2, lambda x: 1 / (1 + x**2), 4),
    "oscillator": Problem(
        lambda xp, x, y: xp.stack([y[:, 1], -y[:, 0]], axis=1),
        lambda x: np.hstack([np.sin(x), np.cos(x)]),
        2 * np.pi,
    ),
}


def ours(problem: Problem, seed: int) -> Callable[[Numbers], Numbers]:
    x0, equation = np.zeros((1, 1)), sh.Equation(problem.residual, at=problem.grid(POINTS))
    return sh.fit(x0, problem.solution(x0), equations=[equation], seed=seed)


def integrator(problem: Problem, seed: int) -> Callable[[Numbers], Numbers]:
    def rate(x: float, y: Numbers) -> Numbers:
        return problem.rate(np, np.array([[x]]), y[None])[0]

    y0 = problem.solution(np.zeros((1, 1)))[0]
    found = solve_ivp(rate, (0, problem.end), y0, dense_output=True, rtol=1e-10, atol=1e-10)
    return lambda x: found.sol(x[:, 0]).T


METHODS = {"equations": ours, "solve_ivp": integrator}


def measure(method: str, name: str, seed: int) -> Scores:
    problem = PROBLEMS[name]
    model, seconds = timed(METHODS[method], problem, seed)
    x = problem.grid(GRID)
    truth = problem.solution(x)
    error = np.max(np.abs(np.reshape(model(x), truth.shape) - truth))
    return {"largest error": np.nan_to_num(error, nan=np.inf), "seconds": seconds}


def main() -> None:
    arguments = parser_for(__doc__, METHODS, PROBLEMS, ()).parse_args()
    for method, problems in compare(arguments, measure).items():
        error = overall(problems, "largest error")
        slowest = max(each["seconds"] for each in problems.values())
        print(f"Largest error of {method}: {error:.1e}. The slowest problem takes {slowest:.2f} s.")


if __name__ == "__main__":
    main()
