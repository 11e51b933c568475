"""The command line and the table that the benchmarks of one option of `sh.fit` share."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple, TypeAlias

Scores: TypeAlias = dict[str, float]
Results: TypeAlias = dict[str, dict[str, Scores]]
"""The scores by method, and then by problem."""


class Figure(NamedTuple):
    """How a score is written, and how its values are combined."""

    format: str
    over_seeds: Callable[[Sequence[float]], float]
    over_problems: Callable[[Sequence[float]], float]


SHARE = Figure(".1%", fmean, fmean)
FIGURES = {
    "error": Figure(".4g", fmean, geometric_mean),
    "largest error": Figure(".1e", max, max),
    "seconds": Figure(".2f", fmean, geometric_mean),
}
"""Any other score is a share."""


def parser_for(
    description: str, methods: Collection[str], problems: Collection[str], fresh: Collection[str]
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--methods", nargs="+", choices=list(methods), default=list(methods))
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="fits of each problem")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--problems", nargs="+", choices=[*problems, *fresh], default=list(problems))
    if fresh:
        which.add_argument(
            "--fresh",
            dest="problems",
            action="store_const",
            const=list(fresh),
            help="the problems that are kept for checking the defaults, not for choosing them",
        )
    return parser


def timed(fit: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return fit(*arguments, **options), time.perf_counter() - start


def compare(arguments: argparse.Namespace, measure: Callable[[str, str, int], Scores]) -> Results:
    """Print a Markdown table of ``measure(method, problem, seed)``, each row as it is ready."""
    results: Results = {method: {} for method in arguments.methods}
    columns: list[tuple[str, str, Figure]] = []
    for method in results:  # So that no timed fit is charged for importing and compiling.
        measure(method, arguments.problems[0], 0)
    for problem in arguments.problems:
        for method in results:
            runs = [measure(method, problem, seed) for seed in range(arguments.seeds)]
            results[method][problem] = {
                score: FIGURES.get(score, SHARE).over_seeds([run[score] for run in runs])
                for score in runs[0]
            }
        if not columns:
            columns = [(m, s, FIGURES.get(s, SHARE)) for m in results for s in results[m][problem]]
            _print_row("Problem", [f"{method}: {score}" for method, score, _ in columns])
            _print_row("---", ["---"] * len(columns))
        _print_row(problem, [format(results[m][problem][s], f.format) for m, s, f in columns])
    _print_row("**all**", [format(overall(results[m], s), f.format) for m, s, f in columns])
    print()
    return results


def overall(problems: Mapping[str, Scores], score: str = "error") -> float:
    return FIGURES.get(score, SHARE).over_problems([each[score] for each in problems.values()])


def print_ratios(results: Results, ours: str) -> None:
    """Print our error over each other method's, if ours was run."""
    if ours not in results:
        return
    for method, theirs in results.items():
        if method != ours:
            ratios = [results[ours][name]["error"] / theirs[name]["error"] for name in theirs]
            print(
                f"Error of {ours} over {method}: {geometric_mean(ratios):.3g} in geometric mean,"
                f" {max(ratios):.3g} at worst."
            )


def _print_row(label: str, cells: Sequence[str]) -> None:
    print(f"| {' | '.join([label, *cells])} |", flush=True)
