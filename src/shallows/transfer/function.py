"""A formula, its derivative and the facts about them, as one immutable value."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from shallows.backend import (
    Array,
    Backend,
    DerivativeRule,
    DifferentiableNamespace,
    Formula,
    Namespace,
    call_on,
)
from shallows.backend.intake import loaded_numpy
from shallows.transfer import evaluation
from shallows.transfer.evaluation import shortcuts

Range: TypeAlias = tuple[float, float]
_NDARRAY = np.ndarray


class TransferFunction:
    """A function from a layer's net input to its output, which runs on every backend.

    Formulas are pure functions of an array namespace `xp` and floating arrays. One that reads
    an outside variable is traced again at every call, so it is quicker to use `params`. Two
    transfer functions are equal when their formulas and parameters are.

    Parameters
    ----------
    name : str
        The short name, by which it is registered and saved.
    formula : callable
        ``formula(xp, n, **params)``, the value. Its docstring becomes this function's.
    derivative : callable
        ``derivative(xp, n, **params)``, the slope at `n`.
    long_name : str, optional
        What ``info("name")`` gives; by default `name`.
    output : (float, float) or callable, optional
        The range of its values, or ``output(**params)`` that gives it. Unbounded by default.
    active : (float, float), optional
        The net inputs over which it is far from flat. Unbounded by default.
    fullderiv : bool, optional
        Whether each output depends on a whole vector. The two are then
        ``formula(xp, n, axis, **params)`` and ``derivative(xp, n, g, axis, **params)``, which
        gives the sum over i of ``g[i] * da[i]/dn[j]`` for each j along `axis`.
    differentiable : bool, optional
        False if the derivative is zero everywhere, so that gradient trainers refuse it.
    params : mapping of str to float, optional
        Its parameters, with their defaults.

    Examples
    --------
    >>> sine = TransferFunction(
    ...     "sine",
    ...     lambda xp, n, omega: xp.sin(omega * n),
    ...     lambda xp, n, omega: omega * xp.cos(omega * n),
    ...     output=(-1, 1),
    ...     params={"omega": 1.0},
    ... )
    >>> sine.with_params(omega=3).derivative([0.0])
    array([3.])
    """

    name: str
    long_name: str
    active: Range
    fullderiv: bool
    differentiable: bool
    _formula: Formula
    _derivative: Formula
    _output: Range | Callable[..., Range]
    _params: dict[str, float]
    _defaults: dict[str, float]
    _origin: TransferFunction | None = None

    def __init__(
        self,
        name: str,
        formula: Formula,
        derivative: Formula,
        *,
        long_name: str | None = None,
        output: Range | Callable[..., Range] = (-math.inf, math.inf),
        active: Range = (-math.inf, math.inf),
        fullderiv: bool = False,
        differentiable: bool = True,
        params: Mapping[str, float] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"name must be text, such as 'sine'; got {name!r}.")
        defaults = _checked_params(params or {})
        _check_takes(formula, "formula", "xp, n, axis" if fullderiv else "xp, n", defaults)
        _check_takes(derivative, "derivative", "xp, n, g, axis" if fullderiv else "xp, n", defaults)
        vars(self).update(
            name=name,
            long_name=long_name or name,
            active=_checked_range(active, "active"),
            fullderiv=bool(fullderiv),
            differentiable=bool(differentiable),
            _formula=formula,
            _derivative=derivative,
            _output=output if callable(output) else _checked_range(output, "output"),
            _params=defaults,
            _defaults=defaults,
            __doc__=formula.__doc__,
        )

    def __call__(
        self, n: Any, axis: int | None = None, *, backend: str | Backend | None = None
    ) -> Any:
        """Return the value at `n`, in a new array; or, given a string, the same as `info`.

        Parameters
        ----------
        n : array_like
            Net inputs. The result has their floating dtype; integers and booleans give float64,
            or float32 on a device that lacks it.
        axis : int, optional
            The axis that a function of vectors works along. By default 0, the columns, as in
            MATLAB; data frames and arrays above two dimensions must name it.
        backend : str or Backend, optional
            Where a list, a number or a data frame goes. An array stays where it is.
        """
        if type(n) is _NDARRAY and backend is None and (axis is None or type(axis) is int):
            # For a few elements, the checks would take ten times as long as the kernel.
            key = id(self), axis, n.shape, n.strides, n.dtype, loaded_numpy()
            if known := shortcuts.get(key):
                return known[0]((n,))
            return evaluation.on_host(key, evaluation.values, self, axis, n)
        if isinstance(n, str):
            return self.info(n)
        return self._call(evaluation.values, n, axis, backend)

    def derivative(
        self, n: Any, axis: int | None = None, *, backend: str | Backend | None = None
    ) -> Array:
        """Return the derivative at `n`. The arguments are those of a call.

        It has the shape of `n`, but for a function of vectors of length S it is S-by-S, followed
        by the other axes of `n`: item ``[i, j, q]`` is da[i]/dn[j] for vector q.

        Examples
        --------
        >>> import shallows as sh
        >>> sh.softmax.derivative([0, 0])
        array([[ 0.25, -0.25],
               [-0.25,  0.25]])
        """
        if type(n) is _NDARRAY and backend is None and axis is None:
            key = id(self), "slopes", n.shape, n.strides, n.dtype, loaded_numpy()
            if known := shortcuts.get(key):
                return known[0]((n,))
            return evaluation.on_host(key, evaluation.derivatives, self, axis, n)
        return self._call(evaluation.derivatives, n, axis, backend)

    def _call(self, evaluate: Formula, n: Any, *options: Any) -> Array:
        if self._origin is None:
            return call_on(evaluate, (self, *options), n)
        # Made by `with_params` inside a program that is being compiled, this does not exist yet.
        return call_on(_remade, (evaluate, self._origin, tuple(self._params.items()), options), n)

    def value(self, xp: Namespace, n: Array, axis: int) -> Array:
        """Apply the bare formula to a floating array, as a part of a larger formula.

        Where the library differentiates, it does so by `pullback`.
        """
        if not isinstance(xp, DifferentiableNamespace):
            return self._value(xp, n, axis)
        value, pullback = (partial(each, xp, axis=axis) for each in (self._value, self.pullback))
        return xp.apply_rule(DerivativeRule(value, pullback, not self.fullderiv), n)

    def _value(self, xp: Namespace, n: Array, axis: int) -> Array:
        along = (axis,) if self.fullderiv else ()
        return _in_dtype_of(xp, n, self._formula(xp, n, *along, **self._params))

    def pullback(self, xp: Namespace, n: Array, g: Array, axis: int) -> Array:
        """Multiply `g` by the derivative at `n`, as a part of a larger formula."""
        if self.fullderiv:
            return _in_dtype_of(xp, n, self._derivative(xp, n, g, axis, **self._params))
        slope = self._derivative(xp, n, **self._params)
        if isinstance(slope, Real):
            slope = xp.full_like(n, slope)
        return g * _in_dtype_of(xp, n, slope)

    @property
    def params(self) -> Mapping[str, float]:
        """The current value of each parameter."""
        return MappingProxyType(self._params)

    @property
    def output(self) -> Range:
        """The range of its values."""
        return self._output(**self._params) if callable(self._output) else self._output

    def with_params(self, **params: float) -> Self:
        """Return this function with other values for some of its parameters.

        Examples
        --------
        >>> import shallows as sh
        >>> sh.leaky_relu.with_params(slope=0.25)([-2, 2])
        array([-0.5,  2. ])
        """
        for name in params:
            if name not in self._params:
                known = ", ".join(self._params) or "none"
                raise TypeError(f"{self.name} has no parameter {name!r}; it has {known}.")
        changed = copy.copy(self)
        vars(changed).update(
            _params=self._params | _checked_params(params), _origin=self._origin or self
        )
        return changed

    def info(self, code: str) -> Any:
        """Answer one of MATLAB's information codes.

        They are ``name`` (the long one), ``output``, ``active``, ``fullderiv``, ``fpnames`` (the
        names of the parameters) and ``fpdefaults`` (their defaults).

        Examples
        --------
        >>> import shallows as sh
        >>> sh.tansig.info("active"), sh.elu.info("fpdefaults")
        ((-2, 2), {'alpha': 1.0})
        """
        answers = {
            "name": self.long_name,
            "output": self.output,
            "active": self.active,
            "fullderiv": self.fullderiv,
            "fpnames": tuple(self._defaults),
            "fpdefaults": dict(self._defaults),
        }
        if code not in answers:
            raise ValueError(
                f"{code!r} is not an information code. Choose from {', '.join(answers)}."
            )
        return answers[code]

    def __repr__(self) -> str:
        params = ", ".join(f"{name}={value!r}" for name, value in self._params.items())
        return f"{self.name}({params})" if params else self.name

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, TransferFunction)
            and self._formula == other._formula
            and self._derivative == other._derivative
            and self._params == other._params
            and all(  # Zeros are equal, but their signs make different functions.
                math.copysign(1, value) == math.copysign(1, other._params[name])
                for name, value in self._params.items()
            )
        )

    def __hash__(self) -> int:
        return hash(self._formula)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(
            f"{self.name} is immutable. Use with_params, or make a new TransferFunction."
        )

    __delattr__ = __setattr__


def built_in(
    long_name: str, derivative: Formula, **facts: Any
) -> Callable[[Formula], TransferFunction]:
    """Return a decorator that makes a formula into the transfer function of the same name."""

    def define(formula: Formula) -> TransferFunction:
        name = formula.__name__
        # Pickle and doctest look for the formula in its module, so it stays there as `_name`.
        formula.__qualname__ = f"_{name}"
        formula.__globals__[f"_{name}"] = formula
        return TransferFunction(name, formula, derivative, long_name=long_name, **facts)

    return define


def _remade(evaluate: Formula, origin: TransferFunction, params: Any, options: Any, n: Any) -> Any:
    return evaluate(origin.with_params(**dict(params)), *options, n)


def _in_dtype_of(xp: Namespace, n: Array, result: Array) -> Array:
    # A constant such as np.sqrt(2) promotes float32.
    return result if result.dtype == n.dtype else xp.astype(result, n.dtype)


def _check_takes(formula: Formula, role: str, arguments: str, params: Mapping[str, float]) -> None:
    try:
        bound = inspect.signature(formula).bind(*arguments.split(), **params)
    except (TypeError, ValueError):
        bound = None
    if bound is None or isinstance(formula, np.ufunc):  # A ufunc would take n as its output.
        expected = ", ".join([arguments, *params])
        raise TypeError(
            f"{role} must be a function of ({expected}), where xp is the array namespace, as in "
            f"lambda xp, n: xp.sin(n); got {formula!r}."
        )


def _checked_params(params: Mapping[str, object]) -> dict[str, float]:
    # As Python numbers, because a NumPy float64 would promote float32 arrays.
    checked = {}
    for name, value in params.items():
        if not isinstance(value, Real):
            raise TypeError(f"The parameter {name} must be a real number; got {value!r}.")
        if not math.isfinite(value):
            raise ValueError(f"The parameter {name} must be finite; got {value!r}.")
        checked[name] = int(value) if isinstance(value, Integral) else float(value)
    return checked


def _checked_range(limits: Any, name: str) -> Range:
    match np.asarray(limits).tolist():
        case [int() | float() as low, int() | float() as high] if low <= high:
            return low, high
    raise ValueError(f"{name} must be two numbers, the lower first, as in (0, 1); got {limits!r}.")
