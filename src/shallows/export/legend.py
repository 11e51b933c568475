"""What an export says of itself in comments: what it is, and what its inputs and outputs mean."""

from __future__ import annotations

from collections.abc import Iterator

from shallows.network.model import Model
from shallows.transfer import log_softmax

_KINDS = {
    "number": "",
    "date": ", a date in days since 1970-01-01 UTC",
    "category": ", a category by its index",
    "unused": ", which is not used",
}


def summary(model: Model) -> str:
    """Say in a sentence what was exported."""
    shape = model.architecture
    what = f"The mean of {model.members} networks" if model.members > 1 else "A network"
    return f"{what} of shape {shape}, exported by shallows with the scaling inside."


def legend(model: Model, element: str, first: int, gap: str) -> Iterator[str]:
    """Yield a line for each input and output that has a name or a kind to tell.

    `element` formats a vector's name and an index from `first`, and `gap` is how NaN is written.
    """
    coding = model.input_scaling
    for i, column in enumerate(coding.columns, first):
        if column.name is not None or column.kind != "number" or column.period:
            name = "unnamed" if column.name is None else quoted(column.name)
            wraps = f", with a period of {column.period:g}" if column.period else ""
            yield f"{element.format('x', i)} is {name}{_KINDS[column.kind]}{wraps}"
        yield from (f"  {k} for {quoted(each)}" for k, each in enumerate(column.categories))
    if coding.fills:
        yield f"Give {gap} for a gap, and it is filled in."
    what = "the probability of " if model.output_scaling.classes else ""
    if what and model.architecture.transfers[-1] == log_softmax:
        what = f"the logarithm of {what}"
    for i, output in enumerate(output_names(model), first):
        yield f"{element.format('y', i)} is {what}{quoted(output)}"
    for i, period, start in model.output_scaling.angles:
        yield f"{element.format('y', first + i)} wraps round, from {start:g} to {start + period:g}"


def output_names(model: Model) -> tuple[object, ...]:
    """Return each output's class or target's name, or nothing if they are not known."""
    targets, outputs = model.output_scaling, model.output_scaling.count
    names = targets.classes or targets.names or ()
    return names[-outputs:] if len(names) >= outputs else ()


def quoted(name: object) -> str:
    """Return a user's text as a Python string literal that is inert inside a one-line comment.

    It can neither end a C comment, nor form a trigraph, nor start a cell of a spreadsheet.
    """
    escaped = (f"\\x{ord(c):02x}" if c in '"*?=,;' else repr(c)[1:-1] for c in str(name))
    return '"' + "".join(escaped) + '"'
