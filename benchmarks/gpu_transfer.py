"""Transfer functions on a GPU, against a bare copy, PyTorch and CuPy's own.

python benchmarks/gpu_transfer.py [--small]
"""

import math
import sys
from contextlib import suppress
from functools import partial

import cupy
import numpy as np
from cupyx.scipy import special
from timing import Timing, race, ratio_table

import shallows as sh

SIZE = 1 << 13 if "--small" in sys.argv else 1 << 26  # Far more than a card's cache holds.
CALLS = 10
IN_CUPY = {"logsig": special.expit, "tansig": cupy.tanh, "softmax": special.softmax}
IN_TORCH = {"logsig": "sigmoid", "tansig": "tanh", "softmax": "softmax"}


def rivals(name, n, **axis):
    found = {
        "shallows": partial(sh.transfer_function(name), n, **axis),
        "copy": partial(cupy.empty_like(n).data.copy_from_device_async, n.data, n.nbytes),
        "CuPy": partial(IN_CUPY[name], n, **axis),
    }
    with suppress(ImportError):
        import torch

        if torch.cuda.is_available():
            function = getattr(torch, IN_TORCH[name])
            found["PyTorch"] = partial(function, torch.from_dlpack(n), *axis.values())
    return found


def burst(call):
    for _ in range(CALLS):
        call()
    cupy.cuda.runtime.deviceSynchronize()


def cases():
    yield "logsig", "logsig", (SIZE,), {}
    yield "tansig", "tansig", (SIZE,), {}
    for length in 10, 1024:
        others = SIZE // length // 8 * 8
        yield f"softmax, rows of {length}", "softmax", (others, length), {"axis": 1}
        yield f"softmax, columns of {length}", "softmax", (length, others), {"axis": 0}


def measure(races):
    numbers = cupy.asarray(np.random.default_rng(0).standard_normal(SIZE, np.float32)) * 3
    for dtype in "float32", "float64":
        for label, name, shape, axis in cases():
            found = rivals(name, numbers[: math.prod(shape)].reshape(shape).astype(dtype), **axis)
            bursts = {rival: partial(burst, call) for rival, call in found.items()}
            races[f"{label}, {dtype}"] = {
                rival: Timing(timing.best / CALLS, timing.median / CALLS, timing.first)
                for rival, timing in race(bursts, least_seconds=0.002).items()
            }


def main():
    races = {}
    try:
        measure(races)
    finally:  # A failure or an interrupt keeps the rows before it.
        print(ratio_table(races))


if __name__ == "__main__":
    main()
