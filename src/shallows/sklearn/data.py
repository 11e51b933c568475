"""Taking data as scikit-learn does, except that inputs which are on a device stay there."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import validate_data

from shallows.backend import Array, Backend, Numbers, backend_of
from shallows.network.partitions import is_partitioned

_LARGEST_DENSE_COPY = 2 << 30
"""The most bytes that sparse inputs may take once they are dense."""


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


def device_of(data: Any) -> Backend | None:
    """Return the backend of an array that is not NumPy's."""
    return None if isinstance(data, np.ndarray | np.generic) else backend_of(data)


def on_host(data: Any) -> Any:
    """Return a device's array as NumPy's, and anything else as it is."""
    device = device_of(data)
    return device.to_numpy(data) if device else data


def checked_inputs(estimator: Any, x: Any, *, reset: bool = False) -> Array:
    """Return `x` as a dense, finite matrix. Its columns are noted if `reset`, else compared."""
    _refuse_dask(x)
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
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    _refuse_dask(x, y, weight)
    y = check_array(on_host(y), accept_sparse="csr", ensure_2d=False, dtype=None, input_name="y")
    y = y.toarray() if issparse(y) else y
    x = checked_inputs(estimator, x, reset=reset)
    check_consistent_length(x, y)
    return Samples(x, y, None if weight is None else checked_weights(weight, len(y)))


def checked_weights(weight: Any, rows: int, name: str = "sample_weight") -> Numbers:
    """Return a weight for each row, on the host."""
    weight = np.full(rows, weight) if np.isscalar(weight) else on_host(weight)
    weights: Numbers = check_array(weight, ensure_2d=False, dtype=np.float64, input_name=name)
    if weights.shape != (rows,):
        raise ValueError(
            f"{name} has shape {weights.shape}, but needs one number for each of the {rows} rows."
        )
    if weights.min() < 0 or not weights.any():
        raise ValueError(
            f"{name} must be 0 or more, and not all zero; "
            f"it runs from {weights.min():g} to {weights.max():g}."
        )
    return weights


def _refuse_dask(*arrays: Any) -> None:
    if any(map(is_partitioned, arrays)):
        raise TypeError(
            "An estimator would gather this Dask collection onto one machine. Give it to "
            "shallows.fit or shallows.train, or to network_, which work where the rows are."
        )
