"""Levenberg-Marquardt on a million rows: two Dask workers against one, with one thread each."""

from contextlib import ExitStack
from functools import partial
from itertools import cycle

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from timing import race, ratio_table
from workloads import label, smooth_data

import shallows as sh

SIZES, ROWS, PARTITIONS, EPOCHS = [8, 20, 1], 1_000_000, 8, 3
# Dask's default has the C library hand back each block's memory, only to fault it in again.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": 128 << 20, "MALLOC_MMAP_THRESHOLD_": 32 << 20}


def fit_on(stack, workers, x, y):
    cluster = LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
    blocks = np.split(np.hstack([x, y]), PARTITIONS)
    parts = [
        da.from_delayed(client.scatter(block, workers=[worker]), block.shape, block.dtype)
        for block, worker in zip(blocks, cycle(client.nthreads()))
    ]
    table = da.concatenate(parts)  # Spread evenly: the fuller worker would set the pace.

    def fit():
        with client.as_current():
            net = sh.Network(SIZES, seed=0)
            options = {"trainer": "lm", "epochs": EPOCHS, "progress": False}
            return sh.train(net, table[:, :-1], table[:, -1], **options)

    return fit


if __name__ == "__main__":
    x, y = smooth_data(SIZES, ROWS)
    dask.config.set({f"distributed.nanny.pre-spawn-environ.{k}": v for k, v in KEEP_MEMORY.items()})
    with ExitStack() as stack:
        fits = {"two workers": fit_on(stack, 2, x, y), "one worker": fit_on(stack, 1, x, y)}
        losses = {}

        def run(name):
            losses[name] = fits[name]().loss[-1]

        timings = race({name: partial(run, name) for name in fits}, rounds=5, least_seconds=0)
    print(*(f"{name}: mse {loss:.12g}" for name, loss in losses.items()), sep="\n")
    print(ratio_table({f"{label(SIZES, ROWS)}, {EPOCHS} epochs": timings}, ours="two workers"))
