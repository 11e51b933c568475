"""The settings of JAX that formulas are written for, whatever the surrounding program's are."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def standard_arithmetic() -> Iterator[None]:
    """Broadcast and promote as the array API standard does, and drop no digits in a product."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
    ):
        yield
