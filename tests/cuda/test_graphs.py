"""Work that runs as CUDA graphs, against the same work run eagerly."""

import copy

import cupy
import numpy as np
import pytest

import shallows as sh
from shallows.trainers import Adam
from shallows_cupy import capture, recording


@pytest.fixture
def launches(monkeypatch):
    """A list that grows by one for each run of a recording."""
    runs = []
    for kind in recording._StepGraph, recording._WorkGraphs:
        monkeypatch.setattr(kind, "run", lambda *a, run=kind.run: runs.append(1) or run(*a))
    return runs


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


def predictions(backend, trainer, sizes, members, rows, dtype="float64", output="purelin"):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, sizes[0]))
    y = rng.integers(sizes[-1], size=rows) if output == "softmax" else np.sin(x[:, : sizes[-1]])
    transfer = ["tansig"] * (len(sizes) - 2) + [output]
    options = {"dtype": dtype, "seed": 0, "backend": backend}
    net = sh.Network(sizes, transfer, **options)
    if members > 1:
        net = sh.Ensemble(sizes, transfer, members=members, **options)
    options = {"validation": None, "sample_weight": rng.random(rows), "callback": disturb_memory}
    record = sh.train(net, x, y, trainer=trainer, epochs=3, **options)
    return record.loss, net(x[:50])


@pytest.mark.parametrize(
    "problem",
    [
        (Adam(batch_size=16), [8, 32, 32, 1], 1, 1123, "float32"),
        (Adam(batch_size=7), [4, 9, 3], 5, 66, "float64", "softmax"),
        (Adam(batch_size=128), [200, 160, 2], 2, 387),
        ("lm", [3, 5, 1], 1, 90, "float32"),
        ("trainlm", [3, *[2] * 5, 1], 3, 90),
        ("br", [8, 12, 1], 4, 30),
        ("br", [6, 20, 20, 6], 1, 150, "float64", "softmax"),
    ],
    ids=["adam", "adam members", "adam wide", "lm", "lm deep", "br few rows", "br by layers"],
)
def test_graphs_equal_the_eager_work_whatever_else_is_allocated(backend, launches, problem):
    expected = predictions(variant(backend, graphs=False), *problem)
    assert not launches
    graphed = predictions(variant(backend, graphs=True), *problem)
    assert len(launches) >= 3
    tolerance = 1e-4 if "float32" in problem else 1e-8
    for result, wanted in zip(graphed, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)


def add(xp, a, b):
    return a + b


def replayed(backend, function):
    run = backend.replay(lambda state, items: (function(*state, *items),))
    return float(run((cupy.zeros(()),), (cupy.arange(1.0, 5.0),))[0])


def recorded(backend, function):
    run = backend.record(lambda pair: function(*pair))
    return run((np.array([4.0]), np.array([6.0])))[0]


either = pytest.mark.parametrize("ten", [replayed, recorded])


@either
def test_cupys_own_functions_are_captured_too(backend, launches, ten):
    assert ten(backend, lambda a, b: a + cupy.abs(b)) == 10
    assert launches


@either
def test_a_formula_that_is_no_kernel_runs_eagerly(backend, launches, ten):
    assert ten(backend, backend.fuse(lambda xp, a, b: a + xp.round(b))) == 10
    assert not launches


@either
def test_a_capture_that_is_refused_says_why_and_the_work_runs_eagerly(backend, launches, ten):
    with pytest.warns(RuntimeWarning, match="runs eagerly.*capturing"):
        assert ten(backend, lambda a, b: a + b if b.any() else a) == 10
    assert not launches


@either
def test_a_graph_that_gives_other_results_is_not_used(backend, launches, ten):
    def wrong_in_a_graph(a, b):
        active = capture.active.get()
        return a + b + (1e-9 if active and active.is_rehearsed else 0)

    with pytest.warns(RuntimeWarning, match="runs eagerly.*results differ"):
        assert ten(backend, wrong_in_a_graph) == 10
    assert not launches


def test_within_one_call_a_graph_serves_other_arrays_of_the_same_form(backend):
    calls = []

    def work(shared, x):
        calls.append(1)
        return backend.fuse(add)(shared, x)

    def runs():
        return [backend.record(work, cupy.full(2, value)) for value in (1.0, 2.0)]

    with backend.running():
        one, two = runs()
    assert [run(np.ones((1, 2)))[0, 0] for run in (one, two, one)] == [2, 3, 2]
    assert len(calls) == 2  # It is rehearsed, and then captured.
    runs()[0](np.ones((1, 2)))
    assert len(calls) == 4


def test_members_that_leave_need_no_new_graph_until_half_have(backend):
    sizes = []
    run = backend.record(lambda x: sizes.append(len(x)) or backend.fuse(add)(x, x))
    for members in 8, 7, 5, 4, 3:
        assert run(np.arange(members, dtype=float)).tolist() == list(range(0, 2 * members, 2))
    assert sizes == [8, 8, 4, 4]  # Each is rehearsed, and then captured.
