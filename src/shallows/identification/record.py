"""The account of training a `NARX`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shallows import display
from shallows.training.record import TrainingRecord


class HeldOutErrors(NamedTuple):
    """Root mean squared errors in the user's units: numbers, or arrays for several outputs."""

    one_step: Any
    free_run: Any


@dataclass(repr=False)
class SeriesRecord(TrainingRecord):
    """A `TrainingRecord` of the last stage of the members that were kept, and how good they are.

    Attributes
    ----------
    errors : dict of str to HeldOutErrors
        On held-out rows, of ``"model"``, which is what training kept; of ``"linear"``, the best
        least-squares ARX model; and of ``"persistence"``, which repeats the last measurement. It
        is empty if nothing was held out.
    controlled : list
        The inputs that a controller computed from the outputs, by name if they have one.
    whiteness, independence : float
        The p-values of the held-out one-step errors being white, and being independent of earlier
        inputs; see `plot.residuals`. They are NaN if there are too few such errors.
    """

    errors: dict[str, HeldOutErrors] = field(default_factory=dict)
    controlled: list[int | str] = field(default_factory=list)
    whiteness: float = math.nan
    independence: float = math.nan

    def __repr__(self) -> str:
        rows = self._error_table()
        width = max((len(cell) for row in rows for cell in row[1:]), default=0)
        table = [f"{name:13}  {first:>{width}}  {second:>{width}}" for name, first, second in rows]
        return "\n".join([self._headline(), *table])

    def _repr_html_(self) -> str:
        rows = self._error_table()
        return display.panel(self._headline(), display.table(rows[0], rows[1:]) if rows else "")

    def _headline(self) -> str:
        headline = f"Trained in {self.seconds:.1f} s. {self.plan.reasons[0]}"
        if self.controlled:
            headline += f" Under feedback control: input {', '.join(map(repr, self.controlled))}."
        return headline

    def _error_table(self) -> list[tuple[str, str, str]]:
        rows = [("held-out RMSE", "one step", "free run")] if self.errors else []
        for name, errors in self.errors.items():
            one_step, free_run = (", ".join(f"{e:.4g}" for e in np.ravel(each)) for each in errors)
            rows.append((name, one_step, free_run))
        return rows
