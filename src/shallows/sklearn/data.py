"""Taking data as scikit-learn does, except that inputs which are on a device stay there."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import is_regressor
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import validate_data

from shallows.backend import Array, Backend, Numbers, backend_of
from shallows.backend.intake import SPLIT_COMPLEX
from shallows.preparation.intake import require_same_order
from shallows.preparation.outputs import require_one_kind
from shallows.tables.cells import category_name, declared_content, interpreted
from shallows.tables.columns import Column, Name
from shallows.tables.partitions import is_partitioned
from shallows.tables.samples import table_or_array
from shallows.tables.table import Table, as_frame_or_series

_LARGEST_DENSE_COPY = 2 << 30
"""The most bytes that sparse inputs may take once they are dense."""
_check_y = partial(check_array, accept_sparse="csr", ensure_2d=False, input_name="y")


class Samples(NamedTuple):
    """Inputs, wherever they were given, and their targets and weights on the host."""

    x: Array
    y: NDArray[Any]
    weight: Numbers | None
    targets: tuple[Name, ...] | None = None

    def take(self, rows: NDArray[np.intp]) -> Samples:
        """Return the rows with these numbers."""
        if device := device_of(self.x):
            x = device.take_rows(self.x, rows)
        else:
            x = self.x.take(rows) if isinstance(self.x, Table) else self.x[rows]
        return Samples(x, self.y[rows], None if self.weight is None else self.weight[rows])


def device_of(data: Any) -> Backend | None:
    """Return the backend of an array that is not NumPy's."""
    return None if isinstance(data, np.ndarray | np.generic) else backend_of(data)


def on_host(data: Any) -> Any:
    """Return a device's array as NumPy's, and anything else as it is."""
    device = device_of(data)
    return device.to_numpy(data) if device else data


def is_single_precision(x: Table | Array) -> bool:
    """Say whether all of the inputs are float32."""
    if isinstance(x, Table):
        return {str(series.dtype).lower() for series in x.series()} == {"float32"}
    return bool(on_host(x[:1, :1]).dtype == np.float32)


def checked_inputs(estimator: Any, x: Any, *, reset: bool = False) -> Array:
    """Return `x` as a table or a dense matrix. Its columns are noted if `reset`, else compared."""
    _refuse_dask(x := as_frame_or_series(x))
    if device_of(x) and x.ndim != 2:
        raise ValueError(f"X has shape {tuple(x.shape)}, but must be samples by features.")
    if (kept := x if device_of(x) else _as_table(x)) is not None:
        validate_data(estimator, x, reset=reset, skip_check_array=True)
        return kept

    x = validate_data(
        estimator, x, reset=reset, accept_sparse=["csr", "csc"], ensure_all_finite=False
    )
    if not issparse(x):
        return x
    if (size := x.shape[0] * x.shape[1] * x.dtype.itemsize) > _LARGEST_DENSE_COPY:
        raise ValueError(
            f"X is sparse, and its dense copy would take {size / 2**30:.1f} GiB; the most is "
            f"{_LARGEST_DENSE_COPY >> 30} GiB. Reduce its columns with TruncatedSVD, or pass its "
            "rows in batches, to partial_fit or predict."
        )
    return x.toarray()


def is_as_fitted(estimator: Any, x: Any) -> bool:
    """Say whether `x` has rows, and just the columns that were fitted, so needs no more checks."""
    is_frame = nw.dependencies.is_pandas_dataframe(x) or nw.dependencies.is_polars_dataframe(x)
    names = [*getattr(estimator, "feature_names_in_", ())]
    return bool(is_frame and len(x) and names and names == [*x.columns])


def checked_samples(estimator: Any, x: Any, y: Any, weight: Any, *, reset: bool) -> Samples:
    """Check what `fit` was given. Labels are left in their own dtype."""
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    _refuse_dask(x, y, weight)
    x = as_frame_or_series(x)
    require_same_order(x, y=y, sample_weight=weight)
    if (table := Table.of(y)) and table.shape[1] > 1:
        table = table.matched(None if reset else estimator.network_.targets, "y")
        require_one_kind(table)
        y = table.frame.to_native()
    y = _checked_values(y) if is_regressor(estimator) else _checked_labels(y)
    y = y.toarray() if issparse(y) else y
    x = checked_inputs(estimator, x, reset=reset)
    check_consistent_length(x.frame if isinstance(x, Table) else x, y)
    y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
    weight = None if weight is None else checked_weights(weight, len(y))
    return Samples(x, y, weight, table.names if table else None)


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


def _as_table(x: Any) -> Table | None:
    """Return 2-D data with names, text or masks as a `Table`. scikit-learn checks the rest."""
    is_array = isinstance(x, np.ndarray) and x.dtype.kind != "c"
    if not (is_array or isinstance(x, list | tuple) or Table.of(x)):
        return None
    shape = np.shape(x)
    found = table_or_array(x, "X", None) if len(shape) == 2 and all(shape) else None
    return found if isinstance(found, Table) else None


def _checked_values(y: Any) -> Any:
    """Return a regressor's targets as float64, with NaN for a null or a masked cell."""
    if isinstance(y, np.ma.MaskedArray) or Table.of(y):
        table = table_or_array(y, "y", None)
        numbers = np.asarray(table.numbers([Column()] * table.shape[1], "y"))
        y = numbers if len(np.shape(y)) > 1 else numbers[:, 0]
    return _check_y(_real(on_host(y)), dtype=np.float64, ensure_all_finite="allow-nan")


def _real(y: Any) -> Any:
    if isinstance(y, np.ndarray) and y.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but y is {y.dtype}. {SPLIT_COMPLEX}")
    return y


def _checked_labels(y: Any) -> Any:
    if np.ma.is_masked(y):
        raise ValueError("y has masked labels. Drop those rows, or use shallows.fit.")
    return _check_y(_real(plain_labels(y)), dtype=None)


def plain_labels(y: Any) -> Any:
    """Return labels on the host, with the name of each category that scikit-learn cannot take."""
    table = Table.of(y)
    if table and [series.dtype for series in table.series()] == [nw.Int128]:  # NumPy lacks it.
        return np.reshape(table.series()[0].to_list(), np.shape(y))
    if not (table and [*map(declared_content, table.series())] == ["category"]):
        return on_host(y)
    cells = table.series()[0].to_list()
    names = [category_name(each) if interpreted(each)[0] == "other" else each for each in cells]
    return y if names == cells else np.reshape(names, np.shape(y))


def _refuse_dask(*arrays: Any) -> None:
    if any(map(is_partitioned, arrays)):
        raise TypeError(
            "An estimator would gather this Dask collection onto one machine. Give it to "
            "shallows.fit or shallows.train, or to network_, which work where the rows are."
        )
