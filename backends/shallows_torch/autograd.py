"""PyTorch's namespace, in which a formula's own derivative is the one that autograd uses."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad

from shallows.backend import DerivativeRule, DifferentiableNamespace


class TorchNamespace(DifferentiableNamespace):
    """PyTorch as the array API standard has it."""

    def apply_rule(self, rule: DerivativeRule, n: Tensor) -> Tensor:
        if not _may_be_differentiated(n):
            return rule.value(n)
        return _ByRule.apply(n, *rule)

    def asarray(self, data: Any, /, **options: Any) -> Tensor:
        data = shareable(data) if isinstance(data, np.ndarray) else data
        return self.module.asarray(data, **options)

    def abs(self, x: Tensor) -> Tensor:
        # Formulas take their right-hand branch at 0, where PyTorch gives abs a slope of 0, not 1.
        # Adding zero removes the sign of -0.0.
        return torch.where(x < 0, -x, x) + 0 if _may_be_differentiated(x) else torch.abs(x)

    def maximum(self, x: Any, y: Any) -> Tensor:
        return _bounded(torch.maximum, torch.clamp_min, x, y)

    def minimum(self, x: Any, y: Any) -> Tensor:
        return _bounded(torch.minimum, torch.clamp_max, x, y)


def shareable(host: NDArray[Any]) -> NDArray[Any]:
    """Return `host`, or a copy of it if a tensor cannot share its memory."""
    has_odd_strides = any(step < 0 or step % host.itemsize for step in host.strides)
    return host.copy() if has_odd_strides or not host.flags.writeable else host


def is_transformed(x: Tensor) -> bool:
    """Say whether `x` is inside ``vmap``, ``grad`` or another function of `torch.func`."""
    return torch.func.debug_unwrap(x, recurse=False) is not x


def _may_be_differentiated(x: Tensor) -> bool:
    return x.requires_grad or is_transformed(x) or forward_ad.unpack_dual(x).tangent is not None


def _bounded(of_tensors: Any, by_number: Any, x: Any, y: Any) -> Tensor:
    """Keep a number on the host: making it a tensor would wait for the device."""
    x, y = (x, y) if isinstance(x, Tensor) else (y, x)
    return (of_tensors if isinstance(y, Tensor) else by_number)(x, y)


class _ByRule(torch.autograd.Function):
    """Applies the fields of a `DerivativeRule`, in both modes and to any order."""

    generate_vmap_rule = True

    @staticmethod
    def forward(n: Tensor, value: Any, pullback: Any, is_elementwise: bool) -> Any:
        a = value(n)
        return a.clone() if a is n else a

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        n, _, ctx.pullback, ctx.is_elementwise = inputs
        ctx.save_for_backward(n)
        ctx.save_for_forward(n)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Any, ...]:
        return ctx.pullback(*ctx.saved_tensors, g), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        # PyTorch turns forward mode off in here, which would make jacfwd of jacfwd zero.
        with forward_ad._set_fwd_grad_enabled(True):
            n = forward_ad.unpack_dual(*ctx.saved_tensors).primal
            if ctx.is_elementwise:
                return ctx.pullback(n, tangent)
            transposed = torch.func.vjp(partial(ctx.pullback, n), torch.ones_like(n))[1]
            return transposed(tangent)[0]
