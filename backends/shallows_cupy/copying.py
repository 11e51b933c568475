"""Copying and joining arrays. Small ones of any layout and dtype share one launch of one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.resources import files
from itertools import accumulate, pairwise

import cupy
import numpy as np

from shallows.backend import Array
from shallows_cupy import kernels, ordering

AXES, MOST = 5, 16
NAME = "copy_arrays"
SOURCE = f"constexpr int AXES = {AXES}, MOST = {MOST};\n"
SOURCE += files(__package__).joinpath("copying.cuh").read_text()

_TABLE = np.dtype([("copies", np.int64, (MOST, 6 + 3 * AXES))])
"""The kernel's one argument. It goes by value, so a graph keeps it."""
_THREADS = 256
_SIZES = 1, 4, 8
_LARGE = 1 << 19
"""With this many elements a copy outlasts a launch, and so is left to CuPy."""


def assign(targets: Sequence[Array], arrays: Sequence[Array], chosen: Array | None = None) -> None:
    """Copy each array to its target, in no set order; or only the `chosen` along the first axis."""
    rows, mask = [], 0 if chosen is None else chosen.data.ptr
    for target, array in zip(targets, arrays, strict=True):
        is_alike = (target.shape, target.dtype) == (array.shape, array.dtype)
        if is_alike and 0 < array.size < _LARGE and array.ndim <= AXES and array.itemsize in _SIZES:
            ones = (1,) * (AXES - array.ndim)
            head = array.size, array.itemsize, target.data.ptr, array.data.ptr, mask
            rows.append((*head, *array.shape, *ones, *target.strides, *ones, *array.strides, *ones))
        elif chosen is None:
            cupy.copyto(target, array)
        else:
            cupy.copyto(target, array, where=chosen[(..., *[None] * (target.ndim - 1))])
    for start in range(0, len(rows), MOST):
        batch, table = rows[start : start + MOST], np.zeros(1, _TABLE)
        *firsts, blocks = accumulate((-(-row[0] // _THREADS) for row in batch), initial=0)
        table["copies"][0, :, 0] = firsts + [blocks] * (MOST - len(batch))
        table["copies"][0, : len(batch), 1:] = batch
        with ordering.launching(arrays if chosen is None else [*arrays, chosen], targets):
            kernels.kernel(SOURCE, NAME)((blocks,), (_THREADS, 1), (table,))


def copies(*arrays: Array) -> list[Array]:
    """Return new arrays like these, in C order."""
    targets = [cupy.ndarray(array.shape, array.dtype) for array in arrays]
    assign(targets, arrays)
    return targets


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """Do as the standard's does. CuPy's launches for each array, or uploads a table of them."""
    shapes = [array.shape for array in arrays]
    if axis is None or not shapes or not all(-len(s) <= axis < len(s) for s in shapes):
        return cupy.concatenate(arrays, axis)
    axis %= len(shapes[0])
    others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}
    if len(others) > 1:
        raise ValueError(f"Arrays of the shapes {shapes} cannot be joined along axis {axis}.")
    ((_, before, after),), edges = others, [*accumulate((s[axis] for s in shapes), initial=0)]
    joined = cupy.ndarray((*before, edges[-1], *after), np.result_type(*{a.dtype for a in arrays}))
    assign([joined[(*[slice(None)] * axis, slice(*ends))] for ends in pairwise(edges)], arrays)
    return joined
