"""Launching this package's written kernels, whose one argument is a table of 64-bit integers."""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from shallows.backend import Array
from shallows_cupy import kernels, printer


@cache
def source(file: str, dtype: np.dtype[Any], **constants: int) -> str:
    """Return the source in a file, with `dtype` as the type T and with these constants."""
    lines = [f"typedef {printer.C_TYPES[dtype.name]} T;"]
    lines += [f"constexpr int {name} = {value};" for name, value in constants.items()]
    return "\n".join([*lines, files(__package__).joinpath(file).read_text()])


def launch(source: str, name: str, blocks: int, threads: int, *numbers: int) -> None:
    """Launch a kernel. Its table goes by value, so a graph keeps it."""
    table = np.array(numbers, np.int64).view(_table(len(numbers)))
    kernels.kernel(source, name)((blocks,), (threads, 1), (table,))


def located(stack: Array) -> list[int]:
    """Return an address and three strides in elements. A lone matrix stands for every member."""
    *between, down, along = (stride // stack.itemsize for stride in stack.strides)
    return [stack.data.ptr, between[0] if between and len(stack) > 1 else 0, down, along]


@cache
def _table(length: int) -> np.dtype[Any]:
    return np.dtype([("numbers", np.int64, (length,))])
