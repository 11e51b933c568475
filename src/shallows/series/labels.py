"""What a model remembers of the tables that it was trained on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shallows.arguments import number_within


@dataclass(frozen=True)
class Labels:
    """What tables said of a record: its columns' names, and its step, as `Times` has it."""

    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    seconds: float | None = None
    working_days: bool | None = None

    @classmethod
    def parse(cls, fields: dict[str, Any], inputs: int, outputs: int) -> Labels:
        """Check what a file holds for a model with so many inputs and outputs."""
        if not isinstance(working_days := fields.get("working_days"), bool | None):
            raise ValueError("its working_days is neither true nor false.")
        return cls(
            _names(fields["inputs"], inputs),
            _names(fields["outputs"], outputs),
            fields["seconds"] and number_within("its seconds", fields["seconds"]),
            working_days,
        )


def _names(names: Any, count: int) -> tuple[str, ...] | None:
    if names is not None and (len(names), {*map(type, names)}) != (count, {str}):
        raise ValueError(f"its labels are not {count} names.")
    return None if names is None else tuple(names)
