"""Numbers, strings, tables and blocks, as lines of C."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

TYPES = {"bool": "int", "int64": "int", "float32": "float", "float64": "double"}


def string(text: object) -> str:
    """Return a literal of the text in UTF-8, with all but the plainest characters escaped."""
    characters = map(chr, str(text).encode(errors="surrogatepass"))
    is_plain = re.compile(r"[A-Za-z0-9 _.+-]").match
    return '"' + "".join(c if is_plain(c) else f"\\{ord(c):03o}" for c in characters) + '"'


def literal(value: Any) -> str:
    """Return the fewest digits that read back as this NumPy scalar."""
    if isinstance(value, np.bool | np.integer):
        return str(int(value))
    single = isinstance(value, np.float32)
    if math.isfinite(value):
        return repr(float(np.format_float_scientific(value))) + "f" * single
    macro = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}[str(value)]
    return macro if single else f"(double){macro}"


def table(name: str, array: NDArray[Any]) -> list[str]:
    """Return the definition of a constant array."""
    shape = "".join(f"[{size}]" for size in array.shape)
    first, *rest = _initialiser(array, end=";")
    return [f"static const {TYPES[array.dtype.name]} {name}{shape} = {first}", *rest]


def _initialiser(array: NDArray[Any], end: str = ",") -> list[str]:
    if array.ndim > 1:
        lines = [line for row in array for line in _initialiser(row)]
    else:
        lines = textwrap.wrap(", ".join(map(literal, array)), 84, break_on_hyphens=False)
    if len(lines) == 1 and len(lines[0]) < 64:
        return [f"{{{lines[0].removesuffix(',')}}}{end}"]
    return ["{", *_indented(lines), "}" + end]


def comment(lines: Iterable[str]) -> list[str]:
    return ["/*", *(f" * {line}" for line in lines), " */"]


def loop(count: int, *body: str, index: str = "i") -> list[str]:
    return block(f"for (int {index} = 0; {index} < {count}; {index}++)", body)


def block(head: str, body: Iterable[str]) -> list[str]:
    return [head + " {", *_indented(body), "}"]


def _indented(lines: Iterable[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]
