"""JAX's namespace, in which a formula's own derivative is the one that JAX uses."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from shallows.backend import Array, DerivativeRule, DifferentiableNamespace
from shallows_jax.settings import standard_arithmetic


class JaxNamespace(DifferentiableNamespace):
    """``jax.numpy``, which follows the array API standard."""

    def apply_rule(self, rule: DerivativeRule, n: Array) -> Array:
        value = jax.custom_jvp(rule.value)

        @value.defjvp
        @standard_arithmetic()  # JAX may call this after the call that made it has returned.
        def push_forward(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
            (n,), (tangent,) = primals, tangents
            pullback, ones = partial(rule.pullback, n), jnp.ones_like(n)
            if rule.is_elementwise:
                return value(n), pullback(ones) * tangent
            return value(n), jax.vjp(pullback, ones)[1](tangent)[0]

        return value(n)
