"""Operations written with others, for targets that lack them, without losing digits.

Each uses only what old and new releases of onnxruntime alike can do in float64.
"""

from __future__ import annotations

import math

from shallows.backend import Array, Namespace


def expm1(xp: Namespace, x: Array) -> Array:
    return xp.tanh(x / 2) * (xp.exp(x) + 1)


def finite_log1p(xp: Namespace, x: Array) -> Array:
    rounded = 1 + x
    return xp.log(rounded) + (x - (rounded - 1)) / rounded


def log1p(xp: Namespace, x: Array) -> Array:
    plain = xp.log(1 + x)
    return xp.where(xp.isfinite(plain), finite_log1p(xp, x), plain)


def sin(xp: Namespace, x: Array) -> Array:
    # Some releases lose digits at the first few roots, so those move to 0. There, k * pi is exact,
    # and sin(pi) is what the float pi lacks of the true one.
    k = xp.where(abs(x) < 25, xp.floor(x / math.pi + 0.5), 0.0)
    sign = 1 - 2 * (k - 2 * xp.floor(k / 2))
    return sign * xp.sin(x - k * math.pi - k * math.sin(math.pi))


def cos(xp: Namespace, x: Array) -> Array:
    ratio = sin(xp, 2 * x) / (2 * sin(xp, x))
    return xp.where(xp.isnan(ratio), _rough_cos(xp, x), ratio)


def _rough_cos(xp: Namespace, x: Array) -> Array:
    """Right to the last place of 1, which near a root is not the last place of the result."""
    return 1 - 2 * xp.sin(x / 2) ** 2


def tan(xp: Namespace, x: Array) -> Array:
    return sin(xp, x) / cos(xp, x)


def atan(xp: Namespace, x: Array) -> Array:
    # A guess in float32, plus the tangent of its error, which is the error to 21 digits.
    x = xp.where(x > 1e30, 1e30, xp.where(x < -1e30, -1e30, x))
    guess = xp.astype(xp.atan(xp.astype(x, xp.float32)), x.dtype)
    sine, cosine = xp.sin(guess), _rough_cos(xp, guess)
    return guess + (x * cosine - sine) / (cosine + x * sine)


def cosh(xp: Namespace, x: Array) -> Array:
    root = xp.exp(abs(x) / 2)  # exp(x) overflows before cosh(x) does.
    return root / 2 * root + 0.5 / root / root


def sinh(xp: Namespace, x: Array) -> Array:
    return xp.tanh(x) * cosh(xp, x)


def asinh(xp: Namespace, x: Array) -> Array:
    near = log1p(xp, abs(x) + x * x / (1 + xp.sqrt(1 + x * x)))
    return copysign(xp, xp.where(abs(x) > 1e9, xp.log(abs(x)) + math.log(2), near), x)


def copysign(xp: Namespace, x: Array, y: Array) -> Array:
    negative = (y < 0) | (1 / y < 0)  # The second is for -0.
    return abs(x) * (1 - 2 * xp.astype(negative, x.dtype))


def maximum(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.where((x > y) | xp.isnan(x), x, y)


def minimum(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.where((x < y) | xp.isnan(x), x, y)
