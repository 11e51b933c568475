"""Choosing, once for each kind of call, how a formula will run."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import numpy as np

from shallows.backend import Array, Formula
from shallows.backend.graph import Graph, UntraceableError
from shallows.backend.loops import plan_loops
from shallows.backend.tracer import trace
from shallows_numpy import plain
from shallows_numpy.compile.compiler import Compiler
from shallows_numpy.compile.kernel import KINDS
from shallows_numpy.compile.layout import kernel_job
from shallows_numpy.runtime.job import MOST_ARRAYS, Plan

_MOST_PLANS = 512
_form = attrgetter("__class__", "shape", "strides", "dtype")


def fuse(formula: Formula, compiler: Compiler | None) -> Callable[..., Any]:
    """Return a function that runs the formula as a kernel where it can, and else plainly."""
    plans: dict[object, Plan] = {}

    def fused(*arrays: Array, **settings: Any) -> Any:
        try:
            key = (*map(_form, arrays), *settings.items())
            plan = plans.get(key)
        except (AttributeError, TypeError):  # A Python number, or a setting with no hash.
            return plain.run_whole(formula, settings, arrays)
        if plan is None:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            plan = plans[key] = _plan(formula, arrays, settings, compiler)
        return plan(arrays)

    return fused


def _plan(
    formula: Formula, arrays: tuple[Array, ...], settings: dict[str, Any], compiler: Compiler | None
) -> Plan:
    dtypes = tuple(array.dtype for array in arrays)
    ndim = max((array.ndim for array in arrays), default=0)
    try:
        graph = _trace(formula, dtypes, ndim, tuple(settings.items()))
        plan = _plan_graph(graph, arrays, compiler)
    except UntraceableError:
        plan = None
    return plan or partial(plain.run_whole, formula, settings)


def _plan_graph(graph: Graph, arrays: tuple[Array, ...], compiler: Compiler | None) -> Plan | None:
    """Return a kernel's job, or else blocks if the call is large enough to need them."""
    first, *others = arrays
    if first.flags.fnc and first.size > plain.BLOCK and not (others or graph.returns_tuple):
        # Transposing is slow, so answer Fortran's order with Fortran's order, as NumPy does.
        graph = replace(graph, axis=graph.axis and -1 - first.ndim - graph.axis)
        turned = _plan_graph(graph, (first.T,), compiler)
        return turned and (lambda arrays: turned((arrays[0].T,)).T)

    strides = [tuple(step // array.itemsize for step in array.strides) for array in arrays]
    loops = plan_loops(graph, [array.shape for array in arrays], strides)
    if compiler and _compiles(graph, arrays):
        return kernel_job(graph, loops, compiler).run
    if math.prod(loops.extents) > plain.BLOCK:
        return partial(plain.run_in_blocks, graph, loops.output_shapes)
    return None


@lru_cache(maxsize=1024)
def _trace(
    formula: Formula, dtypes: tuple[Any, ...], ndim: int, settings: tuple[tuple[str, Any], ...]
) -> Graph:
    return trace(formula, dtypes, ndim, dict(settings))


def _compiles(graph: Graph, arrays: tuple[Array, ...]) -> bool:
    return (
        len(arrays) + len(graph.outputs) < MOST_ARRAYS
        and all(node.dtype.char in KINDS and node.dtype.isnative for node in graph.nodes)
        and all(isinstance(array, np.ndarray) for array in arrays)
        and not any(step % array.itemsize for array in arrays for step in array.strides)
    )
