"""Time and peak working memory at 1, 10 and 100 times the rows. Give a path to save a plot."""

import sys
import tracemalloc

from matplotlib.figure import Figure
from timing import duration, race
from workloads import smooth_data

import shallows as sh

SIZES = [8, 16, 1]
ROWS = (10_000, 100_000, 1_000_000)


def tasks(x, y):
    def fit(trainer):
        net = sh.Network(SIZES, seed=0)
        sh.train(net, x, y, trainer=trainer, epochs=3, progress=False)

    net = sh.Network(SIZES, seed=0)
    return {
        "lm, 3 epochs": lambda: fit("lm"),
        "adam, 3 epochs": lambda: fit("adam"),
        "predict": lambda: net(x),
    }


def working_bytes(task):
    tracemalloc.start()
    result = task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - getattr(result, "nbytes", 0)


def plot(results, path):
    figure = Figure(figsize=(7, 2.8), layout="constrained")
    time, memory = figure.subplots(1, 2)
    for name, figures in results.items():
        seconds, megabytes = zip(*figures, strict=True)
        time.loglog(ROWS, seconds, "o-", label=name)
        memory.semilogx(ROWS, megabytes, "o-")
    time.set(xlabel="rows", ylabel="seconds")
    memory.set(xlabel="rows", ylabel="working memory, MB", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    results = {}
    for rows in ROWS:
        work = tasks(*smooth_data(SIZES, rows))
        for name, timing in race(work, rounds=2, least_seconds=0).items():
            results.setdefault(name, []).append((timing.best, working_bytes(work[name]) / 1e6))
    print(f"| | {' | '.join(f'{rows:,} rows' for rows in ROWS)} |\n{'| --- ' * 4}|")
    for name, figures in results.items():
        print(f"| {name} | {' | '.join(f'{duration(s)}, {mb:.1f} MB' for s, mb in figures)} |")
    for path in sys.argv[1:]:
        plot(results, path)
