"""Choosing, once for each kind of call, how a formula will run."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from shallows.backend import Array, Formula
from shallows.backend.graph import Graph, UntraceableError
from shallows.backend.loops import plan_loops
from shallows.backend.tracer import trace
from shallows_numpy import plain
from shallows_numpy.compiler import Compiler
from shallows_numpy.job import MOST_ARRAYS, Job
from shallows_numpy.kernel import KINDS
from shallows_numpy.layout import kernel_job

_MOST_PLANS = 512


def fuse(formula: Formula, compiler: Compiler | None) -> Callable[..., Any]:
    """Return a function that runs the formula as a kernel where it can, and else plainly."""
    plans: dict[object, tuple[Job | None, Any]] = {}

    def fused(*arrays: Array, **settings: Any) -> Any:
        try:
            key = (*[(type(a), a.shape, a.strides, a.dtype) for a in arrays], *settings.items())
            job, detail = plans[key]
        except KeyError:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            job, detail = plans[key] = _plan(formula, arrays, settings, compiler)
        except (AttributeError, TypeError):  # A Python number, or a setting with no hash.
            job, detail = None, partial(plain.run_whole, formula, settings)
        if job is None:
            return detail(arrays)
        outputs = job.run(arrays)
        return tuple(outputs) if detail else outputs[0]

    return fused


def _plan(
    formula: Formula, arrays: tuple[Array, ...], settings: dict[str, Any], compiler: Compiler | None
) -> tuple[Job | None, Any]:
    """Return a job and whether its outputs make a tuple, or else None and a plain function."""
    whole = partial(plain.run_whole, formula, settings)
    try:
        dtypes = tuple(array.dtype for array in arrays)
        ndim = max((array.ndim for array in arrays), default=0)
        graph = _trace(formula, dtypes, ndim, tuple(settings.items()))
        strides = [tuple(step // array.itemsize for step in array.strides) for array in arrays]
        loops = plan_loops(graph, [array.shape for array in arrays], strides)
    except UntraceableError:
        return None, whole
    if compiler and _compiles(graph, arrays):
        return kernel_job(graph, loops, compiler), graph.returns_tuple
    if math.prod(loops.extents) <= plain.BLOCK:
        return None, whole
    return None, partial(plain.run_in_blocks, graph, loops.output_shapes)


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
