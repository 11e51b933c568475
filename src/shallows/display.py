"""The HTML that a notebook shows for an object. Every text that goes in is escaped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape

import numpy as np

_MOST_ROWS = 30
_COLOURS = {"training": "#1f77b4", "validation": "#2ca02c", "test": "#d62728"}
_WIDTH, _HEIGHT, _MARGIN = 320, 110, 60


def panel(title: str, *parts: str) -> str:
    """Return a title over parts that this module made."""
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    opening = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<p><strong>{escape(title)}</strong></p>{''.join(parts)}</div>"


def paragraph(text: str) -> str:
    """Return text, with its line breaks."""
    return "<p>" + escape(text).replace("\n", "<br>") + "</p>"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Return a table of the first rows, and a count of any others."""

    def row(tag: str, cells: Iterable[object]) -> str:
        tagged = (f'<{tag} style="text-align:left">{escape(str(cell))}</{tag}>' for cell in cells)
        return f"<tr>{''.join(tagged)}</tr>"

    body = "".join(row("td", cells) for cells in rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        body += row("td", [f"and {len(rows) - _MOST_ROWS:,} more"])
    return f"<table><thead>{row('th', header)}</thead><tbody>{body}</tbody></table>"


def folded(summary: str, part: str) -> str:
    """Return a part that opens when its summary is clicked."""
    return f"<details><summary>{escape(summary)}</summary>{part}</details>"


def loss_chart(curves: Mapping[str, Sequence[float]]) -> str:
    """Return a small picture of the losses over the epochs, on a logarithmic scale."""
    losses = np.array(list(curves.values()))
    logs = np.ma.log10(losses)  # Zero and whatever is not finite are masked.
    if logs.count() < 2 or logs.min() == logs.max() or losses.shape[1] < 2:
        return ""
    epochs = np.unique(np.linspace(0, losses.shape[1] - 1, _WIDTH).astype(int))
    across = _MARGIN + _WIDTH * epochs / epochs[-1]
    down = 6 + _HEIGHT * (logs.max() - logs[:, epochs]) / (logs.max() - logs.min())

    def text(x: float, y: float, words: str, anchor: str, colour: str = "currentColor") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    right, bottom = _MARGIN + _WIDTH, 6 + _HEIGHT
    shapes = [
        f'<path d="M{_MARGIN} 6V{bottom}H{right}" fill="none" stroke="gray"/>',
        text(_MARGIN - 4, 12, f"{10 ** logs.max():.3g}", "end"),
        text(_MARGIN - 4, bottom, f"{10 ** logs.min():.3g}", "end"),
        text(right, bottom + 14, f"epoch {epochs[-1]}", "end"),
    ]
    for place, (name, heights) in enumerate(zip(curves, down.tolist(), strict=True)):
        pairs = zip(across, heights, strict=True)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in pairs if y is not None)
        shapes.append(f'<polyline points="{points}" fill="none" stroke="{_COLOURS[name]}"/>')
        shapes.append(text(right + 8, 16 + 14 * place, name, "start", _COLOURS[name]))
    size = f'width="{right + 80}" height="{bottom + 20}"'
    return f'<svg {size} font-size="11" role="img" aria-label="loss">{"".join(shapes)}</svg>'
