"""How a grid of threads shares out a nest of loops.

The loops become *vectors*, which run along the reductions' axis, or along the innermost loop if
there is none. A *team* of threads works on each vector, and each thread holds a few *packs*: the
neighbouring elements that one instruction moves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shallows.backend.graph import Graph
from shallows.backend.loops import Loops

PACK_BYTES = 16
TILE_VECTORS = 128
_SECTOR_BYTES = 32  # The least that the memory system moves.
_WARP = 32
_THREADS, _MOST_THREADS = 256, 512
_ITEMS, _MOST_ITEMS = 4, 8
_SHORT = 16  # The longest vector that a thread takes whole, in elements.
_LARGE = 1 << 19  # Fewer elements than this cannot fill a card.
_SMALL = 1 << 17  # Fewer take about as long as their launch, however they are laid out.
_BLOCKS = 1024  # Enough to fill any card. Being fixed, it adds sums up alike on all of them.


@dataclass(frozen=True)
class Layout:
    """What a kernel is compiled for. Sizes and strides are left to the launch.

    Attributes
    ----------
    outer : int
        How many loops it takes to count the vectors.
    across : bool
        Whether a pack holds one element of several vectors, rather than several of one.
    width, items : int
        The elements in a pack, and the packs that a thread holds at a time.
    resident : bool
        Whether a thread holds its whole share at once, and so reads it only once.
    tiled : bool
        Whether each thread has a short vector to itself, and writes the one output by way of
        shared memory.
    moving, packed : tuple of bool
        For each input and then each output: whether it changes along a vector, and whether its
        packs are contiguous and aligned.
    """

    outer: int
    across: bool
    width: int
    items: int
    resident: bool
    tiled: bool
    moving: tuple[bool, ...]
    packed: tuple[bool, ...]


@dataclass(frozen=True)
class Grid:
    """What a kernel is launched with.

    Attributes
    ----------
    blocks : int
    block : tuple of int
        The threads of a block, in x and y.
    parts : int
        How many teams share a vector.
    extents : tuple of int
        The outer loops' lengths, and last the vector's. The innermost in memory counts packs.
    strides : tuple of tuple of int
        For each array, its step in those loops, in elements.
    """

    blocks: int
    block: tuple[int, int]
    parts: int
    extents: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]


def arrange(graph: Graph, loops: Loops, addresses: Sequence[int]) -> tuple[Layout, Grid]:
    """Lay out the threads for `loops`, given where the inputs start."""
    small = math.prod(loops.extents) < _SMALL
    if small:  # All such calls of a formula have one layout if they can, which saves compiling.
        loops = _padded(loops)
    inner = len(loops.extents) - 1
    axis = inner if loops.axis is None else loops.axis
    across, reduces = axis != inner, any(graph.stages)
    large = math.prod(loops.extents) >= _LARGE
    short = large and reduces and 1 < loops.extents[axis] <= _SHORT

    sizes = [graph.nodes[node].dtype.itemsize for node in (*range(len(addresses)), *graph.outputs)]
    pack_bytes = PACK_BYTES // 2 if short and across else PACK_BYTES  # Registers are few.
    width = 1 if small else math.gcd(loops.extents[inner], pack_bytes // max(4, *sizes))
    starts = [*addresses, *[0] * len(graph.outputs)]
    packed = tuple(
        width == 1
        or (steps[inner] == 1 and math.gcd(start // size, width, *steps[:inner]) == width)
        for start, size, steps in zip(starts, sizes, loops.strides, strict=True)
    )

    order = [*(loop for loop in range(inner + 1) if loop != axis), axis]
    extents = tuple(loops.extents[loop] // (width if loop == inner else 1) for loop in order)
    strides = tuple(tuple(steps[loop] for loop in order) for steps in loops.strides)
    moving = tuple(steps[-1] != 0 or (small and graph.axis is None) for steps in strides)
    vectors, length = math.prod(extents[:-1]), extents[-1]
    if short:
        items, team, teams = _power_of_two(length), 1, TILE_VECTORS
    else:
        items, team, teams = _share(vectors, length, width * max(sizes), across, reduces, large)
    tiled = short and not across and moving[len(addresses) :] == (True,)

    groups = -(-vectors // teams)
    parts = -(-length // (items * team))
    resident = parts == 1 or not reduces
    if not resident:
        parts = max(1, min(parts // 2, _BLOCKS // groups))
    return (
        Layout(inner, across, width, items, resident, tiled, moving, packed),
        Grid(groups * parts, (teams, team) if across else (team, teams), parts, extents, strides),
    )


def _padded(loops: Loops) -> Loops:
    """Put loops of one turn around these, to make four."""
    added = max(0, 4 - len(loops.extents))
    strides = tuple((0,) * added + steps for steps in loops.strides)
    axis = None if loops.axis is None else loops.axis + added
    return Loops((1,) * added + loops.extents, axis, strides, loops.outputs)


def _share(
    vectors: int, length: int, pack_bytes: int, across: bool, reduces: bool, large: bool
) -> tuple[int, int, int]:
    """Choose the packs to a thread, the threads to a team and the teams to a block."""
    neighbours = max(1, _SECTOR_BYTES // pack_bytes)
    fewest_teams = min(2 * neighbours, _power_of_two(vectors)) if across else 1
    largest_team = _MOST_THREADS // fewest_teams if reduces or across else _THREADS
    smallest_team = 1 if across else min(neighbours, _power_of_two(length))

    # A small job is over soonest with a thread for each pack; a large one needs loads in flight.
    items = _ITEMS if large else 1
    if reduces and length > items * largest_team:
        items = _MOST_ITEMS if _ITEMS < length / largest_team <= _MOST_ITEMS else _ITEMS
    team = min(max(_power_of_two(length / items), smallest_team), largest_team)
    teams = min(_THREADS // team, _power_of_two(vectors))
    return items, team, max(teams, fewest_teams, _WARP // team)


def _power_of_two(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()
