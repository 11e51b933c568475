"""Work that runs as CUDA graphs, against the same work run eagerly."""

import copy
from dataclasses import dataclass
from functools import partial

import cupy
import numpy as np
import pytest

import shallows as sh
from shallows.trainers import Adam
from shallows_cupy import capture, recording, steps


@pytest.fixture
def launches(monkeypatch):
    """A list that grows by one for each run of a recording."""
    runs = []
    for kind in steps._StepGraph, recording._WorkGraphs:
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
    record = sh.train(net, x, y, trainer=trainer, epochs=4, **options)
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
    run((cupy.ones(()),), (cupy.arange(2.0, 6.0),))
    return float(run((cupy.zeros(()),), (cupy.arange(1.0, 5.0),))[0])


def recurred(backend, function):
    run = backend.recur(lambda window, constants, items: function(window, *items))
    run(cupy.ones(1), (), (cupy.arange(2.0, 6.0),))
    return float(run(cupy.zeros(1), (), (cupy.arange(1.0, 5.0),))[-1])


def recorded(backend, function):
    run = backend.record(lambda pair: function(*pair))
    run((np.array([1.0]), np.array([2.0])))
    return run((np.array([4.0]), np.array([6.0])))[0]


either = pytest.mark.parametrize("ten", [replayed, recurred, recorded])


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
        return a + b + (1e-9 if active and active._stream else 0)

    with pytest.warns(RuntimeWarning, match="runs eagerly.*results differ"):
        assert ten(backend, wrong_in_a_graph) == 10
    assert not launches


def test_launches_side_by_side_wait_for_what_they_read_and_for_what_reads_them(backend, rng):
    mixed = backend.fuse(lambda xp, a, b: xp.tanh(a + 2 * b))

    def step(state, items):
        a, b, c = state
        left, right = mixed(a, items[0]), backend.matmul(b, mixed(c, a))
        left = mixed(left, backend.matmul(left, b))
        right *= 0.5  # This is CuPy's own kernel, and it writes in place.
        return mixed(right, c), mixed(mixed(b, left), b), mixed(c, left)

    for dtype in "float32", "float64":
        *state, items = (
            backend.asarray(rng.normal(size=(*n, 2, 8, 8)), dtype) for n in [[]] * 3 + [[96]]
        )
        found = backend.replay(step)(tuple(state), (items,))
        expected = variant(backend, graphs=False).replay(step)(tuple(state), (items,))
        np.testing.assert_array_equal([a.get() for a in found], [a.get() for a in expected])


def test_within_one_call_a_graph_serves_other_arrays_of_the_same_form(backend):
    calls = []

    def work(shared, state):
        calls.append(1)
        return backend.fuse(add)(shared, *state)

    def runs():
        return [backend.record(work, cupy.full(2, value)) for value in (1.0, 2.0)]

    with backend.running():
        one, two = runs()
        assert [run((np.ones((1, 2)),))[0, 0] for run in (one, two, one)] == [2, 3, 2]
    assert len(calls) == 2  # It is rehearsed, and then captured.
    with backend.running():
        assert [run((np.ones((1, 2)),))[0, 0] for run in (one, two)] == [2, 3]
    assert len(calls) == 4  # The first graph went with its call.


def test_a_work_that_runs_once_is_not_captured(backend):
    calls = []
    assert backend.record(lambda pair: calls.append(1) or pair[0] + pair[1])((np.ones(1),) * 2) == [
        2
    ]
    assert len(calls) == 1


def test_a_work_that_uploads_an_array_runs_eagerly_without_a_warning(backend, launches):
    assert recorded(backend, lambda a, b: a + b * backend.asarray(np.ones(1))) == 10
    assert not launches


def test_a_long_recurrence_calls_its_step_no_more_than_a_short_one(backend):
    def calls(length):
        seen = []

        def step(window, constants, items):
            seen.append(1)
            return backend.fuse(add)(window[:1], items[0])

        series = backend.recur(step)(cupy.zeros(2), (), (cupy.ones(length),))
        assert series.tolist() == [time // 2 for time in range(length + 2)]
        return len(seen)

    assert calls(32 * 30 + 5) == calls(32 * 2 + 5)


def test_within_one_call_equal_recurrences_share_their_graphs(backend, launches):
    def step(gain, window, constants, items):
        return window + gain * items[0]

    with backend.running():
        runs = [backend.recur(partial(step, gain)) for gain in (1, 2, 1)]
        assert [float(run(cupy.zeros(1), (), (cupy.ones(3),))[-1]) for run in runs] == [3, 6, 3]
    assert len(launches) == 1


def test_a_later_turn_finds_what_the_end_of_the_work_has_let_go(backend, launches):
    def work(state):
        gain = plus(state, state)
        count = backend.repeat(lambda n, by: (plus(n, by), plus(n, by) < 20), state, gain)
        del gain
        return [plus(count, count) for _ in range(9)][-1]

    plus, run = backend.fuse(add), backend.record(work)
    assert [run(np.ones(1))[0] for _ in range(3)] == [42] * 3
    assert launches


def test_members_that_leave_need_no_new_graph_until_half_have(backend):
    sizes = []
    run = backend.record(lambda x: sizes.append(len(x)) or backend.fuse(add)(x, x))
    for members in 9, 8, 7, 5, 4, 3:
        assert run(np.arange(members, dtype=float)).tolist() == list(range(0, 2 * members, 2))
    assert sizes == [9, 8, 8, 4, 4]  # After an eager run, each is rehearsed, and then captured.


@dataclass(frozen=True)
class Decay:
    factor: float

    def step(self, state, items):
        return (self.factor * state[0] + items[0],)


def test_within_one_call_equal_steps_share_their_graphs_and_others_do_not(backend, monkeypatch):
    made, make = [], steps._StepGraph.__init__
    monkeypatch.setattr(steps._StepGraph, "__init__", lambda *a: made.append(1) or make(*a))
    with backend.running():
        for factor in 0.5, 0.5, 0.25, 0.5:
            (last,) = backend.replay(Decay(factor).step)((cupy.zeros(2),), (cupy.ones((96, 2)),))
            np.testing.assert_allclose(last.get(), 1 / (1 - factor))
    assert len(made) == 2
