"""The backend's members, and where each is carried out."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shallows.backend import Array, Backend, Formula, Namespace, Step
from shallows_numpy import blas, fusion, products, replay, symmetric
from shallows_numpy.native import Compiler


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
        self._features = features
        self._why_plain = None if jit else "jit=False"
        self._fuse = lru_cache(maxsize=512)(lambda formula: fusion.fuse(formula, self._compiler))

    def describe(self) -> str:
        if self._compiler is None:
            return f"cpu; fused kernels off ({self._why_plain})"
        return f"cpu; fused kernels on ({self._compiler.vector_bits}-bit vectors)"

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def fuse(self, formula: Formula) -> Callable[..., Any]:
        try:
            return self._fuse(formula)
        except TypeError:  # It has no hash.
            return fusion.fuse(formula, None)

    def matmul(self, a: Array, b: Array) -> Array:
        return self._matmul(a, b)

    def gram(self, a: Array) -> Array:
        return symmetric.gram(a) if blas.serves(a) else super().gram(a)

    def solve_spd(self, a: Array, b: Array) -> tuple[Array, Array]:
        return symmetric.solve_spd(a, b) if blas.serves(a, b) else super().solve_spd(a, b)

    def inverse_root(self, a: Array) -> tuple[Array, Array]:
        return symmetric.inverse_root(a) if blas.serves(a) else super().inverse_root(a)

    def replay(self, step: Step) -> Step:
        eager = super().replay(step)
        if self._compiler is None:
            return eager
        return replay.replay(step, eager, self.fuse(_copy), self._compiler)

    @cached_property
    def _matmul(self) -> products.Product:
        return products.multiplier(self._compiler)

    @cached_property
    def _compiler(self) -> Compiler | None:
        if self._why_plain is None:
            try:
                return Compiler(self._features)
            except ModuleNotFoundError:
                self._why_plain = "llvmlite is not installed; the jit extra brings it"
            except (ImportError, OSError, RuntimeError) as error:
                self._why_plain = f"llvmlite cannot run here: {error}"
        return None


def _copy(xp: Namespace, array: Array) -> Array:
    return array
