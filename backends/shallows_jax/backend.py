"""The members of the backend contract, on one of JAX's devices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from numpy.typing import NDArray

from shallows.backend import Array, Backend, BackendError, Formula, Recurrence, Step
from shallows.backend.plans import fused
from shallows.backend.trees import flatten
from shallows_jax import loops
from shallows_jax.autodiff import JaxNamespace
from shallows_jax.compiling import following_jit, shared_jit
from shallows_jax.settings import standard_arithmetic


class JaxBackend(Backend):
    """JAX, by default on its first device. It has float64 only under ``jax_enable_x64``."""

    block_bytes = 32 << 20

    def __init__(self) -> None:
        super().__init__("jax", JaxNamespace(jnp), jax.Array, jax.local_devices()[0])

    @property
    def widest(self) -> str:
        return jax.dtypes.canonicalize_dtype(np.float64).name

    @property
    def is_on_host(self) -> bool:
        return getattr(self.device, "platform", None) == "cpu"

    @property
    def float64_cure(self) -> str:
        return "call jax.config.update('jax_enable_x64', True) first"

    def describe(self) -> str:
        return f"{self.device}, JAX {jax.__version__}, up to {self.widest}; fused kernels on"

    def on_device(self, index: int | str) -> Self:
        platform, _, number = ("", "", index) if isinstance(index, int) else index.partition(":")
        try:
            return self._moved(jax.local_devices(backend=platform or None)[int(number or 0)])
        except (IndexError, RuntimeError, ValueError) as error:
            raise BackendError(
                f"Backend 'jax' has no device {index}. Its devices are {jax.local_devices()}; "
                "name one as in 'jax:0', 'jax:cpu' or 'jax:gpu:1'."
            ) from error

    def following(self, array: Array) -> Self:
        # Arrays with no device of their own go wherever a traced or sharded operand is.
        is_placed = not isinstance(array, jax.core.Tracer) and len(array.devices()) == 1
        return super().following(array) if is_placed else self._moved(None)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._running_with_memory_errors("RESOURCE_EXHAUSTED"), standard_arithmetic():
            yield

    def has_values(self, array: Array) -> bool:
        # Inside `jit`, even what is computed from a concrete array is traced.
        return not any(isinstance(each, jax.core.Tracer) for each in (array, jnp.negative(0)))

    def asarray(self, data: Any, dtype: str | None = None) -> Array:
        if not isinstance(data, jax.Array):
            data = self._host_array(data, dtype)
        elif dtype:
            data = data.astype(dtype)
        return jax.device_put(data, self.device)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.array(array)  # A copy, since a view would be read-only.

    def take_rows(self, array: Array, rows: NDArray[np.intp]) -> Array:
        return _take_rows(array, rows)

    def fuse(self, formula: Formula) -> Callable[..., Any]:
        return partial(self._run_formula, formula)

    def _run_formula(self, formula: Formula, /, *arrays: Array, **settings: Any) -> Any:
        if program := shared_jit(partial(formula, self.xp, **settings)):
            return program(*arrays)
        # This plans no kernel. It notes the formula, so that `following_jit` sees it change.
        noted = fused(formula, lambda *_: None, jax.typeof, partial(formula, self.xp))
        return noted(*arrays, **settings)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return shared_jit(function) or function

    def matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")  # Accelerators would otherwise drop digits.

    def spd_solver(self, a: Array) -> tuple[Callable[[Array], Array], Array]:
        factor, solved = _cholesky(a)
        return partial(_solve, factor, solved), solved

    def inverse_root(self, a: Array) -> tuple[Array, Array]:
        factor, solved = _cholesky(a)
        return _invert(factor, solved), solved

    def record(self, work: Callable[..., Any], *shared: Any) -> Callable[[Any], Any]:
        return loops.record(work, shared, self.device)

    def repeat(self, step: Callable[..., tuple[Any, Array]], state: Any, *given: Any) -> Any:
        if self.has_values(flatten(state)[0][0]):
            return super().repeat(step, state, *given)
        return loops.repeat(step, state, given)

    def replay(self, step: Step) -> Step:
        return following_jit(partial(loops.replay, step), super().replay(step))

    def recur(self, step: Recurrence) -> Recurrence:
        return following_jit(partial(loops.recur, step), super().recur(step))


@jax.jit
def _take_rows(array: Array, rows: Array) -> Array:
    return array.at[rows].get(mode="promise_in_bounds")


@jax.jit
def _cholesky(a: Array) -> tuple[Array, Array]:
    """Return the lower factors and where they exist. JAX fills the others with NaN."""
    factor = jnp.linalg.cholesky(a, symmetrize_input=False)
    return factor, jnp.isfinite(jnp.linalg.diagonal(factor)).all(axis=-1)


@jax.jit
def _solve(factor: Array, solved: Array, b: Array) -> Array:
    return jnp.where(solved[:, None, None], cho_solve((factor, True), b), 0.0)


@jax.jit
def _invert(factor: Array, solved: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    return jnp.where(solved[:, None, None], solve_triangular(factor, identity, lower=True), 0.0)
