"""The members of the backend contract, on one of PyTorch's devices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Self

import array_api_compat.torch
import numpy as np
import torch
from numpy.typing import NDArray

from shallows.backend import Array, Backend, BackendError
from shallows_torch.autograd import TorchNamespace, is_transformed, shareable
from shallows_torch.precision import full_precision

_GRAM_BAND = 128
"""The rows in a band of a Gram matrix. Narrower bands save arithmetic, but multiply slowly."""


class TorchBackend(Backend):
    """PyTorch, by default on the CPU."""

    def __init__(self) -> None:
        xp = TorchNamespace(array_api_compat.torch)
        super().__init__("torch", xp, torch.Tensor, torch.device("cpu"))

    @property
    def is_on_host(self) -> bool:
        return self.device.type == "cpu"

    def describe(self) -> str:
        others = torch.accelerator.current_accelerator(check_available=True)
        also = f"; 'torch:{others}' is available" if others and self.is_on_host else ""
        return f"{self.device}, PyTorch {torch.__version__}; fused kernels off{also}"

    def on_device(self, index: int | str) -> Self:
        try:
            # A bare number is an accelerator's. A new tensor's device has its number filled in.
            is_cpu = index == 0 and not torch.accelerator.is_available()
            return self._moved(torch.empty(0, device="cpu" if is_cpu else index).device)
        except (AssertionError, ImportError, RuntimeError) as error:
            raise BackendError(
                f"Backend 'torch' has no device {index} ({str(error).splitlines()[0]}). Name one "
                "as PyTorch does, as in 'torch:cpu', 'torch:cuda:1' or 'torch:mps'."
            ) from error

    def block_rows(self, numbers: int) -> int:
        # Each operation is a call from Python, and on an accelerator a launch, so blocks are long.
        return super().block_rows(numbers) * (4 if self.is_on_host else 64)

    @contextmanager
    def running(self) -> Iterator[None]:
        signs = "out of memory", "can't allocate memory"
        with self._running_with_memory_errors(*signs), full_precision(self.device):
            yield

    def has_values(self, array: Array) -> bool:
        return not (torch.compiler.is_compiling() or array.is_meta or is_transformed(array))

    def call(self, function: Callable[..., Any], constants: tuple[Any, ...], *arrays: Array) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return function(*constants, *arrays)
        from shallows_torch import compiling

        return compiling.run(compiling.remember(function, *constants), *arrays)

    def asarray(self, data: Any, dtype: str | None = None) -> Array:
        if isinstance(data, torch.Tensor):
            return data.detach().to(self.device, dtype and getattr(torch, dtype))
        host = shareable(self._host_array(data, dtype))
        if host.dtype.kind == "u" and host.itemsize > 1:  # PyTorch can do next to nothing with it.
            host = host.astype(self.widest)
        if torch.compiler.is_compiling():
            return torch.tensor(host, device=self.device)
        with torch.inference_mode(False):  # A network keeps its arrays, and autograd may come next.
            return torch.from_numpy(host).to(self.device)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        known = array.float() if array.dtype == torch.bfloat16 else array
        return known.numpy(force=True)

    def take_rows(self, array: Array, rows: NDArray[np.intp]) -> Array:
        return array.index_select(0, self.asarray(rows))

    def matmul(self, a: Array, b: Array) -> Array:
        return torch.matmul(a, b)

    def gram(self, a: Array) -> Array:
        # PyTorch has no symmetric product, so this multiplies the lower triangle's bands alone.
        order = a.shape[-2]
        if order < 2 * _GRAM_BAND:
            return a @ a.mT
        gram, bands = a.new_empty((*a.shape[:-1], order)), order // _GRAM_BAND
        for start, stop in pairwise(band * order // bands for band in range(bands + 1)):
            band = a[..., start:stop, :] @ a[..., :stop, :].mT
            gram[..., start:stop, :stop] = band
            gram[..., :start, start:stop] = band[..., :start].mT
        return gram

    def spd_solver(self, a: Array) -> tuple[Callable[[Array], Array], Array]:
        factor, solved = _cholesky(a)

        def solve(b: Array) -> Array:
            half = torch.linalg.solve_triangular(factor, b, upper=False)
            x = torch.linalg.solve_triangular(factor.mT, half, upper=True)
            return torch.where(solved[:, None, None], x, 0.0)

        return solve, solved

    def inverse_root(self, a: Array) -> tuple[Array, Array]:
        factor, solved = _cholesky(a)
        identity = torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)
        root = torch.linalg.solve_triangular(factor, identity, upper=False)
        return torch.where(solved[:, None, None], root, 0.0), solved


def _cholesky(a: Array) -> tuple[Array, Array]:
    """Return the lower factors and where they exist. What is not finite reaches the diagonal."""
    factor, failure = torch.linalg.cholesky_ex(a)
    return factor, (failure == 0) & factor.diagonal(dim1=-2, dim2=-1).isfinite().all(dim=-1)
