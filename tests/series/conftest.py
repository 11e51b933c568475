"""A small system, and a simulator that is written the obvious way."""

import numpy as np
import pytest


@pytest.fixture(scope="session")
def by_hand():
    """A function that simulates a model with tanh layers, one member and one row at a time."""

    def by_hand(narx, x, y_start):
        model, runs = narx.model, []
        scaling, x = model.network.output_scaling, model.input_scaling.apply(x)
        for member in range(narx.members):
            *layers, shortcut = (array[member] for array in model.arrays)
            y = list(scaling.apply(y_start))
            for t in range(len(y), len(x)):
                past = [x[t - d] for d in narx.input_delays]
                a = regressors = np.concat(past + [y[t - d] for d in narx.feedback_delays])
                for matrix, bias in zip(layers[::2], layers[1::2], strict=True):
                    n = a @ matrix + bias[:, 0]
                    a = np.tanh(n)
                y.append(np.clip(n + regressors @ shortcut, *model.limits))
            runs.append(y)
        if not model.clips or model.softness is None:
            return scaling.undo(np.median(runs, axis=0))
        weights = np.ones_like(runs)
        for _ in range(6):
            squares = (runs - np.average(runs, 0, weights)) ** 2
            weights = 1 / (1.5 * np.average(squares, 0, weights) + model.softness**2 + squares)
        return scaling.undo(np.average(runs, 0, weights))

    return by_hand


@pytest.fixture(scope="session")
def saturating():
    """A function from a seed and a length to the input, output and noisy output of a system."""

    def saturating(seed, rows, noise=0.02, dead_time=1):
        rng = np.random.default_rng(seed)
        x, y = np.repeat(rng.uniform(-1, 1, rows), 3)[:rows], np.zeros(rows)
        for t in range(dead_time, rows):
            y[t] = (
                0.7 * y[t - 1] + 0.4 * np.tanh(3 * x[t - dead_time]) + 0.3 * x[t - dead_time] ** 2
            )
        return x, y, y + noise * rng.normal(size=rows)

    return saturating
