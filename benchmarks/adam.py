"""One Adam step in float32, against scikit-learn, eager PyTorch and a jitted JAX scan.

Each rival is timed over a whole call that runs some epochs, shuffling included, from the same
weights. Ours is `train`, with its checks of the data, its scaling and its error bars.
"""

import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from timing import Timing, race, ratio_table
from workloads import ADAM, label, smooth_data, torch_twin

import shallows as sh

BATCHES = 100
RATE = 1e-3


def ours(start, x, y, batch, epochs):
    def fit():
        net = start.to("numpy")
        trainer = sh.trainers.Adam(RATE, batch)
        sh.train(net, x, y, trainer=trainer, epochs=epochs, validation=None, progress=False)
        return net

    return fit


def scikit_learn(start, x, y, batch, epochs):
    model = MLPRegressor(
        hidden_layer_sizes=start.sizes[1:-1],
        activation="tanh",
        alpha=0,
        batch_size=batch,
        learning_rate_init=RATE,
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=0,
    )
    return lambda: model.fit(x, y.squeeze()).predict


def pytorch(start, x, y, batch, epochs):
    x, y = torch.from_numpy(x), torch.from_numpy(y)

    def fit():
        model = torch_twin(start)
        optimiser = torch.optim.Adam(model.parameters(), RATE, fused=True)
        for _ in range(epochs):
            for rows in torch.randperm(len(x)).split(batch):
                optimiser.zero_grad()
                torch.nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
                optimiser.step()
        return lambda x: model(torch.from_numpy(x)).detach().numpy()

    return fit


def jax_scan(start, x, y, batch, epochs):
    x, y, optimiser = jnp.asarray(x), jnp.asarray(y), optax.adam(RATE)

    def forward(layers, a):
        for weights, bias in layers[:-1]:
            a = jnp.tanh(a @ weights + bias)
        return a @ layers[-1][0] + layers[-1][1]

    @jax.jit
    def epoch(state, batches, x, y):
        def step(state, rows):
            layers, moments = state
            gradient = jax.grad(lambda p: jnp.mean((forward(p, x[rows]) - y[rows]) ** 2))(layers)
            updates, moments = optimiser.update(gradient, moments)
            return (optax.apply_updates(layers, updates), moments), None

        return jax.lax.scan(step, state, batches)[0]

    def fit():
        layers = [(jnp.asarray(layer.weights), jnp.asarray(layer.bias)) for layer in start.layers]
        state, rng = (layers, optimiser.init(layers)), np.random.default_rng(0)
        for _ in range(epochs):
            state = epoch(state, rng.permutation(len(x)).reshape(-1, batch), x, y)
        layers = jax.block_until_ready(state[0])
        return lambda x: np.asarray(forward(layers, x))

    return fit


RIVALS = {"shallows": ours, "scikit-learn": scikit_learn, "PyTorch": pytorch, "JAX": jax_scan}


def main(rounds=5):
    warnings.simplefilter("ignore", ConvergenceWarning)
    races, notes = {}, []
    for (sizes, batch), epochs in zip(ADAM, (50, 20, 10), strict=True):
        x, y = smooth_data(sizes, BATCHES * batch, "float32")
        start = sh.Network(sizes, scale=False, dtype="float32", seed=0)
        fits = {name: rival(start, x, y, batch, epochs) for name, rival in RIVALS.items()}
        timings = race(fits, rounds)
        steps = epochs * BATCHES
        races[label(sizes, batch)] = {
            name: Timing(t.best / steps, t.median / steps, t.first) for name, t in timings.items()
        }
        for name, fit in fits.items():
            mse = np.mean((fit()(x).reshape(y.shape) - y) ** 2)
            extra = timings[name].first - timings[name].median
            notes.append(f"{label(sizes, batch)}, {name}: mse {mse:.2g}, first call {extra:+.2f} s")
    print("\n".join(notes), ratio_table(races), sep="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
