"""Levenberg-Marquardt in float64: the time of an epoch, and the time to a given accuracy."""

import statistics
import sys
import time
import warnings
from functools import partial

import numpy as np
import torch
import torch_levenberg_marquardt as tlm
from scipy.linalg.blas import dsyrk
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits
from timing import race, race_fits, ratio_table
from workloads import (
    LEVENBERG,
    friedman,
    label,
    scaled,
    scaled_mse,
    smooth_data,
    ticking,
    torch_twin,
)

import shallows as sh

EPOCHS = 10


def ours(start, x, y, **rule):
    def fit(epochs, tick):
        options = {"validation": None, "min_gradient": 0, "progress": False}
        net, trainer = start.to(start.backend), sh.trainers.LevenbergMarquardt(**rule)
        with ticking(type(trainer), tick):
            sh.train(net, x, y, trainer=trainer, epochs=epochs, **options)
        return lambda: scaled_mse(net, x, y)

    return fit


def torch_lm(start, x, y):
    x, y = torch.from_numpy(x), torch.from_numpy(y)

    def fit(epochs, tick):
        model = torch_twin(start)
        module = tlm.training.LevenbergMarquardtModule(
            model, tlm.loss.MSELoss(), learning_rate=1.0, solve_method="cholesky"
        )
        for _ in range(epochs):
            module.training_step(x, y)
            tick()
        return lambda: torch.nn.functional.mse_loss(model(x), y).item()

    return fit


def syrk_alone(start, y):
    shape = (start.model.architecture.weight_count, y.size)
    jacobian = np.random.default_rng(0).random(shape).T

    def fit(epochs, tick):
        for _ in range(epochs):
            tick(dsyrk(1.0, jacobian, trans=1))
        return lambda: np.nan

    return fit


def time_epochs(rounds):
    """Time epochs from the same weights, refused steps and all."""
    steady, whole = {}, {}
    for sizes, rows in LEVENBERG:
        x, y = smooth_data(sizes, rows)
        start = sh.Network(sizes, seed=0, backend="numpy")
        fits = {
            "shallows": ours(start, x, y),
            "shallows, MATLAB's rule": ours(start, x, y, mu_dec=0.1, mu_inc=10),
            "torch-levenberg-marquardt": torch_lm(start, *scaled(start, x, y)),
            "syrk alone": syrk_alone(start, y),
        }
        name = label(sizes, rows)
        steady[name], whole[name], notes = race_fits(fits, EPOCHS, rounds)
        print(name, notes, sep="\n")
    tables = "\nAn epoch", ratio_table(steady), "Whole calls, an epoch", ratio_table(whole)
    print(*tables, sep="\n\n", end="\n\n")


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
        with threadpool_limits(1):  # On more, NumPy's and SciPy's threads get in each other's way.
            lbfgs = race({"peer": partial(peer.fit, x, y)}, 1, least_seconds=0)["peer"].best
        goal = np.mean((peer.predict(x) - y) ** 2)

        def fit(goal=goal, seed=seed):
            net = sh.Network([5, 20, 1], seed=seed)
            return sh.train(net, x, y, trainer="lm", validation=None, goal=goal, progress=False)

        record = fit()
        assert record.stop_reason == "goal"
        ratios.append(lbfgs / race({"ours": fit}, rounds=1)["ours"].best)

        net, began = sh.Network([5, 20, 1], seed=seed), time.perf_counter()
        sh.train(net, x, y, trainer="lm", progress=False)
        finals.append(np.mean((net(test_x) - test_y) ** 2))
        print(
            f"seed {seed}: L-BFGS stalls at {goal:.1e} after {peer.n_iter_} iterations and "
            f"{lbfgs:.2f} s; we pass it in {record.epochs} epochs, "
            f"{ratios[-1]:.1f} times sooner. Left to run {time.perf_counter() - began:.1f} s, "
            f"our test mse is {finals[-1]:.1e}"
        )
    print(f"Median {statistics.median(ratios):.1f} times sooner; best test mse {min(finals):.1e}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    time_epochs(int(sys.argv[1]) if sys.argv[1:] else 7)
    time_to_accuracy()
