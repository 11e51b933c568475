"""Running the kernels' own source on the CPU, through g++ and ``shim.h``."""

import ctypes
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from shallows_cupy import printer

_COMPILER = ("g++", "-std=c++17", "-O0", "-w", "-shared", "-fPIC", "-fno-strict-aliasing")
# A GPU faults on a misaligned pack, which a CPU would load without a word.
_COMPILER += ("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error")
_MARGIN = 256
_ORDERS = cycle([False, True])
_built = {}


def build(sources, files=2):
    """Compile kernels, each as the printer gave it, in a few large files."""
    sources = sorted(set(sources) - set(_built))
    with ThreadPoolExecutor(files) as pool:
        list(pool.map(_build_file, filter(None, (sources[i::files] for i in range(files)))))


def _build_file(sources):
    text = [Path(__file__).with_name("shim.h").read_text(), printer.PRELUDE]
    for index, source in enumerate(sources):
        text += [
            f"#define {printer.NAME} kernel{index}\n{source}#undef {printer.NAME}",
            f'extern "C" void run{index}(const long long* a) {{ shim::unpack(kernel{index}, a); }}',
        ]
    with TemporaryDirectory() as folder:
        path = f"{folder}/kernels.so"
        command = [*_COMPILER, "-Wl,-Bsymbolic", "-xc++", "-", "-o", path]
        subprocess.run(command, input="\n".join(text), text=True, check=True)
        library = ctypes.CDLL(path)
    library.launch.restype = ctypes.c_bool
    for index, source in enumerate(sources):
        _built[source] = library.launch, library[f"run{index}"]


def run_by_table(source, name, grid, block, table):
    """Launch a kernel whose one argument is a table, with its threads in each order by turns."""
    kind = re.search(rf" {name}\(const (\w+)", source)[1]
    source += f'extern "C" void {printer.NAME}(Index at) {{ {name}(*({kind}*)at); }}\n'
    build([source])
    launch, kernel = _built[source]
    words = ctypes.byref(ctypes.c_int64(table.ctypes.data))
    met = launch(kernel, words, *grid, *block, "__shared__" in source, next(_ORDERS))
    assert met, "some threads left others waiting"


def run(source, grid, block, reads, writes, numbers):
    """Launch a kernel with its threads in both orders, which must write the same, within bounds.

    `reads` are addresses, and `writes` are contiguous arrays.
    """
    build([source])
    launch, kernel = _built[source]
    targets = [array.reshape(-1).view(np.uint8) for array in writes]
    results = []
    for backwards in False, True:
        padded = [np.pad(target, _MARGIN, constant_values=0xA5) for target in targets]
        words = np.array([*reads, *(each.ctypes.data + _MARGIN for each in padded), *numbers])
        words = words.ctypes.data_as(ctypes.c_void_p)
        met = launch(kernel, words, *grid, *block, "__shared__" in source, backwards)
        assert met, "some threads left others waiting"
        for each in padded:
            assert {*each[:_MARGIN], *each[-_MARGIN:]} == {0xA5}, "a kernel wrote out of bounds"
        results.append([each[_MARGIN:-_MARGIN] for each in padded])
    for target, forwards, backwards in zip(targets, *results, strict=True):
        assert np.array_equal(forwards, backwards), "the result depends on the order of threads"
        target[:] = forwards
