"""How well a classifier's labels and probabilities agree with the true classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from shallows.arguments import whole_number
from shallows.backend import Mask, Numbers
from shallows.coding.targets import Label
from shallows.plot.panels import escaped, finished, legend_entry, one_panel
from shallows.plot.reading import class_name, columns, labels, names_in

_MOST_CLASSES = 1000
_MOST_WRITTEN = 12
"""With more classes than this, the cells are too small for their numbers."""


def confusion(
    y: Any, predicted: Any, *, classes: Sequence[Label] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw how often each true class (a row) was predicted as each class (a column).

    Each class's recall is on the right, and its precision on top. With over twelve classes a
    colour bar replaces the numbers. MATLAB's ``plotconfusion`` is the transpose of this.

    Parameters
    ----------
    y, predicted : array_like
        Labels, one-hot rows, rows of probabilities or, for two classes, the probability of the
        second. A row whose `y` is unknown is left out.
    classes : sequence, optional
        The labels that the columns stand for, such as ``net.classes``. By default they are the
        distinct labels in sorted order if there is one for each column, and else 0, 1, 2 and so on.

    Examples
    --------
    >>> confusion(["cat", "dog", "dog"], [[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]]).get_title()
    '66.7% correct'
    """
    (true, is_known), (guessed, is_guessed) = labels(y, "y"), labels(predicted, "predicted")
    if not is_guessed.all():
        raise ValueError(f"predicted has NaN in row {is_guessed.argmin()}. Leave that row out.")
    if true.ndim == 2 and np.any(np.abs(true.sum(axis=1) - 1) > 1e-2):
        raise ValueError(
            "y has rows that do not sum to 1, as with several labels, but this plot needs one "
            "class a row. Draw one label at a time: confusion(y[:, k], predicted[:, k])."
        )
    names = _classes(true, guessed, classes)
    true, guessed = (_indices(each[is_known], names) for each in (true, guessed))
    size = len(names)
    counts = np.bincount(true * size + guessed, minlength=size**2).reshape(size, size)

    ax = one_panel(ax)
    image = ax.imshow(counts, cmap="Blues", vmin=0)
    if size <= _MOST_WRITTEN:
        _write_numbers(ax, counts)
    else:
        ax.figure.colorbar(image, ax=ax, label="samples")
    ticks = range(0, size, math.ceil(size / 20))
    texts = [escaped(names[tick]) for tick in ticks]
    crowded = len(texts) * max(map(len, texts)) > 30
    ax.set_xticks(ticks, texts, rotation=90 if crowded else 0)
    ax.set_yticks(ticks, texts)
    correct = f"{np.mean(true == guessed):.1%} correct"
    ax.set(title=correct, xlabel="predicted class", ylabel="true class")
    return ax


def roc(
    y: Any,
    predicted: Any,
    *,
    classes: Sequence[Label] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each class's receiver operating characteristic against the rest, and give its area.

    Of two classes only the second is drawn. This is MATLAB's ``plotroc``.

    Parameters
    ----------
    y : array_like
        Labels, or a column of 0 and 1 for each class. A row that is unknown is left out.
    predicted : array_like
        A probability or other score for each class, such as ``net(x)``; or that of the second of
        two classes.
    classes : sequence, optional
        As for `confusion`.
    label : str, optional
        The model's name, to compare models on one `ax`.

    Examples
    --------
    >>> roc(["ok", "ok", "worn", "worn"], [0.1, 0.6, 0.4, 0.8]).lines[0].get_label()
    'worn: AUC 0.750'
    """
    contests = _one_against_rest(y, predicted, classes)
    ax = one_panel(ax)
    for name, is_member, score in contests:
        order = np.argsort(-score)
        # Rows with equal scores pass a threshold together.
        ends = np.flatnonzero(np.append(np.diff(score[order]), 1))
        found, false = (
            np.append(0, np.cumsum(each[order])[ends]) / each.sum()
            for each in (is_member, ~is_member)
        )
        area = np.trapezoid(found, false)
        ax.plot(false, found, label=legend_entry(label, name, detail=f"AUC {area:.3f}"))
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    finished([ax] * len(contests), "lower right")
    return ax


def calibration(
    y: Any,
    predicted: Any,
    *,
    classes: Sequence[Label] | None = None,
    bins: int = 10,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often each class occurs, against the probability that was predicted for it.

    Probabilities that can be trusted lie on the diagonal. They are put in `bins` of equal width,
    and each point has Wilson's 95% interval, which is long where a bin has few rows. The other
    arguments are those of `roc`. For the error bars of predicted values, use `coverage`.

    Examples
    --------
    >>> calibration([0, 0, 0, 1], [0.25] * 4).lines[0].get_xydata()
    array([[0.25, 0.25]])
    """
    contests, bins = _one_against_rest(y, predicted, classes), whole_number("bins", bins)
    if any(score.min() < 0 or score.max() > 1 for _, _, score in contests):
        raise ValueError(
            "predicted must hold probabilities, from 0 to 1. After log_softmax, pass np.exp of it."
        )
    ax = one_panel(ax)
    for name, is_member, score in contests:
        _, places, rows = np.unique(
            np.minimum(score * bins // 1, bins - 1), return_inverse=True, return_counts=True
        )
        stated, seen = (np.bincount(places, each) / rows for each in (score, is_member))
        detail = f"Brier score {np.mean((score - is_member) ** 2):.3f}"
        (line,) = ax.plot(stated, seen, "o-", ms=4, label=legend_entry(label, name, detail=detail))
        ax.vlines(stated, *_wilson_interval(seen, rows), color=line.get_color(), alpha=0.4)
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    ax.set(xlabel="predicted probability", ylabel="observed frequency", aspect="equal")
    finished([ax] * len(contests), "upper left")
    return ax


def _wilson_interval(share: Numbers, rows: NDArray[Any]) -> tuple[Numbers, Numbers]:
    k = 1.96**2 / rows
    middle, reach = share + k / 2, np.sqrt(k * share * (1 - share) + k**2 / 4)
    return (middle - reach) / (1 + k), (middle + reach) / (1 + k)


def _write_numbers(ax: Axes, counts: NDArray[Any]) -> None:
    """Write each cell's count, each row's recall and each column's precision."""
    font = "medium" if len(counts) <= 6 else "x-small"
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if count > counts.max() / 2 else "black"
        ax.text(column, row, str(count), ha="center", va="center", color=color, size=font)
    right, top = ax.secondary_yaxis("right"), ax.secondary_xaxis("top")
    for margin, totals in (right, counts.sum(axis=1)), (top, counts.sum(axis=0)):
        pairs = zip(counts.diagonal(), totals, strict=True)
        shares = [f"{hits / total:.0%}" if total else "none" for hits, total in pairs]
        margin.set_ticks(range(len(counts)), shares)
        margin.tick_params(length=0, labelsize=font)
    right.set_ylabel("recall")
    top.set_xlabel("precision")


def _one_against_rest(
    y: Any, predicted: Any, classes: Sequence[Label] | None
) -> list[tuple[str, Mask, Numbers]]:
    """Return the name, the members and the scores of each class that has rows on both sides."""
    (true, is_known), scores = labels(y, "y"), columns(predicted, "predicted")
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores, scores])
    if classes is None and true.ndim == 2 and len(names_in(y) or ()) > 1:
        classes = names_in(y)
    names = _classes(true, scores, classes)
    true, scores = true[is_known], scores[is_known]
    members = true > 0.5 if true.ndim == 2 else _indices(true, names)[:, None] == range(len(names))
    is_binary = len(names) == 2 and (members[:, 0] != members[:, 1]).all()
    contests = [
        (class_name(name), is_member, score)
        for name, is_member, score in zip(names, members.T, scores.T, strict=True)
        if is_member.any() and not is_member.all()
    ]
    if not contests:
        raise ValueError("y has only one class, but at least two are needed to compare.")
    return contests[1:] if is_binary else contests


def _classes(
    y: NDArray[Any], predicted: NDArray[Any], classes: Sequence[Label] | None
) -> list[Label]:
    """Return the classes of two arrays of labels or scores, in the order of their columns."""
    vectors = [each for each in (y, predicted) if each.ndim == 1]
    widths = {each.shape[1] for each in (y, predicted) if each.ndim == 2}
    if len(y) != len(predicted) or len(widths) > 1:
        raise ValueError(
            f"y has shape {y.shape} and predicted {predicted.shape}, but they must have the same "
            "samples, as rows, and the same classes."
        )
    if len({each.dtype.kind == "U" for each in vectors}) > 1:
        raise TypeError("One of y and predicted is text and the other numbers. Label them alike.")
    seen = np.unique(np.concatenate(vectors)).tolist() if vectors else []
    found = seen if classes is None else list(classes)
    if classes is None and widths - {len(seen)}:
        found = list(range(*widths))
    if widths - {len(found)} or not set(seen) <= set(found):
        raise ValueError(
            f"The labels {seen!r:.80} cannot be matched to "
            + (f"scores for {min(widths)} classes. " if widths else f"classes={found!r:.80}. ")
            + "Pass classes=net.classes, which names each column."
        )
    if len(found) > _MOST_CLASSES:
        raise ValueError(
            f"There are {len(found)} classes, but at most {_MOST_CLASSES} can be drawn. Samples "
            "are rows here; for target values rather than classes, use regression."
        )
    return found


def _indices(each: NDArray[Any], classes: Sequence[Label]) -> NDArray[Any]:
    """Return the place among `classes` of each label, or of each row's highest score."""
    if each.ndim == 2:
        return np.asarray(each.argmax(axis=1))
    distinct, places = np.unique(each, return_inverse=True)
    return np.array([classes.index(label) for label in distinct.tolist()])[places]
