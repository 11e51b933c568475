"""Neural transfer functions and multilayer-perceptron trainers, on NumPy or CuPy."""

from shallows.backend import (
    Backend,
    BackendError,
    available_backends,
    get_backend,
    register_backend,
    use_backend,
)

__all__ = [
    "Backend",
    "BackendError",
    "available_backends",
    "get_backend",
    "register_backend",
    "use_backend",
]
