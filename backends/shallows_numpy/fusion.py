"""Choosing, once for each kind of call, how a formula will run."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from shallows.backend import Array, Formula
from shallows.backend.graph import Graph
from shallows.backend.loops import plan_loops
from shallows.backend.plans import Launch, fused
from shallows_numpy import plain
from shallows_numpy.compile.compiler import Compiler
from shallows_numpy.compile.kernel import KINDS
from shallows_numpy.compile.layout import kernel_job
from shallows_numpy.runtime.job import MOST_ARRAYS
from shallows_numpy.runtime.recorded import Recorded

_layout = attrgetter("__class__", "shape", "strides", "dtype")


def fuse(formula: Formula, compiler: Compiler | None) -> Callable[..., Any]:
    """Return a function that runs the formula as a kernel where it can, and else plainly."""
    return fused(formula, partial(_plan, compiler), _layout, partial(plain.run_whole, formula))


def _plan(compiler: Compiler | None, graph: Graph, arrays: tuple[Array, ...]) -> Launch | None:
    """Return a kernel's job, or else blocks if the call is large enough to need them."""
    first, *others = arrays
    if first.flags.fnc and first.size > plain.BLOCK and not (others or graph.returns_tuple):
        # Transposing is slow, so answer Fortran's order with Fortran's order, as NumPy does.
        graph = replace(graph, axis=graph.axis and -1 - first.ndim - graph.axis)
        turned = _plan(compiler, graph, (first.T,))
        return turned and (lambda arrays: turned((arrays[0].T,)).T)

    loops = plan_loops(graph, arrays)
    if compiler and _compiles(graph, arrays):
        return kernel_job(graph, loops, compiler).run
    if math.prod(loops.extents) > plain.LARGEST_WHOLE:
        return partial(plain.run_in_blocks, graph, loops.outputs)
    return None


def _compiles(graph: Graph, arrays: tuple[Array, ...]) -> bool:
    return (
        len(arrays) + len(graph.outputs) < MOST_ARRAYS
        and all(node.dtype.char in KINDS and node.dtype.isnative for node in graph.nodes)
        and all(isinstance(array, np.ndarray | Recorded) for array in arrays)
        and not any(step % array.itemsize for array in arrays for step in array.strides)
    )
