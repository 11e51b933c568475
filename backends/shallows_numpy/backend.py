"""The backend's members, and where each is carried out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula, Namespace, Step
from shallows_numpy import fusion
from shallows_numpy.compile.compiler import Compiler
from shallows_numpy.linalg import blas, dots, products, symmetric
from shallows_numpy.runtime import replay, threads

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
        self._matmul = products.multiplier(lambda: self._compiler)

    def describe(self) -> str:
        found = _find_compiler(self._jit, self._features)
        if isinstance(found, str):
            return f"cpu; fused kernels off ({found})"
        return f"cpu; fused kernels on ({found.vector_bits}-bit vectors)"

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def take_rows(self, array: Array, rows: NDArray[np.intp]) -> Array:
        # `take` is quicker than indexing, but would first copy an array that is not contiguous.
        return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]

    def fuse(self, formula: Formula) -> Callable[..., Any]:
        try:
            return self._fuse(formula)
        except TypeError:  # It has no hash.
            return fusion.fuse(formula, None)

    def matmul(self, a: Array, b: Array) -> Array:
        return self._matmul(a, b)

    def gram(self, a: Array) -> Array:
        if not blas.serves(a):
            return super().gram(a)
        compiler = self._compiler
        if compiler and dots.serves(a, compiler):
            return dots.gram(a, compiler)
        return symmetric.gram(np.asarray(a))

    def spd_solver(self, a: Array) -> tuple[Callable[[Array], Array], Array]:
        return symmetric.spd_solver(a) if blas.serves(a) else super().spd_solver(a)

    def inverse_root(self, a: Array) -> tuple[Array, Array]:
        return symmetric.inverse_root(a) if blas.serves(a) else super().inverse_root(a)

    def map_blocks(self, function: Callable[[Any], T], blocks: Iterable[Any]) -> Iterator[T]:
        return threads.one_each(function, blocks)

    def replay(self, step: Step) -> Step:
        eager = super().replay(step)
        if self._compiler is None:
            return eager
        return replay.replay(step, eager, self.fuse(_copy), self._compiler)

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


def _copy(xp: Namespace, array: Array) -> Array:
    return array
