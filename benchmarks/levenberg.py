"""Levenberg-Marquardt in float64: the time of an epoch, and the time to a given accuracy."""

import statistics
import sys
import time
import warnings

import numpy as np
import torch
import torch_levenberg_marquardt as tlm
from scipy.linalg.blas import dsyrk
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from timing import Timing, race, ratio_table
from workloads import LEVENBERG, friedman, label, smooth_data, torch_twin

import shallows as sh


def ours(start, x, y, epochs, trainer):
    options = {"validation": None, "min_gradient": 0, "progress": False}
    return lambda: sh.train(start.to("numpy"), x, y, trainer=trainer, epochs=epochs, **options)


def torch_lm(start, x, y, epochs):
    x, y = torch.from_numpy(x), torch.from_numpy(y)

    def fit():
        module = tlm.training.LevenbergMarquardtModule(
            torch_twin(start), tlm.loss.MSELoss(), learning_rate=1.0, solve_method="cholesky"
        )
        return [float(module.training_step(x, y)[1]) for _ in range(epochs)]

    return fit


def syrk_alone(start, y, epochs):
    shape = (y.size, start.model.architecture.weight_count)
    jacobian = np.asfortranarray(np.random.default_rng(0).normal(size=shape))
    return lambda: [dsyrk(1.0, jacobian, trans=1)[0, 0] for _ in range(epochs)]


def time_epochs(rounds):
    """Time whole calls from the same weights, refused steps and all, and divide by the epochs."""
    races = {}
    for (sizes, rows), epochs in zip(LEVENBERG, (50, 10, 10), strict=True):
        x, y = smooth_data(sizes, rows)
        start = sh.Network(sizes, scale=False, seed=0)
        fits = {
            "shallows": ours(start, x, y, epochs, "lm"),
            "shallows, MATLAB's rule": ours(start, x, y, epochs, "trainlm"),
            "torch-levenberg-marquardt": torch_lm(start, x, y, epochs),
            "syrk alone": syrk_alone(start, y, epochs),
        }
        timings = race(fits, rounds)
        races[label(sizes, rows)] = {
            name: Timing(t.best / epochs, t.median / epochs, t.first) for name, t in timings.items()
        }
        default, matlab, peer = (fit() for fit in list(fits.values())[:3])
        assert default.epochs == matlab.epochs == epochs
        print(
            f"{label(sizes, rows)}: mse after {epochs} epochs {default.loss[-1]:.2g}; by MATLAB's "
            f"rule {matlab.loss[-1]:.2g}; torch-levenberg-marquardt {peer[-1]:.2g}"
        )
    print(f"\n{ratio_table(races)}\n")


def time_to_accuracy():
    """Race to the training error at which scikit-learn's L-BFGS stops making progress."""
    x, y = friedman(5000)
    x, y, test_x, test_y = x[:4000], y[:4000], x[4000:], y[4000:]
    ratios, finals = [], []
    for seed in range(5):
        peer = MLPRegressor(
            hidden_layer_sizes=20,
            activation="tanh",
            solver="lbfgs",
            alpha=0,
            tol=0,
            max_iter=100_000,
            max_fun=100_000,
            random_state=seed,
        )
        goal = np.mean((peer.fit(x, y).predict(x) - y) ** 2)

        def fit(goal=goal, seed=seed):
            net = sh.Network([5, 20, 1], seed=seed)
            return sh.train(net, x, y, trainer="lm", validation=None, goal=goal, progress=False)

        timings = race({"ours": fit, "peer": lambda peer=peer: peer.fit(x, y)}, rounds=3)
        record = fit()
        assert record.stop_reason == "goal"
        ratios.append(timings["peer"].median / timings["ours"].median)

        net, began = sh.Network([5, 20, 1], seed=seed), time.perf_counter()
        sh.train(net, x, y, trainer="lm", progress=False)
        finals.append(np.mean((net(test_x) - test_y) ** 2))
        print(
            f"seed {seed}: L-BFGS stalls at {goal:.1e} after {peer.n_iter_} iterations and "
            f"{timings['peer'].median:.2f} s; we pass it in {record.epochs} epochs, "
            f"{ratios[-1]:.1f} times sooner. Left to run {time.perf_counter() - began:.1f} s, "
            f"our test mse is {finals[-1]:.1e}"
        )
    print(f"Median {statistics.median(ratios):.1f} times sooner; best test mse {min(finals):.1e}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    time_epochs(int(sys.argv[1]) if sys.argv[1:] else 5)
    time_to_accuracy()
