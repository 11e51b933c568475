"""`shallows.fit` on five raw tables, against CatBoost with its defaults.

The tables are those of ``mwaskom/seaborn-data``, in the folder ``$SHALLOWS_DATA/tables``, with
3,000 rows of diamonds. Every column but the target is an input, as `pandas.read_csv` gives it.
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

import shallows as sh

TARGETS = {
    "penguins": "sex",
    "titanic": "alive",
    "mpg": "mpg",
    "planets": "year",
    "diamonds": "price",
}


def folds(name):
    """Yield three folds of x, y, test x and test y."""
    table = pd.read_csv(Path(os.environ["SHALLOWS_DATA"], "tables", f"{name}.csv"))
    # Titanic has its target twice.
    table = table.drop(columns="survived", errors="ignore").dropna(subset=TARGETS[name])
    x, y = table.drop(columns=TARGETS[name]), table[TARGETS[name]]
    fold = np.random.default_rng(0).permutation(len(table)) % 3
    for k in range(3):
        yield x[fold != k], y[fold != k], x[fold == k], y[fold == k]


def is_text(column):
    return not pd.api.types.is_numeric_dtype(column)


def ours(x, y, test_x):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is left out")  # The cars' names.
        return sh.fit(x, y, seed=0, progress=False)(test_x)


def catboost(x, y, test_x):
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = [name for name in x if is_text(x[name])]
    x, test_x = (each.fillna(dict.fromkeys(text, "gap")) for each in (x, test_x))
    kind = CatBoostClassifier if is_text(y) else CatBoostRegressor
    model = kind(verbose=0, allow_writing_files=False).fit(x, y, cat_features=text)
    return model.predict_proba(test_x) if is_text(y) else model.predict(test_x)


def measure(method, name):
    """Return the mean log loss or RMSE over the folds, and the seconds that they took."""
    errors, started = [], time.perf_counter()
    for x, y, test_x, test_y in folds(name):
        metric = log_loss if is_text(y) else root_mean_squared_error
        errors.append(metric(test_y, method(x, y, test_x)))
    return np.mean(errors), time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TARGETS), help="the tables to run")
    print("| Table, target | shallows | CatBoost | Ratio | Ratio of times |")
    print("| --- | --- | --- | --- | --- |")
    ratios = []
    for name in parser.parse_args().names:
        (error, seconds), (peer, peer_seconds) = (measure(each, name) for each in (ours, catboost))
        ratios.append(error / peer)
        figures = f"{error:.3g} | {peer:.3g} | {ratios[-1]:.2f} | {seconds / peer_seconds:.2f}"
        print(f"| {name}, `{TARGETS[name]}` | {figures} |", flush=True)
    print(f"| geometric mean | | | {np.exp(np.mean(np.log(ratios))):.3f} | |")
