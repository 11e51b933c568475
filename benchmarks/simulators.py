"""Test functions from the literature on computer experiments, and designs of runs for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from real_data import Split
from scipy.stats import qmc

Numbers: TypeAlias = NDArray[Any]
PI = np.pi
DESIGNS, TEST_RUNS = 3, 2000


class Simulator(NamedTuple):
    """A function of some inputs' columns, the range of each input, and how it is sampled."""

    function: Callable[..., Numbers]
    ranges: Sequence[tuple[float, float]]
    runs: int
    noise: float = 0.0

    def splits(self) -> Iterator[Split]:
        """Yield Latin hypercubes to train on, each with uniform rows to test on."""
        low, high = np.transpose(self.ranges)
        for seed in range(DESIGNS):
            rng = np.random.default_rng(seed)
            x = qmc.scale(qmc.LatinHypercube(len(low), seed=seed).random(self.runs), low, high)
            test_x = rng.uniform(low, high, (TEST_RUNS, len(low)))
            y, test_y = (
                self.function(*rows.T) + self.noise * rng.normal(size=len(rows))
                for rows in (x, test_x)
            )
            yield Split(x, y, test_x, test_y)


class Trend(NamedTuple):
    """A problem on which a linear model is right: a weighted sum, or Gaussian classes."""

    rows: int
    inputs: int
    signal: float
    """The sum's standard deviation over the noise's, or that of the classes' centres."""
    classes: int = 0
    useful: int | None = None

    def split(self) -> Split:
        rng, rows = np.random.default_rng(0), self.rows + TEST_RUNS
        x = rng.normal(size=(rows, self.inputs))
        if self.classes:
            y = np.arange(rows) % self.classes
            x += self.signal * rng.normal(size=(self.classes, self.inputs))[y]
        else:
            weights = rng.normal(size=self.useful or self.inputs)
            y = x[:, : len(weights)] @ weights * self.signal / np.linalg.norm(weights)
            y += rng.normal(size=rows)
        return Split(x[: self.rows], y[: self.rows], x[self.rows :], y[self.rows :])


def borehole(radius, reach, upper_flow, upper_head, lower_flow, lower_head, length, conductivity):
    """The flow of water through a borehole between two aquifers."""
    log = np.log(reach / radius)
    resistance = 2 * length * upper_flow / (log * radius**2 * conductivity)
    flow = 2 * PI * upper_flow * (upper_head - lower_head)
    return flow / (log * (1 + resistance + upper_flow / lower_flow))


def wing(area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint):
    """The weight of a light aircraft's wing."""
    cos = np.cos(np.radians(sweep))
    shape = (aspect / cos**2) ** 0.6 * taper**0.04 * (100 * thickness / cos) ** -0.3
    loading = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * loading + area * paint


def ishigami(a, b, c):
    return (1 + c**4 / 10) * np.sin(a) + 7 * np.sin(b) ** 2


def friedman(a, b, c, d, e, *_):
    return 10 * np.sin(PI * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def piston(mass, area, volume, spring, pressure, ambient, gas):
    """The time of one cycle of a piston."""
    force = pressure * area + 19.62 * mass - spring * volume / area
    energy = pressure * volume * ambient / gas
    swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * PI * np.sqrt(mass / (spring + area**2 * energy / swept**2))


def circuit(base1, base2, feedback, collector1, collector2, gain):
    """The midpoint voltage of a push-pull circuit with no output transformer."""
    base, load = 12 * base2 / (base1 + base2), gain * (collector2 + 9)
    drive = (base + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / collector1
    return drive / (load + feedback)


def robot_arm(*columns):
    """How far the end of an arm of four segments is from its shoulder."""
    angles, lengths = np.cumsum(columns[:4], axis=0), np.array(columns[4:])
    return np.abs(np.sum(lengths * np.exp(1j * angles), axis=0))


def branin(a, b, *_):
    valley = b - 5.1 / (4 * PI**2) * a**2 + 5 / PI * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * PI)) * np.cos(a) + 10


def sobol_g(*columns):
    """A product of kinks, each of which matters less than the last."""
    dullness = np.array([0, 1, 4.5, 9, 99, 99, 99, 99])[:, None]
    return np.prod((np.abs(4 * np.array(columns) - 2) + dullness) / (1 + dullness), axis=0)


def phase(resistance, frequency, inductance, capacitance):
    """The phase shift in a series circuit: Friedman's third function."""
    return np.arctan((frequency * inductance - 1 / (frequency * capacitance)) / resistance)


def cantilever(modulus, across, down, width, thickness, *_):
    """The displacement of the tip of a beam 100 long."""
    return 4e6 / (modulus * width * thickness) * np.hypot(down / thickness**2, across / width**2)


def franke(a, b):
    """Two peaks and a dip."""
    a, b = 9 * a, 9 * b
    return (
        0.75 * np.exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4)
        + 0.75 * np.exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
        + 0.5 * np.exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
        - 0.2 * np.exp(-((a - 4) ** 2) - (b - 7) ** 2)
    )


def oscillator(mass, spring1, spring2, yielding, force, duration):
    """The margin against yielding of an undamped oscillator under a pulse."""
    stiffness = spring1 + spring2
    swing = 2 * force / stiffness * np.sin(np.sqrt(stiffness / mass) * duration / 2)
    return 3 * yielding - np.abs(swing)


def damped_wave(time, damping, frequency, amplitude, *_):
    return amplitude * np.exp(-damping * time) * np.cos(frequency * time)


UNIT = (0.0, 1.0)
# fmt: off
SIMULATORS = {
    "borehole": Simulator(borehole, [(0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1110),
                                     (63.1, 116), (700, 820), (1120, 1680), (9855, 12_045)], 80),
    "wing": Simulator(wing, [(150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1),
                             (0.08, 0.18), (2.5, 6), (1700, 2500), (0.025, 0.08)], 100),
    "ishigami": Simulator(ishigami, [(-PI, PI)] * 3, 150),
    "fried20": Simulator(friedman, [UNIT] * 20, 200, noise=1),
    "piston": Simulator(piston, [(30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000),
                                 (90_000, 110_000), (290, 296), (340, 360)], 70),
    "robot arm": Simulator(robot_arm, [(0, 2 * PI)] * 4 + [UNIT] * 4, 400),
    "branin": Simulator(branin, [(-5, 10), (0, 15), UNIT, UNIT], 50),
    "sobol g": Simulator(sobol_g, [UNIT] * 8, 200),
    "circuit": Simulator(circuit, [(50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2),
                                   (50, 300)], 60),
    "phase": Simulator(phase, [(0, 100), (40 * PI, 560 * PI), UNIT, (1, 11)], 200, noise=0.1),
    "cantilever": Simulator(cantilever, [(2.5e7, 3.3e7), (300, 700), (800, 1200), (2, 4), (2, 4),
                                         UNIT], 60),
    "franke": Simulator(franke, [UNIT] * 2, 60),
    "oscillator": Simulator(oscillator, [(0.8, 1.2), (0.7, 1.3), (0.07, 0.13), (0.35, 0.65),
                                         (0.4, 1.6), (0.4, 1.6)], 40),
    "damped wave": Simulator(damped_wave, [(0, 3), (0.2, 1), (2, 5), (1, 2)] + [UNIT] * 6, 300,
                             noise=0.05),
}
# fmt: on

TRENDS = {
    "800 inputs": Trend(2000, 800, 3),
    "800 inputs, more rows": Trend(6000, 800, 3),
    "10 useful of 800": Trend(1000, 800, 3, useful=10),
    "few rows": Trend(60, 200, 3),
    "ten rows an input": Trend(300, 30, 1),
    "noise, few rows": Trend(50, 100, 0),
    "noise": Trend(200, 20, 0),
    "300 classes": Trend(3000, 30, 1, classes=300),
    "three classes": Trend(1500, 800, 0.07, classes=3),
    "two classes": Trend(150, 200, 0.12, classes=2),
    "noise in two classes": Trend(100, 20, 0, classes=2),
}
