"""The contract's recordings and loops, as compiled programs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shallows.backend import Array, Recurrence, Step
from shallows.backend.trees import flatten, unflatten
from shallows_jax.compiling import following_jit


def record(work: Callable[..., Any], shared: tuple[Any, ...], device: Any) -> Callable[[Any], Any]:
    """Compile `work` for one member, so that it need not be compiled again as members stop."""
    fixed, outline = flatten(shared)
    function = partial(_work, work, outline)
    program = following_jit(function, function)

    def run(state: Any) -> Any:
        arrays, form = flatten(state)
        with jax.default_device(device):
            results = [
                program(_Static(form), fixed, [array[member : member + 1] for array in arrays])
                for member in range(len(arrays[0]))
            ]
        by_array = zip(*(arrays for _, arrays in results), strict=True)
        return unflatten(results[0][0].value, map(np.concat, by_array))

    return run


def repeat(step: Callable[..., tuple[Any, Array]], state: Any, given: tuple[Any, ...]) -> Any:
    """Step one member's state for as long as it asks, inside a program that is being traced."""
    arrays, form = flatten(state)

    def turn(carry: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
        state, again = step(unflatten(form, carry[0]), *given)
        return flatten(state)[0], again.reshape(())

    return unflatten(form, jax.lax.while_loop(lambda carry: carry[1], turn, (arrays, True))[0])


def replay(step: Step, state: tuple[Array, ...], sequences: tuple[Array, ...]) -> Any:
    return jax.lax.scan(lambda state, items: (step(state, items), None), state, sequences)[0]


def recur(step: Recurrence, past: Array, constants: Any, sequences: Any) -> Array:
    def advance(window: Array, items: tuple[Array, ...]) -> tuple[Array, Array]:
        value = step(window, constants, items)
        return jnp.concat([window, value])[1:], value[0]

    return jnp.concat([past, jax.lax.scan(advance, past, sequences)[1]])


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    """Carries a tree's outline into a program, or out of it."""

    value: Any


def _work(
    work: Callable[..., Any], outline: Any, form: _Static, fixed: list[Array], own: list[Array]
) -> tuple[_Static, list[Array]]:
    results, result_form = flatten(work(*unflatten(outline, fixed), unflatten(form.value, own)))
    return _Static(result_form), results
