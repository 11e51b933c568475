"""The expression graph of a traced formula, which kernels and exports are printed from."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Operations carry their array API names and meanings: maximum, minimum, max and min pass NaN on.
UNARY = (
    *("abs", "negative", "sqrt", "floor", "exp", "expm1", "log", "log1p"),
    *("sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh"),
)
BINARY = ("add", "subtract", "multiply", "divide", "pow", "maximum", "minimum", "copysign")
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
LOGICAL = ("logical_and", "logical_or", "logical_not")
REDUCTIONS = ("sum", "max", "min")


class UntraceableError(Exception):
    """A formula, or a call of it, is beyond what one kernel can do."""


@dataclass(frozen=True)
class Node:
    """One operation. Its operands are earlier nodes, given by their place in the graph.

    Beside the operations listed above there are:

    - ``input``: the formula's argument number `value`;
    - ``constant``: `value`, already rounded to `dtype`. Its operands, if any, lend it their shape;
    - ``position``: 1, 2, 3 ... along the graph's axis, in the shape of its operand;
    - ``astype``, and ``where``.

    Promotion is spelt out with ``astype``, so the numbers that an operation combines always have
    one dtype.
    """

    op: str
    operands: tuple[int, ...]
    dtype: np.dtype[Any]
    value: Any = field(default=None, compare=False)
    spelling: str = field(init=False, repr=False)
    """Nodes are compared by this, which tells -0.0 from 0.0 and finds NaN equal to itself."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "spelling", repr(self.value))


@dataclass(frozen=True)
class Graph:
    """A formula as a list of nodes: its inputs first, then only what its outputs need.

    Attributes
    ----------
    nodes : tuple of Node
    outputs : tuple of int
        The nodes that the formula returns.
    axis : int or None
        The axis of every reduction, counted from the end (so negative); None if there is none.
    returns_tuple : bool
        Whether the formula returned a tuple, rather than one array.
    """

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    axis: int | None
    returns_tuple: bool

    @property
    def stages(self) -> tuple[int, ...]:
        """For each node, how many passes along the axis must finish before it is known."""
        stages: list[int] = []
        for node in self.nodes:
            ready = max((stages[operand] for operand in node.operands), default=0)
            stages.append(ready + (node.op in REDUCTIONS))
        return tuple(stages)

    def moving(self, inputs: Sequence[bool]) -> list[bool]:
        """For each node, whether it changes along the axis, given whether each input does."""
        moving = list(inputs)
        for node in self.nodes[len(inputs) :]:
            inherits = node.op not in (*REDUCTIONS, "constant")
            moves = inherits and any(moving[operand] for operand in node.operands)
            moving.append(moves or node.op == "position")
        return moving

    def needs(self, index: int, known: Collection[int], leaves: Collection[str] = ()) -> list[int]:
        """List in order what must be computed to get a node, given the `known` ones.

        The operands of the operations named in `leaves` are left out.
        """
        needed, waiting = set(), [index]
        while waiting:
            if (place := waiting.pop()) not in known and place not in needed:
                needed.add(place)
                waiting += () if self.nodes[place].op in leaves else self.nodes[place].operands
        return sorted(needed)
