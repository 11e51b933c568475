"""What each input and output is called, in exports whose users see any text as a name."""

from __future__ import annotations

from typing import NamedTuple

from shallows.export.program import Program


class Headings(NamedTuple):
    """The user's names, or plain ones where there are none. They need not be unique."""

    inputs: list[str]
    outputs: list[str]
    labels: list[str]

    @classmethod
    def of(cls, program: Program) -> Headings:
        legend, labels = program.legend, []
        inputs = [*map(str, legend.inputs)] or _numbered("x", len(legend.columns))
        outputs = [*map(str, legend.outputs)] or _numbered("y", program.results["y"].size)
        if legend.classes:
            outputs = [f"{'log ' * legend.is_logarithm}P({each})" for each in outputs]
            labels = [str(legend.targets[0]) if legend.targets else "label"]
        elif legend.threshold is not None:
            labels = [f"{each}_label" for each in outputs]
        return cls(inputs, outputs, labels)


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{i + 1}" for i in range(count)]
