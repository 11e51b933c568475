"""Levenberg-Marquardt in float64: the time of a whole call, and the time to a given accuracy.

All rivals start from the same weights. The peers are given data that is scaled already.
"""

import statistics
import sys
import time
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch_levenberg_marquardt as tlm
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits
from timing import race, ratio_table, seconds
from workloads import friedman, label, scaled, scaled_mse, smooth_data, torch_twin

import shallows as sh

CALLS = [
    ([8, 10, 1], 1000, 10),
    ([8, 10, 1], 1000, 100),
    ([8, 12, 8, 1], 300, 100),
    ([8, 24, 24, 1], 10_000, 10),
    ([8, 20, 20, 6], 4000, 10),
]
"""Sizes, rows and epochs."""
TRAINERS = {
    "shallows": sh.trainers.LevenbergMarquardt(geodesic=False),  # An epoch does the peers' work.
    "lm": "lm",
    "trainlm": "trainlm",
}
TORCH_THREADS = torch.get_num_threads()


def ours(trainer, start, x, y, epochs):
    def fit():
        net = start.to(start.backend)
        options = {"validation": None, "min_gradient": 0, "progress": False}
        assert sh.train(net, x, y, trainer=trainer, epochs=epochs, **options).epochs == epochs
        return lambda: scaled_mse(net, x, y)

    return fit


def torch_lm(start, x, y, epochs):
    """Return its fit on one thread or on all, whichever is quicker in a trial."""
    x, y = torch.from_numpy(x), torch.from_numpy(y)

    def fit(threads, epochs=epochs):
        torch.set_num_threads(threads)
        model = torch_twin(start)
        module = tlm.training.LevenbergMarquardtModule(
            model, tlm.loss.MSELoss(), learning_rate=1.0, solve_method="cholesky"
        )
        for _ in range(epochs):
            module.training_step(x, y)
        return lambda: torch.nn.functional.mse_loss(model(x), y).item()

    fit(1, epochs=1)
    return partial(fit, min((1, TORCH_THREADS), key=lambda n: seconds(partial(fit, n, epochs=3))))


def jax_lm(start, x, y, epochs):
    """Return a fit that is one compiled program, in which the damping moves tenfold."""
    first, layers_of = ravel_pytree([(each.weights, each.bias) for each in start.layers])

    def forward(weights, a):
        *hidden, (matrix, bias) = layers_of(weights)
        for layer in hidden:
            a = jnp.tanh(a @ layer[0] + layer[1])
        return a @ matrix + bias

    @jax.jit
    def run(weights, x, y):
        def loss(weights):
            return jnp.mean((forward(weights, x) - y) ** 2)

        def epoch(state, _):
            weights, mu = state
            errors = (forward(weights, x) - y).ravel()
            j = jax.vmap(jax.jacrev(forward), (None, 0))(weights, x).reshape(y.size, -1)
            matrix, gradient = j.T @ j / y.size, j.T @ errors / y.size

            def attempt(mu):
                factor = cho_factor(matrix + mu * jnp.eye(len(matrix)))
                trial = weights - cho_solve(factor, gradient)
                return trial, mu, loss(trial)

            trial, mu, _ = jax.lax.while_loop(
                lambda tried: ~(tried[2] < jnp.mean(errors**2)) & (tried[1] < 1e10),
                lambda tried: attempt(10 * tried[1]),
                attempt(mu),
            )
            return (trial, mu / 10), None

        return loss(jax.lax.scan(epoch, (weights, 1e-3), length=epochs)[0][0])

    arrays = first, jnp.asarray(x), jnp.asarray(y)
    return lambda: run(*arrays).block_until_ready().item


def time_calls(rounds):
    """Time whole calls, refused steps and all."""
    races = {}
    for sizes, rows, epochs in CALLS:
        x, y = smooth_data(sizes, rows)
        start = sh.Network(sizes, seed=0, backend="numpy")
        fits = {name: ours(trainer, start, x, y, epochs) for name, trainer in TRAINERS.items()}
        for name, peer in ("JAX", jax_lm), ("torch-levenberg-marquardt", torch_lm):
            fits[name] = peer(start, *scaled(start, x, y), epochs)
        races[name := f"{label(sizes, rows)}, {epochs}"] = timings = race(fits, rounds, 0.05)
        print(name)
        for name, fit in fits.items():
            extra = timings[name].first - timings[name].median
            print(f"  {name}: mse {fit()():.2g}, first call {extra:+.2f} s")
    print("\nWhole calls", ratio_table(races), sep="\n\n", end="\n\n")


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
    jax.config.update("jax_enable_x64", True)
    time_calls(int(sys.argv[1]) if sys.argv[1:] else 7)
    time_to_accuracy()
