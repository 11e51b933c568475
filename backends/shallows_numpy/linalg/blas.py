"""Tables of calls to SciPy's BLAS and LAPACK.

NumPy brings a second BLAS, and going back and forth between the two is slow. SciPy's Python
wrappers hold the interpreter lock and cannot be called from machine code, so neither threads nor a
recording could use them. This uses the addresses that SciPy gives Cython.

A row of a table is one task: how many calls it makes, and then those. A call is the routine's
address and three groups of words: the array that each argument points into, if any; its offset
there, or else its address; and the number or letter that such an address leads to.
"""

from __future__ import annotations

import ctypes
import itertools
import math
import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray

from shallows.backend import Array
from shallows.backend.loops import Output, Shape
from shallows.backend.plans import Launch
from shallows_numpy.compile.compiler import Code, Compiler
from shallows_numpy.compile.ir import Function, Value
from shallows_numpy.runtime import blas_threads, threads
from shallows_numpy.runtime.job import Job

Call: TypeAlias = tuple[Any, ...]
"""A routine's name without its prefix, or `Code`; then letters, numbers and `Element`s."""

_PREFIXES = {np.dtype(np.float32): "s", np.dtype(np.float64): "d"}
_LARGEST = 2**31 - 1
_ARGUMENTS = 13  # gemm has the most. A routine ignores any past its own.
_CALL_WORDS = 1 + 3 * _ARGUMENTS
_Routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * _ARGUMENTS)


class Element(NamedTuple):
    """An argument that points into a matrix. Arrays are counted through the inputs and outputs."""

    array: int
    row: int = 0
    column: int = 0


def table(
    tasks: Sequence[Sequence[Call]],
    inputs: Sequence[Array],
    outputs: list[Output],
    work: float,
    compiler: Compiler | None,
    *,
    one_blas_thread: bool = True,
) -> Launch:
    """Plan to do each of the tasks, which are equally long, on each matrix of the stacks."""
    stack, dtype = outputs[0][0][:-2], outputs[0][1]
    strides = [_stack_strides(a.shape, a.strides, len(stack)) for a in inputs]
    for shape, kind in outputs:
        strides.append(tuple(kind.itemsize * math.prod(shape[d + 1 :]) for d in range(len(shape))))
    matrices = np.array(list(itertools.product(*map(range, stack))), np.int64)
    rows = np.zeros((len(matrices) * len(tasks), 1 + len(tasks[0]) * _CALL_WORDS), np.int64)
    rows[:, 0] = len(tasks[0])
    calls = rows[:, 1:].reshape(len(matrices), len(tasks), -1, _CALL_WORDS, copy=False)
    for task, step in np.ndindex(calls.shape[1:3]):
        _write(tasks[task][step], calls[:, task, step], matrices, strides, dtype)
    if compiler is None:
        return partial(_run_in_python, rows, outputs, work, one_blas_thread)
    task_code = _caller(compiler)
    several = len(outputs) > 1
    return Job(
        task_code, rows, outputs, work, returns_tuple=several, blas=one_blas_thread, uses=tasks
    ).run


def _stack_strides(shape: Shape, strides: Shape, dimensions: int) -> Shape:
    between = [step if size > 1 else 0 for size, step in zip(shape, strides, strict=True)][:-2]
    return (*[0] * (dimensions - len(between)), *between, *strides[-2:])


def _write(
    call: Call, words: NDArray[np.int64], matrices: NDArray[np.int64], strides: Any, dtype: Any
) -> None:
    """Write one call for each matrix, in a row of `words` each."""
    name, *arguments = call
    words[:, 0] = name.address if isinstance(name, Code) else address(_PREFIXES[dtype] + name)
    arrays, offsets, values = np.split(words[:, 1:], 3, axis=1)
    arrays[...] = -1
    offsets[...] = values.ctypes.data + words.strides[0] * np.arange(len(words))[:, None]
    offsets += words.itemsize * np.arange(_ARGUMENTS)
    for place, argument in enumerate(arguments):
        if isinstance(argument, Element):
            *between, down, across = strides[argument.array]
            arrays[:, place] = argument.array
            offsets[:, place] = matrices @ np.array(between, np.int64)
            offsets[:, place] += argument.row * down + argument.column * across
        else:
            kind: Any = {str: "S1", int: integer(), float: dtype}[type(argument)]
            values[:, place : place + 1].view(kind)[:, 0] = argument


def _run_in_python(
    rows: NDArray[np.int64],
    forms: list[Output],
    work: float,
    one_blas_thread: bool,
    inputs: tuple[Array, ...],
) -> Any:
    outputs = tuple(itertools.starmap(np.empty, forms))
    starts = np.array([*(array.ctypes.data for array in (*inputs, *outputs)), 0])

    # The default keeps the arrays alive, since Ctrl-C may leave a worker running.
    def run(task: int, arrays: object = (inputs, outputs)) -> None:
        for call in rows[task, 1:].reshape(-1, _CALL_WORDS):
            arrays, offsets, _ = call[1:].reshape(3, -1)
            _Routine(int(call[0]))(*(starts[arrays] + offsets).tolist())

    with threads.serial_blas(one_blas_thread):
        threads.share(run, len(rows), threads.worth(work))
    return outputs if len(outputs) > 1 else outputs[0]


@cache
def _caller(compiler: Compiler) -> Code:
    """Compile the task that makes one row's calls."""
    code = Function("task", "ptr", "ptr", "i64")
    arrays, row, _ = code.parameters
    with code.loop(row.load()) as index:
        call, arguments = row.at(index * _CALL_WORDS + 1), []
        for place in range(1, 1 + _ARGUMENTS):
            array, offset = call.at(place).load(), call.at(place + _ARGUMENTS).load()
            start = (array < 0).select(0, arrays.at(array.apply("smax", 0)).load())
            arguments.append((start + offset).cast("inttoptr", "ptr"))
        code.call(call.load("ptr"), *arguments)
    return Code(compiler, code)


@cache
def address(name: str) -> int:
    """Return the address of a routine such as ``"dgemm"``."""
    capsule = _capsules("cython_blas").get(name) or _capsules("cython_lapack")[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature))


@cache
def _capsules(table: str) -> Any:
    """Load a table without the rest of `scipy.linalg`, which takes as long as half a small fit."""
    name = f"scipy.linalg.{table}"
    with threads.loading_lock:
        if "scipy.linalg" in sys.modules:
            return import_module(name).__pyx_capi__
        spec: Any = PathFinder.find_spec(name, [str(Path(scipy.__file__).with_name("linalg"))])
        spec.loader.exec_module(module := module_from_spec(spec))
        sys.modules.pop(name, None)  # So that a later import binds it to its package.
        return module.__pyx_capi__


@cache
def integer() -> np.dtype[Any]:
    """Return the dtype of LAPACK's integers, from how much it writes when asked its version."""
    version = np.full((3, 2), -1, np.int32)
    _Routine(address("ilaver"))(*(part.ctypes.data for part in version), *[0] * (_ARGUMENTS - 3))
    blas_threads.libraries.cache_clear()  # SciPy's has been loaded by now.
    return np.dtype(np.int32 if version[0, 1] == -1 else np.int64)


def load_integer(pointer: Value) -> Value:
    """Write the code that reads an integer argument, in a routine of our own."""
    return pointer.load(f"i{8 * integer().itemsize}").cast("sext", "i64")


def serves(*arrays: Array) -> bool:
    """Whether BLAS can work on stacks of matrices with these sizes and dtypes."""
    return all(
        a.dtype == arrays[0].dtype
        and a.dtype in _PREFIXES
        and a.ndim >= 2
        and a.size > 0
        and max(a.shape) <= _LARGEST
        for a in arrays
    )


def storage(a: Array) -> tuple[str, int] | None:
    """Say how Fortran, which reads by columns, finds the transposes of a stack of matrices.

    Returns whether they are there as it reads ("N") or must be transposed ("T"), and the leading
    dimension; or None if it cannot read them where they lie.
    """
    if not a.flags.aligned:
        return None
    shape, steps = a.shape[-2:], [step // a.itemsize for step in a.strides[-2:]]
    for letter, outer, inner in (("N", 0, 1), ("T", 1, 0)):
        leading = steps[outer] if shape[outer] > 1 else shape[inner]
        if (shape[inner] == 1 or steps[inner] == 1) and shape[inner] <= leading <= _LARGEST:
            return letter, leading
    return None


def work(multiplications: float, dtype: np.dtype[Any]) -> float:
    """Estimate the nanoseconds that BLAS needs, at 32 multiplications of doubles in each."""
    return multiplications * dtype.itemsize / 256
