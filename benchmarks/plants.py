"""Made-up plants, and their logs in open loop and under PI control."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

Signal = NDArray[np.float64]
HISTORY = 10
"""No plant looks further back than this."""


class Plant(NamedTuple):
    """A law from the outputs and inputs so far to the next output, and a controller's gains.

    Every plant rests at 0 with no input.
    """

    law: Callable[[Signal, Signal], float]
    proportional: float
    integral: float

    def response(self, x: Signal) -> Signal:
        """Return the output from rest, with no disturbance and no noise."""
        x, y = np.r_[np.zeros(HISTORY), x], np.zeros(HISTORY + len(x))
        for t in range(HISTORY, len(x)):
            y[t] = self.law(y[:t], x[:t])
        return y[HISTORY:]

    def in_open_loop(self, seed: int, rows: int, noise: float = 0.02) -> tuple[Signal, Signal]:
        """Return random steps, and the readings. `noise` is a share of the output's deviation."""
        rng = np.random.default_rng(seed)
        x = np.repeat(rng.uniform(-1, 1, rows), rng.integers(5, 40, rows))[:rows]
        y = self.response(x)
        return x, y + noise * y.std() * rng.normal(size=rows)

    def under_control(self, seed: int, rows: int, noise: float = 0.005) -> tuple[Signal, Signal]:
        """Return the log of a PI controller that follows set points against a drifting load."""
        rng = np.random.default_rng(seed)
        wanted = np.repeat(rng.uniform(-0.5, 0.5, rows), rng.integers(30, 100, rows))
        load = lfilter([1], [1, -0.98], rng.normal(0, 0.05, rows + HISTORY))
        x, z, y = np.zeros((3, rows + HISTORY))
        summed = 0.0
        for t in range(HISTORY, len(x)):
            z[t] = self.law(z[:t], x[:t])
            y[t] = z[t] + load[t] + noise * rng.normal()
            summed += wanted[t] - y[t]
            x[t] = self.proportional * (wanted[t] - y[t]) + self.integral * summed
        return x[HISTORY:], y[HISTORY:]


PLANTS = {
    "lag": Plant(lambda y, x: 0.9 * y[-1] + 0.1 * x[-1], 2, 0.2),
    "two lags": Plant(lambda y, x: 1.6 * y[-1] - 0.63 * y[-2] + 0.06 * x[-1], 1, 0.08),
    "dead time": Plant(lambda y, x: 0.85 * y[-1] - 0.3 * x[-5], -0.4, -0.05),
    "resonance": Plant(lambda y, x: 1.5 * y[-1] - 0.7 * y[-2] + 0.2 * x[-1], 0.4, 0.08),
    "valve": Plant(lambda y, x: 0.92 * y[-1] + 0.2 * np.tanh(x[-2] / 1.5), 1.2, 0.12),
}
