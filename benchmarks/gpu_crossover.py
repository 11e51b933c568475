"""The sizes at which the GPU overtakes the CPU, in whole calls on host data.

python benchmarks/gpu_crossover.py [--small]

A cell is the CPU's time over the GPU's, so above 1 the GPU is faster. Compiling is left out.
A star marks the sizes that "auto" trains on the GPU; it should never be beside a ratio below 1.
"""

import argparse
from functools import partial

from timing import seconds
from workloads import smooth_data

import shallows as sh

ROWS = 100, 1000, 10_000, 100_000, 1_000_000
CASES = [
    ("br", [8, 12, 8, 1], 4, "float64"),
    ("lm", [8, 24, 24, 1], 1, "float64"),
    ("adam", [32, 128, 128, 1], 1, "float32"),
    ("predict", [8, 24, 24, 1], 4, "float64"),
]
EPOCHS = 20
LONGEST = 0.8
"""After a call of so many seconds, ten times the rows would take too long."""


def contender(backend, work, sizes, members, dtype, x, y):
    """Return a call that does the work. Training returns the backend that it ran on."""
    new = partial(sh.Ensemble, sizes, members=members, dtype=dtype, seed=0, backend=backend)
    if work == "predict":
        return partial(new(scale=False), x)
    options = {"validation": None, "min_gradient": 0, "patience": EPOCHS, "progress": False}
    return lambda: sh.train(new(), x, y, trainer=work, epochs=EPOCHS, **options).plan.backend


def compare(case, all_rows):
    """Return a case's cells, and the fewest rows from which the GPU stays ahead."""
    work, sizes, _, dtype = case
    cells, ahead = [], "not reached"
    for rows in all_rows:
        data = smooth_data(sizes, rows, dtype)
        gpu, cpu, auto = (contender(name, *case, *data) for name in ("cupy", "numpy", "auto"))
        gpu()
        if not cells:
            cpu()
        on_gpu, on_cpu = seconds(gpu), seconds(cpu)
        is_sent = work != "predict" and auto() == "cupy"
        cells.append(f"{on_cpu / on_gpu:.2f}{' *' * is_sent}")
        if on_gpu >= on_cpu:
            ahead = "not reached"
        elif ahead == "not reached":
            ahead = f"{rows:,}"
        if max(on_gpu, on_cpu) > LONGEST:
            break
    return cells + [""] * (len(all_rows) - len(cells)), ahead


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="use tiny sizes")
    small = parser.parse_args().small
    all_rows = (20, 40) if small else ROWS
    print("| Rows |", *(f"{rows:,} |" for rows in all_rows), "The GPU is ahead from |")
    print("|---" * (len(all_rows) + 2) + "|")
    for work, sizes, members, dtype in CASES:
        layers = [2, 3, 1] if small else sizes
        cells, ahead = compare((work, layers, members, dtype), all_rows)
        name = f"`{work}`, {members} of {'-'.join(map(str, layers))}, {dtype}"
        print("|", " | ".join([name, *cells, ahead]), "|")
    print("\n" + __doc__.split("\n\n")[-1], end="")


if __name__ == "__main__":
    main()
