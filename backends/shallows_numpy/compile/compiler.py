"""Compiling with llvmlite."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from concurrent import futures
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from shallows_numpy.compile.cache import cached
from shallows_numpy.compile.ir import Function
from shallows_numpy.runtime import threads

T = TypeVar("T")

_OPTIONS = {"opt": 1, "jit": True}
_engines: dict[weakref.ref[Code], Any] = {}
"""What owns each piece of machine code. One that has fallen out of use goes at the next compile."""


class Compiler:
    """Turns LLVM's language into machine code. Raises `ImportError` without llvmlite.

    Parameters
    ----------
    features : str, optional
        The instruction sets to use, as in ``"+avx2,+fma"``; by default all that the processor has.
    """

    def __init__(self, features: str | None = None) -> None:
        self._processor, self._features = "", features or ""
        _uninterrupted(self._start, features is None)
        enabled = self._features  # Each later AVX implies the first.
        self.vector_bits = 512 if "+avx512" in enabled else 256 if "+avx" in enabled else 128

    def _start(self, for_this_processor: bool) -> None:
        import llvmlite
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._llvm = llvm
        if for_this_processor:
            self._processor = llvm.get_host_cpu_name()
            with suppress(RuntimeError):  # Where LLVM has no list, the name implies one.
                self._features = llvm.get_host_cpu_features().flatten()
        self._family = llvm.Target.from_triple(llvm.get_process_triple())
        self._machine = self._family.create_target_machine(
            self._processor, self._features, **_OPTIONS
        )
        llvm.check_jit_execution()
        versions = llvmlite.__version__, llvm.llvm_version_info
        self._target = versions, self._machine.triple, self._processor, self._features, _OPTIONS

    def _compile(self, text: str) -> bytes:
        llvm = self._llvm
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = self._machine.triple
            module.data_layout = str(self._machine.target_data)
            return bytes(self._machine.emit_object(module))

    def _load(self, source: Function, code: Code) -> int:
        for unused in [owner for owner in _engines if owner() is None]:
            del _engines[unused]
        llvm, text = self._llvm, str(source)
        image = cached(f"{self._target}\n{text}", lambda: self._compile(text))
        # An engine must be given a module and a machine, though this one only links.
        with llvm.parse_assembly("") as empty:
            engine = llvm.create_mcjit_compiler(empty, self._family.create_target_machine(jit=True))
            engine.remove_module(empty)
        engine.add_object_file(llvm.ObjectFileRef.from_data(image))
        engine.finalize_object()
        for name, address in source.addresses.items():
            ctypes.c_void_p.from_address(engine.get_global_value_address(name)).value = address
        _engines[weakref.ref(code)] = engine
        return int(engine.get_function_address(source.name))


class Code:
    """Machine code, which lasts as long as this object. So do the other codes that it calls."""

    def __init__(self, compiler: Compiler, source: Function) -> None:
        self.compiler, self._callees = compiler, source.callees
        self.address = _uninterrupted(compiler._load, source, self)

    def function(self, *parameters: Any) -> Callable[..., None]:
        """Return the code as a function that releases the interpreter lock."""
        function = ctypes.CFUNCTYPE(None, *parameters)(self.address)
        function.code = self  # type: ignore[attr-defined]
        return function


def _uninterrupted(function: Callable[..., T], *arguments: Any) -> T:
    """Call into llvmlite on a thread other than the main one, which is where Ctrl-C is raised.

    An exception just after LLVM has taken over an object would leave two owners to free it.
    """

    def run() -> T:
        with threads.loading_lock:
            return function(*arguments)

    with ExitStack() as stack:
        try:
            pool = stack.enter_context(futures.ThreadPoolExecutor(1, "shallows compiler"))
            future = pool.submit(run)
        except RuntimeError:  # At shutdown no thread can start, nor the pool be imported.
            return run()
    return future.result()
