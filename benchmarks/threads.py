"""Two fits at once against the same two in turn, with default threading."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache

from timing import race, ratio_table
from workloads import ADAM, LEVENBERG, label, smooth_data

import shallows as sh

FITS = {
    f"lm, {label(*LEVENBERG[1])}": (*LEVENBERG[1], "float64", "lm", 4),
    f"adam, {label(*ADAM[1])}": (ADAM[1][0], 25_600, "float32", sh.trainers.Adam(1e-3, 256), 10),
}


data = cache(lambda name: smooth_data(*FITS[name][:3]))


def fit(name):
    sizes, _, dtype, trainer, epochs = FITS[name]
    net = sh.Network(sizes, dtype=dtype, seed=0)
    x, y = data(name)
    sh.train(net, x, y, trainer=trainer, epochs=epochs, validation=None, progress=False)


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, spawn) as processes, ThreadPoolExecutor(2) as threads:
        races = {
            name: race(
                {
                    "in turn": lambda name=name: [fit(name), fit(name)],
                    "in two processes": lambda name=name: list(processes.map(fit, [name] * 2)),
                    "in two threads": lambda name=name: list(threads.map(fit, [name] * 2)),
                },
                rounds=3,
                least_seconds=0,
            )
            for name in FITS
        }
    print(ratio_table(races, ours="in turn"))
    print("\nAt or below 1, running the two at once costs nothing.")
