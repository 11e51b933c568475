"""What an export says of itself: what it is, and what its inputs and outputs mean."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import median

from shallows.coding.angles import Angle
from shallows.coding.inputs import Coding
from shallows.coding.targets import Label
from shallows.network.labels import has_several_labels
from shallows.network.model import Model
from shallows.tables.columns import Column
from shallows.transfer import log_softmax

_KINDS = {
    "number": "",
    "date": ", a date in days since 1970-01-01 UTC",
    "category": ", a category by its index",
    "unused": ", which is not used",
}


@dataclass(frozen=True)
class Legend:
    """All of the user's text that an export holds.

    Attributes
    ----------
    summary : str
        A sentence on what was exported. It has none of the user's text.
    columns : tuple of Column
    inputs, outputs : tuple
        Each column's name, and each output's class or target's name. Either is empty if unknown.
    targets : tuple
        The targets' names. A classifier has at most one.
    classes : tuple
        The labels, if the largest output gives one. A lone output is the second's probability.
    threshold : float, optional
        If each output is a yes or a no of its own, it is a yes above this.
    is_flat : bool
        Whether ``net(x)`` is 1-D.
    fills : bool
        Whether a gap is filled in.
    typical : tuple of float
        A number for each column: amid the centres of its scaling and its steps, or else 0.
    notes : tuple of str
        Lines on any other inputs and results. They have none of the user's text.
    """

    summary: str
    columns: tuple[Column, ...]
    inputs: tuple[object, ...]
    outputs: tuple[object, ...]
    targets: tuple[object, ...] = ()
    classes: tuple[Label, ...] = ()
    threshold: float | None = None
    is_flat: bool = False
    fills: bool = False
    angles: tuple[Angle, ...] = ()
    is_logarithm: bool = False
    typical: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Model) -> Legend:
        layers, targets = model.architecture, model.output_scaling
        what = f"The mean of {model.members} networks" if model.members > 1 else "A network"
        names, last = targets.classes or targets.names or (), layers.transfers[-1]
        return cls(
            f"{what} of shape {layers}, exported by shallows with the scaling inside.",
            model.input_scaling.columns,
            model.columns or (),
            names[-targets.count :] if len(names) >= targets.count else (),
            targets.names or (),
            targets.classes or (),
            sum(last.output) / 2 if has_several_labels(model) else None,
            model.flat_output,
            model.input_scaling.fills,
            targets.angles,
            last == log_softmax,
            _typical(model.input_scaling),
        )

    def lines(self, element: str, first: int, gap: str) -> Iterator[str]:
        """Yield a line for each input and output that has a name or a kind to tell.

        `element` formats a vector's name and an index from `first`, and `gap` is how NaN is
        written. Each line is inert inside a comment.
        """
        for i, column in enumerate(self.columns, first):
            if column.name is not None or column.kind != "number" or column.period:
                name = "unnamed" if column.name is None else quoted(column.name)
                wraps = f", with a period of {column.period:g}" if column.period else ""
                yield f"{element.format('x', i)} is {name}{_KINDS[column.kind]}{wraps}"
            yield from (f"  {k} for {quoted(each)}" for k, each in enumerate(column.categories))
        if self.fills:
            yield f"Give {gap} for a gap, and it is filled in."
        what = "the logarithm of " * self.is_logarithm + "the probability of "
        for i, output in enumerate(self.outputs, first):
            yield f"{element.format('y', i)} is {what * bool(self.classes)}{quoted(output)}"
        for i, period, start in self.angles:
            ends = f"from {start:g} to {start + period:g}"
            yield f"{element.format('y', first + i)} wraps round, {ends}"
        yield from self.notes


def _typical(coding: Coding) -> tuple[float, ...]:
    centres: list[list[float]] = [[] for _ in coding.columns]
    for feature, offset in zip(coding.features, coding.offset, strict=True):
        if feature.kind in ("value", "step"):
            centres[feature.column].append(feature.values[0] if feature.values else offset)
    return tuple(float(median(each or [0])) for each in centres)


def identifiers(prefix: str, names: Iterable[object], taken: set[str]) -> dict[str, object]:
    """Return a new identifier for each name: its letters and digits, and its index if need be."""
    found = {}
    for index, name in enumerate(names):
        letters = unicodedata.normalize("NFKD", str(name)).encode("ascii", "ignore").decode()
        words = re.findall("[A-Za-z0-9]+", letters[:48]) or [str(index)]
        identifier = "_".join([prefix] * bool(prefix) + words)
        identifier = identifier if identifier.isidentifier() else f"v_{identifier}"
        while identifier in taken:
            identifier += f"_{index}"
        taken.add(identifier)
        found[identifier] = name
    return found


def quoted(name: object) -> str:
    """Return a user's text as a Python string literal that is inert inside a one-line comment.

    It can neither end a C comment, nor form a trigraph, nor start a cell of a spreadsheet.
    """
    escaped = (f"\\x{ord(c):02x}" if c in '"*?=,;' else repr(c)[1:-1] for c in str(name))
    return '"' + "".join(escaped) + '"'
