"""The PyTorch and JAX backends on the CPU, each against its own library's way of doing the job.

    python benchmarks/frameworks.py [ROUNDS]

The workloads and the rivals are those of levenberg.py and adam.py.
"""

import sys

import adam
import levenberg
from timing import race_fits, ratio_table
from workloads import ADAM, LEVENBERG, label, smooth_data

import shallows as sh


def lm_on_torch():
    for (sizes, rows), epochs in zip(LEVENBERG, (50, 10, 10), strict=True):
        x, y = smooth_data(sizes, rows)
        start = sh.Network(sizes, scale=False, seed=0, backend="torch")
        fits = {
            "shallows": levenberg.ours(start, x, y),
            "torch-levenberg-marquardt": levenberg.torch_lm(start, x, y),
        }
        yield label(sizes, rows), fits, epochs, 1


def adam_on_jax():
    for (sizes, batch), epochs in zip(ADAM, (15, 6, 4), strict=True):
        x, y = smooth_data(sizes, adam.BATCHES * batch, "float32")
        start = sh.Network(sizes, scale=False, dtype="float32", seed=0, backend="jax")
        fits = {
            "shallows": adam.ours(start, x, y, batch),
            "jitted scan": adam.jax_scan(start, x, y, batch),
        }
        yield label(sizes, batch), fits, epochs, adam.BATCHES


def main(rounds=5):
    for heading, races in ("An lm epoch, PyTorch", lm_on_torch), ("An Adam step, JAX", adam_on_jax):
        steady = {}
        for name, fits, epochs, steps in races():
            steady[name], _, notes = race_fits(fits, epochs, rounds, steps)
            print(name, notes, sep="\n")
        print(f"\n{heading}", ratio_table(steady), sep="\n\n", end="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
