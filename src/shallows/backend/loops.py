"""The nest of loops that runs an expression graph over arrays of given shapes and strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from shallows.backend.contract import Array
from shallows.backend.graph import REDUCTIONS, Graph, UntraceableError

Shape: TypeAlias = tuple[int, ...]
Output: TypeAlias = tuple[Shape, np.dtype[Any]]
"""The shape and dtype of an array to allocate."""


@dataclass(frozen=True)
class Loops:
    """As few loops as cover the arrays, outermost first. There is at least one.

    Attributes
    ----------
    extents : tuple of int
        Each loop's length.
    axis : int or None
        Which loop the reductions run along.
    strides : tuple of tuple of int
        For each input and then each output, its step in each loop, in elements. It is zero where
        an input is broadcast, and along the axis for an output that is reduced.
    outputs : list of (shape, dtype)
        The arrays to allocate, in C order.
    """

    extents: Shape
    axis: int | None
    strides: tuple[Shape, ...]
    outputs: list[Output]


def plan_loops(graph: Graph, arrays: Sequence[Array]) -> Loops:
    """Plan the loops for inputs that are laid out like these arrays.

    Raises `UntraceableError` unless there is work to do and every output fills the loops, but
    for the axis of a reduced one.
    """
    shapes = [array.shape for array in arrays]
    strides = [tuple(step // array.itemsize for step in array.strides) for array in arrays]
    full = np.broadcast_shapes(*shapes)
    if 0 in full:
        raise UntraceableError("the arrays are empty")
    axis = None if graph.axis is None else len(full) + graph.axis
    outputs = _output_shapes(graph, shapes, full, axis)
    dense = [tuple(math.prod(shape[d + 1 :]) for d in range(len(shape))) for shape in outputs]
    steps = [
        (0,) * (len(full) - len(shape))
        + tuple(step if size > 1 else 0 for size, step in zip(shape, stride, strict=True))
        for shape, stride in zip([*shapes, *outputs], [*strides, *dense], strict=True)
    ]

    loops: list[tuple[int, Shape]] = []
    axis_loop = None
    for dimension, (extent, step) in enumerate(zip(full, zip(*steps, strict=True), strict=True)):
        if dimension == axis:
            axis_loop = len(loops)
            loops.append((extent, step))
        elif extent > 1:
            follows_on = loops and loops[-1][1] == tuple(each * extent for each in step)
            if follows_on and axis_loop != len(loops) - 1:
                extent *= loops.pop()[0]
            loops.append((extent, step))
    extents, by_loop = zip(*(loops or [(1, (0,) * len(steps))]), strict=True)
    forms = [(shape, graph.nodes[n].dtype) for shape, n in zip(outputs, graph.outputs, strict=True)]
    return Loops(extents, axis_loop, tuple(zip(*by_loop, strict=True)), forms)


def _output_shapes(
    graph: Graph, inputs: Sequence[Shape], full: Shape, axis: int | None
) -> tuple[Shape, ...]:
    def reduced(shape: Shape) -> Shape:
        return tuple(1 if dimension == axis else size for dimension, size in enumerate(shape))

    shapes = list(inputs)
    for node in graph.nodes[len(inputs) :]:
        shape = np.broadcast_shapes(*(shapes[operand] for operand in node.operands))
        along_axis = axis is not None and node.op in (*REDUCTIONS, "position")
        if along_axis and (len(shape) < len(full) or shape[axis] != full[axis]):  # type: ignore[index]
            raise UntraceableError("a reduction's operand does not span the axis")
        shapes.append(reduced(shape) if node.op in REDUCTIONS else shape)
    outputs = tuple(shapes[output] for output in graph.outputs)
    if not set(outputs) <= {full, reduced(full)}:
        raise UntraceableError("an output is smaller than the loops")
    return outputs
