"""Accuracy of `sh.fit` with its defaults on many small problems, over that of the best peer.

    python benchmarks/suite.py --set development
    python benchmarks/suite.py --problems glass Sulfur --folds 3
    python benchmarks/suite.py --problems glass Sulfur --peers

An error is the test RMSE, or the log loss for classes, averaged over the splits. suite.csv keeps
the least that any peer reached. To add a problem, write its row there with the last three cells
empty, and replace it with the row that --peers prints. Choose defaults on the development set
only: the fresh set is there to check them afterwards.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator, Sequence
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from accuracy import LEAST_RATIO, table
from gaussian_process import GaussianProcess
from methods import LINEAR, METHODS, PROCESS, REALMLP
from scipy.spatial.distance import cdist
from sklearn.metrics import root_mean_squared_error
from suite_problems import PROBLEMS, Fold, Problem

import shallows as sh

KRIGING, CATBOOST = "kriging", "CatBoost"
PEERS = {
    "values": (LINEAR, PROCESS, CATBOOST, REALMLP),
    "classes": (LINEAR, CATBOOST, REALMLP),
    "simulator": (PROCESS, KRIGING),
}
GREATEST_RATIO = 4
"""In a score, no one problem may cost more than this. The worst ratio is printed beside it."""
SOLVED = 0.002
"""A simulator's floor, over its standard deviation. Errors below it are not told apart."""


class Result(NamedTuple):
    """Our means over one problem's splits, and the winning candidate in each."""

    problem: Problem
    error: float
    coverage: float
    seconds: float
    chosen: list[str]

    @property
    def ratio(self) -> float:
        floor = float(self.problem.floor or 0)
        return max(self.error, floor) / max(float(self.problem.best_error), floor)


def log_loss(y: pd.Series, probabilities: np.ndarray, classes: Sequence[str]) -> float:
    given = probabilities[np.arange(len(y)), pd.Index(classes).get_indexer(y)]
    return -np.log(given.clip(1e-12)).mean()


def measure(problem: Problem, **options: Any) -> Result:
    figures, chosen = [], []
    for seed, (x, y, test_x, test_y) in enumerate(problem.folds()):
        start = time.perf_counter()
        net = sh.fit(x, y, seed=seed, **options)
        seconds = time.perf_counter() - start
        if problem.kind == "classes":
            figures.append((log_loss(test_y, net(test_x), net.classes), np.nan, seconds))
        else:
            coverage = test_y.between(*net.interval(test_x)).mean()
            figures.append((root_mean_squared_error(test_y, net(test_x)), coverage, seconds))
        if contest := getattr(net.record, "cross_validation", None):
            chosen.append(contest.chosen)
    return Result(problem, *np.mean(figures, axis=0), chosen)


def warm_up(**options: Any) -> None:
    """Import and compile what the fits share, so that the first of them is not charged for it."""
    x = pd.DataFrame(np.random.default_rng(0).random((100, 3)))
    y = np.exp(x.sum(axis=1))
    for target in y, y > y.median():
        sh.fit(x, target, seed=0, **options)


def percent(share: float) -> str:
    return "" if np.isnan(share) else f"{share:.1%}"


def problem_row(result: Result) -> list[str]:
    problem, error, coverage, seconds, chosen = result
    figures = f"{error:.4g}", problem.best_peer, f"{result.ratio:.2f}", percent(coverage)
    return [problem.name, *figures, f"{seconds:.2f}", "; ".join(dict.fromkeys(chosen))]


def summary_rows(results: Sequence[Result]) -> Iterator[list[str]]:
    for group in dict.fromkeys((each.problem.set, each.problem.kind) for each in results):
        own = [each for each in results if (each.problem.set, each.problem.kind) == group]
        ratios, coverages = [each.ratio for each in own], [each.coverage for each in own]
        yield [
            ", ".join(group),
            str(len(own)),
            f"{geometric_mean(np.clip(ratios, LEAST_RATIO, GREATEST_RATIO)):.2f}",
            f"{max(ratios):.2f}",
            percent(fmean(coverages)),
            percent(min(coverages)),
            f"{geometric_mean(each.seconds for each in own):.2f}",
        ]


class Kriging(GaussianProcess):
    """The Gaussian process, with a Gaussian kernel in place of Matérn's."""

    def _kernel(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares = cdist(x / self.lengths, self.x / self.lengths, "sqeuclidean")
        kernel = self.amplitude * np.exp(-squares / 2)
        return kernel, kernel


def inputs_for(peer: str, fold: Fold) -> tuple[Any, Any]:
    """Return the training and test inputs, with only as much done to them as the peer needs."""
    x, rows = pd.concat([fold.x, fold.test_x], ignore_index=True), len(fold.x)
    for name in x.select_dtypes("datetime"):
        x[name] = (x[name] - x[name].min()).dt.days
    for name in x.select_dtypes(exclude="number"):
        x[name] = x[name].astype(str).fillna("missing").astype("category")
    if peer != CATBOOST:
        x = x.fillna(x[:rows].median(numeric_only=True))
    if peer not in (CATBOOST, REALMLP):
        x = pd.get_dummies(x).to_numpy(float)
    return x[:rows], x[rows:]


def peer_error(peer: str, fold: Fold, seed: int, *, classifies: bool) -> float:
    x, test_x = inputs_for(peer, fold)
    if peer == CATBOOST:
        from catboost import CatBoostClassifier, CatBoostRegressor

        model = (CatBoostClassifier if classifies else CatBoostRegressor)(
            cat_features=list(x.select_dtypes("category")),
            random_seed=seed,
            thread_count=1,
            verbose=0,
            allow_writing_files=False,
        )
    else:
        model = Kriging() if peer == KRIGING else METHODS[peer](seed, classifies=classifies)
    model.fit(x, fold.y.to_numpy())
    if classifies:
        return log_loss(fold.test_y, model.predict_proba(test_x), model.classes_)
    return root_mean_squared_error(fold.test_y, model.predict(test_x))


def with_best_peer(problem: Problem) -> Problem:
    folds, classifies = problem.folds(), problem.kind == "classes"
    errors = {
        peer: fmean(peer_error(peer, f, i, classifies=classifies) for i, f in enumerate(folds))
        for peer in PEERS[problem.kind]
    }
    best = min(errors, key=errors.get)
    if problem.kind == "simulator":
        deviation = fmean(fold.test_y.std(ddof=0) for fold in folds)
        problem = problem._replace(floor=f"{SOLVED * deviation:.4g}")
    return problem._replace(best_peer=best, best_error=f"{errors[best]:.4g}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--set", choices=["development", "fresh", "all"], default="development")
    which.add_argument("--problems", nargs="+", metavar="NAME", help="names from suite.csv")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--folds", type=int, metavar="N", help="passed to sh.fit")
    mode.add_argument("--peers", action="store_true", help="print rows for suite.csv instead")
    arguments = parser.parse_args()
    names = arguments.problems or [
        n for n, p in PROBLEMS.items() if arguments.set in (p.set, "all")
    ]
    if unknown := [name for name in names if name not in PROBLEMS]:
        parser.error(f"suite.csv has no problem named {', '.join(unknown)}")
    if arguments.peers:
        for name in names:
            print(*with_best_peer(PROBLEMS[name]), sep=",", flush=True)
        return

    options = {} if arguments.folds is None else {"folds": arguments.folds}
    warm_up(**options)
    header = ["Problem", "test error", "best peer", "ratio", "95% intervals cover", "seconds"]
    print(table([*header, "chosen"], []))
    results = []
    for name in names:
        results.append(measure(PROBLEMS[name], **options))
        print(f"| {' | '.join(problem_row(results[-1]))} |", flush=True)
    header = ["Kind", "problems", "score", "worst ratio", "mean coverage", "least", "seconds"]
    print(f"\n{table(header, summary_rows(results))}")


if __name__ == "__main__":
    main()
