"""MATLAB's processing of inputs and outputs, as one `Scaling` and a map left for the weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shallows.coding import Scaling
from shallows.matlab.stored import Stored

Numbers: TypeAlias = NDArray[np.float64]


class _Step(NamedTuple):
    """``y = matrix @ (x - offset) + shift``, undone by ``x = inverse @ (y - shift) + offset``."""

    matrix: sparse.sparray
    inverse: sparse.sparray
    offset: Numbers
    shift: float = 0.0


@dataclass(frozen=True)
class Processing:
    """All the steps of an input or an output, rearranged around our scaling of its columns.

    Attributes
    ----------
    scaling : Scaling
    matrix, residue
        MATLAB's processed values are ``matrix @ scaled + residue``. Unless there is a PCA, `matrix`
        only picks columns, and `residue` is what rounding took from the scaling's offset.
    inverse
        Scaled values are ``inverse @ processed``.
    unknown : ndarray of bool
        The removed columns that have no constant, and so come back as NaN in MATLAB.
    """

    scaling: Scaling
    matrix: sparse.csr_array
    residue: Numbers
    inverse: sparse.csr_array
    unknown: NDArray[np.bool_]

    @classmethod
    def of(cls, port: Stored, processed_size: int) -> Processing:
        """Read ``net.inputs{i}`` or ``net.outputs{i}``, whose layer has `processed_size`."""
        steps = _steps(port)
        taken = [*(step.matrix.shape[1] for step in steps), processed_size]
        original = port["size"].number() if "size" in port else taken[0]
        if taken != [original, *(step.matrix.shape[0] for step in steps)]:
            raise ValueError(f"the size and processing of {port.name} do not fit the weights.")

        offset = np.zeros(processed_size)
        matrix = inverse = sparse.eye_array(processed_size, format="csr")
        for step in reversed(steps):
            offset = step.inverse @ (offset - step.shift) + step.offset
            matrix, inverse = matrix @ step.matrix, step.inverse @ inverse
        unknown = ~np.isfinite(offset)
        offset[unknown] = 0

        # A removed column gets a gain that suits its size, for later training on other rows.
        gain = abs(matrix).max(axis=0).toarray().ravel()
        size = np.where(np.abs(offset) < np.finfo(float).tiny, 1.0, np.abs(offset))
        gain = np.where(gain > 0, gain, 1 / size)
        matrix.data /= gain[matrix.indices]
        inverse = sparse.diags_array(gain) @ inverse
        # Cross-entropy needs the exact identity, but steps that cancel leave rounding errors.
        if max(np.abs(offset).max(), np.abs(gain - 1).max()) <= 2 * np.finfo(float).eps:
            offset, gain = np.zeros_like(offset), np.ones_like(gain)

        residue = offset
        for step in steps:
            residue = step.matrix @ (residue - step.offset) + step.shift
        return cls(Scaling(offset, gain), matrix, residue, inverse, unknown)

    @property
    def only_picks(self) -> bool:
        """Whether each processed value is one scaled column."""
        return bool(self.matrix.nnz == self.matrix.shape[0] and (self.matrix.data == 1).all())


def _steps(port: Stored) -> list[_Step]:
    if "size" in port and "processFcns" not in port and "processSettings" not in port:
        return []  # Networks from before 2007 have no processing, nor a field for it.
    steps = []
    for index, function in enumerate(port["processFcns"].cells()):
        name = function.text()
        if name not in _READERS:
            raise ValueError(
                f"{function.name} is {name!r}, an unknown processing step. The known ones are "
                f"{', '.join(_READERS)}."
            )
        settings = port["processSettings"].element(index)
        is_off = "no_change" in settings and settings["no_change"].number()
        if not is_off and (step := _READERS[name](settings)):
            steps.append(step)
    return steps


def _mapminmax(settings: Stored) -> _Step:
    ymin = settings["ymin"].number()
    if "gain" in settings:
        return _rescale(settings["xoffset"].vector(), settings["gain"].vector(), ymin)
    xmin, xmax = settings["xmin"].vector(), settings["xmax"].vector()
    return _rescale(xmin, (settings["ymax"].number() - ymin) / (xmax - xmin), ymin)


def _mapstd(settings: Stored) -> _Step:
    ymean = settings["ymean"].number()
    if "gain" in settings:
        return _rescale(settings["xoffset"].vector(), settings["gain"].vector(), ymean)
    gain = settings["ystd"].number() / settings["xstd"].vector()
    return _rescale(settings["xmean"].vector(), gain, ymean)


def _rescale(offset: Numbers, gain: Numbers, shift: float) -> _Step:
    """A row whose range was zero, infinite or unknown passes through."""
    is_mapped = np.isfinite(offset) & np.isfinite(gain) & (gain != 0)
    offset, gain = np.where(is_mapped, offset, shift), np.where(is_mapped, gain, 1.0)
    return _Step(sparse.diags_array(gain), sparse.diags_array(1 / gain), offset, shift)


def _processpca(settings: Stored) -> _Step:
    matrix = settings["transform"].matrix()
    has_inverse = "inverseTransform" in settings
    inverse = settings["inverseTransform"].matrix() if has_inverse else np.linalg.pinv(matrix)
    return _Step(sparse.csr_array(matrix), sparse.csr_array(inverse), np.zeros(matrix.shape[1]))


def _removeconstantrows(settings: Stored) -> _Step | None:
    if not settings["remove"].vector().size:
        return None
    constants = settings["constants" if "constants" in settings else "value"].vector()
    return _pick(settings["keep"], settings["remove"], constants)


def _removerows(settings: Stored) -> _Step:
    return _pick(settings["keep_ind"], settings["remove_ind"], np.nan)


def _pick(keep: Stored, remove: Stored, constants: Numbers | float) -> _Step:
    kept, removed = keep.vector() - 1, remove.vector() - 1
    rows = len(kept) + len(removed)
    if sorted([*kept, *removed]) != list(range(rows)):
        raise ValueError(f"{keep.name} and {remove.name} should name each row once, but do not.")
    offset = np.zeros(rows)
    offset[removed.astype(int)] = constants
    matrix = sparse.eye_array(rows, format="csr")[kept.astype(int)]
    return _Step(matrix, matrix.T, offset)


def _fixunknowns(settings: Stored) -> None:
    if unknown := [f"{row:g}" for row in settings["unknown"].vector()]:
        raise ValueError(
            f"it was trained with NaN in row {', '.join(unknown)}, which fixunknowns "
            f"({settings.name}) fills in and flags. Networks here have no such step."
        )


_READERS: dict[str, Callable[[Stored], _Step | None]] = {
    "fixunknowns": _fixunknowns,
    "mapminmax": _mapminmax,
    "mapstd": _mapstd,
    "processpca": _processpca,
    "removeconstantrows": _removeconstantrows,
    "removerows": _removerows,
}
