"""Choosing, once for each kind of call, how a formula will run."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from shallows.backend import Array, Formula
from shallows.backend.graph import Graph, UntraceableError
from shallows.backend.loops import Loops, plan_loops
from shallows.backend.tracer import trace
from shallows_numpy import plain, threads
from shallows_numpy.kernel import ANY, KINDS, Layout, print_kernel
from shallows_numpy.native import MOST_ARRAYS, Code, Compiler, Job
from shallows_numpy.operations import COSTLY

_MOST_PLANS = 512
_MOST_TASKS = 256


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
        return _job(graph, loops, compiler), graph.returns_tuple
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
        len(arrays) + len(graph.outputs) <= MOST_ARRAYS
        and all(node.dtype.char in KINDS and node.dtype.isnative for node in graph.nodes)
        and all(isinstance(array, np.ndarray) for array in arrays)
        and not any(step % array.itemsize for array in arrays for step in array.strides)
    )


def _job(graph: Graph, loops: Loops, compiler: Compiler) -> Job:
    extents, strides = list(loops.extents), [list(each) for each in loops.strides]
    last = len(extents) - 1
    axis = last if loops.axis is None else loops.axis
    if axis == last > 0 and extents[axis] == 1:  # Lanes along an axis of one would stand idle.
        axis -= 1
        for each in (extents, *strides):
            each[-2:] = each[-1], each[-2]
    layout = Layout(
        tuple(
            tuple(s if s == 0 or (s == 1 and loop == last) else ANY for loop, s in enumerate(each))
            for each in strides
        ),
        axis,
    )

    costs = (node.dtype.itemsize * (16 if node.op in COSTLY else 1) for node in graph.nodes)
    work = math.prod(extents) * (sum(costs) + 16 * len(strides)) / 600
    free = [loop for loop in range(last + 1) if loops.axis is None or loop != axis]
    tasks = min(max(1, int(work // threads.TASK_WORK)), _MOST_TASKS) if free else 1
    split = max(free, key=lambda loop: min(extents[loop], tasks), default=0)
    grain = 64 if split == last else 1
    length = grain * math.ceil(extents[split] / tasks / grain)
    starts = np.arange(0, extents[split], length)
    rows = np.array([[*extents, *(word for each in strides for word in (0, *each))]] * len(starts))
    rows[:, split] = np.minimum(length, extents[split] - starts)
    rows[:, last + 1 :: last + 2] = np.outer(starts, [each[split] for each in strides])

    dtypes = [graph.nodes[output].dtype for output in graph.outputs]
    outputs = list(zip(loops.output_shapes, dtypes, strict=True))
    signs = tuple(repr(node.value) for node in graph.nodes)
    return Job(compiler, _kernel(graph, signs, layout, compiler), rows, outputs, work)


@lru_cache(maxsize=512)
def _kernel(graph: Graph, signs: object, layout: Layout, compiler: Compiler) -> Code:
    """`signs` is there for the cache: graphs that differ only in the sign of a zero are equal."""
    return Code(compiler, print_kernel(graph, layout, compiler.vector_bits))
