"""The NumPy backend: compiled kernels, BLAS and LAPACK, and threads."""

from shallows_numpy.backend import NumpyBackend

__all__ = ["NumpyBackend", "load"]


def load() -> NumpyBackend:
    """Build the backend; the registry calls this once."""
    return NumpyBackend()
