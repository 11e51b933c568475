"""What lasts for one public call. Graphs hold working memory, so none is kept for the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import ref

from shallows.backend.plans import remembered

T = TypeVar("T")

MOST_FORMS = 8
"""How many works, or forms of one step, keep their graphs in case they come again."""

_shared: ContextVar[dict[object, Any]] = ContextVar("shared")
_holders: ContextVar[set[ref[Any]]] = ContextVar("holders")


@contextmanager
def public_call() -> Iterator[None]:
    """Mark out a call. Only the outermost counts."""
    if _holders.get(None) is not None:
        yield
        return
    holders: set[ref[Any]] = set()
    tokens = _shared.set({}), _holders.set(holders)
    try:
        yield
    finally:
        _shared.reset(tokens[0])
        _holders.reset(tokens[1])
        for reference in holders:
            if holder := reference():
                holder.release()


def shared(key: object, make: Callable[[], T]) -> T:
    """Return what this call has under the key, or else make it. A key need not have a hash."""
    known: dict[object, T] = _shared.get({})
    try:
        hash(key)
    except TypeError:
        return make()
    return remembered(known, key, make, MOST_FORMS)


def release_at_end(holder: Any) -> None:
    """Have ``holder.release()`` called when this call ends. Outside a call, do nothing."""
    _holders.get(set()).add(ref(holder))
