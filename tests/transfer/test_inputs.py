"""What a transfer function takes, where its result goes, and what it refuses."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shallows as sh

MATRIX = np.array([[0.0, 1, -2, 3], [1, 0, 5, -1], [2, 2, 0, 1]])
VECTOR_FUNCTIONS = [sh.softmax, sh.log_softmax, sh.radbasn, sh.compet]


@pytest.mark.float64
def test_softmax_works_down_each_column(run):
    column = [0, 1, -0.5, 0.5]
    a = run(sh.softmax, np.transpose([column, [7] * 4]))
    assert_array_equal(a.T.round(2), [[0.17, 0.46, 0.10, 0.28], [0.25] * 4])


@pytest.mark.once
def test_a_call_is_not_mistaken_for_an_earlier_one():
    square = MATRIX[:, :3].copy()
    for n in 2 * [square, square.T, square[::-1], square.astype("float32"), square.astype(int)]:
        assert_allclose(sh.tansig(n), np.tanh(n), rtol=1e-6)
        assert_allclose(sh.tansig.derivative(n), np.cosh(n) ** -2.0, rtol=1e-6)
        for axis in 0, 1:
            expected = np.exp(n) / np.exp(n).sum(axis, keepdims=True)
            assert_allclose(sh.softmax(n, axis), expected, rtol=1e-6)
    for slope in range(9):  # Each function is dropped at once, so the next may get its address.
        assert sh.leaky_relu.with_params(slope=slope)(square)[0, 2] == -2 * slope
    with pytest.raises(TypeError, match="axis must be one integer"):
        sh.softmax(square, 1.0)


@pytest.mark.parametrize("function", VECTOR_FUNCTIONS, ids=repr)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_axis_holds_the_vectors(run, rng, function, axis):
    n = rng.normal(size=(2, 3, 4))
    a, jacobians = run(function, n, axis=axis), run(function.derivative, n, axis=axis)
    n, a = np.moveaxis(n, axis, 0), np.moveaxis(a, axis, 0)
    assert jacobians.shape == (len(n), *n.shape)
    for p, q in np.ndindex(n.shape[1:]):
        assert_allclose(a[:, p, q], run(function, n[:, p, q]))
        assert_allclose(jacobians[..., p, q], run(function.derivative, n[:, p, q]))


@pytest.mark.float64
@pytest.mark.parametrize("given", ["float16", "float32", "bool", "uint8", "int64"])
@pytest.mark.parametrize("function", [sh.tansig, sh.hardlims, sh.purelin, sh.softmax], ids=repr)
def test_floats_keep_their_dtype_and_the_rest_become_float64(backend, run, function, given):
    if not hasattr(backend.xp, given) and given == "float16":
        pytest.skip("this backend has no float16")
    n, expected = np.abs(MATRIX).astype(given), given if "float" in given else "float64"
    for call in function, function.derivative:
        result = run(call, n)
        assert result.dtype == expected
        assert_allclose(result, run(call, n, "float64"), rtol=8 * np.finfo(expected).eps)


def test_a_number_is_a_vector_of_one(run, f):
    assert run(f, 0.5).shape == ()
    assert run(f, 0.5) == float(f(0.5)) == run(f, [0.5])[0]
    assert run(f.derivative, 0.5).shape == ((1, 1) if f.fullderiv else ())
    assert run(f.derivative, 0.5).item() == run(f.derivative, [0.5]).item()


@pytest.mark.once
def test_on_numpy_a_number_gives_a_number():
    assert round(sh.tansig(1), 2) == 0.76
    assert round(sh.tansig.derivative(1), 2) == 0.42


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_empty_arrays_give_empty_arrays(run, f, shape):
    n = np.empty(shape, "float32")
    assert_array_equal(run(f, n), n, strict=True)
    assert run(f.derivative, n).shape == ((shape[0], *shape) if f.fullderiv else shape)


@pytest.mark.parametrize("function", [sh.logsig, sh.softmax, sh.compet], ids=repr)
def test_strided_and_transposed_arrays_are_read_and_left_unchanged(backend, host, run, function):
    wide = np.repeat(MATRIX, 2, axis=1)
    views = [
        backend.asarray(wide.copy())[:, ::2],
        backend.xp.flip(backend.asarray(MATRIX[::-1].copy()), axis=0),
        backend.asarray(MATRIX.T.copy()).T,
    ]
    for view in views:
        for call in function, function.derivative:
            assert_allclose(host(call(view)), run(call, MATRIX), rtol=1e-14)
        assert_array_equal(host(view), MATRIX)


def test_the_result_is_a_new_array_on_the_same_device(backend, host, f):
    n = backend.asarray(MATRIX.copy())
    for result in f(n), f.derivative(n):
        assert isinstance(result, backend.array_type)
        assert result.device == n.device
        result *= 9.0  # In place, where arrays can change.
    assert_array_equal(host(n), MATRIX)


def test_lists_follow_the_argument_and_then_the_selected_backend(backend):
    assert isinstance(sh.logsig([0]), backend.array_type)
    with sh.use_backend("numpy"):
        assert isinstance(sh.logsig([0]), np.ndarray)
        assert sh.logsig([0], backend=backend).device == backend.device
        assert sh.softmax.derivative([0], backend=backend).device == backend.device


def test_an_array_stays_on_its_own_backend(backend):
    assert isinstance(sh.logsig(MATRIX, backend=backend), np.ndarray)
    with sh.use_backend("numpy"):
        assert sh.logsig(backend.asarray(MATRIX)).device == backend.device


@pytest.mark.parametrize("n", [[0], MATRIX])
def test_a_backend_that_cannot_run_is_an_error(n):
    with pytest.raises(sh.BackendError, match="abacus"):
        sh.logsig(n, backend="abacus")


def test_lists_and_pandas_are_as_plain_arrays(host, run):
    pd = pytest.importorskip("pandas")
    mixed = pd.DataFrame(MATRIX).astype({0: "Int64", 1: "float32"})
    for n in MATRIX.tolist(), pd.DataFrame(MATRIX), mixed:
        assert_allclose(host(sh.softmax(n, axis=1)), run(sh.softmax, MATRIX, axis=1))
        assert_allclose(host(sh.tansig(n)), np.tanh(MATRIX))
    assert_allclose(host(sh.softmax(pd.Series(MATRIX[0]))), run(sh.softmax, MATRIX[0]))


@pytest.mark.parametrize("function", VECTOR_FUNCTIONS, ids=repr)
def test_frames_and_stacks_must_name_their_axis(function):
    pd = pytest.importorskip("pandas")
    for n in pd.DataFrame(MATRIX), MATRIX[None].tolist():
        for call in function, function.derivative:
            with pytest.raises(ValueError, match="must name its axis"):
                call(n)


@pytest.mark.parametrize(("axis", "error"), [(2, ValueError), (-3, ValueError), ((0,), TypeError)])
def test_a_bad_axis_is_refused(run, axis, error):
    with pytest.raises(error, match="axis"):
        run(sh.softmax, MATRIX, axis=axis)


@pytest.mark.float64
def test_what_is_not_real_numbers_is_refused(backend):
    masked = np.ma.masked_array([1.0, 2.0], [True, False])
    for n in backend.asarray([1j]), [1j], ["1"], np.array(["1"]), masked, None, [1, None]:
        for call in sh.softmax, sh.logsig.derivative:
            with pytest.raises(TypeError, match=r"real numbers|masked"):
                call(n)


@pytest.mark.once
@pytest.mark.parametrize("stored", ["float16", "float32", "float64", "int16"])
@pytest.mark.parametrize("function", [sh.purelin, sh.logsig, sh.softmax], ids=repr)
def test_read_only_and_byte_swapped_arrays_are_as_plain_ones(function, stored):
    plain = MATRIX.astype(stored)
    for n in plain.copy(), plain.astype(plain.dtype.newbyteorder()):
        n.flags.writeable = False
        for call in function, function.derivative:
            result, expected = call(n), call(plain)
            assert_allclose(result, expected, rtol=8 * np.finfo(expected.dtype).eps, strict=True)
            assert result.flags.writeable


@pytest.mark.once
@pytest.mark.parametrize("stored", ["float16", "float32", "int8", ">f4"])
@pytest.mark.parametrize(
    ("call", "shape", "axis"),
    [
        (sh.silu, (2**22,), 0),
        (sh.tansig.derivative, (2**22,), 0),
        (sh.softmax, (2**12, 2**10), 0),
        (sh.log_softmax, (2**19, 8), 1),
        (sh.softmax.derivative, (8, 2**16), 0),
    ],
)
def test_memory_is_the_result_and_small_blocks(call, shape, axis, stored):
    n = np.ones(shape, stored)
    call(n, axis)  # Compiling is not what is measured.
    tracemalloc.start()
    try:
        result = call(n, axis)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < result.nbytes + 6 * 2**20
