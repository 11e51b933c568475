"""What a model's weights cost it in evidence, and how much evidence is enough."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Numbers

STRONG_EVIDENCE = 3.0
"""The logarithm of a Bayes factor of 20 (Kass and Raftery, 1995)."""
POSITIVE_EVIDENCE = 1.0
"""The logarithm of the least Bayes factor that is worth a mention (Kass and Raftery, 1995)."""
_RIDGE = 1e-12


def schwarz(
    gram: Numbers, columns: NDArray[np.intp], targets: NDArray[np.intp], rows: int, step: int
) -> Numbers:
    """Return each target's criterion for fits on none of the columns, the first `step`, and so on.

    `gram` has the products of the columns and the targets, summed over so many rows.
    """
    order = np.concat([columns, targets])
    root = np.linalg.cholesky(ridged(gram[np.ix_(order, order)], rows))[len(columns) :]
    unexplained = np.cumsum(root[:, ::-1] ** 2, axis=1)[:, ::-1][:, : len(columns) + 1 : step]
    counts = step * np.arange(unexplained.shape[1])
    return np.asarray(rows * np.log(unexplained) + counts * np.log(rows))


def ridged(gram: Numbers, rows: int) -> Numbers:
    """Return a Gram matrix that can be factorised even if some columns are equal, or zero."""
    return np.asarray(gram + _RIDGE * np.diag(np.diag(gram) + _RIDGE * rows))


def occam_cost(curvature: Numbers, weights: Numbers) -> float:
    """Return the log evidence that a model's first `weights` cost, under a standard normal prior.

    This is Laplace's approximation (MacKay, 1992). `curvature` is that of minus the log likelihood,
    by all of the weights. The later ones are free, as the models to be compared all have them.
    """
    precision = curvature + np.eye(len(curvature))
    whole, later = (np.linalg.slogdet(precision[k:, k:])[1] for k in (0, len(weights)))
    return float(whole - later + weights @ weights) / 2
