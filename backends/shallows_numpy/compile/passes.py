"""What each pass along the axis computes, and what it keeps for the next."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from shallows.backend.graph import REDUCTIONS, Graph
from shallows_numpy.compile.operations import COSTLY


@dataclass
class AxisPass:
    """One loop along the axis. Nodes and outputs are given by their places in the graph.

    Attributes
    ----------
    reductions : list of int
        The nodes that are known once it ends.
    stores : dict
        For each output that it writes, the node that goes there.
    loads : dict
        For each node that an earlier pass kept, the output that holds it.
    steady : set of int
        The nodes that it uses which do not change along the axis.
    """

    reductions: list[int]
    stores: dict[int, int]
    loads: dict[int, int] = field(default_factory=dict)
    steady: set[int] = field(default_factory=set)


def plan_passes(graph: Graph, moving: Sequence[bool], filled: Collection[int]) -> list[AxisPass]:
    """Plan for inputs that are `moving` along the axis or not, and outputs `filled` along it.

    A costly value that two passes need waits in an output that is not yet written.
    """
    nodes, stages = graph.nodes, graph.stages
    varies = graph.moving(moving)
    costly: list[bool] = []
    for node, moves in zip(nodes, varies, strict=True):
        costly.append(moves and (node.op in COSTLY or any(costly[i] for i in node.operands)))

    passes: list[AxisPass] = []
    first_computed: dict[int, int] = {}
    kept = {graph.outputs[output]: output for output in filled}
    spare = set(filled)

    def holder(index: int, stage: int) -> int | None:
        """Find an output that has the node's value when this stage begins."""
        if index in kept and (graph.outputs[kept[index]] == index or due(kept[index]) >= stage):
            return kept[index]
        for output in sorted(spare):
            if due(output) >= stage and nodes[graph.outputs[output]].dtype == nodes[index].dtype:
                spare.remove(output)
                kept[index] = output
                passes[first_computed[index]].stores[output] = index
                return output
        return None

    def due(output: int) -> int:
        return stages[graph.outputs[output]]

    for stage in range(max(stages) + 1):
        this = AxisPass(
            [i for i, node in enumerate(nodes) if node.op in REDUCTIONS and stages[i] == stage + 1],
            {output: graph.outputs[output] for output in filled if due(output) == stage},
        )
        needed = {*this.stores.values(), *(nodes[i].operands[0] for i in this.reductions)}
        for index in reversed(range(len(nodes))):
            if index not in needed:
                continue
            again = costly[index] and index in first_computed
            if not varies[index]:
                this.steady.add(index)
            elif again and (output := holder(index, stage)) is not None:
                this.loads[index] = output
            else:
                first_computed.setdefault(index, stage)
                needed.update(() if nodes[index].op == "position" else nodes[index].operands)
        passes.append(this)
    return [each for each in passes if each.reductions or each.stores]
