"""Accuracy with default settings on raw data, beside the peers and the published figures.

    SHALLOWS_DATA=FOLDER python benchmarks/accuracy.py --out DIR
    SHALLOWS_DATA=FOLDER python benchmarks/accuracy.py --times

Each fit's scores are kept in DIR, so a run that was stopped goes on where it was. Delete a
method's folder there to measure it again.
"""

from __future__ import annotations

import argparse
import json
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from real_data import BUNDLED, UCI, Split, bundled_splits, uci_splits
from scipy.stats import norm, sem
from sklearn import ensemble, metrics, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

Scores: TypeAlias = dict[str, float]


def ours(seed: int, *, classifies: bool) -> Any:
    from shallows.sklearn import MLPClassifier, MLPRegressor

    return (MLPClassifier if classifies else MLPRegressor)(random_state=seed)


def default_mlp(seed: int, *, classifies: bool) -> Any:
    kind = neural_network.MLPClassifier if classifies else neural_network.MLPRegressor
    return kind(random_state=seed)


def scaled_mlp(seed: int, *, classifies: bool) -> Any:
    """scikit-learn's MLP on standardised data; for regression, 20 tanh units under L-BFGS."""
    if classifies:
        return make_pipeline(StandardScaler(), default_mlp(seed, classifies=True))
    mlp = neural_network.MLPRegressor(
        hidden_layer_sizes=(20,),
        activation="tanh",
        solver="lbfgs",
        max_iter=2000,
        tol=1e-7,
        random_state=seed,
    )
    scaled = make_pipeline(StandardScaler(), mlp)
    return TransformedTargetRegressor(scaled, transformer=StandardScaler())


def boosted_trees(seed: int, *, classifies: bool) -> Any:
    """500 rounds for regression. For log loss the default of 100 is better."""
    if classifies:
        return ensemble.HistGradientBoostingClassifier(random_state=seed)
    return ensemble.HistGradientBoostingRegressor(max_iter=500, random_state=seed)


def realmlp(seed: int, *, classifies: bool) -> Any:
    import pytabkit

    kind = pytabkit.RealMLP_TD_Classifier if classifies else pytabkit.RealMLP_TD_Regressor
    return kind(random_state=seed, device="cpu", verbosity=0)


OURS, REALMLP = "shallows", "RealMLP-TD"
METHODS: dict[str, Callable[..., Any]] = {
    OURS: ours,
    "default MLP": default_mlp,
    "scaled MLP": scaled_mlp,
    "boosted trees": boosted_trees,
    REALMLP: realmlp,
}
REGRESSION = (*UCI, "diabetes")
CLASSIFICATION = tuple(f"{name} classes" for name in BUNDLED)


def splits(method: str, name: str) -> Iterator[Split]:
    """Yield the splits that a method runs on. RealMLP-TD is slow, and gets a few."""
    every = uci_splits(name) if name in UCI else bundled_splits(name.removesuffix(" classes"))
    if method != REALMLP:
        return every
    return islice(every, max(1, UCI[name].splits // 6) if name in UCI else 0)


def measure(method: str, split: Split, seed: int, *, classifies: bool = False) -> Scores:
    """Fit on one split, and score its test rows."""
    estimator = METHODS[method](seed, classifies=classifies)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = time.perf_counter()
        estimator.fit(split.x, split.y)
        scores = {"seconds": time.perf_counter() - start}
    x, y = split.test_x, split.test_y
    if classifies:
        return scores | {"log_loss": metrics.log_loss(y, estimator.predict_proba(x))}
    scores["rmse"] = metrics.root_mean_squared_error(y, estimator.predict(x))
    if method == OURS:
        mean, std = estimator.predict(x, return_std=True)
        scores["coverage"] = float(np.mean(np.abs(y - mean) <= norm.ppf(0.975) * std))
        scores["log_likelihood"] = float(np.mean(norm.logpdf(y, mean, std)))
    return scores


def run(out: Path, methods: Sequence[str], names: Sequence[str]) -> None:
    """Measure whatever `out` does not hold yet."""
    for method in methods:
        (out / method).mkdir(parents=True, exist_ok=True)
        for name in names:
            for seed, split in enumerate(splits(method, name)):
                path = out / method / f"{name}.{seed:02}.json"
                if not path.exists():
                    scores = measure(method, split, seed, classifies=name in CLASSIFICATION)
                    path.write_text(json.dumps(scores))
                    print(method, name, seed, scores, flush=True)


def kept(out: Path, method: str, name: str, score: str) -> list[float]:
    """Return one score of each split that has been measured."""
    paths = sorted((out / method).glob(f"{name}.*.json"))
    return [json.loads(path.read_text())[score] for path in paths]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def summary(values: Sequence[float]) -> str:
    """Write a mean and its standard error."""
    if not values:
        return ""
    mean = f"{np.mean(values):#.3g}".rstrip(".")
    return f"{mean} ± {sem(values):.2g}" if len(values) > 1 else mean


def rmse_table(out: Path) -> str:
    scores = {m: {name: kept(out, m, name, "rmse") for name in REGRESSION} for m in METHODS}
    published = {name: [about.published_rmse] for name, about in UCI.items()}
    columns = [*scores.values(), published]
    rows = [[name, *(summary(column.get(name, [])) for column in columns)] for name in REGRESSION]

    def ratio(peer: dict[str, list[float]]) -> str:
        own = scores[OURS]
        if not all(peer[name] and own[name] for name in UCI):
            return ""
        # A peer that ran on a few splits meets ours on those same splits.
        shared = {name: None if peer is published else len(peer[name]) for name in UCI}
        ratios = [np.mean(peer[name]) / np.mean(own[name][: shared[name]]) for name in UCI]
        return f"{statistics.geometric_mean(ratios):.2f}"

    rows.append(["geometric mean of the first six, over ours", *map(ratio, columns)])
    return table(["Test RMSE", *METHODS, "published"], rows)


def error_bar_table(out: Path) -> str:
    rows = [
        [
            name,
            f"{np.mean(coverage):.1%}",
            summary(kept(out, OURS, name, "log_likelihood")),
            f"{UCI[name].published_log_likelihood:.2f}" if name in UCI else "",
        ]
        for name in REGRESSION
        if (coverage := kept(out, OURS, name, "coverage"))
    ]
    return table(["Error bars", "95% intervals cover", "test log-likelihood", "published"], rows)


def log_loss_table(out: Path) -> str:
    methods = [method for method in METHODS if method != REALMLP]
    rows = [
        [name, *(summary(kept(out, method, name, "log_loss")) for method in methods)]
        for name in CLASSIFICATION
    ]
    return table(["Test log loss", *methods], rows)


def time_table(names: Sequence[str]) -> str:
    """Time one fit of ours and one of RealMLP-TD on each set, after both have warmed up."""
    firsts = [next(uci_splits(name)) for name in names]
    for method in OURS, REALMLP:
        measure(method, Split(*(array[:50] for array in firsts[0])), 0)
    rows = []
    for name, split in zip(names, firsts, strict=True):
        own, peer = (measure(method, split, 0)["seconds"] for method in (OURS, REALMLP))
        rows.append([name, f"{len(split.x):,}", f"{own:.1f}", f"{peer:.1f}", f"{own / peer:.2f}"])
    return table(["Seconds a fit", "rows", OURS, REALMLP, "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--out", type=Path, help="the folder that keeps each fit's scores")
    mode.add_argument("--times", action="store_true", help="only time fits, beside RealMLP-TD's")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sets", nargs="+", choices=REGRESSION + CLASSIFICATION)
    options = parser.parse_args()
    if options.times:
        if not set(options.sets or ()) <= set(UCI):
            parser.error(f"--times runs on {', '.join(UCI)}")
        print(time_table(options.sets or ["concrete", "power"]))
        return
    run(options.out, options.methods, options.sets or REGRESSION + CLASSIFICATION)
    for write in rmse_table, error_bar_table, log_loss_table:
        print(f"\n{write(options.out)}")


if __name__ == "__main__":
    main()
