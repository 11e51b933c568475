"""Running formulas as kernels. A call like an earlier one costs one look-up."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from shallows.backend import Array, Formula
from shallows.backend.graph import REDUCTIONS, UntraceableError
from shallows.backend.loops import Shape, plan_loops
from shallows.backend.tracer import trace
from shallows_cupy import printer
from shallows_cupy.launch import Launch
from shallows_cupy.layout import PACK_BYTES, arrange

_NULL = np.int64(0)


class _Plan(NamedTuple):
    kernel: Any
    grid: tuple[int]
    block: tuple[int, int]
    launches: list[tuple[np.int64, ...]]
    outputs: list[tuple[Shape, Any]]
    partials: int
    returns_tuple: bool


def prepare(formula: Formula, settings: Mapping[str, Any], *arrays: Array) -> Launch | None:
    """Allocate for a call of `formula`; return None if it is beyond a kernel."""
    try:
        forms = tuple([(a.dtype, a.shape, a.strides, a.data.ptr % PACK_BYTES) for a in arrays])
        plan = _plan(formula, tuple(settings.items()), forms)
    except (AttributeError, TypeError):  # An array that is not CuPy's, or a setting with no hash.
        return None
    if plan is None:
        return None
    outputs = tuple([cupy.ndarray(shape, dtype) for shape, dtype in plan.outputs])
    partials = cupy.ndarray((plan.partials,), np.float64) if plan.partials else _NULL

    def enqueue(stream: Any, workspace: Array | None) -> None:
        for numbers in plan.launches:
            plan.kernel(
                plan.grid, plan.block, (*arrays, *outputs, partials, *numbers), stream=stream
            )

    return Launch(outputs if plan.returns_tuple else outputs[0], enqueue)


@lru_cache(maxsize=4096)
def _plan(
    formula: Formula,
    settings: tuple[tuple[str, Any], ...],
    forms: tuple[tuple[Any, Shape, Shape, int], ...],
) -> _Plan | None:
    dtypes, shapes, strides, addresses = zip(*forms, strict=True)
    steps = [
        tuple(step // dtype.itemsize for step in stride)
        for stride, dtype in zip(strides, dtypes, strict=True)
    ]
    try:
        graph = trace(formula, dtypes, max(map(len, shapes)), dict(settings))
        loops = plan_loops(graph, shapes, steps)
    except UntraceableError:
        return None
    if any(node.dtype.name not in printer.C_TYPES for node in graph.nodes):
        return None

    layout, grid = arrange(graph, loops, addresses)
    # Where a vector is cut into parts, each round of reductions takes a launch of its own.
    rounds = max(graph.stages) if grid.parts > 1 else 0
    reductions = sum(node.op in REDUCTIONS for node in graph.nodes) if rounds else 0
    numbers = grid.parts, *grid.extents, *(step for each in grid.strides for step in each)
    return _Plan(
        _kernel(printer.print_kernel(graph, layout)),
        (grid.blocks,),
        grid.block,
        launches=[tuple(map(np.int64, (launch, *numbers))) for launch in range(rounds + 1)],
        outputs=[
            (shape, graph.nodes[output].dtype)
            for shape, output in zip(loops.output_shapes, graph.outputs, strict=True)
        ],
        partials=reductions * layout.width * math.prod(grid.extents[:-1]) * grid.parts,
        returns_tuple=graph.returns_tuple,
    )


@cache
def _kernel(source: str) -> Any:
    return cupy.RawKernel(printer.PRELUDE + source, printer.NAME, printer.OPTIONS)
