"""One Adam step in float32, against scikit-learn, eager PyTorch and a jitted JAX scan.

Each rival runs 30 epochs, shuffling included. A whole call of ours is `train`, with its checks of
the data, its scaling and its error bars. The peers are given data that is scaled already.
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
from timing import race_fits, ratio_table
from workloads import ADAM, label, scaled, scaled_mse, smooth_data, ticking, torch_twin

import shallows as sh

EPOCHS, BATCHES = 30, 100
RATE = 1e-3


def mse(outputs, y):
    return np.mean((np.asarray(outputs).reshape(y.shape) - np.asarray(y)) ** 2)


def ours(start, x, y, batch):
    def fit(epochs, tick):
        net, trainer = start.to(start.backend), sh.trainers.Adam(RATE, batch)
        with ticking(type(trainer), tick):
            sh.train(net, x, y, trainer=trainer, epochs=epochs, validation=None, progress=False)
        return lambda: scaled_mse(net, x, y)

    return fit


def scikit_learn(start, x, y, batch):
    def fit(epochs, tick):
        model = MLPRegressor(
            hidden_layer_sizes=start.sizes[1:-1],
            activation="tanh",
            alpha=0,
            batch_size=batch,
            learning_rate_init=RATE,
            max_iter=epochs,
            random_state=0,
        )
        model._update_no_improvement_count = tick  # Its one call an epoch, for stopping early.
        model.fit(x, y.squeeze())
        return lambda: mse(model.predict(x), y)

    return fit


def pytorch(start, x, y, batch):
    x, y = torch.from_numpy(x), torch.from_numpy(y)

    def fit(epochs, tick):
        model = torch_twin(start)
        optimiser = torch.optim.Adam(model.parameters(), RATE, fused=True)
        for _ in range(epochs):
            for rows in torch.randperm(len(x)).split(batch):
                optimiser.zero_grad()
                torch.nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
                optimiser.step()
            tick()
        return lambda: mse(model(x).detach(), y)

    return fit


def jax_scan(start, x, y, batch):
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

    def fit(epochs, tick):
        layers = [(jnp.asarray(layer.weights), jnp.asarray(layer.bias)) for layer in start.layers]
        state, rng = (layers, optimiser.init(layers)), np.random.default_rng(0)
        order = rng.permutation(len(x))
        for _ in range(epochs):
            state = epoch(state, order.reshape(-1, batch), x, y)
            order = rng.permutation(len(x))  # While the epoch runs.
            jax.block_until_ready(state)
            tick()
        return lambda: mse(forward(state[0], x), y)

    return fit


PEERS = {"scikit-learn": scikit_learn, "PyTorch": pytorch, "JAX": jax_scan}


def main(rounds=5):
    warnings.simplefilter("ignore", ConvergenceWarning)
    steady, whole = {}, {}
    for sizes, batch in ADAM:
        x, y = smooth_data(sizes, BATCHES * batch, "float32")
        start = sh.Network(sizes, dtype="float32", seed=0, backend="numpy")
        prepared = scaled(start, x, y)
        fits = {"shallows": ours(start, x, y, batch)}
        fits |= {name: peer(start, *prepared, batch) for name, peer in PEERS.items()}
        name = label(sizes, batch)
        steady[name], whole[name], notes = race_fits(fits, EPOCHS, rounds, BATCHES)
        print(name, notes, sep="\n")
    print("\nA step", ratio_table(steady), "Whole calls, a step", ratio_table(whole), sep="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
