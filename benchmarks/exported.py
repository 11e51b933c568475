"""The exported C beside onnxruntime on one row, and its size on a Cortex-M4.

The C is built with -O2 and called in a loop of C, as its users would. onnxruntime is called through
its quickest way from Python, with its buffers bound beforehand.
"""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from timing import Timing, race, ratio_table
from workloads import smooth_data

import shallows as sh
from shallows import export

CALLS = 1000
LOOP = """
void predict(const double *x, double *y);
void again(int calls, const double *x, double *y) { while (calls--) predict(x, y); }
"""
CORTEX_M4 = "-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-Os"


def one_row(net: sh.Network, folder: Path) -> dict[str, Timing]:
    x, y = np.ones((1, net.sizes[0])), np.empty((1, net.sizes[-1]))
    export.to_c(net, folder / "net.c")
    export.to_onnx(net, folder / "net.onnx")
    (folder / "loop.c").write_text(LOOP)
    build = "cc", "-O2", "-shared", "-fPIC", "net.c", "loop.c", "-o", "net.so", "-lm"
    subprocess.run(build, cwd=folder, check=True)
    again = ctypes.CDLL(str(folder / "net.so")).again

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "net.onnx", options)
    bound = session.io_binding()
    bound.bind_cpu_input("x", x)
    bound.bind_output("y")
    rivals = {
        "shallows": lambda: again(CALLS, x.ctypes, y.ctypes),
        "onnxruntime": lambda: [session.run_with_iobinding(bound) for _ in range(CALLS)],
    }
    return {name: Timing(*np.divide(each, CALLS)) for name, each in race(rivals).items()}


def flash(net: sh.Network, folder: Path) -> str:
    export.to_c(net, folder / "net.c", dtype="float32")
    subprocess.run(["arm-none-eabi-gcc", *CORTEX_M4, "-c", "net.c"], cwd=folder, check=True)
    return subprocess.check_output(["arm-none-eabi-size", "net.o"], cwd=folder, text=True)


if __name__ == "__main__":
    x, y = smooth_data([3, 1], 300)
    small = sh.fit(x, y, max_weights=40, seed=0)
    nets = [small, sh.fit(x, y, seed=0), sh.Ensemble([8, 24, 16, 1], members=4, seed=0)]
    nets += [sh.Ensemble([8, 128, 128, 1], members=4, seed=0)]
    races = {}
    with tempfile.TemporaryDirectory() as root:
        for index, net in enumerate(nets):
            (folder := Path(root, str(index))).mkdir()
            races[f"{net.model.members} of {net.model.architecture}"] = one_row(net, folder)
        print(ratio_table(races), flash(small, folder), sep="\n\n")
