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
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from methods import LINEAR, METHODS, OURS, PROCESS, REALMLP, measure
from real_data import BUNDLED, UCI, WIDER, Split, bundled_splits, uci_splits, wider_splits
from scipy.stats import sem
from simulators import SIMULATORS, TRENDS

GROUPS = {
    "four simulators": tuple(SIMULATORS)[:4],
    "ten more simulators": tuple(SIMULATORS)[4:],
    "ten real sets": WIDER,
}
COMPARED = tuple(name for names in GROUPS.values() for name in names)
PEERS = PROCESS, "CatBoost", REALMLP
REGRESSION = (*UCI, "diabetes")
CLASSIFICATION = tuple(f"{name} classes" for name in BUNDLED)
EVERY_SET = (*COMPARED, *REGRESSION, *CLASSIFICATION, *TRENDS)
SCIKIT = "default MLP", "scaled MLP", "boosted trees"
LEAST_RATIO = 0.5
"""In a score, no one problem may make up for more than this."""


def splits(method: str, name: str) -> Iterator[Split]:
    """Yield the splits that a method runs on. RealMLP-TD is slow, and gets few of the UCI ones."""
    if name in TRENDS and method in (OURS, LINEAR):
        yield TRENDS[name].split()
    elif name in COMPARED and method in (OURS, *PEERS):
        yield from SIMULATORS[name].splits() if name in SIMULATORS else wider_splits(name)
    elif name in UCI and method == REALMLP:
        yield from islice(uci_splits(name), max(1, UCI[name].splits // 6))
    elif name in REGRESSION + CLASSIFICATION and method in (OURS, *SCIKIT):
        yield from (
            uci_splits(name) if name in UCI else bundled_splits(name.removesuffix(" classes"))
        )


def run(out: Path, methods: Sequence[str], names: Sequence[str]) -> None:
    """Measure whatever `out` does not hold yet."""
    for method in methods:
        (out / method).mkdir(parents=True, exist_ok=True)
        for name in names:
            for seed, split in enumerate(splits(method, name)):
                path = out / method / f"{name}.{seed:02}.json"
                if not path.exists():
                    scores = measure(method, split, seed, classifies=name.endswith(" classes"))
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


def mean(out: Path, method: str, name: str, score: str) -> float:
    """Return a score's mean over the splits, or NaN if it has not been measured."""
    return statistics.fmean(kept(out, method, name, score) or [np.nan])


def comparison_table(out: Path) -> str:
    """Compare with the best peer on each problem. A score is the geometric mean of that ratio."""
    methods, rows = (OURS, *PEERS), []
    for group, names in GROUPS.items():
        errors = np.array([[mean(out, m, name, "rmse") for m in methods] for name in names])
        ratios = errors / np.fmin.reduce(errors[:, 1:], axis=1, keepdims=True)
        for name, own, ratio in zip(names, errors, ratios[:, 0], strict=True):
            rows.append([name, *(summary([each]) for each in own), f"{ratio:.2f}"])
        scores = np.exp(np.log(np.maximum(ratios, LEAST_RATIO)).mean(axis=0))
        rows.append([f"**score, {group}**", *(f"**{each:.2f}**" for each in scores), ""])
    return table(["Test RMSE", *methods, "ours over the best peer"], rows)


def calibration_table(out: Path) -> str:
    keys = [
        (method, score) for score in ("coverage", "log_likelihood") for method in (OURS, PROCESS)
    ]
    figures = np.array([[mean(out, m, name, score) for m, score in keys] for name in COMPARED])
    rows = [
        [name, *(f"{each:.1%}" for each in row[:2]), *(f"{each:.2f}" for each in row[2:])]
        for name, row in zip([*COMPARED, "**mean**"], [*figures, figures.mean(axis=0)], strict=True)
    ]
    return table(["Error bars", "95% intervals cover", PROCESS, "log-likelihood", PROCESS], rows)


def trend_table(out: Path) -> str:
    rows = []
    for name, trend in TRENDS.items():
        score = "log_loss" if trend.classes else "rmse"
        figures = (summary(kept(out, method, name, score)) for method in (OURS, LINEAR))
        rows.append([name, f"{trend.rows:,}, {trend.inputs}", *figures])
    return table(["Test RMSE or log loss", "rows, inputs", OURS, LINEAR], rows)


def rmse_table(out: Path) -> str:
    methods = OURS, *SCIKIT, REALMLP
    scores = {m: {name: kept(out, m, name, "rmse") for name in REGRESSION} for m in methods}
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
    return table(["Test RMSE", *methods, "published"], rows)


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
    methods = OURS, *SCIKIT
    rows = [
        [name, *(summary(kept(out, method, name, "log_loss")) for method in methods)]
        for name in CLASSIFICATION
    ]
    return table(["Test log loss", *methods], rows)


def time_table(names: Sequence[str]) -> str:
    """Time one fit of ours and one of RealMLP-TD on each set, after both have warmed up."""
    firsts = [next(splits(OURS, name)) for name in names]
    for method in OURS, REALMLP:
        measure(method, Split(*(array[:50] for array in firsts[0])), 0)
    rows, ratios = [], []
    for name, split in zip(names, firsts, strict=True):
        own, peer = (measure(method, split, 0)["seconds"] for method in (OURS, REALMLP))
        rows.append([name, f"{len(split.x):,}", f"{own:.2f}", f"{peer:.1f}", f"{own / peer:.2f}"])
        ratios.append(own / peer)
        print(*rows[-1], flush=True)
    rows.append(["geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.2f}"])
    return table(["Seconds a fit", "rows", OURS, REALMLP, "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--out", type=Path, help="the folder that keeps each fit's scores")
    mode.add_argument("--times", action="store_true", help="only time fits, beside RealMLP-TD's")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sets", nargs="+", choices=EVERY_SET)
    options = parser.parse_args()
    if options.times:
        if not set(options.sets or ()) <= {*COMPARED, *UCI}:
            parser.error(f"--times runs on {', '.join([*COMPARED, *UCI])}")
        print(time_table(options.sets or [*GROUPS["four simulators"], *WIDER]))
        return
    run(options.out, options.methods, options.sets or EVERY_SET)
    wider = comparison_table, calibration_table, trend_table
    for write in *wider, rmse_table, error_bar_table, log_loss_table:
        print(f"\n{write(options.out)}")


if __name__ == "__main__":
    main()
