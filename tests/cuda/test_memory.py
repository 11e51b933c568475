"""Giving device memory back, and running out of it."""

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


def in_use():
    return cupy.get_default_memory_pool().used_bytes()


@pytest.fixture
def no_collector():
    """Memory must come back when a call ends, and not when Python next looks for cycles."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("trainer", ["br", "adam"])
def test_training_keeps_no_memory(rng, no_collector, trainer):
    x, before = rng.normal(size=(200, 3)), in_use()
    net = sh.Ensemble([3, 4, 1], members=2, seed=0)
    sh.train(net, x, np.sin(x[:, 0]), trainer=trainer, epochs=4)
    assert in_use() == before


def test_partial_fit_keeps_no_memory(rng, no_collector):
    estimators = pytest.importorskip("shallows.sklearn")
    x, before = rng.normal(size=(400, 3)), in_use()
    model = estimators.MLPRegressor(hidden_layer_sizes=(3,), batch_size=4, random_state=0)
    for _ in range(3):
        model.partial_fit(x, np.sin(x[:, 0]))
    assert in_use() - before < 1 << 12  # The optimiser's moments stay.


def test_calls_on_one_row_keep_no_more_than_calls_on_two(rng, no_collector):
    x, net = rng.normal(size=(60, 3)), sh.Network([3, 4, 1], seed=0)
    sh.train(net, x, np.sin(x[:, 0]), epochs=3)
    calls = net, net.jacobian, net.interval
    for call in calls:
        call(x[:2])
    before, sizes, allocate = in_use(), [], cupy.cuda.get_allocator()
    with cupy.cuda.using_allocator(lambda size: sizes.append(size) or allocate(size)):
        for call in calls * 3:
            call(x[:1])
    assert in_use() == before
    assert max(sizes) < 1 << 12  # Nor does a workspace pass through the pool.


def test_a_long_simulation_keeps_no_more_than_a_short_one(rng, no_collector):
    x, y = rng.normal(size=(2, 200))
    model = sh.NARX([1], [1], 2, horizon=1, members=1, seed=0)
    sh.train(model, x, y, epochs=1)
    model.simulate(x[:9], y[:1])
    before = in_use()
    model.simulate(x, y[:1])
    assert in_use() == before


def test_graphs_take_their_memory_from_the_users_allocator(backend):
    sizes, allocate = [], cupy.cuda.get_allocator()
    run = backend.record(lambda x: backend.matmul(x.mT, x)[:, :1, 0] + 0)
    with cupy.cuda.using_allocator(lambda size: sizes.append(size) or allocate(size)):
        assert [run(np.ones((1, 1, 99)))[0, 0] for _ in range(3)] == [1, 1, 1]
    assert sizes.count(8 * 99 * 99) == 3  # For an eager run, the rehearsal and the graph.


def test_graphs_share_a_workspace(backend, no_collector):
    before, runs = in_use(), [backend.record(lambda x: x + x) for _ in range(3)]
    assert [run(np.ones(1))[0] for run in runs * 3] == [2] * 9
    assert 32 << 20 < in_use() - before < 33 << 20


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
