"""Running formulas as kernels. A call like an earlier one costs one look-up."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import cupy
import numpy as np

from shallows.backend import Array, Formula
from shallows.backend.graph import REDUCTIONS, Graph
from shallows.backend.loops import Shape, plan_loops
from shallows.backend.plans import Launch, fused
from shallows_cupy import printer
from shallows_cupy.layout import PACK_BYTES, arrange

_NULL = np.int64(0)


class _KernelPlan(NamedTuple):
    kernel: Any
    grid: tuple[int]
    block: tuple[int, int]
    launches: list[tuple[np.int64, ...]]
    outputs: list[tuple[Shape, Any]]
    partials: int
    returns_tuple: bool


def fuse(formula: Formula, unfused: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that runs the formula as a kernel, or else calls `unfused`."""
    return fused(formula, _plan, _layout, unfused)


def _layout(array: Array) -> object:
    return array.dtype, array.shape, array.strides, array.data.ptr % PACK_BYTES


def _launch(plan: _KernelPlan, arrays: tuple[Array, ...]) -> Any:
    outputs = tuple([cupy.ndarray(shape, dtype) for shape, dtype in plan.outputs])
    partials = cupy.ndarray((plan.partials,), np.float64) if plan.partials else _NULL
    for numbers in plan.launches:
        plan.kernel(plan.grid, plan.block, (*arrays, *outputs, partials, *numbers))
    return outputs if plan.returns_tuple else outputs[0]


def _plan(graph: Graph, arrays: tuple[Array, ...]) -> Launch | None:
    steps = [tuple(step // array.itemsize for step in array.strides) for array in arrays]
    loops = plan_loops(graph, [array.shape for array in arrays], steps)
    addresses = [array.data.ptr % PACK_BYTES for array in arrays]
    if any(node.dtype.name not in printer.C_TYPES for node in graph.nodes):
        return None

    layout, grid = arrange(graph, loops, addresses)
    # Where a vector is cut into parts, each round of reductions takes a launch of its own.
    rounds = max(graph.stages) if grid.parts > 1 else 0
    reductions = sum(node.op in REDUCTIONS for node in graph.nodes) if rounds else 0
    numbers = grid.parts, *grid.extents, *(step for each in grid.strides for step in each)
    plan = _KernelPlan(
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
    return partial(_launch, plan)


@cache
def _kernel(source: str) -> Any:
    return cupy.RawKernel(printer.PRELUDE + source, printer.NAME, printer.OPTIONS)
