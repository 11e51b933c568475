"""The default estimator on a million rows, and on a thousand inputs: its choice and its memory."""

import tracemalloc

import numpy as np
from workloads import smooth_data

from shallows.sklearn import MLPRegressor

if __name__ == "__main__":
    print("| Rows, inputs | Trainer | Peak beyond the data | Test R² |\n| --- | --- | --- | --- |")
    for rows, inputs in (1_000_000, 8), (10_000, 1000):
        x, y = smooth_data([inputs, 1], rows + 2000)
        y = np.ravel(y)
        tracemalloc.start()
        model = MLPRegressor(random_state=0).fit(x[:rows], y[:rows])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        score = model.score(x[rows:], y[rows:])
        figures = f"{model.record_.trainer} | {peak / 1e6:.0f} MB | {score:.3f}"
        print(f"| {rows:,}, {inputs:,} | {figures} |")
