"""Running formulas on NumPy itself, with accurate sums and small temporaries."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from shallows.backend import Array, Formula
from shallows.backend.graph import REDUCTIONS, Graph
from shallows.backend.loops import Output
from shallows_numpy.runtime import threads

Block: TypeAlias = tuple[slice, ...]

BLOCK = 1 << 15
"""How many elements are worked on at once, so that a formula's temporaries stay in the cache."""
LARGEST_WHOLE = 8 * BLOCK
"""A call of no more elements than this does not repay the Python that cuts it into blocks."""


class _PairwiseNumpy:
    """NumPy, but summing in pairs along every axis; NumPy does so only along a contiguous one."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(np, name))
        return getattr(np, name)

    def sum(self, x: Array, /, *, axis: Any = None, keepdims: bool = False, **more: Any) -> Array:
        x = np.asarray(x)
        if isinstance(axis, int) and x.ndim > 1 and abs(x.strides[axis]) != x.itemsize:
            x = x.swapaxes(0, axis)
            while x.dtype.kind == "f" and len(x) > 8:
                half, odd = divmod(len(x), 2)
                x, left_over = x[:half] + x[half : 2 * half], x[-1]
                if odd:
                    x[-1] += left_over
            x = x.swapaxes(0, axis)
        return np.add.reduce(x, axis=axis, keepdims=keepdims, **more)

    def mean(self, x: Array, /, *, axis: Any = None, keepdims: bool = False) -> Array:
        total = self.sum(x, axis=axis, keepdims=keepdims)
        return total / (x.size // max(total.size, 1))


namespace = _PairwiseNumpy()


@np.errstate(all="ignore")
def run_whole(formula: Formula, /, *arrays: Array, **settings: Any) -> Any:
    """Call the formula, and see that what it returns are arrays of their own."""
    result = formula(namespace, *arrays, **settings)
    outputs: list[Array] = []
    for output in result if isinstance(result, tuple) else (result,):
        shared = any(np.may_share_memory(output, other) for other in (*arrays, *outputs))
        outputs.append(np.array(output, copy=shared or None, order="C"))
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def run_in_blocks(graph: Graph, forms: Sequence[Output], arrays: tuple[Array, ...]) -> Any:
    """Evaluate the graph a block at a time, into outputs of the given shapes and dtypes."""
    full = np.broadcast_shapes(*(array.shape for array in arrays))
    inputs = [np.asarray(a)[(None,) * (len(full) - a.ndim) + (...,)] for a in arrays]
    outputs = list(itertools.starmap(np.empty, forms))

    # A block holds whole vectors if it can, and after that as much as fits of the last dimensions.
    axis = None if graph.axis is None else len(full) + graph.axis
    cuts: list[list[slice]] = [[] for _ in full]
    room = BLOCK
    for dimension in sorted(range(len(full)), key=lambda d: (d != axis, -d)):
        length = min(full[dimension], room)
        room //= length
        cuts[dimension] = [slice(i, i + length) for i in range(0, full[dimension], length)]
    # The blocks that one thread takes together differ only along the axis.
    choices = ([each] if d == axis else [[cut] for cut in each] for d, each in enumerate(cuts))
    groups = list(itertools.product(*choices))

    def run_group(index: int) -> None:
        _run_vectors(graph, inputs, outputs, list(itertools.product(*groups[index])))

    threads.share(run_group, len(groups), threads.worth(math.prod(full)))
    return tuple(outputs) if graph.returns_tuple else outputs[0]


@np.errstate(all="ignore")
def _run_vectors(
    graph: Graph, inputs: list[Array], outputs: list[Array], blocks: list[Block]
) -> None:
    """Evaluate the graph on blocks that follow one another along its axis."""
    totals: dict[int, Array] = {}
    for index, node in enumerate(graph.nodes):
        if node.op in REDUCTIONS and len(blocks) > 1:
            parts = [_evaluate(graph, index, inputs, block, dict(totals)) for block in blocks]
            totals[index] = _reduce(graph, index, np.concat(parts, axis=graph.axis))
    for block in blocks:
        known = dict(totals)
        for output, index in zip(outputs, graph.outputs, strict=True):
            _part(output, block)[...] = _evaluate(graph, index, inputs, block, known)


def _evaluate(
    graph: Graph, wanted: int, inputs: list[Array], block: Block, known: dict[int, Array]
) -> Array:
    for index in graph.needs(wanted, known):
        node = graph.nodes[index]
        operands = [known[each] for each in node.operands]
        if node.op == "input":
            value = _part(inputs[index], block)
            if graph.axis == -1 and value.shape[-1] < 32:  # NumPy is slow along a short last axis.
                value = np.asfortranarray(value)
        elif node.op == "constant":
            value = node.dtype.type(node.value)
            value = np.broadcast_to(value, operands[0].shape) if operands else value
        elif node.op == "position":
            assert graph.axis is not None
            start, shape = block[graph.axis].start + 1, operands[0].shape
            steps = np.arange(start, start + shape[graph.axis]).astype(node.dtype)
            value = np.broadcast_to(steps.reshape(-1, *[1] * (-1 - graph.axis)), shape)
        elif node.op == "astype":
            value = operands[0].astype(node.dtype)
        elif node.op in REDUCTIONS:
            value = _reduce(graph, index, operands[0])
        else:
            value = getattr(np, node.op)(*operands)
        known[index] = value
    return known[wanted]


def _reduce(graph: Graph, index: int, values: Array) -> Array:
    return getattr(namespace, graph.nodes[index].op)(values, axis=graph.axis, keepdims=True)


def _part(array: Array, block: Block) -> Array:
    cuts = zip(block, array.shape, strict=True)
    return array[tuple(cut if size > 1 else slice(None) for cut, size in cuts)]
