"""Levenberg-Marquardt on a million rows: two Dask workers against one, with one thread each."""

from contextlib import ExitStack

import dask.array as da
from distributed import Client, LocalCluster, wait
from timing import race, ratio_table
from workloads import label, smooth_data

import shallows as sh

SIZES, ROWS, EPOCHS = [8, 20, 1], 1_000_000, 5


def fit_on(stack, workers, x, y):
    cluster = LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
    table = da.concatenate([da.from_array(a, (ROWS // 8, -1)) for a in (x, y)], axis=1)
    table = client.persist(table.rechunk({1: -1}))
    wait(table)

    def fit():
        with client.as_current():
            net = sh.Network(SIZES, seed=0)
            options = {"trainer": "lm", "epochs": EPOCHS, "progress": False}
            return sh.train(net, table[:, :-1], table[:, -1], **options)

    return fit


if __name__ == "__main__":
    x, y = smooth_data(SIZES, ROWS)
    with ExitStack() as stack:
        fits = {"two workers": fit_on(stack, 2, x, y), "one worker": fit_on(stack, 1, x, y)}
        timings = race(fits, rounds=3)
        for name, fit in fits.items():
            print(f"{name}: mse {fit().loss[-1]:.12g}")
    print(ratio_table({f"{label(SIZES, ROWS)}, {EPOCHS} epochs": timings}, ours="two workers"))
