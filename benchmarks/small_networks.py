"""Made-up sensors, calibrated by a network of 40 weights and by a polynomial of as many terms.

    python benchmarks/small_networks.py
    python benchmarks/small_networks.py --fresh

A rig steps through an even grid of the measured quantity and of the conditions. The inputs are the
sensor's reading and those conditions. The target is the quantity, as told by a reference whose
noise is 0.05% of the span. An error is the largest at 20,000 random points within the rig's ranges,
against the truth, in percent of the span. The polynomial is fitted by least squares in a Chebyshev
basis, and its total degree is the best with hindsight.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from claims import Scores, compare, parser_for, print_ratios
from numpy.polynomial.chebyshev import chebvander
from simulators import Numbers

import shallows as sh

WEIGHTS, NOISE, KELVIN = 40, 5e-4, 273.15
GRIDS = {1: (100,), 2: (20, 10), 3: (10, 6, 6)}


class Sensor(NamedTuple):
    """A reading as a function of the quantity and the conditions, and the range of each."""

    reading: Callable[..., Numbers]
    ranges: list[tuple[float, float]]

    def rows(self, places: Numbers) -> tuple[Numbers, Numbers]:
        """Return the inputs and the quantity at `places` in the unit cube."""
        low, high = np.transpose(self.ranges)
        quantity, *conditions = (low + places * (high - low)).T
        return np.column_stack([self.reading(quantity, *conditions), *conditions]), quantity

    def split(self, seed: int) -> tuple[Numbers, Numbers, Numbers, Numbers]:
        """Return the rig's noisy rows, and exact ones at new points."""
        rng, count = np.random.default_rng(seed), len(self.ranges)
        steps = (np.linspace(0, 1, each) for each in GRIDS[count])
        x, y = self.rows(np.array([*itertools.product(*steps)]))
        y = y + rng.normal(0, NOISE * np.ptp(y), len(y))
        return x, y, *self.rows(rng.random((20_000, count)))


def thermistor(celsius: Numbers) -> Numbers:
    """The ratio of a divider with a 10 kΩ thermistor in it."""
    u = 1 / (celsius + KELVIN) - 1 / (25 + KELVIN)
    return 1 / (1 + np.exp(-3950 * u + 1.5e5 * u**2))


def pressure_bridge(kilopascals: Numbers, celsius: Numbers) -> Numbers:
    """The millivolts of a diaphragm that stiffens, whose span drifts and whose offset leaks."""
    span = 0.12 * ((celsius + KELVIN) / 298) ** -0.7
    offset = 2 + 0.01 * (celsius - 25) + 0.6 * np.exp((celsius - 125) / 20)
    return span * kilopascals / (1 + (kilopascals / 1500) ** 2) ** (1 / 3) + offset


def gas(ppm: Numbers, celsius: Numbers, humidity: Numbers) -> Numbers:
    """The volts across the load of a metal oxide, whose resistance follows a power law."""
    water = humidity / 100 * np.exp(17.6 * celsius / (243 + celsius))
    resistance = 8 * (1 + ppm / 30) ** -0.55 * np.exp(-0.006 * (celsius - 20)) / (1 + water) ** 0.15
    return 5 / (1 + resistance)


def thermocouple(celsius: Numbers, junction: Numbers) -> Numbers:
    """The millivolts of a couple that fades in the cold, and has a magnetic bump as type K has."""

    def emf(t: Numbers) -> Numbers:
        bump = 0.12 * np.exp(-(((t - 127) / 92) ** 2))
        return 0.043 * t + 3.4 * np.logaddexp(0, -(t + 190) / 65) - 1.5e-9 * t**3 + bump

    return emf(celsius) - emf(junction)


def hall(millimetres: Numbers, celsius: Numbers) -> Numbers:
    """The millitesla on the axis of a cylindrical magnet that weakens as it warms."""
    far, near = (z / np.hypot(z, 5) for z in (millimetres + 8, millimetres))
    return 600 * (1 - 0.0012 * (celsius - 20)) * (far - near) + 0.004 * (celsius - 20)


def hot_wire(speed: Numbers, celsius: Numbers) -> Numbers:
    """The volts that keep a wire at 220 °C, by King's law."""
    return np.sqrt((220 - celsius) / 200 * (1.3 + 0.8 * speed**0.45))


def oxygen(percent: Numbers, celsius: Numbers, kilopascals: Numbers) -> Numbers:
    """The phase of a dye's glow, which oxygen quenches at two kinds of site."""
    quenching = 0.2 * np.exp(0.012 * (celsius - 20)) * percent * kilopascals / 101
    life = (1 - 0.003 * (celsius - 20)) * (0.85 / (1 + quenching) + 0.15 / (1 + quenching / 12))
    return np.degrees(np.arctan(1.6 * life))


def force_resistor(newtons: Numbers) -> Numbers:
    """The ratio of a divider with a film whose contacts close under load."""
    return 3 / (3 + 0.4 + 30 * newtons**-0.8)


PROBLEMS = {
    "thermistor": Sensor(thermistor, [(-40, 125)]),
    "pressure bridge": Sensor(pressure_bridge, [(0, 1000), (-40, 125)]),
    "gas": Sensor(gas, [(10, 1000), (0, 45), (20, 90)]),
    "thermocouple": Sensor(thermocouple, [(-200, 1200), (-20, 70)]),
    "Hall": Sensor(hall, [(1, 20), (-20, 85)]),
}
FRESH = {
    "hot wire": Sensor(hot_wire, [(0.3, 30), (0, 50)]),
    "oxygen": Sensor(oxygen, [(0, 40), (0, 40), (70, 110)]),
    "force resistor": Sensor(force_resistor, [(0.5, 100)]),
}


def polynomials(x: Numbers, y: Numbers, new: Numbers) -> list[Numbers]:
    """Return what the polynomial of each total degree predicts, while it has few enough terms."""
    low, high, found = x.min(axis=0), x.max(axis=0), []
    bases = chebvander((2 * np.vstack([x, new]) - low - high) / (high - low), WEIGHTS - 1)
    for degree in range(WEIGHTS):
        powers = itertools.product(range(degree + 1), repeat=x.shape[1])
        if len(terms := [each for each in powers if sum(each) <= degree]) > WEIGHTS:
            break
        basis = bases[:, np.arange(x.shape[1]), terms].prod(axis=-1)
        found.append(basis[len(x) :] @ np.linalg.lstsq(basis[: len(x)], y)[0])
    return found


def measure(method: str, problem: str, seed: int) -> Scores:
    x, y, new, truth = (PROBLEMS | FRESH)[problem].split(seed)

    def error(predictions: Numbers) -> float:
        return float(100 * np.abs(predictions - truth).max() / np.ptp(truth))

    if method == "polynomial":
        return {"error": min(map(error, polynomials(x, y, new)))}
    net = sh.fit(x, y, max_weights=WEIGHTS if method == "small" else None, seed=seed)
    readings = truth + np.random.default_rng(seed).normal(0, NOISE * np.ptp(truth), len(truth))
    low, high = net.interval(new)
    return {"error": error(net(new)), "coverage": np.mean((low <= readings) & (readings <= high))}


if __name__ == "__main__":
    parser = parser_for(__doc__, ["small", "polynomial", "unlimited"], PROBLEMS, FRESH)
    print_ratios(compare(parser.parse_args(), measure), "small")
