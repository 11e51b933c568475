"""Timing rivals side by side, and printing the ratios."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple


class Timing(NamedTuple):
    """Seconds for one call. `first` includes compiling, and is left out of the other two."""

    best: float
    median: float
    first: float


def race(
    rivals: Mapping[str, Callable[[], object]], rounds: int = 7, least_seconds: float = 0.02
) -> dict[str, Timing]:
    """Time each rival once a round, so that all of them meet the same noise.

    A quick rival is called again and again, until its turn has lasted about `least_seconds`.
    """
    first = {name: _seconds(call, 1) for name, call in rivals.items()}
    repeats = {name: math.ceil(least_seconds / _seconds(call, 1)) for name, call in rivals.items()}
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            time.sleep(least_seconds)  # The last rival's threads may still be spinning.
            times[name].append(_seconds(call, repeats[name]))
    return {name: Timing(min(t), statistics.median(t), first[name]) for name, t in times.items()}


def ratio_table(races: Mapping[str, Mapping[str, Timing]], ours: str = "shallows") -> str:
    """Return a Markdown table, a row for each race: our time, then each rival's over ours.

    A cell gives the best times, and the medians in brackets. Above 1, we are faster.
    """
    names = list(dict.fromkeys(name for row in races.values() for name in row if name != ours))
    rows = [["", ours, *names], ["---"] * (len(names) + 2)]
    for label, timings in races.items():
        own = timings[ours]
        ratios = {
            name: f"{timing.best / own.best:.2f} ({timing.median / own.median:.2f})"
            for name, timing in timings.items()
        }
        own_times = f"{duration(own.best)} ({duration(own.median)})"
        rows.append([label, own_times, *(ratios.get(name, "") for name in names)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def duration(seconds: float) -> str:
    """Write a time to three figures, in a unit that suits it."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _seconds(call: Callable[[], object], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats
