"""Compiling with llvmlite."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from shallows_numpy.compile.ir import Function
from shallows_numpy.runtime import threads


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
            self.processor, self.features = "", features or ""
            if features is None:
                self.processor = llvm.get_host_cpu_name()
                with suppress(RuntimeError):  # Where LLVM has no list, the name implies one.
                    self.features = llvm.get_host_cpu_features().flatten()
            self.machine = self.new_machine()
            llvm.check_jit_execution()
        enabled = self.features  # Each later AVX implies the first.
        self.vector_bits = 512 if "+avx512" in enabled else 256 if "+avx" in enabled else 128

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
        self.compiler, self._engine = compiler, engine

    def __del__(self, lock: threading.RLock = threads.llvm_lock) -> None:
        with lock:
            self.__dict__.clear()

    def function(self, *parameters: Any) -> Callable[..., None]:
        """Return the code as a function that releases the interpreter lock."""
        function = ctypes.CFUNCTYPE(None, *parameters)(self.address)
        function.code = self  # type: ignore[attr-defined]
        return function
