"""Tests of automatic differentiation, which run when the backend under test is PyTorch or JAX."""

import os
from types import SimpleNamespace

import pytest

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
