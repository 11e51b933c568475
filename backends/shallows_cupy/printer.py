"""Printing an expression graph as a CUDA C kernel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from importlib.resources import files

from shallows.backend.graph import REDUCTIONS, Graph, Node
from shallows_cupy.layout import TILE_VECTORS, Layout

NAME = "formula"
PRELUDE = files(__package__).joinpath("prelude.cuh").read_text()
OPTIONS = ("--std=c++17", "--fmad=false")  # Formulas count on rounding where they say it is.
C_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}

# Any other operation is a function of the same name.
_SPELLINGS = {
    "abs": "fabs({})",
    "negative": "-{}",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "logical_and": "{} && {}",
    "logical_or": "{} || {}",
    "logical_not": "!{}",
    "where": "{} ? {} : {}",
    "astype": "{}",
}
_FOLDS = {"sum": ("add", "0"), "max": ("maximum", "-INF"), "min": ("minimum", "INF")}


def print_kernel(graph: Graph, layout: Layout) -> str:
    """Return the source of a kernel, to follow `PRELUDE`.

    It takes the inputs and the outputs; a buffer of partial results; which launch this is, where
    a vector's parts must meet between launches; and the grid's parts, extents and strides.
    """
    return "\n".join(_Printer(graph, layout).kernel()) + "\n"


def _block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in body), "}"]


class _Printer:
    """Node n is the variable ``vn``: a pack for each item if it changes along the vector, else one.

    The kernel goes along the vector once for each stage of the graph.
    """

    def __init__(self, graph: Graph, layout: Layout) -> None:
        self.graph, self.layout = graph, layout
        self.nodes, self.stages = graph.nodes, graph.stages
        self.inputs = len(layout.moving) - len(graph.outputs)
        self.outputs = dict(enumerate(graph.outputs, start=self.inputs))
        self.reductions = [n for n, node in enumerate(self.nodes) if node.op in REDUCTIONS]
        self.moving = graph.moving(layout.moving[: self.inputs])
        self.held = {n for n, moving in enumerate(self.moving) if not moving}

    def kernel(self) -> list[str]:
        loops, arrays = range(self.layout.outer + 1), range(len(self.layout.moving))
        parameters = [
            *(f"const {self.type(n)}* __restrict__ array{n}" for n in range(self.inputs)),
            *(f"{self.type(n)}* __restrict__ array{a}" for a, n in self.outputs.items()),
            "double* partials, Index launch, Index parts",
            ", ".join(f"Index extent{loop}" for loop in loops),
            *(", ".join(f"Index stride{a}_{loop}" for loop in loops) for a in arrays),
        ]
        head = f'extern "C" __global__ void __launch_bounds__(MOST_THREADS) {NAME}(\n    '
        return _block(head + ",\n    ".join(parameters) + ")", self.body())

    def body(self) -> Iterator[str]:
        layout = self.layout
        yield f"constexpr int WIDTH = {layout.width}, ITEMS = {layout.items};"
        kept, step = ("WIDTH", "1") if layout.across else ("1", "WIDTH")
        yield f"constexpr int KEPT = {kept}, STEP = {step};"
        if self.reductions:
            yield "__shared__ double shared[KEPT * MOST_THREADS];"
        if layout.tiled:
            pack = f"Pack<{self.type(self.graph.outputs[0])}, WIDTH>"
            yield f"__shared__ {pack} tile[{TILE_VECTORS} * ITEMS];"
            yield f"void* const output = array{self.inputs};"
        yield from self.locate()
        for n, moving in enumerate(self.moving):
            width, items = ("WIDTH", "[ITEMS]") if moving else ("KEPT", "")
            yield f"Pack<{self.type(n)}, {width}> v{n}{items};"
        for stage in range(max(self.stages) + 1):
            yield from self.stage(stage)
        for array, n in self.outputs.items():
            if not self.stored_along(array):
                yield f"if (team.leads() && team.part == 0) store(v{n}, array{array});"
        if layout.tiled:
            yield f"team.flush(tile, output, extent{layout.outer});"

    def locate(self) -> Iterator[str]:
        """Move every pointer to the start of this team's vector."""
        outer, across = self.layout.outer, self.layout.across
        vectors = " * ".join(f"extent{loop}" for loop in range(outer)) or "1"
        parts = "1" if self.layout.resident and self.reductions else "parts"
        yield f"const Team<{str(across).lower()}> team({vectors}, {parts});"
        yield f"const Index length = team.live ? extent{outer} : 0;"
        yield "const Index start = Index(team.part) * ITEMS * team.size + team.rank;"
        if outer:
            yield "Index rest = team.live ? team.vector : 0, place;"
        for loop in reversed(range(outer)):
            yield f"place = last_digit(rest, extent{loop});" if loop else "place = rest;"
            scale = " * KEPT" if loop == outer - 1 else ""
            for array in range(len(self.layout.moving)):
                yield f"array{array} += place{scale} * stride{array}_{loop};"

    def stage(self, stage: int) -> Iterator[str]:
        """Compute all that is known after `stage` rounds of reductions, then the next round."""
        for n, node in enumerate(self.nodes):
            if self.stages[n] == stage and not self.moving[n] and node.op not in REDUCTIONS:
                is_input = node.op == "input"
                yield self.load(n) if is_input else f"EACH(w, KEPT) {self.compute(n)}"

        reductions = [n for n in self.reductions if self.stages[n] == stage + 1]
        for n in reductions:
            yield f"Pack<{self.total_type(n)}, KEPT> total{n};"
            yield f"EACH(w, KEPT) total{n}.at[w] = {_FOLDS[self.nodes[n].op][1]};"
        sweep = self.sweep(stage, reductions)
        if self.layout.resident or not reductions:
            yield from sweep
        else:
            yield from _block(f"if (parts == 1 || launch == {stage})", sweep)
            yield from _block("else", (self.exchange("resume", n) for n in reductions))
        for n in reductions:
            yield f"team.reduce<{self.fold(n)}>(total{n}, shared);"
            yield f"EACH(w, KEPT) v{n}.at[w] = total{n}.at[w];"
        if reductions and not self.layout.resident:
            kept = [self.exchange("keep", n) for n in reductions]
            yield from _block(f"if (parts > 1 && launch == {stage})", [*kept, "return;"])

    def sweep(self, stage: int, reductions: list[int]) -> list[str]:
        """Go along this thread's share of the vector, for a stage's outputs and reductions."""
        outputs = {
            array: n
            for array, n in self.outputs.items()
            if self.stages[n] == stage and self.stored_along(array)
        }
        wanted = [*outputs.values(), *(self.nodes[n].operands[0] for n in reductions)]
        needed = sorted({each for n in wanted for each in self.graph.needs(n, self.held)})
        if self.layout.resident:
            self.held.update(needed)

        work = [self.compute(n) for n in needed if n >= self.inputs]
        for n in reductions:
            total, term = f"total{n}.at[w % KEPT]", self.element(self.nodes[n].operands[0])
            combine = f"{_FOLDS[self.nodes[n].op][0]}<{self.total_type(n)}>"
            work.append(f"{total} = {combine}({total}, {term});")
        work += [f"out{array}.at[w] = {self.element(n)};" for array, n in outputs.items()]
        if not work:
            return []
        item = [
            *(f"Pack<{self.type(n)}, WIDTH> out{array};" for array, n in outputs.items()),
            *_block("EACH(w, WIDTH)", work),
            *map(self.store, outputs),
        ]
        trip = [
            "const int ahead = team.ahead(first, length);",
            *(f"EACH(i, ITEMS) {self.load(n)}" for n in needed if n < self.inputs),
            *_block("EACH(i, ITEMS) if (i * team.size < ahead)", item),
        ]
        if self.layout.resident:
            return _block("if (const Index first = start; first < length)", trip)
        onward = "first += parts * ITEMS * team.size"
        return _block(f"LOOP (Index first = start; first < length; {onward})", trip)

    def load(self, n: int) -> str:
        pack, address = f"v{n}", f"array{n}"
        if self.moving[n]:
            # Past the end it reads its first pack again. With no branch between them, all the
            # loads go out before any is waited for.
            pack, address = f"v{n}[i]", self.address(n, "(i * team.size < ahead ? i : 0)")
        if self.layout.packed[n]:
            return f"load({pack}, {address});"
        return f"gather({pack}, {address}, stride{n}_{self.layout.outer - self.layout.across});"

    def store(self, array: int) -> str:
        if self.layout.tiled:
            return f"tile[threadIdx.y * length + i] = out{array};"
        return f"store(out{array}, {self.address(array, 'i')});"

    def compute(self, n: int) -> str:
        node = self.nodes[n]
        operands = [self.element(each) for each in node.operands]
        if node.op == "constant":
            value = _literal(node)
        elif node.op == "position":
            value = "(first + i * team.size) * STEP + w % STEP + 1"
        elif node.op in _SPELLINGS:
            value = _SPELLINGS[node.op].format(*operands)
        else:
            value = f"{node.op}({', '.join(operands)})"
        return f"{self.element(n)} = {value};"

    def exchange(self, verb: str, n: int) -> str:
        fold = f"<{self.fold(n)}>" if verb == "resume" else ""
        return f"team.{verb}{fold}(total{n}, partials, {self.reductions.index(n)});"

    def element(self, n: int) -> str:
        return f"v{n}[i].at[w]" if self.moving[n] else f"v{n}.at[w % KEPT]"

    def address(self, array: int, item: str) -> str:
        layout = self.layout
        dense = layout.packed[array] and layout.width > 1 and not layout.across
        # With the step multiplied into each term, NVRTC forgets the alignment and splits packs.
        step = "STEP" if dense else f"(STEP * stride{array}_{layout.outer})"
        return f"array{array} + (first + {item} * team.size) * {step}"

    def stored_along(self, array: int) -> bool:
        return self.layout.moving[array] or self.moving[self.outputs[array]]

    def type(self, n: int) -> str:
        return C_TYPES[self.nodes[n].dtype.name]

    def total_type(self, n: int) -> str:
        """Add up in double, so that a long float32 sum is rounded only once."""
        return "double" if self.nodes[n].op == "sum" else self.type(n)

    def fold(self, n: int) -> str:
        return f"{self.total_type(n)}, {_FOLDS[self.nodes[n].op][0]}"


def _literal(node: Node) -> str:
    value = float(node.value)
    if math.isnan(value):
        return "NOT_A_NUMBER"
    return repr(value).replace("inf", "INF")
