"""Time and peak working memory for a table with text and gaps, at up to a million rows."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from growth import working_bytes
from timing import duration

import shallows as sh

ROWS = (10_000, 100_000, 1_000_000)
OPTIONS = {"hidden": 16, "members": 1, "epochs": 3, "seed": 0, "progress": False}


def pumps(rows):
    """Return seven columns of numbers with gaps and a faulty cell, one of text, and a target."""
    rng = np.random.default_rng(0)
    numbers, kinds = rng.uniform(-1, 1, (rows, 7)), rng.integers(5, size=rows)
    y = np.sin(2 * numbers[:, 0]) + numbers[:, 1] * kinds + rng.normal(0, 0.1, rows)
    numbers[rng.uniform(size=numbers.shape) < 0.02] = np.nan
    numbers[rows // 2, 0] = -9999
    x = pd.DataFrame(numbers).add_prefix("sensor ")
    x["kind"] = np.array(["axial", "mixed", "radial", "screw", "vane"])[kinds]
    with tempfile.TemporaryDirectory() as folder:  # So that it is laid out as a file's table is.
        x.to_csv(Path(folder, "pumps.csv"), index=False, float_format="%.4f")
        return pd.read_csv(Path(folder, "pumps.csv")), y


def tasks(x, y):
    net = sh.fit(x[:1000], y[:1000], **OPTIONS)
    return {
        "lm, 3 epochs": lambda: sh.fit(x, y, trainer="lm", **OPTIONS),
        "adam, 3 epochs": lambda: sh.fit(x, y, trainer="adam", **OPTIONS),
        "predict": lambda: net(x),
    }


def seconds(task):
    started = time.perf_counter()
    task()
    return time.perf_counter() - started


if __name__ == "__main__":
    results = {}
    for rows in ROWS:
        for name, task in tasks(*pumps(rows)).items():
            best = min(seconds(task), seconds(task))
            results.setdefault(name, []).append(
                f"{duration(best)}, {working_bytes(task) / 1e6:.1f} MB"
            )
    print(f"| | {' | '.join(f'{rows:,} rows' for rows in ROWS)} |\n{'| --- ' * 4}|")
    for name, figures in results.items():
        print(f"| {name} | {' | '.join(figures)} |")
