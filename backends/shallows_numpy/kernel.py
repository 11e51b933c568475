"""Printing an expression graph as a nest of vector loops.

A kernel is ``task(arrays, row)``. `arrays` holds the addresses of the inputs and then the outputs.
`row` holds each loop's extent, and then for each array its offset and its stride in each loop, in
elements. The lanes of a vector lie along the last loop. If the reductions do too, lanes are
combined at the end of a pass; otherwise each lane reduces a vector of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from shallows.backend.graph import Graph
from shallows_numpy.ir import Function, Value
from shallows_numpy.operations import OPERATIONS, astype, maximum, minimum
from shallows_numpy.passes import Pass, plan_passes

KINDS = {"?": "i1", "f": "float", "d": "double"}
ANY = 2


@dataclass(frozen=True)
class Layout:
    """All that a kernel knows of its arrays before it runs.

    Attributes
    ----------
    strides : tuple of tuple of int
        For each array and loop: 0, 1, or `ANY` for a stride that is read from the row.
    axis : int
        The loop that the passes run along.
    """

    strides: tuple[tuple[int, ...], ...]
    axis: int


def print_kernel(graph: Graph, layout: Layout, vector_bits: int) -> Function:
    """Return the source of the kernel."""
    return _Printer(graph, layout, vector_bits).code


class _Printer:
    def __init__(self, graph: Graph, layout: Layout, vector_bits: int) -> None:
        self.graph, self.layout = graph, layout
        self.code = Function("task", "ptr", "ptr")
        self.kinds = [KINDS[node.dtype.char] for node in graph.nodes]
        self.lanes = vector_bits // (64 if "double" in self.kinds else 32)
        self.masks_are_free = vector_bits == 512
        self.inputs = len(layout.strides) - len(graph.outputs)
        self.last = len(layout.strides[0]) - 1
        self.values: dict[int, Value] = {}
        self.position = self.code.constant(1, "i64", self.lanes)
        self._read_row()

        moving = [strides[layout.axis] != 0 for strides in layout.strides]
        filled = [i for i, moves in enumerate(moving[self.inputs :]) if moves]
        with ExitStack() as nest:
            for loop in range(self.last + 1):
                if loop != layout.axis:
                    nest.enter_context(self._loop(loop))
            for each in plan_passes(graph, moving[: self.inputs], filled):
                self._run(each)
            for output, node in enumerate(graph.outputs):
                if output not in filled:
                    self._store(self.inputs + output, self._value(node))

    def _read_row(self) -> None:
        arrays, row = self.code.parameters
        words = (row.at(index) for index in count())
        self.extents = [next(words).load() for _ in range(self.last + 1)]
        nodes = [*range(self.inputs), *self.graph.outputs]
        self.stored = [self.kinds[node].replace("i1", "i8") for node in nodes]
        self.pointers: list[Value] = []
        self.strides: list[list[Value]] = []
        for array, known in enumerate(self.layout.strides):
            start = arrays.at(array).load("ptr")
            self.pointers.append(start.at(next(words).load(), self.stored[array]))
            self.strides.append(
                [
                    word.load() if stride == ANY else self.code.constant(stride)
                    for stride, word in zip(known, words, strict=False)
                ]
            )

    @contextmanager
    def _loop(self, loop: int, carried: list[Value] | None = None) -> Iterator[Value]:
        """Enter a loop: move the pointers, and afterwards forget what was computed inside."""
        pointers, values = self.pointers, self.values
        extent = self.extents[loop]
        with self.code.loop(extent, self.lanes if loop == self.last else 1, carried) as index:
            self.values = dict(values)
            self.pointers = [
                pointer.at(index * self.strides[array][loop], self.stored[array])
                if self.layout.strides[array][loop]
                else pointer
                for array, pointer in enumerate(pointers)
            ]
            if loop == self.last:
                self.left = extent - index
                used = self.left.apply("smin", self.lanes).cast("trunc", "i32")
                self.mask = self.code.vector(range(self.lanes), "i32") < used.splat(self.lanes)
            yield index
        self.pointers, self.values = pointers, values

    def _run(self, this: Pass) -> None:
        nodes, along_lanes = self.graph.nodes, self.layout.axis == self.last
        for index in sorted(this.steady):
            self._value(index)
        totals = [
            _Total(nodes[i].op, self.kinds[i], self.code, self.lanes) for i in this.reductions
        ]
        carried = [part for total in totals for part in total.parts]
        outside = self.position
        with self._loop(self.layout.axis, carried) as index:
            steps = range(1, self.lanes + 1) if along_lanes else [1] * self.lanes
            self.position = index.splat(self.lanes) + self.code.vector(steps, "i64")
            for node, output in this.loads.items():
                self.values[node] = self._load(self.inputs + output)
            results = {output: self._value(node) for output, node in this.stores.items()}
            parts = iter(list(carried))
            for node, total in zip(this.reductions, totals, strict=True):
                term = self._value(nodes[node].operands[0])
                total.parts = [next(parts) for _ in total.parts]
                total.add(self.mask.select(term, total.neutral) if along_lanes else term)
            carried[:] = [part for total in totals for part in total.parts]
            for output, result in results.items():
                self._store(self.inputs + output, result)
        self.position = outside
        for node, total in zip(this.reductions, totals, strict=True):
            self.values[node] = total.result(along_lanes)

    def _value(self, index: int) -> Value:
        if index not in self.values:
            node, kind = self.graph.nodes[index], self.kinds[index]
            if node.op == "input":
                value = self._load(index)
            elif node.op == "constant":
                value = self.code.constant(node.value, kind, self.lanes)
            elif node.op == "position":
                value = self.position.cast("sitofp", kind)
            elif node.op == "astype":
                value = astype(self._value(node.operands[0]), kind)
            else:
                value = OPERATIONS[node.op](*map(self._value, node.operands))
            self.values[index] = value
        return self.values[index]

    def _load(self, array: int) -> Value:
        pointer, kind = self.pointers[array], self.stored[array]
        zeros = self.code.constant(0, kind, self.lanes)

        def masked(verb: str, source: Value) -> Value:
            name = f"llvm.masked.{verb}.{zeros.suffix}.{source.suffix}"
            return self.code.call(name, source, self._unaligned, self.mask, zeros, like=zeros)

        stride = self.layout.strides[array][-1]
        if stride == 0:
            value: Value = pointer.load(kind).splat(self.lanes)
        elif stride == 1:
            value = self._access(
                lambda: pointer.load(kind, self.lanes), lambda: masked("load", pointer)
            )
        else:
            steps = self.strides[array][-1].splat(self.lanes)
            steps *= self.code.vector(range(self.lanes), "i64")
            value = masked("gather", pointer.at(steps, kind))
        return value.differs(0) if kind == "i8" else value

    def _store(self, array: int, value: Value) -> None:
        pointer = self.pointers[array]
        value = value.cast("zext", self.stored[array])

        def masked() -> None:
            name = f"llvm.masked.store.{value.suffix}.p0"
            self.code.call(name, value, pointer, self._unaligned, self.mask)

        if self.layout.strides[array][-1] == 0:
            pointer.store(value.lane(0))
        else:
            self._access(lambda: pointer.store(value), masked)

    def _access(self, whole: Callable[[], Any], masked: Callable[[], Any]) -> Any:
        if self.masks_are_free:
            return masked()
        return self.code.either(self.left >= self.lanes, whole, masked)

    @property
    def _unaligned(self) -> Value:
        return self.code.constant(1, "i32")


class _Total:
    """A running reduction in each lane.

    So that its error does not grow with its length, a sum of floats runs in doubles, and a sum of
    doubles has a second part that gathers what each addition rounds away.
    """

    def __init__(self, op: str, kind: str, code: Function, lanes: int) -> None:
        self.op, self.kind = op, kind
        self.neutral = {"sum": 0.0, "max": -math.inf, "min": math.inf}[op]
        self.combine = {"sum": Value.__add__, "max": maximum, "min": minimum}[op]
        start = code.constant(self.neutral, "double" if op == "sum" else kind, lanes)
        self.parts = [start, start] if (op, kind) == ("sum", "double") else [start]

    def add(self, term: Value) -> None:
        old = self.parts[0]
        new = self.parts[0] = self.combine(old, astype(term, old.kind))
        if len(self.parts) == 2:
            taken = new - old
            self.parts[1] += (old - (new - taken)) + (term - taken)

    def result(self, across_lanes: bool) -> Value:
        total = self.parts[0]
        if len(self.parts) == 2:
            lost = self.parts[1]
            total = lost.differs(lost).select(total, total + lost)  # Infinity loses NaN.
        for bit in range(total.lanes.bit_length() - 1 if across_lanes else 0):
            partners = [lane ^ 1 << bit for lane in range(total.lanes)]
            total = self.combine(total, total.shuffle(partners))
        return astype(total, self.kind)
