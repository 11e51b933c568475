import numpy as np
import pytest

from shallows import transfer

CATALOGUE = [f for f in vars(transfer).values() if isinstance(f, transfer.TransferFunction)]


@pytest.fixture(params=CATALOGUE, ids=repr)
def f(request):
    """Each built-in function in turn."""
    return request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def run(backend, host):
    """A function that makes a call on the backend under test, from and to NumPy."""
    return lambda call, n, dtype=None, **options: np.asarray(
        host(call(backend.asarray(n, dtype), **options))
    )
