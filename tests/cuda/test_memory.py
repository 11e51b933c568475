"""Running out of device memory."""

import gc
from contextlib import contextmanager

import cupy
import numpy as np
import pytest

import shallows as sh
from shallows_cupy import libraries


@contextmanager
def nearly_full():
    """Leave the device with a megabyte to spare."""
    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + (1 << 20))
    try:
        yield
    finally:
        pool.set_limit(size=0)


def test_training_says_what_to_shrink_and_keeps_the_weights(rng):
    x = rng.normal(size=(6000, 8))
    net = sh.Network([8, 60, 60, 1], seed=0)
    before = net(x[:5])
    with nearly_full(), pytest.raises(MemoryError, match=r"out of memory.*fewer members or units"):
        sh.train(net, x, x[:, 0], trainer="lm")
    np.testing.assert_array_equal(net(x[:5]), before)


def test_a_transfer_function_says_so_too():
    n = cupy.broadcast_to(cupy.zeros(1), (1 << 30,))
    with nearly_full(), pytest.raises(MemoryError, match="fewer rows"):
        sh.logsig(n)


@pytest.mark.parametrize(("status", "error"), [(3, MemoryError), (7, RuntimeError)])
def test_only_a_librarys_failure_to_allocate_is_a_memory_error(backend, monkeypatch, status, error):
    a = cupy.ones((300, 300))
    backend.matmul(a, a)
    monkeypatch.setattr(libraries, "_function", lambda *name: lambda *arguments: status)
    with pytest.raises(error, match="cublas"), backend.running():
        backend.matmul(a, a)
