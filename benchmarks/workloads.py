"""The networks and data that the speed benchmarks share."""

from __future__ import annotations

from itertools import pairwise
from unittest.mock import patch

import numpy as np

import shallows as sh

ADAM = [([8, 32, 32, 1], 64), ([32, 128, 128, 1], 256), ([784, 256, 128, 10], 128)]
"""Sizes, and rows a batch."""

LEVENBERG = [([8, 10, 1], 1000), ([8, 24, 24, 1], 10_000), ([8, 20, 20, 6], 4000)]
"""Sizes, and rows."""


def label(sizes, rows):
    return f"{'-'.join(map(str, sizes))}, {rows:,}"


def smooth_data(sizes, rows, dtype="float64"):
    """Return inputs in [-1, 1], and targets that are a smooth function of them."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows, sizes[0]))
    waves = np.sin(x @ rng.normal(0, 2 / np.sqrt(sizes[0]), (sizes[0], 16)))
    return x.astype(dtype), (waves @ rng.normal(0, 0.25, (16, sizes[-1]))).astype(dtype)


def scaled(start, x, y):
    """Return the data as the layers of a new network will see it, for a peer to train on."""
    net = start.to(start.backend)
    sh.train(net, x, y, epochs=0, validation=None)
    return net.input_scaling.apply(x).astype(x.dtype), net.output_scaling.apply(y).astype(y.dtype)


def scaled_mse(net, x, y):
    """Return a network's error in the units of `scaled`."""
    return np.mean(((net(x) - y) * net.output_scaling.gain) ** 2)


def friedman(rows, seed=0):
    """Return Friedman's first problem, on [-1, 1], with no noise and a standardised target."""
    x = np.random.default_rng(seed).uniform(-1, 1, (rows, 5))
    u = (x.T + 1) / 2
    y = 10 * np.sin(np.pi * u[0] * u[1]) + 20 * (u[2] - 0.5) ** 2 + 10 * u[3] + 5 * u[4]
    return x, (y - y.mean()) / y.std()


def ticking(kind, tick):
    """Return a context in which a kind of trainer calls `tick` after each epoch.

    A callback would do, but it has the weights copied into the network, which no peer pays for.
    """

    def step(self, objective, state, step=kind.step):
        state = step(self, objective, state)
        tick()
        return state

    return patch.object(kind, "step", step)


def torch_twin(net: sh.Network):
    """Return a PyTorch model with the weights of a tanh network."""
    import torch

    modules = []
    for layer, (inputs, units) in zip(net.layers, pairwise(net.sizes), strict=True):
        linear = torch.nn.Linear(inputs, units, dtype=getattr(torch, net.dtype))
        linear.load_state_dict(
            {"weight": torch.tensor(layer.weights.T), "bias": torch.tensor(layer.bias)}
        )
        modules += [linear, torch.nn.Tanh()]
    return torch.nn.Sequential(*modules[:-1])
