"""The waits that a person notices: starting up, a first fit, one row, and error bars."""

import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from catboost import CatBoostRegressor
from sklearn import neural_network
from timing import Timing, race, ratio_table
from workloads import smooth_data

import shallows as sh
from shallows.sklearn import MLPClassifier, MLPRegressor

START_UP = """
import numpy as np, shallows as sh
x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
net = sh.Network([2, 10, 1], seed=0)
sh.train(net, x, np.sin(3 * x[:, 0]) * x[:, 1], epochs=50)
net(x)
"""
FITS = """
import sys, timeit, numpy as np, shallows as sh
x, y = np.load(sys.argv[1]).values()
print(*timeit.repeat(lambda: sh.fit(x, y, seed=0), "gc.enable()", repeat=3, number=1))
"""
RNG = np.random.default_rng(1)
X, SIGNAL = smooth_data([5, 1], 300)
NOISE = RNG.normal(0, 0.05, len(X))
Y = SIGNAL[:, 0] + NOISE


def start_up():
    def python(program):
        return lambda: subprocess.run([sys.executable, "-c", program], check=True)

    programs = {"shallows": START_UP, "import numpy, scipy.linalg": "import numpy, scipy.linalg"}
    timings = race({name: python(program) for name, program in programs.items()})
    print(ratio_table({"import, fit 2-10-1 on 200 rows for 50 epochs, predict": timings}), "\n")


def first_fit(processes=6):
    """Time three fits in each of some processes. They share a cache of kernels, empty at first."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := f"{folder}/data.npz", X, Y)
        variables = os.environ | {"SHALLOWS_CACHE": f"{folder}/cache"}
        run = partial(subprocess.check_output, [sys.executable, "-c", FITS, data], env=variables)
        cold, *warm = ([*map(float, run().split())] for _ in range(processes))
    spans = {
        "a repeated fit": [min(times[1:]) for times in warm],
        "the first fit of a process": [times[0] for times in warm],
        "the same with no kernels on disk": cold[:1],
    }
    timings = {name: Timing(min(t), statistics.median(t), t[0]) for name, t in spans.items()}
    print(ratio_table({"sh.fit, 300 rows": timings}, "a repeated fit"), "\n")


def against_scikit_learn():
    races = {}
    for sizes in [8, 10, 1], [8, 32, 32, 1]:
        x, y = smooth_data(sizes, 200)
        net = sh.Network(sizes, seed=0)
        sh.train(net, x, y[:, 0], trainer="adam", epochs=5)
        peer = neural_network.MLPRegressor(hidden_layer_sizes=sizes[1:-1], activation="tanh")
        with warnings.catch_warnings(action="ignore"):
            peer.set_params(max_iter=5).fit(x, y[:, 0])
        rivals = {"shallows": net.predict, "scikit-learn": peer.predict}
        races[f"one row, {net.model.architecture}"] = race(
            {name: partial(f, x[:1]) for name, f in rivals.items()}
        )
    print(ratio_table(races), "\n")


def tables():
    colour = RNG.choice(["red", "green", "blue"], len(X))
    table, y = pd.DataFrame(X, columns=[*"abcde"]).assign(colour=colour), Y + (colour == "red")
    estimator = MLPRegressor(random_state=0).fit(table, y)
    peer = CatBoostRegressor(cat_features=["colour"], verbose=0, allow_writing_files=False)
    peer.fit(table, y)
    net, row = estimator.network_, table[:1]
    cases = {
        "pandas": (net, row),
        "polars": (net, pl.DataFrame(row.to_dict("list"))),
        "a list": (net, row.to_numpy().tolist()),
        "pandas, by the estimator": (estimator, row),
    }
    races = {
        f"one row with text, from {label}": race(
            {"shallows": partial(ours.predict, x), "CatBoost": partial(peer.predict, x)}
        )
        for label, (ours, x) in cases.items()
    }
    print(ratio_table(races), "\n")


def beside_a_prediction():
    """Time each other call over a plain prediction, on the networks that `fit` chooses."""
    warped = np.column_stack([np.exp(5 * X[:, 0]), X[:, 1:]])
    problems = {
        "smooth": (X, Y),
        "log targets": (X, np.exp(3 * Y)),
        "a warped input": (warped, Y),
        "nearly additive": (X, np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] ** 2 + 2 * NOISE),
        "classes": (X, np.where(np.median(Y) < Y, "high", "low")),
    }
    one, many = {}, {}
    for label, (x, y) in problems.items():
        kind = MLPClassifier if y.dtype.kind == "U" else MLPRegressor
        estimator = kind(random_state=0).fit(x, y)
        net = estimator.network_
        calls = {"plain": net.predict, "Jacobian": net.jacobian}
        if net.classes:
            calls["classify"] = net.classify
        else:
            calls |= {"error bars": partial(net.predict, return_std=True), "interval": net.interval}
        rivals = {name: partial(call, x[:1]) for name, call in calls.items()}
        rivals["a list"] = partial(net.predict, x[:1].tolist())
        rivals["estimator"] = partial(estimator.predict, x[:1])
        shape = f"{label}, {net.model.members} of {net.model.architecture}"
        one[f"one row, {shape}"] = race(rivals)
        rows = x[RNG.integers(len(x), size=100_000)]
        rivals = {name: partial(call, rows) for name, call in calls.items() if name != "interval"}
        many[f"100,000 rows, {shape}"] = race(rivals, rounds=3)
    print(ratio_table(one, "plain"), "\n")
    print(ratio_table(many, "plain"), "\n")


def transfer_functions():
    n = X[0]
    calls = {
        "np.tanh": lambda: np.tanh(n),
        "tansig": lambda: sh.tansig(n),
        "logsig": lambda: sh.logsig(n),
        "poslin": lambda: sh.poslin(n),
        "softmax": lambda: sh.softmax(n),
        "tansig.derivative": lambda: sh.tansig.derivative(n),
    }
    print(ratio_table({"five elements": race(calls)}, "np.tanh"))


if __name__ == "__main__":
    start_up()
    first_fit()
    against_scikit_learn()
    tables()
    beside_a_prediction()
    transfer_functions()
