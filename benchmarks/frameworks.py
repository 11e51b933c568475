"""The PyTorch and JAX backends on the CPU, each against its own library's way of doing the job.

    python benchmarks/frameworks.py [torch | jax]

The workloads, the rivals and the method are those of levenberg.py and adam.py.
"""

import sys

import adam
import levenberg
from timing import race_fits, ratio_table
from workloads import ADAM, LEVENBERG, label, scaled, smooth_data

import shallows as sh

ROUNDS = 5


def lm_on_torch():
    for sizes, rows in LEVENBERG:
        x, y = smooth_data(sizes, rows)
        start = sh.Network(sizes, seed=0, backend="torch")
        fits = {
            "shallows": levenberg.ours(start, x, y),
            "torch-levenberg-marquardt": levenberg.torch_lm(start, *scaled(start, x, y)),
        }
        yield label(sizes, rows), race_fits(fits, levenberg.EPOCHS, ROUNDS)


def adam_on_jax():
    for sizes, batch in ADAM:
        x, y = smooth_data(sizes, adam.BATCHES * batch, "float32")
        start = sh.Network(sizes, dtype="float32", seed=0, backend="jax")
        fits = {
            "shallows": adam.ours(start, x, y, batch),
            "jitted scan": adam.jax_scan(start, *scaled(start, x, y), batch),
        }
        yield label(sizes, batch), race_fits(fits, adam.EPOCHS, ROUNDS, adam.BATCHES)


RACES = {"torch": ("An lm epoch", lm_on_torch), "jax": ("An Adam step", adam_on_jax)}

if __name__ == "__main__":
    for heading, races in map(RACES.get, sys.argv[1:] or RACES):
        steady, whole = {}, {}
        for name, (steady[name], whole[name], notes) in races():
            print(name, notes, sep="\n", flush=True)
        print(f"\n{heading}", ratio_table(steady), "Whole calls", ratio_table(whole), sep="\n\n")
