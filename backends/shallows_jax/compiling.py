"""Compiling each function once, although the core builds its functions anew for every run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

import jax

from shallows.backend import Backend, DifferentiableNamespace
from shallows.backend.plans import is_constant, watching_formulas

_TRUSTED = "builtins", "shallows"


def shared_jit(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """Return the one compiled form of all functions with the same parts.

    There is none if a part has no hash, or could mean something else at the next call.
    """
    try:
        return _jit(_Keyed(_parts(function), function))
    except TypeError:
        return None


def following_jit(function: Callable[..., Any], eager: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function`, and do so again whenever a variable that its formulas read has changed.

    If it reads an array's values, which no compiled program can, `eager` takes its place.
    """
    checks: list[Callable[[], bool]] = []

    def watched(*arguments: Any) -> Any:
        with watching_formulas() as is_unchanged:
            checks.append(is_unchanged)
            return function(*arguments)

    program = shared_jit(function) or jax.jit(watched)

    def run(*arguments: Any) -> Any:
        nonlocal program
        if not all(is_unchanged() for is_unchanged in checks):
            checks.clear()
            program = jax.jit(partial(watched))  # JAX would recognise the same function.
        try:
            return program(*arguments)
        except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError):
            checks.clear()
            program = eager
            return eager(*arguments)

    return run


@dataclass(frozen=True)
class _Keyed:
    parts: Any
    function: Callable[..., Any] = field(compare=False)


@lru_cache(maxsize=512)
def _jit(keyed: _Keyed) -> Callable[..., Any] | None:
    return jax.jit(keyed.function) if is_constant(keyed.parts, set()) else None


def _parts(value: Any) -> Any:
    """Take apart what Python compares by identity, such as a `partial` or a bound method."""
    if isinstance(value, partial):
        return _parts((value.func, value.args, tuple(value.keywords.items())))
    if isinstance(value, MethodType):
        return value.__func__, _parts(value.__self__)
    if isinstance(value, tuple):
        return tuple(map(_parts, value))
    if isinstance(value, type):  # A user's own class could do anything, so it stays as it is.
        return repr(value) if value.__module__.partition(".")[0] in _TRUSTED else value
    if isinstance(value, FunctionType) and value.__module__.startswith(__package__):
        return value if "<locals>" in value.__qualname__ else repr(value)
    if is_dataclass(value):
        return _parts((type(value), *(getattr(value, each.name) for each in fields(value))))
    if isinstance(value, Backend):
        return value.name, str(value.device), value.block_bytes
    if isinstance(value, DifferentiableNamespace) or value is ...:
        return type(value).__name__
    return repr(value) if isinstance(value, float) else value  # It tells -0.0 from 0.0.
