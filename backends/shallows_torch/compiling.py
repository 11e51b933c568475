"""Calling the core from inside ``torch.compile``.

The compiler reads a program's Python, and the core's checks and caches would break its graph. So a
call enters the graph as one node, which is later run on fake tensors to record its operations.
Importing this module loads the compiler, which takes a second or two.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

_calls: list[Callable[..., Any]] = []


@torch.compiler.assume_constant_result
def remember(function: Callable[..., Any], *constants: Any) -> int:
    """Return the number to `run` a call by. Other constants make the program compile again."""
    _calls.append(partial(function, *constants))
    return len(_calls) - 1


@torch.compiler.allow_in_graph
def run(number: int, *arrays: torch.Tensor) -> Any:
    return _calls[number](*arrays)
