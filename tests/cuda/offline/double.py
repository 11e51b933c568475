"""A pytest plug-in that puts a test double in CuPy's place, so that the backend runs with no GPU.

The double refuses host arrays, counts waits and uploads, freezes what a graph captures, and fails
a Cholesky in silence. Its kernels are interpreted, or with ``--shim`` compiled from their source.
"""

import hashlib
import os
import sys
from functools import lru_cache, partial
from pathlib import Path

import double_arrays as arrays
import double_cuda
import double_libraries
import interpreter
import numpy as np
import pytest
import shim

from shallows_cupy import printer

_printed = {}
_print_kernel = printer.print_kernel


class RawKernel:
    _shimmed = False

    def __init__(self, code, name, options=()):
        self._source, self._name = code.removeprefix(printer.PRELUDE), name
        assert f" {name}(" in self._source
        self._graph, self._layout = _printed[self._source] if name == printer.NAME else (None, None)
        self._bind = lru_cache(256)(partial(interpreter.bind, self._graph, self._layout))

    def compile(self, log_stream=None):
        pass

    def __call__(self, grid, block, args, stream=None):
        if self._graph is None:
            return self._by_table(grid, block, *args)
        count = len(self._layout.moving)
        *buffers, partials = arrays.unwrap(args[: count + 1])
        numbers = args[count + 1 :]
        # A real kernel would take the wrong arguments without a word.
        assert {type(number) for number in numbers} == {np.int64}
        assert len(numbers) == 2 + (count + 1) * (self._layout.outer + 1)
        assert 0 < grid[0] < 2**31
        assert block[0] * block[1] in (32, 64, 128, 256, 512)

        addresses = tuple(array.data.ptr for array in args[:count])
        if self._shimmed:
            inputs = count - len(self._graph.outputs)
            writes = [
                interpreter.view(array.ctypes.data, array.dtype, (array.size,), (1,))
                for array in (*buffers[inputs:], partials if partials.ndim else _NO_PARTIALS)
            ]
            work = partial(shim.run, self._source, grid, block, addresses[:inputs], writes, numbers)
        else:
            work = self._bind(addresses, numbers)
        double_cuda.counts["kernels"] += 1
        return (stream or double_cuda.get_current_stream())._queue(work, _pointers(buffers))

    def _by_table(self, grid, block, table):
        assert table.size == 1  # CuPy passes no other NumPy array by value.
        numbers = table[0][0].copy()
        if self._shimmed:
            work = partial(shim.run_by_table, self._source, self._name, grid, block, numbers)
        else:
            dtype = "d" if self._source.startswith("typedef double T;") else "f"
            work = getattr(interpreter, self._name)(grid[0], numbers, dtype)
        double_cuda.get_current_stream()._queue(work)


def _pointers(hosts):
    for host in hosts:
        while isinstance(host, np.ndarray):
            host = host.base
        if host is not None:
            yield host.pointer


_NO_PARTIALS = np.empty(0)
OWN = {
    "RawKernel": RawKernel,
    "array": arrays.array,
    "asarray": arrays.asarray,
    "asnumpy": lambda a: a.get().copy(order="C"),
    "cuda": double_cuda.cuda,
    "get_default_memory_pool": lambda: double_cuda.pool,
    "ndarray": arrays.ndarray,
    "take": arrays.take,
}
"""What the double defines for itself. Its other names are the ones that CuPy and NumPy share."""


def install():
    """Make ``import cupy`` give the double, and select the backend."""
    linalg = arrays.mirror(arrays.real.linalg, np.linalg, cholesky=arrays.cholesky)
    cupy = arrays.mirror(arrays.real, np, linalg=linalg, __version__=arrays.real.__version__, **OWN)
    sys.modules.update({"cupy": cupy, "cupy.linalg": linalg})
    os.environ["SHALLOWS_BACKEND"] = "cupy"
    printer.print_kernel = _print_and_remember

    from shallows_cupy import driver, libraries

    driver.open_driver = double_libraries.Driver
    libraries.open_library = lambda name: double_libraries.Library()


def _print_and_remember(graph, layout):
    source = _print_kernel(graph, layout)
    _printed[source] = graph, layout
    return source


def pytest_addoption(parser):
    parser.addoption("--kernels", type=Path, help="a folder to write each kernel's source to")
    parser.addoption("--shim", action="store_true", help="run the kernels' source, built by g++")


def pytest_configure(config):
    RawKernel._shimmed = config.option.shim
    if config.option.shim and config.option.kernels:
        shim.build(path.read_text() for path in config.option.kernels.glob("*.cu"))


def pytest_unconfigure(config):
    if config.option.kernels:
        config.option.kernels.mkdir(parents=True, exist_ok=True)
        for source in _printed:
            name = hashlib.sha256(source.encode()).hexdigest()[:16]
            (config.option.kernels / f"{name}.cu").write_text(source)


@pytest.fixture
def counts():
    """The double's tally of waits, uploads, kernels and graphs."""
    return double_cuda.counts


install()
