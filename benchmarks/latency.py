"""The waits that a person notices: starting up, and predicting a single row."""

import subprocess
import sys
import warnings

from sklearn.neural_network import MLPRegressor
from timing import race, ratio_table
from workloads import smooth_data

import shallows as sh

FIRST_FIT = """
import numpy as np, shallows as sh
x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
net = sh.Network([2, 10, 1], seed=0)
sh.train(net, x, np.sin(3 * x[:, 0]) * x[:, 1], epochs=50)
net(x)
"""


def start_up():
    def python(program):
        return lambda: subprocess.run([sys.executable, "-c", program], check=True)

    programs = {"shallows": FIRST_FIT, "import numpy, scipy.linalg": "import numpy, scipy.linalg"}
    timings = race({name: python(program) for name, program in programs.items()})
    print(ratio_table({"import, fit 2-10-1 on 200 rows for 50 epochs, predict": timings}), "\n")


def one_row():
    races = {}
    for sizes in [8, 10, 1], [8, 32, 32, 1]:
        x, y = smooth_data(sizes, 200)
        net = sh.Network(sizes, seed=0)
        sh.train(net, x, y[:, 0], trainer="adam", epochs=5)
        peer = MLPRegressor(hidden_layer_sizes=sizes[1:-1], activation="tanh", max_iter=5)
        with warnings.catch_warnings(action="ignore"):
            peer.fit(x, y[:, 0])
        rivals = {"shallows": net.predict, "scikit-learn": peer.predict}
        races[f"one row, {net.model.architecture}"] = race(
            {name: lambda f=f, row=x[:1]: f(row) for name, f in rivals.items()}
        )
    print(ratio_table(races))


if __name__ == "__main__":
    start_up()
    one_row()
