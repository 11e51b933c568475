"""On every backend, `record` gives what the work would, and `repeat` loops for each member."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytest

from shallows.backend.trees import flatten, map_arrays

pytestmark = pytest.mark.tour


@dataclass(frozen=True)
class Numbers:
    values: Any
    turns: Any
    label: str = "kept"


def halve(numbers, limit):
    following = replace(numbers, values=numbers.values / 2, turns=numbers.turns + 1)
    return following, following.values[:, 0] > limit


def test_each_member_takes_as_many_turns_as_it_needs(backend):
    run = backend.record(lambda state: backend.repeat(halve, *state))
    for powers in [1, 9, 3, 20, 1], [2, 1, 5], [7], [4, 4, 4, 4, 4, 4]:
        values, ones = 2.0 ** np.array(powers)[:, None] * [1, 3], np.ones(len(powers))
        result = run((Numbers(values, 0 * ones), ones))
        assert (result.turns.tolist(), result.label) == (powers, "kept")
        assert result.values.tolist() == [[1, 3]] * len(powers)


def test_the_arrays_of_a_loop_may_change_places(backend):
    def fibonacci(pair):
        return (pair[1], pair[0] + pair[1]), pair[1] < 50

    run = backend.record(lambda pair: backend.repeat(fibonacci, pair))
    for _ in range(2):
        pair = run((np.array([0.0, 34]), np.array([1.0, 55])))
        assert np.array(pair).tolist() == [[55, 55], [89, 89]]


def arithmetic(backend, shared, a):
    return -(2 * a + shared[0, :]) / (1 + abs(a)), (a > 0) & ~(a > 1)


def joining(backend, shared, a):
    xp = backend.xp
    return xp.concat([a.mT, xp.ones_like(a), xp.flip(a, axis=1)], axis=2), xp.concat(
        [a] * 11, axis=1
    )


def rearranging(backend, shared, a):
    xp = backend.xp
    index = xp.arange(8, device=backend.device) * 3 % 4
    flat = xp.reshape(xp.permute_dims(a, (0, 2, 1)), (a.shape[0], -1))
    return xp.take(a, index, axis=2), xp.take(a, index, axis=1), xp.astype(flat, xp.float32)


def handing_back(backend, shared, a):
    double = a + a
    return a, double, double, double[:, 1:, :], backend.xp.zeros_like(a)


def solving(backend, shared, a):
    matrix = backend.gram(backend.matmul(shared, a)) + shared
    return *backend.solve_spd(matrix, a), *backend.inverse_root(matrix)


def reducing_by_xp(backend, shared, a):
    return (backend.xp.sum(a, axis=1),)


@pytest.mark.parametrize(
    "work", [arithmetic, joining, rearranging, handing_back, solving, reducing_by_xp]
)
def test_a_run_gives_what_the_work_does_and_leaves_earlier_results_alone(backend, host, rng, work):
    results, expected = [], []
    for members, gain in (3, 1), (3, 2), (2, 2), (1, 1):
        shared = backend.asarray(gain * np.eye(4))
        run = backend.record(work, backend, shared)
        for a in rng.normal(size=(3, members, 4, 4)).mT:
            results += run(a)
            expected += map(host, work(backend, shared, backend.asarray(a.copy())))
    for result, right in zip(results, expected, strict=True):
        assert type(result) is np.ndarray
        tolerance = 1e-9 if right.dtype == np.float64 else 1e-4
        np.testing.assert_allclose(result, right, rtol=tolerance, atol=tolerance, strict=True)


def test_a_recording_follows_a_variable_that_its_formula_reads(backend):
    run = backend.record(backend.fuse(lambda xp, x: gain * x))
    for gain in 1, 1, 1, 2, 2, 5:
        assert run(np.ones(1)).tolist() == [gain]


def test_a_fault_in_the_work_is_raised(backend):
    with pytest.raises(ZeroDivisionError):
        backend.record(lambda state: 1 / 0)(np.ones(1))


@pytest.mark.once
def test_trees_with_other_arrays_share_an_outline():
    tree = Numbers(np.ones(2), (np.float64(3), None, np.zeros(1)))
    doubled = map_arrays(np.add, tree, tree)
    assert (doubled.values.tolist(), doubled.turns[:2]) == ([2, 2], (3, None))
    assert {flatten(doubled)[1]} == {flatten(tree)[1]} != {flatten(replace(tree, label=""))[1]}
