"""Transfer functions against SciPy, PyTorch and JAX, and against a bare copy.

python benchmarks/transfer.py [--sizes 16M 256K 16] [--dtypes float32] [--functions softmax]
"""

import argparse
from functools import partial

import jax
import numpy as np
import scipy.special
import torch
from timing import race, ratio_table

import shallows as sh

SIZES = {"16M": 1 << 24, "256K": 1 << 18, "16": 16}
PEERS = {
    "logsig": (scipy.special.expit, torch.sigmoid, jax.nn.sigmoid),
    "tansig": (np.tanh, torch.tanh, jax.numpy.tanh),
    "softmax": (scipy.special.softmax, torch.softmax, jax.nn.softmax),
}


def rivals(name, n, **axis):
    """Each library starts from an array of its own, and makes a new one for its result."""
    in_scipy, in_torch, in_jax = PEERS[name]
    tensor, on_jax = torch.from_numpy(n), jax.numpy.asarray(n)
    jitted = jax.jit(partial(in_jax, **axis))
    return {
        "shallows": lambda: sh.transfer_function(name)(n, **axis),
        "SciPy or NumPy": lambda: in_scipy(n, **axis),
        "PyTorch": lambda: in_torch(tensor, *axis.values()),
        "JAX": lambda: jitted(on_jax).block_until_ready(),
        "copy()": n.copy,
    }


def cases(name, size):
    """Yield a label, a shape and the axis. Softmax has short and long vectors, either way."""
    if name != "softmax":
        yield name, (size,), {}
    elif size < 1024:
        yield name, (size,), {"axis": 0}
    else:
        for length in (10, 1024):
            yield f"{name}, rows of {length}", (size // length, length), {"axis": 1}
            yield f"{name}, columns of {length}", (length, size // length), {"axis": 0}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option, choices in [
        ("--sizes", list(SIZES)),
        ("--dtypes", ["float32", "float64"]),
        ("--functions", list(PEERS)),
    ]:
        parser.add_argument(option, nargs="+", choices=choices, default=choices)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    print(sh.get_backend("numpy").describe())
    for size in options.sizes:
        races = {}
        for dtype in options.dtypes:
            numbers = 3 * np.random.default_rng(0).standard_normal(SIZES[size], dtype)
            for name in options.functions:
                for label, shape, axis in cases(name, numbers.size):
                    n = numbers[: np.prod(shape)].reshape(shape)
                    calls = rivals(name, n, **axis)
                    np.testing.assert_allclose(
                        calls["shallows"](), calls["SciPy or NumPy"](), rtol=1e-4
                    )
                    races[f"{label}, {dtype}"] = race(calls, options.rounds)
        print(f"\n{size} elements: best (median), and each rival's time over ours\n")
        print(ratio_table(races))


if __name__ == "__main__":
    main()
