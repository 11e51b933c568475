"""Trees of arrays, which are nested tuples and dataclasses, and choosing among their members."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

if TYPE_CHECKING:
    from shallows.backend.contract import Array, Backend, Mask

T = TypeVar("T")


class _Branch(NamedTuple):
    """A tuple or a dataclass with arrays somewhere in it. Each array has given way to `...`."""

    kind: type
    parts: tuple[Any, ...]


def flatten(tree: Any) -> tuple[list[Array], Any]:
    """Return a tree's arrays, and its outline: the rest, which has a hash if its parts do."""
    arrays: list[Array] = []
    return arrays, _outline(tree, arrays)


def unflatten(outline: Any, arrays: Iterable[Array]) -> Any:
    """Undo `flatten`, with these arrays."""
    return _filled(outline, iter(arrays))


def map_arrays(function: Callable[..., Array], *trees: T) -> T:
    """Apply `function` to the arrays that are at each place. All else comes from the last tree."""
    arrays, outlines = zip(*map(flatten, trees), strict=True)
    mapped = (function(*each) for each in zip(*arrays, strict=True))
    return unflatten(outlines[-1], mapped)  # type: ignore[no-any-return]


def pick(backend: Backend, tree: T, chosen: Mask) -> T:
    """Return the chosen members of every array, whose first axis is members."""
    if chosen.all():
        return tree
    return map_arrays(lambda array: _take(backend, array, np.flatnonzero(chosen)), tree)


def put(backend: Backend, tree: T, chosen: Mask, part: T) -> T:
    """Return `tree` with its chosen members replaced by `part`, which holds those alone."""
    if chosen.all():
        return part
    order = np.where(chosen, len(chosen) + np.cumsum(chosen) - 1, np.arange(len(chosen)))

    def merge(old: Array, new: Array) -> Array:
        xp = np if isinstance(old, np.ndarray) else backend.xp
        return _take(backend, xp.concat([old, new]), order)

    return map_arrays(merge, tree, part)


def _take(backend: Backend, array: Array, members: Any) -> Array:
    return array[members] if isinstance(array, np.ndarray) else backend.take_rows(array, members)


def _outline(node: Any, arrays: list[Array]) -> Any:
    if hasattr(node, "ndim") and node.ndim and not isinstance(node, type):
        arrays.append(node)
        return ...
    kind, found = node.__class__, len(arrays)
    parts = node if isinstance(node, tuple) else [getattr(node, name) for name in _fields(kind)]
    parts = tuple([_outline(part, arrays) for part in parts])
    return _Branch(kind, parts) if len(arrays) > found else node


def _filled(outline: Any, arrays: Iterator[Array]) -> Any:
    if outline.__class__ is not _Branch:
        return next(arrays) if outline is ... else outline
    kind: Any = outline.kind
    parts = [_filled(part, arrays) for part in outline.parts]
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts)
    node = object.__new__(kind)
    node.__dict__.update(zip(_fields(kind), parts, strict=True))
    return node


@cache
def _fields(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind)) if is_dataclass(kind) else ()
