"""The NumPy backend."""

import numpy as np

from shallows.backend import Backend


def load() -> Backend:
    """Build the backend; the registry calls this once."""
    return Backend("numpy", np, np.ndarray)
