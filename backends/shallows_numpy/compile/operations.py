"""The graph's operations on vectors, with the common elementary functions written out."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from shallows_numpy.compile.ir import BITS, Value

# ln 2 in two parts, the first so short that its product with any exponent is exact.
_LN2 = {
    "float": (0.693359375, -2.1219444005469057e-4),
    "double": (0.6931471803691238, 1.9082149292705877e-10),
}
# How many terms of each Taylor series bring its remainder well under the rounding error.
_EXP_TERMS = {"float": 7, "double": 13}
_LOG_TERMS = {"float": 4, "double": 10}
_FORMATS: dict[str, np.finfo[Any]] = {"float": np.finfo(np.float32), "double": np.finfo(np.float64)}


def exp(x: Value) -> Value:
    form = _FORMATS[x.kind]
    x = _at_least(_at_most(x, _overflow(x)), (form.minexp - form.nmant - 2) * math.log(2))
    k, power, rest = _split_exponential(x)
    if x.lanes * BITS[x.kind] == 512:  # AVX-512 scales by any power of two in one step.
        name = f"llvm.x86.avx512.mask.scalef.p{'s' if x.kind == 'float' else 'd'}.512"
        every_lane, rounding = x.code.constant(-1, f"i{x.lanes}"), x.code.constant(4, "i32")
        return x.code.call(name, rest + 1, power, x, every_lane, rounding, like=x)
    # In two factors, since 2**k may be out of range when the result is not.
    half = k >> 1
    first = _power_of_two(half, x)
    return rest.fma(first, first) * _power_of_two(k - half, x)


def expm1(x: Value) -> Value:
    k, _, rest = _split_exponential(_at_least(_at_most(x, _overflow(x)), -40))
    half = _power_of_two(k - 1, x)
    return _is_tiny(x).select(x, rest.fma(half, half - 0.5) * 2)


def tanh(x: Value) -> Value:
    k, _, rest = _split_exponential(_at_most(x.apply("fabs"), 20) * 2)
    scale = _power_of_two(k, x)
    growth = rest.fma(scale, scale - 1)
    return (growth / (growth + 2)).apply("copysign", x)


def log(x: Value, correction: Value | float = 0) -> Value:
    """With x = 2**k (1 + f) and s = f / (2 + f), sum the series of log(1 + f) = 2 atanh(s)."""
    form = _FORMATS[x.kind]
    subnormal = x < float(form.tiny)
    root_half = _bits(x.like(math.sqrt(0.5)))
    bits = _bits(subnormal.select(x * 2.0**form.nmant, x)) - root_half
    k = (bits >> form.nmant).cast("trunc", "i32").cast("sitofp", x.kind)
    k = subnormal.select(k - form.nmant, k)
    f = ((bits & (2**form.nmant - 1)) + root_half).cast("bitcast", x.kind) - 1
    s = f / (f + 2)
    square = s * s
    series = square * _polynomial(square, [2 / (2 * n + 3) for n in range(_LOG_TERMS[x.kind])])
    high, low = _LN2[x.kind]
    result = k.fma(high, f + s.fma(series - f, k.fma(low, correction)))
    result = (x > 0).select(result, x.equals(0).select(x.like(-math.inf), math.nan))
    return x.equals(math.inf).select(x, result)


def log1p(x: Value) -> Value:
    rounded = x + 1
    return _is_tiny(x).select(x, log(rounded, (x - (rounded - 1)) / rounded))


def maximum(x: Value, y: Value) -> Value:
    return y.differs(y).select(y, _at_least(x, y))


def minimum(x: Value, y: Value) -> Value:
    return y.differs(y).select(y, _at_most(x, y))


def astype(x: Value, kind: str) -> Value:
    if kind == "i1":
        return x.differs(0)
    return x.cast({"i1": "uitofp", "float": "fpext", "double": "fptrunc"}[x.kind], kind)


def _split_exponential(x: Value) -> tuple[Value, Value, Value]:
    """Return k, as an integer and a float, and the small `rest` in exp(x) = 2**k (1 + rest)."""
    # Adding this pushes the fraction off the end, and leaves the integer in the low bits.
    shift = x.like(1.5 * 2.0 ** _FORMATS[x.kind].nmant)
    shifted = x.fma(1 / math.log(2), shift)
    k = shifted - shift
    high, low = _LN2[x.kind]
    r = k.fma(-low, k.fma(-high, x))
    terms = [1 / math.factorial(n) for n in range(2, _EXP_TERMS[x.kind] + 1)]
    return _bits(shifted) - _bits(shift), k, (r * r).fma(_polynomial(r, terms), r)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme, whose steps wait on one another less than Horner's do."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [high.fma(x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _power_of_two(k: Value, like: Value) -> Value:
    form = _FORMATS[like.kind]
    return ((k + (form.maxexp - 1)) << form.nmant).cast("bitcast", like.kind)


def _bits(x: Value) -> Value:
    return x.cast("bitcast", f"i{BITS[x.kind]}")


def _overflow(x: Value) -> int:
    return math.ceil(_FORMATS[x.kind].maxexp * math.log(2))


def _is_tiny(x: Value) -> Value:
    return x.apply("fabs") < float(_FORMATS[x.kind].eps) / 4


def _at_least(x: Value, bound: Value | float) -> Value:
    return (x < bound).select(bound, x)


def _at_most(x: Value, bound: Value | float) -> Value:
    return (x > bound).select(bound, x)


def _lane_by_lane(name: str, *operands: Value) -> Value:
    """Call the C library's function on each lane."""
    x = operands[0]
    result = [x]
    with x.code.loop(x.lanes, carried=result) as lane:
        scalars = [operand.lane(lane) for operand in operands]
        y = x.code.call(name + "f" * (x.kind == "float"), *scalars, like=scalars[0])
        result[0] = x.code.emit(x.kind, x.lanes, f"insertelement {result[0]}, {y}, {lane}")
    return result[0]


COSTLY: dict[str, Callable[..., Value]] = {
    **{function.__name__: function for function in (exp, expm1, tanh, log, log1p)},
    **{
        name: partial(_lane_by_lane, name)
        for name in ("sin", "cos", "tan", "atan", "sinh", "cosh", "asinh", "pow")
    },
}
OPERATIONS: dict[str, Callable[..., Value]] = {
    **COSTLY,
    "abs": lambda x: x.apply("fabs"),
    "negative": Value.__neg__,
    "sqrt": lambda x: x.apply("sqrt"),
    "floor": lambda x: x.apply("floor"),
    "copysign": lambda x, y: x.apply("copysign", y),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": maximum,
    "minimum": minimum,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": lambda x: x ^ 1,
    "where": Value.select,
}
