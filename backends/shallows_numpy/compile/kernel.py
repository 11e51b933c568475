"""Printing an expression graph as a nest of vector loops.

A kernel is the task of a `Job`. Its row holds each loop's extent, then for each array its offset
and its stride in each loop, in elements. Lanes lie along the last loop. If the reductions do too,
the lanes are combined at the end of a pass; otherwise each lane reduces a vector of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import NamedTuple

from shallows.backend.graph import Graph
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import BITS, Function, Value
from shallows_numpy.compile.memory import Lanes, print_copy, print_turn
from shallows_numpy.compile.operations import OPERATIONS, astype, maximum, minimum
from shallows_numpy.compile.passes import AxisPass, plan_passes

KINDS = {"?": "i1", "f": "float", "d": "double"}
ANY = 2


@dataclass(frozen=True)
class KernelLayout:
    """All that a kernel knows of its arrays before it runs.

    Attributes
    ----------
    strides : tuple of tuple of int
        For each array and loop: 0, 1, or `ANY` for a stride that is read from the row.
    axis : int
        The loop that the passes run along.
    staged : tuple of int
        The arrays that are worked on in scratch memory, a tile of whole vectors at a time. The row
        then ends with the tile's width and pitch, and the bytes of scratch memory for a thread.
    ragged : int
        If an array is transposed as it is staged, the vectors' length modulo 16; otherwise 0.
    """

    strides: tuple[tuple[int, ...], ...]
    axis: int
    staged: tuple[int, ...]
    ragged: int


def print_kernel(graph: Graph, layout: KernelLayout, compiler: Compiler) -> Function:
    """Return the source of the kernel."""
    return _LoopPrinter(graph, layout, compiler).code


class _View(NamedTuple):
    """Where an array's elements are, from the current turn of the loops onward."""

    pointer: Value
    kind: str
    strides: tuple[Value, ...]
    known: tuple[int, ...]

    def moved(self, loop: int, index: Value) -> _View:
        if not self.known[loop]:
            return self
        return self._replace(pointer=self.pointer.at(index * self.strides[loop], self.kind))


class _LoopPrinter:
    def __init__(self, graph: Graph, layout: KernelLayout, compiler: Compiler) -> None:
        self.graph, self.layout, self.compiler = graph, layout, compiler
        self.code = Function("task", "ptr", "ptr", "i64")
        self.kinds = [KINDS[node.dtype.char] for node in graph.nodes]
        self.widest = "double" if "double" in self.kinds else "float"
        self.lanes = compiler.vector_bits // BITS[self.widest]
        self.inputs = len(layout.strides) - len(graph.outputs)
        self.last = len(layout.strides[0]) - 1
        self.values: dict[int, Value] = {}
        self.position = self.code.constant(1, "i64", self.lanes)
        self._read_row()

        moving = [strides[layout.axis] != 0 for strides in layout.strides]
        filled = [i for i, moves in enumerate(moving[self.inputs :]) if moves]
        with ExitStack() as nest:
            for loop in range(self.last + 1):
                if loop == self.last and layout.staged:
                    nest.enter_context(self._tiles())
                if loop != layout.axis:
                    nest.enter_context(self._loop(loop))
            for each in plan_passes(graph, moving[: self.inputs], filled):
                self._run(each)
            for output, node in enumerate(graph.outputs):
                if output not in filled:
                    self._store(self.inputs + output, self._value(node))

    def _read_row(self) -> None:
        arrays, row, thread = self.code.parameters
        words = (row.at(index).load() for index in count())
        self.extents = [next(words) for _ in range(self.last + 1)]
        self.views: list[_View] = []
        for array, node in enumerate([*range(self.inputs), *self.graph.outputs]):
            kind, known = self.kinds[node].replace("i1", "i8"), self.layout.strides[array]
            pointer = arrays.at(array).load("ptr").at(next(words), kind)
            strides = tuple(
                word if stride == ANY else word.like(stride)
                for stride, word in zip(known, words, strict=False)
            )
            self.views.append(_View(pointer, kind, strides, known))
        if self.layout.staged:
            self.tile, self.pitch = next(words), next(words)
            self.scratch = arrays.at(len(self.views)).load("ptr").at(thread * next(words), "i8")

    @contextmanager
    def _loop(self, loop: int, carried: list[Value] | None = None) -> Iterator[Value]:
        """Enter a loop: move the views, and afterwards forget what was computed inside."""
        views, values = self.views, self.values
        extent = self.extents[loop]
        with self.code.loop(extent, self.lanes if loop == self.last else 1, carried) as index:
            self.views, self.values = [view.moved(loop, index) for view in views], dict(values)
            if loop == self.last:
                self.used = Lanes(extent - index, self.lanes)
            yield index
        self.views, self.values = views, values

    @contextmanager
    def _tiles(self) -> Iterator[None]:
        """Loop over tiles, with the staged arrays copied to scratch memory and back."""
        axis, staged = self.layout.axis, self.layout.staged
        length, extent = self.extents[axis], self.extents[-1]
        with self.code.loop(extent, self.tile) as start:
            width = self.extents[-1] = (extent - start).apply("smin", self.tile)
            homes = [view.moved(self.last, start) for view in self.views]
            self.views = list(homes)
            for place, array in enumerate(staged):
                kind = homes[array].kind
                pointer = self.scratch.at(length * self.pitch * place, self.widest)
                strides = (self.pitch,) * self.last + (self.pitch.like(1),)
                self.views[array] = _View(pointer, kind, strides, (ANY,) * self.last + (1,))
            for array in staged:
                if array < self.inputs:
                    self._copy(homes[array], self.views[array], length, width, inward=True)
            yield
            for array in staged:
                if array >= self.inputs:
                    self._copy(homes[array], self.views[array], length, width, inward=False)

    def _copy(self, home: _View, tile: _View, length: Value, width: Value, *, inward: bool) -> None:
        views, bits = (home, tile), self.compiler.vector_bits
        if home.known[-1] == 1:
            copy = _copier(self.compiler, print_copy, home.kind, bits)
            views = views if inward else (tile, home)
            steps = [view.strides[self.layout.axis] for view in views]
        else:
            ragged = self.layout.ragged % (bits // BITS[home.kind])
            copy = _copier(self.compiler, print_turn, home.kind, bits, ragged, inward=inward)
            steps = [home.strides[-1], self.pitch]
        self.code.callees.append(copy)
        arguments = views[0].pointer, steps[0], views[1].pointer, steps[1], length, width
        self.code.call(self.code.address(copy.address), *arguments)

    def _run(self, this: AxisPass) -> None:
        nodes, along_lanes = self.graph.nodes, self.layout.axis == self.last
        for node in sorted(this.steady):
            self._value(node)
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
                total.add(self.used.mask.select(term, total.neutral) if along_lanes else term)
            carried[:] = [part for total in totals for part in total.parts]
            for output, result in results.items():
                self._store(self.inputs + output, result)
        self.position = outside
        for node, total in zip(this.reductions, totals, strict=True):
            self.values[node] = total.result(along_lanes)

    def _value(self, wanted: int) -> Value:
        for index in self.graph.needs(wanted, self.values, leaves=("constant", "position")):
            node, kind = self.graph.nodes[index], self.kinds[index]
            if node.op == "input":
                value = self._load(index)
            elif node.op == "constant":
                value = self.code.constant(node.value, kind, self.lanes)
            elif node.op == "position":
                value = self.position.cast("sitofp", kind)
            elif node.op == "astype":
                value = astype(self.values[node.operands[0]], kind)
            else:
                value = OPERATIONS[node.op](*(self.values[each] for each in node.operands))
            self.values[index] = value
        return self.values[wanted]

    def _load(self, array: int) -> Value:
        view = self.views[array]
        if view.known[-1] == 0:
            value = view.pointer.load(view.kind).splat(self.lanes)
        elif view.known[-1] == 1:
            value = self.used.load(view.pointer, view.kind)
        else:
            value = self.used.gather(view.pointer, view.strides[-1], view.kind)
        return value.differs(0) if view.kind == "i8" else value

    def _store(self, array: int, value: Value) -> None:
        view = self.views[array]
        value = value.cast("zext", view.kind)
        if view.known[-1] == 0:
            view.pointer.store(value.lane(0))
        else:
            self.used.store(view.pointer, value)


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
            lost = self.parts[1]  # It is NaN if the sum is infinite, and is then left out.
            total = lost.differs(lost).select(total, total + lost)
        for bit in range(total.lanes.bit_length() - 1 if across_lanes else 0):
            partners = [lane ^ 1 << bit for lane in range(total.lanes)]
            total = self.combine(total, total.shuffle(partners))
        return astype(total, self.kind)


@cache
def _copier(compiler: Compiler, write: Callable[..., Function], *form: object, **way: bool) -> Code:
    return Code(compiler, write(*form, **way))
