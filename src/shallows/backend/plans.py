"""Planning each kind of call once, and noticing when a formula has changed since."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from shallows.backend.contract import Array, Formula
from shallows.backend.graph import Graph, UntraceableError
from shallows.backend.tracer import trace

Launch: TypeAlias = Callable[[tuple[Array, ...]], Any]
"""A function from a call's arrays to its result, for arrays of one layout."""
Planner: TypeAlias = Callable[[Graph, tuple[Array, ...]], Launch | None]
T = TypeVar("T")

_MOST_PLANS = 512
_traced: ContextVar[dict[Callable[[], Graph | None], Graph | None]] = ContextVar("traced")


def planned(
    plan: Callable[..., Launch], layout: Callable[[Array], object], otherwise: Callable[..., Any]
) -> Callable[..., Any]:
    """Return a function of arrays and settings that calls `plan` once for each kind of call.

    A call that has no key, because of a Python number or a setting with no hash, goes to
    `otherwise`. The function's attribute `launch_for` looks a call up without making it.
    """
    launches: dict[object, Launch] = {}

    def launch_for(arrays: tuple[Array, ...], settings: dict[str, Any]) -> Launch:
        try:
            key = tuple(map(layout, arrays))
            if settings:  # Zeros are equal, but their signs make different formulas.
                key += (*settings, *[value or repr(value) for value in settings.values()])
            launch = launches.get(key)
        except (AttributeError, TypeError, ValueError):
            return lambda arrays: otherwise(*arrays, **settings)
        return launch or remembered(launches, key, partial(plan, *arrays, **settings), _MOST_PLANS)

    def call(*arrays: Array, **settings: Any) -> Any:
        return launch_for(arrays, settings)(arrays)

    call.launch_for = launch_for  # type: ignore[attr-defined]
    return call


def remembered(cache: dict[object, T], key: object, make: Callable[[], T], most: int) -> T:
    """Return ``cache[key]``, which is made if it is missing. A full cache is emptied first."""
    try:
        return cache[key]
    except KeyError:
        if len(cache) >= most:
            cache.clear()
    value = cache[key] = make()
    return value


def fused(
    formula: Formula,
    planner: Planner,
    layout: Callable[[Array], object],
    unfused: Callable[..., Any],
) -> Callable[..., Any]:
    """Return a function that runs the formula as `planner` has it, or else calls `unfused`.

    A formula that could read anything besides its arguments is traced again at every call.
    """

    @lru_cache(maxsize=_MOST_PLANS)
    def trace_once(dtypes: Any, ndim: int, items: Any, zeros: object) -> Graph | None:
        return _graph(formula, dtypes, ndim, dict(items))

    def plan(*arrays: Array, **settings: Any) -> Launch:
        def launch_of(graph: Graph | None, arrays: tuple[Array, ...]) -> Launch:
            try:
                launch = graph and planner(graph, arrays)
            except UntraceableError:
                launch = None
            return launch or (lambda arrays: unfused(*arrays, **settings))

        dtypes, ndim = tuple(a.dtype for a in arrays), max((a.ndim for a in arrays), default=0)
        if not is_constant((formula, settings), set()):
            return _following(partial(_graph, formula, dtypes, ndim, settings), launch_of)
        zeros = tuple(repr(value) for value in settings.values() if not value)
        return launch_of(trace_once(dtypes, ndim, tuple(settings.items()), zeros), arrays)

    return planned(plan, layout, unfused)


@contextmanager
def watching_formulas() -> Iterator[Callable[[], bool]]:
    """Yield a function that tells, later, whether the formulas fused in here are unchanged."""
    graphs: dict[Callable[[], Graph | None], Graph | None] = {}
    token = _traced.set(graphs)
    try:
        yield lambda: not graphs or all(retrace() == graph for retrace, graph in graphs.items())
    finally:
        _traced.reset(token)


def _following(
    retrace: Callable[[], Graph | None],
    launch_of: Callable[[Graph | None, tuple[Array, ...]], Launch],
) -> Launch:
    latest: tuple[Graph | None, Launch] | None = None

    def launch(arrays: tuple[Array, ...]) -> Any:
        nonlocal latest
        graph, known = retrace(), latest
        _traced.get({})[retrace] = graph
        if known is None or known[0] != graph:
            known = latest = graph, launch_of(graph, arrays)
        return known[1](arrays)

    return launch


def _graph(formula: Formula, dtypes: Any, ndim: int, settings: Mapping[str, Any]) -> Graph | None:
    try:
        return trace(formula, dtypes, ndim, settings)
    except UntraceableError:
        return None


def is_constant(value: Any, seen: set[int]) -> bool:
    """Whether a formula or a setting is sure to mean the same at every call."""
    if id(value) in seen or isinstance(value, int | float | str | np.generic | np.dtype | None):
        return True
    seen.add(id(value))
    is_ours = str(getattr(value, "__module__", "")).partition(".")[0] == "shallows"
    if isinstance(value, tuple | dict):
        parts = list(value.values() if isinstance(value, dict) else value)
    elif isinstance(value, FunctionType):
        if not is_ours and (value.__closure__ or _reads_globals(value.__code__, value.__globals__)):
            return False
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        if any(isinstance(default, dict) for default in defaults):
            return False
        parts = [*defaults, *(cell.cell_contents for cell in value.__closure__ or ())]
    elif is_ours and hasattr(value, "__dict__"):
        parts = list(vars(value).values())
    else:
        return False
    return all(is_constant(part, seen) for part in parts)


def _reads_globals(code: CodeType, names: Mapping[str, Any]) -> bool:
    found = [names[name] for name in code.co_names if name in names]
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return any(each is not math and each is not np for each in found) or any(
        _reads_globals(each, names) for each in inner
    )
