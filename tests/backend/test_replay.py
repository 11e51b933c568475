"""On every backend, `replay` gives what calling the step again and again would."""

import numpy as np
import pytest
from array_api_compat import is_writeable_array

pytestmark = pytest.mark.tour


def descend(xp, w, gradient, velocity, rate):
    velocity = 0.5 * velocity + xp.tanh(gradient)
    return w - rate * velocity, velocity


def add(xp, a, b):
    return a + b


def fitting(backend, w, velocity, x, rate):
    gradient = backend.matmul(x, backend.matmul(w.mT, x).mT)
    return backend.fuse(descend)(w, gradient, velocity, rate)


def swapping(backend, a, b, x, rate):
    return b, backend.fuse(add)(a, rate)


def keeping_one(backend, a, b, x, rate):
    return a, backend.fuse(add)(a, b)


def repeating_an_output(backend, a, b, x, rate):
    return (backend.fuse(add)(a, b.mT),) * 2


def returning_views(backend, a, b, x, rate):
    return x[:, :4], backend.fuse(add)(a, b).mT


def feeding_a_call_from_xp(backend, a, b, x, rate):
    return backend.fuse(add)(backend.xp.sin(a), rate), a


def feeding_the_state_from_xp(backend, a, b, x, rate):
    return backend.fuse(add)(a, rate) * 2, a


def copying_by_reshape(backend, a, b, x, rate):
    flat = backend.xp.reshape(a.mT, (16,))
    return backend.fuse(add)(backend.xp.reshape(flat, (4, 4)), rate), b


def running_an_untraceable_formula(backend, a, b, x, rate):
    return backend.fuse(lambda xp, a: xp.sort(a))(backend.fuse(add)(a, x[:, :4])), b


def branching_on_data(backend, a, b, x, rate):
    return (backend.fuse(add)(a, rate), b) if float(rate) > 0 else (b, a)


def writing_in_place(backend, a, b, x, rate):
    total = backend.fuse(add)(a, rate)
    if not is_writeable_array(total):
        pytest.skip("The standard lets a library's arrays be immutable, and these are.")
    total[0, :] = 0.0
    return total, b


def problem(backend, rng, steps, batch=6):
    state = tuple(backend.asarray(rng.normal(size=(4, 4))) for _ in range(2))
    x = backend.asarray(rng.normal(size=(steps, batch, 4))).mT
    return state, (x, backend.asarray(rng.normal(size=steps)))


def one_by_one(backend, body, state, sequences):
    for index in range(sequences[0].shape[0]):
        state = body(backend, *state, *(sequence[index, ...] for sequence in sequences))
    return state


@pytest.mark.filterwarnings("ignore:Some work runs eagerly")
@pytest.mark.parametrize(
    "body",
    [
        fitting,
        swapping,
        keeping_one,
        repeating_an_output,
        returning_views,
        feeding_a_call_from_xp,
        feeding_the_state_from_xp,
        copying_by_reshape,
        running_an_untraceable_formula,
        branching_on_data,
        writing_in_place,
    ],
)
def test_one_run_serves_sequences_of_any_length_and_shape(backend, host, rng, body):
    run = backend.replay(lambda state, items: body(backend, *state, *items))
    for steps, batch in [(7, 6), (4, 6), (1, 6), (0, 6), (3, 5), (7, 6), (1, 6)]:
        state, sequences = problem(backend, rng, steps, batch)
        expected = one_by_one(backend, body, state, sequences)
        for result, right in zip(run(state, sequences), expected, strict=True):
            # On Windows, the last bit of a sine from NumPy depends on the layout of its argument.
            np.testing.assert_allclose(host(result), host(right), rtol=1e-14, strict=True)


def test_a_later_run_changes_neither_an_earlier_result_nor_its_own_arguments(backend, host, rng):
    run = backend.replay(lambda state, items: fitting(backend, *state, *items))
    state, sequences = problem(backend, rng, 5)
    first = run(state, sequences)
    arrays = (*state, *sequences, *first)
    before = [host(array).copy() for array in arrays]
    run(first, sequences)
    for array, original in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(host(array), original)


def test_one_array_may_be_two_sequences(backend, host):
    def step(state, items):
        return (backend.fuse(lambda xp, total, x, y: total + x * y)(*state, *items),)

    run = backend.replay(step)
    zero, x, y = (backend.asarray(each) for each in ([0.0], [[1.0], [2.0]], [[3.0], [4.0]]))
    assert host(run((zero,), (x, x))[0]).tolist() == [5]
    assert host(run((zero,), (x, y))[0]).tolist() == [11]


def test_a_recording_follows_a_variable_that_its_formula_reads(backend, host):
    def scaled(xp, total, item):
        return total + gain * item

    run = backend.replay(lambda state, items: (backend.fuse(scaled)(*state, *items),))
    zero, ones = backend.asarray([0.0]), backend.asarray(np.ones((3, 1)))
    for gain in 1, 2, 2, 5:
        assert host(run((zero,), (ones,))[0]).tolist() == [3 * gain]


def test_a_fault_in_the_step_is_raised(backend, rng):
    with pytest.raises(ZeroDivisionError):
        backend.replay(lambda state, items: 1 / 0)(*problem(backend, rng, 2))
