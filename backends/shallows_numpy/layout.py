"""Fitting a kernel to a call: the order of its loops, its tiles, and its split into tasks."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from shallows.backend.graph import Graph
from shallows.backend.loops import Loops
from shallows_numpy import threads
from shallows_numpy.kernel import ANY, Layout, print_kernel
from shallows_numpy.native import Code, Compiler, Job
from shallows_numpy.operations import COSTLY

_MOST_TASKS = 256
_LEAST_STAGED = 1 << 15
_SHORT, _LONG = 24, 4096
_CONFLICTING_STRIDE = 512
_TILE_WIDTH, _LEAST_TILE, _MOST_TILE = 128, 1 << 10, 1 << 17


def kernel_job(graph: Graph, loops: Loops, compiler: Compiler) -> Job:
    """Return the job that runs these loops, compiling a kernel if none has their layout."""
    extents, strides = list(loops.extents), [list(each) for each in loops.strides]
    last = len(extents) - 1
    axis = last if loops.axis is None else loops.axis
    dtypes = [graph.nodes[node].dtype for node in graph.outputs]

    # Lanes along a short axis would stand idle, so they go across the vectors instead.
    stageable = _is_stageable(graph, loops)
    turned = axis == last > 0 and (
        extents[axis] == 1 or (stageable and extents[axis] <= _SHORT <= extents[axis - 1])
    )
    if turned:
        axis -= 1
        for each in (extents, *strides):
            each[-2:] = each[-1], each[-2]
    # The rows of a long vector with a wide stride evict one another from the caches.
    evicting = extents[axis] > _SHORT and extents[last] >= _CONFLICTING_STRIDE and axis != last
    staged = tuple(
        array
        for array, each in enumerate(strides)
        if stageable
        and (turned or evicting)
        and each[axis]
        and each[last]
        and 1 in (each[axis], each[last])
    )
    known = tuple(
        tuple(s if s == 0 or (s == 1 and loop == last) else ANY for loop, s in enumerate(each))
        for each in strides
    )
    signs = tuple(repr(node.value) for node in graph.nodes)
    kernel = _kernel(graph, signs, Layout(known, axis, staged), compiler)

    tile = np.clip(_TILE_WIDTH, _LEAST_TILE // extents[axis], _MOST_TILE // extents[axis])
    tile = max(16, tile // 16 * 16)
    pitch = tile + 16
    row = [*extents, *(word for each in strides for word in (0, *each)), tile, pitch]

    costs = (node.dtype.itemsize * (28 if node.op in COSTLY else 1) for node in graph.nodes)
    work = math.prod(extents) * (sum(costs) + 16 * len(strides)) / 600
    free = [loop for loop in range(last + 1) if loops.axis is None or loop != axis]
    tasks = min(max(1, int(work // threads.TASK_WORK)), _MOST_TASKS) if free else 1
    split = max(free, key=lambda loop: min(extents[loop], tasks), default=0)
    grain = 1 if split != last else tile if staged else 64
    length = grain * math.ceil(extents[split] / tasks / grain)
    starts = np.arange(0, extents[split], length)
    rows = np.tile(row, (len(starts), 1))
    rows[:, split] = np.minimum(length, extents[split] - starts)
    rows[:, last + 1 : -2 : last + 2] = np.outer(starts, [each[split] for each in strides])

    outputs = list(zip(loops.output_shapes, dtypes, strict=True))
    widest = max(node.dtype.itemsize for node in graph.nodes)
    return Job(compiler, kernel, rows, outputs, work, widest * len(staged) * extents[axis] * pitch)


def _is_stageable(graph: Graph, loops: Loops) -> bool:
    """Whether the call is large, and reads each vector often enough to repay copying it."""
    inputs = range(len(loops.strides) - len(graph.outputs))
    return (
        loops.axis is not None
        and loops.extents[loops.axis] <= _LONG
        and math.prod(loops.extents) >= _LEAST_STAGED
        and max(graph.stages) > 1
        and all(graph.nodes[node].dtype.kind == "f" for node in (*inputs, *graph.outputs))
    )


@lru_cache(maxsize=512)
def _kernel(graph: Graph, signs: object, layout: Layout, compiler: Compiler) -> Code:
    """`signs` is there for the cache: graphs that differ only in the sign of a zero are equal."""
    return Code(compiler, print_kernel(graph, layout, compiler))
