"""The objective of members that each have rows of their own, so that folds train in lockstep."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from shallows.backend import Array
from shallows.data.batches import Batch, KeptRows
from shallows.objective.objective import KeptObjective, Objective

T = TypeVar("T")


@dataclass(eq=False)
class FoldObjective(KeptObjective):
    """The arrays of its batch are members first. A member with fewer rows has zeros to fill up.

    A backend may give each member a thread, or go on with only some of them. So the rows travel
    with the members' state, and between epochs they are on the host as that is.
    """

    def holding(self, rows: Batch) -> FoldObjective:
        """Return this objective on other rows."""
        return replace(self, data=KeptRows(self.backend, rows, self.data.rows))

    def repeat(self, step: Callable[..., tuple[T, Array]], state: T, *given: Any) -> T:
        def own(state: T, rows: Batch, *given: Any) -> tuple[T, Array]:
            return step(self.holding(rows), state, *given)

        return self.backend.repeat(own, state, self.data.block, *given)

    def _record(self, work: Callable[..., Any], *shared: Any) -> Callable[[Any], Any]:
        run = self.backend.record(_on_own_rows, self.holding(Batch(None, None, None)), work, shared)
        return partial(self._with_rows, run)

    def _with_rows(self, run: Callable[[Any], Any], state: Any) -> Any:
        return run((state, self.data.block))


def _on_own_rows(
    objective: FoldObjective, work: Callable[..., Any], shared: tuple[Any, ...], state: Any
) -> Any:
    own: Objective = objective.holding(state[1])
    return work(own, *shared, state[0])
