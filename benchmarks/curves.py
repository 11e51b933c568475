"""`sh.fit` on curves and fields, beside two ways of modelling their principal components.

An error is the test RMSE over the root of the outputs' mean variance. "By hand" is `sh.fit` on the
first 6 or 12 components, whichever does better with hindsight. The Gaussian process has one kernel
for each of 20. With --wide, it measures time and memory as the outputs grow.
"""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from claims import Scores, compare, parser_for, print_ratios, timed
from curve_problems import CURVES, FRESH_CURVES, Split
from gaussian_process import GaussianProcess
from sklearn.decomposition import PCA

import shallows as sh
from shallows.backend import Numbers


def kriged(x: Numbers, scores: Numbers) -> Callable[[Numbers], Numbers]:
    processes = [GaussianProcess().fit(x, each) for each in scores.T]
    return lambda x: np.column_stack([each.predict(x) for each in processes])


def on_components(fit: Callable[..., Any], rank: int, x: Numbers, y: Numbers) -> Any:
    components = PCA(rank, random_state=0).fit(y)
    model = fit(x, components.transform(y))
    return lambda x: components.inverse_transform(model(x))


def scored(fit: Callable[..., Any], data: Split) -> Scores:
    model, seconds = timed(fit, data.x, data.y)
    square = np.mean((model(data.test_x) - data.test_y) ** 2)
    scores = {"error": np.sqrt(square / data.test_y.var(axis=0).mean()), "seconds": seconds}
    if isinstance(model, sh.Network):
        low, high = model.interval(data.test_x)
        scores["coverage"] = np.mean((low <= data.test_y) & (data.test_y <= high))
    return scores


def measure(method: str, name: str, seed: int) -> Scores:
    data, fit = (CURVES | FRESH_CURVES)[name].split(seed), partial(sh.fit, seed=seed)
    fits = {
        "shallows": [fit],
        "by hand": [partial(on_components, fit, rank) for rank in (6, 12)],
        "Gaussian process": [partial(on_components, kriged, 20)],
    }
    return min((scored(each, data) for each in fits[method]), key=lambda scores: scores["error"])


def widths() -> None:
    print("| Outputs | Seconds | Peak beyond the data | Error |\n| --- | --- | --- | --- |")
    for outputs in 1000, 1000, 10_000, 100_000:  # The first fit also compiles.
        data = CURVES["step response"]._replace(outputs=outputs).split(0, tests=50)
        scores = scored(partial(sh.fit, seed=0), data)
        tracemalloc.start()
        sh.fit(data.x, data.y, seed=0)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"| {outputs:,} | {scores['seconds']:.1f} | {peak:.0f} MB | {scores['error']:.4f} |")


def main() -> None:
    methods = "shallows", "by hand", "Gaussian process"
    parser = parser_for(__doc__, methods, CURVES, FRESH_CURVES)
    parser.add_argument("--wide", action="store_true")
    if (arguments := parser.parse_args()).wide:
        widths()
    else:
        print_ratios(compare(arguments, measure), "shallows")


if __name__ == "__main__":
    main()
