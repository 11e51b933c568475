"""Compiling with llvmlite, and running the result."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows_numpy import threads
from shallows_numpy.ir import Function

MOST_ARRAYS = 64

recorder: ContextVar[Callable[[Job, Any], list[Any]] | None] = ContextVar("recorder", default=None)
"""While a step is being recorded, the function that takes its jobs in place of running them."""


class Compiler:
    """Turns LLVM's language into machine code. Raises `ImportError` without llvmlite.

    Parameters
    ----------
    features : str, optional
        The instruction sets to use, as in ``"+avx2,+fma"``; by default all that the processor has.
    """

    def __init__(self, features: str | None = None) -> None:
        with threads.llvm_lock:
            import llvmlite.binding as llvm

            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            self.llvm = llvm
            self.processor = llvm.get_host_cpu_name() if features is None else ""
            self.features = llvm.get_host_cpu_features().flatten() if features is None else features
            self.machine = self.new_machine()
            llvm.check_jit_execution()
        enabled = self.features.split(",")
        self.vector_bits = 512 if "+avx512f" in enabled else 256 if "+avx" in enabled else 128

    def new_machine(self) -> Any:
        target = self.llvm.Target.from_triple(self.llvm.get_process_triple())
        return target.create_target_machine(self.processor, self.features, opt=1, jit=True)


class Code:
    """Machine code, which lasts as long as this object."""

    def __init__(self, compiler: Compiler, source: Function) -> None:
        llvm = compiler.llvm
        with threads.llvm_lock:
            with (
                llvm.create_context() as context,
                llvm.parse_assembly(str(source), context) as module,
            ):
                module.triple = compiler.machine.triple
                module.data_layout = str(compiler.machine.target_data)
                image = compiler.machine.emit_object(module)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), compiler.new_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(image))
            engine.finalize_object()
            self.address: int = engine.get_function_address(source.name)
        self._engine = engine

    def __del__(self, lock: threading.RLock = threads.llvm_lock) -> None:
        with lock:
            self.__dict__.clear()

    def function(self, *parameters: Any) -> Callable[..., None]:
        """Return the code as a function that releases the interpreter lock."""
        function = ctypes.CFUNCTYPE(None, *parameters)(self.address)
        function.code = self  # type: ignore[attr-defined]
        return function


class Job:
    """Tasks that may run in any order: one call ``task(arrays, row)`` for each row of a table.

    Attributes
    ----------
    task : Code
    rows : ndarray of int64
    outputs : list of (shape, dtype)
        The arrays to allocate. They follow the inputs in `arrays`.
    work : float
        An estimate of its time, in nanoseconds.
    scratch : int
        The bytes of working memory that a task needs. They follow the outputs in `arrays`.
    """

    def __init__(
        self,
        compiler: Compiler,
        task: Code,
        rows: NDArray[np.int64],
        outputs: list[tuple[tuple[int, ...], np.dtype[Any]]],
        work: float,
        scratch: int = 0,
    ) -> None:
        self.task, self.rows, self.outputs = task, rows, outputs
        self.work, self.scratch = work, scratch
        # The launcher's five fields end with the first row to run, and how many.
        self._header = np.array([task.address, rows.ctypes.data, rows.shape[1], 0, len(rows)])
        self._address = ctypes.c_void_p(self._header.ctypes.data)
        self._launch = _launcher(compiler)

    def run(self, inputs: tuple[NDArray[Any], ...]) -> list[NDArray[Any]]:
        if record := recorder.get():
            return record(self, inputs)
        outputs = [np.empty(shape, dtype) for shape, dtype in self.outputs]
        arrays = (*inputs, *outputs)
        if self.work < 2 * threads.WAKING_WORK and not self.scratch:
            self._launch(self._address, arrays)
            return outputs

        team = threads.worth(self.work)
        pieces = min(len(self.rows), 4 * team - 3)

        def run_piece(piece: int) -> None:
            header = self._header.copy()
            first, stop = (len(self.rows) * end // pieces for end in (piece, piece + 1))
            header[3:] = first, stop - first
            self._launch(header.ctypes.data, (*arrays, aligned_bytes(self.scratch)))

        threads.share(run_piece, pieces, team)
        return outputs


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Return new memory that starts on a cache line."""
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size]


@cache
def _launcher(compiler: Compiler) -> Callable[..., None]:
    """Compile ``launch(header, arrays)``, which runs some rows of a job on a tuple of arrays.

    Asking Python for an array's address takes longer than a small kernel does, so this reads it
    from the object: it is the first field of NumPy's public ``PyArrayObject``.
    """
    code = Function("launch", "ptr", "ptr")
    header, arrays = code.parameters
    addresses = code.stack(MOST_ARRAYS)
    with code.loop(arrays.at(object.__basicsize__, "i8").load()) as index:
        array = arrays.at(tuple.__basicsize__, "i8").at(index).load("ptr")
        addresses.at(index).store(array.at(object.__basicsize__, "i8").load())
    task, rows = header.load("ptr"), header.at(1).load("ptr")
    width, first, count = (header.at(field).load() for field in (2, 3, 4))
    with code.loop(count) as index:
        code.call(task, addresses, rows.at((first + index) * width))
    return Code(compiler, code).function(ctypes.c_void_p, ctypes.py_object)
