"""Functions made of straight lines: thresholds, ramps and the identity."""

from __future__ import annotations

from math import inf

from shallows.backend import Array, Namespace
from shallows.transfer.function import built_in


def clip(xp: Namespace, n: Array, low: float, high: float) -> Array:
    """Clip `n`. Unlike ``xp.clip``, this does not make the host wait for a GPU."""
    return xp.minimum(xp.maximum(n, low), high)


def step(xp: Namespace, n: Array, below: float, above: float) -> Array:
    """Return `below` where `n` is negative, `above` from zero on, and NaN for NaN."""
    return xp.where(n >= 0, above, xp.where(n < 0, below, n))


def _zero_slope(xp: Namespace, n: Array) -> Array:
    return xp.where(xp.isnan(n), n, 0.0)


@built_in("Hard Limit", _zero_slope, output=(0, 1), active=(0, 0), differentiable=False)
def hardlim(xp: Namespace, n: Array) -> Array:
    """The threshold unit: 1 where n >= 0, else 0. Its derivative is zero.

    Examples
    --------
    >>> hardlim([-1, 0, 1])
    array([0., 1., 1.])
    """
    return step(xp, n, 0.0, 1.0)


@built_in("Symmetric Hard Limit", _zero_slope, output=(-1, 1), active=(0, 0), differentiable=False)
def hardlims(xp: Namespace, n: Array) -> Array:
    """The bipolar threshold unit: 1 where n >= 0, else -1. Its derivative is zero.

    Examples
    --------
    >>> hardlims([-1, 0, 1])
    array([-1.,  1.,  1.])
    """
    return step(xp, n, -1.0, 1.0)


def _purelin_slope(xp: Namespace, n: Array) -> Array:
    return xp.where(xp.isnan(n), n, 1.0)


@built_in("Linear", _purelin_slope)
def purelin(xp: Namespace, n: Array) -> Array:
    """The identity, for the output layer of a regression.

    Examples
    --------
    >>> purelin([-1, 2])
    array([-1.,  2.])
    """
    return n


def _poslin_slope(xp: Namespace, n: Array) -> Array:
    return step(xp, n, 0.0, 1.0)


@built_in("Positive Linear", _poslin_slope, output=(0, inf), active=(0, inf))
def poslin(xp: Namespace, n: Array) -> Array:
    """The rectifier, or ReLU: max(0, n). Its slope at 0 is 1, as in MATLAB.

    Examples
    --------
    >>> poslin([-1, 2])
    array([0., 2.])
    """
    return xp.maximum(n, 0.0)


def _leaky_relu_slope(xp: Namespace, n: Array, slope: float) -> Array:
    return step(xp, n, slope, 1.0)


def _leaky_relu_output(slope: float) -> tuple[float, float]:
    return -inf if slope > 0 else 0, inf


@built_in(
    "Leaky Rectified Linear",
    _leaky_relu_slope,
    output=_leaky_relu_output,
    active=(0, inf),
    params={"slope": 0.01},
)
def leaky_relu(xp: Namespace, n: Array, slope: float) -> Array:
    """The leaky rectifier: n from 0 on, and `slope` (0.01 by default) times n below.

    Examples
    --------
    >>> leaky_relu([-1, 2])
    array([-0.01,  2.  ])
    """
    return xp.where(n < 0, slope * n if slope else 0.0, n)  # Zero times infinity is NaN.


def _satlin_slope(xp: Namespace, n: Array) -> Array:
    return xp.where(n > 1, 0.0, step(xp, n, 0.0, 1.0))


@built_in("Saturating Linear", _satlin_slope, output=(0, 1), active=(0, 1))
def satlin(xp: Namespace, n: Array) -> Array:
    """n clipped to [0, 1]. Its slope is 1 at both ends.

    Examples
    --------
    >>> satlin([-1, 0.5, 2])
    array([0. , 0.5, 1. ])
    """
    return clip(xp, n, 0.0, 1.0)


def _satlins_slope(xp: Namespace, n: Array) -> Array:
    return step(xp, 1 - xp.abs(n), 0.0, 1.0)


@built_in("Symmetric Saturating Linear", _satlins_slope, output=(-1, 1), active=(-1, 1))
def satlins(xp: Namespace, n: Array) -> Array:
    """n clipped to [-1, 1]. Its slope is 1 at both ends.

    Examples
    --------
    >>> satlins([-2, 0.5, 2])
    array([-1. ,  0.5,  1. ])
    """
    return clip(xp, n, -1.0, 1.0)


def _tribas_slope(xp: Namespace, n: Array) -> Array:
    return xp.where((n == 0) | (xp.abs(n) > 1), 0.0, step(xp, n, 1.0, -1.0))


@built_in("Triangle Basis", _tribas_slope, output=(0, 1), active=(-1, 1))
def tribas(xp: Namespace, n: Array) -> Array:
    """The triangle max(0, 1 - abs(n)). Its slope is 1 at -1, 0 at the peak, and -1 at 1.

    Examples
    --------
    >>> tribas([-2, 0, 0.25])
    array([0.  , 1.  , 0.75])
    """
    return xp.maximum(1 - xp.abs(n), 0.0)
