"""Running out of device memory."""

import cupy
import numpy as np
import pytest

import shallows as sh


@pytest.fixture
def fill_device():
    """A function that leaves the device with a megabyte to spare until the test ends."""
    pool = cupy.get_default_memory_pool()

    def fill():
        pool.free_all_blocks()
        pool.set_limit(size=pool.total_bytes() + (1 << 20))

    yield fill
    pool.set_limit(size=0)


def test_training_says_what_to_shrink_and_keeps_the_weights(fill_device, rng):
    x = rng.normal(size=(6000, 8))
    net = sh.Network([8, 60, 60, 1], seed=0)
    before = net(x[:5])
    fill_device()
    with pytest.raises(MemoryError, match=r"out of memory.*fewer members or units"):
        sh.train(net, x, x[:, 0], trainer="lm")
    np.testing.assert_array_equal(net(x[:5]), before)


def test_a_transfer_function_says_so_too(fill_device):
    n = cupy.broadcast_to(cupy.zeros(1), (1 << 30,))
    fill_device()
    with pytest.raises(MemoryError, match="fewer rows"):
        sh.logsig(n)
