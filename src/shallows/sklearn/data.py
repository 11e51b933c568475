"""Taking data as scikit-learn does, except that inputs which are on a device stay there."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import validate_data

from shallows.backend import Array, Backend, backend_of
from shallows.trainers.base import Numbers

_LARGEST_DENSE_COPY = 2 << 30
"""The most bytes that sparse inputs may take once they are dense."""
_MOST_REPEATS = 5
"""Whole weights with a larger mean than this are too large to be taken for counts of rows."""


class Samples(NamedTuple):
    """Inputs, wherever they were given, and their targets and weights on the host."""

    x: Array
    y: NDArray[Any]
    weight: Numbers | None

    def take(self, rows: NDArray[np.intp]) -> Samples:
        """Return the rows with these numbers."""
        device = device_of(self.x)
        x = device.take_rows(self.x, rows) if device else self.x[rows]
        return Samples(x, self.y[rows], None if self.weight is None else self.weight[rows])

    def counted(self) -> Samples:
        """Repeat rows whose weights are counts, since evidence and batches go by rows."""
        if self.weight is None or (self.weight % 1).any() or self.weight.mean() > _MOST_REPEATS:
            return self
        rows = np.repeat(np.arange(len(self.y)), self.weight.astype(np.intp))
        return self.take(rows)._replace(weight=None)


def device_of(data: Any) -> Backend | None:
    """Return the backend of an array that is not NumPy's."""
    return None if isinstance(data, np.ndarray | np.generic) else backend_of(data)


def on_host(data: Any) -> Any:
    """Return a device's array as NumPy's, and anything else as it is."""
    device = device_of(data)
    return device.to_numpy(data) if device else data


def checked_inputs(estimator: Any, x: Any, *, reset: bool = False) -> Array:
    """Return `x` as a dense, finite matrix. Its columns are noted if `reset`, else compared."""
    if device := device_of(x):
        if x.ndim != 2:
            raise ValueError(f"X has shape {tuple(x.shape)}, but must be samples by features.")
        with device.running():
            if not device.xp.all(device.xp.isfinite(x)):
                raise ValueError("X contains NaN or infinity. Drop or fill in those rows.")
        return validate_data(estimator, x, reset=reset, skip_check_array=True)

    x = validate_data(estimator, x, reset=reset, accept_sparse=["csr", "csc"])
    if not issparse(x):
        return x
    if (size := x.shape[0] * x.shape[1] * x.dtype.itemsize) > _LARGEST_DENSE_COPY:
        raise ValueError(
            f"X is sparse, and its dense copy would take {size / 2**30:.1f} GiB; the most is "
            f"{_LARGEST_DENSE_COPY >> 30} GiB. Reduce its columns with TruncatedSVD, or pass its "
            "rows in batches, to partial_fit or predict."
        )
    return x.toarray()


def checked_samples(estimator: Any, x: Any, y: Any, weight: Any, *, reset: bool) -> Samples:
    """Check what `fit` was given. `y` is left in its own dtype."""
    y = validate_data(estimator, y=on_host(y), reset=reset, multi_output=True)
    y = y.toarray() if issparse(y) else y
    x = checked_inputs(estimator, x, reset=reset)
    check_consistent_length(x, y)
    if weight is None:
        return Samples(x, y, None)

    weight = np.full(len(y), weight) if np.isscalar(weight) else on_host(weight)
    weight = check_array(weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weight.shape != (len(y),):
        raise ValueError(
            f"sample_weight has shape {weight.shape}, but needs one number for each of the "
            f"{len(y)} rows."
        )
    if weight.min() < 0 or not weight.any():
        raise ValueError(
            "sample_weight must be 0 or more, and not all zero; "
            f"it runs from {weight.min():g} to {weight.max():g}."
        )
    return Samples(x, y, weight)
