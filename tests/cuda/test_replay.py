"""Steps replayed as CUDA graphs, against the same steps run eagerly."""

import copy

import cupy
import numpy as np
import pytest

import shallows as sh
from shallows.trainers import Adam


@pytest.fixture
def launches(monkeypatch):
    """The graphs that have been launched, as the number of steps in each."""
    from shallows_cupy.replay import _CapturedSteps

    steps, run = [], _CapturedSteps.run
    monkeypatch.setattr(
        _CapturedSteps, "run", lambda self, *a: steps.append(self.steps) or run(self, *a)
    )
    return steps


def variant(backend, **attributes):
    changed = copy.copy(backend)
    vars(changed).update(attributes)
    return changed


def disturb_memory(record):
    """Give the pool's spare memory back, and fill whatever is handed out next with NaN."""
    cupy.get_default_memory_pool().free_all_blocks()
    for size in 1, 1 << 8, 1 << 12, 1 << 16:
        junk = [cupy.full(size, np.nan) for _ in range(20)]
    del junk


def predictions(backend, sizes, members, batch_size, batches, output="purelin"):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(batch_size * batches + 3, sizes[0]))
    y = rng.integers(sizes[-1], size=len(x)) if output == "softmax" else np.sin(x[:, : sizes[-1]])
    transfer = ["tansig"] * (len(sizes) - 2) + [output]
    net = sh.Ensemble(sizes, transfer, members=members, seed=0, backend=backend)
    options = {"validation": None, "sample_weight": rng.random(len(x)), "callback": disturb_memory}
    record = sh.train(net, x, y, trainer=Adam(batch_size=batch_size), epochs=3, **options)
    return record.loss, net(x[:50])


@pytest.mark.parametrize(
    "problem",
    [([8, 32, 32, 1], 2, 16, 70), ([4, 9, 3], 5, 7, 9, "softmax"), ([200, 160, 2], 2, 128, 3)],
)
def test_replay_equals_the_eager_step_whatever_else_is_allocated(backend, launches, problem):
    expected = predictions(variant(backend, graphs=False), *problem)
    assert not launches
    replayed = predictions(variant(backend, graphs=True), *problem)
    assert sum(launches) == 3 * (problem[3] + 1)
    for result, wanted in zip(replayed, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-10, atol=1e-12)


def add(xp, a, b):
    return a + b


def test_steps_with_large_arrays_go_fewer_to_a_graph(backend, launches):
    tight = variant(backend, graphs=True, block_bytes=8 * 3 * 800)
    run = tight.replay(lambda state, items: (tight.fuse(add)(state[0], items[0]),))
    (total,) = run((cupy.zeros(100),), (cupy.ones((10, 100)),))
    assert launches == [3, 3, 3, 1]
    assert total.tolist() == [10] * 100


@pytest.mark.parametrize(
    "step",
    [
        lambda fused, total, item: total + item,
        lambda fused, total, item: fused(total, cupy.abs(item)),
        lambda fused, total, item: fused(total, item if float(item) else total),
        lambda fused, total, item: fused(total, item if item else total),
    ],
    ids=["operator", "function", "float", "bool"],
)
def test_a_step_that_does_anything_else_runs_eagerly(backend, launches, step):
    backend = variant(backend, graphs=True)
    run = backend.replay(lambda state, items: (step(backend.fuse(add), *state, *items),))
    (total,) = run((cupy.zeros(()),), (cupy.arange(1.0, 5.0),))
    assert not launches
    assert float(total) == 10


def test_a_capture_that_fails_says_why_and_the_step_runs_eagerly(backend, launches, monkeypatch):
    def refuse(self, streams):
        raise RuntimeError("no room for a node")

    monkeypatch.setattr("shallows_cupy.replay._CapturedSteps._spread", refuse)
    backend = variant(backend, graphs=True)
    run = backend.replay(lambda state, items: (backend.fuse(add)(*state, *items),))
    with pytest.warns(RuntimeWarning, match="no room for a node"):
        (total,) = run((cupy.zeros(()),), (cupy.arange(1.0, 5.0),))
    assert not launches
    assert float(total) == 10
