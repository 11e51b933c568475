"""Whether calls give the GPU's memory back, by the driver's own count. It fails if one does not.

python benchmarks/gpu_leaks.py [--small]

Other programs on the card disturb that count.
"""

import argparse
import gc
import sys
from importlib.util import find_spec

import cupy
import numpy as np
from workloads import friedman

import shallows as sh

REPEATS = 5
MOST_LOST = 4 << 20
"""The driver hands out memory in pieces of 2 MiB."""


def calls(rows, width):
    """Yield the name of each call, and the call."""
    x, y = friedman(rows)
    sizes, options = [x.shape[1], width, width, 1], {"seed": 0, "backend": "cupy"}

    def train(trainer):
        net = sh.Ensemble(sizes, members=4, **options)
        sh.train(net, x, y, trainer=trainer, epochs=4, progress=False)
        return net

    def narx():
        model = sh.NARX([1], [1], width, horizon=100, members=1, **options)
        sh.train(model, x[:300, 0], y[:300], epochs=1, progress=False)

    yield "`br`", lambda: train("br")
    yield "`adam`", lambda: train("adam")
    yield "`fit`", lambda: sh.fit(x[:150], y[:150], epochs=4, progress=False, **options)
    net = train("br")
    yield "one row", lambda: (net(x[:1]), net.interval(x[:1]), net.jacobian(x[:1]))
    if find_spec("sklearn"):
        from shallows.sklearn import MLPRegressor

        model = MLPRegressor(hidden_layer_sizes=(width,), batch_size=max(1, rows // 100))
        yield "`partial_fit`", lambda: model.partial_fit(cupy.asarray(x), cupy.asarray(y))
    yield "a NARX", narx


def taken():
    """Return the bytes in use in CuPy's pool, and on the card once the pool frees the rest."""
    pool = cupy.get_default_memory_pool()
    gc.collect()
    cupy.cuda.get_current_stream().synchronize()
    pool.free_all_blocks()
    free, total = cupy.cuda.runtime.memGetInfo()
    return np.array([pool.used_bytes(), total - free])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="use tiny sizes")
    rows, width = (40, 2) if parser.parse_args().small else (10_000, 16)
    print(f"| Bytes more after {REPEATS} calls | In CuPy's pool | On the card |\n|---|---|---|")
    leaks = False
    for name, call in calls(rows, width):
        call()  # Kernels and the libraries' handles take memory once.
        before = taken()
        for _ in range(REPEATS):
            call()
        in_pool, on_card = taken() - before
        leaks |= in_pool > 0 or on_card > MOST_LOST
        print(f"| {name} | {in_pool:,} | {on_card:,} |")
    sys.exit(bool(leaks))


if __name__ == "__main__":
    main()
