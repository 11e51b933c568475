"""Made-up families of curves, fields and spectra. Each maps inputs on [0, 1] to rows of outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, pi, sin
from scipy.special import erfc
from scipy.stats import qmc

from shallows.backend import Numbers


class Split(NamedTuple):
    x: Numbers
    y: Numbers
    test_x: Numbers
    test_y: Numbers


class Family(NamedTuple):
    """`curve` takes points on [0, 1] and then each input as a column. `noise` is a deviation."""

    curve: Callable[..., Numbers]
    inputs: int
    runs: int
    outputs: int
    noise: float = 0.0

    def split(self, seed: int, tests: int = 300) -> Split:
        rng = np.random.default_rng(seed)
        x = qmc.LatinHypercube(self.inputs, rng=rng).random(self.runs)
        x = np.vstack([x, rng.random((tests, self.inputs))])
        y = self.curve(np.linspace(0, 1, self.outputs), *x.T[..., None])
        y = y + rng.normal(0, self.noise, y.shape) if self.noise else y
        return Split(x[: self.runs], y[: self.runs], x[self.runs :], y[self.runs :])


def damped_cosine(t, size, decay, pitch):
    return (1 + size) * exp(-(1 + 3 * decay) * t) * cos((8 + 10 * pitch) * t)


def step_response(t, gain, damping, pitch, lag, zero):
    """A second-order plant with a zero, behind a first-order lag, by partial fractions."""
    zeta, omega = 0.25 + 0.5 * damping, 10 + 10 * pitch
    pole, slow = omega * (-zeta + 1j * np.sqrt(1 - zeta**2)), -1 / (0.02 + 0.1 * lag)
    top = lambda s: -slow * omega**2 * (1 + 0.08 * zero * s) / s  # noqa: E731
    ringing = top(pole) / (2j * pole.imag * (pole - slow)) * exp(pole * t)
    return (0.5 + gain) * (1 + 2 * ringing.real + top(slow) / abs(slow - pole) ** 2 * exp(slow * t))


def hot_spot(t, across, along, width, power):
    """The temperature of a square plate, row by row."""
    side = round(len(t) ** 0.5)
    u, v = np.array(np.divmod(np.arange(len(t)), side)) / side
    squares = (u - 0.35 - 0.3 * across) ** 2 + (v - 0.35 - 0.3 * along) ** 2
    return 20 + 30 * u + (40 + 40 * power) * exp(-squares / (0.05 + 0.1 * width))


def concentration(t, dose, uptake, clearance, volume):
    """A drug in the blood, over a day."""
    a, b = 0.6 + 2 * uptake, (0.05 + 0.25 * clearance) / (0.7 + 0.6 * volume)
    return (1 + dose) / (0.7 + 0.6 * volume) * a / (a - b) * (exp(-24 * b * t) - exp(-24 * a * t))


def breakthrough(t, speed, spread, decay):
    """A front that passes a well. It moves, so it takes many components."""
    t = t + 0.01
    return erfc((0.4 - (0.6 + 0.8 * speed) * t) / np.sqrt((0.01 + 0.05 * spread) * t)) / (
        2 * exp(decay * t)
    )


def resonance(t, mass, stiffness, damping, second):
    """The gain of two modes, in decibels."""
    s = 1j * (0.3 + 2.2 * t)
    first = 1 / ((0.8 + 0.4 * mass) * s**2 + (0.2 + 0.3 * damping) * s + 0.8 + 0.4 * stiffness)
    return 20 * np.log10(abs(first * (3 + second) / (s**2 + 0.5 * s + 3 + second)))


def beam(t, load, place, taper, spring, length, idle):
    """A deflection, as a sum of modes."""
    modes = np.arange(1, 9)[:, None, None]
    stiffness = (1 + taper * modes / 4) * (modes / (1 + 0.3 * length)) ** 4 + 2 * spring
    shares = (1 + load) * sin(modes * pi * (0.2 + 0.6 * place)) / stiffness
    return np.sum(shares * sin(modes * pi * t), axis=0)


def growth(t, rate, limit, start):
    return (1 + limit) / (1 + (10 + 90 * start) * exp(-(6 + 10 * rate) * t))


def wake(t, speed, size, swirl, offset):
    """The flow behind an obstacle, on a square."""
    side = round(len(t) ** 0.5)
    u, v = np.array(np.divmod(np.arange(len(t)), side)) / side
    middle = 0.45 + 0.1 * offset + 0.08 * swirl * sin(5 * u)
    deficit = exp(-((v - middle) ** 2) / ((0.01 + 0.02 * size) * (1 + 2 * u))) / np.sqrt(1 + 2 * u)
    return (1 + speed) * (1 - 0.7 * deficit)


CURVES = {
    "damped cosine": Family(damped_cosine, 3, 120, 300),
    "step response": Family(step_response, 5, 200, 1000),
    "hot spot": Family(hot_spot, 4, 150, 10_000),
    "concentration": Family(concentration, 4, 300, 30, noise=0.02),
    "breakthrough": Family(breakthrough, 3, 100, 200),
}
FRESH_CURVES = {
    "resonance": Family(resonance, 4, 150, 400),
    "beam": Family(beam, 6, 250, 50),
    "growth": Family(growth, 3, 100, 1000, noise=0.05),
    "wake": Family(wake, 4, 200, 2500),
}


class Mixture(NamedTuple):
    """Absorbances of some substances over a drifting baseline, and a property of their amounts."""

    target: Callable[..., Numbers]
    substances: int
    wavelengths: int
    noise: float = 0.002
    target_noise: float = 0.01
    runs: int = 100

    def split(self, seed: int, tests: int = 1000) -> Split:
        rng, t = np.random.default_rng(seed), np.linspace(0, 1, self.wavelengths)
        shape = self.substances, 4, 1
        height, middle, width = (rng.uniform(*ends, shape) for ends in _PEAKS)
        pure = np.sum(height * exp(-(((t - middle) / width) ** 2)), axis=1)
        amounts = rng.random((count := self.runs + tests, self.substances))
        baseline = rng.normal(0, 0.05, (count, 2)) @ [t**0, t]
        x = amounts @ pure + baseline + rng.normal(0, self.noise, (count, len(t)))
        y = self.target(*amounts.T)
        y = y + rng.normal(0, self.target_noise * y.std(), count)
        return Split(x[: self.runs], y[: self.runs], x[self.runs :], y[self.runs :])


_PEAKS = (0.2, 1), (0, 1), (0.02, 0.1)
"""The ranges of a peak's height, place and width."""

SPECTRA = {
    "linear, 700": Mixture(lambda a, b, *_: a + 0.5 * b, 5, 700),
    "linear, 5,000": Mixture(lambda a, *_: a, 12, 5000, noise=0.02, target_noise=0.05),
    "nonlinear, 700": Mixture(lambda a, b, c, *_: sin(3 * a) + 2 * b * c, 4, 700),
    "nonlinear, 2,000": Mixture(lambda a, b, *_: a / (0.2 + b), 6, 2000, noise=0.01),
    "nonlinear, 5,000": Mixture(lambda a, b, c: (a - 0.5) ** 2 + b * c / 2, 3, 5000, noise=0.02),
}
FRESH_SPECTRA = {
    "linear, 1,500": Mixture(lambda a, b, c, *_: a - b + c, 8, 1500, noise=0.01, target_noise=0.1),
    "linear, 3,000": Mixture(lambda a, *_: 40 + 10 * a, 25, 3000, noise=0.005),
    "nonlinear, 1,000": Mixture(lambda a, b, *_: exp(2 * a * b), 5, 1000, noise=0.005),
    "nonlinear, 3,500": Mixture(lambda a, b, c, _: np.hypot(a - 0.4, b - 0.6) + c / 4, 4, 3500),
}
