"""`sh.fit` on spectra, beside partial least squares with its rank cross-validated.

An error is the test RMSE over the target's standard deviation. `meats` has the folds of suite.py.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from claims import Scores, compare, parser_for, print_ratios, timed
from curve_problems import FRESH_SPECTRA, SPECTRA
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GridSearchCV
from suite_problems import FOLDS, PROBLEMS

import shallows as sh


def least_squares(x: Any, y: Any, seed: int) -> Any:
    grid = {"n_components": range(1, 31), "scale": [False, True]}
    return GridSearchCV(PLSRegression(), grid, scoring="neg_mean_squared_error").fit(x, y)


METHODS = {"shallows": sh.fit, "PLS": least_squares}


def measure(method: str, name: str, seed: int) -> Scores:
    if name in PROBLEMS:
        x, y, test_x, test_y = PROBLEMS[name].folds()[seed % FOLDS]
    else:
        x, y, test_x, test_y = (SPECTRA | FRESH_SPECTRA)[name].split(seed)
    model, seconds = timed(METHODS[method], x, y, seed=seed)
    error = np.sqrt(np.mean((model.predict(test_x) - test_y) ** 2)) / np.std(test_y)
    scores = {"error": error, "seconds": seconds}
    if isinstance(model, sh.Network):
        low, high = model.interval(test_x)
        scores["coverage"] = np.mean((low <= test_y) & (test_y <= high))
    return scores


if __name__ == "__main__":
    parser = parser_for(__doc__, METHODS, ["meats", *SPECTRA], FRESH_SPECTRA)
    print_ratios(compare(parser.parse_args(), measure), "shallows")
