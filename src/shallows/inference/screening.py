"""Setting aside the outliers of a dataset, however many rows it has."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from shallows.backend import Mask, Numbers
from shallows.coding.inputs import HOST, Coding, Encoder
from shallows.coding.targets import TargetCoding
from shallows.data import Dataset
from shallows.data.sample import Sample
from shallows.data.splits import RowNumbers
from shallows.inference.outliers import find_outliers
from shallows.network import Model
from shallows.network.predictor import Predictor

_EXAMINED_ROWS = 2000
"""So many rows are examined, and with them those whose targets lie beyond all of theirs."""
_SURPRISE = 5.0
"""Among new rows, an outlier's error is so many times the others', and the targets' deviation."""


@dataclass(frozen=True, eq=False)
class SetAside:
    """An edit that makes targets unknown. A cell's number is ``row * outputs + output``.

    The `doubtful` cells look wrong, but are kept because the other rows cannot tell.
    """

    cells: RowNumbers = field(default_factory=lambda: np.zeros(0, np.intp))
    doubtful: RowNumbers = field(default_factory=lambda: np.zeros(0, np.intp))

    @classmethod
    def of(cls, data: Dataset, coding: Coding | None = None) -> SetAside:
        """Examine the targets by themselves, or beside the inputs that a `coding` gives."""
        rows = Sample.of(data, min(_EXAMINED_ROWS, data.sample_limit))
        # Among very many outputs, every row has some beyond the sample's.
        is_whole = len(rows.y) == data.rows_with_weight or data.sample_limit < _EXAMINED_ROWS
        if not is_whole:
            ends = np.fmin.reduce(rows.y), np.fmax.reduce(rows.y)
            rows = Sample.joined(rows, Sample.beyond(data, *ends).thinned(_EXAMINED_ROWS // 4))
        x = tamed(Encoder(coding, HOST).features(rows.x)) if coding else None
        is_outlier, is_doubtful = find_outliers(x, rows.y, coding.sources if coding else None)
        cells = _cells(rows, is_outlier)
        if is_outlier.any() and not is_whole:  # Other rows go if they are as far out as these.
            kept, gone = (np.where(each, rows.y, np.nan) for each in (~is_outlier, is_outlier))
            low = np.fmax.reduce(np.where(gone < np.fmin.reduce(kept), gone, -np.inf))
            high = np.fmin.reduce(np.where(gone > np.fmax.reduce(kept), gone, np.inf))
            others = Sample.beyond(data, np.nextafter(low, np.inf), np.nextafter(high, -np.inf))
            cells = np.union1d(cells, _cells(others, (others.y <= low) | (others.y >= high)))
        return cls(cells, _cells(rows, is_doubtful))

    @classmethod
    def among_new(cls, data: Dataset, model: Model) -> SetAside:
        """Examine a trained model's errors. Those that most rows share are a change, and stay."""
        rows = Sample.of(data)
        outputs = Predictor(model, data.backend).layer_outputs(rows.x)
        errors = np.abs(rows.targets(model) - outputs)
        ordered = np.maximum(np.sort(errors, axis=0), 1)  # A lone row is set beside the 1.
        earlier = np.vstack([np.ones_like(ordered[:1]), ordered[:-1]])
        is_few = 2 * np.arange(1, len(errors) + 1)[:, None] > np.isfinite(errors).sum(axis=0)
        limits = np.where(is_few & (ordered > _SURPRISE * earlier), ordered, np.inf).min(axis=0)
        return cls(_cells(rows, errors >= limits))

    def with_whole_angles(self, coding: TargetCoding) -> SetAside:
        """Return these with the cosine of each sine among them, and the sine of each cosine."""
        cells, outputs = self.cells, len(coding.gain)
        for cosine, (sine, *_) in enumerate(coding.angles, coding.count):
            starts = cells[np.isin(cells % outputs, (sine, cosine))] // outputs * outputs
            cells = np.union1d(cells, np.r_[starts + sine, starts + cosine])
        return self | SetAside(cells)

    def applied_to(self, data: Dataset) -> Dataset:
        return data.edited(self) if len(self.cells) else data

    def __or__(self, other: SetAside) -> SetAside:
        cells = np.union1d(self.cells, other.cells)
        return SetAside(cells, np.setdiff1d(np.union1d(self.doubtful, other.doubtful), cells))

    def __call__(self, block: Dataset) -> Dataset:
        backend, xp = block.backend, block.backend.xp
        numbers = block.numbers[:, None] * block.outputs + np.arange(block.outputs)
        found = self.cells[np.searchsorted(self.cells[:-1], numbers)] == numbers
        y = xp.where(backend.asarray(found), math.nan, xp.astype(block.y, xp.float64))
        return replace(block, y=y)


def tamed(x: Numbers) -> Numbers:
    """Return inputs of about one size, with no gaps, in which a faulty cell crowds no others."""
    x = np.where(np.isnan(x).all(axis=0), 0, x)
    x = np.nan_to_num(x - np.nanmedian(x, axis=0))
    typical = np.quantile(np.abs(x), 0.75, axis=0)
    unit = np.where(typical > 0, typical, np.abs(x).max(axis=0) + np.finfo(float).tiny)
    return np.asarray(np.arcsinh(x / unit))


def _cells(rows: Sample, chosen: Mask) -> RowNumbers:
    places, outputs = np.nonzero(chosen)
    return np.sort(rows.numbers[places] * chosen.shape[1] + outputs)
