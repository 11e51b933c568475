"""`NARX` with no options on measured systems, beside a linear ARX model and sysidentpy.

python benchmarks/series.py [accuracy] [SET ...] [--seeds 3] [--no-peers]
python benchmarks/series.py speed
"""

from __future__ import annotations

import argparse
import itertools
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter
from timing import race

import shallows as sh

Record = tuple[NDArray[Any], NDArray[Any]]
Simulate = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]

TARGETS = {
    "tanks": [0.45],
    "silverbox": [0.25, 0.50],
    "emps": [12],
    "exchanger": [0.08],
    "bus": [12],
    "furnace": [1.5],
}
"""The free-run RMSE to reach on each of a set's first test records."""
LEAST_COVERAGE = 0.85
PEER_ROWS = 10_000


class System(NamedTuple):
    """Records of inputs and one output, and how many rows of each test record are given."""

    train: list[Record]
    test: list[Record]
    window: int


def load(name: str) -> System:
    file = np.load(Path(os.environ["SHALLOWS_DATA"], "series", f"{name}.npz"))

    def records(side: str) -> list[Record]:
        count = sum(key.startswith(side) for key in file) // 2
        return [(file[f"{side}{i}_u"], file[f"{side}{i}_y"]) for i in range(count)]

    return System(records("train"), records("test")[: len(TARGETS[name])], int(file["window"]))


def rmse(simulate: Simulate, record: Record, window: int) -> float:
    x, y = record
    with warnings.catch_warnings(action="ignore"):  # A peer's model may be unstable.
        error = np.sqrt(np.mean((simulate(x, y[:window]) - y)[window:] ** 2))
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def tuned(fit: Callable[..., Simulate], grid: list[tuple[int, ...]], system: System) -> Simulate:
    """Choose a peer's settings by its free run on the last fifth of the data, and fit on all."""
    *fitted, (x, y) = system.train
    cut = 0 if fitted else len(y) * 4 // 5
    fitted, held = fitted or [(x[:cut], y[:cut])], (x[cut:][:PEER_ROWS], y[cut:][:PEER_ROWS])
    best = min(grid, key=lambda settings: rmse(fit(fitted, *settings), held, system.window))
    return fit(system.train, *best)


def fit_arx(records: list[Record], order: int) -> Simulate:
    def driven(x: NDArray[Any]) -> NDArray[Any]:
        lags = [x[order - d : len(x) - d] for d in range(order + 1)]
        return np.column_stack([*lags, np.ones(len(x) - order)])

    def regressors(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
        return np.column_stack([*(y[order - d : -d] for d in range(1, order + 1)), driven(x)])

    table = np.vstack([regressors(*record) for record in records])
    weights = np.linalg.lstsq(table, np.concat([y[order:] for _, y in records]))[0]

    def simulate(x: NDArray[Any], y_start: NDArray[Any]) -> NDArray[Any]:
        y, forcing = [*y_start], driven(x) @ weights[order:]
        for t in range(len(y), len(x)):
            y.append(forcing[t - order] + weights[:order] @ y[: -order - 1 : -1])
        return np.array(y)

    return simulate


def fit_sysidentpy(records: list[Record], order: int, degree: int) -> Simulate:
    """Fit a polynomial NARX by forward regression. It takes one record, so it gets the longest."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    x, y = (a[-PEER_ROWS:] for a in max(records, key=lambda record: len(record[1])))
    x_mean, x_std, y_mean, y_std = x.mean(axis=0), x.std(axis=0), y.mean(), y.std()

    def early(x: NDArray[Any]) -> NDArray[Any]:
        # Its lags start at 1, so the inputs come a row early to let it read x[t] as we do.
        return (np.vstack([x[1:], x[-1:]]) - x_mean) / x_std

    model = FROLS(
        ylag=order,
        xlag=order + 1 if x.shape[1] == 1 else [[*range(1, order + 2)]] * x.shape[1],
        basis_function=Polynomial(degree),
        estimator=LeastSquares(),
        n_info_values=20,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(X=early(x), y=(y[:, None] - y_mean) / y_std)

    def simulate(x: NDArray[Any], y_start: NDArray[Any]) -> NDArray[Any]:
        first = len(y_start) - model.max_lag
        start = (y_start[first:, None] - y_mean) / y_std
        run = model.predict(X=early(x[first:]), y=start)[:, 0]
        return np.concat([y_start[:first], run * y_std + y_mean])

    return simulate


def trained(records: list[Record], seed: int = 0) -> sh.NARX:
    sh.train(model := sh.NARX(seed=seed), *zip(*records, strict=True), progress=False)
    return model


def accuracy(names: list[str], seeds: int, with_peers: bool) -> None:
    print("| Set | Linear ARX | sysidentpy | shallows | To reach | 95% intervals cover | CPU s | |")
    print("|---|---|---|---|---|---|---|---|")
    for name in names:
        system, started = load(name), time.process_time()
        models = [trained(system.train, seed) for seed in range(seeds)]
        seconds, window = (time.process_time() - started) / seeds, system.window
        peers = []
        if with_peers:
            polynomials = [*itertools.product((2, 4), (2, 3)), (8, 2)]
            peers.append(tuned(fit_arx, [(2,), (4,), (8,)], system))
            peers.append(tuned(fit_sysidentpy, polynomials, system))
        for index, ((x, y), target) in enumerate(zip(system.test, TARGETS[name], strict=True)):
            errors, covered = [], []
            for model in models:
                mean, std = model.simulate(x, y[:window], return_std=True)
                errors.append(np.sqrt(np.mean((mean - y)[window:] ** 2)))
                covered.append(np.mean((np.abs(mean - y) <= 1.96 * std)[window:]))
            cells = [
                f"{name} {index + 1}" if len(system.test) > 1 else name,
                *([f"{rmse(peer, (x, y), window):.3g}" for peer in peers] or ["", ""]),
                ", ".join(f"{error:.3g}" for error in errors),
                f"{target:g}",
                ", ".join(f"{share:.0%}" for share in covered),
                f"{seconds:.0f}",
                "met" if max(errors) <= target and min(covered) >= LEAST_COVERAGE else "MISSED",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


def speed() -> None:
    concrete = np.loadtxt(Path(os.environ["SHALLOWS_DATA"], "uci/concrete/data/data.txt"))
    tanks = load("tanks").train
    rivals = {
        "tanks": lambda: trained(tanks),
        "concrete": lambda: sh.fit(concrete[:, :-1], concrete[:, -1], seed=0, progress=False),
    }
    ours, theirs = (each.median for each in race(rivals, rounds=3, least_seconds=0).values())
    print(f"A fit on the tanks: {ours:.2f} s, {ours / theirs:.1f} times sh.fit on concrete (5).")

    # The loop is given the lightest case: one network, where simulate runs all the members.
    model, (x, y), steps = trained(tanks), tanks[0], 100_000
    x, first = np.resize(x, (steps, 1)), model.warmup
    net = sh.Network([len(model.input_delays) + len(model.feedback_delays), *model.hidden, 1])
    input_delays, feedback_delays = np.array(model.input_delays), np.array(model.feedback_delays)

    def loop() -> None:
        run = np.resize(y, steps)
        for t in range(first, steps):
            run[t] = net(np.concat([x[t - input_delays, 0], run[t - feedback_delays]]))[0, 0]

    rivals = {"simulate": lambda: model.simulate(x, y[:first]), "loop": loop}
    ours, theirs = (each.median for each in race(rivals, rounds=3, least_seconds=0).values())
    print(f"{steps:,} steps: {ours:.2f} s, {theirs / ours:.1f} times as fast as a loop (5).")

    rng = np.random.default_rng(0)
    for rows in 2_000, 8_000, 32_000, 128_000:
        x = np.repeat(rng.uniform(-1, 1, rows // 4), 4)
        y = lfilter([0, 0.2, 0.1], [1, -1.2, 0.5], np.tanh(2 * x)) + rng.normal(0, 0.02, rows)
        started = time.perf_counter()
        model = trained([(x, y)])
        fitted = time.perf_counter()
        model.simulate(x, y[: model.warmup])
        fit, run = 1e6 * (fitted - started) / rows, 1e6 * (time.perf_counter() - fitted) / rows
        print(f"{rows:,} rows: {fit:.0f} µs a row to fit, and {run:.1f} to simulate.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="accuracy, speed, or the names of sets")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    parts = arguments.parts or ["accuracy", "speed"]
    if unknown := set(parts) - {"accuracy", "speed", *TARGETS}:
        parser.error(f"{sorted(unknown)} are not among accuracy, speed, {', '.join(TARGETS)}")
    if set(parts) != {"speed"}:
        names = [name for name in TARGETS if name in parts] or [*TARGETS]
        accuracy(names, arguments.seeds, not arguments.no_peers)
    if "speed" in parts:
        speed()
