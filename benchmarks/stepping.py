"""`NARX.step` beside a one-step forecast on the tanks, and `linearize` on a plant of known gain.

python benchmarks/stepping.py
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from series import load, rmse, trained
from timing import race

import shallows as sh


def speed(model: sh.NARX, x: np.ndarray, y: np.ndarray) -> None:
    first, schedules = model.warmup, np.linspace(1, 5, 40)
    state = model.start(x[:first], y[:first])
    states, _ = model.step(state, schedules)
    rivals = {
        "forecast of one row": lambda: model.forecast(y[:first], 1, x[: first + 1]),
        "step": lambda: model.step(state, x[first]),
        "step of 40 schedules": lambda: model.step(states, schedules),
    }
    times = {name: each.best for name, each in race(rivals, 50, 0.002).items()}
    for name, seconds in times.items():
        print(f"{name}: {1e6 * seconds:.0f} µs")
    forecast, one, many = times.values()
    print(f"A step takes {one / forecast:.2f} of a forecast (0.1).")
    print(f"40 schedules take {many / one:.1f} times one (3).")


def robustness(model: sh.NARX, record: tuple[np.ndarray, np.ndarray], window: int) -> None:
    series = model.model
    unstable = series.shortcut.copy()
    unstable[0, len(model.input_delays)] += 2
    for name, softness in ("smooth centre", series.softness), ("median", None):
        models = (
            replace(series, softness=softness, shortcut=a) for a in (series.shortcut, unstable)
        )
        sound, strayed = (rmse(sh.NARX.from_model(a).simulate, record, window) for a in models)
        print(f"{name}: test RMSE {sound:.3f}, and {strayed:.3f} with one member diverged")


def gains() -> None:
    rng = np.random.default_rng(0)
    x = np.repeat(rng.uniform(-1, 1, 300), 10)
    y = lfilter([0, 0.2, 0.1], [1, -1.2, 0.5], np.tanh(x)) + rng.normal(0, 0.01, len(x))
    model = trained([(x, y)])
    for point in -0.6, 0.0, 0.3, 0.6:
        system = model.linearize(point)
        states = len(system.A)
        gain = system.C @ np.linalg.solve(np.eye(states) - system.A, system.B) + system.D
        error = gain.item() * np.cosh(point) ** 2 - 1
        print(f"At x = {point}: {states} states, and a gain that is off by {error:+.1%} (3%).")


if __name__ == "__main__":
    tanks = load("tanks")
    fitted = trained(tanks.train)
    speed(fitted, *tanks.test[0])
    robustness(fitted, tanks.test[0], tanks.window)
    gains()
