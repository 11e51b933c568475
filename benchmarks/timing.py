"""Timing rivals side by side, and printing the ratios."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from threadpoolctl import threadpool_limits

Fit: TypeAlias = Callable[[int, Callable[..., None]], Callable[[], float]]
"""``fit(epochs, tick)`` calls `tick` as each epoch ends, and returns a way to get its loss."""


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
    first = {name: seconds(call) for name, call in rivals.items()}
    repeats = {
        name: math.ceil(least_seconds / seconds(call)) if least_seconds else 1
        for name, call in rivals.items()
    }
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            time.sleep(least_seconds)  # The last rival's threads may still be spinning.
            times[name].append(seconds(call, repeats[name]))
    return {name: Timing(min(t), statistics.median(t), first[name]) for name, t in times.items()}


def race_fits(
    fits: Mapping[str, Fit], epochs: int, rounds: int, steps: int = 1
) -> tuple[dict[str, Timing], dict[str, Timing], str]:
    """Time a step of training, of which an epoch has so many `steps`.

    Returns the steady times, from the end of the first epoch to the end of the last; the times of
    whole calls, over their steps; and a note of each rival's loss. A peer gets one thread if that
    is clearly quicker for it in a trial. We take the default.
    """
    limits: dict[str, int | None] = {}
    first, extra, losses = {}, {}, {}
    for name, fit in fits.items():
        first[name] = _run(fit, 2, None)[1]
        trials = {limit: _run(fit, 2, limit) for limit in (None, 1)}
        prefers_one = "shallows" not in name and trials[1][0] < 0.9 * trials[None][0]
        limits[name] = 1 if prefers_one else None
        extra[name] = 2 * (first[name] - trials[None][1])
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in fits}
    for _ in range(rounds):
        for name, fit in fits.items():
            steady, whole, losses[name] = _run(fit, epochs, limits[name])
            times[name].append((steady / steps, whole / steps))

    def timings(kind: int) -> dict[str, Timing]:
        spans = {name: [pair[kind] for pair in pairs] for name, pairs in times.items()}
        return {n: Timing(min(t), statistics.median(t), first[n]) for n, t in spans.items()}

    notes = (
        f"  {name}: mse {losses[name]():.2g}, first call {extra[name]:+.2f} s"
        + (", BLAS and OpenMP on one thread" if limits[name] else "")
        for name in fits
    )
    return timings(0), timings(1), "\n".join(notes)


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


def duration(span: float) -> str:
    """Write a time to three figures, in a unit that suits it."""
    scale, unit = (1, "s") if span >= 1 else (1e3, "ms") if span >= 1e-3 else (1e6, "µs")
    return f"{span * scale:.3g} {unit}"


def _run(fit: Fit, epochs: int, threads: int | None) -> tuple[float, float, Callable[[], float]]:
    """Return the steady seconds an epoch, the whole call's, and the fit's result."""
    ends: list[float] = []
    with threadpool_limits(threads):
        time.sleep(0.1)  # The last rival's threads may still be spinning.
        start = time.perf_counter()
        result = fit(epochs, lambda *_: ends.append(time.perf_counter()))
        whole = time.perf_counter() - start
    assert len(ends) == epochs
    return (ends[-1] - ends[0]) / (epochs - 1), whole / epochs, result


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    """Return the mean time of a call."""
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats
