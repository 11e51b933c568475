"""Fitting a kernel to a call: the order of its loops, its tiles, and its split into tasks."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from shallows.backend.graph import Graph
from shallows.backend.loops import Loops
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.kernel import ANY, KernelLayout, print_kernel
from shallows_numpy.compile.operations import COSTLY
from shallows_numpy.runtime import threads
from shallows_numpy.runtime.job import Job

_MOST_TASKS = 256
# Vectors are staged in calls of at least this many elements, if they are no longer than `_LONG`.
_LEAST_STAGED = 1 << 15
_SHORT, _LONG = 24, 4096
_WIDE = 512
# A tile is this many vectors wide, as far as the bounds on its elements allow. One of short
# vectors is half as wide, so that the next can be fetched while it is worked on.
_TILE_WIDTH, _LEAST_TILE, _MOST_TILE = 128, 1 << 9, 1 << 17


def kernel_job(graph: Graph, loops: Loops, compiler: Compiler) -> Job:
    """Return the job that runs these loops, compiling a kernel if none has their layout."""
    loops, staged = _arrange(graph, loops)
    extents, strides, last = loops.extents, loops.strides, len(loops.extents) - 1
    axis = last if loops.axis is None else loops.axis
    known = tuple(
        tuple(s if s == 0 or (s == 1 and loop == last) else ANY for loop, s in enumerate(each))
        for each in strides
    )
    is_turned = any(strides[array][last] != 1 for array in staged)
    ragged = extents[axis] % 16 if is_turned else 0
    kernel = _kernel(graph, KernelLayout(known, axis, staged, ragged), compiler)

    tile = _TILE_WIDTH // 2 if extents[axis] <= _SHORT else _TILE_WIDTH
    tile = min(max(tile, _LEAST_TILE // extents[axis]), _MOST_TILE // extents[axis])
    tile -= tile % 16
    pitch = tile + 16  # Rows a power of two apart would evict one another.
    scratch = len(staged) * extents[axis] * pitch * max(node.dtype.itemsize for node in graph.nodes)
    row = [*extents, *(word for each in strides for word in (0, *each)), tile, pitch, scratch]

    costs = (node.dtype.itemsize * (28 if node.op in COSTLY else 1) for node in graph.nodes)
    work = math.prod(extents) * (sum(costs) + 16 * len(strides) + 40 * len(staged)) / 600
    free = [loop for loop in range(last + 1) if loop != loops.axis]
    tasks = min(max(1, int(work // threads.TASK_WORK)), _MOST_TASKS) if free else 1
    split = max(free, key=lambda loop: min(extents[loop], tasks), default=0)
    grain = 1 if split != last else tile if staged else 64
    length = grain * math.ceil(extents[split] / tasks / grain)
    starts = np.arange(0, extents[split], length)
    rows = np.tile(row, (len(starts), 1))
    rows[:, split] = np.minimum(length, extents[split] - starts)
    rows[:, last + 1 : -3 : last + 2] = np.outer(starts, [each[split] for each in strides])
    return Job(kernel, rows, loops.outputs, work, scratch, returns_tuple=graph.returns_tuple)


def _arrange(graph: Graph, loops: Loops) -> tuple[Loops, tuple[int, ...]]:
    """Put last the loop that lanes should lie along, and choose the arrays to stage."""
    if loops.axis is None:
        return loops, ()
    axis, last = loops.axis, len(loops.extents) - 1
    length, stageable = loops.extents[axis], _is_stageable(graph, loops)
    if axis < last:  # The rows of long vectors, if far apart, evict one another between passes.
        stageable &= length > _SHORT and loops.extents[last] >= _WIDE
    elif axis > 0 and (length == 1 or (stageable and length <= _SHORT <= loops.extents[-2])):
        # Lanes along a short axis would stand idle, so they go across the vectors instead.
        extents, *strides = ((*x[:-2], x[-1], x[-2]) for x in (loops.extents, *loops.strides))
        axis -= 1
        loops = replace(loops, extents=extents, axis=axis, strides=tuple(strides))
    else:
        return loops, ()
    steps = [(each[axis], each[last]) for each in loops.strides if stageable]
    return loops, tuple(array for array, pair in enumerate(steps) if 1 in pair and 0 not in pair)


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
def _kernel(graph: Graph, layout: KernelLayout, compiler: Compiler) -> Code:
    return Code(compiler, print_kernel(graph, layout, compiler))
