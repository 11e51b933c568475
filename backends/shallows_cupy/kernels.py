"""Running formulas as kernels. A call like an earlier one costs one look-up."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
import numpy as np

from shallows.backend import Array, Formula
from shallows.backend.graph import REDUCTIONS, Graph
from shallows.backend.loops import plan_loops
from shallows.backend.plans import Launch, fused
from shallows_cupy import ordering, printer
from shallows_cupy.layout import PACK_BYTES, arrange

_NULL = np.int64(0)
_QUIET_SECONDS = 1.0
"""Only our kernels are timed. In a first fit, CuPy's own take about as long again."""
_LEAST_COMPILATION = 0.02
"""The seconds below which a kernel has come from CuPy's cache."""
_seconds_compiling = 0.0


def fuse(formula: Formula, unfused: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that runs the formula as a kernel, or else calls `unfused`."""
    return fused(formula, _plan, _layout, unfused)


def _layout(array: Array) -> object:
    return array.dtype, array.shape, array.strides, array.data.ptr % PACK_BYTES


def _plan(graph: Graph, arrays: tuple[Array, ...]) -> Launch | None:
    loops = plan_loops(graph, arrays)
    addresses = [array.data.ptr % PACK_BYTES for array in arrays]
    if any(node.dtype.name not in printer.C_TYPES for node in graph.nodes):
        return None

    layout, grid = arrange(graph, loops, addresses)
    # Where a vector is cut into parts, each round of reductions takes a launch of its own.
    rounds = max(graph.stages) if grid.parts > 1 else 0
    reductions = sum(node.op in REDUCTIONS for node in graph.nodes) if rounds else 0
    numbers = grid.parts, *grid.extents, *(step for each in grid.strides for step in each)
    launches = [tuple(map(np.int64, (launch, *numbers))) for launch in range(rounds + 1)]
    doubles = reductions * layout.width * math.prod(grid.extents[:-1]) * grid.parts
    run = kernel(printer.print_kernel(graph, layout), printer.NAME)

    def launch(arrays: tuple[Array, ...]) -> Any:
        outputs = tuple([cupy.ndarray(shape, dtype) for shape, dtype in loops.outputs])
        partials = cupy.ndarray((doubles,), np.float64) if doubles else _NULL
        with ordering.launching(arrays, (*outputs, partials) if doubles else outputs):
            for numbers in launches:
                run((grid.blocks,), grid.block, (*arrays, *outputs, partials, *numbers))
        return outputs if graph.returns_tuple else outputs[0]

    return launch


@cache
def kernel(source: str, name: str) -> Any:
    """Compile a kernel. Once compiling has taken long, log that: `warnings.warn` might raise."""
    global _seconds_compiling
    compiled = cupy.RawKernel(printer.PRELUDE + source, name, printer.OPTIONS)
    start, before = time.perf_counter(), _seconds_compiling
    compiled.compile()
    if (seconds := time.perf_counter() - start) >= _LEAST_COMPILATION:
        _seconds_compiling += seconds
        if before < _QUIET_SECONDS <= _seconds_compiling:
            logging.getLogger("shallows").warning(
                "shallows is compiling kernels for the GPU. CuPy keeps them on disk, so later "
                "programs start sooner."
            )
    return compiled
