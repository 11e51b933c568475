"""Tests of automatic differentiation, which run when the backend under test is PyTorch or JAX."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

import shallows as sh

NAME = os.environ.get("SHALLOWS_BACKEND", "").partition(":")[0]
OTHERS = {"torch": ["test_jax.py"], "jax": ["test_torch*.py"]}
collect_ignore_glob = OTHERS.get(NAME, ["test_*.py"])


@pytest.fixture(scope="session")
def library():
    """The transformations of the library under test, under the names that both have."""
    if NAME == "jax":
        import jax as module

        jit = module.jit
    else:
        import torch
        import torch.func as module

        def jit(function):
            torch.compiler.reset()
            return torch.compile(function, fullgraph=True, backend="aot_eager")

    names = "grad", "vmap", "jacrev", "jacfwd"
    return SimpleNamespace(jit=jit, **{name: getattr(module, name) for name in names})


@pytest.fixture
def float32_results(backend, host):
    """A function that trains and predicts in float32 in each way, and returns all the results."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (200, 2))
    y = np.sin(2 * x[:, 0]) + x[:, 1]
    gaps = np.where(rng.uniform(size=x.shape) < 0.1, np.nan, x)

    def results():
        found, options = [], {"epochs": 3, "seed": 0}
        for trainer in "lm", "adam":
            net = sh.Network([2, 7, 1], seed=0, dtype="float32")
            found.append(sh.train(net, x, y, trainer=trainer, **options).loss)
        net = sh.fit(gaps, y, hidden=3, members=2, **options).to(backend, "float32")
        rows = backend.asarray(gaps, "float32")
        found += map(host, (net(rows), net.jacobian(rows), *net.interval(rows)))
        return [*found, host(sh.softmax.derivative(rows[:2]))]

    return results
