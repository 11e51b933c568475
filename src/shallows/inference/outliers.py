"""Finding wild targets: missing-value codes, slips of the pen, and noise with very heavy tails.

Least squares lets a few such cells decide the whole fit, so training sets them aside, as if they
were unknown. A cell is only suspected if it is among a few that hold most of the squared
deviation. Suspects are then cleared if they look like part of the signal: a peak or a noisy region
puts them close together, and a skewed target puts its whole tail on one side.

Given time, a network bends far enough to pass through a wild cell, and then its errors show
nothing. So cells are also suspected before training and early in it. Those are only in doubt: a fit
is made without them, and they are restored if it points to them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray

from shallows.backend import Array, Mask, Numbers
from shallows.coding.inputs import HOST, Encoder
from shallows.data.dataset import Dataset
from shallows.data.sample import block_outputs
from shallows.data.splits import RowNumbers
from shallows.network import Model
from shallows.network.passes import Pass

_Expected: TypeAlias = Callable[[Dataset], Numbers]
"""It returns what each of a block's targets is expected to be."""

_SAMPLED_ROWS = 500
_SIZES = 2 ** (np.arange(-80, 200) / 4)
"""The lower edges of the histogram of deviations, in typical deviations of the targets."""
GAP = 5.0
"""A cell that outweighs 300 with Gaussian noise is about so many times the largest of them."""
EARLY_GAP = 2.5
"""Early in training, the other errors are still larger than the noise."""
_FEWEST_OTHERS = 10
_TRIMMED = 3.0
"""Heavy noise is cut at so many deviations, which leaves it nearly Gaussian."""
_TAIL = 3
"""A fit points to some cells if only so many times their number have more extreme outputs."""
_LEAST_ERROR = 0.3
"""No smaller error is wild, in typical deviations of the targets. The last errors of a nearly exact
fit have heavy tails too."""


@dataclass(frozen=True, eq=False)
class SetAside:
    """An edit that makes targets unknown. A cell's number is ``row * outputs + output``."""

    cells: RowNumbers

    def __call__(self, block: Dataset) -> Dataset:
        backend, xp = block.backend, block.backend.xp
        numbers = block.numbers[:, None] * block.outputs + np.arange(block.outputs)
        found = self.cells[np.searchsorted(self.cells[:-1], numbers)] == numbers
        y = xp.where(backend.asarray(found), math.nan, xp.astype(block.y, xp.float64))
        return replace(block, y=y)


class Findings(NamedTuple):
    """What a search has found.

    Attributes
    ----------
    cells : ndarray
        The numbers of the cells that are set aside.
    is_heavy : ndarray
        Which outputs' noise has heavy tails.
    doubted : ndarray
        Those of the `cells` that may yet be signal, until `reviewed` decides.
    cleared : ndarray
        Those that it has restored, which are not suspected again.
    """

    cells: RowNumbers
    is_heavy: Mask
    doubted: RowNumbers
    cleared: RowNumbers

    @classmethod
    def nothing(cls, outputs: int) -> Findings:
        none = np.zeros(0, dtype=np.intp)
        return cls(none, np.zeros(outputs, dtype=bool), none, none)

    def doubting(self, cells: RowNumbers) -> Findings:
        """Return the findings with those of these `cells` that are new set aside, in doubt."""
        doubted = np.union1d(self.doubted, np.setdiff1d(cells, self.cells))
        return self._replace(cells=np.union1d(self.cells, cells), doubted=doubted)


def search(
    data: Dataset, earlier: Findings, model: Model | None = None, *, gap: float | None = None
) -> Findings:
    """Add to the `earlier` findings, whose cells `data` has set aside.

    Targets are measured from a trained `model`'s outputs, or without one from their median. The
    errors of a half-trained model, or on held-out rows, have heavy tails of their own. For those,
    give a `gap`: only cells that are so many times as far out as the rest are then put in doubt.
    """
    samples = data.survey(partial(_sampled_targets, _stride(data)))
    y = np.concatenate([block for part in samples for block in part])
    median = np.array([_median(column, 0.0) for column in y.T])
    typical = np.array([_median(size[size > 0], 1.0) for size in abs(y - median).T])
    expected = partial(block_outputs, model) if model else partial(_constant, median)
    histogram = np.sum(data.survey(partial(_histogram, expected=expected, typical=typical)), axis=0)
    found = map(partial(_limit, is_residual=bool(model), gap=gap), histogram, earlier.is_heavy)
    limits, is_heavy = map(np.array, zip(*found, strict=True))
    if np.isinf(limits := limits * typical).all():
        return earlier

    rows, their_x, their_y, theirs = _found(data, expected, lambda _, r: (abs(r) >= limits).any(1))
    is_wild = abs(their_y - theirs) >= limits
    if model:  # A gap among a row's inputs is reason enough for a large error.
        is_wild &= ~np.isnan(their_x).any(axis=1, keepdims=True)
    _, x, _, outputs = _found(data, expected, partial(_is_sampled, _stride(data)))
    # A step or a ridge may run across the columns, but the fit is steep all along it.
    slopes = [_steepness(model, each) for each in (their_x, x)] if model else []
    for k, suspects in enumerate(is_wild.T):
        places = [their_x[suspects], x]
        if model:
            their_places = np.c_[their_x, theirs[:, k], slopes[0][:, k]][suspects]
            places = [their_places, np.c_[x, outputs[:, k], slopes[1][:, k]]]
        others = y[abs(y[:, k] - outputs[:, k]) < limits[k], k]
        # Among labels, such as ratings, a large error is only another label.
        is_label = len(np.unique(others)) < (_FEWEST_OTHERS if model else 2)
        is_one_code = len(np.unique(their_y[suspects, k])) < 2
        is_wild[:, k] &= not is_label and (is_one_code or not _lie_together(*places))
    numbers = rows[:, None] * data.outputs + np.arange(data.outputs)
    is_wild &= ~np.isin(numbers, earlier.cleared)
    cells = np.union1d(earlier.cells, numbers[is_wild])
    if gap:
        return earlier.doubting(numbers[is_wild])
    if not model:  # Without a fit, only a gap is proof.
        return earlier.doubting(numbers[is_wild & is_heavy & ~earlier.is_heavy])._replace(
            cells=cells
        )
    is_heavy = earlier.is_heavy | (is_heavy & is_wild.any(axis=0))
    return earlier._replace(cells=cells, is_heavy=is_heavy)


def among_few(data: Dataset, earlier: Findings, model: Model) -> Findings:
    """Add what is wild among rows too few to `search`, by the spread of a model's earlier targets.

    Errors that half of the rows share are a change in what is modelled, and are kept.
    """
    if data.rows_with_weight > 2 * _FEWEST_OTHERS:
        return earlier
    rows, _, y, theirs = _found(data, partial(block_outputs, model), _is_known)
    errors = abs((y - theirs) * model.output_scaling.gain)
    usual = np.array([_median(column, 0.0) for column in errors.T])
    numbers = rows[:, None] * data.outputs + np.arange(data.outputs)
    is_wild = errors > GAP * np.maximum(usual, 1)
    return earlier._replace(cells=np.union1d(earlier.cells, numbers[is_wild]))


def reviewed(data: Dataset, findings: Findings, model: Model) -> Findings:
    """Decide on the doubted cells, given all of the `data` and a model that never saw them.

    They are signal if it comes close to them, or expects its own most extreme values there.
    """
    expected, doubted, cleared = partial(block_outputs, model), findings.doubted, findings.cleared
    rows, _, y, theirs = _found(data, expected, partial(_is_among, doubted // data.outputs))
    *_, sample, outputs = _found(data, expected, partial(_is_sampled, _stride(data)))
    is_heavy = findings.is_heavy.copy()
    for k in np.unique(doubted % data.outputs):
        cells = rows * data.outputs + k
        own = np.isin(cells, doubted)
        errors = y[own, k] - theirs[own, k]
        ranks = np.searchsorted(np.sort(outputs[:, k]), theirs[own, k]) / len(outputs)
        further_out = np.median(np.where(errors > 0, 1 - ranks, ranks))
        is_tail = further_out <= _TAIL * own.sum() / data.rows
        usual = _median(abs(sample[:, k] - outputs[:, k]), 0.0) / scipy.special.ndtri(0.75)
        spread = _median(abs(sample[:, k] - _median(sample[:, k], 0.0)), 0.0)
        is_close = abs(errors) < max(_TRIMMED * usual, _LEAST_ERROR * spread)
        is_signal = is_tail | is_close
        cleared = np.union1d(cleared, cells[own][is_signal])
        is_heavy[k] |= np.sum(~is_signal) > 1
    return Findings(np.setdiff1d(findings.cells, cleared), is_heavy, doubted[:0], cleared)


def _limit(
    counts: NDArray[np.intp], is_heavy: bool, *, is_residual: bool, gap: float | None
) -> tuple[float, bool]:
    """Return the size from which deviations are suspect, and whether they are a heavy tail.

    `counts` are by sign and size. If the noise is known to be heavy, less evidence is asked for.
    Given a `gap`, nothing counts as a heavy tail, and only cells beyond such a gap are suspect.
    """
    is_heavy = is_heavy and not gap
    used = counts.any(axis=0)
    sizes, cells = _SIZES[used], counts.sum(axis=0)[used]
    squares, total = np.cumsum(cells * sizes**2), cells.sum()
    # A cut lies after each size but the last. The next size is so many deviations of those below.
    below = np.cumsum(cells)[:-1]
    is_few = below >= max(0.75 * total, _FEWEST_OTHERS)
    deviations = np.where(is_few, sizes[1:] / np.sqrt(squares[:-1] / below), 0)
    # Gaussian noise passes this in one data set of 250, if half of the cells go to fitting.
    beyond_gaussian = -scipy.special.stdtrit(below / 2, 0.002 / max(total, 1))
    is_cut = deviations > (_TRIMMED if is_heavy and is_residual else beyond_gaussian)
    is_cut &= is_heavy | (squares[:-1] < squares[-1:] / 2)
    if not is_cut.any() or sizes[-1] < _LEAST_ERROR:
        return math.inf, False
    if is_heavy:
        return sizes[1:][is_cut][0], True
    if (is_gap := is_cut & (sizes[1:] >= (gap or GAP) * sizes[:-1])).any():
        return sizes[1:][is_gap][0], False
    if gap:
        return math.inf, False
    limit = sizes[1:][is_cut][0]
    return math.inf if _is_skewed(counts, limit) else limit, True


def _is_skewed(counts: NDArray[np.intp], limit: float) -> bool:
    """Say whether the deviations beyond `limit` are on one side, to which the others lean too."""
    beyond = counts[:, limit <= _SIZES].sum(axis=1)
    values, weights = np.outer([-1, 1], _SIZES), counts * (limit > _SIZES)
    values -= np.average(values, weights=weights)
    variance, third = (np.average(values**power, weights=weights) for power in (2, 3))
    leaning = np.sign(beyond[1] - beyond[0]) * third / variance**1.5
    return bool(beyond.min() < beyond.max() / 3 and leaning > 0.7)


def _median(values: Numbers, otherwise: float) -> float:
    known = np.sort(values[~np.isnan(values)])
    middle = len(known) // 2
    return float(known[middle] / 2 + known[-1 - middle] / 2) if len(known) else otherwise


def _stride(data: Dataset) -> int:
    return -(-len(data) // _SAMPLED_ROWS)


def _is_sampled(stride: int, numbers: RowNumbers, deviations: Numbers) -> Mask:
    return np.asarray(numbers % stride == 0)


def _sampled_targets(stride: int, part: Dataset) -> list[Numbers]:
    return [_targets(block)[block.numbers % stride == 0] for block in part.blocks()]


def _is_among(rows: RowNumbers, numbers: RowNumbers, deviations: Numbers) -> Mask:
    return np.isin(numbers, rows)


def _is_known(numbers: RowNumbers, deviations: Numbers) -> Mask:
    return np.asarray(~np.isnan(deviations).all(axis=1))


def _lie_together(suspects: Numbers, sample: Numbers) -> bool:
    """Say whether, in any column, the suspects are closer than rows drawn at random would be."""
    ordered, trimmed = np.sort(np.nan_to_num(suspects), axis=0), len(suspects) // 10
    low, high, sample = ordered[trimmed], ordered[-1 - trimmed], np.nan_to_num(sample)
    share = np.mean((low <= sample) & (sample <= high), axis=0) / (1 - 2 * trimmed / len(ordered))
    # Among many suspects even a slight leaning would be significant, so a dozen are counted.
    count = min(len(suspects) - 2 * trimmed, 12)
    return bool(len(share) * count * share.min() ** (count - 1) < 0.002)


def _steepness(model: Model, x: Numbers) -> Numbers:
    """Return the length of each output's gradient by the layers' inputs, rows by outputs."""
    architecture, sizes = model.architecture, model.architecture.sizes
    arrays = architecture.split(np, model.weights)
    size = HOST.block_rows(2 * model.members * sizes[-1] * sum(sizes))
    encoder, lengths = Encoder(model.input_scaling, HOST), [np.zeros((sizes[-1], 0))]
    for start in range(0, len(x), size):
        inputs = encoder(x[start : start + size], model.dtype)
        forward = Pass(HOST, architecture, arrays, inputs.T)
        slopes = forward.to_inputs(0, forward.sensitivities()[0]).mean(axis=0)
        lengths.append(np.linalg.norm(slopes, axis=0))
    return np.concatenate(lengths, axis=1).T


def _constant(values: Numbers, block: Dataset) -> Numbers:
    return np.broadcast_to(values, (len(block), len(values)))


def _targets(block: Dataset) -> Numbers:
    """Return a block's targets on the host, with NaN for those that have no weight."""
    y = block.backend.to_numpy(block.y).astype(np.float64)
    return y if block.weight is None else np.where(block.has_weight()[:, None], y, np.nan)


def _histogram(part: Dataset, expected: _Expected, typical: Numbers) -> NDArray[np.intp]:
    """Count the deviations: outputs by signs, the negative first, by `_SIZES`."""
    counts = np.zeros(part.outputs * 2 * len(_SIZES), dtype=np.intp)
    for block in part.blocks():
        deviations = (_targets(block) - expected(block)) / typical
        size = np.searchsorted(_SIZES[1:], abs(deviations), side="right")
        bins = (2 * np.arange(part.outputs) + (deviations >= 0)) * len(_SIZES) + size
        counts += np.bincount(bins[~np.isnan(deviations)], minlength=len(counts))
    return counts.reshape(part.outputs, 2, -1)


def _found(data: Dataset, expected: _Expected, wanted: Any) -> tuple[NDArray[Any], ...]:
    """Return the numbers, inputs, targets and expected targets of the rows that are `wanted`."""
    parts = data.survey(lambda part: list(_find(part, expected, wanted)))
    return tuple(map(np.concatenate, zip(*(each for part in parts for each in part), strict=True)))


def _find(part: Dataset, expected: _Expected, wanted: Any) -> Iterator[tuple[Array, ...]]:
    for block in part.blocks():
        y, outputs = _targets(block), expected(block)
        rows = np.flatnonzero(wanted(block.numbers, y - outputs))
        x = part.backend.to_numpy(part.backend.take_rows(block.x, rows))
        yield block.numbers[rows], x, y[rows], outputs[rows]
