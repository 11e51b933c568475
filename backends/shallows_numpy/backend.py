"""The backend's members, and where each is carried out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula, Recurrence, Step, formulas
from shallows.backend.plans import Launch, planned
from shallows_numpy import fusion, plain
from shallows_numpy.compile.compiler import Compiler
from shallows_numpy.linalg import blas, cholesky, dots, products
from shallows_numpy.runtime import recording, recurrence, threads
from shallows_numpy.runtime.job import recorder
from shallows_numpy.runtime.recorded import Recorded

_layout = attrgetter("shape", "strides", "dtype", "flags.aligned")
_is_bare = ContextVar("is_bare", default=False)
"""Whether formulas and products go straight to NumPy, as planning them would cost more."""
T = TypeVar("T")


class NumpyBackend(Backend):
    """NumPy arrays, with formulas compiled by llvmlite and products from SciPy's BLAS.

    Parameters
    ----------
    jit : bool
        Whether to compile formulas, where llvmlite is installed.
    features : str, optional
        The instruction sets to compile for, as in ``"+avx2,+fma"``; by default, all that this
        processor has.

    Examples
    --------
    >>> NumpyBackend(jit=False).describe()
    'cpu; fused kernels off (jit=False)'
    """

    def __init__(self, *, jit: bool = True, features: str | None = None) -> None:
        super().__init__("numpy", np, np.ndarray)
        self._jit, self._features = jit, features
        self._fuse = lru_cache(maxsize=512)(lambda formula: fusion.fuse(formula, self._compiler))
        self._matmul, self._gram, self._factorise, self._substitute = (
            planned(plan, _layout, _refuse)
            for plan in (self._plan_matmul, self._plan_gram, self._plan_factors, self._plan_solve)
        )

    def describe(self) -> str:
        found = _find_compiler(self._jit, self._features)
        if isinstance(found, str):
            return f"cpu; fused kernels off ({found})"
        return f"cpu; fused kernels on ({found.vector_bits}-bit vectors)"

    def asarray(self, data: Any, dtype: str | None = None) -> Array:
        if data.__class__ is Recorded:
            return data.astype(dtype or data.dtype)
        return super().asarray(data, dtype)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def take_rows(self, array: Array, rows: NDArray[np.intp]) -> Array:
        # `take` is quicker than indexing, but would first copy an array that is not contiguous.
        return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]

    def fuse(self, formula: Formula) -> Callable[..., Any]:
        if _is_bare.get():
            return partial(formula, plain.namespace)
        try:
            return self._fuse(formula)
        except TypeError:  # It has no hash.
            return partial(plain.run_whole, formula)

    def matmul(self, a: Array, b: Array) -> Array:
        return np.matmul(a, b) if _is_bare.get() else self._matmul(a, b)

    def gram(self, a: Array) -> Array:
        return self._gram(a)

    def spd_solver(self, a: Array) -> tuple[Callable[[Array], Array], Array]:
        if not blas.serves(a):
            return super().spd_solver(a)
        factors, status = self._factorise(a, inverted=False)
        solved = self._succeeded(factors, status)

        def solve(b: Array) -> Array:
            return self.fuse(formulas.or_zero)(self._substitute(factors, b), solved)

        return solve, solved[:, 0, 0]

    def inverse_root(self, a: Array) -> tuple[Array, Array]:
        if not blas.serves(a):
            return super().inverse_root(a)
        inverses, status = self._factorise(a, inverted=True)
        solved = self._succeeded(inverses, status)
        return self.fuse(formulas.or_zero)(inverses, solved).mT, solved[:, 0, 0]

    def map_blocks(self, function: Callable[[Any], T], blocks: Iterable[Any]) -> Iterator[T]:
        return (map if recorder.get() else threads.one_each)(function, blocks)

    def record(self, work: Callable[..., T], *shared: Any) -> Callable[[Any], T]:
        eager, compiler = super().record(work, *shared), self._compiler
        return recording.record(self, compiler, eager, work, shared) if compiler else eager

    def repeat(self, step: Callable[..., tuple[T, Array]], state: T, *given: Any) -> T:
        repeat = tape.repeat if (tape := recorder.get()) else super().repeat
        return repeat(step, state, *given)

    def replay(self, step: Step) -> Step:
        eager = super().replay(step)
        if self._compiler:
            return recording.replay(self, self._compiler, eager, step)
        return self._bare(eager)

    def recur(self, step: Recurrence) -> Recurrence:
        run = recurrence.recur(self, self._compiler, step)
        return run if self._compiler else self._bare(run)

    def _bare(self, loop: Callable[..., T]) -> Callable[..., T]:
        def run(*arguments: Any) -> T:
            token = _is_bare.set(True)
            try:
                with self.running():
                    return loop(*arguments)
            finally:
                _is_bare.reset(token)

        return run

    def _plan_matmul(self, a: Array, b: Array) -> Launch:
        if not blas.serves(a, b) or a.shape[-1] != b.shape[-2]:
            return products.numpy_matmul
        if not blas.storage(a):
            return lambda pair: self._matmul(pair[0].copy(), pair[1])
        if not blas.storage(b):
            return lambda pair: self._matmul(pair[0], pair[1].copy())
        return products.plan_matmul(a, b, self._compiler)

    def _plan_gram(self, a: Array) -> Launch:
        compiler = self._compiler
        if not blas.serves(a):
            return lambda inputs: self._matmul(inputs[0], inputs[0].mT)
        if not blas.storage(a):
            return lambda inputs: self._gram(inputs[0].copy())
        if compiler and dots.serves(a, compiler):
            return dots.plan_gram(a, compiler)
        return products.plan_gram(a, compiler)

    def _plan_factors(self, a: Array, *, inverted: bool) -> Launch:
        if not blas.storage(a):
            return lambda inputs: self._factorise(inputs[0].copy(), inverted=inverted)
        return cholesky.plan_factors(a, self._compiler, inverted=inverted)

    def _plan_solve(self, factors: Array, b: Array) -> Launch:
        if b.dtype != factors.dtype or (blas.storage(b) or "T")[0] != "N":
            return lambda pair: self._substitute(pair[0], pair[1].astype(pair[0].dtype, order="C"))
        return cholesky.plan_substitution(factors, b, self._compiler)

    def _succeeded(self, factors: Array, status: Array) -> Array:
        """Return whether each factor exists, members by 1 by 1."""
        pivots = factors.reshape(len(factors), 1, -1)[..., :: factors.shape[1] + 1]
        status_bytes = (status[:, :1, byte, None] for byte in range(status.shape[2]))
        return self.fuse(formulas.is_factor)(pivots, *status_bytes)

    @property
    def _compiler(self) -> Compiler | None:
        found = _find_compiler(self._jit, self._features)
        return found if isinstance(found, Compiler) else None


@cache
def _find_compiler(jit: bool, features: str | None) -> Compiler | str:
    """Return a compiler, or the reason that there is none."""
    try:
        return Compiler(features) if jit else "jit=False"
    except ModuleNotFoundError:
        return "llvmlite is not installed; the jit extra brings it"
    except (ImportError, OSError, RuntimeError) as error:
        return f"llvmlite cannot run here: {error}"


def _refuse(*arrays: object, **settings: object) -> NoReturn:
    raise TypeError(f"Expected NumPy arrays; got {', '.join(type(a).__name__ for a in arrays)}.")
